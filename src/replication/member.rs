//! A Raft node and what surrounds it in every role: messages in, messages out, entries applied.
//!
//! It drives the crate's `Raft` directly. A `RawNode` would copy every entry twice more, and hold
//! each message back until the next save.

use std::rc::Rc;

use raft::eraftpb::{Message, MessageType};
use raft::{INVALID_ID, Raft, StateRole};

use super::election::{ELECTION_TICKS, Patience};
use super::host::TICK;
use super::leader::{HEARTBEAT_TICKS, Lead};
use super::raft_log::RaftLog;
use super::timing::Stopwatch;
use super::wire::{Enclosed, Fields, Head, Note};
use super::{Host, Priority, Ticket};
use crate::runtime::Lease;
use crate::storage::{Draft, Log, Membership, NodeId, ReplicaId, Snapshot, StorageError};

const MESSAGE_BYTES_MAX: u64 = 512 << 10;
/// For each follower. Past this, entries wait and then share a message.
const MESSAGES_IN_FLIGHT: usize = 64;

pub struct Member {
    pub raft: Raft<RaftLog>,
    pub host: Rc<Host>,
    pub log: Rc<Log>,
    priority: Priority,
    /// Present exactly while Raft leads.
    pub lead: Option<Box<Lead>>,
    /// The last entry applied as the leader of its term.
    pub led: Ticket,
    pub wanted: Option<Membership>,
    pub patience: Patience,
    /// Not ticked, until something wakes it.
    pub is_resting: bool,
    /// In the host's queue, or being saved.
    pub is_saving: bool,
    /// The term and the vote that are on the disk.
    pub durable_vote: (u64, u64),
    /// The commit index that a restart would find, and the least that someone waits for it to be.
    pub durable_commit: u64,
    pub commit_to_save: u64,
    /// A snapshot that Raft has accepted and the log has yet to, with its records.
    pub accepted: Option<Box<(Snapshot, Draft)>>,
    /// Covers the entries received since the last save began.
    pub received: Option<Lease>,
    owed: Option<Owed>,
    /// Its standing has changed in more than who leads.
    pub has_news: bool,
    /// It has proposed something that followers should get.
    pub has_unsent: bool,
    pub stopwatch: Stopwatch,
}

/// An acknowledgement that waits for the disk. A later one covers those before it.
struct Owed {
    leader: u64,
    term: u64,
    index: u64,
    /// How far the log was durable when the leader last heard.
    told_index: u64,
}

impl Member {
    pub fn new(host: &Rc<Host>, log: &Rc<Log>, priority: Priority) -> Self {
        let config = raft::Config {
            applied: log.applied_index(),
            pre_vote: true,
            check_quorum: true,
            election_tick: ELECTION_TICKS,
            heartbeat_tick: HEARTBEAT_TICKS,
            max_size_per_msg: MESSAGE_BYTES_MAX,
            max_inflight_msgs: MESSAGES_IN_FLIGHT,
            skip_bcast_commit: priority == Priority::Normal,
            ..raft::Config::new(log.state().id.0)
        };
        let raft = Raft::new(&config, RaftLog(log.clone()), &host.logger);
        let raft = raft.expect("a valid Raft configuration");
        Self {
            durable_vote: (raft.term, raft.vote),
            durable_commit: raft.raft_log.committed,
            commit_to_save: 0,
            raft,
            host: host.clone(),
            log: log.clone(),
            priority,
            lead: None,
            led: Ticket::default(),
            wanted: None,
            patience: Patience::default(),
            is_resting: false,
            is_saving: false,
            accepted: None,
            received: None,
            owed: None,
            has_news: false,
            has_unsent: false,
            stopwatch: Stopwatch::default(),
        }
    }

    pub fn id(&self) -> ReplicaId {
        ReplicaId(self.raft.id)
    }

    pub fn leader(&self) -> Option<ReplicaId> {
        (self.raft.leader_id != INVALID_ID).then_some(ReplicaId(self.raft.leader_id))
    }

    pub fn is_sole_voter(&self) -> bool {
        self.raft.prs().is_singleton() && self.raft.promotable()
    }

    pub fn vote_is_durable(&self) -> bool {
        self.durable_vote == (self.raft.term, self.raft.vote)
    }

