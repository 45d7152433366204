//! A shard's one periodic round of its partitions, so that none needs a timer of its own.

use std::rc::Rc;
use std::time::Duration;

use super::Broker;
use super::partitions::Owned;

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
const ROUNDS_PER_PRODUCER_SWEEP: u64 = 600;
const PARTITIONS_PER_TURN: usize = 512;

impl Broker {
    pub(super) async fn keep_house(self: Rc<Self>) {
        for round in 1u64.. {
            self.clock().sleep(ROUND_INTERVAL).await;
            let open = |owned: &Owned| Some((owned.topic.clone(), owned.partition.clone().ok()?));
            let partitions: Vec<_> = self.partitions.borrow().values().filter_map(open).collect();
            for (count, (topic, partition)) in partitions.into_iter().enumerate() {
                let (settings, log, now_ms) =
                    (&topic.settings, &partition.replica.log, self.now_ms());
                let retention = partition.retention(
                    settings
                        .retention_ms
                        .filter(|_| settings.delete)
                        .map(|age_ms| now_ms.saturating_sub(age_ms)),
                    settings.retention_bytes.filter(|_| settings.delete),
                );
                if log.check_open().is_ok() && retention.is_due(log) {
                    // A failure has taken the log offline, and said so.
                    let _ = self.store().expire(log, retention).await;
                }
                if round % ROUNDS_PER_PRODUCER_SWEEP == 0 {
                    partition.expire_producers(now_ms);
                }
                if count % PARTITIONS_PER_TURN == PARTITIONS_PER_TURN - 1 {
                    self.clock().next_turn().await;
                }
            }
        }
    }
}
