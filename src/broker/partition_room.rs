//! Refusing partitions that the memory budget has no room for.
//!
//! Every broker is taken to have as much memory as the one that is asked.

use std::collections::BTreeMap;

use super::Broker;
use crate::cluster::{Catalog, Command, NodeId, Outcome};
use crate::error::{ErrorCode, Refusal};
use crate::runtime::Lease;

/// A partition takes about 6 KiB, and together they may take a quarter of the budget.
const BUDGET_BYTES_PER_PARTITION: usize = 24 << 10;

/// One request's view of the limit. Keep it until the request's changes have been made.
pub(super) struct PartitionRoom {
    /// The limit, less what this shard's other requests are about to create.
    count_max: usize,
    promised: Lease,
}

/// How many partitions a broker with this budget may hold.
pub(super) fn partitions_max(memory_bytes: usize) -> usize {
    memory_bytes / BUDGET_BYTES_PER_PARTITION
}

impl Broker {
    pub(super) fn partition_room(&self) -> PartitionRoom {
        let budget = &self.memory.new_partitions;
        PartitionRoom {
            count_max: budget.available(),
            promised: budget.take(0),
        }
    }
}

impl PartitionRoom {
    /// Applies `command` to `trial`, unless it adds partitions that do not fit.
    pub fn apply(&mut self, trial: &mut Catalog, command: Command) -> Result<Outcome, Refusal> {
        let mut added = BTreeMap::<NodeId, usize>::new();
        if let Command::CreateTopic { layout, .. } | Command::AddPartitions { layout, .. } =
            &command
        {
            for &node in layout.partitions.iter().flatten() {
                *added.entry(node).or_default() += 1;
            }
        }
        for (node, added) in &added {
            let (count, count_max) = (trial.roster().tally(*node).held, self.count_max);
            if count + added > count_max {
                let more_mib =
                    ((count + added - count_max) * BUDGET_BYTES_PER_PARTITION).div_ceil(1 << 20);
                let cause = format!(
                    "broker {node} has {count} partitions, and memory for {count_max}: delete topics, or raise its --memory by {more_mib} MiB"
                );
                return Err(Refusal::new(ErrorCode::InvalidPartitions, cause));
            }
        }
        let outcome = trial.apply(command)?;
        let most = added.values().copied().max().unwrap_or(0);
        self.promised.resize(self.promised.amount() + most);
        Ok(outcome)
    }
}
