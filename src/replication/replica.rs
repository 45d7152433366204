//! One member of one Raft group, as the rest of the broker sees it.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use bytes::Bytes;
use raft::eraftpb::Message;

use super::member::Member;
use super::transfer::Transfer;
use super::wire::Note;
use super::{AnyReplica, Host, Machine};
use crate::error::{ErrorCode, Refusal};
use crate::runtime::Condition;
use crate::storage::{Log, Membership, NodeId, Owner, Payload, ReplicaId, StorageError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Waits while the journal is full. Followers learn of a commit with the next message.
    Normal,
    /// Never waits for a checkpoint, since it may be what frees the disk for one. Followers learn
    /// of a commit at once.
    Essential,
}

/// Stands for everything that a leader had proposed at some moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ticket {
    pub(super) term: u64,
    pub(super) index: u64,
}

impl Ticket {
    pub fn term(self) -> u64 {
        self.term
    }

    pub fn index(self) -> u64 {
        self.index
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub id: ReplicaId,
    pub term: u64,
    /// It can serve as the leader.
    pub leads: bool,
    /// The voters that keep up, this one included. Empty unless it leads.
    pub in_sync: Vec<NodeId>,
    /// The wanted revision, if it leads and the membership has got there. Replicas that the
    /// revision leaves out may then be deleted.
    pub settled: Option<u64>,
    /// Its log is offline. It can come back only as a new incarnation, from its peers.
    pub is_damaged: bool,
}

pub struct Replica<M: ?Sized> {
    pub log: Rc<Log>,
    pub(super) id: ReplicaId,
    pub(super) priority: Priority,
    pub(super) host: Rc<Host>,
    pub(super) this: Weak<AnyReplica>,
    pub(super) member: RefCell<Member>,
    pub(super) transfer: Transfer,
    /// Whether it is on the host's list for the next tick.
    awaits_tick: Cell<bool>,
    /// Whether it is on the host's list of leaders with entries to send.
    awaits_sending: Cell<bool>,
    pub(super) changed: Condition,
    pub machine: RefCell<M>,
}

impl<M: Machine> Replica<M> {
    /// Brings `machine` up to the log's committed entries. A sole voter elects itself.
    pub fn open(
        host: &Rc<Host>,
        log: Rc<Log>,
        priority: Priority,
        mut machine: M,
    ) -> Result<Rc<Self>, StorageError> {
        log.check_open()?;
        let (applied_index, snapshot) = log.machine();
        if applied_index > 0 {
            machine.restore(&snapshot);
        }
        let (id, commit_index) = (log.state().id, log.state().vote.commit_index);
        apply_through(&log, &mut machine, commit_index);
        let replica = Rc::new_cyclic(|this: &Weak<Self>| Self {
            member: RefCell::new(Member::new(host, &log, priority)),
            log,
            id,
            priority,
            host: host.clone(),
            this: this.clone(),
            transfer: Transfer::default(),
            awaits_tick: Cell::new(false),
            awaits_sending: Cell::new(false),
            changed: Condition::default(),
            machine: RefCell::new(machine),
        });
        replica.log.attach(Rc::<Self>::downgrade(&replica));
        host.register(replica.log.group, replica.this.clone());
        replica.drive(Member::start);
        Ok(replica)
    }
}

impl<M: Machine> Owner for Replica<M> {
    fn snapshot(&self) -> Bytes {
        self.machine.borrow().snapshot().into()
    }

    fn alert(&self) {
        self.changed.notify();
        self.tick_soon();
    }
}

impl<M: ?Sized> Drop for Replica<M> {
    fn drop(&mut self) {
        self.host.unregister(self.log.group);
    }
}

impl<M: Machine + ?Sized> Replica<M> {
    /// The term that this replica leads, once it has applied every entry of earlier terms.
    /// When that ends, the term never comes back.
    pub fn leading_term(&self) -> Option<u64> {
        self.member.borrow().leading_term()
    }

