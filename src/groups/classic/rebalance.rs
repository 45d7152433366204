//! The phases of a classic rebalance, and the deadlines that keep one from hanging.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::{ClassicChange, ClassicGroup, JoinRefused, Member, Phase};
use crate::error::ErrorCode;
use crate::groups::Name;
use crate::groups::step::{Deferred, SESSION_ENDED, Step, TOO_SLOW, Ticket};

impl ClassicGroup {
    /// Parks a join until the next generation begins.
    pub(super) fn await_rebalance(&mut self, step: &mut Step, ticket: Ticket, id: &Name) {
        self.prepare(step);
        self.unpark(step, id, ErrorCode::RebalanceInProgress);
        self.member_mut(id).parked = Some(ticket);
        self.complete_if_all_joined(step);
    }

    /// Has the members join again, after some have gone.
    pub(super) fn rebalance(&mut self, step: &mut Step) {
        if self.state.phase != Phase::Empty {
            self.prepare(step);
            self.complete_if_all_joined(step);
        }
    }

    fn prepare(&mut self, step: &mut Step) {
        if self.state.phase == Phase::Preparing {
            return;
        }
        self.unpark_all(step, ErrorCode::RebalanceInProgress);
        let timeout = self.rebalance_timeout();
        let delay = step.settings.initial_rebalance_delay;
        self.deadline = Some(step.after(timeout));
        if self.state.phase == Phase::Empty && !delay.is_zero() {
            self.gathering_until = Some(step.after(timeout.max(delay)));
            self.extend_gathering(step);
        }
        self.update_state(step, |state| state.phase = Phase::Preparing);
    }

    /// Members tend to start together, so each arrival makes a new group wait for the next.
    pub(super) fn extend_gathering(&mut self, step: &mut Step) {
        if let Some(latest) = self.gathering_until {
            self.deadline = Some(latest.min(step.after(step.settings.initial_rebalance_delay)));
        }
    }

    pub(super) fn complete_if_all_joined(&mut self, step: &mut Step) {
        let all_joined = self.gathering_until.is_none()
            && self.invitations.is_empty()
            && self.members.values().all(|member| member.parked.is_some());
        if self.state.phase == Phase::Preparing && (all_joined || self.members.is_empty()) {
            self.complete(step);
        }
    }

    /// Begins a generation with those who have joined. Static members keep their place until
    /// their session ends.
    fn complete(&mut self, step: &mut Step) {
        self.gathering_until = None;
        self.deadline = None;
        self.evict(step, TOO_SLOW, |_, member| {
            member.parked.is_none() && member.profile.instance_id.is_none()
        });
        if self.members.is_empty() {
            let now_ms = step.now.unix_ms;
            return self.update_state(step, |state| {
                state.phase = Phase::Empty;
                state.generation = state.generation.wrapping_add(1).max(1);
                (state.protocol, state.leader) = Default::default();
                state.emptied_at_ms = Some(now_ms);
            });
        }
        // Never zero, or a wait that is merely renewed would spin.
        self.deadline = Some(step.after(self.rebalance_timeout().max(Duration::from_secs(1))));
        let joined = self.members.iter().filter(|(_, it)| it.parked.is_some());
        let joined: Vec<Name> = joined.map(|(id, _)| id.clone()).collect();
        let incumbent = joined.iter().find(|id| **id == self.state.leader);
        let Some(leader) = incumbent.or(joined.first()).cloned() else {
            // Only absent static members are left: wait for one to return, or for all to expire.
            return;
        };
        let protocol = self.elect_protocol();
        self.update_state(step, |state| {
            state.phase = Phase::Completing;
            state.generation = state.generation.wrapping_add(1).max(1);
            (state.protocol, state.leader) = (protocol, leader);
        });
        for member in self.members.values_mut() {
            member.owes_sync = true;
        }
        for id in joined {
            let reply = Deferred::Join(Ok(self.joined(&id)));
            self.member_mut(&id).answer(step, reply);
        }
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.support.get(protocol) == Some(&self.members.len())
    }

