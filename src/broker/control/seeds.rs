//! Finding the cluster through its seeds, and being admitted to it.
//!
//! A cluster is founded by one broker and then grown. A broker with seeds founds one only when
//! every seed has answered that it has none, so a wiped disk cannot start a second.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;

use super::talk::{Reply, Request};
use crate::broker::Broker;
use crate::cluster::{Change, Command};
use crate::error::{ErrorCode, Refusal};
use crate::peer::{Identity, PeerError};
use crate::storage::ReplicaId;

const PROBE_PATIENCE: Duration = Duration::from_secs(1);
const ADMISSION_PATIENCE: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
pub(super) const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
const REGISTRATION_INTERVAL: Duration = Duration::from_secs(2);
/// Longer than a broker that has just died can seem alive.
const NAMESAKE_PATIENCE: Duration = Duration::from_secs(4);
/// Longer than brokers wait between attempts to dial a lost member.
const CALLER_PATIENCE: Duration = Duration::from_secs(2);

type Probed<'a> = (&'a str, Result<Identity, PeerError>);

impl Broker {
    /// Asks until a seed's cluster admits this broker. `None` means that it is to found one.
    pub(super) async fn apply_to_seeds(
        &self,
        identity: &Identity,
        may_found: bool,
    ) -> Result<Option<(String, ReplicaId)>, String> {
        let (clock, seeds) = (self.clock(), &self.options.seeds);
        let (mut remind_at, mut contested_at) = (clock.now() + PROBE_PATIENCE, None);
        loop {
            let answers = self.probe(seeds).await;
            if may_found && is_founder(identity, &answers)? {
                return self.check_unclaimed(answers.len()).await.map(|()| None);
            }
            let mut obstacles = Vec::new();
            for (seed, answer) in answers {
                let obstacle = match answer {
                    Err(error @ PeerError::Refused(_)) => {
                        return Err(format!("seed {seed}: {error}"));
                    }
                    Err(error) => error.to_string(),
                    Ok(it) if it.disk_id == identity.disk_id => continue,
                    Ok(Identity {
                        cluster_id: None, ..
                    }) => "it has no cluster yet".into(),
                    Ok(_) => match self.apply_to(seed, identity.cluster_id.is_some()).await {
                        Ok(admission) => return Ok(Some(admission)),
                        Err(refusal) if is_final(&refusal) => {
                            let since = *contested_at.get_or_insert(clock.now());
                            if refusal.code != ErrorCode::DuplicateBrokerRegistration
                                || clock.now() - since > NAMESAKE_PATIENCE
                            {
                                return Err(refusal.to_string());
                            }
                            refusal.to_string()
                        }
                        Err(refusal) => refusal.to_string(),
                    },
                };
                obstacles.push(format!("{seed} ({obstacle})"));
            }
            if clock.now() >= remind_at {
                remind_at = clock.now() + REMINDER_INTERVAL;
                tracing::info!("waiting for the seeds: {}", obstacles.join(", "));
            }
            clock.sleep(RETRY_INTERVAL).await;
        }
    }

    /// A wiped broker with no seed but itself can only learn of its cluster by being dialled.
    async fn check_unclaimed(&self, seed_count: usize) -> Result<(), String> {
        let Some(peers) = &self.control().peers else {
            return Ok(());
        };
        if seed_count <= 1 {
            self.clock().sleep(CALLER_PATIENCE).await;
        }
        peers.early_caller().map_or(Ok(()), |node| {
            Err(format!(
                "{} is empty, but broker {node} expects a member of its cluster at this address: mount the disk, or name the other brokers in --seeds",
                self.options.data_dir.display()
            ))
        })
    }

    async fn apply_to(&self, address: &str, renew: bool) -> Result<(String, ReplicaId), Refusal> {
        let registration = self.control().registration.clone();
        let request = Request::Admit {
            registration,
            renew,
            is_cautious: self.catalog().cluster_id().is_none()
                && !renew
                && !self.options.abandon_lost_data,
        };
        match self.visit(address, &request, ADMISSION_PATIENCE).await {
            Ok((
                _,
                Reply::Admitted {
                    cluster_id,
                    replica,
                },
            )) => Ok((cluster_id, replica)),
            other => Err(Reply::refusal(other.map(|(_, reply)| reply))),
        }
    }

