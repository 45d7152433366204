//! Where one Raft group's replicas are wanted, and how far it has got there.

use serde::{Deserialize, Serialize};

use super::NodeId;
use crate::storage::{Membership, ReplicaId};

/// How much the controller may change unasked. Part of the disk format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Policy {
    /// Nobody chose the number of replicas, so it grows with the cluster.
    Automatic,
    /// The number was chosen, and the controller chooses the brokers.
    Counted,
    /// The brokers were chosen. A replica moves only off one that is leaving.
    Pinned,
}

/// The brokers of each new partition, its preferred leader first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub policy: Policy,
    pub partitions: Vec<Vec<NodeId>>,
}

/// No broker is named twice among the wanted and the leaving replicas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub wanted: Membership,
    pub policy: Policy,
    /// Only these may start the group from nothing. Any other replica waits for a leader.
    founders: Vec<ReplicaId>,
    /// Unwanted, but Raft may still count on them, so they keep their data.
    leaving: Vec<ReplicaId>,
    /// While the group moves, the voters that it had before.
    origin: Option<Vec<NodeId>>,
}

impl Placement {
    pub(super) fn found(nodes: &[NodeId], incarnation: u32, policy: Policy) -> Self {
        let replica = |&node| ReplicaId::new(incarnation, node);
        let founders: Vec<_> = nodes.iter().map(replica).collect();
        Self {
            wanted: Membership {
                voters: founders.clone(),
                ..Membership::default()
            },
            policy,
            founders,
            leaving: Vec::new(),
            origin: None,
        }
    }

    /// The membership that a new log of `replica` starts with.
    pub fn founding(&self, replica: ReplicaId) -> Membership {
        let mut membership = Membership::default();
        if self.founders.contains(&replica) {
            membership.voters.clone_from(&self.founders);
        }
        membership
    }

    /// The brokers that are wanted as voters, the preferred leader first.
    pub fn voters(&self) -> Vec<NodeId> {
        self.wanted.voters.iter().map(|id| id.node()).collect()
    }

    pub fn leaving(&self) -> impl Iterator<Item = NodeId> {
        self.leaving.iter().map(|id| id.node())
    }

    /// The voters, and then those that are leaving.
    pub fn holders(&self) -> impl Iterator<Item = NodeId> {
        let voters = self.wanted.voters.iter();
        voters.map(|id| id.node()).chain(self.leaving())
    }

    /// The voters before the move that is under way, if one is.
    pub fn origin(&self) -> Option<&[NodeId]> {
        self.origin.as_deref()
    }

    pub fn is_moving(&self) -> bool {
        self.origin.is_some()
    }

    /// The replica that `node` must keep.
    pub fn replica_on(&self, node: NodeId) -> Option<ReplicaId> {
        self.replicas().find(|id| id.node() == node)
    }

    fn replicas(&self) -> impl Iterator<Item = ReplicaId> {
        let wanted = self.wanted.voters.iter().chain(&self.wanted.learners);
        wanted.chain(&self.leaving).copied()
    }

    /// A broker that still has a replica keeps it. Others get one of `incarnation`.
    pub(super) fn aim(&mut self, voters: &[NodeId], learners: &[NodeId], incarnation: u32) {
        let replica = |&node: &NodeId| {
            let kept = self.replica_on(node);
            kept.unwrap_or(ReplicaId::new(incarnation, node))
        };
        let voters: Vec<_> = voters.iter().map(replica).collect();
        let learners: Vec<_> = learners.iter().map(replica).collect();
        if (&voters, &learners) == (&self.wanted.voters, &self.wanted.learners) {
            return;
        }
        let unwanted = |id: &ReplicaId| !voters.contains(id) && !learners.contains(id);
        self.leaving = self.replicas().filter(unwanted).collect();
        self.revise();
        (self.wanted.voters, self.wanted.learners) = (voters, learners);
    }

    /// Replaces the replica on `node`, which has lost its state, with an empty one.
    pub(super) fn renew(&mut self, node: NodeId, incarnation: u32) {
        self.revise();
        self.leaving.retain(|id| id.node() != node);
        let Membership {
            voters, learners, ..
        } = &mut self.wanted;
        for id in voters.iter_mut().chain(learners) {
            if id.node() == node {
                *id = ReplicaId::new(incarnation, node);
            }
        }
    }

    pub(super) fn settle(&mut self) {
        (self.leaving, self.origin) = (Vec::new(), None);
    }

    fn revise(&mut self) {
        self.wanted.revision += 1;
        if self.origin.is_none() {
            self.origin = Some(self.voters());
        }
    }
}
