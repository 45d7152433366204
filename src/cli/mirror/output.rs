//! What `leat mirror` prints: its progress, and the state of the copies.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;

use crate::cli::output::{cell, counted, print_line, print_table};
use crate::mirror::{Mirror, Progress, TopicStatus};

/// Prints a line whenever something has changed: each second for a person, and less often for a log.
pub async fn show_progress(mirror: &Mirror) -> Result<()> {
    let interval = Duration::from_secs(if io::stdout().is_terminal() { 1 } else { 10 });
    let mut before = None::<Progress>;
    loop {
        tokio::time::sleep(interval).await;
        let now = mirror.progress();
        if before != Some(now) {
            print_progress(now, before.map_or(0, |it| it.bytes), interval)?;
        }
        before = Some(now);
    }
}

pub fn print_progress(now: Progress, bytes_before: u64, since: Duration) -> Result<()> {
    let rate = (now.bytes - bytes_before) as f64 / since.as_secs_f64();
    let stalled = (now.stalled > 0).then(|| format!(", {} stalled", now.stalled));
    print_line(&format!(
        "{}{}: copied {} ({}, {}/s), lag {}",
        counted(now.partitions, "partition"),
        stalled.unwrap_or_default(),
        counted(now.records as usize, "record"),
        ByteSize(now.bytes),
        ByteSize(rate as u64),
        now.lag
    ))
}

pub fn print_topics(statuses: &[TopicStatus]) -> Result<()> {
    let rows = statuses.iter().map(|it| {
        [
            it.topic.clone(),
            it.state.into(),
            it.source_cluster.clone(),
            it.partitions.len().to_string(),
            cell(it.lag),
        ]
    });
    print_table(["TOPIC", "STATE", "SOURCE", "PARTITIONS", "LAG"], rows)
}

pub fn print_partitions(statuses: &[TopicStatus]) -> Result<()> {
    let rows = statuses.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            [
                topic.topic.clone(),
                it.partition.to_string(),
                it.end.to_string(),
                cell(it.source_end),
                cell(it.lag),
            ]
        })
    });
    print_table(["TOPIC", "PARTITION", "END", "SOURCE-END", "LAG"], rows)
}
