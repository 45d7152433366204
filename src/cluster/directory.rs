//! Which brokers are up, and which leads each group, as the leaders themselves tell it.
//!
//! It guides clients, and holds back changes that would cost a group its majority. A stale entry
//! costs a client only a retry, since Raft decides who may serve.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{METADATA_GROUP, NodeId, Placement};
use crate::storage::GroupId;

/// How long Kafka takes to miss a broker, by default.
const LISTED_AFTER_LOSS_MS: u64 = 9_000;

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
    lost_at_ms: BTreeMap<NodeId, i64>,
    claims: FxHashMap<GroupId, Claim>,
}

impl Directory {
    pub fn is_up(&self, node: NodeId) -> bool {
        self.up.contains(&node)
    }

    /// Whether clients should keep the broker's address, which they do a while after it is lost.
    /// librdkafka discards a broker that is not listed, and if that was its group's coordinator,
    /// a transactional producer waits for it for ever. Given time, it finds the next one.
    /// Without a controller it may be this broker that is cut off, so it drops nobody.
    pub fn is_listed(&self, node: NodeId, now_ms: i64) -> bool {
        let is_recent = |at_ms: &i64| at_ms.abs_diff(now_ms) < LISTED_AFTER_LOSS_MS;
        let is_cut_off = self.leader(METADATA_GROUP).is_none();
        let lost_at_ms = self.lost_at_ms.get(&node);
        self.is_up(node) || lost_at_ms.is_some_and(|at_ms| is_cut_off || is_recent(at_ms))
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
    pub fn lose(&mut self, node: NodeId, now_ms: i64) {
        if self.up.remove(&node) {
            self.lost_at_ms.insert(node, now_ms);
        }
        self.claims.retain(|_, claim| claim.leader != node);
    }
}
