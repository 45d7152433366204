//! What a run does, with every default filled in and every limit checked.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::payload::STAMP_BYTES;
use super::values::{Keys, Rate, Span};
use crate::record::{Compression, Isolation};

const RECORD_BYTES_MAX: usize = 64 << 20;
const CLIENTS_MAX: usize = 50_000;
const PARTITIONS_MAX: usize = 1_000_000;
/// The order check keeps a word for each producer and partition of each subscription.
const ORDER_WORDS_MAX: usize = 1 << 27;
/// Well within what a record's stamp can hold.
const RUN_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub name: String,
    /// A topic to use in place of generated ones.
    pub topic: Option<String>,
    pub topics: usize,
    pub partitions: usize,
    pub replication_factor: Option<i16>,
    pub topic_config: BTreeMap<String, String>,
    pub keep_topics: bool,
    /// For each topic. With none, consumers replay what the topic holds.
    pub producers: usize,
    /// For each topic. Every subscription receives every record.
    pub subscriptions: usize,
    /// For each subscription, whose partitions they share out.
    pub consumers: usize,
    pub record_bytes: usize,
    pub keys: Keys,
    pub random_share: f64,
    pub payload_file: Option<std::path::PathBuf>,
    pub rate: Rate,
    /// Unacknowledged records that each producer may have, when the rate is `max`.
    pub in_flight: Option<usize>,
    /// Ends the run early, once this many bytes have been sent.
    pub total_bytes: Option<u64>,
    /// Written before the run, for consumers to drain while it lasts.
    pub backlog_bytes: u64,
    pub warmup: Span,
    pub duration: Span,
    /// `None` is adaptive batching.
    pub linger: Option<Span>,
    pub latency_budget: Span,
    pub batch_bytes: usize,
    pub buffer_bytes: usize,
    pub compression: Compression,
    pub fetch_bytes: usize,
    pub passes: Option<u64>,
    /// The records in each transaction, if producers use transactions.
    pub transaction: Option<u64>,
    pub abort_every: Option<u64>,
    #[serde(default)]
    pub isolation: Isolation,
}

impl Workload {
    pub fn is_replay(&self) -> bool {
        self.producers == 0
    }

    pub fn has_consumers(&self) -> bool {
        self.subscriptions > 0 && self.consumers > 0
    }

    /// How many times each record is received.
    pub fn receivers(&self) -> usize {
        if self.has_consumers() {
            self.subscriptions
        } else {
            0
        }
    }

    pub fn backlog_records(&self) -> u64 {
        self.backlog_bytes.div_ceil(self.record_bytes as u64)
    }

    /// The share of `records` that falls to the run's producer at `index`.
    pub fn quota(&self, index: usize, records: u64) -> u64 {
        let all = (self.topics * self.producers) as u64;
        records / all + u64::from((index as u64) < records % all)
    }

    /// Names the batching settings, for tables and legends.
    pub fn batching(&self) -> String {
        match self.linger {
            None => "adaptive".to_owned(),
            Some(linger) => format!("{}, linger {linger}", super::report::size(self.batch_bytes)),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.check_sizes()?;
        self.check_transactions()?;
        ensure!(
            self.topic.is_none() || self.topics == 1,
            "--topic names one topic, so --topics must be 1"
        );
        ensure!(
            self.in_flight.is_none() || self.rate == Rate::Max,
            "--in-flight makes producers wait for acknowledgements, so they cannot keep to a rate: \
             use --rate max"
        );
        if self.is_replay() {
            ensure!(
                self.has_consumers() && self.topic.is_some(),
                "with no producers, the run reads an existing topic: give --topic and a consumer"
            );
            ensure!(
                self.total_bytes.is_none() && self.backlog_bytes == 0,
                "--total and --backlog need producers"
            );
        } else {
            ensure!(self.passes.is_none(), "--passes needs --producers 0");
        }
        if self.backlog_bytes > 0 {
            ensure!(
                self.has_consumers() && matches!(self.rate, Rate::PerSecond(_)),
                "a backlog drains while producers keep to a rate: give a consumer and --rate N"
            );
            ensure!(
                self.total_bytes.is_none(),
                "a run with a backlog lasts until that is drained: leave out --total"
            );
        }
        Ok(())
    }

    fn check_transactions(&self) -> Result<()> {
        ensure!(
            self.transaction.is_none() || (self.rate == Rate::Max && self.in_flight.is_none()),
            "--transaction makes producers wait for each commit: leave out --rate and --in-flight"
        );
        ensure!(
            self.transaction.is_none() || !self.is_replay(),
            "--transaction needs producers"
        );
        if let Some(every) = self.abort_every {
            ensure!(
                self.transaction.is_some(),
                "--abort-every needs --transaction"
            );
            ensure!(
                every >= 2,
                "--abort-every must be at least 2, or nothing is committed"
            );
            ensure!(
                self.isolation == Isolation::ReadCommitted || !self.has_consumers(),
                "consumers would take aborted records for faults: leave out --isolation uncommitted"
            );
        }
        Ok(())
    }

    fn check_sizes(&self) -> Result<()> {
        ensure!(
            (STAMP_BYTES..=RECORD_BYTES_MAX).contains(&self.record_bytes),
            "the record size is {} bytes, and must be from {STAMP_BYTES} bytes (each record \
             carries its due time and sequence) to 64 MiB",
            self.record_bytes
        );
        ensure!(
            (0.0..=1.0).contains(&self.random_share),
            "the random share of a payload is {}, and must be from 0 to 1",
            self.random_share
        );
        let partitions = self.topics.saturating_mul(self.partitions);
        ensure!(
            (1..=PARTITIONS_MAX).contains(&partitions),
            "{} topics of {} partitions: the total must be from 1 to {PARTITIONS_MAX}",
            self.topics,
            self.partitions
        );
        let readers = self.subscriptions.saturating_mul(self.consumers);
        ensure!(
            (readers.saturating_add(self.producers)).saturating_mul(self.topics) <= CLIENTS_MAX,
            "a run can have at most {CLIENTS_MAX} producers and consumers"
        );
        ensure!(
            (partitions * self.producers).saturating_mul(self.subscriptions) <= ORDER_WORDS_MAX,
            "partitions × producers × subscriptions must be at most {ORDER_WORDS_MAX}"
        );
        ensure!(
            self.duration.0 >= Duration::from_millis(100)
                && self.duration.0.saturating_add(self.warmup.0) <= RUN_MAX,
            "the duration is {}, and must be from 100ms to 7 days, warm-up included",
            self.duration
        );
        ensure!(
            self.buffer_bytes >= 2 * self.record_bytes,
            "a producer's buffer must hold two records: raise --buffer"
        );
        ensure!(
            self.batch_bytes > 0 && self.fetch_bytes > 0 && self.total_bytes != Some(0),
            "--batch-size, --fetch-size and --total must be above zero"
        );
        Ok(())
    }
}
