//! Setting each member's target share.
//!
//! That takes time in proportion to the whole group. So a small group does it for each change,
//! and a large one gathers the changes of a short while into one epoch.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regex::bytes::{Regex, RegexBuilder};
use uuid::Uuid;

use super::{ConsumerChange, ConsumerGroup, ConsumerState, Subscription};
use crate::cluster::Catalog;
use crate::groups::assignor::Problem;
use crate::groups::step::Step;
use crate::groups::{Assignor, Name, Partitions};

const COMPILED_PATTERN_BYTES_MAX: usize = 1 << 20;
const SMALL_GROUP_MEMBERS_MAX: usize = 64;
const RETARGET_DELAY: Duration = Duration::from_millis(250);

/// The different subscriptions of a group's members, as the catalog has them now.
#[derive(Default)]
struct Demand {
    topics: BTreeMap<Uuid, i32>,
    subscriptions: Vec<BTreeSet<Uuid>>,
    /// Each member with its index into `subscriptions`.
    members: Vec<(Name, usize)>,
}

/// What the next epoch would be.
struct Plan {
    assignor: Assignor,
    topics: BTreeMap<Uuid, i32>,
    /// Only those that differ from the member's present one.
    new_targets: Vec<(Name, Partitions)>,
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
                let mut visible = matched.clone();
                visible.retain(|&topic_id| self.sees(sight, catalog, topic_id));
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

    /// Has a large group see to its targets shortly. Returns false if the group cannot wait.
    pub(super) fn defer_retarget(&mut self, step: &mut Step) -> bool {
        // A newcomer enters the current epoch meanwhile, and zero would mean that it is joining.
        let can_wait = self.members.len() > SMALL_GROUP_MEMBERS_MAX && self.state.epoch > 0;
        if can_wait {
            self.retarget_at
                .get_or_insert_with(|| step.after(RETARGET_DELAY));
        }
        can_wait
    }

    /// Begins a new epoch, with a target for every member.
    pub(super) fn retarget(&mut self, step: &mut Step) {
        let plan = self.plan(step.catalog);
        self.begin_epoch(step, plan);
    }

    pub(super) fn retarget_if_outdated(&mut self, step: &mut Step) {
        self.retarget_at = None;
        let plan = self.plan(step.catalog);
        let is_current = plan.new_targets.is_empty()
            && plan.assignor == self.state.assignor
            && plan.topics == self.state.topics;
        if !is_current {
            self.begin_epoch(step, plan);
        }
    }

    fn plan(&self, catalog: &Catalog) -> Plan {
        let demand = self.demand(catalog);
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
        let targets = demand.members.into_iter().map(|(id, _)| id).zip(shares);
        let new_targets = targets.filter(|(id, share)| *share != self.members[id].target);
        Plan {
            assignor,
            topics: demand.topics,
            new_targets: new_targets.collect(),
        }
    }

    fn begin_epoch(&mut self, step: &mut Step, plan: Plan) {
        for (id, target) in plan.new_targets {
            self.record(step, ConsumerChange::Target(id, target));
        }
        let state = ConsumerState {
            epoch: self.state.epoch.wrapping_add(1).max(1),
            assignor: plan.assignor,
            topics: plan.topics,
            emptied_at_ms: self.members.is_empty().then_some(step.now.unix_ms),
        };
        self.record(step, ConsumerChange::State(state));
        self.catalog_version = Some(step.catalog_version);
        self.retarget_at = None;
        self.unsettled_until = step.now.monotonic + step.settings.consumer_heartbeat_interval;
    }

    /// How many partitions `subscription` would bring into the group.
    pub(super) fn new_partitions(&self, catalog: &Catalog, subscription: &Subscription) -> usize {
        let topics = subscription.resolve(catalog, &matching(catalog, &subscription.pattern));
        let new = topics
            .into_iter()
            .filter(|id| !self.state.topics.contains_key(id));
        new.filter_map(|id| Some(catalog.topic_by_id(id)?.partitions.len()))
            .sum()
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
}
