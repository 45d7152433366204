//! One thread's producers, and the three ways to drive them: on a schedule, flat out, and with a
//! fixed number of records in flight.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::task::{JoinSet, yield_now};

use super::clock::Alarm;
use super::meter::{Count, Meter, Pending, record};
use super::payload::{Payloads, Stamp};
use super::schedule::Schedule;
use super::transactions::Transactor;
use super::worker::Worker;
use super::workload::Workload;
use crate::client::{
    BatchReport, Batching, Client, Delivery, Error, Message, Producer, ProducerOptions, TopicWriter,
};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(60);
/// Sent by each producer between two turns of the runtime, each of which costs a system call.
const BURST_BYTES: usize = 128 << 10;
/// Records that fall due closer together than this are sent together.
const TICK_NS: u64 = 25_000;
/// An idle core wakes late. Where records are sparse, the pacer wakes this early and watches the
/// clock, so that the delay is not charged to the broker.
const WAKE_EARLY_NS: u64 = 100_000;
/// The longest wait before the pacer looks again at when the run ends.
const SLEEP_MAX_NS: u64 = 100_000_000;
/// How long overdue records may go on being sent after the window, as a share of its length.
const OVERTIME_DIVISOR: u64 = 2;

pub struct Producers {
    worker: Worker,
    senders: Vec<Rc<Sender>>,
    /// These take the senders' place in a run of transactions.
    transactors: Vec<Transactor>,
}

struct Sender {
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
struct Waiting {
    key: Option<Vec<u8>>,
    value: Vec<u8>,
    due_ns: u64,
}

impl Producers {
    pub async fn connect(worker: &Worker, client: &Client, payloads: Payloads) -> Result<Self> {
        let workload = &worker.shared.workload;
        let payloads = Rc::new(RefCell::new(payloads));
        let (mut senders, mut transactors) = (Vec::new(), Vec::new());
        for (slot, index) in worker
            .share(workload.topics * workload.producers, 0)
            .enumerate()
        {
            if workload.transaction.is_some() {
                let (payloads, options) = (payloads.clone(), options(workload)?);
                transactors
                    .push(Transactor::connect(worker, client, payloads, options, index).await?);
                continue;
            }
            let topic = index / workload.producers;
            let reporter = worker.clone();
            let on_batch = move |report: &BatchReport| finish(&reporter, slot, topic, report);
            let options = ProducerOptions {
                on_batch: Some(Arc::new(on_batch)),
                ..options(workload)?
            };
            let producer = client.producer(options).await?;
            let writer = producer.topic(&worker.shared.topics[topic].name).await?;
            worker
                .meter()
                .pending
                .push(Pending::new(writer.partition_count() as usize));
            senders.push(Rc::new(Sender {
                worker: worker.clone(),
                payloads: payloads.clone(),
                producer,
                writer,
                index,
                slot,
                number: (index % workload.producers) as u16,
                sequence: Cell::new(0),
            }));
        }
        Ok(Self {
            worker: worker.clone(),
            senders,
            transactors,
        })
    }

    pub async fn write_backlog(&mut self) -> Result<()> {
        let records = self.worker.shared.workload.backlog_records();
        self.on_each(|sender| async move { sender.flat_out(sender.quota(records)).await })
            .await?;
        self.flush().await;
        Ok(())
    }

    /// Sends until the run ends, and waits for every answer.
    pub async fn send(&mut self) -> Result<()> {
        let workload = &self.worker.shared.workload;
        let record_bytes = workload.record_bytes as u64;
        let records = workload
            .total_bytes
            .map_or(u64::MAX, |total| total.div_ceil(record_bytes));
        if let Some(size) = workload.transaction {
            return run_all(self.transactors.drain(..).map(|it| it.run(size, records))).await;
        }
        match (workload.rate.per_second(), workload.in_flight) {
            _ if self.senders.is_empty() => {}
            (Some(rate), _) => {
                let quota = self
                    .senders
                    .iter()
                    .map(|sender| sender.quota(records))
                    .sum();
                self.on_schedule(rate, quota).await?;
            }
            (None, Some(in_flight)) => {
                let send = |sender: Rc<Sender>| async move {
                    sender.closed_loop(in_flight, sender.quota(records)).await
                };
                self.on_each(send).await?;
            }
            (None, None) => {
                self.on_each(|sender| async move { sender.flat_out(sender.quota(records)).await })
                    .await?;
            }
        }
        self.flush().await;
        Ok(())
    }

