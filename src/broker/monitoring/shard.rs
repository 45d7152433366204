//! The readings that each shard takes of itself.

use crate::broker::Broker;
use crate::error::ErrorCode;
use crate::metrics::{Readings, names};

impl Broker {
    pub(super) async fn shard_readings(&self) -> Readings {
        let (mut readings, shard) = (Readings::default(), self.shard.to_string());
        let busy = self.runtime.busy_time().as_secs_f64();
        readings.add(names::SHARD_BUSY_SECONDS, [&shard], busy);
        let connections = self.monitoring.connections.bytes();
        readings.add(names::SHARD_CONNECTIONS, [&shard], connections);
        for (part, budget) in [
            ("small_requests", &self.memory.small_requests),
            ("large_requests", &self.memory.large_requests),
            ("replies", &self.memory.replies),
            ("subscriptions", &self.memory.subscriptions),
        ]
        .into_iter()
        .chain(self.host.budgets())
        {
            readings.add(names::MEMORY_USED, [&shard, part], budget.used());
            readings.add(names::MEMORY_LIMIT, [&shard, part], budget.limit());
            readings.add(names::MEMORY_WAITING, [&shard, part], budget.is_contended());
        }
        self.store().read_into(&mut readings, &shard);
        self.read_writes(&mut readings);
        self.read_traffic(&mut readings).await;
        self.read_replicas(&mut readings, &shard).await;
        readings
    }

    fn read_writes(&self, readings: &mut Readings) {
        let counters = &self.store().counters;
        readings.add(names::PRODUCE_SECONDS, [], &counters.produce_time);
        readings.add(names::STAGE_SECONDS, ["queue"], &counters.queue_time);
        readings.add(names::STAGE_SECONDS, ["disk"], &counters.disk_time);
        readings.add(
            names::STAGE_SECONDS,
            ["replication"],
            &counters.replication_time,
        );
        readings.add(names::BATCH_BYTES, [], &counters.batch_bytes);
        readings.add(names::BATCH_RECORDS, [], &counters.batch_records);
        for (&code, &count) in counters.refused_batches.borrow().iter() {
            let error = ErrorCode::try_from_code(code).unwrap_or(ErrorCode::UnknownServerError);
            readings.add(names::REFUSED_BATCHES, [&format!("{error:?}")], count);
        }
    }

    async fn read_traffic(&self, readings: &mut Readings) {
        let (catalog, pace) = (self.catalog(), self.pace());
        for topic in catalog.topics() {
            let traffic = self.monitoring.traffic.borrow().get(&topic.id).cloned();
            if let Some(traffic) = traffic {
                let name = [&*topic.name];
                readings.add(names::PRODUCED_RECORDS, name, &traffic.produced_records);
                readings.add(names::PRODUCED_BYTES, name, &traffic.produced_bytes);
                readings.add(names::FETCHED_RECORDS, name, &traffic.fetched_records);
                readings.add(names::FETCHED_BYTES, name, &traffic.fetched_bytes);
            }
            pace.step().await;
        }
    }

    async fn read_replicas(&self, readings: &mut Readings, shard: &str) {
        let (catalog, pace) = (self.catalog(), self.pace());
        let (mut held, mut damaged, mut short) = (0usize, 0usize, 0usize);
        for topic in catalog.topics() {
            let mut size_bytes = None;
            for group in &topic.partitions {
                pace.step().await;
                let partitions = self.partitions.borrow();
                let Some(owned) = partitions.get(group) else {
                    continue;
                };
                held += 1;
                match owned.partition.as_ref().map(|it| &it.replica) {
                    Ok(replica) if replica.log.check_open().is_ok() => {
                        *size_bytes.get_or_insert(0) += replica.log.placed_bytes();
                        let needed = topic
                            .settings
                            .min_insync_replicas
                            .min(replica.voter_count());
                        let leads = replica.leading_term().is_some();
                        short += usize::from(leads && replica.in_sync_count() < needed);
                    }
                    _ => damaged += 1,
                }
            }
            if let Some(bytes) = size_bytes {
                readings.add(names::TOPIC_SIZE, [&topic.name], bytes);
            }
        }
        readings.add(names::SHARD_REPLICAS, [shard], held);
        readings.add(names::DAMAGED, [], damaged);
        readings.add(names::UNDER_MIN_IN_SYNC, [], short);
    }
}
