//! What was run, and where: the table at the foot of a page.

use std::time::{Duration, UNIX_EPOCH};

use super::results::{Named, pace};
use super::table::Table;
use super::units::size;
use crate::loadgen::machine::Machine;
use crate::loadgen::outcome::Outcome;
use crate::loadgen::sweep::Sweep;
use crate::loadgen::values::Keys;
use crate::loadgen::workload::Workload;
use crate::record::Isolation;

type Settings = Vec<(&'static str, String)>;

/// A column for each run, and a row for each setting that any of them has.
pub fn of_runs(runs: &[Named]) -> Table {
    let (mut header, mut rows) = (vec!["Run"], Vec::<Vec<String>>::new());
    for run in runs {
        header.push(&run.name);
        for (index, (name, value)) in run_settings(run.outcome).into_iter().enumerate() {
            match rows.get_mut(index) {
                Some(row) => row.push(value),
                None => rows.push(vec![name.into(), value]),
            }
        }
    }
    rows.retain(|row| row[1..].iter().any(|value| !value.is_empty()));
    Table::new(&header, rows)
}

/// The same rows for every run, with an empty value where one does not apply.
fn run_settings(outcome: &Outcome) -> Settings {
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

pub fn of_sweep(sweep: &Sweep) -> Table {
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