    async fn on_each<F>(&self, task: impl Fn(Rc<Sender>) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>> + 'static,
    {
        run_all(self.senders.iter().cloned().map(task)).await
    }

    /// Failures are left to the meter, which has counted them batch by batch.
    async fn flush(&self) {
        futures::future::join_all(self.senders.iter().map(|sender| sender.producer.flush())).await;
    }

    async fn on_schedule(&self, rate: u64, mut quota: u64) -> Result<()> {
        let (worker, shared) = (&self.worker, &self.worker.shared);
        let (workload, clock) = (&shared.workload, shared.clock);
        let start_ns = shared.window().start - workload.warmup.nanos();
        let all = workload.topics * workload.producers;
        let mut schedule = Schedule::new(start_ns, rate, self.senders.len(), all, worker.rank);
        let mut turns = self.senders.iter().cycle();
        let alarm = Alarm::new()?;
        // A turn takes longer the more connections there are, and each has to catch up after it.
        let burst = burst_records(workload) * self.senders.len() as u64;
        let overtime_ns = workload.duration.nanos() / OVERTIME_DIVISOR;
        // Set while catching up after a full buffer, when being late is the broker's doing.
        let mut held_back = false;
        loop {
            let (now_ns, window) = (clock.now_ns(), shared.window());
            if quota == 0 || schedule.due_ns() >= window.end {
                return Ok(());
            }
            if schedule.due_ns() > now_ns {
                held_back = false;
                self.wait(&alarm, &schedule, now_ns).await?;
                continue;
            }
            if now_ns > window.end.saturating_add(overtime_ns) {
                let (meter, receivers) = (&mut *worker.meter(), workload.receivers() as u64);
                abandon(meter, schedule, quota, receivers, now_ns, window);
                return Ok(());
            }
            let mut blocked = None;
            {
                let (meter, due_max_ns) = (&mut *worker.meter(), now_ns.min(window.end - 1));
                for sender in turns.by_ref().take(burst.min(quota) as usize) {
                    let due_ns = schedule.due_ns();
                    schedule.advance();
                    quota -= 1;
                    if !held_back && due_ns >= window.start {
                        record(&mut meter.lateness, now_ns - due_ns, 1);
                    }
                    blocked = sender
                        .offer(meter, due_ns)?
                        .err()
                        .map(|waiting| (sender, waiting));
                    if blocked.is_some() || schedule.due_ns() > due_max_ns {
                        break;
                    }
                }
            }
            if let Some((sender, waiting)) = blocked {
                held_back = true;
                sender.insist(waiting).await?;
            } else if schedule.gap_ns() > TICK_NS || schedule.due_ns() <= now_ns {
                yield_now().await;
            }
        }
    }

    async fn wait(&self, alarm: &Alarm, schedule: &Schedule, now_ns: u64) -> Result<()> {
        let (clock, left_ns) = (self.worker.shared.clock, schedule.due_ns() - now_ns);
        if schedule.gap_ns() < 2 * WAKE_EARLY_NS {
            alarm.sleep(left_ns.max(TICK_NS)).await?;
        } else if left_ns > WAKE_EARLY_NS {
            alarm
                .sleep((left_ns - WAKE_EARLY_NS).min(SLEEP_MAX_NS))
                .await?;
        } else {
            while clock.now_ns() < schedule.due_ns() {
                yield_now().await;
            }
            self.worker.meter().spin_ns += left_ns;
        }
        Ok(())
    }
}

impl Sender {
    /// This producer's share of `records`.
    fn quota(&self, records: u64) -> u64 {
        self.worker.shared.workload.quota(self.index, records)
    }

    async fn flat_out(&self, mut quota: u64) -> Result<()> {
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

    async fn closed_loop(&self, in_flight: usize, quota: u64) -> Result<()> {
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
    fn offer(&self, meter: &mut Meter, due_ns: u64) -> Result<Result<Delivery, Waiting>> {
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

    async fn insist(&self, Waiting { key, value, due_ns }: Waiting) -> Result<Delivery> {
        let delivery = self
            .writer
            .send(self.message(key.as_deref(), &value, due_ns))
            .await?;
        self.worker.meter().pending[self.slot].push(delivery.partition() as usize, due_ns);
        Ok(delivery)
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

async fn run_all(tasks: impl Iterator<Item: Future<Output = Result<()>> + 'static>) -> Result<()> {
    let mut running = JoinSet::new();
    for task in tasks {
        running.spawn_local(task);
    }
    while let Some(result) = running.join_next().await {
        result??;
    }
    Ok(())
}

fn options(workload: &Workload) -> Result<ProducerOptions> {
    Ok(ProducerOptions {
        batching: match workload.linger {
            Some(linger) => Batching::Fixed { linger: linger.0 },
            None => Batching::Adaptive {
                latency_budget: workload.latency_budget.0,
            },
        },
        batch_bytes_max: workload.batch_bytes,
        buffer_bytes_max: workload.buffer_bytes,
        compression: workload
            .compression
            .parse()
            .map_err(|cause| anyhow!("{cause}"))?,
        delivery_timeout: DELIVERY_TIMEOUT,
        ..ProducerOptions::default()
    })
}

fn burst_records(workload: &Workload) -> u64 {
    BURST_BYTES.div_ceil(workload.record_bytes) as u64
}

/// Counts and times a batch that the broker has answered.
fn finish(worker: &Worker, slot: usize, topic: usize, report: &BatchReport) {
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

/// Gives up on the rest of the schedule. Each record counts with the time that it has waited so
/// far: leaving them out would hide the worst latencies of the run.
fn abandon(
    meter: &mut Meter,
    schedule: Schedule,
    quota: u64,
    receivers: u64,
    now_ns: u64,
    window: std::ops::Range<u64>,
) {
    const SLICES: u64 = 1000;
    let count_before = |end_ns| schedule.count_before(end_ns).min(quota);
    meter.unsent = count_before(window.end);
    let from_ns = schedule.due_ns().max(window.start);
    let edge = |slice| from_ns + (window.end - from_ns) * slice / SLICES;
    for slice in 0..SLICES {
        let count = count_before(edge(slice + 1)) - count_before(edge(slice));
        let waited_ns = now_ns - edge(slice + 1);
        for (flow, count) in [
            (&mut meter.produced, count),
            (&mut meter.consumed, count * receivers),
        ] {
            if count > 0 {
                record(&mut flow.latency, waited_ns, count);
            }
        }
    }
}
