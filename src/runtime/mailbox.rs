//! The only way into a shard from another thread: a queue of jobs and a doorbell.
//!
//! The queue has no bound of its own. Every job stands for a request whose memory is leased.

use std::cell::OnceCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use futures::task::AtomicWaker;
use rustix::event::{EventfdFlags, eventfd};

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static HOME: OnceCell<Mailbox> = const { OnceCell::new() };
}

#[derive(Clone)]
pub struct Mailbox(Arc<Door>);

struct Door {
    jobs: mpsc::Sender<Job>,
    bell: OwnedFd,
    /// Only a sleeping shard needs the bell, so busy shards exchange work without system calls.
    asleep: AtomicBool,
}

/// The owning shard's end of a [`Mailbox`].
pub struct Inbox {
    jobs: mpsc::Receiver<Job>,
    mailbox: Mailbox,
}

pub fn mailbox() -> io::Result<(Mailbox, Inbox)> {
    let (sender, jobs) = mpsc::channel();
    let mailbox = Mailbox(Arc::new(Door {
        jobs: sender,
        bell: eventfd(0, EventfdFlags::CLOEXEC)?,
        asleep: AtomicBool::new(false),
    }));
    Ok((mailbox.clone(), Inbox { jobs, mailbox }))
}

impl Mailbox {
    /// Runs `job` on the shard, after every job that this thread posted before.
    pub fn post(&self, job: impl FnOnce() + Send + 'static) {
        // Shards live as long as the process, so the queue is never closed.
        let _ = self.0.jobs.send(Box::new(job));
        fence(SeqCst);
        if self.0.asleep.load(SeqCst) && self.0.asleep.swap(false, SeqCst) {
            rustix::io::write(&self.0.bell, &1u64.to_ne_bytes()).expect("eventfd overflow");
        }
    }

    fn is_home(&self) -> bool {
        HOME.with(|home| home.get().is_some_and(|home| Arc::ptr_eq(&home.0, &self.0)))
    }
}

impl Inbox {
    pub(super) fn adopt_thread(&self) {
        HOME.with(|home| home.get_or_init(|| self.mailbox.clone()).clone());
    }

    pub(super) fn bell(&self) -> &OwnedFd {
        &self.mailbox.0.bell
    }

    /// Whether there were any.
    pub(super) fn run_jobs(&self) -> bool {
        self.jobs.try_iter().map(|job| job()).count() > 0
    }

    /// After `set_asleep(true)`, a job is either seen by `run_jobs` or rings the bell.
    pub(super) fn set_asleep(&self, asleep: bool) {
        self.mailbox.0.asleep.store(asleep, SeqCst);
        fence(SeqCst);
    }
}

/// Awaits a future that another thread may wake. A shard sleeps in its own ring, where the
/// executor's wakers cannot reach it, so the wake-up goes through its mailbox.
pub async fn from_any_shard<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|context| {
        let relay = Waker::from(Arc::new(Relay {
            task: context.waker().clone(),
            home: HOME.with(|home| home.get().expect("not on a shard").clone()),
        }));
        future.as_mut().poll(&mut Context::from_waker(&relay))
    })
    .await
}

/// Keeps a task's waker from being used or dropped on another thread.
struct Relay {
    task: Waker,
    home: Mailbox,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        if self.home.is_home() {
            self.task.wake_by_ref();
        } else {
            self.home.clone().post(move || self.task.wake_by_ref());
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if !self.home.is_home() {
            let task = std::mem::replace(&mut self.task, Waker::noop().clone());
            self.home.post(move || drop(task));
        }
    }
}

/// A flag that any shard may raise, and one task waits for.
#[derive(Debug, Default)]
pub struct Signal {
    raised: AtomicBool,
    waiter: AtomicWaker,
}

impl Signal {
    pub fn raise(&self) {
        if !self.raised.swap(true, SeqCst) {
            self.waiter.wake();
        }
    }

    /// Waits for the flag, and lowers it again.
    pub async fn wait(&self) {
        from_any_shard(poll_fn(|context| {
            self.waiter.register(context.waker());
            match self.raised.swap(false, SeqCst) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        }))
        .await;
    }
}
