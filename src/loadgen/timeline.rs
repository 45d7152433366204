//! Gathers the threads' meters into one histogram for each interval of a run.

use hdrhistogram::Histogram;

use super::ledger::Faults;
use super::meter::{Count, Flow, Meter, Packed, histogram, merge};
use super::worker::{Shared, lock};

const SECOND_NS: u64 = 1_000_000_000;
const INTERVALS_MAX: u64 = 600;

/// The counters of all threads, added up.
#[derive(Default)]
pub struct Totals {
    pub produced: Count,
    pub consumed: Count,
    pub produced_in_window: Count,
    pub consumed_in_window: Count,
    /// When the last acknowledgement or record arrived.
    pub last_ns: u64,
    pub backlog: Count,
    pub backlog_last_ns: u64,
    pub unsent: u64,
    pub faults: Faults,
}

impl Totals {
    pub fn of(shared: &Shared) -> Self {
        let mut sum = Self::default();
        for meter in shared.meters.iter().map(lock) {
            sum.produced.add(meter.produced.all);
            sum.consumed.add(meter.consumed.all);
            sum.produced_in_window.add(meter.produced.measured);
            sum.consumed_in_window.add(meter.consumed.measured);
            sum.last_ns = sum
                .last_ns
                .max(meter.produced.last_ns)
                .max(meter.consumed.last_ns);
            sum.backlog.add(meter.backlog);
            sum.backlog_last_ns = sum.backlog_last_ns.max(meter.backlog_last_ns);
            sum.unsent += meter.unsent;
            sum.faults += meter.faults;
        }
        sum
    }
}

#[derive(Clone, Debug)]
pub struct Interval {
    /// From the start of the window.
    pub start_ns: u64,
    pub end_ns: u64,
    pub produced: Sample,
    pub consumed: Sample,
}

impl Interval {
    pub fn seconds(&self) -> f64 {
        (self.end_ns - self.start_ns) as f64 / 1e9
    }
}

/// What arrived during an interval.
#[derive(Clone, Debug)]
pub struct Sample {
    pub count: Count,
    pub latency: Packed,
    pub p99_ms: Option<f64>,
}

pub struct Timeline {
    pub intervals: Vec<Interval>,
    step_ns: u64,
    window_start_ns: u64,
    /// Each flow's count at the last sample, once the window has started.
    counted: Option<[Count; 2]>,
    scratch: Histogram<u64>,
}

impl Timeline {
    pub fn new(shared: &Shared) -> Self {
        let seconds = shared.workload.duration.0.as_secs();
        let totals = Totals::of(shared);
        let starts_now = shared.workload.warmup.0.is_zero();
        Self {
            intervals: Vec::new(),
            step_ns: match seconds {
                ..20 => SECOND_NS / 4,
                _ => seconds.div_ceil(INTERVALS_MAX).min(10) * SECOND_NS,
            },
            window_start_ns: shared.window().start,
            counted: starts_now.then_some([totals.produced, totals.consumed]),
            scratch: histogram(),
        }
    }

    pub fn latest(&self) -> Option<&Interval> {
        self.intervals.last()
    }

    fn sampled_ns(&self) -> u64 {
        self.latest().map_or(0, |latest| latest.end_ns)
    }

    /// When the next sample is due.
    pub fn next_ns(&self) -> u64 {
        let steps = self
            .counted
            .map_or(0, |_| self.sampled_ns() / self.step_ns + 1);
        self.window_start_ns + steps * self.step_ns
    }

    pub fn sample_if_due(&mut self, shared: &Shared) {
        if shared.clock.now_ns() >= self.next_ns() {
            self.sample(shared);
        }
    }

    pub fn sample(&mut self, shared: &Shared) {
        let totals = Totals::of(shared);
        let Some([produced, consumed]) = self.counted.replace([totals.produced, totals.consumed])
        else {
            return;
        };
        let start_ns = self.sampled_ns();
        let interval = Interval {
            start_ns,
            end_ns: shared
                .clock
                .now_ns()
                .saturating_sub(self.window_start_ns)
                .max(start_ns + 1),
            produced: self.take(shared, totals.produced.since(produced), |meter| {
                &mut meter.produced
            }),
            consumed: self.take(shared, totals.consumed.since(consumed), |meter| {
                &mut meter.consumed
            }),
        };
        self.intervals.push(interval);
    }

    fn take(&mut self, shared: &Shared, count: Count, flow: fn(&mut Meter) -> &mut Flow) -> Sample {
        self.scratch.reset();
        for mut meter in shared.meters.iter().map(lock) {
            let latency = &mut flow(&mut meter).latency;
            if !latency.is_empty() {
                merge(&mut self.scratch, latency);
                latency.reset();
            }
        }
        let p99_ms = || self.scratch.value_at_quantile(0.99) as f64 / 1e6;
        let p99_ms = (!self.scratch.is_empty()).then(p99_ms);
        Sample {
            count,
            latency: Packed::new(&self.scratch),
            p99_ms,
        }
    }
}
