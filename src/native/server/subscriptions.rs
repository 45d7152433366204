//! A connection's subscriptions, served by a standing fetch that the client need not ask for.

use std::cell::{Cell, RefCell};

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{Either, select};

use indexmap::IndexMap;

use super::outbox::Outbox;
use crate::access::Direction;
use crate::broker::{
    Access, Broker, Caller, FetchLimits, Fetched, Isolation, Read, Throttle, Vigil,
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
    reads: RefCell<IndexMap<SubscriptionId, (Subscription, Isolation)>>,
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
            self.reads.borrow_mut().swap_remove(id);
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
        let mut vigil = Vigil::default();
        loop {
            let can_push = || self.credit_bytes.get() > 0 && !self.reads.borrow().is_empty();
            self.changed.until(can_push).await;
            if !throttle.pause(Direction::Consume).is_zero() {
                throttle.wait(Direction::Consume).await;
                continue;
            }
            if self.is_outdated.take() {
                vigil.stir_all();
            }
            let limits = FetchLimits {
                min_bytes: 1,
                max_bytes: throttle
                    .fetch_bytes_max()
                    .min(self.credit_bytes.get() as usize),
                max_wait: Duration::MAX,
            };
            let count = self.reads.borrow().len();
            let read_at = |access: &Access, slot| self.read_at(access, slot);
            let fetch = broker.fetch(caller, Some(&mut vigil), count, read_at, limits, pending());
            let outdated = self.changed.until(|| self.is_outdated.get());
            let Either::Right((results, _)) = select(pin!(outdated), pin!(fetch)).await else {
                continue;
            };
            let batches = results
                .iter()
                .flat_map(|it| &it.1)
                .flat_map(|it| &it.batches);
            throttle.charge(Direction::Consume, batches.map(Bytes::len).sum());
            let id_at = |slot| *self.reads.borrow().get_index(slot).expect("unchanged").0;
            let news = Vec::from_iter(results.into_iter().map(|it| (id_at(it.0), it.1)));
            let pushes = news.into_iter().filter_map(|(id, it)| self.advance(id, it));
            let pushes = Vec::from_iter(pushes);
            if !pushes.is_empty() {
                outbox.add(&Reply::Pushes(pushes));
                outbox.sent().await;
            }
        }
    }

    /// A fetch is dropped, before it is polled again, once the subscriptions have changed.
    fn read_at(&self, access: &Access, slot: usize) -> Result<Read, Refusal> {
        let (subscription, isolation) = self.reads.borrow()[slot];
        Ok(Read {
            target: access.target(GroupId(subscription.handle.0))?,
            offset: subscription.offset,
            isolation,
            max_bytes: subscription.push_bytes_max as usize,
        })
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
