//! One thread's consumers. They either follow the run's producers, or replay what a topic holds.

use std::ops::Range;

use anyhow::Result;

use super::ledger::Faults;
use super::meter::{Count, record};
use super::payload::Stamp;
use super::topics::Topic;
use super::worker::{Worker, lock};
use crate::client::{Batch, Client, Consumer, ConsumerOptions, OutOfRange};
use crate::record::Offset;

pub struct Reader {
    worker: Worker,
    consumer: Consumer,
    /// Its topic and subscription, as an index of the run's ledgers.
    ledger: usize,
    partitions: Range<usize>,
}

/// They connect when they first read.
pub fn prepare(worker: &Worker, client: &Client) -> Vec<Reader> {
    let workload = &worker.shared.workload;
    let options = ConsumerOptions {
        partition_bytes_max: workload.fetch_bytes,
        out_of_range: OutOfRange::Fail,
        isolation: workload.isolation,
        ..ConsumerOptions::default()
    };
    let all = worker.shared.ledgers.len() * workload.consumers;
    let mut readers = Vec::new();
    for index in worker.share(all, workload.topics * workload.producers) {
        let (ledger, member) = (index / workload.consumers, index % workload.consumers);
        let count = worker.shared.topics[ledger / workload.subscriptions]
            .contents
            .len();
        let edge = |member: usize| member * count / workload.consumers;
        let reader = Reader {
            worker: worker.clone(),
            consumer: client.consumer(options.clone()),
            ledger,
            partitions: edge(member)..edge(member + 1),
        };
        if !reader.partitions.is_empty() {
            readers.push(reader);
        }
    }
    readers
}

impl Reader {
    pub async fn read(mut self) -> Result<()> {
        let shared = self.worker.shared.clone();
        if shared.workload.is_replay() {
            return self.replay().await;
        }
        if shared.workload.backlog_bytes > 0 {
            shared.clock.sleep_until(shared.window().start).await;
        }
        self.assign(|contents| contents.end);
        let mut stamps = Vec::new();
        loop {
            let batch = self.consumer.recv().await?;
            self.account(&batch, &mut stamps)?;
            tokio::task::consume_budget().await;
        }
    }

    fn topic<'a>(&self, worker: &'a Worker) -> &'a Topic {
        &worker.shared.topics[self.ledger / worker.shared.workload.subscriptions]
    }

    fn assign(&mut self, position: fn(&Range<Offset>) -> Offset) {
        let topic = self.topic(&self.worker);
        for partition in self.partitions.clone() {
            let offset = position(&topic.contents[partition]);
            self.consumer.seek(&topic.name, partition as i32, offset);
        }
    }

    /// Times a batch's records from their stamps, and enters them in the ledger.
    fn account(&self, batch: &Batch, stamps: &mut Vec<Stamp>) -> Result<()> {
        let shared = &self.worker.shared;
        let (now_ns, window) = (shared.clock.now_ns(), shared.window());
        let record_bytes = shared.workload.record_bytes;
        let meter = &mut *self.worker.meter();
        stamps.clear();
        for record in batch.records() {
            let value = record?.value.filter(|value| value.len() == record_bytes);
            match value.and_then(|value| Stamp::decode(value, shared.run_id)) {
                Some(stamp) => stamps.push(stamp),
                None => meter.faults.unknown += 1,
            }
        }
        let count = |records: usize| Count {
            records: records as u64,
            bytes: (records * record_bytes) as u64,
            batches: 1,
        };
        for together in stamps.chunk_by(|a, b| a.due_ns == b.due_ns) {
            let due_ns = together[0].due_ns;
            if due_ns >= window.start {
                let latency_ns = now_ns.saturating_sub(due_ns);
                record(
                    &mut meter.consumed.latency,
                    latency_ns,
                    together.len() as u64,
                );
            } else {
                meter.backlog.add(count(together.len()));
                meter.backlog_last_ns = now_ns;
            }
        }
        meter.consumed.count(count(stamps.len()), now_ns, &window);
        lock(&shared.ledgers[self.ledger]).enter(batch.partition() as usize, stamps);
        Ok(())
    }

    /// Reads its partitions from start to end, again and again. Whoever wrote the records, their
    /// offsets must run on without a gap.
    async fn replay(mut self) -> Result<()> {
        let worker = self.worker.clone();
        let (shared, contents) = (&worker.shared, &self.topic(&worker).contents);
        let mine = &contents[self.partitions.clone()];
        let filled = mine.iter().filter(|range| !range.is_empty()).count();
        if filled == 0 {
            return Ok(());
        }
        for _ in 0..shared.workload.passes.unwrap_or(u64::MAX) {
            // All go back together, since every seek discards what the client has read ahead.
            self.assign(|contents| contents.start);
            let mut positions: Vec<_> = contents.iter().map(|range| range.start).collect();
            let mut reading = filled;
            while reading > 0 {
                let batch = self.consumer.recv().await?;
                let partition = batch.partition() as usize;
                let (position, end) = (&mut positions[partition], contents[partition].end);
                reading -= usize::from(*position < end && end <= batch.next_offset());
                let (count, faults) = follow(&batch, *position)?;
                *position = batch.next_offset();
                {
                    let mut meter = worker.meter();
                    meter
                        .consumed
                        .count(count, shared.clock.now_ns(), &shared.window());
                    meter.faults += faults;
                }
                tokio::task::consume_budget().await;
            }
        }
        Ok(())
    }
}

/// Counts a batch's records, and checks that their offsets go on from `expected`.
fn follow(batch: &Batch, mut expected: Offset) -> Result<(Count, Faults)> {
    let (mut count, mut faults) = (
        Count {
            batches: 1,
            ..Count::default()
        },
        Faults::default(),
    );
    for record in batch.records() {
        let record = record?;
        count.records += 1;
        count.bytes += record.value.map_or(0, <[u8]>::len) as u64;
        match u64::try_from(record.offset - expected) {
            Ok(skipped) => (faults.lost, expected) = (faults.lost + skipped, record.offset + 1),
            Err(_) => faults.repeated += 1,
        }
    }
    Ok((count, faults))
}
