//! Reads the OpenMessaging Benchmark's workload files.
//!
//! Settings that the format has no key for go in a `leat:` section, under their flags' names.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

use super::options::Options;
use super::values::{Keys, Rate, Span};

const GIB: f64 = (1 << 30) as f64;
const ROUND_ROBIN_KEYS: NonZeroU64 = NonZeroU64::new(10_000).unwrap();

/// Unknown keys are refused, since a misspelt one would measure something else without a word.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a mapping of workload settings, such as `messageSize: 1024`")]
struct File {
    name: Option<String>,
    topics: Option<usize>,
    partitions_per_topic: Option<usize>,
    key_distributor: Option<KeyDistributor>,
    message_size: Option<u64>,
    #[serde(default)]
    use_randomized_payloads: bool,
    random_bytes_ratio: Option<f64>,
    /// Payloads are drawn afresh wherever a compressor could find one twice.
    #[serde(rename = "randomizedPayloadPoolSize")]
    _pool_size: Option<u64>,
    payload_file: Option<PathBuf>,
    subscriptions_per_topic: Option<usize>,
    consumer_per_subscription: Option<usize>,
    producers_per_topic: Option<usize>,
    producer_rate: Option<u64>,
    #[serde(rename = "consumerBacklogSizeGB")]
    consumer_backlog_size_gb: Option<f64>,
    backlog_drain_ratio: Option<f64>,
    test_duration_minutes: Option<f64>,
    warmup_duration_minutes: Option<f64>,
    leat: Option<Options>,
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum KeyDistributor {
    NoKey,
    KeyRoundRobin,
    RandomNano,
}

pub fn parse(text: &str) -> Result<Options> {
    let text = text.trim_start_matches('\u{feff}');
    let file: Option<File> = serde_norway::from_str(text).map_err(|error| explain(error, text))?;
    let file = file.context("it holds no settings")?;
    ensure!(
        file.backlog_drain_ratio.is_none_or(|ratio| ratio == 1.0),
        "backlogDrainRatio must be 1: every record is checked, so the whole backlog is drained"
    );
    ensure!(
        file.consumer_backlog_size_gb.is_none_or(|size| size >= 0.0),
        "consumerBacklogSizeGB must not be negative"
    );
    let minutes = |key: &str, minutes: Option<f64>| {
        let span = minutes.map(|minutes| Duration::try_from_secs_f64(minutes * 60.0).map(Span));
        span.transpose()
            .with_context(|| format!("{key} must be a number of minutes"))
    };
    let rate = file.producer_rate.map(|rate| match rate {
        0 => Ok(Rate::Search),
        rate => rate.to_string().parse().map_err(anyhow::Error::msg),
    });
    let randomized = file.use_randomized_payloads;
    let standard = Options {
        name: file.name,
        topics: file.topics,
        partitions: file.partitions_per_topic,
        keys: file.key_distributor.map(|distributor| match distributor {
            KeyDistributor::NoKey => Keys::None,
            KeyDistributor::KeyRoundRobin => Keys::Cycle(ROUND_ROBIN_KEYS),
            KeyDistributor::RandomNano => Keys::Random,
        }),
        record_size: file.message_size.map(ByteSize),
        random_share: randomized.then(|| file.random_bytes_ratio.unwrap_or(0.0)),
        payload_file: file.payload_file.filter(|_| !randomized),
        subscriptions: file.subscriptions_per_topic,
        consumers: file.consumer_per_subscription,
        producers: file.producers_per_topic,
        rate: rate.transpose().context("producerRate")?,
        backlog: (file.consumer_backlog_size_gb).map(|size| ByteSize((size * GIB) as u64)),
        duration: minutes("testDurationMinutes", file.test_duration_minutes)?,
        warmup: minutes("warmupDurationMinutes", file.warmup_duration_minutes)?,
        ..Options::default()
    };
    Ok(file.leat.unwrap_or_default().over(standard))
}

/// The parser does not name a tab as the cause, and an editor does not show it.
fn explain(error: serde_norway::Error, text: &str) -> anyhow::Error {
    let line = (error.location()).and_then(|at| text.lines().nth(at.line().checked_sub(1)?));
    match line.is_some_and(|line| line.trim_start_matches(' ').starts_with('\t')) {
        true => anyhow!("{error}: indent with spaces, not tabs"),
        false => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\
name: two topics
topics: 2
partitionsPerTopic: 100
keyDistributor: RANDOM_NANO
messageSize: 512
useRandomizedPayloads: true
randomBytesRatio: 0.5
randomizedPayloadPoolSize: 1000
payloadFile: unused.data
subscriptionsPerTopic: 3
consumerPerSubscription: 4
producersPerTopic: 5
producerRate: 200000
consumerBacklogSizeGB: 2
testDurationMinutes: 5
leat:
  linger: 1ms
  keys: 7
  batch-size: 16KiB
";

    #[test]
    fn every_key_reaches_the_workload_however_the_file_was_saved() {
        for text in [
            FILE.to_owned(),
            format!("\u{feff}{}", FILE.replace('\n', "\r\n")),
        ] {
            let got = parse(&text).unwrap().resolve().unwrap();
            assert_eq!(
                (&*got.name, got.topics, got.partitions),
                ("two topics", 2, 100)
            );
            assert_eq!((got.producers, got.subscriptions, got.consumers), (5, 3, 4));
            assert_eq!(
                (got.record_bytes, got.random_share, got.payload_file),
                (512, 0.5, None)
            );
            assert_eq!(
                (got.rate.per_second(), got.backlog_bytes),
                (Some(200_000), 2 << 30)
            );
            assert_eq!(got.duration, Span::seconds(300));
            assert_eq!(
                (got.keys.to_string(), got.batch_bytes),
                ("7".to_owned(), 16_384)
            );
            assert_eq!(got.linger, Some(Span(Duration::from_millis(1))));
        }
    }

    #[test]
    fn a_rate_of_zero_asks_for_a_search() {
        assert_eq!(parse("producerRate: 0").unwrap().rate, Some(Rate::Search));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("# nothing", "no settings"),
            ("messagesize: 100", "unknown field `messagesize`"),
            ("topics: 1\nmessageSize: big", "line 2"),
            ("testDurationMinutes: -1", "testDurationMinutes"),
            ("leat:\n  linger: 5", "no length of time"),
            ("leat:\n\tlinger: 5ms", "indent with spaces"),
            ("leat:\r\n  keys: 7\r\n\tlinger: 5ms", "indent with spaces"),
            ("backlogDrainRatio: 0.9", "must be 1"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
