//! A shard's io_uring, which carries all its disk and socket I/O.
//!
//! An operation owns the memory and descriptors that the kernel uses. If its future is dropped
//! early they move into the ring, and are released only when the kernel has finished.

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use io_uring::{EnterFlags, IoUring, cqueue, squeue};
use slab::Slab;

const SUBMISSION_ENTRIES: u32 = 512;
const COMPLETION_ENTRIES: u32 = 4096;

pub struct Ring {
    uring: RefCell<IoUring>,
    slots: RefCell<Slab<Slot>>,
}

#[derive(Default)]
struct Slot {
    outcome: Outcome,
    /// A zero-copy send completes twice. This takes the second result, and holds the bytes.
    on_release: Option<Box<dyn FnOnce(i32)>>,
    /// Takes a successful result that nobody is left to claim.
    discard: Option<fn(i32)>,
    kernel_done: bool,
}

#[derive(Default)]
enum Outcome {
    #[default]
    Unpolled,
    Awaited(Waker),
    Ready(i32),
    Taken,
    Abandoned {
        _resources: Box<dyn Any>,
    },
}

impl Ring {
    /// Completions run only when this thread asks for them, so they never interrupt it.
    pub fn new() -> io::Result<Self> {
        let uring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETION_ENTRIES)
            .build(SUBMISSION_ENTRIES)?;
        Ok(Self {
            uring: RefCell::new(uring),
            slots: RefCell::default(),
        })
    }

    pub fn register<T>(&self, call: impl FnOnce(io_uring::Submitter) -> T) -> T {
        call(self.uring.borrow().submitter())
    }

    /// Queues `entry`, which goes to the kernel with the next `submit` or `turn`.
    ///
    /// # Safety
    /// `resources` must keep alive everything that `entry` refers to, and moving it must not
    /// move that memory.
    pub unsafe fn start<T: 'static>(&self, entry: squeue::Entry, resources: T) -> Operation<'_, T> {
        let key = self.slots.borrow_mut().insert(Slot::default());
        let entry = entry.user_data(key as u64);
        // SAFETY: `Operation` keeps `resources` until the completion, even when dropped.
        while unsafe { self.uring.borrow_mut().submission().push(&entry) }.is_err() {
            self.submit();
        }
        Operation {
            ring: self,
            key,
            resources: Some(resources),
        }
    }

    pub fn submit(&self) {
        self.enter(0, EnterFlags::empty());
    }

    /// Submits what is queued, sleeps until something completes if `sleep`, and wakes the tasks.
    pub fn turn(&self, sleep: bool) {
        self.enter(sleep.into(), EnterFlags::GETEVENTS);
        let (mut uring, mut slots) = (self.uring.borrow_mut(), self.slots.borrow_mut());
        for completion in uring.completion() {
            let key = completion.user_data() as usize;
            let slot = &mut slots[key];
            slot.complete(&completion);
            if slot.kernel_done
                && matches!(slot.outcome, Outcome::Taken | Outcome::Abandoned { .. })
            {
                slots.remove(key);
            }
        }
    }

    fn enter(&self, wait_for: u32, flags: EnterFlags) {
        let mut uring = self.uring.borrow_mut();
        let queued = uring.submission().len() as u32;
        // SAFETY: the call has no argument structure, and the queued entries are valid.
        let entered = unsafe {
            uring
                .submitter()
                .enter::<libc::sigset_t>(queued, wait_for, flags.bits(), None)
        };
        if let Err(error) = entered {
            let passing = matches!(
                error.raw_os_error(),
                Some(libc::EINTR | libc::EAGAIN | libc::EBUSY)
            );
            assert!(passing, "io_uring_enter failed: {error}");
        }
    }
}

/// Closing a ring does not wait for the kernel, so what it may still be using is never released.
impl Drop for Ring {
    fn drop(&mut self) {
        std::mem::forget(self.slots.take());
    }
}

impl Slot {
    fn complete(&mut self, completion: &cqueue::Entry) {
        self.kernel_done = !cqueue::more(completion.flags());
        if cqueue::notif(completion.flags()) {
            if let Some(on_release) = self.on_release.take() {
                on_release(completion.result());
            }
        } else if matches!(self.outcome, Outcome::Abandoned { .. }) {
            self.discard(completion.result());
        } else {
            let before = std::mem::replace(&mut self.outcome, Outcome::Ready(completion.result()));
            if let Outcome::Awaited(waker) = before {
                waker.wake();
            }
        }
    }

    fn discard(&self, result: i32) {
        if let Some(discard) = self.discard
            && result >= 0
        {
            discard(result);
        }
    }
}

/// Yields the kernel's result, and gives the resources back.
pub struct Operation<'a, T: 'static> {
    ring: &'a Ring,
    key: usize,
    resources: Option<T>,
}

impl<T> Operation<'_, T> {
    /// For zero-copy sends: `on_release` is kept until the kernel lets go of the bytes.
    pub fn on_release(self, on_release: impl FnOnce(i32) + 'static) -> Self {
        self.ring.slots.borrow_mut()[self.key].on_release = Some(Box::new(on_release));
        self
    }

    /// For a result that is itself a resource: `discard` gets it if this is dropped early.
    pub fn if_unclaimed(self, discard: fn(i32)) -> Self {
        self.ring.slots.borrow_mut()[self.key].discard = Some(discard);
        self
    }
}

impl<T: Unpin> Future for Operation<'_, T> {
    type Output = (io::Result<usize>, T);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let mut slots = self.ring.slots.borrow_mut();
        let slot = &mut slots[self.key];
        let Outcome::Ready(result) = slot.outcome else {
            slot.outcome = Outcome::Awaited(context.waker().clone());
            return Poll::Pending;
        };
        slot.outcome = Outcome::Taken;
        if slot.kernel_done {
            slots.remove(self.key);
        }
        let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        Poll::Ready((
            result,
            self.resources.take().expect("polled after completion"),
        ))
    }
}

impl<T> Drop for Operation<'_, T> {
    fn drop(&mut self) {
        let Some(resources) = self.resources.take() else {
            return;
        };
        let mut slots = self.ring.slots.borrow_mut();
        if let Outcome::Ready(result) = slots[self.key].outcome {
            slots[self.key].discard(result);
        }
        if slots[self.key].kernel_done {
            slots.remove(self.key);
        } else {
            let _resources = Box::new(resources);
            slots[self.key].outcome = Outcome::Abandoned { _resources };
        }
    }
}
