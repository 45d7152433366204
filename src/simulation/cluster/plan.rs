//! Where a group's replicas should be: what the catalog holds in a real cluster.

use crate::replication::{Membership, NodeId, ReplicaId};

#[derive(Clone, Debug)]
pub struct Plan {
    pub wanted: Membership,
    /// No longer wanted, and kept until the group has settled without them.
    pub retiring: Vec<ReplicaId>,
    founding: Membership,
}

impl Plan {
    pub fn new(founders: &[NodeId]) -> Self {
        let founding = Membership {
            revision: 1,
            voters: founders
                .iter()
                .map(|node| ReplicaId::new(1, *node))
                .collect(),
            learners: Vec::new(),
        };
        Self {
            wanted: founding.clone(),
            retiring: Vec::new(),
            founding,
        }
    }

    pub fn replica_on(&self, node: NodeId) -> Option<ReplicaId> {
        let mut replicas = self.wanted.members().chain(self.retiring.iter().copied());
        replicas.find(|id| id.node() == node)
    }

    pub fn founding_for(&self, id: ReplicaId) -> Membership {
        let founding = self.founding.contains(id).then(|| self.founding.clone());
        founding.unwrap_or_default()
    }

    /// Wants voters on the first `voter_count` of `nodes`, and learners on the rest.
    pub fn move_to(&mut self, nodes: &[NodeId], voter_count: usize) {
        let revision = self.wanted.revision + 1;
        let replica = |node: &NodeId| {
            self.replica_on(*node)
                .unwrap_or(ReplicaId::new(revision as u32, *node))
        };
        let mut voters: Vec<_> = nodes.iter().map(replica).collect();
        let learners = voters.split_off(voter_count);
        self.retiring.extend(self.wanted.members());
        self.wanted = Membership {
            revision,
            voters,
            learners,
        };
        self.retiring.retain(|id| !self.wanted.contains(*id));
    }

    /// Gives the replica on `node`, which has lost its log, a new incarnation.
    pub fn lose(&mut self, node: NodeId) {
        self.retiring.retain(|id| id.node() != node);
        let Membership {
            revision,
            voters,
            learners,
        } = &mut self.wanted;
        for id in voters
            .iter_mut()
            .chain(learners)
            .filter(|id| id.node() == node)
        {
            *revision += 1;
            *id = ReplicaId::new(*revision as u32, node);
        }
    }

    pub fn settle(&mut self, revision: u64) {
        if revision == self.wanted.revision {
            self.retiring.clear();
        }
    }
}
