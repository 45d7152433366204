//! Copying records from a peer by offset: to catch up through a snapshot, or to repair damage.
//!
//! The replica that needs them asks for one piece at a time, so it sets the pace. An answer names
//! its question and holds only committed data, so a late or repeated one does no harm.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use raft::eraftpb::{self, Message, MessageType};

use super::member::Member;
use super::wire::{Enclosed, Note};
use super::{AnyReplica, raft_log};
use crate::record::{self, Offset};
use crate::storage::{Coverage, Cursor, Draft, EntryId, ReplicaId, Snapshot};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const ASKINGS_MAX: usize = 3;
const REPAIR_RETRY: Duration = Duration::from_millis(500);
/// A snapshot is renewed while copying up to it takes long, but no more often than this.
const ROUNDS_MAX: usize = 8;
/// A leader can be expected to hold the entries that arrive while this many pieces are copied.
const LAST_ROUND_PIECES: usize = 4;
/// The first pieces go at full speed, so that a replica that missed little is soon back.
const UNTHROTTLED_PIECES: usize = 16;

#[derive(Default)]
pub struct Transfer {
    /// One copy is made at a time.
    is_copying: Cell<bool>,
    is_repairing: Cell<bool>,
    answer: RefCell<Option<Box<Answer>>>,
}

struct Answer {
    from: ReplicaId,
    note: Note,
    batches: Bytes,
}

/// A draft, and how far it has got.
struct Download {
    draft: Draft,
    next: Offset,
    /// What its sources had let go of before it was copied.
    coverage: Coverage,
    /// It follows no records of this log, and comes from one source.
    is_from_scratch: bool,
    /// If it is from scratch: how far its source was clean at first.
    clean_below: Option<Offset>,
}

enum Halt {
    Unavailable,
    /// The source has dropped tombstones that this log may need.
    Purged,
}

impl Download {
    fn new(draft: Draft, is_from_scratch: bool) -> Self {
        Self {
            next: draft.end(),
            draft,
            coverage: Coverage::default(),
            is_from_scratch,
            clean_below: None,
        }
    }

    /// Adds the batches up to `next`.
    async fn add(&mut self, batches: Bytes, next: Offset, source: Coverage) -> Result<(), Halt> {
        let clean_below = if self.is_from_scratch {
            source.clean_below
        } else {
            Offset(0)
        };
        if source.purged_below > self.next.max(*self.clean_below.get_or_insert(clean_below)) {
            return Err(Halt::Purged);
        }
        let end = record::batches(&batches).try_fold(self.next, |end, (it, _)| {
            (it.base_offset() >= end).then(|| it.end_offset())
        });
        if next <= self.next || end.is_none_or(|end| end > next) {
            return Err(Halt::Unavailable);
        }
        if let Err(error) = self.draft.append(&[batches]).await {
            tracing::warn!("cannot copy records from another broker: {error}");
            return Err(Halt::Unavailable);
        }
        if source.start > self.next {
            self.coverage.start = source.start;
        }
        self.coverage.purged_below = self.coverage.purged_below.max(source.purged_below);
        self.next = next;
        Ok(())
    }
}

impl AnyReplica {
    pub(super) fn hear_of_transfer(self: Rc<Self>, from: ReplicaId, note: Note, batches: Bytes) {
        let env = &self.host.store.env;
        match note {
            Note::Offer { term, index } => self.consider_offer(from, term, index),
            Note::AskSnapshot => self.serve_snapshot(from),
            Note::AskRecords(asked) => env.spawn(self.clone().serve_records(from, asked)),
            note if self.transfer.is_copying.get() => {
                self.transfer.answer.replace(Some(Box::new(Answer {
                    from,
                    note,
                    batches,
                })));
                self.changed.notify();
            }
            _ => {}
        }
    }

    fn consider_offer(self: &Rc<Self>, leader: ReplicaId, term: u64, index: u64) {
        let is_needed = self.drive(|member| member.needs_snapshot(leader, term, index));
        if is_needed && !self.transfer.is_copying.replace(true) {
            let replica = self.clone();
            self.host.store.env.spawn(async move {
                // After a failure the leader makes its offer again.
                let _ = replica.catch_up(leader).await;
                replica.transfer.is_copying.set(false);
            });
        }
    }

