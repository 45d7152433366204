//! One pinned thread of a run, with its share of the producers and consumers.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use core_affinity::CoreId;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::clock::Clock;
use super::consumers;
use super::ledger::Ledger;
use super::machine::ThreadTime;
use super::meter::Meter;
use super::payload::Payloads;
use super::producers::Producers;
use super::topics::Topic;
use super::workload::Workload;
use crate::client::{Client, ClientOptions};
use crate::runtime::give_way_to_kernel_workers;

/// What the threads of a run have in common.
pub struct Shared {
    pub workload: Workload,
    pub bootstrap: String,
    pub client_options: ClientOptions,
    pub topics: Vec<Topic>,
    pub run_id: u64,
    pub clock: Clock,
    /// By thread. Only the coordinator ever competes for one, briefly.
    pub meters: Vec<Mutex<Meter>>,
    /// By topic, then subscription.
    pub ledgers: Vec<Mutex<Ledger>>,
    pub window_start_ns: AtomicU64,
    pub window_end_ns: AtomicU64,
}

impl Shared {
    /// When records are measured. Both bounds are at infinity until they are known.
    pub fn window(&self) -> Range<u64> {
        self.window_start_ns.load(Relaxed)..self.window_end_ns.load(Relaxed)
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a thread of the run panicked")
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Preparing,
    Running,
    /// The window is over, and records are still on their way.
    Settling,
    Stopped,
}

pub enum Event {
    Ready,
    /// Every record is sent and answered; in a replay, every pass is read.
    Finished,
    Usage(Usage),
    Failed(anyhow::Error),
}

/// What the measured window cost a thread.
pub struct Usage {
    pub window_ns: u64,
    pub running_ns: u64,
    pub waiting_ns: u64,
}

#[derive(Clone)]
pub struct Worker {
    pub shared: Arc<Shared>,
    pub rank: usize,
    pub phase: watch::Receiver<Phase>,
    pub events: mpsc::UnboundedSender<Event>,
}

impl Worker {
    pub fn meter(&self) -> MutexGuard<'_, Meter> {
        lock(&self.shared.meters[self.rank])
    }

    /// This thread's share of `count` producers or consumers. They are dealt out in turn, after
    /// `dealt` others.
    pub fn share(&self, count: usize, dealt: usize) -> impl Iterator<Item = usize> + use<> {
        let threads = self.shared.meters.len();
        ((self.rank + threads - dealt % threads) % threads..count).step_by(threads)
    }

    /// The thread's body. It returns once the coordinator stops the run, or on the first error.
    pub fn run(self, core: usize, payloads: Payloads) {
        let run = || {
            let pinned = core_affinity::set_for_current(CoreId { id: core });
            ensure!(pinned, "cannot pin a thread to core {core}");
            // The disk of a broker on this machine may interrupt this core.
            give_way_to_kernel_workers();
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            tokio::task::LocalSet::new().block_on(&runtime, async {
                let mut work = tokio::task::spawn_local(self.clone().work(payloads));
                let stopped = tokio::task::spawn_local(self.clone().reach(Phase::Stopped));
                tokio::select! {
                    result = &mut work => result?,
                    _ = stopped => Ok(()),
                }
            })
        };
        if let Err(error) = run() {
            self.tell(Event::Failed(error));
        }
    }

    async fn work(self, payloads: Payloads) -> Result<()> {
        let shared = &self.shared;
        let client = Client::connect(&shared.bootstrap, shared.client_options.clone()).await?;
        let mut producers = (Producers::connect(&self, &client, payloads).await)
            .context("cannot start the producers")?;
        producers.write_backlog().await?;
        self.tell(Event::Ready);
        self.clone().reach(Phase::Running).await;

        tokio::task::spawn_local(self.clone().report_usage());
        let mut reading = JoinSet::new();
        for reader in consumers::prepare(&self, &client) {
            reading.spawn_local(reader.read());
        }
        let reading = async {
            while let Some(result) = reading.join_next().await {
                result?.context("a consumer failed")?;
            }
            anyhow::Ok(())
        };
        if shared.workload.is_replay() {
            reading.await?;
            self.tell(Event::Finished);
        } else {
            let producing = async {
                producers.send().await.context("a producer failed")?;
                self.tell(Event::Finished);
                Ok(())
            };
            tokio::try_join!(producing, reading)?;
        }
        std::future::pending().await
    }

    async fn report_usage(self) {
        let clock = self.shared.clock;
        tokio::select! {
            () = clock.sleep_until(self.shared.window().start) => {}
            () = self.clone().reach(Phase::Settling) => {}
        }
        let (from_ns, before, spun_ns) = (clock.now_ns(), ThreadTime::now(), self.meter().spin_ns);
        self.clone().reach(Phase::Settling).await;
        let (after, spin_ns) = (ThreadTime::now(), self.meter().spin_ns - spun_ns);
        self.tell(Event::Usage(Usage {
            window_ns: clock.now_ns() - from_ns,
            running_ns: (after.running_ns - before.running_ns).saturating_sub(spin_ns),
            waiting_ns: after.waiting_ns.saturating_sub(before.waiting_ns),
        }));
    }

    /// A coordinator that has gone counts as having stopped the run.
    async fn reach(mut self, phase: Phase) {
        let _ = self.phase.wait_for(|now| *now >= phase).await;
    }

    fn tell(&self, event: Event) {
        let _ = self.events.send(event);
    }
}
