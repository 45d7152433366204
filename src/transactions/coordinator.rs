//! The coordinator's bookkeeping: its records, its deadlines and its memory.

use std::collections::BTreeSet;
use std::time::Duration;

use super::entry::{Change, Entry};
use super::{Delivery, Status, Store, TransactionalId, Verdict};
use crate::groups::Now;
use crate::groups::records::write_record;

/// How long an unused id is remembered, as in Kafka, and how long when memory is short.
const IDLE_LIFE_MS: i64 = 7 * 24 * 3_600_000;
const IDLE_LIFE_MIN_MS: i64 = 3_600_000;
/// How long a record that nobody needs may wait for another to travel with.
const LAZY_RECORD_DELAY_MS: i64 = 1_000;

/// Serves a share of the transactional ids. Call [`Self::advance`] before each request and whenever
/// [`Self::wake_at`] comes, and [`Self::take_effects`] afterwards.
pub struct Coordinator {
    pub(super) store: Store,
    pub(super) now: Now,
    pub(super) spare_producer_id: Option<i64>,
    /// The sum of every entry's size. Nothing may add to it past `bytes_max`.
    pub(super) bytes: usize,
    pub(super) bytes_max: usize,
    timeouts: BTreeSet<(i64, TransactionalId)>,
    /// By the time of their last use.
    idle: BTreeSet<(i64, TransactionalId)>,
    /// No later than the first deadline.
    wake_at: Option<Duration>,
    unsaved: Vec<u8>,
    save_at_ms: Option<i64>,
    effects: Effects,
}

#[derive(Debug, Default)]
pub struct Effects {
    /// Encoded records, to be logged as one entry and later replayed into a [`Store`].
    pub records: Vec<u8>,
    pub deliveries: Vec<Delivery>,
    /// The ids whose last transaction is now over everywhere.
    pub settled: Vec<TransactionalId>,
    pub timed_out: Vec<TransactionalId>,
}

impl Coordinator {
    /// Takes over the ids in `store`, and sends again every verdict that may not have arrived.
    pub fn new(store: Store, bytes_max: usize, now: Now) -> Self {
        let ids: Vec<_> = store.entries.keys().cloned().collect();
        let mut coordinator = Self {
            store,
            now,
            spare_producer_id: None,
            bytes: 0,
            bytes_max,
            timeouts: BTreeSet::new(),
            idle: BTreeSet::new(),
            wake_at: None,
            unsaved: Vec::new(),
            save_at_ms: None,
            effects: Effects::default(),
        };
        for id in ids {
            coordinator.index(&id, true);
            coordinator.send_verdict(&id);
        }
        coordinator
    }

    /// Brings the coordinator up to the present, acting on every deadline that has passed.
    pub fn advance(&mut self, now: Now) {
        self.now = now;
        self.wake_at.take_if(|at| *at <= now.monotonic);
        while let Some((_, id)) = self.timeouts.first().filter(|it| it.0 <= now.unix_ms) {
            let id = id.clone();
            self.decide(&id, false, true);
            self.effects.timed_out.push(id);
        }
        while self.forget_one_idle_for(IDLE_LIFE_MS) {}
    }

    /// When to call [`Self::advance`] next. `None` if there are no ids.
    pub fn wake_at(&self) -> Option<Duration> {
        self.wake_at
    }

    pub fn take_effects(&mut self) -> Effects {
        let now = self.now;
        if self.save_at_ms.take_if(|at| *at <= now.unix_ms).is_some() {
            self.effects.records = std::mem::take(&mut self.unsaved);
        }
        let deadlines_ms = [
            self.save_at_ms,
            self.timeouts.first().map(|it| it.0),
            self.idle.first().map(|it| it.0 + IDLE_LIFE_MS),
        ];
        let deadlines = deadlines_ms.into_iter().flatten().map(|at_ms| {
            now.monotonic + Duration::from_millis((at_ms - now.unix_ms).max(1) as u64)
        });
        self.wake_at = deadlines.chain(self.wake_at).min();
        std::mem::take(&mut self.effects)
    }