    pub(super) fn start_repair(self: Rc<Self>) {
        if self.transfer.is_repairing.replace(true) {
            return;
        }
        self.host.clone().store.env.spawn(async move {
            let mut from_scratch = false;
            while self.log.needs_repair() {
                if !self.transfer.is_copying.replace(true) {
                    from_scratch |= matches!(self.repair(from_scratch).await, Err(Halt::Purged));
                    self.transfer.is_copying.set(false);
                }
                self.host.store.env.clock.sleep(REPAIR_RETRY).await;
            }
            self.transfer.is_repairing.set(false);
        });
    }

    fn serve_snapshot(&self, to: ReplicaId) {
        // A new leader may need this very follower to commit anything in its term.
        let Some(term) = self.member.borrow().elected_term() else {
            return self.member.borrow().post(to, Note::Unavailable);
        };
        let ((index, machine), coverage) = (self.log.machine(), self.log.coverage());
        let snapshot = Box::new(Snapshot {
            last: EntryId {
                index,
                term: self
                    .log
                    .state()
                    .term(index)
                    .expect("the applied entry's term"),
            },
            membership: self.log.state().membership.clone(),
            start: coverage.start,
            end: self.log.applied_end(),
            purged_below: coverage.purged_below,
            machine,
        });
        self.drive(|member| {
            member.note_snapshot(to, index);
            member.post(
                to,
                Note::Snapshot {
                    term,
                    snapshot,
                    coverage,
                },
            );
        });
    }

    async fn serve_records(self: Rc<Self>, to: ReplicaId, asked: Range<Offset>) {
        let (store, log) = (&self.host.store, &self.log);
        let from = asked.start.max(log.state().start).min(asked.end);
        let mut cursor = Cursor::new(from..asked.end, store.limits.read_bytes, true);
        let is_read = asked.end <= log.applied_end() && store.read(log, &mut cursor).await.is_ok();
        let (coverage, member) = (log.coverage(), self.member.borrow());
        // Retention may have overtaken the read.
        if !is_read || coverage.start.min(asked.end) > from {
            return member.post(to, Note::Unavailable);
        }
        let (next, bytes) = (cursor.offset, cursor.batches.iter().map(Bytes::len).sum());
        let note = Note::Records {
            asked,
            next,
            coverage,
            bytes,
        };
        member.post_with(to, note, Enclosed::Batches(&cursor.batches));
    }

    /// Copies the records that lie before a snapshot, and only then shows Raft the snapshot.
    async fn catch_up(&self, leader: ReplicaId) -> Result<(), Halt> {
        let (store, log) = (&self.host.store, &self.log);
        let _turn = self.host.transfers.acquire(1).await;
        let ask_snapshot = |end: Offset| {
            self.ask(leader, Note::AskSnapshot, move |answer| match answer.note {
                Note::Snapshot {
                    term,
                    snapshot,
                    coverage,
                } if snapshot.end >= end => Some((term, *snapshot, coverage)),
                _ => None,
            })
        };
        let (mut term, mut snapshot, coverage) = ask_snapshot(Offset(0)).await?;
        let mut copy = match coverage.purged_below > log.applied_end() {
            true => {
                tracing::debug!(
                    "log {} has missed tombstones, so it is copied whole",
                    log.group
                );
                Download::new(store.draft_from_scratch(log), true)
            }
            false => Download::new(
                store
                    .draft_after_applied(log)
                    .await
                    .map_err(|_| Halt::Unavailable)?,
                false,
            ),
        };
        for round in 1..=ROUNDS_MAX {
            // Later rounds are not throttled, or they might never gain on the producers.
            let pieces = self
                .copy(&mut copy, leader, snapshot.end, round == 1)
                .await?;
            if pieces <= LAST_ROUND_PIECES || round == ROUNDS_MAX {
                break;
            }
            (term, snapshot, _) = ask_snapshot(copy.next).await?;
        }
        if copy.next == snapshot.end && log.check_open().is_ok() {
            snapshot.start = snapshot.start.max(copy.coverage.start).min(snapshot.end);
            snapshot.purged_below = copy.coverage.purged_below.min(snapshot.end);
            self.drive(|member| member.step_snapshot(leader, term, snapshot, copy.draft));
        }
        Ok(())
    }

