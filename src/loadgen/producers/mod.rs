//! One thread's producers, and the choice of how to drive them.

mod open_loop;
mod sender;
mod transactor;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;

use self::sender::Sender;
use self::transactor::Transactor;
use super::payload::Payloads;
use super::worker::Worker;
use super::workload::Workload;
use crate::client::{Batching, Client, ProducerOptions};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Producers {
    worker: Worker,
    senders: Vec<Rc<Sender>>,
    /// These take the senders' place in a run of transactions.
    transactors: Vec<Transactor>,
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
            let (payloads, options) = (payloads.clone(), options(workload));
            if workload.transaction.is_some() {
                let transactor = Transactor::connect(worker, client, payloads, options, index);
                transactors.push(transactor.await?);
            } else {
                let sender = Sender::connect(worker, client, payloads, options, index, slot);
                senders.push(Rc::new(sender.await?));
            }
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
                open_loop::run(&self.worker, &self.senders, rate, quota).await?;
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

    async fn flush(&self) {
        futures::future::join_all(self.senders.iter().map(|sender| sender.flush())).await;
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

fn options(workload: &Workload) -> ProducerOptions {
    ProducerOptions {
        batching: match workload.linger {
            Some(linger) => Batching::Fixed { linger: linger.0 },
            None => Batching::Adaptive {
                latency_budget: workload.latency_budget.0,
            },
        },
        batch_bytes_max: workload.batch_bytes,
        buffer_bytes_max: workload.buffer_bytes,
        compression: workload.compression,
        delivery_timeout: DELIVERY_TIMEOUT,
        ..ProducerOptions::default()
    }
}
