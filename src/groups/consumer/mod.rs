//! The consumer protocol (KIP-848): the broker assigns, and members converge by heartbeat.
//!
//! Each epoch of the group has a target share for every member. A member first gives up what is
//! no longer its own, then enters the epoch, and takes each new partition once its previous owner
//! has let go. So no partition has two owners, and nobody waits for the whole group.
//!
//! This file holds the state and its records. `target` sets epochs and shares, `members` admits
//! members and moves them towards their shares, `heartbeat` serves them, and `guests` serves those
//! that speak the classic protocol.

mod guests;
mod heartbeat;
mod members;
mod sight;
mod target;
mod views;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use heartbeat::{ConsumerHeartbeat, ConsumerReply};
pub use target::compile_pattern;
pub use views::ConsumerDescription;

use super::group::Change;
use super::roster::{Instance, Members};
use super::settings::{ENTRY_BYTES, MEMBER_BYTES};
use super::step::{SESSION_ENDED, Step, TOO_SLOW};
use super::{Assignor, ClassicProfile, Client, Name, Partitions, TopicPartition};

/// The epoch of a static member that has stopped and is expected back.
const AWAY_EPOCH: i32 = -2;

/// What a partition costs in a target or a holding, indexes included.
const PARTITION_BYTES: usize = 48;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subscription {
    pub topics: BTreeSet<Name>,
    /// A regular expression for whole topic names, or empty.
    pub pattern: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ConsumerProfile {
    pub instance_id: Option<Name>,
    pub rack_id: Option<Name>,
    pub client: Client,
    pub rebalance_timeout: Duration,
    pub subscription: Subscription,
    pub assignor: Option<Assignor>,
    /// Set for a guest: what it said when it joined over the classic protocol.
    pub classic: Option<ClassicProfile>,
}

/// What a member owns, as far as the broker knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Holding {
    pub epoch: i32,
    /// Still accepted, in case the reply that raised the epoch was lost.
    pub previous_epoch: i32,
    /// Each partition with the epoch in which the member got it. It has owned it ever since, so
    /// a commit from that epoch or later is safe.
    pub assigned: BTreeMap<TopicPartition, i32>,
    /// Those that it has been told to give up, and has not yet said that it did.
    pub revoking: BTreeMap<TopicPartition, i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ConsumerState {
    pub epoch: i32,
    pub assignor: Assignor,
    /// The subscribed topics and their partition counts, as the targets assume them.
    pub topics: BTreeMap<Uuid, i32>,
    pub emptied_at_ms: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ConsumerChange {
    State(ConsumerState),
    /// Adds or updates a member.
    Member(Name, Box<ConsumerProfile>),
    Holding(Name, Holding),
    Target(Name, Partitions),
    Remove(Name),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Member {
    pub profile: ConsumerProfile,
    pub holding: Holding,
    target: Partitions,
    // The rest is not durable.
    expires_at: Duration,
    /// By when it must have revoked or, if a guest, have made its next join or sync.
    act_by: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct ConsumerGroup {
    pub state: ConsumerState,
    pub members: Members<Member>,
    /// How many members hold each partition: one, unless a classic leader left it otherwise.
    held: FxHashMap<TopicPartition, u32>,
    bytes: usize,
    // The rest is not durable.
    /// For the members that subscribe by pattern.
    sights: sight::Sights,
    /// The catalog that the targets were last checked against.
    catalog_version: Option<u64>,
    /// Until then more changes are likely, and members are asked to call often.
    unsettled_until: Duration,
    /// Set while the targets may not reflect who is in the group. Only a large group waits so.
    retarget_at: Option<Duration>,
}

impl ConsumerProfile {
    fn bytes(&self) -> usize {
        let Subscription { topics, pattern } = &self.subscription;
        let names = topics.iter().chain(&self.instance_id).chain(&self.rack_id);
        MEMBER_BYTES
            + pattern.len()
            + self.client.bytes()
            + names.map(|name| ENTRY_BYTES + name.len()).sum::<usize>()
            + self.classic.as_ref().map_or(0, ClassicProfile::bytes)
    }
}

impl Holding {
    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }
}

impl Instance for Member {
    fn instance_id(&self) -> Option<&Name> {
        self.profile.instance_id.as_ref()
    }
}

impl Member {
    fn renew_session(&mut self, step: &mut Step) {
        let own = self.profile.classic.as_ref().map(|it| it.session_timeout);
        self.expires_at = step.after(own.unwrap_or(step.settings.consumer_session_timeout));
    }

    /// Starts the member's time to act, unless it is already running.
    fn expect_action(&mut self, step: &mut Step) {
        let timeout = self.profile.rebalance_timeout;
        self.act_by.get_or_insert_with(|| step.after(timeout));
    }

    fn has_reached(&self, epoch: i32) -> bool {
        // Within an epoch a member is only ever assigned partitions of its target.
        self.holding.epoch == epoch
            && self.holding.revoking.is_empty()
            && self.holding.assigned.len() == self.target.len()
    }
}

impl ConsumerGroup {
    pub fn record(&mut self, step: &mut Step, change: ConsumerChange) {
        self.apply(&change);
        step.log(&Change::Consumer(change));
    }

    pub fn apply(&mut self, change: &ConsumerChange) {
        match change {
            ConsumerChange::State(state) => self.state = state.clone(),
            ConsumerChange::Member(id, profile) => self.edit(id, |group| {
                let member = group.members.entry(id.clone()).or_default();
                member.profile = (**profile).clone();
            }),
            ConsumerChange::Holding(id, holding) => self.edit(id, |group| {
                group.release(id);
                for partition in holding.partitions() {
                    *group.held.entry(partition).or_default() += 1;
                }
                group.member_mut(id).holding = holding.clone();
            }),
            ConsumerChange::Target(id, target) => self.edit(id, |group| {
                group.member_mut(id).target = target.clone();
            }),
            ConsumerChange::Remove(id) => self.edit(id, |group| {
                group.release(id);
                group.members.remove(id);
            }),
        }
    }

    fn release(&mut self, id: &str) {
        for partition in self.members[id].holding.partitions() {
            if let Some(holders @ 2..) = self.held.remove(&partition) {
                self.held.insert(partition, holders - 1);
            }
        }
    }

    /// Makes a change that concerns `id` alone, keeping the total right.
    fn edit(&mut self, id: &Name, change: impl FnOnce(&mut Self)) {
        self.bytes -= self.bytes_of(id);
        change(self);
        self.bytes += self.bytes_of(id);
    }

    fn bytes_of(&self, id: &str) -> usize {
        self.members.get(id).map_or(0, |member| {
            let Holding {
                assigned, revoking, ..
            } = &member.holding;
            let partitions = member.target.len() + assigned.len() + revoking.len();
            id.len() + member.profile.bytes() + partitions * PARTITION_BYTES
        })
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.state.topics.len() * PARTITION_BYTES
    }

    pub fn snapshot(&self, write: &mut impl FnMut(ConsumerChange)) {
        write(ConsumerChange::State(self.state.clone()));
        for (id, member) in &self.members {
            let profile = Box::new(member.profile.clone());
            write(ConsumerChange::Member(id.clone(), profile));
            write(ConsumerChange::Holding(id.clone(), member.holding.clone()));
            write(ConsumerChange::Target(id.clone(), member.target.clone()));
        }
    }

    fn member(&self, id: &str) -> Option<&Member> {
        self.members.get(id).map(Box::as_ref)
    }

    fn member_mut(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("the member is known")
    }

    pub fn start_timers(&mut self, step: &mut Step) {
        for member in self.members.values_mut() {
            member.renew_session(step);
            if !member.holding.revoking.is_empty() {
                member.expect_action(step);
            }
        }
        // A predecessor may have put off setting the targets.
        self.defer_retarget(step);
    }

    pub fn expire(&mut self, step: &mut Step) {
        let mut overdue = BTreeSet::new();
        for (id, member) in &self.members {
            if step.is_due(member.expires_at) {
                step.report_eviction(id, SESSION_ENDED);
            } else if member.act_by.is_some_and(|at| step.is_due(at)) {
                step.report_eviction(id, TOO_SLOW);
            } else {
                continue;
            }
            overdue.insert(id.clone());
        }
        self.remove(step, overdue);
        if self.retarget_at.is_some_and(|at| step.is_due(at)) {
            self.retarget_if_outdated(step);
        }
    }
}
