//! The requests of members, each passed to the protocol that its group follows.

use super::{Absent, Coordinator, check_name};
use crate::error::{ErrorCode, Refusal};
use crate::groups::group::{Group, Membership};
use crate::groups::settings::NAME_BYTES_MAX;
use crate::groups::step::Step;
use crate::groups::{
    Claimant, ConsumerHeartbeat, ConsumerReply, Deferred, Join, Sync, Ticket, migration,
};

impl Coordinator {
    pub fn join(&mut self, name: &str, ticket: Ticket, mut join: Join) {
        let absent = if join.member_id.is_empty() {
            Absent::Create
        } else {
            Absent::Skip
        };
        let unknown = join.refused(ErrorCode::UnknownMemberId);
        let result = match check_name(name).and_then(|()| join.validate(&self.settings)) {
            Err(code) => Some(Err(join.refused(code))),
            Ok(()) => self.step(name, absent, |group, step| {
                migration::downgrade_if_empty(group, step);
                match &mut group.membership {
                    Membership::Classic(classic) => classic.join(step, ticket, join),
                    Membership::Consumer(consumer) => {
                        let joined = consumer.guest_join(step, join)?;
                        step.reply(ticket, Deferred::Join(Ok(joined)));
                        migration::downgrade_if_all_classic(group, step);
                        Ok(())
                    }
                }
            }),
        };
        if let Err(refused) = result.unwrap_or(Err(unknown)) {
            self.effects
                .replies
                .push((ticket, Deferred::Join(Err(refused))));
        }
    }

    pub fn sync(&mut self, name: &str, ticket: Ticket, sync: Sync) {
        let result = self.step_as_member(name, |group, step| match &mut group.membership {
            Membership::Classic(classic) => classic.sync(step, ticket, sync),
            Membership::Consumer(consumer) => {
                let synced = consumer.guest_sync(step, &sync)?;
                step.reply(ticket, Deferred::Sync(Ok(synced)));
                Ok(())
            }
        });
        if let Err(code) = result {
            self.effects
                .replies
                .push((ticket, Deferred::Sync(Err(code))));
        }
    }

    pub fn heartbeat(&mut self, name: &str, caller: &Claimant) -> Result<(), ErrorCode> {
        self.step_as_member(name, |group, step| match &mut group.membership {
            Membership::Classic(classic) => classic.heartbeat(step, caller),
            Membership::Consumer(consumer) => consumer.guest_heartbeat(step, caller),
        })
    }

    pub fn leave(
        &mut self,
        name: &str,
        leavers: &[Claimant],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        check_name(name)?;
        let results = self.step(name, Absent::Skip, |group, step| {
            let results = match &mut group.membership {
                Membership::Classic(classic) => classic.leave(step, leavers),
                Membership::Consumer(consumer) => consumer.leave(step, leavers),
            };
            migration::downgrade_if_all_classic(group, step);
            results
        });
        Ok(results.unwrap_or_else(|| vec![Err(ErrorCode::UnknownMemberId); leavers.len()]))
    }

    pub fn consumer_heartbeat(
        &mut self,
        name: &str,
        beat: ConsumerHeartbeat,
    ) -> Result<ConsumerReply, Refusal> {
        if check_name(name).is_err() {
            let why = format!("the group id is empty or over {NAME_BYTES_MAX} bytes");
            return Err(Refusal::new(ErrorCode::InvalidRequest, why));
        }
        beat.validate()?;
        let absent = if beat.is_join() {
            Absent::Create
        } else {
            Absent::Skip
        };
        let reply = self.step(name, absent, |group, step| {
            if beat.is_join() && matches!(group.membership, Membership::Classic(_)) {
                // Room is checked first, so that a full coordinator gains no empty group.
                let admitted = beat.check_room_as_newcomer(step);
                if let Err(refusal) = admitted.and_then(|()| migration::upgrade(group, step)) {
                    return Some(Err(refusal));
                }
            }
            let Membership::Consumer(consumer) = &mut group.membership else {
                return None;
            };
            let reply = consumer.heartbeat(step, beat);
            migration::downgrade_if_all_classic(group, step);
            Some(reply)
        });
        reply.flatten().unwrap_or_else(|| {
            let why = "no group of the consumer protocol has this id";
            Err(Refusal::new(ErrorCode::GroupIdNotFound, why))
        })
    }

    fn step_as_member(
        &mut self,
        name: &str,
        event: impl FnOnce(&mut Group, &mut Step) -> Result<(), ErrorCode>,
    ) -> Result<(), ErrorCode> {
        check_name(name)?;
        let result = self.step(name, Absent::Skip, event);
        result.unwrap_or(Err(ErrorCode::UnknownMemberId))
    }
}
