//! A workload as its user states it. Flags and the `leat:` section of a file have the same names.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

use super::openmessaging;
use super::values::{Keys, Rate, Span};
use super::workload::Workload;
use crate::record::{Compression, Isolation};

/// What all producers' buffers add up to by default. More only adds queueing to a flat-out run.
const BUFFERS_BYTES: usize = 32 << 20;
const BUFFER_BYTES_MIN: usize = 1 << 20;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    /// The run's name in reports
    #[arg(long, help_heading = "Load")]
    pub name: Option<String>,
    /// Records a second over all producers; `max` sends flat out; `search` finds the top sustainable rate [default: 10000]
    #[arg(long, value_name = "N|max|search", help_heading = "Load")]
    pub rate: Option<Rate>,
    /// Closed loop: each producer keeps this many records unacknowledged (implies --rate max)
    #[arg(long, value_name = "N", help_heading = "Load")]
    pub in_flight: Option<NonZeroUsize>,
    /// How long to measure [default: 30s]
    #[arg(long, value_name = "TIME", help_heading = "Load")]
    pub duration: Option<Span>,
    /// How long to run before measuring [default: 5s; none with --total or --passes]
    #[arg(long, value_name = "TIME", help_heading = "Load")]
    pub warmup: Option<Span>,
    /// Stop early once this much has been sent
    #[arg(long, value_name = "SIZE", help_heading = "Load")]
    pub total: Option<ByteSize>,
    /// Write this much first, and have consumers drain it during the run
    #[arg(long, value_name = "SIZE", help_heading = "Load")]
    pub backlog: Option<ByteSize>,
    /// Bytes in each record's value [default: 1KiB]
    #[arg(long, value_name = "SIZE", help_heading = "Load")]
    pub record_size: Option<ByteSize>,
    /// No keys, random keys, or N keys in turn [default: none]
    #[arg(long, value_name = "none|random|N", help_heading = "Load")]
    pub keys: Option<Keys>,
    /// The share of each value that is random; the rest is zeros [default: 1]
    #[arg(long, value_name = "0..1", help_heading = "Load")]
    pub random_share: Option<f64>,
    /// Send this file's bytes as every value
    #[arg(long, value_name = "FILE", help_heading = "Load")]
    pub payload_file: Option<PathBuf>,

    /// Use this topic, and create it if it is missing
    #[arg(long, value_name = "NAME", help_heading = "Topics")]
    pub topic: Option<String>,
    /// How many topics to create [default: 1]
    #[arg(long, value_name = "N", help_heading = "Topics")]
    pub topics: Option<usize>,
    /// Partitions in each new topic [default: 16]
    #[arg(long, value_name = "N", help_heading = "Topics")]
    pub partitions: Option<usize>,
    /// Replicas of each new partition [default: the broker's]
    #[arg(long, value_name = "N", help_heading = "Topics")]
    pub replication_factor: Option<i16>,
    /// A setting for new topics, such as retention.bytes=1000000000 (repeatable)
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Topics")]
    #[serde(default)]
    pub topic_config: Vec<String>,
    /// Leave the topics that the run created
    #[arg(long, help_heading = "Topics")]
    #[serde(default)]
    pub keep_topics: bool,

    /// Producers for each topic; 0 replays what --topic holds [default: 1]
    #[arg(long, value_name = "N", help_heading = "Producers")]
    pub producers: Option<usize>,
    /// Batch for this fixed time, in place of adaptive batching
    #[arg(long, value_name = "TIME", help_heading = "Producers")]
    pub linger: Option<Span>,
    /// The longest that adaptive batching may hold a record [default: 5ms]
    #[arg(long, value_name = "TIME", help_heading = "Producers")]
    pub latency_budget: Option<Span>,
    /// The largest batch [default: 1MB]
    #[arg(long, value_name = "SIZE", help_heading = "Producers")]
    pub batch_size: Option<ByteSize>,
    /// Each producer's memory [default: 32MiB shared out, at least 1MiB each]
    #[arg(long, value_name = "SIZE", help_heading = "Producers")]
    pub buffer: Option<ByteSize>,
    /// none, gzip, snappy, lz4 or zstd [default: none]
    #[arg(long, value_name = "CODEC", help_heading = "Producers")]
    pub compression: Option<String>,
    /// Closed loop: each producer commits one transaction of N records after another (implies --rate max)
    #[arg(long, value_name = "N", help_heading = "Producers")]
    pub transaction: Option<NonZeroU64>,
    /// Abort every Nth transaction, whose records then do not count
    #[arg(long, value_name = "N", help_heading = "Producers")]
    pub abort_every: Option<u64>,

    /// Subscriptions to each topic; each receives every record [default: 1]
    #[arg(long, value_name = "N", help_heading = "Consumers")]
    pub subscriptions: Option<usize>,
    /// Consumers in each subscription; 0 only produces [default: 1]
    #[arg(long, value_name = "N", help_heading = "Consumers")]
    pub consumers: Option<usize>,
    /// The most that one fetch takes from a partition [default: 1MiB]
    #[arg(long, value_name = "SIZE", help_heading = "Consumers")]
    pub fetch_size: Option<ByteSize>,
    /// committed, or uncommitted to read open and aborted transactions too [default: committed]
    #[arg(long, value_name = "LEVEL", help_heading = "Consumers")]
    pub isolation: Option<Isolation>,
    /// With --producers 0, stop early after reading the topic this many times
    #[arg(long, value_name = "N", help_heading = "Consumers")]
    pub passes: Option<NonZeroU64>,
}

