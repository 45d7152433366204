//! What happened between two rounds of readings. These types are also the output of `--json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Round, Sample};
use crate::metrics::{Distribution, Metric, Readings, names};

#[derive(Default, Serialize)]
pub struct Summary {
    pub brokers: Vec<BrokerRow>,
    /// Brokers that gave no readings, and why.
    pub silent_brokers: BTreeMap<i32, String>,
    pub offline_partitions: u64,
    pub shards: Vec<ShardRow>,
    pub latency: Vec<StageRow>,
    pub topics: BTreeMap<String, TopicRow>,
    pub lag: Vec<LagRow>,
}

#[derive(Serialize)]
pub struct BrokerRow {
    pub broker: i32,
    pub is_ready: bool,
    pub leaders: u64,
    pub under_replicated: u64,
    pub resident_bytes: u64,
    pub disk_free_bytes: u64,
    /// Of the reads in the interval, if there were any.
    pub cache_hit_ratio: Option<f64>,
}

#[derive(Serialize)]
pub struct ShardRow {
    pub broker: i32,
    pub shard: usize,
    pub busy_ratio: f64,
    pub replicas: u64,
    pub connections: u64,
    pub memory_bytes: u64,
    /// The parts of the budget that work is waiting for.
    pub waiting_for: Vec<String>,
}

#[derive(Serialize)]
pub struct StageRow {
    pub stage: &'static str,
    pub per_second: f64,
    pub p50_seconds: Option<f64>,
    pub p99_seconds: Option<f64>,
    pub p999_seconds: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct TopicRow {
    pub records_in_per_second: f64,
    pub bytes_in_per_second: f64,
    pub records_out_per_second: f64,
    pub bytes_out_per_second: f64,
    /// Of all replicas together.
    pub size_bytes: u64,
}

#[derive(Serialize)]
pub struct LagRow {
    pub group: String,
    pub topic: String,
    pub members: u64,
    pub records: u64,
    pub seconds: f64,
}

/// One broker's readings at both ends of the interval.
struct Span<'a> {
    broker: i32,
    before: &'a Readings,
    after: &'a Readings,
    seconds: f64,
}

impl<'a> Span<'a> {
    /// A broker that is new, or has restarted, has no rates until the next round.
    fn new(broker: i32, before: Option<&'a Sample>, after: &'a Sample) -> Self {
        let started = |sample: &Sample| sample.readings.number(names::START_TIME, []);
        let before = before
            .filter(|it| started(it) == started(after))
            .unwrap_or(after);
        Self {
            broker,
            before: &before.readings,
            after: &after.readings,
            seconds: (after.at - before.at).as_secs_f64().max(f64::EPSILON),
        }
    }

    fn level<const N: usize>(&self, metric: Metric<N>, labels: [&str; N]) -> u64 {
        self.after.number(metric, labels) as u64
    }

    fn rate<const N: usize>(&self, metric: Metric<N>, labels: [&str; N]) -> f64 {
        let growth = self.after.number(metric, labels) - self.before.number(metric, labels);
        growth.max(0.0) / self.seconds
    }

    fn broker_row(&self) -> BrokerRow {
        let [hits, misses] = ["hit", "miss"].map(|it| self.rate(names::CACHE_READS, [it]));
        BrokerRow {
            broker: self.broker,
            is_ready: self.level(names::READY, []) == 1,
            leaders: self.level(names::LED, ["topic"]),
            under_replicated: self.level(names::UNDER_REPLICATED, ["topic"]),
            resident_bytes: self.level(names::RESIDENT_BYTES, []),
            disk_free_bytes: self.level(names::DISK_FREE, []),
            cache_hit_ratio: (hits + misses > 0.0).then(|| hits / (hits + misses)),
        }
    }

    fn shard_row(&self, shard: usize) -> ShardRow {
        let label = shard.to_string();
        let parts = |metric| {
            self.after
                .numbers::<2>(metric)
                .filter(|([of, _], _)| *of == label)
        };
        let waiting = parts(names::MEMORY_WAITING).filter(|(_, waits)| *waits > 0.0);
        ShardRow {
            broker: self.broker,
            shard,
            busy_ratio: self.rate(names::SHARD_BUSY_SECONDS, [&label]).min(1.0),
            replicas: self.level(names::SHARD_REPLICAS, [&label]),
            connections: self.level(names::SHARD_CONNECTIONS, [&label]),
            memory_bytes: parts(names::MEMORY_USED)
                .map(|(_, bytes)| bytes as u64)
                .sum(),
            waiting_for: waiting.map(|([_, part], _)| part.clone()).collect(),
        }
    }
}

impl Summary {
    pub(super) fn between(before: &Round, after: &Round) -> Self {
        let (mut summary, mut spans) = (Self::default(), Vec::new());
        for (&broker, sample) in after {
            let earlier = before.get(&broker).and_then(|it| it.as_ref().ok());
            match sample {
                Ok(sample) => spans.push(Span::new(broker, earlier, sample)),
                Err(cause) => _ = summary.silent_brokers.insert(broker, format!("{cause:#}")),
            }
        }
        spans.iter().for_each(|span| summary.include(span));
        summary
            .latency
            .push(stage_row(&spans, "produce", names::PRODUCE_SECONDS, []));
        let stages = ["queue", "disk", "replication"];
        summary
            .latency
            .extend(stages.map(|it| stage_row(&spans, it, names::STAGE_SECONDS, [it])));
        summary
    }

    fn include(&mut self, span: &Span) {
        self.brokers.push(span.broker_row());
        self.offline_partitions = self
            .offline_partitions
            .max(span.level(names::OFFLINE, ["topic"]));
        let shard_count = span.after.numbers(names::SHARD_REPLICAS).count();
        self.shards
            .extend((0..shard_count).map(|shard| span.shard_row(shard)));
        for ([topic], _) in span.after.numbers(names::PRODUCED_RECORDS) {
            let row = self.topics.entry(topic.clone()).or_default();
            row.records_in_per_second += span.rate(names::PRODUCED_RECORDS, [topic]);
            row.bytes_in_per_second += span.rate(names::PRODUCED_BYTES, [topic]);
            row.records_out_per_second += span.rate(names::FETCHED_RECORDS, [topic]);
            row.bytes_out_per_second += span.rate(names::FETCHED_BYTES, [topic]);
            row.size_bytes += span.level(names::TOPIC_SIZE, [topic]);
        }
        for ([group, topic], records) in span.after.numbers(names::LAG_RECORDS) {
            self.lag.push(LagRow {
                group: group.clone(),
                topic: topic.clone(),
                members: span.level(names::GROUP_MEMBERS, [group]),
                records: records as u64,
                seconds: span.after.number(names::LAG_SECONDS, [group, topic]),
            });
        }
    }
}

fn stage_row<const N: usize>(
    spans: &[Span],
    stage: &'static str,
    metric: Metric<N>,
    labels: [&str; N],
) -> StageRow {
    let (mut all, mut per_second) = (Distribution::default(), 0.0);
    for span in spans {
        let [before, after] = [span.before, span.after].map(|it| it.distribution(metric, labels));
        let recent = after.since(&before);
        per_second += recent.count() as f64 / span.seconds;
        all.add(&recent);
    }
    let seconds = |fraction| {
        all.quantile(fraction)
            .map(|microseconds| microseconds / 1e6)
    };
    StageRow {
        stage,
        per_second,
        p50_seconds: seconds(0.5),
        p99_seconds: seconds(0.99),
        p999_seconds: seconds(0.999),
    }
}
