//! Saving what a shard's replicas have to make durable: the small ones together, in one commit.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use raft::eraftpb::Entry;

use super::member::Member;
use super::raft_log::{self, EntryKind};
use super::{AnyReplica, Host, Priority, WARM_COUNT, warm};
use crate::runtime::{Condition, Lease};
use crate::storage::{Append, EntryId, Payload, Vote};
use crate::sys::prefetch;

/// A replica has one save queued or in flight at a time.
#[derive(Default)]
pub struct SaveQueue {
    replicas: RefCell<VecDeque<Rc<AnyReplica>>>,
    queued: Condition,
}

impl SaveQueue {
    pub fn push(&self, replica: Rc<AnyReplica>) {
        self.replicas.borrow_mut().push_back(replica);
        self.queued.notify();
    }

    /// The next replica, after `taken` others in the same pass.
    fn pop(&self, taken: usize) -> Option<Rc<AnyReplica>> {
        let mut replicas = self.replicas.borrow_mut();
        if taken.is_multiple_of(WARM_COUNT) {
            let next = replicas.iter().take(WARM_COUNT).map(|it| &**it);
            warm(next.clone());
            for replica in next {
                let member = replica.member.borrow();
                let entries = member.raft.raft_log.unstable_entries();
                entries.first().iter().for_each(|it| prefetch(&it.data[..]));
            }
        }
        replicas.pop_front()
    }
}

/// What Raft is told once a save is durable.
struct Saving {
    vote: (u64, u64),
    commit_index: u64,
    snapshot_index: Option<u64>,
    last_entry: Option<EntryId>,
    _received: Option<Lease>,
}

type Entries<'a> = std::iter::Map<std::slice::IterMut<'a, Entry>, fn(&mut Entry) -> (u64, Payload)>;

impl Host {
    pub(super) async fn keep_saving(self: Rc<Self>) {
        let (store, queue, mut in_commit) = (&self.store, &self.to_save, Vec::new());
        loop {
            queue
                .queued
                .until(|| !queue.replicas.borrow().is_empty())
                .await;
            // Looking as late as possible makes a save hold as much as possible.
            store.journal_idle().await;
            let mut commit = None;
            for replica in (0..).map_while(|taken| queue.pop(taken)) {
                if replica.log.check_open().is_err() {
                    replica.wake_waiters();
                } else if replica.priority == Priority::Normal && store.journal_is_full() {
                    store.env.spawn(self.clone().await_room(replica));
                } else if replica
                    .member
                    .borrow()
                    .needs_lock(store.limits.large_append_bytes)
                {
                    store.env.spawn(self.clone().save_alone(replica));
                } else {
                    let save = |append: Append<Entries>| store.append(&replica.log, append);
                    let (staged, saving) = replica.member.borrow_mut().take_unsaved(save);
                    commit = Some(staged);
                    in_commit.push((replica, saving));
                    if store.commit_is_full() {
                        break;
                    }
                }
            }
            if let Some(commit) = commit {
                store.durable(commit).await;
            }
            let mut saved = in_commit.drain(..);
            while saved.len() > 0 {
                warm(saved.as_slice().iter().take(WARM_COUNT).map(|it| &*it.0));
                for (replica, saving) in saved.by_ref().take(WARM_COUNT) {
                    replica.drive(|member| member.saved(saving));
                }
            }
        }
    }

    /// Meanwhile its proposals hold their requests' memory, which stops clients being read.
    async fn await_room(self: Rc<Self>, replica: Rc<AnyReplica>) {
        self.store.journal_room().await;
        self.to_save.push(replica);
    }

