//! JoinGroup: who may enter a classic group, and whether that calls for a rebalance.

use std::collections::BTreeSet;

use super::{ClassicChange, ClassicGroup, ClassicProfile, MemberView, Phase, protocols_of};
use crate::error::ErrorCode;
use crate::groups::roster::{id_of_instance, identify};
use crate::groups::settings::{GROUP_MEMBERS_MAX, NAME_BYTES_MAX};
use crate::groups::step::{Deferred, Step, Ticket};
use crate::groups::{Name, Settings};

#[derive(Clone, Debug)]
pub struct Join {
    /// Empty on a first join.
    pub member_id: Name,
    pub protocol_type: Name,
    pub profile: ClassicProfile,
    /// Whether the client will come back with an id that it is handed. Its retries then cannot
    /// fill the group with members that nobody is.
    pub accepts_invitation: bool,
    /// Whether the client can be told that it leads, yet need not assign.
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Joined {
    pub member_id: Name,
    pub generation: i32,
    pub protocol_type: Name,
    pub protocol: Name,
    pub leader: Name,
    pub skip_assignment: bool,
    /// Filled in for the leader only.
    pub members: Vec<MemberView>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinRefused {
    pub code: ErrorCode,
    /// The id to try again with.
    pub member_id: Name,
}

impl Join {
    /// The checks that need no group. Also drops protocols that are named twice.
    pub(in crate::groups) fn validate(&mut self, settings: &Settings) -> Result<(), ErrorCode> {
        let profile = &mut self.profile;
        let sessions = settings.session_timeout_min..=settings.session_timeout_max;
        if !sessions.contains(&profile.session_timeout) {
            return Err(ErrorCode::InvalidSessionTimeout);
        }
        let mut names = BTreeSet::new();
        profile.protocols.retain(|it| names.insert(it.name.clone()));
        let others = [&self.member_id, &self.protocol_type];
        let mut names = names.iter().chain(others).chain(&profile.instance_id);
        if names.any(|name| name.len() > NAME_BYTES_MAX) {
            return Err(ErrorCode::InvalidRequest);
        }
        if self.protocol_type.is_empty() || profile.protocols.is_empty() {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        Ok(())
    }

    pub(in crate::groups) fn refused(&self, code: ErrorCode) -> JoinRefused {
        let member_id = self.member_id.clone();
        JoinRefused { code, member_id }
    }

    pub(in crate::groups) fn new_member_id(&self, step: &mut Step) -> Name {
        let instance_id = self.profile.instance_id.as_deref();
        step.new_member_id(instance_id.unwrap_or(&self.profile.client.id))
    }
}

impl ClassicGroup {
    /// On success the ticket is answered, now or when the rebalance gets that far.
    pub fn join(&mut self, step: &mut Step, ticket: Ticket, join: Join) -> Result<(), JoinRefused> {
        let known = self.admit(step, &join).map_err(|code| join.refused(code))?;
        match known {
            Some(id) if id == join.member_id => self.rejoin(step, ticket, join),
            Some(old_id) => self.replace_instance(step, ticket, old_id, join),
            None if !join.member_id.is_empty() => {
                self.add(step, ticket, join.member_id.clone(), join)
            }
            None => {
                let member_id = join.new_member_id(step);
                if join.accepts_invitation && join.profile.instance_id.is_none() {
                    return Err(self.invite(step, member_id, &join.profile));
                }
                self.add(step, ticket, member_id, join);
            }
        }
        Ok(())
    }

    /// Checks a join, and finds the member whose place it takes or keeps.
    fn admit(&self, step: &Step, join: &Join) -> Result<Option<Name>, ErrorCode> {
        let instance_id = join.profile.instance_id.as_ref();
        let invited = self.invitations.contains_key(&join.member_id) && instance_id.is_none();
        let known = if join.member_id.is_empty() {
            instance_id.and_then(|instance_id| id_of_instance(&self.members, instance_id))
        } else {
            Some(&join.member_id).filter(|_| !invited)
        };
        if !self.can_agree_with(join) {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        let old = known.map(|id| identify(&self.members, id, instance_id));
        let old_bytes = old.transpose()?.map_or(0, |old| old.profile.bytes());
        if (known.is_none() && self.members.len() >= GROUP_MEMBERS_MAX)
            || join.profile.bytes().saturating_sub(old_bytes) > step.room_bytes
        {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        Ok(known.cloned())
    }

    /// Whether some protocol suits both the joiner and every member, its former self included.
    fn can_agree_with(&self, join: &Join) -> bool {
        let mut protocols = join.profile.protocols.iter();
        self.members.is_empty()
            || (join.protocol_type == self.state.protocol_type
                && protocols.any(|protocol| self.all_support(&protocol.name)))
    }

    fn invite(
        &mut self,
        step: &mut Step,
        member_id: Name,
        profile: &ClassicProfile,
    ) -> JoinRefused {
        let good_for = profile.session_timeout;
        self.record(step, ClassicChange::Invite(member_id.clone(), good_for));
        let invitation = self.invitations.get_mut(&member_id);
        invitation.expect("just recorded").expires_at = step.after(good_for);
        let code = ErrorCode::MemberIdRequired;
        JoinRefused { code, member_id }
    }

    fn add(&mut self, step: &mut Step, ticket: Ticket, id: Name, join: Join) {
        if self.members.is_empty() {
            self.update_state(step, |state| {
                state.protocol_type = join.protocol_type;
                state.leader = id.clone();
            });
        }
        self.record(step, ClassicChange::Member(id.clone(), join.profile));
        self.extend_gathering(step);
        self.await_rebalance(step, ticket, &id);
    }

    fn rejoin(&mut self, step: &mut Step, ticket: Ticket, join: Join) {
        let id = join.member_id;
        let unchanged = protocols_of(&self.members, &id) == join.profile.protocols;
        // A leader rejoins to have the group reassigned, as when a topic gains partitions.
        // Anybody else who says nothing new has merely missed the reply.
        let missed_reply = unchanged
            && match self.state.phase {
                Phase::Completing => true,
                Phase::Stable => id != self.state.leader,
                Phase::Empty | Phase::Preparing => false,
            };
        let old = &self.members[&id].profile;
        let profile = ClassicProfile {
            instance_id: old.instance_id.clone(),
            ..join.profile
        };
        if profile != *old {
            self.record(step, ClassicChange::Member(id.clone(), profile));
        }
        if missed_reply {
            self.member_mut(&id).renew_session(step);
            step.reply(ticket, Deferred::Join(Ok(self.joined(&id))));
        } else {
            self.await_rebalance(step, ticket, &id);
        }
    }

    /// A static member has restarted. It gets a new id, which fences its former self.
    fn replace_instance(&mut self, step: &mut Step, ticket: Ticket, old_id: Name, join: Join) {
        let id = join.new_member_id(step);
        let old_leader = self.state.leader.clone();
        let assignment = self.members[&old_id].assignment.clone();
        self.remove(step, &old_id, ErrorCode::FencedInstanceId);
        self.record(step, ClassicChange::Member(id.clone(), join.profile));
        self.record(step, ClassicChange::Assignment(id.clone(), assignment));
        if old_leader == old_id {
            self.update_state(step, |state| state.leader = id.clone());
        }
        // While completing, the leader may be assigning to the old id, so only a stable group
        // can carry on as it is.
        if self.state.phase != Phase::Stable || self.elect_protocol() != self.state.protocol {
            return self.await_rebalance(step, ticket, &id);
        }
        self.member_mut(&id).renew_session(step);
        let mut joined = self.joined(&id);
        if join.can_skip_assignment {
            joined.skip_assignment = old_leader == old_id;
        } else {
            // An old client that found itself leading would assign, and be ignored.
            joined.leader = old_leader;
            joined.members.clear();
        }
        step.reply(ticket, Deferred::Join(Ok(joined)));
    }

    pub(super) fn joined(&self, id: &Name) -> Joined {
        let leads = *id == self.state.leader;
        Joined {
            member_id: id.clone(),
            generation: self.state.generation,
            protocol_type: self.state.protocol_type.clone(),
            protocol: self.state.protocol.clone(),
            leader: self.state.leader.clone(),
            skip_assignment: false,
            members: if leads { self.views() } else { Vec::new() },
        }
    }
}