impl Options {
    /// Reads an OpenMessaging Benchmark workload file.
    pub fn from_file(path: &Path) -> Result<Self> {
        let read = || openmessaging::parse(&std::fs::read_to_string(path)?);
        read().with_context(|| format!("workload file {}", path.display()))
    }

    /// Takes from `base` whatever `self` leaves unsaid.
    pub fn over(mut self, mut base: Self) -> Self {
        // Some options answer the same question, and then the upper layer's answer stands alone.
        if self.in_flight.is_some() || self.transaction.is_some() {
            base.rate = None;
        }
        if self.rate.is_some_and(|rate| rate != Rate::Max) {
            base.in_flight = None;
        }
        if self.latency_budget.is_some() {
            base.linger = None;
        }
        if self.linger.is_some() {
            base.latency_budget = None;
        }
        if self.random_share.is_some() {
            base.payload_file = None;
        }
        if self.payload_file.is_some() {
            base.random_share = None;
        }
        base.topic_config.append(&mut self.topic_config);
        macro_rules! layered {
            ($($field:ident)*) => {
                Self {
                    $($field: self.$field.or(base.$field),)*
                    topic_config: base.topic_config,
                    keep_topics: self.keep_topics || base.keep_topics,
                }
            };
        }
        layered!(
            name rate in_flight duration warmup total backlog record_size keys random_share
            payload_file topic topics partitions replication_factor producers linger
            latency_budget batch_size buffer compression subscriptions consumers fetch_size passes
            transaction abort_every isolation
        )
    }

