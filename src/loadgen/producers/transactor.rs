//! Producers that write transactions, one after another. A record counts when its transaction has
//! been committed, and is timed from when that began.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::client::{Client, Message, ProducerOptions, TopicWriter, TransactionalProducer};
use crate::loadgen::meter::{Count, record};
use crate::loadgen::payload::{Payloads, Stamp};
use crate::loadgen::worker::Worker;

const TIMEOUT: Duration = Duration::from_secs(60);
/// No producer has this number, so an aborted record that reaches a consumer voids the run.
const ABORTED: u16 = u16::MAX;

pub struct Transactor {
    worker: Worker,
    payloads: Rc<RefCell<Payloads>>,
    producer: TransactionalProducer,
    writer: TopicWriter,
    /// Its place among the producers of the run.
    index: usize,
    /// Counts its committed records.
    sequence: u64,
    /// The partition of each record in the open transaction.
    partitions: Vec<i32>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Transactor {
    pub async fn connect(
        worker: &Worker,
        client: &Client,
        payloads: Rc<RefCell<Payloads>>,
        options: ProducerOptions,
        index: usize,
    ) -> Result<Self> {
        let shared = &worker.shared;
        let id = format!("leat-bench-{:08x}-{index}", shared.run_id as u32);
        let producer = client.transactional_producer(&id, TIMEOUT, options).await?;
        let topic = &shared.topics[index / shared.workload.producers];
        Ok(Self {
            writer: producer.topic(&topic.name).await?,
            worker: worker.clone(),
            payloads,
            producer,
            index,
            sequence: 0,
            partitions: Vec::new(),
            key: Vec::new(),
            value: Vec::new(),
        })
    }

    /// Goes on until the run ends, or it has committed its share of `records`.
    pub async fn run(mut self, size: u64, records: u64) -> Result<()> {
        let shared = self.worker.shared.clone();
        let quota = shared.workload.quota(self.index, records);
        for number in 1u64.. {
            let began_ns = shared.clock.now_ns();
            if self.sequence == quota || began_ns >= shared.window().end {
                break;
            }
            let aborts = (shared.workload.abort_every).is_some_and(|it| number.is_multiple_of(it));
            let transacted = self.transact(size.min(quota - self.sequence), aborts, began_ns);
            transacted
                .await
                .context("no result, because a transaction failed")?;
        }
        Ok(())
    }

    async fn transact(&mut self, records: u64, aborts: bool, began_ns: u64) -> Result<()> {
        let worker = self.worker.clone();
        let workload = &worker.shared.workload;
        let (topic, number) = (
            self.index / workload.producers,
            self.index % workload.producers,
        );
        self.producer.begin()?;
        for sequence in self.sequence..self.sequence + records {
            self.send(Stamp {
                due_ns: began_ns,
                producer: if aborts { ABORTED } else { number as u16 },
                sequence,
            })
            .await?;
        }
        match aborts {
            true => self.producer.abort().await?,
            false => self.producer.commit().await?,
        }
        self.partitions.sort_unstable();
        self.partitions.dedup();
        let markers = self.partitions.drain(..).count() as u64;

        let (now_ns, window) = (worker.shared.clock.now_ns(), worker.shared.window());
        let meter = &mut *worker.meter();
        meter.other_offsets += markers + if aborts { records } else { 0 };
        if !aborts {
            let count = Count {
                records,
                bytes: records * workload.record_bytes as u64,
                batches: markers,
            };
            meter.produced.count(count, now_ns, &window);
            if began_ns >= window.start {
                record(&mut meter.produced.latency, now_ns - began_ns, records);
            }
            meter.acknowledged_by_topic[topic] += records;
            self.sequence += records;
        }
        Ok(())
    }

    /// The record is copied out of the pool, which others use while this waits for room.
    async fn send(&mut self, stamp: Stamp) -> Result<()> {
        {
            let mut payloads = self.payloads.borrow_mut();
            let (key, value) = payloads.next(stamp);
            key.unwrap_or_default().clone_into(&mut self.key);
            value.clone_into(&mut self.value);
        }
        let message = Message {
            key: Some(&self.key[..]).filter(|key| !key.is_empty()),
            ..Message::new(&self.value)
        };
        let delivery = self.writer.send(message).await?;
        self.partitions.push(delivery.partition());
        Ok(())
    }
}
