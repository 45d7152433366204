//! Carrying each new catalog to the shards, and waiting for it to reach the other brokers.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::talk::Request;
use crate::broker::Broker;
use crate::cluster::Catalog;
use crate::peer;
use crate::storage::{GroupId, ReplicaId};

const ELECTION_PATIENCE: Duration = Duration::from_secs(5);
const PEER_PATIENCE: Duration = Duration::from_secs(1);

impl Broker {
    pub(super) async fn follow_catalog(self: Rc<Self>, id: ReplicaId) {
        let (control, replica) = (self.control(), self.control().replica());
        loop {
            replica
                .until(|| replica.log.applied_index() > control.published_index.get())
                .await;
            let index = replica.log.applied_index();
            let catalog = replica.machine.borrow().catalog.clone();
            // A new replica replays history, in which this broker's id may have had other logs.
            if catalog.roster().has_issued(id) && !Arc::ptr_eq(&catalog, &self.catalog()) {
                let (node, disk_id) = (id.node(), control.registration.disk_id);
                let listed = catalog.roster().members().get(&node);
                if listed.is_none_or(|it| it.registration.disk_id != disk_id) {
                    return control
                        .expel(format!("broker {node} has been removed from the cluster"));
                }
                // Under an older catalog, a restart would found again a log that this one deletes.
                if replica.save_commit().await.is_err() {
                    return;
                }
                self.publish(catalog).await;
                control.has_published.set(true);
            }
            control.published_index.set(index);
            control.note_change();
        }
    }

    async fn publish(self: &Rc<Self>, catalog: Arc<Catalog>) {
        self.dial_members(&catalog);
        // Partitions are ready before any client can learn of them.
        let next = catalog.clone();
        self.on_every_shard(async move |broker| broker.prepare_for(&next).await)
            .await;
        self.on_every_shard(async move |broker| broker.switch_to(catalog).await)
            .await;
    }

    pub(super) fn dial_members(&self, catalog: &Catalog) {
        let Some(peers) = &self.control().peers else {
            return;
        };
        let mut sightings = self.control().sightings.borrow_mut();
        let before = self.catalog();
        let members = catalog
            .roster()
            .members()
            .iter()
            .filter_map(|(&node, member)| {
                if before.roster().members().get(&node) != Some(member) {
                    sightings.remove(&node);
                }
                let disk_id = member.registration.disk_id;
                let sighted = sightings.get(&node).cloned();
                let address = sighted.or(member.registration.peer_address.clone())?;
                Some((node, peer::Member { address, disk_id }))
            });
        peers.set_members(members.collect());
    }

    /// Gives the live brokers a moment to have this one's catalog and to know the leaders of
    /// `groups`, so that a client may turn to any of them next.
    pub(in crate::broker) async fn await_spread(self: &Rc<Self>, groups: Vec<GroupId>) {
        let wait = async |broker: Rc<Self>| {
            let (index, catalog) = (broker.control().published_index.get(), broker.catalog());
            if catalog.roster().members().len() > 1 {
                broker.await_news(index, &groups).await;
                let request = Request::AwaitNews { index, groups };
                let nodes = catalog.roster().members().keys();
                let others = nodes.filter(|&&node| node != broker.options.node_id);
                join_all(others.map(|&node| broker.call(node, &request, PEER_PATIENCE))).await;
            }
        };
        self.in_control(wait).await;
    }

    pub(super) async fn await_news(&self, index: u64, mut groups: &[GroupId]) {
        let control = self.control();
        let arrived = control.changed.until(|| {
            let directory = self.directory();
            let led = groups
                .iter()
                .take_while(|&&it| directory.leader(it).is_some());
            groups = &groups[led.count()..];
            groups.is_empty() && control.published_index.get() >= index
        });
        self.clock().timeout(ELECTION_PATIENCE, arrived).await;
    }
}
