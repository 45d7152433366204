//! A [`Summary`] as lines of text: five tables, cut to fit.

use std::time::Duration;

use bytesize::ByteSize;

use super::summary::Summary;
use crate::cli::output::{cell, counted, printable, table};

/// A name is cut to this, so that it cannot push its figures off a screen.
const NAME_CHARACTERS_MAX: usize = 28;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Busiest,
    Name,
}

/// At most `height` lines, if that leaves each table a row. With a limit, names are cut too.
pub fn lines(summary: &Summary, order: Order, height: usize) -> Vec<String> {
    let name = |text: &str| match text.char_indices().nth(NAME_CHARACTERS_MAX) {
        Some((end, _)) if height < usize::MAX => format!("{}…", &text[..end]),
        _ => text.into(),
    };
    let mut lines = vec![headline(summary)];
    let silent = summary.silent_brokers.iter();
    lines.extend(silent.map(|(broker, cause)| printable(&format!("broker {broker}: {cause}"))));
    let tables = [
        brokers(summary),
        shards(summary, order),
        latency(summary),
        topics(summary, order, name),
        lag(summary, order, name),
    ];
    let tables = tables.map(|text| text.lines().map(String::from).collect::<Vec<_>>());
    let tables: Vec<_> = tables.into_iter().filter(|table| table.len() > 1).collect();

    // The longest tables are cut first. Each takes a blank line too.
    let room = height.saturating_sub(lines.len() + tables.len());
    let fits = |limit: &usize| tables.iter().map(|it| it.len().min(*limit)).sum::<usize>() <= room;
    let longest = tables.iter().map(Vec::len).max().unwrap_or(0).min(room);
    let limit = (2..=longest).rev().find(fits).unwrap_or(2);
    for mut table in tables {
        if table.len() > limit {
            let left_out = table.len() - limit;
            table[0] += &format!("  (+{left_out})");
            table.truncate(limit);
        }
        lines.push(String::new());
        lines.extend(table);
    }
    lines
}

fn headline(summary: &Summary) -> String {
    let topics = || summary.topics.values();
    format!(
        "{}, {} offline; in {}/s, out {}/s",
        counted(summary.brokers.len(), "broker"),
        counted(summary.offline_partitions as usize, "partition"),
        size(topics().map(|it| it.bytes_in_per_second as u64).sum()),
        size(topics().map(|it| it.bytes_out_per_second as u64).sum()),
    )
}

fn brokers(summary: &Summary) -> String {
    let rows = summary.brokers.iter().map(|it| {
        [
            it.broker.to_string(),
            if it.is_ready { "yes" } else { "no" }.into(),
            it.leaders.to_string(),
            it.under_replicated.to_string(),
            cell(it.cache_hit_ratio.map(percent)),
            size(it.resident_bytes),
            size(it.disk_free_bytes),
        ]
    });
    table(
        [
            "BROKER",
            "READY",
            "LEADERS",
            "UNDER-REPLICATED",
            "CACHE-HITS",
            "RSS",
            "DISK-FREE",
        ],
        rows,
    )
}

fn shards(summary: &Summary, order: Order) -> String {
    let rows = sorted(&summary.shards, order, |it| it.busy_ratio).map(|it| {
        [
            format!("{}/{}", it.broker, it.shard),
            percent(it.busy_ratio),
            it.replicas.to_string(),
            it.connections.to_string(),
            size(it.memory_bytes),
            cell(&it.waiting_for),
        ]
    });
    table(
        [
            "SHARD",
            "BUSY",
            "REPLICAS",
            "CONNECTIONS",
            "BUFFERS",
            "WAITING-FOR",
        ],
        rows,
    )
}

fn latency(summary: &Summary) -> String {
    let time = |seconds: Option<f64>| cell(seconds.map(|it| format!("{:.2}ms", it * 1e3)));
    let rows = summary.latency.iter().map(|it| {
        [
            it.stage.into(),
            format!("{:.0}", it.per_second),
            time(it.p50_seconds),
            time(it.p99_seconds),
            time(it.p999_seconds),
        ]
    });
    table(["LATENCY", "COUNT/S", "P50", "P99", "P99.9"], rows)
}

fn topics(summary: &Summary, order: Order, name: impl Fn(&str) -> String) -> String {
    let rows = sorted(&summary.topics, order, |(_, it)| {
        it.bytes_in_per_second + it.bytes_out_per_second
    });
    let rows = rows.map(|(topic, it)| {
        [
            name(topic),
            format!("{:.0}", it.records_in_per_second),
            size(it.bytes_in_per_second as u64),
            format!("{:.0}", it.records_out_per_second),
            size(it.bytes_out_per_second as u64),
            size(it.size_bytes),
        ]
    });
    table(
        ["TOPIC", "IN/S", "BYTES/S", "OUT/S", "BYTES/S", "SIZE"],
        rows,
    )
}

fn lag(summary: &Summary, order: Order, name: impl Fn(&str) -> String) -> String {
    let mut rows: Vec<_> = summary.lag.iter().collect();
    rows.sort_by_key(|it| (&it.group, &it.topic));
    let rows = sorted(rows, order, |it| it.seconds).map(|it| {
        [
            name(&it.group),
            name(&it.topic),
            it.members.to_string(),
            it.records.to_string(),
            age(it.seconds),
        ]
    });
    table(["GROUP", "TOPIC", "MEMBERS", "LAG", "AGE"], rows)
}

/// `rows` come in order of name.
fn sorted<T>(
    rows: impl IntoIterator<Item = T>,
    order: Order,
    weight: impl Fn(&T) -> f64,
) -> impl Iterator<Item = T> {
    let mut rows: Vec<_> = rows.into_iter().collect();
    if order == Order::Busiest {
        rows.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    }
    rows.into_iter()
}

/// No cell has a space in it, for the sake of `awk`.
fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string().replace(' ', "")
}

fn age(seconds: f64) -> String {
    let text = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    text.split(' ').take(2).collect()
}

fn percent(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}