    /// Why this replica cannot serve, if it cannot.
    pub fn check_leading(&self) -> Result<u64, Refusal> {
        self.log.check_open()?;
        let refusal = || {
            Refusal::new(
                ErrorCode::NotLeaderOrFollower,
                "this broker is not the leader",
            )
        };
        self.leading_term().ok_or_else(refusal)
    }

    /// The broker that leads, as far as this replica knows.
    pub fn leader(&self) -> Option<NodeId> {
        self.member.borrow().leader().map(ReplicaId::node)
    }

    pub fn is_sole_voter(&self) -> bool {
        self.member.borrow().is_sole_voter()
    }

    pub fn voter_count(&self) -> usize {
        self.log.state().membership.voters.len()
    }

    /// Zero unless it leads.
    pub fn in_sync_count(&self) -> usize {
        self.member.borrow().in_sync_count()
    }

    pub fn standing(&self) -> Standing {
        let (member, is_open) = (self.member.borrow(), self.log.check_open().is_ok());
        let leads = is_open && member.leading_term().is_some();
        let voters = &self.log.state().membership.voters;
        let in_sync = voters.iter().filter(|id| leads && member.is_in_sync(**id));
        Standing {
            id: self.id,
            term: member.raft.term,
            leads,
            in_sync: in_sync.map(|id| id.node()).collect(),
            settled: member.settled().filter(|_| leads),
            is_damaged: !is_open && self.host.store.has(&self.log),
        }
    }

    /// Waits until `ready` holds, trying again when entries are applied or the leader changes.
    pub async fn until(&self, ready: impl FnMut() -> bool) {
        self.changed.until(ready).await;
    }

    pub async fn until_leading(&self) -> Result<(), StorageError> {
        self.until(|| self.leading_term().is_some() || self.log.check_open().is_err())
            .await;
        self.log.check_open()
    }

    /// Says what the membership should be. Whichever replica leads moves it there.
    pub fn want(&self, wanted: Membership) {
        if self.member.borrow().wanted.as_ref() != Some(&wanted) {
            self.drive(|member| member.want(wanted));
            self.host.note_change(self.log.group);
        }
    }

    /// An error means that nothing was proposed.
    pub fn propose(&self, payload: Payload) -> Result<Ticket, Refusal> {
        self.check_leading()?;
        Ok(self.drive(|member| member.propose(payload)))
    }

    /// Stands for everything proposed so far.
    pub fn ticket(&self) -> Ticket {
        self.member.borrow().ticket()
    }

    /// Waits until the proposals are committed and applied. An error leaves that unknown.
    pub async fn committed(&self, ticket: Ticket) -> Result<(), Refusal> {
        let outcome = || {
            let member = self.member.borrow();
            if member.led.term == ticket.term && member.led.index >= ticket.index {
                return Some(Ok(()));
            }
            let cause = match self.log.check_open() {
                Ok(()) if member.lead.is_some() && member.raft.term == ticket.term => return None,
                Ok(()) => "this broker is no longer the leader".into(),
                Err(error) => error.to_string(),
            };
            Some(Err(Refusal::new(
                ErrorCode::RequestTimedOut,
                format!("the write may or may not have been stored: {cause}"),
            )))
        };
        self.changed.until_some(outcome).await
    }

    /// Proves that no other replica led before this call. A leader that has been cut off or paused
    /// does not know that it has been replaced, and lacks what its successor has acknowledged.
    pub async fn confirm_lead(&self) -> Result<(), Refusal> {
        match self.is_sole_voter() {
            true => Ok(()),
            false => self.committed(self.propose(Payload::Blank)?).await,
        }
    }