    /// Each member votes for its favourite among the protocols that all can follow.
    pub fn elect_protocol(&self) -> Name {
        let mut votes = BTreeMap::<&Name, usize>::new();
        for member in self.members.values() {
            let mut names = member.profile.protocols.iter().map(|it| &it.name);
            let favourite = names.find(|name| self.all_support(name));
            let favourite = favourite.expect("members are admitted only if they can agree");
            *votes.entry(favourite).or_default() += 1;
        }
        let winner = votes.into_iter().min_by_key(|&(_, votes)| Reverse(votes));
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    fn rebalance_timeout(&self) -> Duration {
        let members = self.members.values();
        let timeouts = members.map(|member| member.profile.rebalance_timeout);
        timeouts.max().unwrap_or_default()
    }

    /// Fails the member's parked request, if it has one.
    pub(super) fn unpark(&mut self, step: &mut Step, id: &Name, code: ErrorCode) {
        let reply = refusal(self.state.phase, id, code);
        if let Some(member) = self.members.get_mut(id) {
            member.answer(step, reply);
        }
    }

    pub fn unpark_all(&mut self, step: &mut Step, code: ErrorCode) {
        for (id, member) in &mut self.members {
            member.answer(step, refusal(self.state.phase, id, code));
        }
    }

    /// Removes a member or an invitation. A parked request fails with `code`.
    pub(super) fn remove(&mut self, step: &mut Step, id: &Name, code: ErrorCode) {
        self.unpark(step, id, code);
        self.record(step, ClassicChange::Remove(id.clone()));
    }

    /// Returns whether anybody was removed.
    fn evict(
        &mut self,
        step: &mut Step,
        cause: &'static str,
        mut doomed: impl FnMut(&mut Step, &Member) -> bool,
    ) -> bool {
        let members = self.members.iter().filter(|(_, it)| doomed(step, it));
        let ids: Vec<Name> = members.map(|(id, _)| id.clone()).collect();
        for id in &ids {
            step.report_eviction(id, cause);
            self.remove(step, id, ErrorCode::UnknownMemberId);
        }
        !ids.is_empty()
    }

    pub fn start_timers(&mut self, step: &mut Step) {
        for member in self.members.values_mut() {
            member.renew_session(step);
            member.owes_sync = self.state.phase == Phase::Completing;
        }
        for invitation in self.invitations.values_mut() {
            invitation.expires_at = step.after(invitation.good_for);
        }
        if matches!(self.state.phase, Phase::Preparing | Phase::Completing) {
            self.deadline = Some(step.after(self.rebalance_timeout()));
        }
    }

    pub fn expire(&mut self, step: &mut Step) {
        let invitations = self.invitations.iter();
        let lapsed = invitations.filter(|(_, it)| step.is_due(it.expires_at));
        for id in lapsed.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.record(step, ClassicChange::Remove(id));
        }
        let overdue = self.deadline.take_if(|at| step.is_due(*at)).is_some();
        let preparing = self.state.phase == Phase::Preparing;
        let mut removed = self.evict(step, SESSION_ENDED, |step, member| {
            member.parked.is_none() && step.is_due(member.expires_at)
        });
        if overdue && !preparing {
            removed |= self.evict(step, TOO_SLOW, |_, member| member.owes_sync);
        }
        if overdue && preparing {
            self.complete(step);
        } else if removed {
            self.rebalance(step);
        } else {
            self.complete_if_all_joined(step);
        }
    }
}

impl Member {
    /// Answers the parked request, if there is one. The session runs again from now.
    pub(super) fn answer(&mut self, step: &mut Step, reply: Deferred) {
        if let Some(ticket) = self.parked.take() {
            step.reply(ticket, reply);
            self.renew_session(step);
        }
    }
}

fn refusal(phase: Phase, id: &Name, code: ErrorCode) -> Deferred {
    match phase {
        Phase::Preparing => Deferred::Join(Err(JoinRefused {
            code,
            member_id: id.clone(),
        })),
        _ => Deferred::Sync(Err(code)),
    }
}
