//! What a run measured, in the form that `result.json` stores.

use std::ops::Range;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::machine::Machine;
use super::meter::{Count, histogram, merge};
use super::report::{count, milliseconds};
use super::timeline::{Interval, Sample, Timeline, Totals};
use super::worker::{Shared, Usage, lock};
use super::workload::Workload;

/// A rate is sustained when this share of what fell due in the window also arrived in it.
const SUSTAINED_SHARE: f64 = 0.98;
/// A thread this busy could not have gone much faster.
const BUSY_SHARE: f64 = 0.9;
/// Lateness below this is the pacer's ordinary grain.
const LATENESS_GRAIN_MS: f64 = 0.25;
const CURVE_NINES: u32 = 5;
const CURVE_POINTS_PER_NINE: u32 = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub leat_version: String,
    pub broker: String,
    pub protocol: String,
    pub workload: Workload,
    pub machine: Machine,
    /// The start and length of the measured window.
    pub started_unix_ms: i64,
    pub seconds: f64,
    pub produced: Option<Throughput>,
    pub consumed: Option<Throughput>,
    pub produce: Option<Latency>,
    pub end_to_end: Option<Latency>,
    /// Whether producers and consumers kept up with a fixed rate.
    pub sustained: Option<bool>,
    pub drain: Option<Drain>,
    /// Records that consumers received and checked, warm-up included.
    pub checked_records: u64,
    pub generator: Generator,
    pub warnings: Vec<String>,
    pub timeline: Vec<Moment>,
    /// The full histograms, which go to files of their own.
    #[serde(skip)]
    pub(super) intervals: Vec<Interval>,
}

