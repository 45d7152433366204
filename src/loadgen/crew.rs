//! Conducts a run's threads through the warm-up, the measured window and the wait for stragglers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::{mpsc, watch};

use super::ledger::Faults;
use super::outcome::Outcome;
use super::payload::Payloads;
use super::report::{count, milliseconds};
use super::timeline::{Timeline, Totals};
use super::topics;
use super::values::Rate;
use super::worker::{Event, Phase, Shared, Usage, Worker, lock};
use crate::client::Client;

/// Time for every thread to hear of a schedule before it starts.
const LEAD_NS: u64 = 5_000_000;
const GLANCE_NS: u64 = 250_000_000;
const SETTLE_GLANCE_NS: u64 = 10_000_000;
/// Acknowledged records are lost when consumers have received nothing for this long.
const PATIENCE_NS: u64 = 15_000_000_000;

/// The threads of a run, and what they have reported. Dropping it stops them.
pub struct Crew {
    shared: Arc<Shared>,
    cores: Vec<usize>,
    threads: Vec<JoinHandle<()>>,
    phase: watch::Sender<Phase>,
    events: mpsc::UnboundedReceiver<Event>,
    ready: usize,
    finished: usize,
    usage: Vec<Usage>,
}

impl Crew {
    pub fn start(shared: Shared, cores: &[usize], payloads: &Payloads) -> Result<Self> {
        let (sender, events) = mpsc::unbounded_channel();
        let mut crew = Self {
            cores: cores[..shared.meters.len()].to_vec(),
            shared: Arc::new(shared),
            threads: Vec::new(),
            phase: watch::Sender::new(Phase::Preparing),
            events,
            ready: 0,
            finished: 0,
            usage: Vec::new(),
        };
        for (rank, &core) in crew.cores.iter().enumerate() {
            let (shared, phase) = (crew.shared.clone(), crew.phase.subscribe());
            let worker = Worker {
                shared,
                rank,
                phase,
                events: sender.clone(),
            };
            let (thread, payloads) = (std::thread::Builder::new(), payloads.fork());
            let thread = thread.name(format!("load-{rank}"));
            crew.threads
                .push(thread.spawn(move || worker.run(core, payloads))?);
        }
        Ok(crew)
    }

    pub async fn conduct(mut self, client: &Client, show: &dyn Fn(f64, String)) -> Result<Outcome> {
        let shared = self.shared.clone();
        let (workload, clock) = (&shared.workload, shared.clock);
        while self.ready < self.threads.len() {
            let status = match Totals::of(&shared).produced.records {
                0 => "connecting".to_owned(),
                written => format!("writing the backlog: {} records", count(written as f64)),
            };
            show(0.0, status);
            self.listen(clock.now_ns() + GLANCE_NS).await?;
        }

        let lead_ns = if workload.rate == Rate::Max {
            0
        } else {
            LEAD_NS
        };
        let start_ns = clock.now_ns() + lead_ns;
        let window_start_ns = start_ns + workload.warmup.nanos();
        let planned_end_ns = window_start_ns + workload.duration.nanos();
        shared.window_start_ns.store(window_start_ns, Relaxed);
        if workload.backlog_bytes == 0 {
            shared.window_end_ns.store(planned_end_ns, Relaxed);
        }
        self.phase.send_replace(Phase::Running);

        let mut timeline = Timeline::new(&shared);
        let mut heard = None;
        let ended_early = loop {
            let (now_ns, window) = (clock.now_ns(), shared.window());
            if now_ns >= window.end || self.finished == self.threads.len() {
                break self.is_done_early(now_ns);
            }
            if window.end == u64::MAX && now_ns > window.start {
                self.end_once_drained(planned_end_ns, &mut heard)?;
            }
            let share_done =
                now_ns.saturating_sub(start_ns) as f64 / (planned_end_ns - start_ns) as f64;
            show(share_done.min(1.0), status(&shared, &timeline, now_ns));
            self.listen((now_ns + GLANCE_NS).min(timeline.next_ns()).min(window.end))
                .await?;
            timeline.sample_if_due(&shared);
        };
        self.phase.send_replace(Phase::Settling);
        show(1.0, "waiting for the last records".to_owned());
        self.settle(&mut timeline).await?;
        timeline.sample(&shared);
        if !workload.is_replay() {
            self.check_growth(client).await?;
        }

        let mut window = shared.window();
        if ended_early {
            window.end = window.end.min(Totals::of(&shared).last_ns);
            ensure!(
                !window.is_empty(),
                "the run ended during its warm-up: shorten --warmup"
            );
        }
        Ok(Outcome::new(
            &shared,
            window,
            timeline,
            &self.usage,
            self.cores.clone(),
        ))
    }

    /// Whether the threads stopped because they had sent or read all that was asked.
    fn is_done_early(&self, now_ns: u64) -> bool {
        let workload = &self.shared.workload;
        now_ns < self.shared.window().end
            && (workload.total_bytes.is_some() || workload.passes.is_some())
    }

    /// A run with a backlog lasts until that is drained, and at least as long as planned.
    fn end_once_drained(&self, planned_end_ns: u64, heard: &mut Option<(u64, u64)>) -> Result<()> {
        let (shared, totals) = (&self.shared, Totals::of(&self.shared));
        let workload = &shared.workload;
        let drained = totals.backlog.records;
        if drained >= workload.backlog_records() * workload.subscriptions as u64 {
            // Late enough that no thread has already sent a record that is due after it.
            let end_ns = planned_end_ns.max(shared.clock.now_ns() + LEAD_NS);
            shared.window_end_ns.store(end_ns, Relaxed);
        } else if self.out_of_patience(drained, heard) {
            bail!(
                "no result: the backlog stopped draining after {} records",
                count(drained as f64)
            );
        }
        Ok(())
    }

