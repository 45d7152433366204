//! One member of one Raft group.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use raft::eraftpb::{Message, MessageType};
use raft::{RawNode, Ready, SnapshotStatus, StateRole};

use super::raft_log::{self, RaftLog};
use super::{Host, Machine};
use crate::error::{ErrorCode, Refusal};
use crate::runtime::Condition;
use crate::storage::{Append, Draft, Log, Payload, Snapshot, StorageError, Vote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Waits while the journal is full.
    Normal,
    /// Never waits for a checkpoint, since it may be what frees the disk for one.
    Essential,
}

/// Stands for everything that a leader had proposed at some moment.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    term: u64,
    index: u64,
}

/// What to do when a `Ready` is durable.
pub(super) struct Saving {
    number: u64,
    messages: Vec<Message>,
}

pub struct Replica<M: ?Sized> {
    pub log: Rc<Log>,
    pub(super) priority: Priority,
    host: Rc<Host>,
    this: Weak<Replica<dyn Machine>>,
    node: RefCell<RawNode<RaftLog>>,
    /// In the host's queue, or being saved. One `Ready` is in flight at a time.
    pub(super) scheduled: Cell<bool>,
    /// The last entry applied as the leader of its term.
    led: Cell<Ticket>,
    /// The records that go with the snapshot that Raft has accepted.
    pub(super) draft: RefCell<Option<Draft>>,
    changed: Condition,
    pub machine: RefCell<M>,
}

impl<M: Machine> Replica<M> {
    /// Brings `machine` up to the log's committed entries. A sole voter elects itself.
    pub fn open(
        host: &Rc<Host>,
        log: Rc<Log>,
        id: u64,
        priority: Priority,
        mut machine: M,
    ) -> Result<Rc<Self>, StorageError> {
        log.check_open()?;
        let (applied_index, snapshot) = log.machine();
        if applied_index > 0 {
            machine.restore(&snapshot);
        }
        let commit_index = log.state().vote.commit_index;
        apply_through(&log, &mut machine, commit_index);
        let config = raft::Config {
            applied: log.applied_index(),
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: 1 << 20,
            ..raft::Config::new(id)
        };
        let node = RawNode::new(&config, RaftLog(log.clone()), &host.logger)
            .expect("a valid Raft configuration");
        let replica = Rc::new_cyclic(|this: &Weak<Self>| Self {
            log,
            priority,
            host: host.clone(),
            this: this.clone(),
            node: RefCell::new(node),
            scheduled: Cell::new(false),
            led: Cell::new(Ticket { term: 0, index: 0 }),
            draft: RefCell::default(),
            changed: Condition::default(),
            machine: RefCell::new(machine),
        });
        let this = Rc::downgrade(&replica);
        replica.log.attach(move || {
            let replica = this.upgrade()?;
            Some((
                replica.log.applied_index(),
                replica.machine.borrow().snapshot().into(),
            ))
        });
        if replica.is_sole_voter() {
            replica.drive(|node| node.campaign().expect("a voter may campaign"));
        }
        Ok(replica)
    }
}

impl<M: Machine + ?Sized> Replica<M> {
    /// The term that this replica leads, once it has applied every entry of earlier terms.
    pub fn leading_term(&self) -> Option<u64> {
        let raft = &self.node.borrow().raft;
        (raft.state == StateRole::Leader && raft.term == self.led.get().term).then_some(raft.term)
    }

    /// Why this replica cannot serve, if it cannot.
    pub fn check_leading(&self) -> Result<u64, Refusal> {
        self.log.check_open()?;
        self.leading_term().ok_or_else(|| {
            Refusal::new(
                ErrorCode::NotLeaderOrFollower,
                "this broker is not the leader",
            )
        })
    }

    pub async fn until_leading(&self) -> Result<(), StorageError> {
        self.changed
            .until(|| self.leading_term().is_some() || self.log.check_open().is_err())
            .await;
        self.log.check_open()
    }