    pub fn resolve(self) -> Result<Workload> {
        ensure!(
            self.linger.is_none() || self.latency_budget.is_none(),
            "--linger fixes the batching and --latency-budget adapts it: give one of them"
        );
        ensure!(
            self.payload_file.is_none() || self.random_share.is_none(),
            "--payload-file and --random-share both choose the payload: give one of them"
        );
        let compression = match self.compression {
            Some(name) => name.parse().map_err(anyhow::Error::msg)?,
            None => Compression::None,
        };
        let topic_config = self.topic_config.iter().map(|setting| {
            let (key, value) = setting
                .split_once('=')
                .with_context(|| format!("the topic setting {setting:?} must read KEY=VALUE"))?;
            Ok((key.to_owned(), value.to_owned()))
        });
        let bytes = |size: Option<ByteSize>, default| size.map_or(default, |size| size.0 as usize);
        let (topics, producers) = (self.topics.unwrap_or(1), self.producers.unwrap_or(1));
        let record_bytes = bytes(self.record_size, 1024);
        let buffer_bytes = (BUFFERS_BYTES / topics.saturating_mul(producers).max(1))
            .max(BUFFER_BYTES_MIN)
            .max(record_bytes.saturating_mul(4));
        let closed_loop = self.in_flight.is_some() || self.transaction.is_some() || producers == 0;
        let bounded = self.total.is_some() || self.passes.is_some();
        let workload = Workload {
            name: self.name.unwrap_or_else(|| "leat bench".to_owned()),
            topic: self.topic,
            topics,
            partitions: self.partitions.unwrap_or(16),
            replication_factor: self.replication_factor,
            topic_config: topic_config.collect::<Result<_>>()?,
            keep_topics: self.keep_topics,
            producers,
            subscriptions: self.subscriptions.unwrap_or(1),
            consumers: self.consumers.unwrap_or(1),
            record_bytes,
            keys: self.keys.unwrap_or(Keys::None),
            random_share: self.random_share.unwrap_or(1.0),
            payload_file: self.payload_file,
            rate: match self.rate {
                Some(rate) if producers > 0 => rate,
                _ if closed_loop => Rate::Max,
                _ => Rate::near(10_000.0),
            },
            in_flight: self.in_flight.map(NonZeroUsize::get),
            total_bytes: self.total.map(|size| size.0),
            backlog_bytes: self.backlog.map_or(0, |size| size.0),
            warmup: (self.warmup).unwrap_or(Span::seconds(if bounded { 0 } else { 5 })),
            duration: self.duration.unwrap_or(Span::seconds(30)),
            linger: self.linger,
            latency_budget: (self.latency_budget).unwrap_or(Span(Duration::from_millis(5))),
            batch_bytes: bytes(self.batch_size, 1_000_000),
            buffer_bytes: bytes(self.buffer, buffer_bytes),
            compression,
            fetch_bytes: bytes(self.fetch_size, 1 << 20),
            passes: self.passes.map(NonZeroU64::get),
            transaction: self.transaction.map(NonZeroU64::get),
            abort_every: self.abort_every,
            isolation: self.isolation.unwrap_or_default(),
        };
        workload.check()?;
        Ok(workload)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn flags(line: &str) -> Options {
        #[derive(Parser)]
        struct Line {
            #[command(flatten)]
            options: Options,
        }
        Line::parse_from(["bench"].into_iter().chain(line.split_whitespace())).options
    }

    #[test]
    fn an_upper_layer_replaces_options_that_answer_the_same_question() {
        let base = flags("--in-flight 1 --linger 1ms --partitions 3 --topic-config a=1");
        let upper = flags("--rate 500 --latency-budget 2ms --topic-config a=2");
        let workload = upper.over(base).resolve().unwrap();
        assert_eq!(workload.rate.per_second(), Some(500));
        assert_eq!((workload.in_flight, workload.linger), (None, None));
        assert_eq!(
            (workload.partitions, &*workload.topic_config["a"]),
            (3, "2")
        );
    }

    #[test]
    fn impossible_workloads_are_refused_with_the_cause() {
        for (line, cause) in [
            ("--record-size 15", "from 16 bytes"),
            ("--partitions 0", "from 1 to"),
            ("--topics 18446744073709551615", "from 1 to"),
            ("--producers 18446744073709551615", "at most 50000"),
            ("--rate 5 --in-flight 1", "use --rate max"),
            ("--transaction 4 --rate 5", "leave out --rate"),
            ("--abort-every 3", "needs --transaction"),
            ("--transaction 4 --abort-every 1", "at least 2"),
            (
                "--transaction 4 --abort-every 2 --isolation uncommitted",
                "aborted records",
            ),
            ("--producers 0", "give --topic"),
            ("--backlog 1GB --rate max", "--rate N"),
            ("--duration 0s", "from 100ms"),
            ("--random-share NaN", "from 0 to 1"),
            ("--topic-config retention.ms", "KEY=VALUE"),
            ("--compression brotli", "brotli"),
            ("--linger 1ms --latency-budget 1ms", "give one of them"),
        ] {
            let error = flags(line).resolve().unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
