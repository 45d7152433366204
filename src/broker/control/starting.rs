//! Starting: founding a cluster, joining one, or taking up an old place in it.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{Either, select};
use uuid::Uuid;

use super::Control;
use super::metadata::CatalogMachine;
use super::seeds::REMINDER_INTERVAL;
use crate::broker::{Broker, Memory};
use crate::cluster::{Command, FOUNDING_INCARNATION, METADATA_GROUP, OWN_LOGS, Registration};
use crate::peer::{self, Identity};
use crate::replication::{Priority, Replica};
use crate::storage::{GroupId, Membership, ReplicaId};

/// How long the client port stays shut for peers to be heard from, and for a cluster to form.
const GREETING_PATIENCE: Duration = Duration::from_millis(500);
const FORMING_PATIENCE: Duration = Duration::from_secs(10);

impl Broker {
    /// Calls `on_ready` once clients can be served, and returns only the cause for which the
    /// broker must stop. Call it once, on the first shard.
    pub async fn run(
        self: &Rc<Self>,
        listener: Option<peer::Listener>,
        on_ready: impl FnOnce(),
    ) -> String {
        let identity = match self.load_identity().await {
            Ok(identity) => identity,
            Err(cause) => return cause,
        };
        self.take_control(&identity, listener).await;
        let control = self.control();
        let expulsion = pin!(control.changed.until_some(|| control.expulsion.take()));
        match select(pin!(self.start(identity)), expulsion).await {
            Either::Left((Ok(()), expulsion)) => {
                on_ready();
                expulsion.await
            }
            Either::Left((Err(cause), _)) | Either::Right((cause, _)) => cause,
        }
    }

    async fn start(self: &Rc<Self>, identity: Identity) -> Result<(), String> {
        let (control, is_new) = (self.control(), identity.cluster_id.is_none());
        let cluster_id = self.find_place(&identity).await?;
        if let Some(peers) = &control.peers {
            peers.join(cluster_id.clone());
        }
        let loaded = || control.changed.until(|| control.has_published.get());
        while self
            .clock()
            .timeout(REMINDER_INTERVAL, loaded())
            .await
            .is_none()
        {
            tracing::info!("still loading the topics, or waiting for the controller to send them");
        }
        if is_new {
            let cluster_id = Some(cluster_id);
            self.save_identity(&Identity {
                cluster_id,
                ..identity
            })
            .await?;
        }
        let catalog = self.catalog();
        let is_lone = catalog.roster().members().len() == 1;
        if let Some(change) = catalog.roster().missing_own_logs().filter(|_| is_lone) {
            // So that the first client finds them. If this fails, steering tries again.
            let _ = self.change(Command::Roster(change)).await;
        }
        self.spawn(self.clone().stay_registered());
        self.spawn(self.clone().steer());
        self.await_company(is_new).await;
        Ok(())
    }

    async fn take_control(self: &Rc<Self>, identity: &Identity, listener: Option<peer::Listener>) {
        let options = self.options();
        let registration = Registration {
            node_id: identity.node_id,
            disk_id: identity.disk_id,
            host: options.advertised_host.clone(),
            port: options.advertised_port,
            peer_address: options.peer_address.clone(),
            rack: options.rack.clone(),
            shard_count: self.shard_count(),
        };
        let started = listener.map(|it| it.start(identity.clone(), self.mailboxes.clone()));
        let (peers, events) = started.unzip();
        self.control
            .get_or_init(|| Control::new(registration, peers));
        self.directory_mut().hear(identity.node_id, []);
        let has_peers = events.is_some();
        self.on_every_shard(async move |broker| {
            if has_peers {
                let bytes = Memory::peer_bytes(broker.options.shard_memory_bytes);
                peer::attach(&broker.runtime, broker.host.clone(), bytes);
            }
            broker.spawn(broker.clone().watch_replicas());
        })
        .await;
        if let Some(events) = events {
            self.spawn(self.clone().listen_to_peers(events));
        }
    }

