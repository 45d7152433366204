//! ConsumerGroupHeartbeat, with which a member joins, stays, converges and leaves.

use std::collections::BTreeSet;
use std::time::Duration;

use super::compile_pattern;
use super::{AWAY_EPOCH, ConsumerChange, ConsumerGroup, ConsumerProfile, Holding, Member};
use crate::access::Caller;
use crate::cluster::Catalog;
use crate::error::{ErrorCode, Refusal};
use crate::groups::offsets::exists;
use crate::groups::roster::{id_of_instance, identify};
use crate::groups::settings::NAME_BYTES_MAX;
use crate::groups::step::Step;
use crate::groups::{Assignor, Claimant, Client, Commit, Name, Partitions};

const JOINING_EPOCH: i32 = 0;
const LEAVING_EPOCH: i32 = -1;

/// Members learn of changes only by heartbeat, and a hand-over takes up to three. Asking for
/// them this often while the group is changing makes it settle that much sooner.
const UNSETTLED_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// A field that is `None` has not changed since the member's last heartbeat.
#[derive(Clone, Debug, Default)]
pub struct ConsumerHeartbeat {
    /// A joining member without an id is given one.
    pub caller: Claimant,
    pub client: Client,
    /// Whose rights limit what `pattern` matches, if anyone's.
    pub user: Option<Caller>,
    pub rack_id: Option<Name>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<BTreeSet<Name>>,
    pub pattern: Option<Name>,
    pub assignor: Option<Name>,
    pub owned: Option<Partitions>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerReply {
    pub member_id: Name,
    pub epoch: i32,
    pub heartbeat_interval: Duration,
    /// `None` if the member already knows it.
    pub assignment: Option<Partitions>,
}

impl ConsumerHeartbeat {
    pub(in crate::groups) fn is_join(&self) -> bool {
        self.caller.epoch == JOINING_EPOCH
    }

    /// A member repeats everything when it joins, and after a heartbeat has failed.
    fn is_full(&self) -> bool {
        self.rebalance_timeout.is_some()
            && (self.topics.is_some() || self.pattern.is_some())
            && self.owned.is_some()
    }

    /// The checks that need no group.
    pub(in crate::groups) fn validate(&self) -> Result<(), Refusal> {
        let Claimant {
            member_id,
            instance_id,
            epoch,
        } = &self.caller;
        let invalid = |why| Err(Refusal::new(ErrorCode::InvalidRequest, why));
        let given_id = Some(member_id).filter(|id| !(id.is_empty() && self.is_join()));
        let mut names = instance_id.iter().chain(&self.rack_id).chain(given_id);
        if names.any(|name| name.trim().is_empty() || name.len() > NAME_BYTES_MAX) {
            let why =
                format!("a member, instance or rack id is blank or over {NAME_BYTES_MAX} bytes");
            return Err(Refusal::new(ErrorCode::InvalidRequest, why));
        }
        if *epoch < AWAY_EPOCH || (*epoch == AWAY_EPOCH && instance_id.is_none()) {
            return invalid("the member epoch is not one that this member can have");
        }
        if self.is_join() && !(self.is_full() && self.owned == Some(Partitions::new())) {
            return invalid(
                "a join needs a rebalance timeout, a subscription and an empty list of partitions",
            );
        }
        if let Some(name) = self
            .assignor
            .as_deref()
            .filter(|it| Assignor::named(it).is_none())
        {
            let why = format!("there is no assignor {name:.100}: choose uniform or range");
            return Err(Refusal::new(ErrorCode::UnsupportedAssignor, why));
        }
        if self
            .pattern
            .as_ref()
            .is_some_and(|it| it.len() > NAME_BYTES_MAX)
        {
            let why = format!("the subscription pattern is over {NAME_BYTES_MAX} bytes");
            return Err(Refusal::new(ErrorCode::InvalidRequest, why));
        }
        if let Some(Err(error)) = self.pattern.as_deref().map(|it| compile_pattern(it, false)) {
            let why = format!(
                "the subscription is not a valid pattern: {:.1000}",
                error.to_string()
            );
            return Err(Refusal::new(ErrorCode::InvalidRegularExpression, why));
        }
        Ok(())
    }