/// Bytes are those of values, without keys or framing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Throughput {
    pub records: u64,
    pub records_per_second: f64,
    pub bytes_per_second: f64,
    pub records_per_batch: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub records: u64,
    pub mean_ms: f64,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub p9999_ms: f64,
    pub p99999_ms: f64,
    pub max_ms: f64,
    /// Percentile and milliseconds, out to 99.999 or as far as the number of records reaches.
    pub curve: Vec<(f64, f64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drain {
    pub seconds: f64,
    pub bytes_per_second: f64,
    /// Over the intervals in which the backlog was draining.
    pub produce: Option<Latency>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generator {
    pub cores: Vec<usize>,
    /// For the busiest thread: the share of the window in which it ran, or waited for its core.
    pub busy_share: f64,
    pub cpu_seconds: f64,
    /// How late records were handed to the client, when it had room for them.
    pub lateness_p99_ms: Option<f64>,
    pub bottleneck: bool,
}

/// One interval, with latencies as p50, p99 and maximum.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    pub start_seconds: f64,
    pub end_seconds: f64,
    pub produced_per_second: f64,
    pub consumed_per_second: f64,
    pub produce_ms: Option<[f64; 3]>,
    pub end_to_end_ms: Option<[f64; 3]>,
}

impl Outcome {
    pub(super) fn new(
        shared: &Shared,
        window: Range<u64>,
        Timeline { intervals, .. }: Timeline,
        usage: &[Usage],
        cores: Vec<usize>,
    ) -> Self {
        let (workload, totals) = (&shared.workload, Totals::of(shared));
        let seconds = (window.end - window.start) as f64 / 1e9;
        let produced = Throughput::new(totals.produced_in_window, seconds);
        let consumed = Throughput::new(totals.consumed_in_window, seconds);
        let produce = Latency::new(&total(&intervals, |interval| &interval.produced));
        let sustained = workload.rate.per_second().map(|rate| {
            let enough = (rate as f64 * seconds * SUSTAINED_SHARE - 1.0).max(0.0);
            totals.unsent == 0
                && produced.records as f64 >= enough
                && consumed.records as f64 >= enough * workload.receivers() as f64
        });
        let mut outcome = Self {
            leat_version: env!("CARGO_PKG_VERSION").to_owned(),
            broker: shared.bootstrap.clone(),
            protocol: shared.client_options.protocol.to_string(),
            workload: workload.clone(),
            machine: Machine::this(),
            started_unix_ms: shared.clock.unix_ms(window.start),
            seconds,
            produced: (!workload.is_replay()).then_some(produced),
            consumed: workload.has_consumers().then_some(consumed),
            produce,
            end_to_end: Latency::new(&total(&intervals, |interval| &interval.consumed)),
            sustained,
            drain: (workload.backlog_bytes > 0).then(|| Drain::new(&totals, &window, &intervals)),
            checked_records: totals.consumed.records,
            generator: Generator::new(shared, usage, cores),
            warnings: Vec::new(),
            timeline: intervals.iter().map(Moment::new).collect(),
            intervals,
        };
        outcome.warn_of_overload(totals.unsent);
        outcome.warn_of_generator();
        outcome
    }

    /// The latency that a consumer sees, or without consumers that of acknowledgements.
    pub fn latency(&self) -> Option<&Latency> {
        self.end_to_end.as_ref().or(self.produce.as_ref())
    }

    fn warn_of_overload(&mut self, unsent: u64) {
        if self.sustained == Some(false) {
            let mut warning = format!(
                "The rate of {} records/s was not sustained, so latency grew as the run went on.",
                count(self.workload.rate.per_second().unwrap_or(0) as f64)
            );
            if unsent > 0 {
                let unsent = count(unsent as f64);
                warning += &format!(
                    " {unsent} records were never sent, and count with their wait so far."
                );
            }
            self.warnings.push(warning);
        }
    }

    fn warn_of_generator(&mut self) {
        let generator = &mut self.generator;
        // A generator that keeps to its schedule does no harm by being busy.
        if generator.busy_share >= BUSY_SHARE && self.sustained != Some(true) {
            generator.bottleneck = true;
            self.warnings.push(format!(
                "The load generator was the bottleneck: a thread was {:.0}% busy, so the broker may \
                 do more. Give it more --threads, with producers or consumers to match.",
                generator.busy_share * 100.0
            ));
        } else if let (Some(late_ms), Some(produce)) = (generator.lateness_p99_ms, &self.produce)
            && late_ms > LATENESS_GRAIN_MS.max(produce.p99_ms / 2.0)
        {
            generator.bottleneck = true;
            self.warnings.push(format!(
                "The load generator was the bottleneck: it sent 1% of records {} late or more, \
                 which the latencies include. Give it cores that nothing else uses, with taskset.",
                milliseconds(late_ms)
            ));
        }
    }
}

/// The histograms of all intervals, added up.
pub(super) fn total(intervals: &[Interval], flow: fn(&Interval) -> &Sample) -> Histogram<u64> {
    let mut total = histogram();
    for interval in intervals {
        merge(&mut total, &flow(interval).latency.unpack());
    }
    total
}

fn quantile_ms(histogram: &Histogram<u64>, quantile: f64) -> f64 {
    histogram.value_at_quantile(quantile) as f64 / 1e6
}

impl Throughput {
    fn new(count: Count, seconds: f64) -> Self {
        Self {
            records: count.records,
            records_per_second: count.records as f64 / seconds,
            bytes_per_second: count.bytes as f64 / seconds,
            records_per_batch: count.records as f64 / count.batches.max(1) as f64,
        }
    }
}

impl Latency {
    fn new(histogram: &Histogram<u64>) -> Option<Self> {
        let at = |quantile| quantile_ms(histogram, quantile);
        let tails = (0..=CURVE_NINES * CURVE_POINTS_PER_NINE)
            .map(|step| 10f64.powf(-f64::from(step) / f64::from(CURVE_POINTS_PER_NINE)))
            .take_while(|tail| tail * histogram.len() as f64 >= 0.999);
        (!histogram.is_empty()).then(|| Self {
            records: histogram.len(),
            mean_ms: histogram.mean() / 1e6,
            p50_ms: at(0.5),
            p90_ms: at(0.9),
            p99_ms: at(0.99),
            p999_ms: at(0.999),
            p9999_ms: at(0.9999),
            p99999_ms: at(0.99999),
            max_ms: at(1.0),
            curve: tails
                .map(|tail| (100.0 * (1.0 - tail), at(1.0 - tail)))
                .collect(),
        })
    }
}

impl Drain {
    fn new(totals: &Totals, window: &Range<u64>, intervals: &[Interval]) -> Self {
        let length_ns = totals.backlog_last_ns.saturating_sub(window.start).max(1);
        let during = intervals.partition_point(|interval| interval.start_ns < length_ns);
        let seconds = length_ns as f64 / 1e9;
        Self {
            seconds,
            bytes_per_second: totals.backlog.bytes as f64 / seconds,
            produce: Latency::new(&total(&intervals[..during], |interval| &interval.produced)),
        }
    }
}

impl Generator {
    fn new(shared: &Shared, usage: &[Usage], cores: Vec<usize>) -> Self {
        let mut lateness = histogram();
        for meter in &shared.meters {
            merge(&mut lateness, &lock(meter).lateness);
        }
        let busy = |thread: &Usage| {
            (thread.running_ns + thread.waiting_ns) as f64 / thread.window_ns.max(1) as f64
        };
        Self {
            cores,
            busy_share: usage.iter().map(busy).fold(0.0, f64::max).min(1.0),
            cpu_seconds: usage
                .iter()
                .map(|thread| thread.running_ns as f64 / 1e9)
                .sum(),
            lateness_p99_ms: (!lateness.is_empty()).then(|| quantile_ms(&lateness, 0.99)),
            bottleneck: false,
        }
    }
}

impl Moment {
    fn new(interval: &Interval) -> Self {
        let spread = |sample: &Sample| {
            let latency = sample.latency.unpack();
            (!latency.is_empty()).then(|| [0.5, 0.99, 1.0].map(|at| quantile_ms(&latency, at)))
        };
        Self {
            start_seconds: interval.start_ns as f64 / 1e9,
            end_seconds: interval.end_ns as f64 / 1e9,
            produced_per_second: interval.produced.count.records as f64 / interval.seconds(),
            consumed_per_second: interval.consumed.count.records as f64 / interval.seconds(),
            produce_ms: spread(&interval.produced),
            end_to_end_ms: spread(&interval.consumed),
        }
    }
}
