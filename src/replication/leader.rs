//! What a leader does beside Raft: watching its followers, resting, and handing over.

use raft::{INVALID_ID, Progress, ProgressState};
use smallvec::SmallVec;

use super::Ticket;
use super::election::ELECTION_TICKS;
use super::member::Member;
use super::raft_log;
use super::wire::Note;
use crate::storage::{NodeId, Payload, ReplicaId};

pub const HEARTBEAT_TICKS: usize = 5;
/// A group rests after this long without a proposal.
const IDLE_TICKS: usize = 10;
/// A follower drops out of sync if it takes between this long and twice that to store a commit.
const LAG_TICKS: usize = 60;
/// How long the preferred replica has to be in sync before it is given the lead.
const PROBATION_TICKS: usize = 40;
const HAND_OVER_TICKS: usize = 20;

#[derive(Default)]
pub struct Lead {
    term: u64,
    followers: SmallVec<[Follower; 2]>,
    ticks: usize,
    pub idle_ticks: usize,
    /// The commit index at the last tick, which a follower has to reach to be in sync.
    recent_commit: u64,
    /// The commit index when the current period of [`LAG_TICKS`] began.
    earlier_commit: u64,
    /// The last index when the membership last changed in this term.
    pub changed_at: u64,
    /// What [`Member::settled`] said at the last tick.
    settled: Option<u64>,
    hand_over: Option<HandOver>,
}

struct Follower {
    id: ReplicaId,
    is_voter: bool,
    /// The tick from which it has kept up.
    in_sync_since: Option<usize>,
    heard_at: usize,
}

struct HandOver {
    successor: ReplicaId,
    began_at: usize,
    is_told: bool,
}

impl Member {
    pub fn leading_term(&self) -> Option<u64> {
        let lead = self.lead.as_ref()?;
        (lead.hand_over.is_none() && self.led.term == lead.term).then_some(lead.term)
    }

    /// The term that it has won, even if it cannot serve.
    pub fn elected_term(&self) -> Option<u64> {
        self.lead
            .as_ref()
            .filter(|_| self.vote_is_durable())
            .map(|lead| lead.term)
    }

    pub fn is_in_sync(&self, id: ReplicaId) -> bool {
        let keeps_up = |it: &Follower| it.id == id && it.in_sync_since.is_some();
        id == self.id() || self.followers().iter().any(keeps_up)
    }

    pub fn in_sync_count(&self) -> usize {
        let counts = |it: &&Follower| it.is_voter && it.in_sync_since.is_some();
        usize::from(self.lead.is_some()) + self.followers().iter().filter(counts).count()
    }

    pub fn begin_leading(&mut self) {
        let (term, commit) = (self.raft.term, self.raft.raft_log.last_index());
        if self.lead.as_ref().is_none_or(|lead| lead.term != term) {
            self.lead = Some(Box::new(Lead {
                term,
                recent_commit: commit,
                ..Lead::default()
            }));
            self.list_followers();
            self.wake();
        }
    }

    pub fn end_leading(&mut self) {
        if self.lead.take().is_some() {
            self.log.stop_holding();
            self.stopwatch = Default::default();
            self.wake();
        }
    }

    /// Brings the list of followers into line with the membership.
    pub fn list_followers(&mut self) {
        let (own, membership) = (self.id(), &self.log.state().membership);
        let Some(lead) = &mut self.lead else { return };
        let follower = |id| {
            let known = lead.followers.iter().find(|known| known.id == id);
            Follower {
                id,
                is_voter: membership.voters.contains(&id),
                in_sync_since: known.and_then(|known| known.in_sync_since),
                heard_at: known.map_or(lead.ticks, |known| known.heard_at),
            }
        };
        lead.followers = membership
            .members()
            .filter(|id| *id != own)
            .map(follower)
            .collect();
    }

    /// Followers get it when the host next gathers its frames, with whatever else came by then.
    pub fn propose(&mut self, payload: Payload) -> Ticket {
        let is_taken = self.raft.append_entry(&mut [raft_log::to_raft(payload)]);
        assert!(is_taken, "Raft has no limit on uncommitted entries");
        self.stopwatch.proposed(self.host.store.env.clock.now());
        if !self.followers().is_empty() {
            self.has_unsent = true;
            self.wake();
        }
        self.ticket()
    }

