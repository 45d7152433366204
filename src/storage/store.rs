//! A shard's logs, and the ways to change them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;

use super::cache::Pool;
use super::checkpoint::Checkpoints;
use super::entry::{Entry, Membership, Payload, ReplicaId, Vote};
use super::error::{Result, StorageError};
use super::files::Files;
use super::journal::{Journal, Sequence};
use super::reuse::Spares;
use super::scrub::Scrubbed;
use super::segment::Segment;
use super::space::Space;
use super::state::{Change, LogState};
use super::sweep::Sweeper;
use super::{DataDir, GroupId, Limits, Log, WriteLock};
use crate::metrics::Counters;
use crate::runtime::{Budget, Env};

pub struct Store {
    pub env: Env,
    pub limits: Limits,
    pub counters: Counters,
    pub(super) dir: DataDir,
    pub(super) logs: RefCell<BTreeMap<GroupId, Rc<Log>>>,
    pub(super) journal: Rc<Journal>,
    pub(super) checkpoints: Checkpoints,
    pub(super) files: Files,
    pub(super) space: Space,
    pub(super) tail_cache: Pool,
    pub(super) cold_cache: Pool,
    /// Bytes of cold reads, and of chunks, that may be at the disk at once.
    pub(super) reads_in_flight: Rc<Budget>,
    pub(super) chunks_in_flight: Rc<Budget>,
    /// Of the chunks, those that nobody waits for.
    pub(super) gentle_writes: Rc<Budget>,
    pub(super) sweeper: Sweeper,
    pub(super) spares: Spares,
    pub(super) scrubbed: Cell<Scrubbed>,
}

/// What Raft wants saved: its hard state, and the entries from `first_index` on.
pub struct Append<I> {
    pub vote: Vote,
    pub first_index: u64,
    /// Each entry's term and payload.
    pub entries: I,
}

impl<I: Iterator<Item = (u64, Payload)>> Append<I> {
    /// Gives the entries their offsets, which follow from their order alone.
    fn into_change(self, log: &Log, mut prepare: impl FnMut(&mut Entry)) -> Change {
        let mut offset = log.state().offset_before(self.first_index);
        let entries = self.entries.map(|(term, payload)| {
            let mut entry = Entry {
                term,
                offset,
                payload,
            };
            prepare(&mut entry);
            offset = entry.end_offset();
            entry
        });
        Change::Append {
            vote: self.vote,
            first_index: self.first_index,
            entries: entries.collect(),
        }
    }
}

impl Store {
    pub fn log(&self, group: GroupId) -> Option<Rc<Log>> {
        self.logs.borrow().get(&group).cloned()
    }

    pub fn groups(&self) -> Vec<GroupId> {
        self.logs.borrow().keys().copied().collect()
    }

    /// Whether `log` is still its group's, and has not been deleted.
    pub fn has(&self, log: &Log) -> bool {
        let logs = self.logs.borrow();
        logs.get(&log.group)
            .is_some_and(|known| std::ptr::eq(&**known, log))
    }

    /// The log of replica `id`, which starts with `founding` if it is new. That of another
    /// incarnation is deleted first. A log has no file until its first batch is placed.
    pub async fn log_for(
        self: &Rc<Self>,
        group: GroupId,
        id: ReplicaId,
        founding: &Membership,
    ) -> Rc<Log> {
        loop {
            self.sweeper.vacated(group).await;
            let Some(log) = self.log(group) else {
                let log = Log::new(group, LogState::default());
                self.logs.borrow_mut().insert(group, log.clone());
                self.record(&log, Change::Create(id, founding.clone()));
                return log;
            };
            // Damage took even its name. It may have been this incarnation's.
            if log.state().id == ReplicaId::default() {
                log.state.borrow_mut().id = id;
            }
            if log.state().id == id {
                return log;
            }
            self.delete_log(group);
        }
    }

