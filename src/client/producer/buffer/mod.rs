//! All of a producer's unfinished records, and which connection each partition waits for.
//!
//! This is the state behind the producer's one lock. It does no I/O.

mod admit;
mod dispatch;
mod repair;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

pub use self::dispatch::Turn;
use super::batch::Finished;
use super::pacer::Backlog;
use super::queue::{Identity, Queue};
use super::{Delivery, ProducerOptions};
use crate::client::Error;
use crate::client::route::Endpoint;
use crate::client::transport::Slot;

pub type LaneId = usize;

pub struct Buffer {
    options: ProducerOptions,
    topics: Vec<Topic>,
    lanes: Vec<Lane>,
    /// The newest identity that any partition has. `None` without idempotence.
    identity: Option<Identity>,
    /// Never above `buffer_bytes_max`, and zero exactly when no batch is unfinished.
    used_bytes: usize,
    /// A send was refused for lack of memory, and none has been freed since.
    blocked: bool,
    /// The first failure since the last flush.
    failure: Option<Error>,
    /// The supervisor has work that it has not been told of.
    needs_attention: bool,
    /// Every handle has been dropped, so the tasks end when the buffer is empty.
    closed: bool,
    stopped: bool,
    /// A transactional producer takes no records now.
    is_between_transactions: bool,
    /// A batch has been opened since the last transaction began.
    has_transaction_records: bool,
}

struct Topic {
    name: Arc<str>,
    partitions: Vec<Partition>,
    /// The partition that is collecting the records that may go anywhere.
    sticky: usize,
    message_bytes_max: usize,
    /// The size of the last batch sent: the best guess at the next one's.
    batch_bytes_hint: usize,
}

struct Partition {
    queue: Queue,
    /// Meaningless while the queue is stalled.
    lane: LaneId,
    /// The lane whose `ready` list has this partition. Entries in other lanes' lists are stale.
    listed_in: Option<LaneId>,
}

/// What a connection's task shares with senders.
struct Lane {
    endpoint: Endpoint,
    status: LaneStatus,
    request_bytes_max: usize,
    /// Partitions with a batch to send, longest waiting first.
    ready: VecDeque<Slot>,
    backlog: Option<Backlog>,
    /// When the task means to send the backlog. Senders wake it then, sooner than its timer could.
    due: Option<Instant>,
    waker: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LaneStatus {
    Unused,
    Wanted,
    Running,
}

/// Who must be woken after the lock is released.
pub struct Wakeups {
    pub senders: bool,
    pub supervisor: bool,
}

impl Lane {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Buffer {
    pub fn new(options: ProducerOptions, identity: Option<Identity>) -> Self {
        Self {
            options,
            topics: Vec::new(),
            lanes: Vec::new(),
            identity,
            used_bytes: 0,
            blocked: false,
            failure: None,
            needs_attention: false,
            closed: false,
            stopped: false,
            is_between_transactions: identity.is_some_and(|it| it.is_transactional),
            has_transaction_records: false,
        }
    }

    pub fn partition_count(&self, topic: usize) -> i32 {
        self.topics[topic].partitions.len() as i32
    }

    fn partition(&mut self, slot: Slot) -> &mut Partition {
        &mut self.topics[slot.topic].partitions[slot.partition]
    }

    fn slots(&self) -> Vec<Slot> {
        let topics = self.topics.iter().enumerate();
        let slots = topics.flat_map(|(topic, entry)| {
            (0..entry.partitions.len()).map(move |partition| Slot { topic, partition })
        });
        slots.collect()
    }

    /// Frees the memory of batches that have just finished.
    pub fn release(&mut self, finished: &[Finished]) -> Wakeups {
        for batch in finished {
            self.used_bytes -= batch.charged_bytes;
            if let (Err(error), None) = (&batch.result, &self.failure) {
                self.failure = Some(error.clone());
            }
        }
        if self.is_done() {
            self.lanes.iter_mut().for_each(Lane::wake);
        }
        Wakeups {
            senders: !finished.is_empty() && std::mem::take(&mut self.blocked),
            supervisor: std::mem::take(&mut self.needs_attention) || self.is_done(),
        }
    }

    /// Makes every batch urgent. The deliveries resolve when all of those batches have.
    pub fn flush(&mut self) -> Vec<Delivery> {
        let now = Instant::now();
        let deliveries = self.slots().into_iter().filter_map(|slot| {
            self.partition(slot).queue.close();
            self.offer(slot, now);
            self.partition(slot).queue.last_delivery()
        });
        deliveries.collect()
    }

    /// Takes records for a transaction. The last one's must all have their results.
    pub fn begin_transaction(&mut self, identity: Identity) {
        self.identity = Some(identity);
        (self.is_between_transactions, self.has_transaction_records) = (false, false);
        let partitions = self.topics.iter_mut().flat_map(|it| &mut it.partitions);
        partitions.for_each(|partition| partition.queue.renew(identity));
    }

    /// Opens no more batches. A flush then closes those that are open.
    pub fn seal_transaction(&mut self) {
        self.is_between_transactions = true;
    }

    pub fn has_transaction_records(&self) -> bool {
        self.has_transaction_records
    }

    pub fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }

    pub fn close(&mut self) {
        self.closed = true;
        self.flush();
        self.lanes.iter_mut().for_each(Lane::wake);
    }

    /// Fails whatever is left, and refuses more.
    pub fn stop(&mut self, finished: &mut Vec<Finished>) {
        (self.closed, self.stopped) = (true, true);
        for slot in self.slots() {
            self.partition(slot).queue.abandon(finished);
        }
    }

    pub fn is_done(&self) -> bool {
        self.closed && self.used_bytes == 0
    }
}
