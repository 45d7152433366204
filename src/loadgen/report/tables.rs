//! The tables and sentences that the terminal and the page both show.

use std::time::{Duration, UNIX_EPOCH};

use comfy_table::CellAlignment;
use serde::Serialize;

use super::units::{count, figure, milliseconds, size};
use crate::loadgen::machine::Machine;
use crate::loadgen::outcome::Outcome;
use crate::loadgen::sweep::{Point, Sweep};
use crate::loadgen::workload::{Keys, Workload};
use crate::record::Isolation;

type Settings = Vec<(&'static str, String)>;

pub struct Named<'a> {
    pub name: String,
    pub outcome: &'a Outcome,
}

#[derive(Serialize)]
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    fn new(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self {
            header: header.iter().map(|&cell| cell.to_owned()).collect(),
            rows: Vec::from_iter(rows),
        }
    }

    /// A column for each run, and a row for each setting that any of them has.
    pub fn side_by_side(runs: &[Named], settings: fn(&Outcome) -> Settings) -> Self {
        let columns: Vec<_> = runs.iter().map(|run| settings(run.outcome)).collect();
        let row = |(index, (name, _)): (usize, &(&str, String))| {
            let values = columns.iter().map(|column| column[index].1.clone());
            [name.to_string()]
                .into_iter()
                .chain(values)
                .collect::<Vec<_>>()
        };
        let rows = columns.iter().take(1).flatten().enumerate().map(row);
        let header: Vec<_> = ["Run"]
            .into_iter()
            .chain(runs.iter().map(|run| &*run.name))
            .collect();
        Self::new(
            &header,
            rows.filter(|row| row[1..].iter().any(|value| !value.is_empty())),
        )
    }

    /// Nothing, if it has no rows.
    pub fn text(&self) -> String {
        if self.rows.is_empty() {
            return String::new();
        }
        let mut table = comfy_table::Table::new();
        table
            .load_preset(comfy_table::presets::NOTHING)
            .set_header(&self.header)
            .add_rows(&self.rows);
        table
            .column_iter_mut()
            .take(1)
            .for_each(|column| _ = column.set_padding((0, 1)));
        table
            .column_iter_mut()
            .skip(1)
            .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        table.trim_fmt() + "\n"
    }
}

pub fn headline(outcome: &Outcome) -> String {
    let (
        seconds,
        Outcome {
            broker, protocol, ..
        },
    ) = (figure(outcome.seconds), outcome);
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

fn pace(workload: &Workload) -> String {
    match (workload.rate.per_second(), workload.in_flight) {
        _ if workload.is_replay() => "replaying a topic".to_owned(),
        _ if workload.transaction.is_some() => "one transaction after another".to_owned(),
        (Some(rate), _) => format!("open loop at {} records/s", count(rate as f64)),
        (None, Some(records)) => format!("closed loop with {records} in flight per producer"),
        (None, None) => "flat out".to_owned(),
    }
}

/// The same rows for every run, with an empty value where one does not apply.
pub fn run_settings(outcome: &Outcome) -> Settings {
    let workload = &outcome.workload;
    let started =
        UNIX_EPOCH + Duration::from_millis(outcome.started_unix_ms.clamp(0, 1 << 47) as u64);
    let limit = match workload.linger {
        _ if workload.is_replay() => None,
        Some(_) => Some(String::new()),
        None => Some(format!(
            ", up to {} within {}",
            size(workload.batch_bytes),
            workload.latency_budget
        )),
    };
    let cores: Vec<_> = outcome
        .generator
        .cores
        .iter()
        .map(usize::to_string)
        .collect();
    let mut settings = vec![
        (
            "Started",
            humantime::format_rfc3339_seconds(started).to_string(),
        ),
        (
            "Broker",
            format!("{} ({} protocol)", outcome.broker, outcome.protocol),
        ),
        ("Pace", pace(workload)),
        (
            "Batching",
            limit.map_or_else(String::new, |limit| workload.batching() + &limit),
        ),
    ];
    settings.extend(workload_settings(workload));
    settings.push((
        "Generator",
        format!(
            "leat {} on cores {}",
            outcome.leat_version,
            cores.join(", ")
        ),
    ));
    settings.push(machine(&outcome.machine));
    settings
}

fn workload_settings(workload: &Workload) -> Settings {
    let when = |applies: bool, text: String| if applies { text } else { String::new() };
    let produces = !workload.is_replay();
    let payload = match &workload.payload_file {
        Some(path) => format!("from {}", path.display()),
        None => format!("{:.0}% random", workload.random_share * 100.0),
    };
    let keys = match workload.keys {
        Keys::None => "no keys".to_owned(),
        keys => format!("{keys} keys"),
    };
    let Workload {
        topics,
        partitions,
        producers,
        subscriptions,
        consumers,
        compression,
        ..
    } = workload;
    let replicas = workload
        .replication_factor
        .map(|factor| format!("replication factor {factor}"));
    let config = workload
        .topic_config
        .iter()
        .map(|(key, value)| format!("{key}={value}"));
    let (buffer, fetch) = (size(workload.buffer_bytes), size(workload.fetch_bytes));
    let isolation = match workload.isolation {
        Isolation::ReadCommitted => "",
        Isolation::ReadUncommitted => ", uncommitted records too",
    };
    vec![
        (
            "Length",
            format!(
                "{}, after a warm-up of {}",
                workload.duration, workload.warmup
            ),
        ),
        (
            "Records",
            when(
                produces,
                format!("{}, {payload}, {keys}", size(workload.record_bytes)),
            ),
        ),
        ("Topics × partitions", format!("{topics} × {partitions}")),
        (
            "Topic settings",
            replicas
                .into_iter()
                .chain(config)
                .collect::<Vec<_>>()
                .join(", "),
        ),
        (
            "Producers per topic",
            when(
                produces,
                format!(
                    "{producers}; acks=all, idempotent, compression {compression}, buffer {buffer}"
                ),
            ),
        ),
        (
            "Transactions",
            match (workload.transaction, workload.abort_every) {
                (None, _) => String::new(),
                (Some(records), None) => format!("{records} records each"),
                (Some(records), Some(every)) => {
                    format!("{records} records each, one in {every} aborted")
                }
            },
        ),
        (
            "Subscriptions × consumers",
            when(
                workload.has_consumers(),
                format!("{subscriptions} × {consumers}; fetches of {fetch} a partition{isolation}"),
            ),
        ),
        (
            "Backlog",
            when(
                workload.backlog_bytes > 0,
                size(workload.backlog_bytes as usize),
            ),
        ),
    ]
}

fn machine(machine: &Machine) -> (&'static str, String) {
    let cpu = format!(
        "{} × {}",
        machine.cpu_count,
        machine.cpu.as_deref().unwrap_or("CPU")
    );
    let memory = machine
        .memory_bytes
        .map(|bytes| bytesize::ByteSize(bytes).to_string());
    let parts = [Some(cpu), memory, Some(machine.kernel.clone())];
    (
        "Generator's machine",
        parts.into_iter().flatten().collect::<Vec<_>>().join(", "),
    )
}

pub fn sweep_settings(sweep: &Sweep) -> Table {
    let broker = (
        "Broker",
        format!("{} ({} protocol)", sweep.broker, sweep.protocol),
    );
    let all = [broker]
        .into_iter()
        .chain(workload_settings(&sweep.workload))
        .chain([machine(&sweep.machine)]);
    let rows = all
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| vec![name.to_owned(), value]);
    Table::new(&["Each run", ""], rows)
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
