//! Classic members in a group that the broker assigns, as while an application is upgraded.
//!
//! A guest's generation is its member epoch. Its join does the work of a heartbeat, it never
//! leads, and its heartbeats tell it to rejoin whenever it has something to gain or give up.

use std::collections::BTreeSet;

use super::{ConsumerGroup, ConsumerProfile, Member, Subscription};
use crate::error::ErrorCode;
use crate::groups::embedded::{self, CONSUMER_PROTOCOL_TYPE, Declared};
use crate::groups::roster::{id_of_instance, identify, identify_leaver};
use crate::groups::step::Step;
use crate::groups::{Claimant, ClassicProfile, Join, JoinRefused, Joined, Name, Sync, Synced};

impl ConsumerProfile {
    pub(in crate::groups) fn of_guest(classic: ClassicProfile, declared: &Declared) -> Self {
        Self {
            instance_id: classic.instance_id.clone(),
            rack_id: declared.rack_id.clone(),
            client: classic.client.clone(),
            rebalance_timeout: classic.rebalance_timeout,
            subscription: Subscription {
                topics: declared.topics.iter().cloned().collect(),
                pattern: Name::default(),
            },
            assignor: None,
            classic: Some(classic),
        }
    }
}

impl ConsumerGroup {
    pub fn guest_join(&mut self, step: &mut Step, join: Join) -> Result<Joined, JoinRefused> {
        let declared = self.admit_guest(step, &join);
        let declared =
            declared.ok_or_else(|| join.refused(ErrorCode::InconsistentGroupProtocol))?;
        let instance_id = join.profile.instance_id.as_ref();
        let (mut member_id, mut replaces) = (join.member_id.clone(), None);
        if member_id.is_empty() {
            member_id = join.new_member_id(step);
            if join.accepts_invitation && instance_id.is_none() {
                let code = ErrorCode::MemberIdRequired;
                return Err(JoinRefused { code, member_id });
            }
            replaces = instance_id.and_then(|it| id_of_instance(&self.members, it).cloned());
        } else if instance_id.is_some() {
            identify(&self.members, &member_id, instance_id).map_err(|code| join.refused(code))?;
        }
        let profile = ConsumerProfile::of_guest(join.profile.clone(), &declared);
        let old = self.member(replaces.as_ref().unwrap_or(&member_id));
        let room = self.check_room(step, old, &profile);
        room.map_err(|refusal| join.refused(refusal.code))?;

        self.enrol(step, &member_id, replaces.as_ref(), profile);
        self.follow_catalog(step);
        self.reconcile(step, &member_id, Some(&declared.owned));
        let member = self.member_mut(&member_id);
        member.renew_session(step);
        member.act_by = None;
        member.expect_action(step);
        Ok(Joined {
            generation: member.holding.epoch,
            member_id,
            protocol_type: join.protocol_type,
            protocol: join.profile.protocols[0].name.clone(),
            ..Joined::default()
        })
    }

    /// Guests must share a protocol, so that the group can turn classic again.
    fn admit_guest(&self, step: &Step, join: &Join) -> Option<Declared> {
        let guests = self
            .members
            .values()
            .filter_map(|it| it.profile.classic.as_ref());
        let suits_all = |name| guests.clone().all(|guest| guest.metadata(name).is_some());
        let protocols = &join.profile.protocols;
        if *join.protocol_type != *CONSUMER_PROTOCOL_TYPE
            || !protocols.iter().any(|it| suits_all(&it.name))
        {
            return None;
        }
        embedded::read_subscription(step.catalog, &protocols[0].metadata)
    }

    fn current_guest(&self, caller: &Claimant) -> Result<(&Member, &ClassicProfile), ErrorCode> {
        let member = identify(
            &self.members,
            &caller.member_id,
            caller.instance_id.as_ref(),
        )?;
        let classic = member.profile.classic.as_ref();
        let classic = classic.ok_or(ErrorCode::UnknownMemberId)?;
        if caller.epoch != member.holding.epoch {
            return Err(ErrorCode::IllegalGeneration);
        }
        Ok((member, classic))
    }

    pub fn guest_sync(&mut self, step: &mut Step, sync: &Sync) -> Result<Synced, ErrorCode> {
        let (member, classic) = self.current_guest(&sync.caller)?;
        let protocol = classic.protocols[0].name.clone();
        sync.check_protocol(CONSUMER_PROTOCOL_TYPE, &protocol)?;
        // A member that is revoking stays behind on purpose, and needs this reply to go on.
        if member.holding.epoch != self.state.epoch && member.holding.revoking.is_empty() {
            return Err(ErrorCode::RebalanceInProgress);
        }
        let assigned = member.holding.assigned.keys().copied();
        let assignment = embedded::write_assignment(step.catalog, assigned);
        let member = self.member_mut(&sync.caller.member_id);
        member.renew_session(step);
        member.act_by = None;
        Ok(Synced {
            protocol_type: CONSUMER_PROTOCOL_TYPE.into(),
            protocol,
            assignment,
        })
    }

    pub fn guest_heartbeat(&mut self, step: &mut Step, caller: &Claimant) -> Result<(), ErrorCode> {
        self.follow_catalog(step);
        let (member, _) = self.current_guest(caller)?;
        // Rejoining stops an eager consumer, so it is asked to only once all that it lacks is free.
        let holding = &member.holding;
        let mut lacking = member
            .target
            .iter()
            .filter(|at| !holding.assigned.contains_key(at));
        let rejoin = !member.has_reached(self.state.epoch)
            && (holding.epoch != self.state.epoch
                || lacking.all(|at| self.is_free_for(member, at)));
        let member = self.member_mut(&caller.member_id);
        member.renew_session(step);
        if rejoin {
            member.expect_action(step);
            return Err(ErrorCode::RebalanceInProgress);
        }
        Ok(())
    }

    /// Serves guests, and operators who remove members of either kind.
    pub fn leave(&mut self, step: &mut Step, leavers: &[Claimant]) -> Vec<Result<(), ErrorCode>> {
        let mut ids = BTreeSet::new();
        let find = |leaver: &Claimant| {
            ids.insert(identify_leaver(
                &self.members,
                &leaver.member_id,
                leaver.instance_id.as_ref(),
            )?);
            Ok(())
        };
        let results = leavers.iter().map(find).collect();
        self.remove(step, ids);
        results
    }
}