    /// Tries each peer in turn. One takes over where another failed, as it may be damaged too.
    async fn repair(&self, from_scratch: bool) -> Result<(), Halt> {
        let (store, log) = (&self.host.store, &self.log);
        let _turn = self.host.transfers.acquire(1).await;
        let peers: Vec<_> = log
            .state()
            .membership
            .members()
            .filter(|id| *id != self.id)
            .collect();
        let mut begun = None;
        for source in peers.repeat(2) {
            let (repair, mut copy) = match begun.take() {
                Some(begun) => begun,
                None => {
                    let begun = store.begin_repair(log, from_scratch).await;
                    let (repair, draft) = begun.ok_or(Halt::Unavailable)?;
                    let copy = Download::new(draft, repair.is_from_scratch);
                    (repair, copy)
                }
            };
            match self.copy(&mut copy, source, repair.end, true).await {
                Ok(_) => {
                    let finished = store.finish_repair(log, repair, copy.draft, copy.coverage);
                    return finished.await.map_err(|_| Halt::Unavailable);
                }
                Err(Halt::Unavailable) => begun = (!copy.is_from_scratch).then_some((repair, copy)),
                Err(Halt::Purged) => return Err(Halt::Purged),
            }
        }
        Err(Halt::Unavailable)
    }

    /// Returns how many pieces it took. A throttled copy pauses for as long as each took, which
    /// leaves the disks and the network to others for half of the time.
    async fn copy(
        &self,
        copy: &mut Download,
        source: ReplicaId,
        end: Offset,
        is_throttled: bool,
    ) -> Result<usize, Halt> {
        let (store, mut pieces) = (&self.host.store, 0);
        while copy.next < end {
            let (wanted, began) = (copy.next..end, store.env.clock.now());
            let answer = self.ask(
                source,
                Note::AskRecords(wanted.clone()),
                |answer| match answer.note {
                    Note::Records {
                        asked,
                        next,
                        coverage,
                        ..
                    } if asked == wanted && next <= end => Some((answer.batches, next, coverage)),
                    _ => None,
                },
            );
            let (batches, next, coverage) = answer.await?;
            let _space = store
                .reserve_space(batches.len())
                .ok_or(Halt::Unavailable)?;
            copy.add(batches, next, coverage).await?;
            pieces += 1;
            if is_throttled && pieces > UNTHROTTLED_PIECES {
                store.env.clock.sleep(store.env.clock.now() - began).await;
            }
        }
        Ok(pieces)
    }

    /// Waits for an answer from `source` that `accept` makes something of.
    async fn ask<T>(
        &self,
        source: ReplicaId,
        question: Note,
        accept: impl Fn(Answer) -> Option<T>,
    ) -> Result<T, Halt> {
        let outcome = || match self.transfer.answer.take().filter(|it| it.from == source) {
            _ if self.log.check_open().is_err() || !self.host.peers.is_up(source.node()) => {
                Some(Err(Halt::Unavailable))
            }
            Some(answer) if matches!(answer.note, Note::Unavailable) => {
                Some(Err(Halt::Unavailable))
            }
            answer => accept(*answer?).map(Ok),
        };
        for _ in 0..ASKINGS_MAX {
            self.transfer.answer.take();
            self.member.borrow().post(source, question.clone());
            let answered = self.changed.until_some(&outcome);
            if let Some(outcome) = self
                .host
                .store
                .env
                .clock
                .timeout(ANSWER_TIMEOUT, answered)
                .await
            {
                return outcome;
            }
        }
        Err(Halt::Unavailable)
    }
}

impl Member {
    /// Answers a leader's offer of a snapshot at `index`, if this replica is there already.
    fn needs_snapshot(&mut self, leader: ReplicaId, term: u64, index: u64) -> bool {
        let is_there = self.raft.raft_log.committed >= index;
        if is_there && term > 0 {
            // Raft answers an append from before its commit index with that index.
            let msg_type = MessageType::MsgAppend;
            self.step(Message {
                msg_type,
                from: leader.0,
                term,
                ..Message::default()
            });
        }
        !is_there && term >= self.raft.term && !self.is_installing()
    }

    fn step_snapshot(&mut self, leader: ReplicaId, term: u64, snapshot: Snapshot, draft: Draft) {
        let mut shown = eraftpb::Snapshot::default();
        let metadata = shown.mut_metadata();
        (metadata.index, metadata.term) = (snapshot.last.index, snapshot.last.term);
        metadata.set_conf_state(raft_log::conf_state(&snapshot.membership));
        self.step(Message {
            msg_type: MessageType::MsgSnapshot,
            from: leader.0,
            term,
            snapshot: Some(shown).into(),
            ..Message::default()
        });
        // Raft has no use for one that the entries received meanwhile have reached.
        if self.raft.snap().is_some() {
            tracing::debug!("log {} is catching up through a snapshot", self.log.group);
            self.accepted = Some(Box::new((snapshot, draft)));
        }
    }
}
