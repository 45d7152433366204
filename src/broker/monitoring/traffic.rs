//! What the data path calls to be counted.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

use crate::broker::{Appended, Broker, Fetched, Read};
use crate::cluster::Topic;
use crate::error::Refusal;
use crate::metrics::Traffic;
use crate::runtime::Charge;

impl Broker {
    /// Hold it while a client's connection is on this shard.
    pub fn count_connection(&self) -> Charge {
        self.monitoring.connections.charge(1)
    }

    pub(in crate::broker) fn traffic(&self, topic: &Topic) -> Rc<Traffic> {
        let mut traffic = self.monitoring.traffic.borrow_mut();
        traffic.entry(topic.id).or_default().clone()
    }

    pub(in crate::broker) fn forget_traffic(&self, topic_id: Uuid) {
        self.monitoring.traffic.borrow_mut().remove(&topic_id);
    }

    pub(in crate::broker) fn count_produce(
        &self,
        began: Duration,
        results: &[Result<Appended, Refusal>],
    ) {
        let counters = &self.store().counters;
        counters
            .produce_time
            .observe_time(began, self.clock().now());
        for refusal in results.iter().filter_map(|result| result.as_ref().err()) {
            let mut refused = counters.refused_batches.borrow_mut();
            *refused.entry(refusal.code.code()).or_default() += 1;
        }
    }

    /// Only a fetch's final results count, since it may read the same batches while it waits.
    pub(in crate::broker) fn count_fetch(
        &self,
        reads: &[(usize, Read)],
        results: &[Result<Fetched, Refusal>],
    ) {
        let catalog = self.catalog.borrow();
        for ((_, read), result) in reads.iter().zip(results) {
            if let Ok(fetched) = result
                && !fetched.batches.is_empty()
                && let Ok((topic, _)) = catalog.require_group(read.target.group)
            {
                let traffic = self.traffic(topic);
                let bytes: usize = fetched.batches.iter().map(Bytes::len).sum();
                traffic.fetched_bytes.add(bytes as u64);
                traffic
                    .fetched_records
                    .add((fetched.next_offset.0 - read.offset.0) as u64);
            }
        }
    }
}