    /// Waits until a restart would apply again everything that has been applied so far.
    pub async fn save_commit(&self) -> Result<(), StorageError> {
        let index = self.log.applied_index();
        self.drive(|member| member.commit_to_save = index);
        self.until(|| {
            self.member.borrow().durable_commit >= index || self.log.check_open().is_err()
        })
        .await;
        self.log.check_open()
    }

    /// Tells those who wait that the log has been closed.
    pub fn wake_waiters(&self) {
        self.changed.notify();
    }

    pub(super) fn step(&self, message: Message) {
        self.drive(|member| member.step(message));
    }

    pub(super) fn hear(&self, from: ReplicaId, note: Note, batches: Bytes) {
        match note {
            Note::Rest { term, commit } => self.drive(|member| member.rest(from, term, commit)),
            Note::Wake => self.drive(Member::answer_call),
            Note::Resign { term } => self.drive(|member| member.note_resignation(from, term)),
            note => self.shared().hear_of_transfer(from, note, batches),
        }
    }

    pub(super) fn peer_changed(&self, node: NodeId) {
        self.drive(|member| member.peer_changed(node));
        self.changed.notify();
    }

    pub(super) fn send_entries(&self) {
        self.awaits_sending.set(false);
        self.drive(Member::send_entries);
    }

    /// Whether it leads, and has a successor to wait for.
    pub(super) fn leave(&self) -> bool {
        self.drive(|member| member.hand_over(|_| true))
    }

    pub(super) fn tick(&self) {
        self.awaits_tick.set(false);
        if self.log.check_open().is_err() {
            self.host.note_change(self.log.group);
            return self.drive(Member::retire);
        }
        if self.log.needs_repair() {
            self.shared().start_repair();
        }
        self.drive(Member::tick);
    }

    /// Runs `action` on the Raft node, and sees to its consequences.
    pub(super) fn drive<T>(&self, action: impl FnOnce(&mut Member) -> T) -> T {
        let member = &mut *self.member.borrow_mut();
        let (role, leading_term) = (member.role(), member.leading_term());
        let outcome = action(member);
        if member.role() != role {
            member.take_up_role();
            self.changed.notify();
        }
        member.hold_for_followers();
        while let Some(index) = member.applicable_index() {
            let has_new_members = apply_through(&self.log, &mut *self.machine.borrow_mut(), index);
            member.applied(index, has_new_members);
            self.changed.notify();
        }
        member.continue_hand_over();
        member.post_messages();
        if std::mem::take(&mut member.has_news) || member.leading_term() != leading_term {
            self.host.note_change(self.log.group);
            self.changed.notify();
        }
        if std::mem::take(&mut member.has_unsent) && !self.awaits_sending.replace(true) {
            self.host.send_soon(self.this.clone());
        }
        if !member.is_saving && member.has_unsaved() {
            member.is_saving = true;
            self.host.to_save.push(self.shared());
        }
        if !member.is_resting {
            self.tick_soon();
        }
        outcome
    }

    fn tick_soon(&self) {
        if !self.awaits_tick.replace(true) {
            self.host.tick_soon(self.this.clone());
        }
    }

    fn shared(&self) -> Rc<AnyReplica> {
        self.this.upgrade().expect("a replica in use")
    }
}

/// Returns whether any of the entries held a membership.
fn apply_through<M: Machine + ?Sized>(log: &Log, machine: &mut M, last_index: u64) -> bool {
    let (first_index, mut membership) = (log.applied_index() + 1, None);
    for index in first_index..=last_index {
        let state = log.state();
        let entry = state
            .entry(index)
            .expect("unapplied entries stay in memory");
        machine.apply(entry);
        if let Payload::Members(members) = &entry.payload {
            membership = Some(members.clone());
        }
    }
    log.set_applied(last_index.max(first_index - 1));
    membership
        .map(|members| log.set_membership(*members))
        .is_some()
}

impl From<StorageError> for Refusal {
    fn from(error: StorageError) -> Self {
        Self::new(ErrorCode::KafkaStorageError, error.to_string())
    }
}
