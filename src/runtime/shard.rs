//! A shard: a pinned thread whose tasks glommio schedules, and whose I/O one ring carries.
//!
//! Each turn of the event loop runs the tasks until they all wait, then makes one system call
//! that submits their I/O and collects completions. An idle shard sleeps in that call.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use futures::future::LocalBoxFuture;
use glommio::{LocalExecutorBuilder, Placement};
use io_uring::opcode;
use io_uring::types::{Fd, Timespec};

use super::direct::DirectDisk;
use super::load::Load;
use super::polling::{Awaited, Polling};
use super::ring::Ring;
use super::syncing::Syncing;
use super::{Clock, Env, Inbox, Socket, ZeroCopy, give_way_to_kernel_workers};

/// Tasks that keep waking each other get this many rounds before I/O has its turn.
const ROUNDS_PER_TURN: usize = 16;

/// What a shard's tasks are given to work with.
#[derive(Clone)]
pub struct Shard {
    pub env: Env,
    ring: Rc<Ring>,
    syncing: Rc<Syncing>,
    load: Rc<Load>,
}

impl Shard {
    /// The CPU time that has gone into work since the start.
    pub fn busy_time(&self) -> Duration {
        self.load.busy_time()
    }

    pub fn socket(&self, fd: OwnedFd, zero_copy: ZeroCopy) -> Socket {
        Socket::new(self.ring.clone(), self.syncing.clone(), fd, zero_copy)
    }

    pub fn read_only_env(&self) -> Env {
        let disk = Rc::new(DirectDisk {
            ring: self.ring.clone(),
            syncing: self.syncing.clone(),
            is_read_only: true,
        });
        Env {
            disk,
            ..self.env.clone()
        }
    }

    /// Keeps `file` open until the kernel has finished every write of this shard, even those
    /// that outlive a killed process. A lock on it then keeps a successor away for as long.
    pub fn hold_until_quiet(&self, file: &impl AsRawFd) -> io::Result<()> {
        self.ring
            .register(|ring| ring.register_files(&[file.as_raw_fd()]))
    }
}

/// Whether this process may create the kind of ring that shards use.
pub fn check_io_uring() -> io::Result<()> {
    Ring::new().map(drop)
}

/// Starts a shard on `core` and runs `main` there. The shard lives as long as the process.
pub fn spawn_shard<F: Future<Output = ()> + 'static>(
    name: String,
    core: usize,
    inbox: Inbox,
    main: impl FnOnce(Shard) -> F + Send + 'static,
) -> io::Result<()> {
    let (report, started) = std::sync::mpsc::channel();
    let thread = std::thread::Builder::new().name(name);
    thread.spawn(move || {
        give_way_to_kernel_workers();
        // glommio's own rings stay idle: they get no buffers, and nothing for a timer to do.
        let executor = LocalExecutorBuilder::new(Placement::Fixed(core))
            .io_memory(0)
            .ring_depth(8)
            .preempt_timer(Duration::from_secs(3600))
            .make();
        match executor
            .map_err(io::Error::from)
            .and_then(|it| Ok((it, pinned_ring(core)?)))
        {
            Err(error) => drop(report.send(Err(error))),
            Ok((executor, ring)) => {
                let _ = report.send(Ok(()));
                executor.run(EventLoop::new(ring, inbox).run(main));
            }
        }
    })?;
    started.recv().map_err(io::Error::other)?
}

/// The ring's kernel workers share the shard's core instead of disturbing another.
fn pinned_ring(core: usize) -> io::Result<Ring> {
    let ring = Ring::new()?;
    // SAFETY: all zeros is the empty set, and `CPU_SET` checks its bounds.
    let cores = unsafe {
        let mut cores = std::mem::zeroed();
        libc::CPU_SET(core, &mut cores);
        cores
    };
    ring.register(|ring| ring.register_iowq_aff(&cores))?;
    Ok(ring)
}

struct EventLoop {
    ring: Rc<Ring>,
    inbox: Rc<Inbox>,
    clock: Rc<Clock>,
    started: Instant,
    /// Counts polls of tasks. A round in which it stands still shows that all are waiting.
    polls: Rc<Cell<u64>>,
    /// Deadlines that the kernel has a timer for, latest first.
    armed: Vec<Duration>,
    polling: Polling,
}

impl EventLoop {
    fn new(ring: Ring, inbox: Inbox) -> Self {
        inbox.adopt_thread();
        Self {
            ring: Rc::new(ring),
            inbox: Rc::new(inbox),
            clock: Rc::default(),
            started: Instant::now(),
            polls: Rc::default(),
            armed: Vec::new(),
            polling: Polling::default(),
        }
    }

