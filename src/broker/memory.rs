//! How a shard's share of `--memory` is divided.
//!
//! Each use has a part of its own, so none can starve another and nothing deadlocks.

use std::rc::Rc;

use super::Broker;
use crate::runtime::Budget;

pub struct Memory {
    /// Requests that have arrived whole. Clients that stall half-way can never hold this.
    pub small_requests: Rc<Budget>,
    /// Requests that are read into memory reserved beforehand.
    pub large_requests: Rc<Budget>,
    /// Replies that are being sent.
    pub replies: Rc<Budget>,
    /// The native protocol's subscriptions.
    pub subscriptions: Rc<Budget>,
}

impl Memory {
    pub(super) fn new(shard_bytes: usize) -> Self {
        Self {
            small_requests: Budget::new(shard_bytes / 16),
            // More would only queue, and lengthen every wait.
            large_requests: Budget::new((shard_bytes * 3 / 16).min(256 << 20)),
            replies: Budget::new(shard_bytes / 8),
            subscriptions: Budget::new(shard_bytes / 16),
        }
    }

    /// The part for the journal's batches and the caches.
    pub fn storage_bytes(shard_bytes: usize) -> usize {
        shard_bytes / 2
    }

    /// The part that a pass of compaction may take while it runs.
    pub fn compaction_bytes(shard_bytes: usize) -> usize {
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