    pub fn send_entries(&mut self) {
        let last_index = self.raft.raft_log.last_index();
        for place in 0..self.followers().len() {
            let id = self.followers()[place].id;
            let mut sent_index = 0;
            // A follower that needs a snapshot, and has been silent, is sent nothing.
            while let progress = self.progress(id)
                && (sent_index + 1..=last_index).contains(&progress.next_idx)
                && !progress.is_paused()
                && self.host.peers.is_up(id.node())
            {
                sent_index = progress.next_idx;
                self.raft.send_append(id.0);
            }
        }
    }

    /// Keeps the entries that some follower, which is answering, has yet to store.
    pub fn hold_for_followers(&self) {
        let Some(lead) = self.lead.as_ref().filter(|lead| !lead.followers.is_empty()) else {
            return;
        };
        let is_answering = |it: &&Follower| {
            lead.ticks - it.heard_at < ELECTION_TICKS && self.host.peers.is_up(it.id.node())
        };
        let progress = lead
            .followers
            .iter()
            .filter(is_answering)
            .map(|it| self.progress(it.id));
        let index = progress.map(|it| it.matched.max(it.pending_snapshot)).min();
        self.log
            .hold_after(index.unwrap_or(u64::MAX), &self.host.held);
    }

    pub fn heard_from_follower(&mut self, id: ReplicaId) {
        let Some(lead) = &mut self.lead else { return };
        let Some(follower) = lead.followers.iter_mut().find(|it| it.id == id) else {
            return;
        };
        follower.heard_at = lead.ticks;
        let has_caught_up = || {
            self.raft
                .prs()
                .get(id.0)
                .is_some_and(|it| it.matched >= lead.recent_commit)
        };
        if follower.in_sync_since.is_none() && has_caught_up() && self.host.peers.is_up(id.node()) {
            follower.in_sync_since = Some(lead.ticks);
            self.has_news = true;
        }
    }

    /// `node` has come up or gone down. What was on its way there may be lost.
    pub fn follower_changed(&mut self, node: NodeId) {
        let lead = self.lead.as_mut().expect("a leader");
        let mut is_concerned = false;
        for follower in lead.followers.iter_mut().filter(|it| it.id.node() == node) {
            self.has_news |= follower.in_sync_since.take().is_some();
            follower.heard_at = lead.ticks;
            self.raft
                .mut_prs()
                .get_mut(follower.id.0)
                .expect("a member")
                .become_probe();
            is_concerned = true;
        }
        if is_concerned {
            self.wake();
            if self.host.peers.is_up(node) {
                self.raft.ping();
            }
        }
    }

    /// Notes that a follower has been given the snapshot at `index`.
    pub fn note_snapshot(&mut self, id: ReplicaId, index: u64) {
        let progress = self.raft.mut_prs().get_mut(id.0);
        if let Some(progress) = progress.filter(|it| it.state == ProgressState::Snapshot) {
            progress.pending_snapshot = index;
        }
    }

    pub fn tick_leader(&mut self) {
        let lead = self.lead.as_mut().expect("a leader");
        (lead.ticks, lead.idle_ticks) = (lead.ticks + 1, lead.idle_ticks + 1);
        let has_failed = |it: &HandOver| {
            lead.ticks - it.began_at > HAND_OVER_TICKS
                || !self.host.peers.may_lead(it.successor.node())
        };
        if lead.hand_over.as_ref().is_some_and(has_failed) || !self.has_live_majority() {
            self.step_down();
            return self.hurry();
        }
        self.raft.tick();
        if self.leader().is_none() {
            return self.step_down();
        }
        self.review_followers();
        let is_busy =
            self.leading_term().is_none() || self.move_membership() || self.favour_preferred();
        let settled = self.settled();
        let lead = self.lead.as_mut().expect("a leader");
        self.has_news |= std::mem::replace(&mut lead.settled, settled) != settled;
        if !is_busy && (lead.idle_ticks >= IDLE_TICKS || lead.followers.is_empty()) {
            self.rest_if_replicated();
        }
    }