    async fn run<F: Future<Output = ()> + 'static>(mut self, main: impl FnOnce(Shard) -> F) {
        let (polls, syncing) = (self.polls.clone(), Rc::<Syncing>::default());
        let env = Env {
            disk: Rc::new(DirectDisk {
                ring: self.ring.clone(),
                syncing: syncing.clone(),
                is_read_only: false,
            }),
            clock: self.clock.clone(),
            spawner: Rc::new(move |task| spawn_counted(task, polls.clone())),
        };
        self.advance_clock();
        env.spawn(answer_bell(self.ring.clone(), self.inbox.clone()));
        let (ring, load) = (self.ring.clone(), Rc::<Load>::default());
        env.spawn(main(Shard {
            env: env.clone(),
            ring,
            syncing: syncing.clone(),
            load: load.clone(),
        }));
        loop {
            let (before, began) = (self.polls.get(), self.clock.now());
            let idle = self.run_tasks().await;
            let has_worked = self.polls.get() != before;
            if has_worked {
                let next = match syncing.is_under_way() {
                    true => Awaited::Disk,
                    false => Awaited::Clients,
                };
                let (from, until) = (self.clock.now(), self.started.elapsed());
                self.polling.worked(from, until, next);
            }
            if !self.turn(idle) && !has_worked {
                load.note_empty_turn(self.clock.now() - began);
            }
        }
    }

    /// Whether every task is now waiting.
    async fn run_tasks(&self) -> bool {
        for _ in 0..ROUNDS_PER_TURN {
            let before = self.polls.get();
            go_to_back_of_queue().await;
            if self.polls.get() == before {
                return true;
            }
        }
        false
    }

    /// Whether it slept.
    fn turn(&mut self, idle: bool) -> bool {
        let deadline = self.clock.next_deadline();
        let mut sleep = idle && deadline.is_none_or(|it| it > self.clock.now());
        if sleep && self.polling.goes_on(self.clock.now()) {
            // The kernel's workers, which finish disk writes, share this core.
            let yielded_at = self.started.elapsed();
            std::thread::yield_now();
            self.polling.yielded(yielded_at, self.started.elapsed());
            sleep = false;
        }
        if sleep {
            self.inbox.set_asleep(true);
            sleep = !self.inbox.run_jobs();
        }
        if let Some(deadline) =
            deadline.filter(|it| sleep && self.armed.last().is_none_or(|next| it < next))
        {
            let wait = deadline.saturating_sub(self.started.elapsed());
            let wait = Box::new(Timespec::from(wait));
            let entry = opcode::Timeout::new(&raw const *wait).build();
            // Nobody awaits it: its completion only has to end the sleep.
            // SAFETY: the entry refers only to `wait`, which is on the heap.
            drop(unsafe { self.ring.start(entry, wait) });
            self.armed.push(deadline);
        }
        self.ring.turn(sleep);
        self.inbox.set_asleep(false);
        self.advance_clock();
        self.inbox.run_jobs();
        sleep
    }

    fn advance_clock(&mut self) {
        let now = self.started.elapsed();
        let calendar = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        while self.armed.pop_if(|deadline| *deadline <= now).is_some() {}
        self.clock.advance(now, calendar.as_millis() as i64);
    }
}

fn spawn_counted(mut task: LocalBoxFuture<'static, ()>, polls: Rc<Cell<u64>>) {
    let counted = poll_fn(move |context| {
        polls.update(|count| count + 1);
        task.as_mut().poll(context)
    });
    // Unlike `spawn_local`, this does not run the task inside its parent.
    let queued = glommio::spawn_local_into(counted, Default::default());
    queued.expect("the default task queue exists").detach();
}

async fn go_to_back_of_queue() {
    let mut queued = false;
    poll_fn(|context| {
        if std::mem::replace(&mut queued, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Keeps a read of the doorbell in the ring, so that ringing it ends the shard's sleep.
async fn answer_bell(ring: Rc<Ring>, inbox: Rc<Inbox>) {
    let mut count = Box::new([0u8; 8]);
    loop {
        let read = opcode::Read::new(Fd(inbox.bell().as_raw_fd()), count.as_mut_ptr(), 8);
        // SAFETY: the counter is on the heap, and the inbox keeps the descriptor open.
        (_, (count, _)) = unsafe { ring.start(read.build(), (count, inbox.clone())) }.await;
    }
}
