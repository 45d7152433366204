//! Accounting for bounded resources.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

/// A limit that the tasks of one shard wait on.
///
/// Whoever fits goes first, so a large claim never holds up the small ones behind it. Among
/// those that fit, the oldest and the newest take turns, so neither starves.
pub struct Budget {
    limit: usize,
    used: Cell<usize>,
    /// By order of arrival. A waker is taken when it is woken.
    waiting: RefCell<BTreeMap<u64, Option<Waker>>>,
    arrivals: Cell<u64>,
    favours_oldest: Cell<bool>,
}

impl Budget {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self {
            limit,
            used: Cell::new(0),
            waiting: RefCell::default(),
            arrivals: Cell::new(0),
            favours_oldest: Cell::new(true),
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    pub fn available(&self) -> usize {
        self.limit.saturating_sub(self.used())
    }

    /// Whether some task is waiting for room.
    pub fn is_contended(&self) -> bool {
        !self.waiting.borrow().is_empty()
    }

    /// Waits for room. A claim above the limit waits until it has the budget to itself.
    pub async fn acquire(self: &Rc<Self>, amount: usize) -> Lease {
        self.until(|| amount.min(self.limit) <= self.available())
            .await;
        self.take(amount)
    }

    async fn until(&self, has_room: impl Fn() -> bool) {
        if has_room() {
            return;
        }
        let place = Waiting(self, self.arrivals.replace(self.arrivals.get() + 1));
        poll_fn(|context| {
            if has_room() {
                self.favours_oldest.update(|favours| !favours);
                return Poll::Ready(());
            }
            let waker = Some(context.waker().clone());
            self.waiting.borrow_mut().insert(place.1, waker);
            Poll::Pending
        })
        .await;
    }

    fn wake_waiters(&self) {
        let mut waiting = self.waiting.borrow_mut();
        let wakers = waiting.values_mut().filter_map(Option::take);
        match self.favours_oldest.get() {
            true => wakers.for_each(Waker::wake),
            false => wakers.rev().for_each(Waker::wake),
        }
    }

    /// Accounts for something that exists already, past the limit if need be.
    pub fn take(self: &Rc<Self>, amount: usize) -> Lease {
        self.used.set(self.used() + amount);
        let budget = self.clone();
        Lease { budget, amount }
    }
}

struct Waiting<'a>(&'a Budget, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.borrow_mut().remove(&self.1);
    }
}

/// A share of a [`Budget`], returned when dropped.
pub struct Lease {
    budget: Rc<Budget>,
    amount: usize,
}

impl Lease {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Whether some task is waiting for room in this share's budget.
    pub fn is_contended(&self) -> bool {
        self.budget.is_contended()
    }

    /// Whether the budget has room for this share to be `amount`.
    pub fn could_resize(&self, amount: usize) -> bool {
        amount <= self.amount + self.budget.available()
    }

    /// Waits while other shares have grown past the limit.
    pub async fn settled(&self) {
        let budget = &self.budget;
        budget
            .until(|| budget.used() <= budget.limit.max(self.amount))
            .await;
    }

    /// Changes the share at once, past the limit if need be.
    pub fn resize(&mut self, amount: usize) {
        let before = std::mem::replace(&mut self.amount, amount);
        self.budget.used.update(|used| used - before + amount);
        if amount < before {
            self.budget.wake_waiters();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// Counts the bytes of buffers that any shard may be the last to drop.
#[derive(Clone, Default)]
pub struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.fetch_add(bytes, Relaxed);
        let meter = self.clone();
        Charge { meter, bytes }
    }
}

/// Bytes on a [`Meter`], taken off when dropped.
pub struct Charge {
    meter: Meter,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.0.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::LocalPool;
    use futures::task::LocalSpawnExt;

    use super::*;

    #[test]
    fn steady_arrivals_starve_no_waiter() {
        let (budget, mut pool) = (Budget::new(1), LocalPool::new());
        let (held, served) = (Rc::new(Cell::new(None)), Rc::new(RefCell::new(Vec::new())));
        for number in 0..16 {
            let (budget, holder, served) = (budget.clone(), held.clone(), served.clone());
            let claim = async move {
                holder.set(Some(budget.acquire(1).await));
                served.borrow_mut().push(number);
            };
            pool.spawner().spawn_local(claim).unwrap();
            pool.run_until_stalled();
            if number >= 8 {
                drop(held.take());
                pool.run_until_stalled();
            }
        }
        assert_eq!(*served.borrow(), [0, 1, 9, 2, 11, 3, 13, 4, 15]);
    }
}
