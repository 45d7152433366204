//! The cells that a shard counts in.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::Histogram;

#[derive(Default)]
pub struct Counter(Cell<u64>);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.update(|total| total.wrapping_add(amount));
    }

    pub fn get(&self) -> u64 {
        self.0.get()
    }
}

/// One shard's. Times are in microseconds.
#[derive(Default)]
pub struct Counters {
    pub produce_time: Histogram,
    /// The stages of a leader's write: until its save begins, until that is durable, and until
    /// a majority has it.
    pub queue_time: Histogram,
    pub disk_time: Histogram,
    pub replication_time: Histogram,
    pub batch_bytes: Histogram,
    pub batch_records: Histogram,
    /// By Kafka's error code.
    pub refused_batches: RefCell<BTreeMap<i16, u64>>,
    pub cache_hits: Counter,
    pub cache_misses: Counter,
    pub cold_read_bytes: Counter,
}

/// What has gone in and out of one topic, through one shard.
#[derive(Default)]
pub struct Traffic {
    pub produced_records: Counter,
    pub produced_bytes: Counter,
    pub fetched_records: Counter,
    pub fetched_bytes: Counter,
}
