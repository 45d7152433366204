//! Admitting and removing members, and moving each towards its target.

use std::collections::{BTreeMap, BTreeSet};

use super::{ConsumerChange, ConsumerGroup, ConsumerProfile, Holding, Member, PARTITION_BYTES};
use crate::cluster::Catalog;
use crate::error::{ErrorCode, Refusal};
use crate::groups::settings::{GROUP_MEMBERS_MAX, GROUP_PATTERNS_MAX};
use crate::groups::step::Step;
use crate::groups::{Name, Partitions, TopicPartition};

impl ConsumerGroup {
    /// Checks that the group has room for `profile` in the place of `old`.
    pub(super) fn check_room(
        &self,
        step: &Step,
        old: Option<&Member>,
        profile: &ConsumerProfile,
    ) -> Result<(), Refusal> {
        let full = |why: String| Err(Refusal::new(ErrorCode::GroupMaxSizeReached, why));
        if old.is_none() && self.members.len() >= GROUP_MEMBERS_MAX {
            return full(format!("a group may have {GROUP_MEMBERS_MAX} members"));
        }
        let mut bytes = profile.bytes();
        if old.is_none_or(|old| old.profile.subscription != profile.subscription) {
            // Each will be in a target and in a holding.
            bytes += 2 * PARTITION_BYTES * self.new_partitions(step.catalog, &profile.subscription);
        }
        if bytes.saturating_sub(old.map_or(0, |old| old.profile.bytes())) > step.room_bytes {
            return full("groups have used up their share of the broker's --memory".into());
        }
        if self.exceeds_patterns(old, &profile.subscription.pattern) {
            return full(format!(
                "a group may use {GROUP_PATTERNS_MAX} different patterns"
            ));
        }
        Ok(())
    }

    /// Whether `pattern`, in the place of `old`'s, would be one too many.
    fn exceeds_patterns(&self, old: Option<&Member>, pattern: &Name) -> bool {
        if pattern.is_empty() {
            return false;
        }
        let mut others = BTreeSet::new();
        for member in self.members.values() {
            let theirs = &member.profile.subscription.pattern;
            if theirs == pattern {
                return false;
            }
            if !theirs.is_empty() && !old.is_some_and(|old| std::ptr::eq(old, &**member)) {
                others.insert(theirs);
            }
        }
        others.len() >= GROUP_PATTERNS_MAX
    }

    /// Adds or updates member `id`, and begins a new epoch if that changes what is to be shared.
    /// If it `replaces` another, as a static member does its former self, it inherits its share.
    pub(super) fn enrol(
        &mut self,
        step: &mut Step,
        id: &Name,
        replaces: Option<&Name>,
        profile: ConsumerProfile,
    ) {
        let old = self.members.get(replaces.unwrap_or(id));
        let same_demand = old.is_some_and(|old| {
            old.profile.subscription == profile.subscription
                && old.profile.assignor == profile.assignor
        });
        let inherited = replaces
            .and(old)
            .map(|old| (old.holding.clone(), old.target.clone()));
        if let Some(old_id) = replaces {
            self.record(step, ConsumerChange::Remove(old_id.clone()));
            if old_id != id {
                self.sights.remove(old_id);
            }
        }
        if self.members.get(id).is_none_or(|it| it.profile != profile) {
            self.record(step, ConsumerChange::Member(id.clone(), Box::new(profile)));
        }
        if let Some((holding, target)) = inherited {
            let holding = Holding {
                epoch: 0,
                previous_epoch: 0,
                ..holding
            };
            self.record(step, ConsumerChange::Holding(id.clone(), holding));
            self.record(step, ConsumerChange::Target(id.clone(), target));
        }
        if same_demand {
            return;
        }
        let may_wait = self.is_content_for_now(step.catalog, &self.members[id]);
        if !(may_wait && self.defer_retarget(step)) {
            self.retarget(step);
        }
    }

    /// Whether the member's target holds only topics that it names, and it brings no new ones,
    /// whose memory must be counted before the next member asks for room.
    fn is_content_for_now(&self, catalog: &Catalog, member: &Member) -> bool {
        let subscription = &member.profile.subscription;
        let is_named = |at: &TopicPartition| {
            let topic = catalog.topic_by_id(at.topic);
            topic.is_some_and(|it| subscription.topics.contains(it.name.as_str()))
        };
        member.target.iter().all(is_named) && self.new_partitions(catalog, subscription) == 0
    }

    pub(super) fn remove(&mut self, step: &mut Step, ids: BTreeSet<Name>) {
        if ids.is_empty() {
            return;
        }
        for id in ids {
            self.sights.remove(&id);
            self.record(step, ConsumerChange::Remove(id));
        }
        if !self.defer_retarget(step) {
            self.retarget(step);
        }
    }

    /// Moves a member as far towards its target as is safe, and returns whether its assignment
    /// changed. `owned` is what it says it owns; if it says nothing, it may own all it was given.
    pub(super) fn reconcile(
        &mut self,
        step: &mut Step,
        id: &Name,
        owned: Option<&Partitions>,
    ) -> bool {
        let (member, epoch) = (&self.members[id], self.state.epoch);
        let still_owns = |partitions: &BTreeMap<TopicPartition, i32>| {
            let mut partitions = partitions.keys();
            partitions.any(|at| owned.is_none_or(|owned| owned.contains(at)))
        };
        let old = &member.holding;
        if member.has_reached(epoch) || still_owns(&old.revoking) {
            return false;
        }
        let mut new = Holding::default();
        let assigned = old.assigned.iter();
        (new.assigned, new.revoking) = assigned.partition(|(at, _)| member.target.contains(at));
        if still_owns(&new.revoking) {
            (new.epoch, new.previous_epoch) = (old.epoch, old.previous_epoch);
        } else {
            new.revoking.clear();
            let free = member
                .target
                .iter()
                .filter(|at| self.is_free_for(member, at));
            new.assigned.extend(free.map(|&at| (at, epoch)));
            new.epoch = epoch;
            new.previous_epoch = if old.epoch == epoch {
                old.previous_epoch
            } else {
                old.epoch
            };
        }
        if new == *old {
            return false;
        }
        let changed = !new.assigned.keys().eq(old.assigned.keys());
        self.record(step, ConsumerChange::Holding(id.clone(), new));
        let member = self.member_mut(id);
        member.act_by = None;
        if !member.holding.revoking.is_empty() {
            member.expect_action(step);
        }
        changed
    }

    /// Whether nobody holds the partition, apart from `member` having just given it up.
    pub(super) fn is_free_for(&self, member: &Member, at: &TopicPartition) -> bool {
        let own = u32::from(member.holding.revoking.contains_key(at));
        self.held.get(at).copied().unwrap_or(0) == own
    }
}