    /// Asks each address who is there.
    pub(super) async fn probe<'a>(&self, addresses: &'a [String]) -> Vec<Probed<'a>> {
        let probes = addresses.iter().map(async |address| {
            let answer = self.visit(address, &Request::Probe, PROBE_PATIENCE).await;
            (address.as_str(), answer.map(|(identity, _)| identity))
        });
        join_all(probes).await
    }

    /// One stray seed must not keep a good broker down, so it takes most of them to refuse it.
    pub(super) async fn check_seeds(&self, cluster_id: &str) -> Result<(), String> {
        let mut answers = self.probe(&self.options.seeds).await;
        let disk_id = self.control().registration.disk_id;
        answers.retain(|(_, answer)| !answer.as_ref().is_ok_and(|it| it.disk_id == disk_id));
        let foreign = answers.iter().filter_map(|(seed, answer)| {
            let theirs = answer.as_ref().ok()?.cluster_id.as_deref()?;
            (theirs != cluster_id).then_some((seed, theirs))
        });
        match &foreign.collect::<Vec<_>>()[..] {
            all @ [(seed, theirs), ..] if 2 * all.len() > answers.len() => Err(format!(
                "{} belongs to cluster {cluster_id}, and seed {seed} to another cluster, {theirs}: correct --seeds, or give an empty --data-dir",
                self.options.data_dir.display()
            )),
            _ => Ok(()),
        }
    }

    /// Keeps this broker's addresses right in the catalog. Without a controller it goes visiting:
    /// its peers may have moved, or it may have been removed while it was away.
    pub(super) async fn stay_registered(self: Rc<Self>) {
        let (control, node) = (self.control(), self.options.node_id);
        loop {
            let listed = self.catalog().roster().members().get(&node).cloned();
            let outcome = if control.replica().leader().is_none() && control.peers.is_some() {
                self.search_for_cluster().await
            } else if listed.is_none_or(|it| it.registration != control.registration) {
                let register = Change::Register(control.registration.clone());
                self.change(Command::Roster(register)).await.map(drop)
            } else if control.peers.is_none() {
                return;
            } else {
                Ok(())
            };
            if let Some(refusal) = outcome.err().filter(is_final) {
                return control.expel(refusal.to_string());
            }
            self.clock().sleep(REGISTRATION_INTERVAL).await;
        }
    }

    async fn search_for_cluster(&self) -> Result<(), Refusal> {
        let (control, catalog) = (self.control(), self.catalog());
        let members = catalog.roster().members().values();
        let known = members.filter_map(|it| it.registration.peer_address.clone());
        let addresses: BTreeSet<_> = known.chain(self.options.seeds.clone()).collect();
        let (addresses, mut found) = (Vec::from_iter(addresses), Vec::new());
        for (address, answer) in self.probe(&addresses).await {
            let Ok(Identity {
                node_id,
                disk_id,
                cluster_id,
            }) = answer
            else {
                continue;
            };
            if cluster_id.as_deref() == catalog.cluster_id()
                && disk_id != control.registration.disk_id
            {
                found.push(address);
                control
                    .sightings
                    .borrow_mut()
                    .insert(node_id, address.into());
            }
        }
        self.dial_members(&self.catalog());
        match fastrand::choice(found) {
            Some(address) => self.apply_to(address, false).await.map(drop),
            None => Ok(()),
        }
    }
}

/// Whether every seed has answered, none has a cluster, and this broker is the lowest of them.
fn is_founder(identity: &Identity, answers: &[Probed]) -> Result<bool, String> {
    let empty = |(_, answer): &Probed| answer.clone().ok().filter(|it| it.cluster_id.is_none());
    let Some(seeds) = answers.iter().map(empty).collect::<Option<Vec<_>>>() else {
        return Ok(false);
    };
    let node = identity.node_id;
    if seeds
        .iter()
        .any(|it| it.node_id == node && it.disk_id < identity.disk_id)
    {
        return Err(format!(
            "a seed has the id {node} already: give each broker its own --node-id"
        ));
    }
    let lowest = seeds.iter().min_by_key(|it| (it.node_id, it.disk_id));
    Ok(lowest.is_none_or(|it| it.disk_id == identity.disk_id))
}

/// Whether the cluster will not have this broker, however often it asks.
fn is_final(refusal: &Refusal) -> bool {
    use ErrorCode::{DuplicateBrokerRegistration, StaleBrokerEpoch};
    matches!(refusal.code, DuplicateBrokerRegistration | StaleBrokerEpoch)
}
