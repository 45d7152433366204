//! The replicas that a shard holds, kept in step with the catalog, and the news that they give.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Broker;
use crate::cluster::{
    COORDINATORS, Catalog, Claim, METADATA_GROUP, OWN_LOGS, Placement, SCHEMA_GROUP,
};
use crate::groups::Coordinator;
use crate::replication::{Machine, Replica};
use crate::storage::{GroupId, Log, ReplicaId, StorageError};

const OPENED_PER_TURN: usize = 256;

pub(super) type AnyReplica = Rc<Replica<dyn Machine>>;
pub(super) type Replicas = RefCell<FxHashMap<GroupId, Held>>;

pub(super) struct Held {
    id: ReplicaId,
    /// `None` if its log was too damaged to open.
    replica: Option<AnyReplica>,
}

/// What the rest of the cluster needs to know of a replica. For a sound follower, nothing.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Report {
    pub claim: Option<Claim>,
    /// The revision that a leader's membership has reached.
    pub settled: Option<u64>,
    pub damaged: Option<ReplicaId>,
}

/// What one of the [`OWN_LOGS`] holds, for people.
pub(super) fn own_log_contents(id: GroupId) -> &'static str {
    match id {
        _ if COORDINATORS.contains(&id.0) => "some consumer groups",
        SCHEMA_GROUP => "the schemas",
        _ => "some transactions",
    }
}

impl Broker {
    pub(super) fn hold_metadata(&self, id: ReplicaId, replica: AnyReplica) {
        let replica = Some(replica);
        self.replicas
            .borrow_mut()
            .insert(METADATA_GROUP, Held { id, replica });
    }

    /// Opens the partitions that `catalog` places here. Those that need no peer can then serve.
    pub(super) async fn prepare_for(self: &Rc<Self>, catalog: &Catalog) {
        let (before, mut opened) = (self.catalog(), Vec::new());
        let is_own = |group: &GroupId| self.shard_of(*group) == self.shard;
        for topic in catalog.topics_unlike(&before) {
            for group in topic.partitions.iter().copied().filter(is_own) {
                self.update_partition(topic, group);
            }
        }
        for group in catalog
            .roster()
            .groups_unlike(before.roster())
            .filter(is_own)
        {
            // The cluster's own logs have no topic, and wait for the switch.
            let Ok((topic, _)) = catalog.require_group(group) else {
                continue;
            };
            let open = |log| self.open_partition(topic, log);
            if self.hold(group, &before, catalog, open).await {
                opened.push(group);
                if opened.len().is_multiple_of(OPENED_PER_TURN) {
                    self.clock().next_turn().await;
                }
            }
        }
        self.announce(opened).await;
    }

    /// Makes `catalog` this shard's, and deletes the replicas that it no longer places here.
    pub(super) async fn switch_to(self: &Rc<Self>, catalog: Arc<Catalog>) {
        let before = self.catalog.replace(catalog.clone());
        if !Arc::ptr_eq(before.users(), catalog.users()) {
            self.review_admissions();
        }
        for topic_id in catalog.deleted_since(&before) {
            self.forget_traffic(topic_id);
        }
        self.schemas.note_catalog(&catalog);
        let mut unwanted = BTreeSet::from_iter(before.roster().groups_unlike(catalog.roster()));
        unwanted.retain(|group| self.replicas.borrow().contains_key(group));
        if before.cluster_id().is_none() {
            // Finish the deletions that a crash interrupted, and those decided in this one's absence.
            let with_files = self.store().groups_with_files().unwrap_or_else(|error| {
                tracing::warn!("cannot look for deleted partitions: {error}");
                Vec::new()
            });
            unwanted.extend([self.store().groups(), with_files].concat());
            self.spawn(self.clone().keep_house());
        }
        unwanted.retain(|&group| {
            self.shard_of(group) == self.shard && self.placed_here(&catalog, group).is_none()
        });
        for &group in &unwanted {
            self.store().delete_log(group);
            self.release(group);
        }

        let (own_groups, mut opened) = (OWN_LOGS.map(GroupId), Vec::new());
        for group in own_groups
            .chain([METADATA_GROUP])
            .filter(|&it| self.shard_of(it) == self.shard)
        {
            // Only now: to a coordinator without the catalog, every topic would seem deleted.
            if self
                .hold(group, &before, &catalog, |log| self.open_own_log(log))
                .await
            {
                opened.push(group);
            }
        }
        opened.extend(unwanted);
        self.announce(opened).await;
    }

