//! One group: its members under either protocol, and its offsets.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::classic::{ClassicChange, ClassicGroup};
use super::consumer::{ConsumerChange, ConsumerGroup};
use super::embedded::CONSUMER_PROTOCOL_TYPE;
use super::offsets::{OffsetChange, Offsets};
use super::settings::GROUP_BYTES;
use super::step::Step;
use super::{Authority, Name, TopicPartition, migration};

/// A record of the log. This is the disk format: add variants only at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Change {
    /// A change under one protocol discards all membership under the other.
    Classic(ClassicChange),
    Consumer(ConsumerChange),
    Offsets(OffsetChange),
    Delete,
    /// Concerns no one group: a transaction coordinator has been heard from in a new term.
    Heard(Authority),
}

#[derive(Clone, Debug)]
pub(super) enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub membership: Membership,
    pub offsets: Offsets,
    /// No later than the group's earliest deadline. Heartbeats only move deadlines later, so
    /// they leave this alone. Not durable.
    pub wake_at: Option<Duration>,
}

/// A line in the list of groups, in Kafka's words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub name: Name,
    pub kind: &'static str,
    pub protocol_type: Name,
    pub state: &'static str,
}

/// How far a group has read.
pub struct Progress {
    pub name: Name,
    pub member_count: usize,
    pub offsets: Vec<(TopicPartition, i64)>,
}

/// A group that only holds offsets is an empty classic one with no protocol type.
impl Default for Group {
    fn default() -> Self {
        Self {
            membership: Membership::Classic(ClassicGroup::default()),
            offsets: Offsets::default(),
            wake_at: None,
        }
    }
}

impl Group {
    pub fn apply(&mut self, change: &Change) {
        match (change, &mut self.membership) {
            (Change::Offsets(change), _) => self.offsets.apply(change),
            (Change::Classic(change), Membership::Classic(group)) => group.apply(change),
            (Change::Consumer(change), Membership::Consumer(group)) => group.apply(change),
            (Change::Classic(_), membership) => {
                *membership = Membership::Classic(ClassicGroup::default());
                self.apply(change);
            }
            (Change::Consumer(_), membership) => {
                *membership = Membership::Consumer(ConsumerGroup::default());
                self.apply(change);
            }
            (Change::Delete | Change::Heard(_), _) => unreachable!("the store applies these"),
        }
    }

    pub fn snapshot(&self, write: &mut impl FnMut(Change)) {
        match &self.membership {
            Membership::Classic(group) => group.snapshot(&mut |c| write(Change::Classic(c))),
            Membership::Consumer(group) => group.snapshot(&mut |c| write(Change::Consumer(c))),
        }
        self.offsets.snapshot(&mut |c| write(Change::Offsets(c)));
    }

    /// An estimate of the memory that the group takes.
    pub fn bytes(&self, name: &str) -> usize {
        let members = match &self.membership {
            Membership::Classic(group) => group.bytes(),
            Membership::Consumer(group) => group.bytes(),
        };
        GROUP_BYTES + name.len() + members + self.offsets.bytes()
    }

    fn member_count(&self) -> usize {
        match &self.membership {
            Membership::Classic(group) => group.members.len(),
            Membership::Consumer(group) => group.members.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.member_count() == 0
    }

    /// A negative offset is how clients say that they have none.
    pub fn progress(&self, name: &Name) -> Progress {
        let offsets = self
            .offsets
            .committed
            .iter()
            .map(|(at, it)| (*at, it.offset));
        Progress {
            name: name.clone(),
            member_count: self.member_count(),
            offsets: offsets.filter(|(_, offset)| *offset >= 0).collect(),
        }
    }

    /// Whether the group has no offsets, no members, and nobody about to join.
    pub fn is_abandoned(&self) -> bool {
        let expects_members =
            matches!(&self.membership, Membership::Classic(it) if it.has_invitations());
        self.is_empty() && !expects_members && self.offsets.is_empty()
    }

    /// When the last member left, if there ever was one.
    pub fn emptied_at_ms(&self) -> Option<i64> {
        match &self.membership {
            Membership::Classic(group) => group.state.emptied_at_ms,
            Membership::Consumer(group) => group.state.emptied_at_ms,
        }
    }

    pub fn summary(&self, name: &Name) -> Summary {
        let (kind, protocol_type, state) = match &self.membership {
            Membership::Classic(group) => {
                let state = &group.state;
                ("classic", state.protocol_type.clone(), state.phase.name())
            }
            Membership::Consumer(group) => {
                ("consumer", CONSUMER_PROTOCOL_TYPE.into(), group.phase())
            }
        };
        let name = name.clone();
        Summary {
            name,
            kind,
            protocol_type,
            state,
        }
    }

    /// The topics that members read, sorted. `None` if the broker cannot tell.
    pub fn subscribed_topics(&mut self, step: &mut Step) -> Option<Vec<Uuid>> {
        match &mut self.membership {
            Membership::Classic(group) => group.subscribed_topics(step.catalog),
            Membership::Consumer(group) => {
                group.follow_catalog(step);
                Some(group.state.topics.keys().copied().collect())
            }
        }
    }

    /// Gives every member a full session from now, as after a restart.
    pub fn start_timers(&mut self, step: &mut Step) {
        match &mut self.membership {
            Membership::Classic(group) => group.start_timers(step),
            Membership::Consumer(group) => group.start_timers(step),
        }
    }

    /// Acts on the deadlines that have passed, and asks to be woken for the others.
    pub fn expire(&mut self, step: &mut Step) {
        match &mut self.membership {
            Membership::Classic(group) => group.expire(step),
            Membership::Consumer(group) => group.expire(step),
        }
        migration::downgrade_if_all_classic(self, step);
    }
}
