//! A shard's one periodic round of its partitions, so that none needs a timer of its own.
//!
//! The round itself never waits for a log or the disk. What does is left to chores beside it,
//! so neither a long compaction nor a partition stuck on a full disk keeps data from expiring.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::partitions::Owned;
use super::{Broker, Memory};
use crate::cluster::{METADATA_GROUP, SCHEMA_GROUP, Topic, TopicSettings};
use crate::partition::Partition;
use crate::storage::{Compaction, GroupId, Retention};

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
const ROUNDS_PER_PRODUCER_SWEEP: u64 = 600;
const ROUNDS_PER_HASTY_SWEEP: u64 = 60;
const PARTITIONS_PER_TURN: usize = 256;
/// Enough small writes at once to keep a disk busy.
const EXPIRIES_IN_FLIGHT: usize = 32;

/// A task of which at most one runs at a time. Each holds a clone of this while it does.
#[derive(Default)]
struct Chore(Rc<()>);

impl Chore {
    fn start_if_idle(&self, broker: &Broker, task: impl Future<Output = ()> + 'static) {
        if Rc::strong_count(&self.0) == 1 {
            let running = self.0.clone();
            broker.spawn(async move {
                task.await;
                drop(running);
            });
        }
    }
}

impl Broker {
    pub(super) async fn keep_house(self: Rc<Self>) {
        let [expiry, compaction, recovery]: [Chore; 3] = Default::default();
        if let Some(period) = self.options.scrub_period {
            self.spawn(self.store().clone().keep_scrubbing(period));
        }
        let mut is_current = false;
        for round in 1u64.. {
            self.clock().sleep(ROUND_INTERVAL).await;
            if self.stopping.get() {
                return;
            }
            is_current = self.has_current_settings(is_current).await;
            let [to_expire, to_compact, to_recover] = self.make_round(round, is_current).await;
            if !to_recover.is_empty() {
                recovery.start_if_idle(&self, self.clone().recover_each(to_recover));
            }
            if !to_expire.is_empty() {
                expiry.start_if_idle(&self, self.clone().expire_each(to_expire));
            }
            if !to_compact.is_empty() {
                compaction.start_if_idle(&self, self.clone().compact_each(to_compact));
            }
        }
    }

    /// A broker that was down or cut off may have missed a longer retention. It deletes nothing
    /// until it has caught up with a controller.
    async fn has_current_settings(self: &Rc<Self>, had_them: bool) -> bool {
        let has_controller = self.directory().leader(METADATA_GROUP).is_some();
        self.catalog().roster().members().len() == 1
            || (has_controller && (had_them || self.catch_up().await.is_ok()))
    }

    /// Returns the partitions that have more to expire, are due for compaction, and lack aborts.
    async fn make_round(&self, round: u64, may_delete: bool) -> [Vec<GroupId>; 3] {
        let (mut to_expire, mut to_compact, mut to_recover) = (Vec::new(), Vec::new(), Vec::new());
        let (hasty, mut producer_count) = (self.memory.producers_are_many(), 0);
        let sweeps = round.is_multiple_of(ROUNDS_PER_PRODUCER_SWEEP)
            || (hasty && round.is_multiple_of(ROUNDS_PER_HASTY_SWEEP));
        let groups: Vec<_> = self.partitions.borrow().keys().copied().collect();
        for groups in groups.chunks(PARTITIONS_PER_TURN) {
            let now_ms = self.now_ms();
            for (topic, partition) in groups.iter().filter_map(|&group| self.in_service(group)) {
                let log = &partition.replica.log;
                let retention = retention(&topic.settings, &partition, now_ms);
                if may_delete && retention.is_due(log) {
                    self.store().expire_without_waiting(log, retention);
                    to_expire.extend(retention.is_due(log).then_some(log.group));
                }
                if may_delete
                    && compaction(&topic.settings).is_some_and(|it| it.is_due(log, now_ms))
                {
                    to_compact.push(log.group);
                }
                partition.forget_aborts();
                to_recover.extend(partition.lacks_aborts().then_some(log.group));
                if sweeps {
                    partition.expire_producers(now_ms, hasty);
                }
                producer_count += partition.producer_count();
            }
            self.clock().next_turn().await;
        }
        self.memory.recount_producers(producer_count);
        if let Some((schemas, policy)) = self.schemas.to_compact() {
            let is_due = policy.is_due(&schemas.replica.log, self.now_ms());
            to_compact.extend(is_due.then_some(SCHEMA_GROUP));
        }
        [to_expire, to_compact, to_recover]
    }

