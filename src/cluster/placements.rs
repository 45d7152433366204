//! Every group's placement, and how many partitions that gives each broker.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::shared_map::SharedMap;
use super::{FIRST_PARTITION_GROUP, NodeId, Placement};
use crate::storage::GroupId;

type ByGroup = SharedMap<GroupId, Arc<Placement>>;

/// One broker's part in the partitions. The cluster's own logs do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// Those that it has a replica of, even one that is leaving.
    pub held: usize,
    /// Those that want it as a voter.
    pub wanted: usize,
    /// Those that prefer it as their leader.
    pub preferred: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "ByGroup")]
pub(super) struct Placements {
    by_group: ByGroup,
    /// Only of the brokers that hold something.
    #[serde(skip)]
    tallies: BTreeMap<NodeId, Tally>,
}

impl Placements {
    pub fn by_group(&self) -> &ByGroup {
        &self.by_group
    }

    pub fn tally(&self, node: NodeId) -> Tally {
        self.tallies.get(&node).copied().unwrap_or_default()
    }

    pub fn insert(&mut self, group: GroupId, placement: Placement) {
        self.count(group, &placement, 1);
        if let Some(old) = self.by_group.insert(group, Arc::new(placement)) {
            self.count(group, &old, -1);
        }
    }

    pub fn remove(&mut self, group: GroupId) {
        if let Some(old) = self.by_group.remove(&group) {
            self.count(group, &old, -1);
        }
    }

    fn count(&mut self, group: GroupId, placement: &Placement, step: isize) {
        if group < FIRST_PARTITION_GROUP {
            return;
        }
        let add = |count: &mut usize| *count = count.strict_add_signed(step);
        for (rank, node) in placement.holders().enumerate() {
            let tally = self.tallies.entry(node).or_default();
            add(&mut tally.held);
            if rank < placement.wanted.voters.len() {
                add(&mut tally.wanted);
            }
            if rank == 0 {
                add(&mut tally.preferred);
            }
            if tally.held == 0 {
                self.tallies.remove(&node);
            }
        }
    }
}

impl From<ByGroup> for Placements {
    fn from(by_group: ByGroup) -> Self {
        let mut placements = Self::default();
        for (group, placement) in by_group.iter() {
            placements.count(*group, placement, 1);
        }
        Self {
            by_group,
            ..placements
        }
    }
}
