//! A connection's subscriptions, served by a standing fetch that the client need not ask for.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{Either, select};

use super::outbox::Outbox;
use crate::access::Direction;
use crate::broker::{
    Access, Broker, Caller, FetchLimits, Fetched, Isolation, Read, Throttle, on_accepted,
};
use crate::error::Refusal;
use crate::native::{ENTRIES_MAX, Push, Pushed, Reply, Subscription, SubscriptionId};
use crate::record;
use crate::runtime::{Condition, Lease};
use crate::storage::GroupId;

/// What a subscription takes here and in the fetch that serves it.
const SUBSCRIPTION_BYTES: usize = 256;
/// This many come with the connection, so that greedy clients cannot shut modest ones out.
const SUBSCRIPTIONS_FREE: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum TooMany {
    #[error("a connection may have at most {ENTRIES_MAX} subscriptions")]
    ForOneConnection,
    #[error("the broker has no memory left for {0} subscriptions; raise its --memory")]
    ForTheBudget(usize),
}

pub struct Subscriptions {
    /// Where each subscription's next push starts.
    reads: RefCell<BTreeMap<SubscriptionId, (Subscription, Isolation)>>,
    lease: RefCell<Lease>,
    /// Negative after a batch has overdrawn it.
    credit_bytes: Cell<i64>,
    /// Set when `reads` has changed under the fetch in progress.
    is_outdated: Cell<bool>,
    changed: Condition,
}

impl Subscriptions {
    pub fn new(broker: &Broker) -> Self {
        Self {
            reads: RefCell::default(),
            lease: RefCell::new(broker.memory().subscriptions.take(0)),
            credit_bytes: Cell::new(0),
            is_outdated: Cell::new(false),
            changed: Condition::default(),
        }
    }

    pub fn add(&self, subscriptions: &[Subscription], isolation: Isolation) -> Result<(), TooMany> {
        let reads = subscriptions.iter().map(|it| (it.id, (*it, isolation)));
        self.reads.borrow_mut().extend(reads);
        let count = self.reads.borrow().len();
        if count > ENTRIES_MAX {
            Err(TooMany::ForOneConnection)
        } else if !self.lease.borrow().could_resize(charge_bytes(count)) {
            Err(TooMany::ForTheBudget(count))
        } else {
            self.note_change();
            Ok(())
        }
    }

    pub fn remove(&self, ids: &[SubscriptionId]) {
        for id in ids {
            self.reads.borrow_mut().remove(id);
        }
        self.note_change();
    }

    pub fn grant(&self, bytes: u32) {
        self.credit_bytes
            .update(|credit| credit.saturating_add(bytes.into()));
        self.changed.notify();
    }

    fn note_change(&self) {
        self.lease
            .borrow_mut()
            .resize(charge_bytes(self.reads.borrow().len()));
        self.is_outdated.set(true);
        self.changed.notify();
    }

    pub async fn push_all(
        &self,
        broker: &Rc<Broker>,
        caller: &Caller,
        throttle: &Throttle,
        outbox: &Outbox,
    ) -> Infallible {
        // A fetch favours the reads that come first, so that place goes to each in turn.
        let mut first_id = 0;
        loop {
            let can_push = || self.credit_bytes.get() > 0 && !self.reads.borrow().is_empty();
            self.changed.until(can_push).await;
            if !throttle.pause(Direction::Consume).is_zero() {
                throttle.wait(Direction::Consume).await;
                continue;
            }
            self.is_outdated.set(false);
            let (ids, reads) = self.in_turn_from(first_id, &broker.access(caller));
            let limits = FetchLimits {
                min_bytes: 1,
                max_bytes: throttle
                    .fetch_bytes_max()
                    .min(self.credit_bytes.get() as usize),
                max_wait: if reads.iter().all(Result::is_ok) {
                    Duration::MAX
                } else {
                    Duration::ZERO
                },
            };
            let fetch = on_accepted(reads, async |reads| {
                broker.fetch(caller, &reads, limits).await
            });
            let outdated = self.changed.until(|| self.is_outdated.get());
            let Either::Right((results, _)) = select(pin!(outdated), pin!(fetch)).await else {
                continue;
            };
            let batches = results.iter().flatten().flat_map(|it| &it.batches);
            throttle.charge(Direction::Consume, batches.map(Bytes::len).sum());
            let news = ids.into_iter().zip(results);
            let pushes = Vec::from_iter(news.filter_map(|(id, result)| self.advance(id, result)));
            if let Some(first) = pushes.first() {
                first_id = first.id.wrapping_add(1);
                outbox.add(&Reply::Pushes(pushes));
                outbox.sent().await;
            }
        }
    }

    /// Rights are checked on every turn, so that a subscription ends with its right.
    fn in_turn_from(
        &self,
        first_id: SubscriptionId,
        access: &Access,
    ) -> (Vec<SubscriptionId>, Vec<Result<Read, Refusal>>) {
        let reads = self.reads.borrow();
        let mut lists = (
            Vec::with_capacity(reads.len()),
            Vec::with_capacity(reads.len()),
        );
        let in_turn = reads.range(first_id..).chain(reads.range(..first_id));
        lists.extend(in_turn.map(|(&id, &(subscription, isolation))| {
            let read = |target| Read {
                target,
                offset: subscription.offset,
                isolation,
                max_bytes: subscription.push_bytes_max as usize,
            };
            (id, access.target(GroupId(subscription.handle.0)).map(read))
        }));
        lists
    }

    /// Moves a subscription past what was read for it, and returns the push, if there is news.
    fn advance(&self, id: SubscriptionId, result: Result<Fetched, Refusal>) -> Option<Push> {
        let outcome = match result {
            Ok(fetched) => {
                let mut reads = self.reads.borrow_mut();
                let (read, isolation) = reads
                    .get_mut(&id)
                    .filter(|(read, _)| read.offset < fetched.next_offset)?;
                read.offset = fetched.next_offset;
                let batches = record::empty_aborted(fetched.batches, fetched.aborted);
                let bytes: usize = batches.iter().map(Bytes::len).sum();
                self.credit_bytes.update(|credit| credit - bytes as i64);
                Ok(Pushed {
                    next_offset: fetched.next_offset,
                    high_watermark: match isolation {
                        Isolation::ReadUncommitted => fetched.high_watermark,
                        Isolation::ReadCommitted => fetched.last_stable,
                    },
                    batches,
                })
            }
            Err(refusal) => {
                self.remove(&[id]);
                Err(refusal)
            }
        };
        Some(Push { id, outcome })
    }
}

fn charge_bytes(count: usize) -> usize {
    count.saturating_sub(SUBSCRIPTIONS_FREE) * SUBSCRIPTION_BYTES
}
