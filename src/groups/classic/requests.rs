//! What members of a classic group ask once they have joined, and what tools ask about it.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use super::{ClassicChange, ClassicGroup, Member, Phase};
use crate::cluster::Catalog;
use crate::error::ErrorCode;
use crate::groups::embedded::{self, CONSUMER_PROTOCOL_TYPE};
use crate::groups::roster::{identify, identify_leaver};
use crate::groups::step::{Deferred, Step, Ticket};
use crate::groups::{Claimant, Client, Name};

#[derive(Clone, Debug)]
pub struct Sync {
    pub caller: Claimant,
    pub protocol_type: Option<Name>,
    pub protocol: Option<Name>,
    /// By member id. Only the leader's count.
    pub assignments: BTreeMap<Name, Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: Name,
    pub protocol: Name,
    pub assignment: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberView {
    pub member_id: Name,
    pub instance_id: Option<Name>,
    pub client: Client,
    /// For the generation's protocol.
    pub metadata: Bytes,
    pub assignment: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassicDescription {
    pub state: &'static str,
    pub protocol_type: Name,
    /// This and the members' metadata are empty unless the group is stable.
    pub protocol: Name,
    pub members: Vec<MemberView>,
}

impl Sync {
    pub(in crate::groups) fn check_protocol(
        &self,
        kind: &str,
        name: &str,
    ) -> Result<(), ErrorCode> {
        let fits = |said: &Option<Name>, actual| said.as_deref().is_none_or(|it| it == actual);
        if fits(&self.protocol_type, kind) && fits(&self.protocol, name) {
            Ok(())
        } else {
            Err(ErrorCode::InconsistentGroupProtocol)
        }
    }
}

impl ClassicGroup {
    /// The caller, if it belongs to the current generation.
    fn current_member(&mut self, caller: &Claimant) -> Result<&mut Member, ErrorCode> {
        identify(
            &self.members,
            &caller.member_id,
            caller.instance_id.as_ref(),
        )?;
        if caller.epoch != self.state.generation {
            return Err(ErrorCode::IllegalGeneration);
        }
        Ok(self.member_mut(&caller.member_id))
    }

    /// On success the ticket is answered, now or when the leader has assigned.
    pub fn sync(&mut self, step: &mut Step, ticket: Ticket, sync: Sync) -> Result<(), ErrorCode> {
        self.current_member(&sync.caller)?;
        sync.check_protocol(&self.state.protocol_type, &self.state.protocol)?;
        if self.state.phase == Phase::Preparing {
            return Err(ErrorCode::RebalanceInProgress);
        }
        let id = sync.caller.member_id;
        let assigns = self.state.phase == Phase::Completing && id == self.state.leader;
        if assigns {
            self.assign(step, sync.assignments)?;
        }
        self.unpark(step, &id, ErrorCode::RebalanceInProgress);
        let member = self.member_mut(&id);
        member.owes_sync = false;
        member.parked = Some(ticket);
        if assigns {
            for member in self.members.values_mut() {
                member.answer(step, synced(&self.state, member));
            }
        } else if self.state.phase == Phase::Stable {
            let reply = synced(&self.state, &self.members[&id]);
            self.member_mut(&id).answer(step, reply);
        }
        Ok(())
    }

    fn assign(
        &mut self,
        step: &mut Step,
        mut shares: BTreeMap<Name, Bytes>,
    ) -> Result<(), ErrorCode> {
        let old_bytes: usize = self.members.values().map(|it| it.assignment.len()).sum();
        let new_bytes: usize = shares.values().map(Bytes::len).sum();
        if new_bytes.saturating_sub(old_bytes) > step.room_bytes {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            let share = shares.remove(&id).unwrap_or_default();
            if share != self.members[&id].assignment {
                self.record(step, ClassicChange::Assignment(id, share));
            }
        }
        self.update_state(step, |state| state.phase = Phase::Stable);
        Ok(())
    }

    pub fn heartbeat(&mut self, step: &mut Step, caller: &Claimant) -> Result<(), ErrorCode> {
        self.current_member(caller)?.renew_session(step);
        match self.state.phase {
            Phase::Preparing => Err(ErrorCode::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Members may commit until they have rejoined, which lets them commit what they give up.
    pub fn admit_commit(&mut self, step: &mut Step, caller: &Claimant) -> Result<(), ErrorCode> {
        self.current_member(caller)?.renew_session(step);
        match self.state.phase {
            Phase::Completing => Err(ErrorCode::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn leave(&mut self, step: &mut Step, leavers: &[Claimant]) -> Vec<Result<(), ErrorCode>> {
        let members_before = self.members.len();
        let leave = |leaver: &Claimant| {
            let id = if self.invitations.contains_key(&leaver.member_id) {
                leaver.member_id.clone()
            } else {
                identify_leaver(
                    &self.members,
                    &leaver.member_id,
                    leaver.instance_id.as_ref(),
                )?
            };
            self.remove(step, &id, ErrorCode::UnknownMemberId);
            Ok(())
        };
        let results = leavers.iter().map(leave).collect();
        if self.members.len() < members_before {
            self.rebalance(step);
        } else {
            self.complete_if_all_joined(step);
        }
        results
    }

    /// Sorted. `None` unless every member is a consumer whose subscription can be read.
    pub fn subscribed_topics(&self, catalog: &Catalog) -> Option<Vec<Uuid>> {
        if !self.members.is_empty() && *self.state.protocol_type != *CONSUMER_PROTOCOL_TYPE {
            return None;
        }
        let mut topics = Vec::new();
        for member in self.members.values() {
            let names = embedded::subscribed_topics(&member.profile.protocols[0].metadata)?;
            topics.extend(
                names
                    .iter()
                    .filter_map(|name| Some(catalog.topic(name)?.id)),
            );
        }
        topics.sort_unstable();
        Some(topics)
    }

    pub(super) fn views(&self) -> Vec<MemberView> {
        let views = self.members.iter().map(|(id, member)| {
            let metadata = member.profile.metadata(&self.state.protocol);
            MemberView {
                member_id: id.clone(),
                instance_id: member.profile.instance_id.clone(),
                client: member.profile.client.clone(),
                metadata: metadata.cloned().unwrap_or_default(),
                assignment: member.assignment.clone(),
            }
        });
        views.collect()
    }

    pub fn describe(&self) -> ClassicDescription {
        let mut description = ClassicDescription {
            state: self.state.phase.name(),
            protocol_type: self.state.protocol_type.clone(),
            protocol: self.state.protocol.clone(),
            members: self.views(),
        };
        if self.state.phase != Phase::Stable {
            description.protocol = Name::default();
            for member in &mut description.members {
                member.metadata.clear();
            }
        }
        description
    }
}

fn synced(state: &super::ClassicState, member: &Member) -> Deferred {
    Deferred::Sync(Ok(Synced {
        protocol_type: state.protocol_type.clone(),
        protocol: state.protocol.clone(),
        assignment: member.assignment.clone(),
    }))
}