    /// Saves a large append or a snapshot, while the other replicas' commits go on.
    async fn save_alone(self: Rc<Self>, replica: Rc<AnyReplica>) {
        let (store, lock) = (&self.store, replica.log.lock().await);
        if replica.log.check_open().is_err() {
            return replica.wake_waiters();
        }
        let accepted = replica.member.borrow_mut().accepted.take();
        let (saved, saving) = replica.member.borrow_mut().take_unsaved(|append| {
            if let Some((snapshot, draft)) = accepted.map(|boxed| *boxed) {
                replica.machine.borrow_mut().restore(&snapshot.machine);
                store.install(&lock, append.vote, snapshot, draft);
            }
            let Append {
                vote,
                first_index,
                entries,
            } = append;
            let entries = entries.collect::<Vec<_>>().into_iter();
            store.append_large(
                lock,
                Append {
                    vote,
                    first_index,
                    entries,
                },
            )
        });
        match saved.await {
            Ok(()) => replica.drive(|member| member.saved(saving)),
            Err(_) => replica.wake_waiters(),
        }
    }
}

impl Member {
    /// A new commit index alone is not worth a write: it is saved with the next change.
    pub fn has_unsaved(&self) -> bool {
        !self.raft.raft_log.unstable_entries().is_empty()
            || self.accepted.is_some()
            || !self.vote_is_durable()
            || self.durable_commit < self.commit_to_save
    }

    /// Whether the next save writes to segments, and so needs the log's lock.
    fn needs_lock(&self, large_append_bytes: usize) -> bool {
        let entries = self.raft.raft_log.unstable_entries().iter();
        let batches = entries.filter(|entry| EntryKind::of(entry) == EntryKind::Batch);
        let batch_bytes: usize = batches.map(|entry| entry.data.len()).sum();
        batch_bytes >= large_append_bytes || self.accepted.is_some()
    }

    /// Has `save` put into the log, at once, all that Raft has and the log lacks.
    fn take_unsaved<T>(&mut self, save: impl FnOnce(Append<Entries>) -> T) -> (T, Saving) {
        let store = &self.host.store;
        self.stopwatch
            .save_began(store.env.clock.now(), &store.counters);
        // With no other voter, an entry is committed by the very write that saves it.
        let commits_alone =
            self.lead.is_some() && self.is_sole_voter() && !self.raft.has_pending_conf();
        let (term, voted_for, log) = (self.raft.term, self.raft.vote, &mut self.raft.raft_log);
        let commit_index = if commits_alone {
            log.last_index()
        } else {
            log.committed
        };
        let snapshot = log.unstable.snapshot.as_ref();
        let last = log.unstable.entries.last();
        let saving = Saving {
            vote: (term, voted_for),
            commit_index,
            snapshot_index: snapshot.map(|snapshot| snapshot.get_metadata().index),
            last_entry: last.map(|entry| EntryId {
                index: entry.index,
                term: entry.term,
            }),
            _received: self.received.take(),
        };
        let saved = save(Append {
            vote: Vote {
                term,
                voted_for,
                commit_index,
            },
            first_index: log.unstable.offset,
            entries: log.unstable.entries.iter_mut().map(raft_log::from_raft),
        });
        if let Some(index) = saving.snapshot_index {
            log.stable_snap(index);
        }
        if let Some(last) = saving.last_entry {
            log.stable_entries(last.index, last.term);
        }
        (saved, saving)
    }

    fn saved(&mut self, saving: Saving) {
        let shared = saving.last_entry.filter(|_| !self.is_sole_voter());
        let (store, shared_index) = (&self.host.store, shared.map(|last| last.index));
        self.stopwatch
            .save_ended(store.env.clock.now(), shared_index, &store.counters);
        (self.is_saving, self.durable_vote) = (false, saving.vote);
        self.has_news |= self.durable_commit < self.commit_to_save;
        self.durable_commit = self.durable_commit.max(saving.commit_index);
        if let Some(index) = saving.snapshot_index {
            self.raft.on_persist_snap(index);
        }
        if let Some(last) = saving.last_entry {
            self.raft.on_persist_entries(last.index, last.term);
        }
    }
}
