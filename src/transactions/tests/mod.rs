//! The coordinator on a log, with a clock that moves by hand.

mod properties;
mod script;

use std::time::Duration;

use super::*;
use crate::groups::Now;
use crate::groups::records::RecordStore;

const ID: &str = "id";

struct World {
    coordinator: Coordinator,
    /// What a replica has made of the log.
    replica: Store,
    /// Sent, and not yet reported as delivered.
    deliveries: Vec<Delivery>,
    elapsed: Duration,
    next_producer_id: i64,
}

fn now(elapsed: Duration) -> Now {
    Now {
        monotonic: elapsed,
        unix_ms: 1_800_000_000_000 + elapsed.as_millis() as i64,
    }
}

impl World {
    fn new(bytes_max: usize) -> Self {
        Self {
            coordinator: Coordinator::new(Store::default(), bytes_max, now(Duration::ZERO)),
            replica: Store::default(),
            deliveries: Vec::new(),
            elapsed: Duration::ZERO,
            next_producer_id: 1,
        }
    }

    fn ask<T>(&mut self, request: impl Fn(&mut Coordinator) -> Result<T, Halt>) -> Result<T, Halt> {
        let mut outcome = request(&mut self.coordinator);
        if matches!(outcome, Err(Halt::NeedsProducerId)) {
            self.coordinator.supply(self.next_producer_id);
            self.next_producer_id += 1;
            outcome = request(&mut self.coordinator);
        }
        self.flush();
        outcome
    }

    fn deliver(&mut self) -> Vec<Delivery> {
        let deliveries = std::mem::take(&mut self.deliveries);
        for Delivery { id, verdict, .. } in &deliveries {
            self.coordinator.delivered(id, *verdict);
        }
        self.flush();
        deliveries
    }

    /// Logs the coordinator's records, and checks that they tell the whole of its state.
    fn flush(&mut self) {
        let (effects, live) = (self.coordinator.take_effects(), &self.coordinator.store);
        self.replica.replay(&effects.records).unwrap();
        assert!(
            effects.records.is_empty() || self.replica == *live,
            "replay differs"
        );
        let sizes = live.entries.iter().map(|(id, it)| it.bytes(id));
        assert_eq!(self.coordinator.bytes, sizes.sum::<usize>());
        self.deliveries.extend(effects.deliveries);
    }

    /// Wakes the coordinator only when it has asked to be, so that a missing timer shows.
    fn wait(&mut self, delay: Duration) {
        let until = self.elapsed + delay;
        while let Some(at) = self.coordinator.wake_at().filter(|&at| at <= until) {
            self.coordinator.advance(now(at));
            self.flush();
        }
        self.elapsed = until;
        self.coordinator.now = now(until);
    }

    /// Another leader takes over from a snapshot.
    fn restart(&mut self) {
        let snapshot = std::mem::take(&mut self.replica).to_records();
        self.replica.replay(&snapshot).unwrap();
        let (store, bytes_max) = (self.replica.clone(), self.coordinator.bytes_max);
        self.coordinator = Coordinator::new(store, bytes_max, now(self.elapsed));
        self.deliveries.clear();
        self.flush();
    }

    /// Skips the thousands of transactions that lead to `epoch`.
    fn age_to(&mut self, epoch: i16) -> Producer {
        let mut entry = self.coordinator.store.entries[ID].clone();
        entry.producer.epoch = epoch;
        let producer = entry.producer;
        self.coordinator.put(ID, entry);
        self.flush();
        producer
    }
}
