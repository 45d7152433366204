//! How senders learn what became of their records: one outcome per batch, shared by its records.

use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;

use crate::client::{Result, lock};
use crate::record::Offset;

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivered {
    pub partition: i32,
    pub offset: Offset,
}

/// A finished batch, as [`ProducerOptions::on_batch`](super::ProducerOptions::on_batch) sees it.
#[derive(Debug)]
pub struct BatchReport<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub record_count: usize,
    /// Before compression.
    pub bytes: usize,
    /// The offset of the first record.
    pub result: &'a Result<Offset>,
}

#[derive(Debug, Default)]
pub(super) struct Outcome {
    base_offset: OnceLock<Result<Offset>>,
    waiting: Mutex<SmallVec<[Waker; 1]>>,
}

impl Outcome {
    pub fn publish(&self, base_offset: Result<Offset>) {
        if self.base_offset.set(base_offset).is_ok() {
            let waiting = std::mem::take(&mut *lock(&self.waiting));
            waiting.into_iter().for_each(Waker::wake);
        }
    }
}

/// The result of one send, to await or to drop. The record is sent either way.
#[derive(Debug)]
pub struct Delivery {
    outcome: Arc<Outcome>,
    partition: i32,
    index_in_batch: u32,
    /// This delivery's place among the outcome's wakers, once it has been polled.
    waker_index: Option<u32>,
}

impl Delivery {
    pub(super) fn new(outcome: Arc<Outcome>, partition: i32, index_in_batch: usize) -> Self {
        Self {
            outcome,
            partition,
            index_in_batch: index_in_batch as u32,
            waker_index: None,
        }
    }

    pub(super) fn index_in_batch(&self) -> usize {
        self.index_in_batch as usize
    }

    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The result, if it is known yet.
    pub fn result(&self) -> Option<Result<Delivered>> {
        let base_offset = self.outcome.base_offset.get()?.clone();
        Some(base_offset.map(|base| Delivered {
            partition: self.partition,
            offset: base + i64::from(self.index_in_batch),
        }))
    }
}

impl Future for Delivery {
    type Output = Result<Delivered>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if this.outcome.base_offset.get().is_none() {
            let mut waiting = lock(&this.outcome.waiting);
            match this
                .waker_index
                .and_then(|index| waiting.get_mut(index as usize))
            {
                Some(waker) => waker.clone_from(cx.waker()),
                None => {
                    this.waker_index = Some(waiting.len() as u32);
                    waiting.push(cx.waker().clone());
                }
            }
        }
        // Looking again after registering closes the race with `publish`.
        this.result().map_or(Poll::Pending, Poll::Ready)
    }
}
