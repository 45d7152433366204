//! Refusing partitions that the memory budget has no room for.

use super::Broker;
use crate::cluster::{Catalog, Command, Outcome, TOPIC_PARTITIONS_MAX, TopicKey};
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
        let (count, added) = (trial.partition_count(), added_by(&command, trial));
        if added > 0 && count + added > self.count_max {
            let (count_max, more_mib) = (
                self.count_max,
                ((count + added - self.count_max) * BUDGET_BYTES_PER_PARTITION).div_ceil(1 << 20),
            );
            let cause = format!(
                "the broker has {count} partitions, and memory for {count_max}: delete topics, or raise its --memory by {more_mib} MiB"
            );
            return Err(Refusal::new(ErrorCode::InvalidPartitions, cause));
        }
        let outcome = trial.apply(command)?;
        self.promised.resize(self.promised.amount() + added);
        Ok(outcome)
    }
}

/// Zero also where the catalog has a better reason to refuse, such as a name that is taken.
fn added_by(command: &Command, catalog: &Catalog) -> usize {
    let (had, total) = match command {
        Command::CreateTopic {
            name, partitions, ..
        } if catalog.topic(name).is_none() => (Some(0), partitions),
        Command::AddPartitions { topic, total } => {
            let topic = match topic {
                TopicKey::Name(name) => catalog.topic(name),
                TopicKey::Id(id) => catalog.topic_by_id(*id),
            };
            (topic.map(|topic| topic.partitions.len()), total)
        }
        _ => return 0,
    };
    let total = usize::try_from(*total)
        .ok()
        .filter(|total| *total <= TOPIC_PARTITIONS_MAX);
    total
        .zip(had)
        .map_or(0, |(total, had)| total.saturating_sub(had))
}