    /// Whether Raft has a snapshot that is not yet durable. The entries that it replaced must
    /// then be neither applied nor looked for.
    pub fn is_installing(&self) -> bool {
        self.accepted.is_some() || self.log.applied_index() > self.raft.raft_log.persisted
    }

    pub fn ticket(&self) -> Ticket {
        Ticket {
            term: self.raft.term,
            index: self.raft.raft_log.last_index(),
        }
    }

    /// Whenever this changes, [`Self::take_up_role`] is due.
    pub fn role(&self) -> (u64, u64, StateRole, u64) {
        (
            self.raft.term,
            self.raft.vote,
            self.raft.state,
            self.raft.leader_id,
        )
    }

    pub fn take_up_role(&mut self) {
        if self.raft.state == StateRole::Leader {
            self.begin_leading();
        } else {
            self.end_leading();
            self.await_leader();
        }
    }

    pub fn wake(&mut self) {
        self.is_resting = false;
        if let Some(lead) = &mut self.lead {
            lead.idle_ticks = 0;
        }
    }

    /// Stops being ticked, and gives back the memory that being busy took.
    pub fn fall_asleep(&mut self) {
        self.is_resting = true;
        self.raft.election_elapsed = 0;
        self.raft.maybe_free_inflight_buffers();
        self.raft.msgs.shrink_to_fit();
        self.raft.raft_log.unstable.entries.shrink_to_fit();
    }

    pub fn tick(&mut self) {
        match self.lead {
            _ if self.is_resting => {}
            Some(_) => self.tick_leader(),
            None => self.tick_follower(),
        }
    }

    /// Ends its part in the group, since its log has been closed.
    pub fn retire(&mut self) {
        self.step_down();
        (self.accepted, self.received, self.is_saving) = (None, None, true);
        self.fall_asleep();
    }

    pub fn peer_changed(&mut self, node: NodeId) {
        if self.lead.is_some() {
            self.follower_changed(node);
        } else {
            self.reconsider_leader(node);
        }
    }

    pub fn step(&mut self, message: Message) {
        use MessageType::*;
        let (kind, from) = (message.msg_type, ReplicaId(message.from));
        let is_past_end = message.index > self.raft.raft_log.last_index();
        let is_current = message.term >= self.raft.term;
        match kind {
            MsgHeartbeat if is_current && !self.has_reached(message.commit) => return,
            MsgAppend if is_current && !self.make_room_for(&message) => return,
            MsgAppendResponse if is_past_end && message.term == self.raft.term => return,
            MsgTimeoutNow if !self.may_campaign() => return,
            MsgRequestPreVote | MsgRequestVote => self.note_candidate(&message),
            _ => {}
        }
        let is_routine = matches!(kind, MsgAppendResponse | MsgHeartbeatResponse);
        // Raft refuses only proposals.
        let _ = self.raft.step(message);
        if is_routine && self.raft.state == StateRole::Leader {
            self.heard_from_follower(from);
        } else {
            self.wake();
        }
    }

    /// Whether the log has the entries up to `index`, which a leader says that it acknowledged.
    pub fn has_reached(&self, index: u64) -> bool {
        let has_reached = index <= self.raft.raft_log.last_index();
        if !has_reached {
            let cause = format!("it has lost entry {index}, which it had acknowledged");
            self.log.take_offline(&StorageError::Unusable(cause));
        }
        has_reached
    }

    /// A follower that is short of memory or disk drops batches. The leader sends them again.
    fn make_room_for(&mut self, append: &Message) -> bool {
        let bytes: usize = append.entries.iter().map(|entry| entry.data.len()).sum();
        let is_after_gap = append.index > self.raft.raft_log.last_index();
        if bytes == 0 || is_after_gap || self.priority == Priority::Essential {
            return true;
        }
        let host = &self.host;
        let has_room = host.unsaved.available() > 0 && host.store.reserve_space(bytes).is_some();
        if has_room {
            let lease = self.received.get_or_insert_with(|| host.unsaved.take(0));
            lease.resize(lease.amount() + bytes);
        } else if host.unsaved.available() == 0 {
            self.call_when_room(ReplicaId(append.from));
        }
        has_room
    }

