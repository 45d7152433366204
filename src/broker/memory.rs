//! How a shard's share of `--memory` is divided.
//!
//! Each use has a part of its own, so none can starve another and nothing deadlocks.

use std::cell::Cell;
use std::rc::Rc;

use super::Broker;
use super::partition_room::partitions_max;
use crate::error::{ErrorCode, Refusal};
use crate::runtime::Budget;

/// What a partition keeps for one producer, in a table that has just grown.
const PRODUCER_BYTES: usize = 256;

pub struct Memory {
    /// Requests that have arrived whole. Clients that stall half-way can never hold this.
    pub small_requests: Rc<Budget>,
    /// Requests that are read into memory reserved beforehand.
    pub large_requests: Rc<Budget>,
    /// Replies that are being sent.
    pub replies: Rc<Budget>,
    /// The native protocol's subscriptions, and Kafka's fetch sessions.
    pub subscriptions: Rc<Budget>,
    /// Counts the partitions that requests on this shard are creating, against the limit of all.
    pub(super) new_partitions: Rc<Budget>,
    /// A producer counts once for each partition that remembers it.
    producers: Cell<usize>,
    producers_max: usize,
    warned_of_producers: Cell<bool>,
}

impl Memory {
    pub(super) fn new(shard_bytes: usize, shard_count: usize) -> Self {
        Self {
            small_requests: Budget::new(shard_bytes / 16),
            // More would only queue, and lengthen every wait.
            large_requests: Budget::new((shard_bytes * 3 / 16).min(256 << 20)),
            replies: Budget::new(shard_bytes / 8),
            subscriptions: Budget::new(shard_bytes / 16),
            new_partitions: Budget::new(partitions_max(shard_bytes * shard_count)),
            producers: Cell::new(0),
            producers_max: shard_bytes / 4 / PRODUCER_BYTES,
            warned_of_producers: Cell::new(false),
        }
    }

    /// The part for the journal's batches and the caches.
    pub fn storage_bytes(shard_bytes: usize, has_peers: bool) -> usize {
        shard_bytes / 2 - usize::from(has_peers) * 2 * Self::peer_bytes(shard_bytes)
    }

    /// The part that a pass of compaction may take while it runs.
    pub fn compaction_bytes(shard_bytes: usize) -> usize {
        shard_bytes / 16
    }

    /// The part for frames from other brokers, and again for those to them.
    pub(super) fn peer_bytes(shard_bytes: usize) -> usize {
        shard_bytes / 16
    }

    /// No larger request is read.
    pub fn request_bytes_max(&self) -> usize {
        self.large_requests.limit()
    }

    /// A fetch gets no more than this, short of one larger batch.
    pub fn fetch_bytes_max(&self) -> usize {
        (self.replies.limit() / 4).min(55 << 20)
    }

    /// Counts producers that a partition is about to remember. Forgetting others to make room
    /// could store their retries twice, so the new ones have to wait.
    pub(super) fn admit_producers(&self, count: usize) -> Result<(), Refusal> {
        if count == 0 || self.producers.get() + count <= self.producers_max {
            self.producers.update(|known| known + count);
            return Ok(());
        }
        let cause = "the broker has no memory for another idempotent producer until some have \
                     been silent for ten minutes: reuse producers, or raise its --memory";
        if !self.warned_of_producers.replace(true) {
            tracing::warn!("{cause}");
        }
        // No code says this better that every client retries.
        Err(Refusal::new(ErrorCode::KafkaStorageError, cause))
    }

    pub(super) fn recount_producers(&self, count: usize) {
        self.producers.set(count);
        self.warned_of_producers
            .update(|warned| warned && self.producers_are_many());
    }

    /// Whether silent producers should be forgotten early, before new ones have to be refused.
    pub(super) fn producers_are_many(&self) -> bool {
        self.producers.get() > self.producers_max / 2
    }

    /// Whether some connection is not being read for want of memory.
    pub fn requests_are_waiting(&self) -> bool {
        self.small_requests.is_contended() || self.large_requests.is_contended()
    }

    /// Waits until the replies being sent leave room for another.
    pub async fn reply_room(&self) {
        drop(self.replies.acquire(1).await);
    }
}

impl Broker {
    /// Whether someone is waiting for memory that unsent replies may hold.
    pub fn replies_are_in_the_way(&self) -> bool {
        self.memory.replies.is_contended() || self.store().reads_are_held_up()
    }
}
