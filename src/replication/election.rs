//! When a replica that does not lead campaigns, and when it may rest.
//!
//! A lost leader is normally noticed by its broker going down, and then nobody waits for a
//! time-out. Voters campaign in their order of preference instead of at random times.

use raft::eraftpb::{Message, MessageType};
use raft::{INVALID_ID, StateRole};

use super::member::Member;
use super::wire::Note;
use crate::storage::{NodeId, ReplicaId};

/// How long a leader on a live broker may be silent, or go unanswered by a majority.
pub const ELECTION_TICKS: usize = 40;
/// How long an election gets, in which every vote has to reach a disk.
const VOTING_TICKS: usize = 20;
/// How much longer each voter waits than the one preferred to it.
const STAGGER_TICKS: usize = 3;

/// How long a replica that knows of no leader waits, before its place in the order is added.
#[derive(Default)]
pub struct Patience {
    ticks: usize,
    /// The term and the vote that it was last set for.
    vote: (u64, u64),
}

impl Member {
    pub fn start(&mut self) {
        self.patience.vote = self.durable_vote;
        // A leader then speaks up, and a candidate that came too early tries again.
        self.call_members();
        self.hurry();
        self.patience.ticks = self
            .patience
            .ticks
            .max(self.rank().min(1) * VOTING_TICKS / 2);
    }

    pub fn may_campaign(&self) -> bool {
        let log = &self.raft.raft_log;
        // A sole voter wins at once, and Raft insists that a new leader's log is durable.
        self.raft.promotable()
            && !self.host.peers.is_leaving.get()
            && !self.is_installing()
            && log.persisted == log.last_index()
    }

    pub fn tick_follower(&mut self) {
        self.raft.election_elapsed += 1;
        let patience = match self.leader() {
            Some(leader) if self.host.peers.is_up(leader.node()) => ELECTION_TICKS,
            // A message may arrive just before the news that its broker is up.
            Some(_) => STAGGER_TICKS,
            None => self.patience.ticks,
        };
        let elapsed = self.raft.election_elapsed;
        if elapsed >= patience && elapsed >= patience + self.rank() * STAGGER_TICKS {
            self.campaign();
        }
    }

    /// Sets the wait after a change of role that left this replica no leader.
    pub fn await_leader(&mut self) {
        let vote = (self.raft.term, self.raft.vote);
        if std::mem::replace(&mut self.patience.vote, vote) != vote {
            self.patience.ticks = if vote.1 == INVALID_ID {
                STAGGER_TICKS
            } else {
                VOTING_TICKS
            };
        }
    }

    /// `node` has come up or gone down.
    pub fn reconsider_leader(&mut self, node: NodeId) {
        let is_up = self.host.peers.is_up(node);
        let is_member = self
            .log
            .state()
            .membership
            .members()
            .any(|id| id.node() == node);
        match self.leader() {
            Some(leader) if leader.node() == node && !is_up => self.hurry(),
            None if is_member && self.is_resting => self.hurry(),
            _ => {}
        }
    }

    pub fn note_resignation(&mut self, from: ReplicaId, term: u64) {
        if self.leader() == Some(from) && self.raft.term == term {
            self.hurry();
        }
    }

    /// Looks at a request for a vote before Raft does.
    pub fn note_candidate(&mut self, request: &Message) {
        let is_rival = request.msg_type == MessageType::MsgRequestVote
            && request.term == self.raft.term
            && self.raft.state == StateRole::Candidate;
        let could_win = self
            .raft
            .raft_log
            .is_up_to_date(request.index, request.log_term);
        match self.leader() {
            _ if self.lead.is_some() => {}
            Some(leader) if leader.0 == request.from && request.term > self.raft.term => {
                (self.raft.leader_id, self.raft.election_elapsed) = (INVALID_ID, 0);
                self.patience.ticks = STAGGER_TICKS;
            }
            // The candidate may be unable to reach it.
            Some(leader) if self.is_resting => self.post(leader, Note::Wake),
            Some(_) => {}
            // The vote is split, so waiting for it is no use.
            None if is_rival => self.patience.ticks = STAGGER_TICKS,
            // A preferred candidate is given time to win.
            None if could_win && self.rank_of(ReplicaId(request.from)) < self.rank() => {
                self.raft.election_elapsed = 0;
            }
            None => {}
        }
    }

    /// Another member has started, or has not heard from a leader.
    pub fn answer_call(&mut self) {
        if self.lead.is_some() {
            self.raft.ping();
            self.wake();
        } else if self.raft.state == StateRole::PreCandidate && self.rank() == 0 {
            self.hurry();
        }
    }

    /// Takes a leader's last heartbeat. It needs no answer: if it is lost, this replica times out
    /// and its campaign wakes the leader.
    pub fn rest(&mut self, leader: ReplicaId, term: u64, commit: u64) {
        let queued = self.raft.msgs.len();
        self.step(Message {
            msg_type: MessageType::MsgHeartbeat,
            from: leader.0,
            term,
            commit,
            ..Message::default()
        });
        let is_followed = self.leader() == Some(leader) && self.raft.term == term;
        if is_followed
            && commit == self.raft.raft_log.last_index()
            && self.host.peers.is_up(leader.node())
        {
            self.raft.msgs.truncate(queued);

            self.fall_asleep();
        }
    }

    /// Whether a majority of the voters are on live brokers.
    pub fn has_live_majority(&self) -> bool {
        let voters = &self.log.state().membership.voters;
        let is_live = |id: &&ReplicaId| **id == self.id() || self.host.peers.is_up(id.node());
        2 * voters.iter().filter(is_live).count() > voters.len()
    }

    /// Forgets the leader, which frees this replica to vote, and campaigns in its turn.
    pub fn hurry(&mut self) {
        (self.raft.leader_id, self.raft.election_elapsed) = (INVALID_ID, 0);
        self.patience.ticks = 0;
        self.wake();
        if self.rank() == 0 {
            self.campaign();
        }
    }

    fn campaign(&mut self) {
        (self.raft.leader_id, self.raft.election_elapsed) = (INVALID_ID, 0);
        self.patience.ticks = (2 * self.patience.ticks).clamp(2, VOTING_TICKS);
        if !self.has_live_majority() {
            self.fall_asleep();
        } else if self.may_campaign() {
            let hup = Message {
                msg_type: MessageType::MsgHup,
                ..Message::default()
            };
            self.raft.step(hup).expect("a voter may campaign");
        } else {
            self.call_members();
        }
    }

    fn call_members(&self) {
        let membership = &self.log.state().membership;
        let others = membership.members().filter(|id| *id != self.id());
        others.for_each(|id| self.post(id, Note::Wake));
    }

    fn rank(&self) -> usize {
        self.rank_of(self.id())
    }

    /// How many voters that could lead are preferred to `id`.
    fn rank_of(&self, id: ReplicaId) -> usize {
        let could_lead =
            |other: &ReplicaId| *other == self.id() || self.host.peers.may_lead(other.node());
        self.preference()
            .into_iter()
            .take_while(|other| *other != id)
            .filter(could_lead)
            .count()
    }
}