    async fn expire_each(self: Rc<Self>, groups: Vec<GroupId>) {
        let expire = async |group| {
            if let Some((topic, partition)) = self.in_service(group) {
                let retention = retention(&topic.settings, &partition, self.now_ms());
                // A failure has taken the log offline, and said so.
                let _ = self.store().expire(&partition.replica.log, retention).await;
            }
        };
        let groups = stream::iter(groups);
        groups.for_each_concurrent(EXPIRIES_IN_FLIGHT, expire).await;
    }

    /// One pass at a time, which is what bounds the memory. Each partition gets one in turn.
    async fn compact_each(self: Rc<Self>, groups: Vec<GroupId>) {
        let memory_bytes = Memory::compaction_bytes(self.options.shard_memory_bytes);
        for group in groups {
            self.clock().next_turn().await;
            let Some((name, partition, policy)) = self.to_compact(group) else {
                continue;
            };
            let log = &partition.replica.log;
            let outcome = self.store().compact(log, policy, memory_bytes).await;
            if let (Err(cause), Ok(())) = (outcome, log.check_open()) {
                tracing::warn!("cannot compact {name} (log {group}): {cause}");
            }
        }
    }

    fn to_compact(&self, group: GroupId) -> Option<(String, Rc<Partition>, Compaction)> {
        if group == SCHEMA_GROUP {
            let (log, policy) = self.schemas.to_compact().filter(|_| !self.stopping.get())?;
            return Some(("the schemas".into(), log, policy));
        }
        let (topic, partition) = self.in_service(group)?;
        Some((
            topic.name.to_string(),
            partition,
            compaction(&topic.settings)?,
        ))
    }

    async fn recover_each(self: Rc<Self>, groups: Vec<GroupId>) {
        for (topic, partition) in groups.into_iter().filter_map(|it| self.in_service(it)) {
            if let Err(cause) = partition.recover_aborts().await {
                tracing::warn!(
                    "cannot find the aborted transactions of {}: {cause}",
                    topic.name
                );
            }
        }
    }

    /// A partition and its topic as they are now, unless it is gone or the broker is stopping.
    fn in_service(&self, group: GroupId) -> Option<(Arc<Topic>, Rc<Partition>)> {
        let partitions = self.partitions.borrow();
        let Owned { topic, partition } = partitions.get(&group)?;
        let partition = partition.as_ref().ok()?;
        let is_open = partition.replica.log.check_open().is_ok() && !self.stopping.get();
        is_open.then(|| (topic.clone(), partition.clone()))
    }
}

fn retention(settings: &TopicSettings, partition: &Partition, now_ms: i64) -> Retention {
    let age_ms = settings.retention_ms.filter(|_| settings.delete);
    partition.retention(
        age_ms.map(|age_ms| now_ms.saturating_sub(age_ms)),
        settings.retention_bytes.filter(|_| settings.delete),
    )
}

fn compaction(settings: &TopicSettings) -> Option<Compaction> {
    settings.compact.then_some(Compaction {
        dirty_ratio_min: settings.min_cleanable_dirty_ratio,
        lag_min_ms: settings.min_compaction_lag_ms,
        lag_max_ms: settings.max_compaction_lag_ms,
        tombstone_life_ms: settings.delete_retention_ms,
        expires_by_age: settings.delete && settings.retention_ms.is_some(),
    })
}
