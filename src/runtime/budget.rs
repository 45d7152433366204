//! Accounting for bounded resources.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Condition;

/// A limit that the tasks of one shard wait on.
///
/// Whoever fits goes first, so a large claim never holds up the small ones behind it. Among
/// those that fit, the oldest and the newest take turns, so neither starves.
pub struct Budget {
    limit: usize,
    used: Cell<usize>,
    waiting: Cell<usize>,
    released: Condition,
}

impl Budget {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self {
            limit,
            used: Cell::new(0),
            waiting: Cell::new(0),
            released: Condition::default(),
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
        self.waiting.get() > 0
    }

    /// Waits for room. A claim above the limit waits until it has the budget to itself.
    pub async fn acquire(self: &Rc<Self>, amount: usize) -> Lease {
        self.until(|| amount.min(self.limit) <= self.available())
            .await;
        self.take(amount)
    }

    async fn until(&self, has_room: impl Fn() -> bool) {
        if !has_room() {
            let _counted = Waiting::new(self);
            self.released.until(has_room).await;
        }
    }

    /// Accounts for something that exists already, past the limit if need be.
    pub fn take(self: &Rc<Self>, amount: usize) -> Lease {
        self.used.set(self.used() + amount);
        let budget = self.clone();
        Lease { budget, amount }
    }
}

struct Waiting<'a>(&'a Budget);

impl<'a> Waiting<'a> {
    fn new(budget: &'a Budget) -> Self {
        budget.waiting.update(|count| count + 1);
        Self(budget)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.update(|count| count - 1);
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
            self.budget.released.notify_in_reverse();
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
