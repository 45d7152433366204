//! The shard's journal: one durable write per commit, however many logs took part.
//!
//! A commit holds whatever was staged while the last one was in flight. Only one is in flight at
//! a time, so the existence of a commit proves that all before it were complete.

mod commit;
mod history;
mod ring;
mod scan;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use commit::{CommitBuilder, Touched};
pub use history::history;
pub use ring::FileRing;
pub use scan::{Found, Scanner};

use super::GroupId;
use super::error::{Attempt, Result, StorageError};
use super::state::Change;
use crate::metrics::Histogram;
use crate::runtime::{Condition, Env};

/// An idle shard writes an empty commit after this long, to vouch for its last real one.
const SEAL_DELAY: Duration = Duration::from_millis(5);
/// The memory that holding a journalled change takes, beyond its bytes.
pub const RECORD_OVERHEAD_BYTES: u64 = 160;

/// Numbers a shard's commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sequence(u64);

/// The place between two commits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {
    /// Rises with each file used, so it also tells a recycled file's laps apart.
    pub file: u64,
    pub position: u64,
    /// The commit that follows: here, or at the start of the next file.
    pub next: Sequence,
}

impl Mark {
    pub const START: Self = Self {
        file: 0,
        position: 0,
        next: Sequence(1),
    };
}

pub struct Journal {
    env: Env,
    files: Rc<FileRing>,
    secret: u64,
    open: RefCell<CommitBuilder>,
    open_sequence: Cell<Sequence>,
    /// After the last durable commit.
    end: Cell<Mark>,
    /// The cost, in disk or memory, of what was staged since the last checkpoint's mark.
    backlog_bytes: Cell<u64>,
    open_overhead_bytes: Cell<u64>,
    failure: RefCell<Option<StorageError>>,
    staged: Condition,
    /// Notified when a commit ends.
    pub progress: Condition,
    failed: Condition,
    pub commit_time: Histogram,
    pub commit_bytes: Histogram,
}

impl Journal {
    /// Continues a journal after `end`, where the last commit changed the logs in `unsealed`.
    pub fn new(
        env: &Env,
        files: Rc<FileRing>,
        secret: u64,
        end: Mark,
        unsealed: Touched,
        backlog_bytes: u64,
    ) -> Rc<Self> {
        Rc::new(Self {
            env: env.clone(),
            files,
            secret,
            open: RefCell::new(CommitBuilder::new(&unsealed, 0)),
            open_sequence: Cell::new(end.next),
            end: Cell::new(end),
            backlog_bytes: Cell::new(backlog_bytes),
            open_overhead_bytes: Cell::new(0),
            failure: RefCell::default(),
            staged: Condition::default(),
            progress: Condition::default(),
            failed: Condition::default(),
            commit_time: Histogram::default(),
            commit_bytes: Histogram::default(),
        })
    }

    /// Nothing is written until this runs.
    pub async fn run(self: Rc<Self>) {
        self.env.spawn(self.files.clone().keep_spare());
        let Err(error) = self.write_commits().await;
        self.fail(error);
    }

    pub fn stage(&self, group: GroupId, version: u64, change: &Change) -> Sequence {
        self.open.borrow_mut().push(group, version, change);
        self.open_overhead_bytes
            .update(|bytes| bytes + overhead_bytes(change));
        self.staged.notify();
        self.open_sequence.get()
    }

    pub fn has_spare_file(&self) -> bool {
        self.files.has_spare()
    }

    pub fn staged_bytes(&self) -> usize {
        self.open.borrow().len()
    }

    pub fn is_idle(&self) -> bool {
        self.end.get().next == self.open_sequence.get()
    }

    /// Never returns if the journal fails, since the outcome is then unknown.
    pub async fn durable(&self, sequence: Sequence) {
        self.progress.until(|| self.end.get().next > sequence).await;
    }

    /// Waits until everything staged so far is durable.
    pub async fn flushed(&self) {
        let open = self.open_sequence.get();
        let last = Sequence(open.0 - u64::from(self.open.borrow().is_empty()));
        self.durable(last).await;
    }

    /// Waits until everything staged so far is durable, and vouched for by a later commit.
    pub async fn sealed(&self) {
        // A follower's journal may never fall idle, but any later commit vouches as well.
        let voucher = Sequence(self.open_sequence.get().0 + 1);
        let is_quiet = || self.is_idle() && self.open.borrow().is_needless();
        self.progress
            .until(|| is_quiet() || self.end.get().next > voucher)
            .await;
    }

    pub fn end(&self) -> Mark {
        self.end.get()
    }

    pub fn backlog_bytes(&self) -> u64 {
        self.backlog_bytes.get()
    }

    /// Frees the journal before `mark`, at which time the backlog was `backlog_bytes`.
    pub fn release(&self, mark: Mark, backlog_bytes: u64) {
        self.backlog_bytes.update(|bytes| bytes - backlog_bytes);
        self.files.release_before(mark.file);
        self.progress.notify();
    }

    pub fn fail(&self, error: StorageError) {
        self.failure.borrow_mut().get_or_insert(error);
        self.failed.notify();
    }

    pub async fn failure(&self) -> StorageError {
        self.failed
            .until_some(|| self.failure.borrow().clone())
            .await
    }

    async fn write_commits(&self) -> Result<std::convert::Infallible> {
        loop {
            self.await_work().await;
            let (mut end, length) = (self.end.get(), self.open.borrow().len());
            let next = CommitBuilder::new(self.open.borrow().touched(), length);
            let commit = self.open.replace(next);
            self.open_sequence.set(Sequence(end.next.0 + 1));
            let overhead_bytes = self.open_overhead_bytes.take();
            let length = commit.padded_len() as u64;

            let began = self.env.clock.now();
            let file = self.files.make_room(&mut end, length).await?;
            let bytes = commit.finish(self.secret, end);
            file.file
                .overwrite(end.position, bytes)
                .await
                .trying_to("write", &file.path)?;
            self.commit_time.observe_time(began, self.env.clock.now());
            self.commit_bytes.observe(length);

            self.end.set(Mark {
                position: end.position + length,
                next: self.open_sequence.get(),
                ..end
            });
            self.backlog_bytes
                .update(|bytes| bytes + length + overhead_bytes);
            self.progress.notify();
        }
    }

    /// Waits for something to be staged, or for the time to seal.
    async fn await_work(&self) {
        let staged = self.staged.until(|| !self.open.borrow().is_empty());
        if self.open.borrow().is_needless() {
            staged.await;
        } else {
            self.env.clock.timeout(SEAL_DELAY, staged).await;
        }
    }
}

pub fn overhead_bytes(change: &Change) -> u64 {
    match change {
        Change::Append { entries, .. } => entries.len() as u64 * RECORD_OVERHEAD_BYTES,
        _ => 0,
    }
}
