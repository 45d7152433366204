//! Setting each member's target share, and moving members towards theirs.

use std::collections::{BTreeMap, BTreeSet};

use regex::bytes::{Regex, RegexBuilder};
use uuid::Uuid;

use super::{
    ConsumerChange, ConsumerGroup, ConsumerProfile, ConsumerState, Holding, Member,
    PARTITION_BYTES, Subscription,
};
use crate::cluster::Catalog;
use crate::error::{ErrorCode, Refusal};
use crate::groups::assignor::Problem;
use crate::groups::settings::{GROUP_MEMBERS_MAX, GROUP_PATTERNS_MAX};
use crate::groups::step::Step;
use crate::groups::{Assignor, Name, Partitions, TopicPartition};

const COMPILED_PATTERN_BYTES_MAX: usize = 1 << 20;

/// The different subscriptions of a group's members, as the catalog has them now.
#[derive(Default)]
struct Demand {
    topics: BTreeMap<Uuid, i32>,
    subscriptions: Vec<BTreeSet<Uuid>>,
    /// Each member with its index into `subscriptions`.
    members: Vec<(Name, usize)>,
}

/// Compiles a pattern for whole names. Unicode's classes are huge, and topics' names are ASCII.
pub fn compile_pattern(pattern: &str, is_unicode: bool) -> Result<Regex, regex::Error> {
    let build = |pattern: &str| {
        let mut builder = RegexBuilder::new(pattern);
        builder
            .unicode(is_unicode)
            .size_limit(COMPILED_PATTERN_BYTES_MAX)
            .build()
    };
    // On its own first, or `a)(b` would pass.
    build(pattern)?;
    build(&format!("^(?:{pattern})$"))
}

fn matching(catalog: &Catalog, pattern: &str) -> Vec<Uuid> {
    let Some(pattern) = Some(pattern)
        .filter(|it| !it.is_empty())
        .and_then(|it| compile_pattern(it, false).ok())
    else {
        return Vec::new();
    };
    let topics = catalog
        .topics()
        .filter(|it| pattern.is_match(it.name.as_bytes()));
    topics.map(|topic| topic.id).collect()
}

impl Subscription {
    /// The named topics that exist, and those that `matched` the pattern.
    fn resolve(&self, catalog: &Catalog, matched: &[Uuid]) -> BTreeSet<Uuid> {
        let named = self.topics.iter().filter_map(|name| catalog.topic(name));
        named
            .map(|it| it.id)
            .chain(matched.iter().copied())
            .collect()
    }
}

impl ConsumerGroup {
    fn demand(&self, catalog: &Catalog) -> Demand {
        let mut demand = Demand::default();
        let mut indexes = BTreeMap::new();
        let mut matches = BTreeMap::<&str, Vec<Uuid>>::new();
        // A static member keeps its place in this order, and so its range, when its id changes.
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|&(id, member)| member.profile.instance_id.as_ref().unwrap_or(id));
        for (id, member) in members {
            let subscription = &member.profile.subscription;
            let sight = self.sight(id, subscription);
            let index = *indexes.entry((subscription, sight)).or_insert_with(|| {
                let matched = matches.entry(&subscription.pattern);
                let matched = matched.or_insert_with(|| matching(catalog, &subscription.pattern));
                let visible = self.visible(sight, catalog, matched);
                demand
                    .subscriptions
                    .push(subscription.resolve(catalog, &visible));
                demand.subscriptions.len() - 1
            });
            demand.members.push((id.clone(), index));
        }
        let topics = demand.subscriptions.iter().flatten();
        let topics = topics.filter_map(|&id| catalog.topic_by_id(id));
        demand.topics = topics
            .map(|it| (it.id, it.partitions.len() as i32))
            .collect();
        demand
    }

    /// Begins a new epoch if subscribed topics have come, gone or grown, or if a member has
    /// lost sight of one that it was given.
    pub fn follow_catalog(&mut self, step: &mut Step) {
        if self.catalog_version != Some(step.catalog_version) {
            self.catalog_version = Some(step.catalog_version);
            let demand = self.demand(step.catalog);
            let is_stray = |(id, index): &(Name, usize)| {
                let mut target = self.members[id].target.iter();
                self.sights.contains_key(id)
                    && target.any(|at| !demand.subscriptions[*index].contains(&at.topic))
            };
            if demand.topics != self.state.topics || demand.members.iter().any(is_stray) {
                self.retarget(step);
            }
        }
    }

    /// Begins a new epoch, with a target for every member.
    pub fn retarget(&mut self, step: &mut Step) {
        let demand = self.demand(step.catalog);
        let members = demand.members.iter();
        let members: Vec<_> = members
            .map(|(id, subscription)| (*subscription, &self.members[id].target))
            .collect();
        let assignor = self.favourite_assignor();
        let shares = assignor.assign(&Problem {
            topics: &demand.topics,
            subscriptions: &demand.subscriptions,
            members: &members,
        });
        for ((id, _), share) in demand.members.into_iter().zip(shares) {
            if share != self.members[&id].target {
                self.record(step, ConsumerChange::Target(id, share));
            }
        }
        let state = ConsumerState {
            epoch: self.state.epoch.wrapping_add(1).max(1),
            assignor,
            topics: demand.topics,
            emptied_at_ms: self.members.is_empty().then_some(step.now.unix_ms),
        };
        self.record(step, ConsumerChange::State(state));
        self.catalog_version = Some(step.catalog_version);
        self.unsettled_until = step.now.monotonic + step.settings.consumer_heartbeat_interval;
    }

    fn favourite_assignor(&self) -> Assignor {
        let votes = |assignor| {
            let members = self.members.values();
            members
                .filter(|it| it.profile.assignor == Some(assignor))
                .count()
        };
        if votes(Assignor::Range) > votes(Assignor::Uniform) {
            Assignor::Range
        } else {
            Assignor::Uniform
        }
    }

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
        if !profile.subscription.pattern.is_empty() {
            let profiles = self.members.values().map(|it| &it.profile).chain([profile]);
            let patterns = profiles.map(|profile| &profile.subscription.pattern);
            let patterns: BTreeSet<_> = patterns.filter(|it| !it.is_empty()).collect();
            if patterns.len() > GROUP_PATTERNS_MAX {
                return full(format!(
                    "a group may use {GROUP_PATTERNS_MAX} different patterns"
                ));
            }
        }
        Ok(())
    }

    /// How many partitions `subscription` would bring into the group.
    fn new_partitions(&self, catalog: &Catalog, subscription: &Subscription) -> usize {
        let topics = subscription.resolve(catalog, &matching(catalog, &subscription.pattern));
        let new = topics
            .into_iter()
            .filter(|id| !self.state.topics.contains_key(id));
        new.filter_map(|id| Some(catalog.topic_by_id(id)?.partitions.len()))
            .sum()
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
        if !same_demand {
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
