//! A shard's time and its one deadline queue. Whoever drives the shard moves it forward.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::future::{Either, select};

/// A deadline, made unique by a serial number.
type Key = (Duration, u64);

#[derive(Default)]
pub struct Clock {
    now: Cell<Duration>,
    unix_ms: Cell<i64>,
    serial: Cell<u64>,
    sleepers: RefCell<BTreeMap<Key, Waker>>,
}

impl Clock {
    /// Monotonic time, as of the start of this turn of the event loop.
    pub fn now(&self) -> Duration {
        self.now.get()
    }

    /// Calendar time, which may jump.
    pub fn unix_ms(&self) -> i64 {
        self.unix_ms.get()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.sleepers.borrow().keys().next().map(|key| key.0)
    }

    pub fn advance(&self, now: Duration, unix_ms: i64) {
        self.now.set(now);
        self.unix_ms.set(unix_ms);
        let mut sleepers = self.sleepers.borrow_mut();
        while let Some(due) = sleepers.first_entry().filter(|first| first.key().0 <= now) {
            due.remove().wake();
        }
    }

    /// Even a sleep of zero lasts until the next turn.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Unpin + '_ {
        let serial = self.serial.replace(self.serial.get() + 1);
        Sleep {
            clock: self,
            key: (self.now().saturating_add(duration), serial),
            queued: false,
        }
    }

    /// Lets pending I/O and the tasks that it wakes go first. Long jobs call this between slices.
    pub async fn next_turn(&self) {
        self.sleep(Duration::ZERO).await;
    }

    /// `None` if `limit` passes first. A future that is ready at once costs no timer.
    pub async fn timeout<F: Future>(&self, limit: Duration, future: F) -> Option<F::Output> {
        match select(pin!(future), self.sleep(limit)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }
}

struct Sleep<'a> {
    clock: &'a Clock,
    key: Key,
    queued: bool,
}

impl Future for Sleep<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        let mut sleepers = self.clock.sleepers.borrow_mut();
        if !self.queued {
            sleepers.insert(self.key, context.waker().clone());
            self.queued = true;
        } else if let Some(waker) = sleepers.get_mut(&self.key) {
            waker.clone_from(context.waker());
        } else {
            return Poll::Ready(());
        }
        Poll::Pending
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        if self.queued {
            self.clock.sleepers.borrow_mut().remove(&self.key);
        }
    }
}
