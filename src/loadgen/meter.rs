//! What one thread has counted and timed. The coordinator empties its histograms every interval.

use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};
use slab::Slab;

/// Nanoseconds to three significant digits, with a range that grows as needed.
pub fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are allowed")
}

pub fn record(histogram: &mut Histogram<u64>, nanos: u64, count: u64) {
    histogram
        .record_n(nanos, count)
        .expect("the histogram grows to fit");
}

pub fn merge(into: &mut Histogram<u64>, from: &Histogram<u64>) {
    into.add(from).expect("the histogram grows to fit");
}

/// A histogram in a few kilobytes. Packing is quick enough to do during a run.
#[derive(Clone, Debug)]
pub struct Packed(Vec<u8>);

impl Packed {
    pub fn new(histogram: &Histogram<u64>) -> Self {
        let mut bytes = Vec::new();
        V2Serializer::new()
            .serialize(histogram, &mut bytes)
            .expect("a Vec takes any write");
        Self(bytes)
    }

    pub fn unpack(&self) -> Histogram<u64> {
        Deserializer::new()
            .deserialize(&mut &self.0[..])
            .expect("we packed it")
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub records: u64,
    pub bytes: u64,
    pub batches: u64,
}

impl Count {
    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.batches += other.batches;
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            records: self.records - earlier.records,
            bytes: self.bytes - earlier.bytes,
            batches: self.batches - earlier.batches,
        }
    }
}

/// One direction of traffic: acknowledgements, or records received.
pub struct Flow {
    /// Since the run began.
    pub all: Count,
    /// Those that arrived within the measured window.
    pub measured: Count,
    pub last_ns: u64,
    /// Of records that fell due within the window, however late they arrived.
    pub latency: Histogram<u64>,
}

impl Flow {
    fn new() -> Self {
        Self {
            all: Count::default(),
            measured: Count::default(),
            last_ns: 0,
            latency: histogram(),
        }
    }

    pub fn count(&mut self, count: Count, now_ns: u64, window: &std::ops::Range<u64>) {
        self.all.add(count);
        if window.contains(&now_ns) {
            self.measured.add(count);
        }
        self.last_ns = now_ns;
    }
}

pub struct Meter {
    pub produced: Flow,
    pub consumed: Flow,
    /// By the producer's place on this thread.
    pub pending: Vec<Pending>,
    pub acknowledged_by_topic: Vec<u64>,
    /// Those of markers and aborted records.
    pub other_offsets: u64,
    /// How long after its due time the generator got round to each record.
    pub lateness: Histogram<u64>,
    /// Time that the pacer spent watching the clock, which is no sign of being busy.
    pub spin_ns: u64,
    /// Fell due, but the broker was so far behind that the run ended first.
    pub unsent: u64,
    pub faults: super::ledger::Faults,
    pub first_failure: Option<String>,
    /// Records received that were due before the window, and when the last of them came.
    pub backlog: Count,
    pub backlog_last_ns: u64,
}

impl Meter {
    pub fn new(topics: usize) -> Self {
        Self {
            produced: Flow::new(),
            consumed: Flow::new(),
            pending: Vec::new(),
            acknowledged_by_topic: vec![0; topics],
            other_offsets: 0,
            lateness: histogram(),
            spin_ns: 0,
            unsent: 0,
            faults: Default::default(),
            first_failure: None,
            backlog: Count::default(),
            backlog_last_ns: 0,
        }
    }
}

/// The due times of one producer's unacknowledged records: a queue for each partition, since a
/// partition's batches finish in order. The queues share one slab, so an idle one costs 8 bytes.
pub struct Pending {
    queues: Vec<Queue>,
    runs: Slab<Run>,
}

/// Slab keys plus one, so that a queue of zeros is empty.
#[derive(Clone, Copy, Default)]
struct Queue {
    first: u32,
    last: u32,
}

/// Consecutive records with one due time.
struct Run {
    due_ns: u64,
    count: u32,
    next: u32,
}

impl Pending {
    pub fn new(partitions: usize) -> Self {
        Self {
            queues: vec![Queue::default(); partitions],
            runs: Slab::new(),
        }
    }

    #[inline]
    pub fn push(&mut self, partition: usize, due_ns: u64) {
        if partition >= self.queues.len() {
            self.queues.resize(partition + 1, Queue::default());
        }
        let queue = &mut self.queues[partition];
        let key = self.runs.vacant_key() as u32 + 1;
        if queue.first == 0 {
            queue.first = key;
        } else {
            let last = &mut self.runs[queue.last as usize - 1];
            if last.due_ns == due_ns {
                last.count += 1;
                return;
            }
            last.next = key;
        }
        queue.last = key;
        self.runs.insert(Run {
            due_ns,
            count: 1,
            next: 0,
        });
    }

    /// Removes a partition's oldest `count` records, and calls `each` with due time and count.
    pub fn pop(&mut self, partition: usize, mut count: u32, mut each: impl FnMut(u64, u32)) {
        let queue = &mut self.queues[partition];
        while count > 0 {
            let key = queue
                .first
                .checked_sub(1)
                .expect("only records that were sent finish");
            let run = &mut self.runs[key as usize];
            let taken = run.count.min(count);
            each(run.due_ns, taken);
            (run.count, count) = (run.count - taken, count - taken);
            if run.count == 0 {
                queue.first = self.runs.remove(key as usize).next;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn due_times_come_back_in_each_partitions_order(
            steps in prop::collection::vec((0..3usize, 0..2u64, 0..9usize), 0..200),
        ) {
            let (mut pending, mut model) = (Pending::new(2), vec![VecDeque::new(); 3]);
            for (partition, due_ns, wanted) in steps {
                pending.push(partition, due_ns);
                model[partition].push_back(due_ns);
                let count = wanted.saturating_sub(5).min(model[partition].len());
                let mut popped = Vec::new();
                pending.pop(partition, count as u32, |due_ns, count| {
                    popped.extend(std::iter::repeat_n(due_ns, count as usize));
                });
                prop_assert_eq!(popped, model[partition].drain(..count).collect::<Vec<_>>());
            }
        }
    }
}
