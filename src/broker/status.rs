//! The cluster as this broker sees it: where the brokers are, and how the replicas stand.

use std::collections::BTreeSet;

use super::Broker;
use crate::cluster::{
    BrokerStatus, Change, ClusterStatus, FIRST_PARTITION_GROUP, METADATA_GROUP, NodeId, Placement,
    Registration, next_moves,
};
use crate::storage::GroupId;

#[derive(Debug)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub usable_bytes: u64,
}

impl Broker {
    /// The brokers that clients can use now.
    pub fn live_brokers(&self) -> Vec<Registration> {
        let catalog = self.catalog();
        let nodes = catalog.roster().members().keys();
        nodes.filter_map(|&node| self.live_broker(node)).collect()
    }

    /// The live brokers, and those that were until a moment ago.
    pub fn listed_brokers(&self) -> Vec<Registration> {
        let catalog = self.catalog();
        let nodes = catalog.roster().members().keys();
        nodes
            .filter(|&&node| self.directory().is_listed(node, self.now_ms()))
            .filter_map(|&node| self.registration_of(node))
            .collect()
    }

    pub fn live_broker(&self, node: NodeId) -> Option<Registration> {
        let broker = self.registration_of(node)?;
        self.directory().is_up(node).then_some(broker)
    }

    fn registration_of(&self, node: NodeId) -> Option<Registration> {
        let mut broker = self
            .catalog()
            .roster()
            .members()
            .get(&node)?
            .registration
            .clone();
        // After a restart at another address, the catalog is a moment behind.
        if node == self.options.node_id {
            broker.host.clone_from(&self.options.advertised_host);
            broker.port = self.options.advertised_port;
        }
        Some(broker)
    }

    /// Any broker takes administration, so without a controller clients are given this one.
    pub fn controller(&self) -> NodeId {
        self.directory()
            .leader(METADATA_GROUP)
            .unwrap_or(self.options.node_id)
    }

    pub(super) fn status(&self) -> ClusterStatus {
        let (catalog, directory) = (self.catalog(), self.directory());
        let roster = catalog.roster();
        let count = |test: &dyn Fn(GroupId, &Placement) -> bool| {
            roster
                .placements()
                .filter(|(group, it)| test(*group, it))
                .count()
        };
        let is_partition = |group| group >= FIRST_PARTITION_GROUP;
        let brokers = roster.members().iter().map(|(&node, member)| {
            let Registration {
                host,
                port,
                peer_address,
                rack,
                ..
            } = member.registration.clone();
            BrokerStatus {
                node_id: node,
                host,
                port,
                peer_address,
                rack,
                is_up: directory.is_up(node),
                is_draining: member.is_draining,
                is_drained: roster.is_drained(node),
                replicas: roster.tally(node).held,
                leaders: count(&|group, _| {
                    is_partition(group) && directory.leader(group) == Some(node)
                }),
            }
        });
        let lags = |group, placement: &Placement| {
            let claim = directory.claim(group);
            claim.is_some_and(|it| it.lacks_a_voter(placement))
        };
        // Between two rounds of the controller, the moves to come count too.
        let moves = next_moves(&catalog, &directory).into_iter();
        let due = moves.filter_map(|change| match change {
            Change::Move { group, .. } => Some(group),
            _ => None,
        });
        let due: BTreeSet<_> = due.collect();
        ClusterStatus {
            cluster_id: catalog.cluster_id().unwrap_or_default().into(),
            controller: directory.leader(METADATA_GROUP),
            brokers: brokers.collect(),
            partitions: count(&|group, _| is_partition(group)),
            leaderless: count(&|group, _| directory.leader(group).is_none()),
            under_replicated: count(&lags),
            moving: count(&|group, it| it.is_moving() || due.contains(&group)),
        }
    }

    /// The size of the file system that holds the data directory, if it will say.
    pub fn disk_space(&self) -> Option<DiskSpace> {
        let stats = rustix::fs::statvfs(&self.options().data_dir).ok()?;
        Some(DiskSpace {
            total_bytes: stats.f_blocks * stats.f_frsize,
            usable_bytes: stats.f_bavail * stats.f_frsize,
        })
    }
}