    /// An error means that nothing was proposed.
    pub fn propose(&self, payload: Payload) -> Result<Ticket, Refusal> {
        self.check_leading()?;
        let mut message = Message::default();
        message.set_msg_type(MessageType::MsgPropose);
        message.set_entries(vec![raft_log::to_raft(payload)].into());
        let stepped = self.drive(|node| node.raft.step(message));
        stepped
            .map_err(|_| Refusal::new(ErrorCode::NotLeaderOrFollower, "the leader is changing"))?;
        Ok(self.ticket())
    }

    /// Stands for everything proposed so far.
    pub fn ticket(&self) -> Ticket {
        let raft = &self.node.borrow().raft;
        Ticket {
            term: raft.term,
            index: raft.raft_log.last_index(),
        }
    }

    /// Waits until the proposals are committed and applied. An error leaves that unknown.
    pub async fn committed(&self, ticket: Ticket) -> Result<(), Refusal> {
        let outcome = || {
            let led = self.led.get();
            if led.term == ticket.term && led.index >= ticket.index {
                return Some(Ok(()));
            }
            let cause = match self.check_leading() {
                Ok(term) if term == ticket.term => return None,
                Ok(_) => "the leader changed".into(),
                Err(refusal) => refusal.message,
            };
            Some(Err(Refusal::new(
                ErrorCode::RequestTimedOut,
                format!("the write may or may not have been stored: {cause}"),
            )))
        };
        self.changed.until_some(outcome).await
    }

    /// Tells those who wait that the log has been closed.
    pub fn wake_waiters(&self) {
        self.changed.notify();
    }

    /// Moves Raft's time on. `election_ticks` comes from the caller so that a seed can fix it.
    pub fn tick(&self, election_ticks: usize) {
        if self.is_installing() {
            return;
        }
        self.drive(|node| {
            node.raft.set_randomized_election_timeout(election_ticks);
            node.tick()
        });
    }

    /// Takes a peer's message. A snapshot goes to [`Self::step_snapshot`] instead.
    pub fn step(&self, message: Message) {
        assert_ne!(message.get_msg_type(), MessageType::MsgSnapshot);
        if message.get_msg_type() == MessageType::MsgTimeoutNow && self.is_installing() {
            return;
        }
        // Raft rejects only messages that it must ignore.
        let _ = self.drive(|node| node.step(message));
    }

    /// The snapshot that a message carries.
    pub fn snapshot_in(message: &Message) -> Snapshot {
        raft_log::snapshot_from_raft(message.get_snapshot())
    }

    /// Takes a leader's snapshot, with a `draft` that holds its records up to the snapshot's end.
    pub fn step_snapshot(&self, message: Message, draft: Draft) {
        let pending =
            |node: &RawNode<RaftLog>| node.snap().map(|snapshot| snapshot.get_metadata().index);
        self.drive(|node| {
            let before = pending(node);
            if node.step(message).is_ok() && pending(node) != before {
                self.draft.replace(Some(draft));
            }
        });
    }

    /// Tells a leader how sending a snapshot to `peer` ended.
    pub fn report_snapshot(&self, peer: u64, delivered: bool) {
        let status = if delivered {
            SnapshotStatus::Finish
        } else {
            SnapshotStatus::Failure
        };
        self.drive(|node| node.report_snapshot(peer, status));
    }

    /// Runs `action` on the Raft node, and sees to its consequences.
    fn drive<T>(&self, action: impl FnOnce(&mut RawNode<RaftLog>) -> T) -> T {
        let mut node = self.node.borrow_mut();
        let role = (node.raft.term, node.raft.state);
        let outcome = action(&mut node);
        let raft_log = &node.raft.raft_log;
        let index = raft_log.committed.min(raft_log.persisted);
        // After a snapshot the log is ahead of Raft here, and there may be nothing to apply.
        if index > raft_log.applied {
            apply_through(&self.log, &mut *self.machine.borrow_mut(), index);
            node.advance_apply_to(index);
            if node.raft.state == StateRole::Leader
                && self.log.state().term(index) == Some(node.raft.term)
            {
                self.led.set(Ticket {
                    term: node.raft.term,
                    index,
                });
            }
            self.changed.notify();
        } else if role != (node.raft.term, node.raft.state) {
            self.changed.notify();
        }
        if !self.scheduled.get() && self.has_work(&node) {
            self.scheduled.set(true);
            self.host
                .schedule(self.this.upgrade().expect("a replica in use"));
        }
        outcome
    }