    /// Starts to hand over to the most preferred voter that is in sync and `is_suitable`.
    /// Returns whether a hand-over is under way.
    pub fn hand_over(&mut self, is_suitable: impl Fn(ReplicaId) -> bool) -> bool {
        if self.followers().is_empty() {
            return false;
        }
        let can_take_over =
            |id: &ReplicaId| self.is_in_sync(*id) && self.host.peers.may_lead(id.node());
        let successor = self
            .preference()
            .into_iter()
            .filter(can_take_over)
            .find(|id| is_suitable(*id));
        let lead = self.lead.as_mut().expect("a leader");
        if let (None, Some(successor)) = (&lead.hand_over, successor) {
            lead.hand_over = Some(HandOver {
                successor,
                began_at: lead.ticks,
                is_told: false,
            });
            self.is_resting = false;
        }
        lead.hand_over.is_some()
    }

    /// The successor campaigns only when every write has been answered here, so none is in doubt.
    pub fn continue_hand_over(&mut self) {
        let Some(hand_over) = self.lead.as_mut().and_then(|lead| lead.hand_over.as_mut()) else {
            return;
        };
        let (log, successor) = (&self.raft.raft_log, hand_over.successor.0);
        let has_all = self
            .raft
            .prs()
            .get(successor)
            .is_some_and(|it| it.matched == log.last_index());
        if has_all
            && log.applied == log.last_index()
            && !std::mem::replace(&mut hand_over.is_told, true)
        {
            self.raft.send_timeout_now(successor);
        }
    }

    /// Stops leading without waiting to be deposed, and tells the followers.
    pub fn step_down(&mut self) {
        let term = self.raft.term;
        if self.lead.is_some() {
            for follower in self.followers() {
                self.post(follower.id, Note::Resign { term });
            }
            self.raft.become_follower(term, INVALID_ID);
            self.end_leading();
        }
    }

    fn review_followers(&mut self) {
        let (lead, term) = (self.lead.as_mut().expect("a leader"), self.raft.term);
        let (ends_period, mut offers) = (lead.ticks.is_multiple_of(LAG_TICKS), Vec::new());
        for follower in &mut lead.followers {
            let progress = self
                .raft
                .mut_prs()
                .get_mut(follower.id.0)
                .expect("a member");
            let is_silent = lead.ticks - follower.heard_at >= LAG_TICKS;
            if is_silent || (ends_period && progress.matched < lead.earlier_commit) {
                self.has_news |= follower.in_sync_since.take().is_some();
            }
            if progress.is_snapshot_caught_up() {
                progress.become_probe();
            } else if progress.state == ProgressState::Snapshot
                && lead.ticks.is_multiple_of(HEARTBEAT_TICKS)
            {
                offers.push((follower.id, progress.pending_snapshot));
            }
        }
        lead.recent_commit = lead.recent_commit.max(self.raft.raft_log.committed);
        if ends_period {
            lead.earlier_commit = self.raft.raft_log.committed;
        }
        for (id, index) in offers.into_iter().filter(|_| self.vote_is_durable()) {
            self.post(id, Note::Offer { term, index });
        }
    }

    /// Gives the lead to the preferred replica in time. Returns whether that is to come.
    fn favour_preferred(&mut self) -> bool {
        let (preferred, ticks) = (
            self.preferred(),
            self.lead.as_ref().expect("a leader").ticks,
        );
        let is_candidate = |it: &&Follower| {
            Some(it.id) == preferred && it.is_voter && self.host.peers.may_lead(it.id.node())
        };
        let since = self
            .followers()
            .iter()
            .find(is_candidate)
            .and_then(|it| it.in_sync_since);
        if since.is_some_and(|since| ticks - since >= PROBATION_TICKS) {
            self.hand_over(|id| Some(id) == preferred);
        }
        since.is_some()
    }

    fn rest_if_replicated(&mut self) {
        let (term, commit) = (self.raft.term, self.raft.raft_log.last_index());
        let is_done = |it: &Follower| {
            !self.host.peers.is_up(it.id.node())
                || (it.in_sync_since.is_some() && self.progress(it.id).matched == commit)
        };
        if self.raft.raft_log.applied == commit && self.followers().iter().all(is_done) {
            // A heartbeat of this very tick would only draw answers.
            self.raft.msgs.clear();
            for follower in self.followers() {
                self.post(follower.id, Note::Rest { term, commit });
            }
            self.fall_asleep();
        }
    }

    fn followers(&self) -> &[Follower] {
        self.lead.as_ref().map_or(&[], |lead| &lead.followers)
    }

    fn progress(&self, id: ReplicaId) -> &Progress {
        self.raft.prs().get(id.0).expect("a member")
    }
}
