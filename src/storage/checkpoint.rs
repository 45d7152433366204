//! Checkpoints: placing what was journalled and saving every log's state, to free the journal.
//!
//! Appends go on meanwhile. Each log is saved at a moment of its own, after the checkpoint's
//! mark; replay starts at the mark, and a log's version says which records it has already.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::error::{Result, StorageError};
use super::journal::Mark;
use super::listing::head_and_items;
use super::space::despite_shortage;
use super::state::LogState;
use super::{GroupId, Log, Store, sealed_file};
use crate::runtime::{AlignedBuf, Budget, Disk};

const IDLE_FILE_SWEEP: Duration = Duration::from_secs(10);
/// A quiet shard's batches leave memory after this long.
const CHECKPOINT_AGE: Duration = Duration::from_secs(60);
/// Enough small writes at once to keep a disk busy.
const LOGS_IN_FLIGHT: usize = 32;
const LOGS_PER_TURN: usize = 64;
const CHUNK_BYTES_WANTED: u64 = 256 << 10;
const BACKLOG_BYTES_MIN: u64 = 32 << 20;

/// What a checkpoint file starts with. The logs' states follow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preamble {
    /// Makes the journal's checksums unforgeable.
    pub secret: u64,
    pub replay_from: Mark,
    /// Journal files that hold the later records of damaged logs, and are never recycled.
    pub preserved_files: Vec<u64>,
}

pub struct CheckpointFile(AlignedBuf);

impl CheckpointFile {
    pub fn new(preamble: &Preamble) -> Self {
        Self(postcard::to_io(preamble, sealed_file::begin()).expect("writing to memory"))
    }

    pub fn push(&mut self, group: GroupId, state: &LogState) {
        postcard::to_io(&(group, state), &mut self.0).expect("writing to memory");
    }

    pub fn seal(self) -> Bytes {
        sealed_file::seal(self.0)
    }

    pub fn stem(shard_dir: &Path) -> PathBuf {
        shard_dir.join("checkpoint")
    }

    pub async fn read(
        disk: &dyn Disk,
        shard_dir: &Path,
    ) -> Result<(Preamble, Vec<(GroupId, LogState)>)> {
        let stem = Self::stem(shard_dir);
        let body = sealed_file::read(disk, &stem).await?;
        let body =
            body.ok_or_else(|| StorageError::damaged(&stem, 0, "both copies are missing"))?;
        head_and_items(&body).map_err(|_| StorageError::senseless(&stem, 0))
    }
}

pub struct Checkpoints {
    stem: PathBuf,
    preamble: Preamble,
    file_bytes: Cell<u64>,
    /// One runs at a time.
    running: Rc<Budget>,
}

impl Checkpoints {
    pub fn new(shard_dir: &Path, preamble: Preamble) -> Self {
        Self {
            stem: CheckpointFile::stem(shard_dir),
            preamble,
            file_bytes: Cell::new(0),
            running: Budget::new(1),
        }
    }

    pub fn dir(&self) -> &Path {
        self.stem.parent().expect("a file has a parent")
    }

    pub fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    /// A random number that no client can learn.
    pub fn secret(&self) -> u64 {
        self.preamble.secret
    }

    pub fn file_bytes(&self) -> u64 {
        self.file_bytes.get()
    }
}

impl Store {
    /// Leaves the shard so that the next start has little to replay.
    pub async fn close(self: &Rc<Self>) -> Result<()> {
        // With a full disk the journal has to do.
        if self.spare_bytes() > 0 {
            self.checkpoint().await?;
        }
        self.journal.sealed().await;
        Ok(())
    }

    pub(super) async fn keep_checkpointing(self: Rc<Self>) {
        let clock = &self.env.clock;
        let (mut last, mut swept) = (clock.now(), clock.now());
        loop {
            let due = self
                .journal
                .progress
                .until(|| self.journal.backlog_bytes() >= self.backlog_bytes_due());
            let is_due = clock.timeout(IDLE_FILE_SWEEP, due).await.is_some();
            if clock.now() - swept >= IDLE_FILE_SWEEP {
                self.files.close_idle();
                swept = clock.now();
            }
            if !is_due {
                let has_batches = |log: &Rc<Log>| {
                    log.check_open().is_ok() && log.state().unplaced().next().is_some()
                };
                if clock.now() - last < CHECKPOINT_AGE
                    || !self.logs.borrow().values().any(has_batches)
                {
                    continue;
                }
            }
            if let Err(error) = self.checkpoint().await {
                return self.journal.fail(error);
            }
            last = clock.now();
        }
    }

    /// Enough to give each log a chunk worth writing, and to dwarf the checkpoint's own file.
    /// Any more would only take memory, and lengthen recovery.
    fn backlog_bytes_due(&self) -> u64 {
        let worthwhile = (self.logs.borrow().len() as u64 * CHUNK_BYTES_WANTED)
            .max(32 * self.checkpoints.file_bytes());
        worthwhile
            .max(BACKLOG_BYTES_MIN)
            .min(self.limits.journal_bytes / 2)
    }

    pub(super) fn checkpoint_is_overdue(&self) -> bool {
        self.journal.backlog_bytes() >= self.backlog_bytes_due() * 3 / 2
    }

    pub async fn checkpoint(self: &Rc<Self>) -> Result<()> {
        let _running = self.checkpoints.running.acquire(1).await;
        let (replay_from, backlog_bytes) = (self.journal.end(), self.journal.backlog_bytes());
        let mut file = CheckpointFile::new(&Preamble {
            replay_from,
            ..self.checkpoints.preamble.clone()
        });
        let logs: Vec<_> = self.logs.borrow().values().cloned().collect();
        let placed = stream::iter(logs.into_iter().enumerate()).map(async |(count, log)| {
            if count % LOGS_PER_TURN == 0 {
                self.env.clock.next_turn().await;
            }
            self.place_gently(&log).await
        });
        let mut placed = placed.buffer_unordered(LOGS_IN_FLIGHT);
        while let Some(lock) = placed.next().await {
            let log = lock.log();
            if self.has(log) {
                log.with_durable_state(|state| file.push(log.group, state));
            }
        }
        // The states must not run ahead of the journal, which continues from them.
        self.journal.flushed().await;
        let contents = file.seal();
        self.checkpoints.file_bytes.set(contents.len() as u64);
        let write = || sealed_file::write(&*self.env.disk, &self.checkpoints.stem, &contents);
        despite_shortage(&self.env.clock, write).await?;
        self.journal.release(replay_from, backlog_bytes);
        Ok(())
    }
}

impl Log {
    /// Shows `save` the state together with the state machine's snapshot.
    pub(super) fn with_durable_state(&self, save: impl FnOnce(&LogState)) {
        let machine = self.machine();
        self.without_held(|state| {
            state.vote.commit_index = state.vote.commit_index.max(machine.0);
            let before = std::mem::replace(&mut state.applied, machine);
            save(state);
            state.applied = before;
        });
    }
}
