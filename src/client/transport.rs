//! What producers and consumers need from a connection, whichever protocol it speaks.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::failover::SUSPICIOUS_SILENCE;
use super::retry::within;
use super::route::Endpoint;
use super::{Client, ConsumerOptions, Result, TopicPartition, kafka, native};
use crate::native::{ENTRIES_MAX, Handle};
use crate::record::{self, Offset};

/// A partition's place in a producer's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub topic: usize,
    pub partition: usize,
}

/// A batch in a produce request.
pub struct Parcel {
    pub name: TopicPartition,
    pub slot: Slot,
    pub handle: Handle,
    pub serial: u64,
    pub batch: Bytes,
    pub answer: Option<Result<Offset>>,
}

/// A produce request that awaits its answer. It has at most one parcel for each partition.
pub struct Flight {
    pub parcels: Vec<Parcel>,
    pub sent_at: Instant,
    /// Set by a connection whose answers can come in any order.
    pub id: u32,
    /// For how long the answer said that the broker would read no more, because of a quota.
    pub pause: Duration,
}

impl Flight {
    pub const PARCELS_MAX: usize = ENTRIES_MAX;

    pub fn new(parcels: Vec<Parcel>, sent_at: Instant) -> Self {
        Self {
            parcels,
            sent_at,
            id: 0,
            pause: Duration::ZERO,
        }
    }
}

/// A connection that takes batches.
pub enum Sink {
    Kafka(Box<kafka::Produces>),
    Native(Box<native::Appends>),
}

impl Sink {
    pub async fn open(
        client: &Client,
        endpoint: &Endpoint,
        transactional_id: Option<&str>,
    ) -> Result<Self> {
        let (Endpoint { address, shard }, options) = (endpoint, client.options());
        within(options.request_timeout, address, async {
            Ok(match shard {
                None => Self::Kafka(Box::new(
                    kafka::Produces::open(address, options, transactional_id).await?,
                )),
                Some(_) => Self::Native(Box::new(native::Appends::new(
                    native::Connection::open(address, *shard, options).await?,
                    transactional_id,
                ))),
            })
        })
        .await
    }

    /// The broker's own limit on the batches in a request, where it tells us.
    pub fn request_bytes_max(&self) -> usize {
        match self {
            Self::Kafka(_) => usize::MAX,
            Self::Native(sink) => sink.request_bytes_max(),
        }
    }

    /// Queues a request. The next poll writes it.
    pub fn send(&mut self, flight: &mut Flight) -> Result<()> {
        match self {
            Self::Kafka(sink) => sink.send(flight)?,
            Self::Native(sink) => sink.send(flight),
        }
        Ok(())
    }

    /// Removes from `flights` one that has been answered, with its parcels' answers filled in.
    pub fn poll_landed(
        &mut self,
        cx: &mut Context<'_>,
        flights: &mut VecDeque<Flight>,
    ) -> Poll<Result<Flight>> {
        match self {
            Self::Kafka(sink) => sink.poll_landed(cx, flights),
            Self::Native(sink) => sink.poll_landed(cx, flights),
        }
    }
}

/// How far a connection has read in a partition.
#[derive(Clone, Debug)]
pub struct Cursor {
    pub name: TopicPartition,
    /// The partition's place in its consumer's tables.
    pub index: usize,
    pub handle: Handle,
    pub offset: Offset,
    /// The offset is not in the log, and must be reset before reading goes on.
    pub out_of_range: bool,
}

/// Whole batches from one partition.
pub struct Chunk {
    pub index: usize,
    /// Records before this offset were not asked for.
    pub from: Offset,
    pub batches: Bytes,
    pub high_watermark: Offset,
}

impl Cursor {
    /// Moves past the whole batches in `batches`. Kafka may cut the last one short.
    pub fn advance(&mut self, mut batches: Bytes, high_watermark: Offset) -> Option<Chunk> {
        let (from, mut whole_bytes) = (self.offset, 0);
        for (header, _) in record::batches(&batches) {
            whole_bytes += header.size();
            self.offset = self.offset.max(header.end_offset());
        }
        batches.truncate(whole_bytes);
        (whole_bytes > 0).then_some(Chunk {
            index: self.index,
            from,
            batches,
            high_watermark,
        })
    }
}

/// A connection that yields batches.
pub enum Source {
    Kafka(Box<kafka::Fetches>),
    Native(Box<native::Subscriptions>),
}

impl Source {
    pub const CURSORS_MAX: usize = ENTRIES_MAX;

    pub async fn open(
        client: &Client,
        endpoint: &Endpoint,
        cursors: &[Cursor],
        options: &ConsumerOptions,
    ) -> Result<Self> {
        let (Endpoint { address, shard }, limit) = (endpoint, client.options().request_timeout);
        within(limit, address, async {
            Ok(match shard {
                None => Self::Kafka(Box::new(
                    kafka::Fetches::open(address, client.options(), options).await?,
                )),
                Some(_) => {
                    let connection =
                        native::Connection::open(address, *shard, client.options()).await?;
                    Self::Native(Box::new(native::Subscriptions::new(
                        connection,
                        cursors,
                        options,
                        limit.min(SUSPICIOUS_SILENCE) / 2,
                    )))
                }
            })
        })
        .await
    }

    /// Waits under the request timeout, adds what came to `chunks`, and moves the cursors past it, even
    /// when it fails. `cursors` must be the same each time, and sorted by name.
    pub async fn read(&mut self, cursors: &mut [Cursor], chunks: &mut Vec<Chunk>) -> Result<()> {
        match self {
            Self::Kafka(source) => source.read(cursors, chunks).await,
            Self::Native(source) => source.read(cursors, chunks).await,
        }
    }
}