    /// Hands the coordinator a producer id that has never been used.
    pub fn supply(&mut self, producer_id: i64) {
        self.spare_producer_id = Some(producer_id);
    }

    /// Takes word that `verdict` is durable in every log of its transaction.
    pub fn delivered(&mut self, id: &TransactionalId, verdict: Verdict) {
        let ending = self.store.entries.get(id).and_then(|it| it.ending.as_ref());
        if ending.is_none_or(|(awaited, _)| *awaited != verdict) {
            return;
        }
        // Nobody waits for this record. If it is lost, a successor sends the verdict again, and
        // the logs know it for a repeat by its epoch or its serial.
        self.record_within(LAZY_RECORD_DELAY_MS, id, Change::Delivered);
        self.effects.settled.push(id.clone());
    }

    pub fn describe(&self, id: &str) -> Option<Status> {
        let (id, entry) = self.store.entries.get_key_value(id)?;
        Some(entry.status(id))
    }

    pub fn list(&self) -> impl Iterator<Item = Status> {
        self.store.entries.iter().map(|(id, it)| it.status(id))
    }

    pub(super) fn decide(&mut self, id: &str, is_commit: bool, bumps_epoch: bool) {
        let mut entry = self.store.entries[id].clone();
        let has_logs_to_tell = entry.open.is_some();
        entry.decide(is_commit, bumps_epoch);
        self.put(id, entry);
        if has_logs_to_tell {
            self.send_verdict(id);
        }
    }

    pub(super) fn put(&mut self, id: &str, mut entry: Entry) {
        entry.updated_at_ms = self.now.unix_ms;
        self.record(id, Change::Put(entry));
    }

    pub(super) fn record(&mut self, id: &str, change: Change) {
        self.record_within(0, id, change);
    }

    /// Whether the state can grow by `bytes` and stay within `limit_bytes`, if need be by
    /// forgetting idle ids early.
    pub(super) fn make_room(&mut self, bytes: usize, limit_bytes: usize) -> bool {
        while self.bytes + bytes > limit_bytes {
            if !self.forget_one_idle_for(IDLE_LIFE_MIN_MS) {
                return false;
            }
        }
        true
    }

    fn forget_one_idle_for(&mut self, life_ms: i64) -> bool {
        let oldest = self.idle.first();
        let expired = oldest.filter(|it| it.0 + life_ms <= self.now.unix_ms);
        let forgotten = expired.cloned();
        forgotten
            .map(|(_, id)| self.record(&id, Change::Forget))
            .is_some()
    }

    fn send_verdict(&mut self, id: &str) {
        if let Some((id, entry)) = self.store.entries.get_key_value(id)
            && let Some((verdict, logs)) = entry.ending.clone()
        {
            let id = id.clone();
            self.effects.deliveries.push(Delivery { id, verdict, logs });
        }
    }

    fn record_within(&mut self, delay_ms: i64, id: &str, change: Change) {
        write_record(&mut self.unsaved, id, &change);
        let due_ms = self.now.unix_ms + delay_ms;
        self.save_at_ms = Some(self.save_at_ms.map_or(due_ms, |at| at.min(due_ms)));
        self.index(id, false);
        self.store.change(id, change);
        self.index(id, true);
    }

    /// Puts an entry, if there is one, into the totals and the queues, or takes it out.
    fn index(&mut self, id: &str, is_in: bool) {
        let Some((id, entry)) = self.store.entries.get_key_value(id) else {
            return;
        };
        match is_in {
            true => self.bytes += entry.bytes(id),
            false => self.bytes -= entry.bytes(id),
        }
        for (queue, at_ms) in [
            (&mut self.timeouts, entry.times_out_at_ms()),
            (&mut self.idle, entry.idle_since_ms()),
        ] {
            match at_ms.map(|at_ms| (at_ms, id.clone())) {
                Some(place) if is_in => _ = queue.insert(place),
                Some(place) => _ = queue.remove(&place),
                None => {}
            }
        }
    }
}