    /// Otherwise the leader would try again only after its next heartbeat.
    fn call_when_room(&self, leader: ReplicaId) {
        tracing::debug!("log {} has no memory for more entries", self.log.group);
        let (host, head) = (self.host.clone(), self.head(leader, Note::Wake));
        self.host.store.env.spawn(async move {
            let room = host.unsaved.acquire(host.unsaved.limit() / 2);
            let heartbeat = TICK * HEARTBEAT_TICKS as u32;
            if host
                .store
                .env
                .clock
                .timeout(heartbeat, room)
                .await
                .is_some()
            {
                host.peers.post(&head, Enclosed::Nothing);
            }
        });
    }

    /// The index up to which entries should be applied now, if there are any.
    pub fn applicable_index(&self) -> Option<u64> {
        let log = &self.raft.raft_log;
        let index = log.committed.min(log.persisted);
        (index > log.applied && self.raft.snap().is_none() && !self.is_installing())
            .then_some(index)
    }

    pub fn applied(&mut self, index: u64, has_new_members: bool) {
        self.raft.commit_apply(index);
        let term = self.raft.term;
        if self.lead.is_some() && self.log.state().term(index) == Some(term) {
            self.led = Ticket { term, index };
            let store = &self.host.store;
            self.stopwatch
                .applied(store.env.clock.now(), index, &store.counters);
        }
        if has_new_members {
            self.adopt_membership();
        }
    }

    pub fn post(&self, to: ReplicaId, note: Note) {
        self.post_with(to, note, Enclosed::Nothing);
    }

    pub fn post_with(&self, to: ReplicaId, note: Note, enclosed: Enclosed) {
        self.host.peers.post(&self.head(to, note), enclosed);
    }

    fn head(&self, to: ReplicaId, note: Note) -> Head {
        let (group, from) = (self.log.group, self.id());
        Head {
            group,
            from,
            to,
            note,
        }
    }

    /// Sends what may go. Nothing does before the term and the vote are durable, and no entry is
    /// acknowledged before it is. A leader's entries need not wait for its own disk.
    pub fn post_messages(&mut self) {
        if !self.has_unsaved() {
            // Entries that it had already will never be saved.
            self.received = None;
        }
        if !self.vote_is_durable() {
            return;
        }
        let (term, persisted) = (self.raft.term, self.raft.raft_log.persisted);
        self.owed.take_if(|owed| owed.term != term);
        let mut messages = std::mem::take(&mut self.raft.msgs);
        for message in messages.drain(..) {
            match message.msg_type {
                MessageType::MsgAppendResponse if message.term != term => {}
                MessageType::MsgAppendResponse if !message.reject && message.index > persisted => {
                    let (leader, index) = (message.to, message.index);
                    let owed = self.owed.get_or_insert(Owed {
                        leader,
                        term,
                        index,
                        told_index: persisted,
                    });
                    owed.index = owed.index.max(index);
                }
                MessageType::MsgSnapshot => {
                    let (term, index) = (message.term, message.get_snapshot().get_metadata().index);
                    self.post(ReplicaId(message.to), Note::Offer { term, index });
                }
                // A refusal from term 0 would look like a local message.
                _ if message.term == 0 => {}
                _ => self.post_message(&message),
            }
        }
        self.raft.msgs = messages;
        self.acknowledge();
    }

    /// The log matches the leader's as far as is owed, so any durable part of that may be told.
    fn acknowledge(&mut self) {
        let (log, is_installing) = (&self.raft.raft_log, self.is_installing());
        let is_due = |owed: &&mut Owed| log.persisted > owed.told_index && !is_installing;
        let Some(owed) = self.owed.as_mut().filter(is_due) else {
            return;
        };
        owed.told_index = log.persisted.min(owed.index);
        let message = Message {
            msg_type: MessageType::MsgAppendResponse,
            to: owed.leader,
            term: owed.term,
            index: owed.told_index,
            commit: log.committed,
            ..Message::default()
        };
        self.owed.take_if(|owed| owed.told_index == owed.index);
        self.post_message(&message);
    }

    fn post_message(&self, message: &Message) {
        let (note, entries) = (Note::Raft(Fields::of(message)), &message.entries);
        self.post_with(ReplicaId(message.to), note, Enclosed::Entries(entries));
    }
}
