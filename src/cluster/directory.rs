//! Which brokers are up, and which leads each group, as the leaders themselves tell it.
//!
//! It guides clients, and holds back changes that would cost a group its majority. A stale entry
//! costs a client only a retry, since Raft decides who may serve.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{NodeId, Placement};
use crate::storage::GroupId;

/// A broker's word that it leads a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub leader: NodeId,
    pub term: u64,
    pub in_sync: Vec<NodeId>,
}

impl Claim {
    /// Whether the group is under-replicated.
    pub fn lacks_a_voter(&self, placement: &Placement) -> bool {
        let mut voters = placement.wanted.voters.iter();
        voters.any(|id| !self.in_sync.contains(&id.node()))
    }
}

#[derive(Debug, Default)]
pub struct Directory {
    up: BTreeSet<NodeId>,
    claims: FxHashMap<GroupId, Claim>,
}

impl Directory {
    pub fn is_up(&self, node: NodeId) -> bool {
        self.up.contains(&node)
    }

    pub fn claim(&self, group: GroupId) -> Option<&Claim> {
        self.claims.get(&group)
    }

    pub fn leader(&self, group: GroupId) -> Option<NodeId> {
        Some(self.claim(group)?.leader)
    }

    /// Whether the group is seen to have a leader and a majority in sync on other brokers. Giving
    /// up a replica is final, and without that the group might never be led again.
    pub fn can_spare(&self, group: GroupId, placement: &Placement, node: NodeId) -> bool {
        // A move adds voters before it removes any.
        let wanted = placement.wanted.voters.len();
        let voters = placement.origin().map_or(wanted, |it| it.len().min(wanted));
        self.claim(group).is_some_and(|claim| {
            let others = claim.in_sync.iter().filter(|&&it| it != node);
            claim.leader != node && 2 * others.count() > voters
        })
    }

    /// Takes what `node` now says of some groups: that it leads them, or that it does not.
    pub fn hear(&mut self, node: NodeId, news: impl IntoIterator<Item = (GroupId, Option<Claim>)>) {
        self.up.insert(node);
        for (group, claim) in news {
            match (claim, self.claims.get(&group)) {
                (Some(new), Some(old)) if new.term < old.term => {}
                (Some(new), _) => _ = self.claims.insert(group, new),
                (None, Some(old)) if old.leader == node => _ = self.claims.remove(&group),
                (None, _) => {}
            }
        }
    }

    /// A broker's claims lapse with it.
    pub fn lose(&mut self, node: NodeId) {
        self.up.remove(&node);
        self.claims.retain(|_, claim| claim.leader != node);
    }
}