    fn open_own_log(self: &Rc<Self>, log: Rc<Log>) -> Result<AnyReplica, StorageError> {
        let id = log.group;
        let open = || -> Result<AnyReplica, StorageError> {
            Ok(match id {
                _ if COORDINATORS.contains(&id.0) => {
                    self.open_seat::<Coordinator>(log)?.replica.clone()
                }
                SCHEMA_GROUP => self.open_schema_log(log)?,
                _ => self.open_transaction_log(log)?,
            })
        };
        open().inspect_err(|error| {
            let contents = own_log_contents(id);
            tracing::error!("log {id}, which holds {contents}, is offline: {error}");
        })
    }

    fn placed_here<'a>(
        &self,
        catalog: &'a Catalog,
        group: GroupId,
    ) -> Option<(ReplicaId, &'a Arc<Placement>)> {
        let placement = catalog.roster().placement(group)?;
        Some((placement.replica_on(self.options.node_id)?, placement))
    }

    /// Tells this shard's replica of `group`, if it is to have one, what is wanted of it.
    /// Returns whether it had to be opened first.
    async fn hold(
        &self,
        group: GroupId,
        before: &Catalog,
        catalog: &Catalog,
        open: impl FnOnce(Rc<Log>) -> Result<AnyReplica, StorageError>,
    ) -> bool {
        let Some((id, placement)) = self.placed_here(catalog, group) else {
            return false;
        };
        if before
            .roster()
            .placement(group)
            .is_some_and(|it| Arc::ptr_eq(it, placement))
        {
            return false;
        }
        // The metadata's replica is opened at the start, and lasts as long as the process.
        let is_held = self
            .replicas
            .borrow()
            .get(&group)
            .is_some_and(|it| it.id == id);
        let is_new = !is_held && group != METADATA_GROUP;
        if is_new {
            let log = self.host.log_for(group, id, &placement.founding(id)).await;
            self.release(group);
            let replica = open(log).ok();
            self.replicas
                .borrow_mut()
                .insert(group, Held { id, replica });
        }
        if let Some(replica) = self.replica(group) {
            replica.want(placement.wanted.clone());
        }
        is_new
    }

    /// Lets go of a replica whose log has been deleted.
    fn release(&self, group: GroupId) {
        self.rouse(group);
        self.replicas.borrow_mut().remove(&group);
        self.partitions.borrow_mut().remove(&group);
        self.seats.borrow_mut().remove(&group);
        if group == SCHEMA_GROUP {
            self.schemas.release();
        }
    }

    /// Has those who wait on a replica look at it again.
    fn rouse(&self, group: GroupId) {
        if let Some(Ok(partition)) = self.partitions.borrow().get(&group).map(|it| &it.partition) {
            partition.dismiss_waiters();
        } else if let Some(seated) = self.seats.borrow().get(&group) {
            seated.seat.rouse();
        }
    }

    fn replica(&self, group: GroupId) -> Option<AnyReplica> {
        self.replicas.borrow().get(&group)?.replica.clone()
    }

    /// Reports on `groups`, once those that can elect themselves have.
    async fn announce(self: &Rc<Self>, groups: Vec<GroupId>) {
        for replica in groups.iter().filter_map(|&group| self.replica(group)) {
            if replica.is_sole_voter() {
                // One that goes offline instead says so to those who use it.
                replica
                    .until(|| {
                        replica.leading_term().is_some()
                            || !replica.is_sole_voter()
                            || replica.log.check_open().is_err()
                    })
                    .await;
            }
        }
        if !groups.is_empty() {
            self.report(groups).await;
        }
    }

    pub(super) async fn watch_replicas(self: Rc<Self>) {
        loop {
            let changes = self.host.changes().await;
            for (group, standing) in &changes {
                match standing.leads {
                    true => self.prepare_seat(*group, standing.term),
                    false => self.rouse(*group),
                }
            }
            self.report(changes.into_iter().map(|(group, _)| group))
                .await;
        }
    }

    /// Reports leave in the order in which they were made, so the latest always stands.
    pub(super) async fn report(self: &Rc<Self>, groups: impl IntoIterator<Item = GroupId>) {
        let news: Vec<_> = groups
            .into_iter()
            .map(|it| (it, self.report_on(it)))
            .collect();
        let deliver = move |broker: Rc<Self>| {
            broker.take_reports(news);
            ready(())
        };
        self.on_shard(self.shard_of(METADATA_GROUP), deliver).await;
    }

    fn report_on(&self, group: GroupId) -> Report {
        let Some(id) = self.replicas.borrow().get(&group).map(|it| it.id) else {
            return Report::default();
        };
        let Some(standing) = self
            .replica(group)
            .map(|it| it.standing())
            .filter(|it| !it.is_damaged)
        else {
            return Report {
                damaged: Some(id),
                ..Report::default()
            };
        };
        let serves = standing.leads && self.is_prepared(group, standing.term);
        Report {
            claim: serves.then_some(Claim {
                leader: id.node(),
                term: standing.term,
                in_sync: standing.in_sync,
            }),
            settled: standing.settled,
            damaged: None,
        }
    }
}