    /// Opens this broker's replica of the metadata, and returns the cluster's id.
    async fn find_place(self: &Rc<Self>, identity: &Identity) -> Result<String, String> {
        let founder = ReplicaId::new(FOUNDING_INCARNATION, identity.node_id);
        let kept = self.store().log(METADATA_GROUP).map(|log| log.state().id);
        let Some(cluster_id) = identity.cluster_id.clone() else {
            // An interrupted first start goes on as it began.
            let admission = match kept == Some(founder) {
                true => None,
                false => self.apply_to_seeds(identity, kept.is_none()).await?,
            };
            return match admission {
                Some((cluster_id, id)) => self.open_metadata(id, &[]).await.map(|()| cluster_id),
                None => self.found(founder).await,
            };
        };
        self.check_seeds(&cluster_id).await?;
        let damage = match kept {
            Some(id) => self.open_metadata(id, &[]).await.err(),
            None => Some("the log of the topics is missing".into()),
        };
        if let Some(cause) = damage {
            if self.options.seeds.is_empty() {
                return Err(cause);
            }
            tracing::warn!("{cause}; asking the seeds for a new copy");
            let admission = self.apply_to_seeds(identity, false).await?;
            self.open_metadata(admission.ok_or(cause)?.1, &[]).await?;
        }
        Ok(cluster_id)
    }

    async fn found(self: &Rc<Self>, id: ReplicaId) -> Result<String, String> {
        self.open_metadata(id, &[id]).await?;
        let found = Command::Found {
            cluster_id: new_cluster_id(),
            founder: self.control().registration.clone(),
        };
        self.change(found).await.map_err(|it| it.to_string())?;
        Ok(self.catalog().cluster_id().expect("it is founded").into())
    }

    async fn open_metadata(
        self: &Rc<Self>,
        id: ReplicaId,
        founders: &[ReplicaId],
    ) -> Result<(), String> {
        let founding = Membership {
            voters: founders.to_vec(),
            ..Membership::default()
        };
        let log = self.host.log_for(METADATA_GROUP, id, &founding).await;
        let unloadable = |cause| format!("cannot load the topics: {cause}");
        let replica = Replica::open(
            &self.host,
            log,
            Priority::Essential,
            CatalogMachine::default(),
        );
        let replica = replica.map_err(unloadable)?;
        if replica.is_sole_voter() {
            replica.until_leading().await.map_err(unloadable)?;
        }
        let brokers = replica.machine.borrow().catalog.roster().members().len();
        if brokers > 1 && self.control().peers.is_none() {
            return Err(format!(
                "this broker is one of a cluster of {brokers}: give it --peer-listen"
            ));
        }
        self.hold_metadata(id, replica.clone());
        self.control().replica.get_or_init(|| replica);
        self.report([METADATA_GROUP]).await;
        self.spawn(self.clone().follow_catalog(id));
        Ok(())
    }

    /// Gives the cluster a moment, so that the first clients are told of all of it.
    async fn await_company(&self, is_new: bool) {
        let is_forming = is_new && self.catalog().topics().next().is_none();
        let seeds = self
            .probe(if is_forming { &self.options.seeds } else { &[] })
            .await;
        let expected: Vec<_> = seeds.into_iter().filter_map(|(_, it)| it.ok()).collect();
        let is_complete = || {
            let (catalog, directory) = (self.catalog(), self.directory());
            let (roster, members) = (catalog.roster(), catalog.roster().members());
            let has_formed = |group| {
                let factor = roster.default_replication_factor();
                let placement = roster.placement(group);
                placement.is_some_and(|it| !it.is_moving() && it.voters().len() >= factor)
            };
            let mut own_groups = OWN_LOGS.map(GroupId).chain([METADATA_GROUP]);
            members.keys().all(|&node| directory.is_up(node))
                && expected.iter().all(|it| members.contains_key(&it.node_id))
                && (!is_forming || own_groups.all(has_formed))
        };
        let patience = if is_forming {
            FORMING_PATIENCE
        } else {
            GREETING_PATIENCE
        };
        let complete = self.control().changed.until(is_complete);
        self.clock().timeout(patience, complete).await;
    }
}

/// Kafka's form: 16 random bytes in URL-safe base64, which tools must not take for a flag.
fn new_cluster_id() -> String {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    let mut ids = std::iter::repeat_with(|| BASE64_URL_SAFE_NO_PAD.encode(Uuid::new_v4()));
    ids.find(|id| !id.starts_with('-'))
        .expect("an endless supply")
}