    /// A new commit index alone is not worth a write: it is saved with the next change.
    fn has_work(&self, node: &RawNode<RaftLog>) -> bool {
        let (raft, vote) = (&node.raft, self.log.state().vote);
        !raft.raft_log.unstable_entries().is_empty()
            || !raft.msgs.is_empty()
            || node.snap().is_some()
            || (raft.term, raft.vote) != (vote.term, vote.voted_for)
    }

    /// Whether a snapshot is in the log but not yet durable. The replica must not campaign then:
    /// Raft would look for the entries that the snapshot replaced, and panic.
    fn is_installing(&self) -> bool {
        self.log.applied_index() > self.node.borrow().raft.raft_log.applied
    }

    fn is_sole_voter(&self) -> bool {
        let raft = &self.node.borrow().raft;
        raft.prs().is_singleton() && raft.promotable()
    }

    /// Whether the next `Ready` writes to segments, and so needs the log's lock.
    pub(super) fn needs_lock(&self, large_append_bytes: usize) -> bool {
        let node = self.node.borrow();
        let entries = node.raft.raft_log.unstable_entries().iter();
        let batch_bytes: usize = entries
            .filter(|entry| entry.context.is_empty())
            .map(|entry| entry.data.len())
            .sum();
        batch_bytes >= large_append_bytes || node.snap().is_some()
    }

    /// Takes Raft's next `Ready`, and has `save` put what it holds into the log at once.
    pub(super) fn take_ready<T>(
        &self,
        save: impl FnOnce(Option<Snapshot>, Option<Append<Entries>>) -> T,
    ) -> (T, Saving) {
        let sole_voter = self.is_sole_voter();
        let mut node = self.node.borrow_mut();
        let mut ready: Ready = node.ready();
        self.host.send(self.log.group, ready.take_messages());
        let saving = Saving {
            number: ready.number(),
            messages: ready.take_persisted_messages(),
        };

        let snapshot =
            (!ready.snapshot().is_empty()).then(|| raft_log::snapshot_from_raft(ready.snapshot()));
        if let Some(snapshot) = &snapshot {
            self.machine.borrow_mut().restore(&snapshot.machine);
        }
        let (raft, entries) = (&node.raft, ready.take_entries());
        let last_index = raft.raft_log.last_index();
        // With no other voter, an entry is committed by the very write that saves it.
        let commit_index = if sole_voter && raft.state == StateRole::Leader {
            last_index
        } else {
            raft.raft_log.committed
        };
        let append = ready.must_sync().then(|| Append {
            vote: Vote {
                term: raft.term,
                voted_for: raft.vote,
                commit_index,
            },
            first_index: last_index + 1 - entries.len() as u64,
            entries: entries.into_iter().map(raft_log::from_raft as _),
        });
        let saved = save(snapshot, append);
        node.advance_append_async(ready);
        (saved, saving)
    }

    pub(super) fn saved(&self, saving: Saving) {
        self.scheduled.set(false);
        self.host.send(self.log.group, saving.messages);
        self.drive(|node| node.on_persist_ready(saving.number));
    }
}

type Entries = std::iter::Map<
    std::vec::IntoIter<raft::eraftpb::Entry>,
    fn(raft::eraftpb::Entry) -> (u64, Payload),
>;

fn apply_through<M: Machine + ?Sized>(log: &Log, machine: &mut M, last_index: u64) {
    let first_index = log.applied_index() + 1;
    for index in first_index..=last_index {
        machine.apply(
            log.state()
                .entry(index)
                .expect("unapplied entries stay in memory"),
        );
    }
    log.set_applied(last_index.max(first_index - 1));
}

impl From<StorageError> for Refusal {
    fn from(error: StorageError) -> Self {
        Self::new(ErrorCode::KafkaStorageError, error.to_string())
    }
}
