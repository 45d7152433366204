//! A producer's settings, and the messages that it takes.

use std::sync::Arc;
use std::time::Duration;

use super::{BatchReport, Murmur2, Partitioner};
use crate::client::{Result, require};
use crate::record::{Compression, RecordHeader};

/// When a batch that is not yet full is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// At once if the connection is idle. Under load, records gather until an acknowledgement
    /// makes room, but are never held back for longer than the budget.
    Adaptive { latency_budget: Duration },
    /// Once its first record has waited this long, as with Kafka's `linger.ms`.
    Fixed { linger: Duration },
}

impl Default for Batching {
    fn default() -> Self {
        let latency_budget = Duration::from_millis(5);
        Self::Adaptive { latency_budget }
    }
}

pub type OnBatch = Arc<dyn Fn(&BatchReport<'_>) + Send + Sync>;

#[derive(Clone)]
pub struct ProducerOptions {
    pub batching: Batching,
    /// Before compression. The topic's `max.message.bytes` applies if it is lower. A record that
    /// is larger travels alone.
    pub batch_bytes_max: usize,
    pub batch_records_max: usize,
    /// A request takes at least one batch, and at most one for each partition.
    pub request_bytes_max: usize,
    /// For each connection. A partition never has more than five batches in flight.
    pub requests_in_flight_max: usize,
    /// The memory for records that are not yet acknowledged.
    pub buffer_bytes_max: usize,
    pub compression: Compression,
    /// Without idempotence a retry may write a batch twice, and keeping order allows a partition
    /// only one batch in flight.
    pub idempotent: bool,
    /// A batch that is older than this is not retried.
    pub delivery_timeout: Duration,
    /// Asks the broker to create topics that do not exist. It may decline.
    pub create_topics: bool,
    pub partitioner: Arc<dyn Partitioner>,
    /// Called for each finished batch, in order within a partition, on one of the producer's tasks
    /// and before the batch's deliveries resolve. It may send, and must not block.
    pub on_batch: Option<OnBatch>,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            batching: Batching::default(),
            batch_bytes_max: 1_000_000,
            batch_records_max: usize::MAX,
            request_bytes_max: 4 << 20,
            requests_in_flight_max: 5,
            buffer_bytes_max: 32 << 20,
            compression: Compression::None,
            idempotent: true,
            delivery_timeout: Duration::from_secs(120),
            create_topics: false,
            partitioner: Arc::new(Murmur2),
            on_batch: None,
        }
    }
}

impl ProducerOptions {
    pub(super) fn validate(&self) -> Result<()> {
        let (Batching::Adaptive {
            latency_budget: wait,
        }
        | Batching::Fixed { linger: wait }) = self.batching;
        require(
            wait < self.delivery_timeout,
            "the linger or latency budget must be below delivery_timeout",
        )?;
        require(
            self.batch_records_max > 0,
            "batch_records_max must be at least 1",
        )?;
        require(
            self.requests_in_flight_max > 0,
            "requests_in_flight_max must be at least 1",
        )?;
        require(
            self.batch_bytes_max.max(self.request_bytes_max) <= 256 << 20,
            "batch_bytes_max and request_bytes_max must be at most 256 MiB",
        )
    }
}

/// A record to send. It is copied straight into its batch, so it can borrow from anywhere.
#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone, which deletes the key from a compacted topic.
    pub value: Option<&'a [u8]>,
    pub headers: &'a [RecordHeader<'a>],
    /// Milliseconds since 1970. `None` reads the clock.
    pub timestamp: Option<i64>,
    /// `None` leaves the choice to the partitioner.
    pub partition: Option<i32>,
}

impl<'a> Message<'a> {
    pub fn new(value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            value: Some(value.as_ref()),
            ..Self::default()
        }
    }

    pub fn with_key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let key = Some(key.as_ref());
        Self { key, ..self }
    }

    pub(super) fn payload_bytes(&self) -> usize {
        let headers = self
            .headers
            .iter()
            .flat_map(|header| [Some(header.name), header.value]);
        headers
            .chain([self.key, self.value])
            .flatten()
            .map(<[u8]>::len)
            .sum()
    }
}