    pub(in crate::groups) fn check_room_as_newcomer(&self, step: &Step) -> Result<(), Refusal> {
        let profile = self.updated(None).unwrap_or_default();
        ConsumerGroup::default().check_room(step, None, &profile)
    }

    /// The member's profile after this heartbeat, or `None` if it says nothing about it.
    fn updated(&self, old: Option<&ConsumerProfile>) -> Option<ConsumerProfile> {
        let says_nothing = self.rack_id.is_none()
            && self.rebalance_timeout.is_none()
            && self.topics.is_none()
            && self.pattern.is_none()
            && self.assignor.is_none();
        if says_nothing {
            return None;
        }
        let mut new = old.filter(|_| !self.is_join()).cloned().unwrap_or_default();
        new.client = self.client.clone();
        new.instance_id = self.caller.instance_id.clone().or(new.instance_id);
        new.rack_id = self.rack_id.clone().or(new.rack_id);
        new.rebalance_timeout = self.rebalance_timeout.unwrap_or(new.rebalance_timeout);
        new.assignor = self
            .assignor
            .as_deref()
            .and_then(Assignor::named)
            .or(new.assignor);
        let subscription = &mut new.subscription;
        if let Some(topics) = &self.topics {
            subscription.topics = topics.clone();
        }
        if let Some(pattern) = &self.pattern {
            subscription.pattern = pattern.clone();
        }
        Some(new)
    }
}

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        step: &mut Step,
        mut beat: ConsumerHeartbeat,
    ) -> Result<ConsumerReply, Refusal> {
        if beat.caller.member_id.is_empty() {
            beat.caller.member_id = step.new_member_id(&beat.client.id);
        }
        let id = &beat.caller.member_id;
        if beat.caller.epoch < JOINING_EPOCH {
            return self.depart(step, &beat.caller);
        }
        let replaces = if beat.is_join() {
            self.former_self(&beat.caller)?
        } else {
            check_epoch(self.caller(&beat.caller)?, &beat)?;
            None
        };
        let old = self.member(replaces.as_ref().unwrap_or(id));
        let profile = beat.updated(old.map(|old| &old.profile));
        if let Some(profile) = &profile {
            self.check_room(step, old, profile)?;
        }
        let newest = profile.as_ref().or(old.map(|old| &old.profile));
        let has_pattern = newest.is_some_and(|it| !it.subscription.pattern.is_empty());
        let has_new_user = has_pattern && self.note_user(id, beat.user.take());
        if let Some(profile) = profile {
            self.enrol(step, id, replaces.as_ref(), profile);
        }
        if has_new_user {
            self.review_sight(step, id);
        }
        self.follow_catalog(step);
        let changed = self.reconcile(step, id, beat.owned.as_ref());
        self.member_mut(id).renew_session(step);

        let member = &self.members[id];
        let mut heartbeat_interval = step.settings.consumer_heartbeat_interval;
        if step.now.monotonic < self.unsettled_until
            || self.retarget_at.is_some()
            || !member.has_reached(self.state.epoch)
        {
            heartbeat_interval = heartbeat_interval.min(UNSETTLED_HEARTBEAT_INTERVAL);
        }
        let assigned = || member.holding.assigned.keys().copied().collect();
        Ok(ConsumerReply {
            member_id: id.clone(),
            epoch: member.holding.epoch,
            heartbeat_interval,
            assignment: (changed || beat.is_full()).then(assigned),
        })
    }

    fn caller(&self, caller: &Claimant) -> Result<&Member, Refusal> {
        let member = identify(
            &self.members,
            &caller.member_id,
            caller.instance_id.as_ref(),
        );
        member.map_err(|code| match code {
            ErrorCode::FencedInstanceId => {
                Refusal::new(code, "another member has taken over this instance id")
            }
            _ => Refusal::new(code, "the group has no such member: join it again"),
        })
    }

    /// The member whose place a joining static member takes.
    fn former_self(&self, caller: &Claimant) -> Result<Option<Name>, Refusal> {
        let instance_id = caller.instance_id.as_ref();
        let Some(id) = instance_id.and_then(|it| id_of_instance(&self.members, it)) else {
            return Ok(None);
        };
        // A classic member cannot announce that it is stopping.
        let old = &self.members[id];
        let released = old.holding.epoch == AWAY_EPOCH || old.profile.classic.is_some();
        if *id == caller.member_id || (released && !self.members.contains_key(&caller.member_id)) {
            return Ok(Some(id.clone()));
        }
        let why = "a running member has this instance id: stop it, or wait for its session to end";
        Err(Refusal::new(ErrorCode::UnreleasedInstanceId, why))
    }

    /// A static member that steps away keeps its partitions until its session ends.
    fn depart(&mut self, step: &mut Step, caller: &Claimant) -> Result<ConsumerReply, Refusal> {
        let member = self.caller(caller)?;
        let member_id = caller.member_id.clone();
        if caller.epoch == LEAVING_EPOCH {
            self.remove(step, [member_id.clone()].into());
        } else {
            let holding = Holding {
                epoch: AWAY_EPOCH,
                previous_epoch: AWAY_EPOCH,
                assigned: member.holding.assigned.clone(),
                ..Holding::default()
            };
            self.record(step, ConsumerChange::Holding(member_id.clone(), holding));
            self.member_mut(&member_id).act_by = None;
        }
        Ok(ConsumerReply {
            member_id,
            epoch: caller.epoch,
            heartbeat_interval: Duration::ZERO,
            assignment: None,
        })
    }

    /// A commit may race with the heartbeat that raises the member's epoch. It is still good for
    /// partitions that the member has owned since the epoch that it names.
    pub fn admit_commit(&self, catalog: &Catalog, commit: &Commit) -> Result<(), ErrorCode> {
        let member = identify(&self.members, &commit.caller.member_id, None)?;
        if member.profile.classic.is_none() && !commit.knows_member_epochs {
            return Err(ErrorCode::UnsupportedVersion);
        }
        let (holding, epoch) = (&member.holding, commit.caller.epoch);
        let owned_since_then = |at| {
            let since = holding.assigned.get(at).or(holding.revoking.get(at));
            since.is_some_and(|&since| since <= epoch) || !exists(catalog, at)
        };
        let mut partitions = commit.offsets.iter().map(|(at, _)| at);
        if epoch == holding.epoch || (epoch < holding.epoch && partitions.all(owned_since_then)) {
            return Ok(());
        }
        Err(member.stale_epoch_error())
    }

    pub fn admit_offset_fetch(&self, caller: &Claimant) -> Result<(), ErrorCode> {
        let member = identify(&self.members, &caller.member_id, None)?;
        if caller.epoch != member.holding.epoch {
            return Err(member.stale_epoch_error());
        }
        Ok(())
    }
}

impl Member {
    fn stale_epoch_error(&self) -> ErrorCode {
        match self.profile.classic {
            Some(_) => ErrorCode::IllegalGeneration,
            None => ErrorCode::StaleMemberEpoch,
        }
    }
}

fn check_epoch(member: &Member, beat: &ConsumerHeartbeat) -> Result<(), Refusal> {
    let (holding, epoch) = (&member.holding, beat.caller.epoch);
    let within_assignment =
        |owned: &Partitions| owned.iter().all(|at| holding.assigned.contains_key(at));
    let missed_reply =
        epoch == holding.previous_epoch && beat.owned.as_ref().is_some_and(within_assignment);
    if member.profile.classic.is_none() && (epoch == holding.epoch || missed_reply) {
        return Ok(());
    }
    let why = format!(
        "the member's epoch is {}, not {epoch}: give up all partitions and join again",
        holding.epoch
    );
    Err(Refusal::new(ErrorCode::FencedMemberEpoch, why))
}
