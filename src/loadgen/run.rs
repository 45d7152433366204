//! A broker to measure, and the life of one run: its topics, its threads, and cleaning up.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use anyhow::{Result, anyhow};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::clock::Clock;
use super::crew::Crew;
use super::ledger::Ledger;
use super::meter::Meter;
use super::outcome::Outcome;
use super::payload::Payloads;
use super::topics::{self, Topic};
use super::values::Rate;
use super::worker::Shared;
use super::workload::Workload;
use crate::client::{Client, ClientOptions};

/// Where a run has got to, for a progress line.
pub struct Progress<'a> {
    pub name: &'a str,
    /// Of the warm-up and the window together.
    pub share_done: f64,
    pub status: String,
}

/// A broker to run workloads against.
pub struct Bench {
    client: Client,
    bootstrap: String,
    client_options: ClientOptions,
    cores: Vec<usize>,
    on_progress: Box<dyn Fn(Progress)>,
    stop_signals: [Signal; 2],
}

impl Bench {
    /// Runs use a thread on each of `cores`, with a client of its own. From here on, SIGINT and
    /// SIGTERM end the current run with an error, after its topics have been removed.
    pub fn new(
        client: Client,
        bootstrap: &str,
        client_options: ClientOptions,
        cores: Vec<usize>,
        on_progress: impl Fn(Progress) + 'static,
    ) -> Result<Self> {
        Ok(Self {
            client,
            bootstrap: bootstrap.to_owned(),
            client_options,
            cores,
            on_progress: Box::new(on_progress),
            stop_signals: [
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
            ],
        })
    }

    /// A run in which any record failed, or was lost, repeated or reordered, is an error.
    pub async fn run(&mut self, workload: &Workload) -> Result<Outcome> {
        match workload.rate {
            Rate::Search => self.search(workload).await,
            Rate::Max | Rate::PerSecond(_) => self.run_once(workload).await,
        }
    }

    /// The broker's address, and the protocol that is spoken to it.
    pub(super) fn target(&self) -> (String, String) {
        (
            self.bootstrap.clone(),
            self.client_options.protocol.to_string(),
        )
    }

    pub(super) async fn run_once(&mut self, workload: &Workload) -> Result<Outcome> {
        let run_id = fastrand::u64(..);
        let payloads = Payloads::new(workload, run_id)?;
        let mut made = Vec::new();
        let [interrupt, terminate] = &mut self.stop_signals;
        let measuring = async {
            let show = |share_done, status| {
                (self.on_progress)(Progress {
                    name: &workload.name,
                    share_done,
                    status,
                });
            };
            show(0.0, "creating topics".to_owned());
            let topics = topics::prepare(&self.client, workload, run_id, &mut made).await?;
            let shared = share(
                workload,
                topics,
                run_id,
                self.cores.len(),
                &self.bootstrap,
                &self.client_options,
            );
            Crew::start(shared, &self.cores, &payloads)?
                .conduct(&self.client, &show)
                .await
        };
        let outcome = tokio::select! {
            outcome = measuring => outcome,
            _ = interrupt.recv() => Err(anyhow!("interrupted")),
            _ = terminate.recv() => Err(anyhow!("terminated")),
        };
        if workload.keep_topics {
            return outcome;
        }
        let deleted = tokio::select! {
            deleted = topics::delete(&self.client, &made) => deleted,
            _ = interrupt.recv() => Err(anyhow!("interrupted while deleting {}", made.join(", "))),
        };
        match (outcome, deleted) {
            (outcome, Ok(())) => outcome,
            (Err(error), Err(left)) => Err(anyhow!("{error:#}; {left}")),
            (Ok(mut outcome), Err(left)) => {
                outcome.warnings.push(format!("{left:#}"));
                Ok(outcome)
            }
        }
    }
}

fn share(
    workload: &Workload,
    topics: Vec<Topic>,
    run_id: u64,
    cores: usize,
    bootstrap: &str,
    client_options: &ClientOptions,
) -> Shared {
    let mut workload = workload.clone();
    workload.partitions = topics[0].contents.len();
    let subscriptions = workload.receivers();
    let clients = workload.topics * (workload.producers + subscriptions * workload.consumers);
    let ledger = |_| Mutex::new(Ledger::new(workload.producers, workload.partitions));
    Shared {
        bootstrap: bootstrap.to_owned(),
        client_options: client_options.clone(),
        run_id,
        clock: Clock::start(),
        meters: (0..cores.min(clients))
            .map(|_| Mutex::new(Meter::new(topics.len())))
            .collect(),
        ledgers: (0..topics.len() * subscriptions).map(ledger).collect(),
        window_start_ns: AtomicU64::new(u64::MAX),
        window_end_ns: AtomicU64::new(u64::MAX),
        topics,
        workload,
    }
}
