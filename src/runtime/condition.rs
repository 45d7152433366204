//! A condition variable for the tasks of one shard.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

#[derive(Default)]
pub struct Condition {
    waiters: RefCell<Vec<Waker>>,
}

impl Condition {
    /// Waits until `ready` holds, trying it again after each `notify`.
    pub async fn until(&self, mut ready: impl FnMut() -> bool) {
        self.until_some(|| ready().then_some(())).await;
    }

    /// Waits until `attempt` yields a value, trying it again after each `notify`.
    pub async fn until_some<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        poll_fn(|context| {
            if let Some(value) = attempt() {
                return Poll::Ready(value);
            }
            let (mut waiters, waker) = (self.waiters.borrow_mut(), context.waker());
            if !waiters.last().is_some_and(|last| last.will_wake(waker)) {
                waiters.push(waker.clone());
            }
            Poll::Pending
        })
        .await
    }

    pub fn notify(&self) {
        self.waiters.borrow_mut().drain(..).for_each(Waker::wake);
    }
}