    /// Waits until every record is acknowledged and received, or consumers have gone quiet.
    async fn settle(&mut self, timeline: &mut Timeline) -> Result<()> {
        let (shared, threads) = (self.shared.clone(), self.threads.len());
        // Patience starts with the last acknowledgement, however long that takes to come.
        let mut heard = None;
        loop {
            let sent = self.finished == threads || shared.workload.is_replay();
            if sent && self.usage.len() == threads {
                let faults = self.faults();
                let received = Totals::of(&shared).consumed.records;
                if faults.lost == 0 || self.out_of_patience(received, &mut heard) {
                    return self.judge(faults);
                }
            }
            self.listen(shared.clock.now_ns() + SETTLE_GLANCE_NS)
                .await?;
            timeline.sample_if_due(&shared);
        }
    }

    /// The topics must have grown by just what was acknowledged. This is the only check in a run
    /// without consumers, and it finds a repeat behind the last record that they waited for.
    async fn check_growth(&self, client: &Client) -> Result<()> {
        let acknowledged = Totals::of(&self.shared).produced.records as i64;
        let others: u64 = self
            .shared
            .meters
            .iter()
            .map(|it| lock(it).other_offsets)
            .sum();
        let (clock, mut heard) = (self.shared.clock, None);
        let stored = loop {
            let stored = topics::growth(client, &self.shared.topics).await? - others as i64;
            // The last transactions' markers follow their acknowledgements.
            if stored >= acknowledged || others == 0 || self.out_of_patience(0, &mut heard) {
                break stored;
            }
            clock.sleep_until(clock.now_ns() + SETTLE_GLANCE_NS).await;
        };
        ensure!(
            stored == acknowledged,
            "no result, because {acknowledged} records were acknowledged and the log grew by \
             {stored}: some were {}",
            if stored < acknowledged {
                "lost"
            } else {
                "repeated, or are unknown to this run"
            }
        );
        Ok(())
    }

    /// `heard` is the count when it last changed, and the time of that.
    fn out_of_patience(&self, count: u64, heard: &mut Option<(u64, u64)>) -> bool {
        let now_ns = self.shared.clock.now_ns();
        heard.take_if(|(last, _)| *last != count);
        now_ns > heard.get_or_insert((count, now_ns)).1 + PATIENCE_NS
    }

    /// Takes in one event, or gives up at `until_ns`. A failed record ends the run at once.
    async fn listen(&mut self, until_ns: u64) -> Result<()> {
        tokio::select! {
            event = self.events.recv() => match event.context("the generator's threads ended")? {
                Event::Ready => self.ready += 1,
                Event::Finished => self.finished += 1,
                Event::Usage(usage) => self.usage.push(usage),
                Event::Failed(error) => return Err(error),
            },
            () = self.shared.clock.sleep_until(until_ns) => {}
        }
        self.judge(Faults {
            failed: Totals::of(&self.shared).faults.failed,
            ..Faults::default()
        })
    }

    /// Records that are still on their way count as lost.
    fn faults(&self) -> Faults {
        let shared = &self.shared;
        let mut faults = Totals::of(shared).faults;
        for (index, ledger) in shared.ledgers.iter().enumerate() {
            let topic = index / shared.workload.subscriptions;
            let acknowledged = shared
                .meters
                .iter()
                .map(|meter| lock(meter).acknowledged_by_topic[topic])
                .sum();
            faults += lock(ledger).faults(acknowledged);
        }
        faults
    }

    fn judge(&self, faults: Faults) -> Result<()> {
        if faults == Faults::default() {
            return Ok(());
        }
        let counts = faults
            .counts()
            .into_iter()
            .filter(|&(_, records)| records > 0);
        let counts: Vec<_> = counts
            .map(|(kind, records)| format!("{records} {kind}"))
            .collect();
        let cause = self
            .shared
            .meters
            .iter()
            .find_map(|meter| lock(meter).first_failure.clone());
        let cause = cause.map_or_else(String::new, |cause| format!(": {cause}"));
        bail!(
            "no result, because of faulty records ({}){cause}",
            counts.join(", ")
        )
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.phase.send_replace(Phase::Stopped);
        for thread in self.threads.drain(..) {
            // A panic has printed its own message.
            let _ = thread.join();
        }
    }
}

fn status(shared: &Shared, timeline: &Timeline, now_ns: u64) -> String {
    let Some(latest) = timeline.latest() else {
        let warming = now_ns < shared.window().start;
        return if warming { "warming up" } else { "measuring" }.to_owned();
    };
    let flows = [("produce", &latest.produced), ("consume", &latest.consumed)];
    let active = flows.into_iter().filter(|(_, flow)| flow.count.records > 0);
    let parts = active.map(|(name, flow)| {
        let rate = count(flow.count.records as f64 / latest.seconds());
        let p99 = flow
            .p99_ms
            .map_or_else(String::new, |p99| format!(", p99 {}", milliseconds(p99)));
        format!("{name} {rate}/s{p99}")
    });
    let status = parts.collect::<Vec<_>>().join("; ");
    if status.is_empty() {
        "no answer from the broker".to_owned()
    } else {
        status
    }
}
