//! One producer outside transactions: it stamps its records, and counts and times their answers.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use tokio::task::yield_now;

use crate::client::{
    BatchReport, Client, Delivery, Error, Message, Producer, ProducerOptions, TopicWriter,
};
use crate::loadgen::meter::{Count, Meter, Pending, record};
use crate::loadgen::payload::{Payloads, Stamp};
use crate::loadgen::worker::Worker;
use crate::loadgen::workload::Workload;

/// Sent by each producer between two turns of the runtime, each of which costs a system call.
const BURST_BYTES: usize = 128 << 10;

pub struct Sender {
    worker: Worker,
    payloads: Rc<RefCell<Payloads>>,
    producer: Producer,
    writer: TopicWriter,
    /// Its place among the producers of the run, and of this thread.
    index: usize,
    slot: usize,
    /// Its place among its topic's producers.
    number: u16,
    sequence: Cell<u64>,
}

/// A record that found the client's buffer full, copied out of the pool to wait for room.
pub struct Waiting {
    key: Option<Vec<u8>>,
    value: Vec<u8>,
    due_ns: u64,
}

impl Sender {
    pub async fn connect(
        worker: &Worker,
        client: &Client,
        payloads: Rc<RefCell<Payloads>>,
        mut options: ProducerOptions,
        index: usize,
        slot: usize,
    ) -> Result<Self> {
        let per_topic = worker.shared.workload.producers;
        let (topic, reporter) = (index / per_topic, worker.clone());
        let on_batch = move |report: &BatchReport| count_answer(&reporter, slot, topic, report);
        options.on_batch = Some(Arc::new(on_batch));
        let producer = client.producer(options).await?;
        let writer = producer.topic(&worker.shared.topics[topic].name).await?;
        let pending = Pending::new(writer.partition_count() as usize);
        worker.meter().pending.push(pending);
        Ok(Self {
            worker: worker.clone(),
            payloads,
            producer,
            writer,
            index,
            slot,
            number: (index % per_topic) as u16,
            sequence: Cell::new(0),
        })
    }

    /// This producer's share of `records`.
    pub fn quota(&self, records: u64) -> u64 {
        self.worker.shared.workload.quota(self.index, records)
    }

    pub async fn flat_out(&self, mut quota: u64) -> Result<()> {
        let shared = &self.worker.shared;
        let burst = burst_records(&shared.workload);
        loop {
            let now_ns = shared.clock.now_ns();
            if quota == 0 || now_ns >= shared.window().end {
                return Ok(());
            }
            let mut blocked = None;
            {
                let meter = &mut *self.worker.meter();
                for _ in 0..burst.min(quota) {
                    quota -= 1;
                    if let Err(waiting) = self.offer(meter, now_ns)? {
                        blocked = Some(waiting);
                        break;
                    }
                }
            }
            match blocked {
                Some(waiting) => drop(self.insist(waiting).await?),
                None => yield_now().await,
            }
        }
    }

    pub async fn closed_loop(&self, in_flight: usize, quota: u64) -> Result<()> {
        let shared = &self.worker.shared;
        let mut deliveries: VecDeque<Delivery> = VecDeque::new();
        for _ in 0..quota {
            if deliveries.len() == in_flight
                && let Some(oldest) = deliveries.pop_front()
                && oldest.await.is_err()
            {
                break;
            }
            let now_ns = shared.clock.now_ns();
            if now_ns >= shared.window().end {
                break;
            }
            let offered = self.offer(&mut self.worker.meter(), now_ns)?;
            deliveries.push_back(match offered {
                Ok(delivery) => delivery,
                Err(waiting) => self.insist(waiting).await?,
            });
        }
        Ok(())
    }

    /// Hands the client the next record, unless its buffer is full.
    #[inline]
    pub fn offer(&self, meter: &mut Meter, due_ns: u64) -> Result<Result<Delivery, Waiting>> {
        let sequence = self.sequence.replace(self.sequence.get() + 1);
        let mut payloads = self.payloads.borrow_mut();
        let (key, value) = payloads.next(Stamp {
            due_ns,
            producer: self.number,
            sequence,
        });
        match self.writer.try_send(self.message(key, value, due_ns)) {
            Ok(delivery) => {
                meter.pending[self.slot].push(delivery.partition() as usize, due_ns);
                Ok(Ok(delivery))
            }
            Err(Error::BufferFull) => Ok(Err(Waiting {
                key: key.map(<[u8]>::to_vec),
                value: value.to_vec(),
                due_ns,
            })),
            Err(error) => Err(error.into()),
        }
    }

    /// Waits for room for a record that [`Self::offer`] gave back.
    pub async fn insist(&self, Waiting { key, value, due_ns }: Waiting) -> Result<Delivery> {
        let delivery = self
            .writer
            .send(self.message(key.as_deref(), &value, due_ns))
            .await?;
        self.worker.meter().pending[self.slot].push(delivery.partition() as usize, due_ns);
        Ok(delivery)
    }

    /// Failures are left to the meter, which has counted them batch by batch.
    pub async fn flush(&self) {
        let _ = self.producer.flush().await;
    }

    #[inline]
    fn message<'a>(&self, key: Option<&'a [u8]>, value: &'a [u8], due_ns: u64) -> Message<'a> {
        let timestamp = Some(self.worker.shared.clock.unix_ms(due_ns));
        Message {
            key,
            value: Some(value),
            timestamp,
            ..Message::default()
        }
    }
}

pub fn burst_records(workload: &Workload) -> u64 {
    BURST_BYTES.div_ceil(workload.record_bytes) as u64
}

/// Counts and times a batch that the broker has answered.
fn count_answer(worker: &Worker, slot: usize, topic: usize, report: &BatchReport) {
    let shared = &worker.shared;
    let (now_ns, window) = (shared.clock.now_ns(), shared.window());
    let (meter, records) = (&mut *worker.meter(), report.record_count as u64);
    meter.pending[slot].pop(
        report.partition as usize,
        records as u32,
        |due_ns, count| {
            if due_ns >= window.start {
                record(&mut meter.produced.latency, now_ns - due_ns, count.into());
            }
        },
    );
    match report.result {
        Ok(_) => {
            let bytes = records * shared.workload.record_bytes as u64;
            meter.produced.count(
                Count {
                    records,
                    bytes,
                    batches: 1,
                },
                now_ns,
                &window,
            );
            meter.acknowledged_by_topic[topic] += records;
        }
        Err(error) => {
            meter.faults.failed += records;
            meter.first_failure.get_or_insert_with(|| error.to_string());
        }
    }
}