    /// Appends through the journal. The entries are durable when the returned commit is.
    pub fn append(
        self: &Rc<Self>,
        log: &Rc<Log>,
        append: Append<impl Iterator<Item = (u64, Payload)>>,
    ) -> Sequence {
        let mut bytes = 0;
        let change = append.into_change(log, |entry| {
            entry.detach();
            bytes += entry.batch().map_or(0, Bytes::len);
        });
        self.write_behind(log, bytes);
        self.record(log, change)
    }

    /// Appends straight to the segments, after whatever was waiting to be placed.
    /// The entries are in the log at once, and durable when the future yields.
    pub fn append_large<I: Iterator<Item = (u64, Payload)>>(
        self: &Rc<Self>,
        lock: WriteLock,
        append: Append<I>,
    ) -> impl Future<Output = Result<()>> + use<I> {
        let (store, log) = (self.clone(), lock.log().clone());
        let change = append.into_change(&log, |_| ());
        let mut reference = change.clone();
        if let Change::Append { entries, .. } = &mut reference {
            entries.iter_mut().for_each(Entry::abridge);
        }
        let dropped = self.apply(&log, change);
        async move {
            // The journal hears nothing until every chunk is durable, so whatever it refers
            // to is there, and recovery need not read it.
            let mut changes = vec![reference];
            let last_index = log.state().last_index();
            let placed = store.place(&lock, last_index, |change| changes.push(change.clone()));
            if let Err(error) = placed.await {
                // A checkpoint will save these entries, and after a restart they are served.
                let entries = &mut log.state.borrow_mut().entries;
                entries.iter_mut().for_each(Entry::detach);
                return Err(error);
            }
            let staged = changes
                .iter()
                .map(|change| store.stage(&log, change))
                .last();
            store.retire(&log, Segment::ids(&dropped));
            drop(lock);
            store.durable(staged.expect("the reference")).await;
            Ok(())
        }
    }

    /// Never returns if the journal fails: see [`Self::failure`].
    pub async fn durable(&self, sequence: Sequence) {
        self.journal.durable(sequence).await;
    }

    /// Waits until what is staged next would be written at once.
    pub async fn journal_idle(&self) {
        self.journal.progress.until(|| self.journal.is_idle()).await;
    }

    pub fn commit_is_full(&self) -> bool {
        self.journal.staged_bytes() >= self.limits.commit_bytes
    }

    /// Whether appends that can wait should, until a checkpoint has caught up.
    pub fn journal_is_full(&self) -> bool {
        self.journal.backlog_bytes() >= self.limits.journal_bytes
    }

    pub async fn journal_room(&self) {
        self.journal
            .progress
            .until(|| !self.journal_is_full())
            .await;
    }

    /// Yields if the journal or a checkpoint cannot be written. Nothing is acknowledged from
    /// then on, and the broker must stop: only recovery can tell what the disk holds.
    pub async fn failure(&self) -> StorageError {
        self.journal.failure().await
    }

    /// Journals and applies a change.
    pub(super) fn record(self: &Rc<Self>, log: &Rc<Log>, change: Change) -> Sequence {
        let sequence = self.stage(log, &change);
        let dropped = self.apply(log, change);
        self.retire(log, Segment::ids(&dropped));
        sequence
    }

    pub(super) fn stage(&self, log: &Log, change: &Change) -> Sequence {
        let mut state = log.state.borrow_mut();
        state.version += 1;
        self.journal.stage(log.group, state.version, change)
    }

    /// Returns the segments that the log no longer refers to.
    pub(super) fn apply(&self, log: &Log, change: Change) -> Vec<Segment> {
        let mut state = log.state.borrow_mut();
        match &change {
            Change::Create(..) | Change::Delete | Change::Place { .. } => {}
            Change::Append { first_index, .. } if *first_index > state.last_index() => {}
            Change::Append { .. } => {
                tracing::debug!(
                    "log {} dropped entries that were never committed",
                    log.group
                );
                log.cache.borrow_mut().invalidate();
            }
            Change::Install { .. } => log.cache.borrow_mut().invalidate(),
            Change::Expire { .. } => log.cache.borrow_mut().generation += 1,
            Change::Compact { end, .. } => log.cache.borrow_mut().invalidate_below(*end),
        }
        state.apply(change)
    }
}
