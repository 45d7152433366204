//! The results of runs and sweeps, in the tables and sentences that terminal and page both show.

use super::table::Table;
use super::units::{count, figure, milliseconds};
use crate::loadgen::outcome::Outcome;
use crate::loadgen::sweep::{Point, Sweep};
use crate::loadgen::workload::Workload;

pub struct Named<'a> {
    pub name: String,
    pub outcome: &'a Outcome,
}

impl<'a> Named<'a> {
    /// A run that is shown by itself, under its workload's name.
    pub fn alone(outcome: &'a Outcome) -> [Self; 1] {
        let name = outcome.workload.name.clone();
        [Self { name, outcome }]
    }
}

pub fn headline(outcome: &Outcome) -> String {
    let (seconds, broker, protocol) = (figure(outcome.seconds), &outcome.broker, &outcome.protocol);
    format!(
        "{}, for {seconds} s against {broker} ({protocol} protocol)",
        pace(&outcome.workload)
    )
}

fn row(
    runs: &[Named],
    run: &Named,
    kind: &str,
    cells: impl IntoIterator<Item = String>,
) -> Vec<String> {
    let name = if runs.len() > 1 {
        format!("{}, {kind}", run.name)
    } else {
        kind.to_owned()
    };
    [name].into_iter().chain(cells).collect()
}

pub fn throughput(runs: &[Named]) -> Table {
    let mut rows = Vec::new();
    for run in runs {
        for (kind, flow) in [
            ("produced", run.outcome.produced),
            ("consumed", run.outcome.consumed),
        ] {
            let Some(flow) = flow else { continue };
            let cells = [
                count(flow.records_per_second),
                figure(flow.bytes_per_second / 1e6),
                count(flow.records as f64),
                figure(flow.records_per_batch),
            ];
            rows.push(row(runs, run, kind, cells));
        }
    }
    Table::new(
        &["Throughput", "records/s", "MB/s", "records", "per batch"],
        rows,
    )
}

pub fn latency(runs: &[Named]) -> Table {
    let mut rows = Vec::new();
    for run in runs {
        let Outcome {
            produce,
            end_to_end,
            drain,
            ..
        } = run.outcome;
        let draining = drain.as_ref().and_then(|drain| drain.produce.as_ref());
        for (kind, latency) in [
            ("produce", produce.as_ref()),
            ("produce, draining", draining),
            ("end to end", end_to_end.as_ref()),
        ] {
            let Some(at) = latency else { continue };
            let levels = [
                at.p50_ms,
                at.p90_ms,
                at.p99_ms,
                at.p999_ms,
                at.p9999_ms,
                at.p99999_ms,
                at.max_ms,
            ];
            rows.push(row(runs, run, kind, levels.map(figure)));
        }
    }
    Table::new(
        &[
            "Latency, ms",
            "p50",
            "p90",
            "p99",
            "p99.9",
            "p99.99",
            "p99.999",
            "max",
        ],
        rows,
    )
}

/// What was checked, and how hard the generator worked.
pub fn remarks(outcome: &Outcome) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(drain) = &outcome.drain {
        let (seconds, rate) = (figure(drain.seconds), figure(drain.bytes_per_second / 1e6));
        remarks.push(format!(
            "The backlog drained in {seconds} s, at {rate} MB/s."
        ));
    }
    remarks.push(match outcome.checked_records {
        0 => "No consumer checked the records.".to_owned(),
        checked => format!(
            "Checked {} records: none lost, repeated or reordered.",
            count(checked as f64)
        ),
    });
    let busy = outcome.generator.busy_share * 100.0;
    let late = |p99| {
        format!(
            ", and sent 99% of records within {} of their time",
            milliseconds(p99)
        )
    };
    let late = outcome
        .generator
        .lateness_p99_ms
        .map_or_else(String::new, late);
    remarks.push(format!("The generator was {busy:.0}% busy{late}."));
    remarks
}

pub fn pace(workload: &Workload) -> String {
    match (workload.rate.per_second(), workload.in_flight) {
        _ if workload.is_replay() => "replaying a topic".to_owned(),
        _ if workload.transaction.is_some() => "one transaction after another".to_owned(),
        (Some(rate), _) => format!("open loop at {} records/s", count(rate as f64)),
        (None, Some(records)) => format!("closed loop with {records} in flight per producer"),
        (None, None) => "flat out".to_owned(),
    }
}

pub fn sweep_points(sweep: &Sweep) -> Table {
    let row = |point: &Point| {
        let note = match (point.sustained, point.generator_bottleneck) {
            (true, false) => "",
            (true, true) => "generator late",
            (false, false) => "not sustained",
            (false, true) => "generator behind",
        };
        let figures = [point.p50_ms, point.p99_ms, point.records_per_batch].map(figure);
        let start = [point.setting.clone(), count(point.rate as f64)];
        start
            .into_iter()
            .chain(figures)
            .chain([note.to_owned()])
            .collect()
    };
    let header = ["Batching", "records/s", "p50 ms", "p99 ms", "per batch", ""];
    Table::new(&header, sweep.points.iter().map(row))
}

pub fn sweep_rates(sweep: &Sweep) -> Table {
    let row = |(rate, adaptive, fixed): (u64, Option<&Point>, Option<&Point>)| {
        let ratio = adaptive
            .zip(fixed)
            .map(|(ours, best)| format!("{:.2}×", ours.p99_ms / best.p99_ms));
        let cells = [
            Some(count(rate as f64)),
            fixed.map(|point| point.setting.clone()),
            fixed.map(|point| figure(point.p99_ms)),
            adaptive.map(|point| figure(point.p99_ms)),
            ratio,
        ];
        cells
            .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
            .into()
    };
    let header = [
        "records/s",
        "best fixed setting",
        "its p99 ms",
        "adaptive p99 ms",
        "ratio",
    ];
    Table::new(&header, sweep.by_rate().map(row))
}

pub fn sweep_verdict(sweep: &Sweep) -> String {
    let goal = milliseconds(sweep.p99_goal_ms);
    match sweep.best() {
        Some(best) => format!(
            "Best for a p99 of {goal}: {} ({}), with {} records/s at {}.",
            best.setting,
            best.flags,
            count(best.rate as f64),
            milliseconds(best.p99_ms)
        ),
        None => {
            format!("No setting kept its p99 within {goal}: try lower --rates or a higher --p99.")
        }
    }
}
