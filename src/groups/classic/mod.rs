//! The classic protocol: members join, one of them assigns, and all fetch their share.
//!
//! This file holds the state and its records. `join` admits members, `rebalance` moves the group
//! through its phases, and `requests` answers everything else.

mod join;
mod rebalance;
mod requests;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use join::{Join, JoinRefused, Joined};
pub use requests::{ClassicDescription, MemberView, Sync, Synced};

use super::group::Change;
use super::roster::{Instance, Members};
use super::settings::{ENTRY_BYTES, MEMBER_BYTES};
use super::step::{Step, Ticket};
use super::{Client, Name};

/// A way of assigning that a member can follow, and what it wants the leader to know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protocol {
    pub name: Name,
    pub metadata: Bytes,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClassicProfile {
    pub instance_id: Option<Name>,
    pub client: Client,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// Best first. Never empty, and no name is repeated.
    pub protocols: Vec<Protocol>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Phase {
    #[default]
    Empty,
    /// Waiting for every member to join.
    Preparing,
    /// Waiting for the leader's assignment.
    Completing,
    Stable,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ClassicState {
    pub phase: Phase,
    pub generation: i32,
    pub protocol_type: Name,
    /// Both are those of the current generation, and empty if it has no members.
    pub protocol: Name,
    pub leader: Name,
    pub emptied_at_ms: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ClassicChange {
    State(ClassicState),
    /// Adds or updates a member, which uses up its invitation.
    Member(Name, ClassicProfile),
    Assignment(Name, Bytes),
    /// Hands out an id, which is good for joining within the given time.
    Invite(Name, Duration),
    /// Removes a member or an invitation.
    Remove(Name),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Member {
    pub profile: ClassicProfile,
    pub assignment: Bytes,
    // The rest is not durable.
    expires_at: Duration,
    /// The member's parked request: a join while preparing, a sync while completing. It cannot
    /// send heartbeats meanwhile, so it does not expire.
    parked: Option<Ticket>,
    /// It has been told of this generation and has not yet asked for its assignment.
    owes_sync: bool,
}

#[derive(Clone, Debug)]
struct Invitation {
    good_for: Duration,
    /// Not durable.
    expires_at: Duration,
}

#[derive(Clone, Debug, Default)]
pub(super) struct ClassicGroup {
    pub state: ClassicState,
    pub members: Members<Member>,
    invitations: BTreeMap<Name, Invitation>,
    /// How many members can follow each protocol. At least one is common to all.
    support: BTreeMap<Name, usize>,
    bytes: usize,
    // The rest is not durable.
    /// When to stop waiting for joins or, once they are in, for syncs.
    deadline: Option<Duration>,
    /// Set while a group that was empty waits for more members: the latest that it may wait.
    gathering_until: Option<Duration>,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Preparing => "PreparingRebalance",
            Self::Completing => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

impl ClassicProfile {
    pub(super) fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        let found = self.protocols.iter().find(|it| *it.name == *protocol);
        found.map(|protocol| &protocol.metadata)
    }

    pub(super) fn bytes(&self) -> usize {
        let protocol_bytes = |it: &Protocol| ENTRY_BYTES + it.name.len() + it.metadata.len();
        MEMBER_BYTES
            + self.instance_id.as_deref().map_or(0, str::len)
            + self.client.bytes()
            + self.protocols.iter().map(protocol_bytes).sum::<usize>()
    }
}

impl Instance for Member {
    fn instance_id(&self) -> Option<&Name> {
        self.profile.instance_id.as_ref()
    }
}

impl ClassicGroup {
    pub fn record(&mut self, step: &mut Step, change: ClassicChange) {
        self.apply(&change);
        step.log(&Change::Classic(change));
    }

    pub fn apply(&mut self, change: &ClassicChange) {
        match change {
            ClassicChange::State(state) => self.state = state.clone(),
            ClassicChange::Member(id, profile) => self.edit(id, |group| {
                group.invitations.remove(id);
                let member = group.members.entry(id.clone()).or_default();
                member.profile = profile.clone();
            }),
            ClassicChange::Assignment(id, assignment) => self.edit(id, |group| {
                group.member_mut(id).assignment = assignment.clone();
            }),
            ClassicChange::Invite(id, good_for) => self.edit(id, |group| {
                let invitation = Invitation {
                    good_for: *good_for,
                    expires_at: Duration::ZERO,
                };
                group.invitations.insert(id.clone(), invitation);
            }),
            ClassicChange::Remove(id) => self.edit(id, |group| {
                group.invitations.remove(id);
                group.members.remove(id);
            }),
        }
    }

    /// Makes a change that concerns `id` alone, keeping the totals right.
    fn edit(&mut self, id: &Name, change: impl FnOnce(&mut Self)) {
        self.bytes -= self.bytes_of(id);
        for protocol in protocols_of(&self.members, id) {
            let count = self.support.remove(&protocol.name).unwrap_or(0);
            if count > 1 {
                self.support.insert(protocol.name.clone(), count - 1);
            }
        }
        change(self);
        for protocol in protocols_of(&self.members, id) {
            *self.support.entry(protocol.name.clone()).or_default() += 1;
        }
        self.bytes += self.bytes_of(id);
    }

    fn bytes_of(&self, id: &str) -> usize {
        match self.members.get(id) {
            Some(member) => id.len() + member.profile.bytes() + member.assignment.len(),
            None if self.invitations.contains_key(id) => id.len() + ENTRY_BYTES,
            None => 0,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.state.protocol_type.len()
    }

    pub fn snapshot(&self, write: &mut impl FnMut(ClassicChange)) {
        write(ClassicChange::State(self.state.clone()));
        for (id, member) in &self.members {
            write(ClassicChange::Member(id.clone(), member.profile.clone()));
            let assignment = member.assignment.clone();
            write(ClassicChange::Assignment(id.clone(), assignment));
        }
        for (id, invitation) in &self.invitations {
            write(ClassicChange::Invite(id.clone(), invitation.good_for));
        }
    }

    pub fn has_invitations(&self) -> bool {
        !self.invitations.is_empty()
    }

    fn update_state(&mut self, step: &mut Step, update: impl FnOnce(&mut ClassicState)) {
        let mut state = self.state.clone();
        update(&mut state);
        self.record(step, ClassicChange::State(state));
    }

    fn member_mut(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("the member is known")
    }
}

impl Member {
    fn renew_session(&mut self, step: &mut Step) {
        self.expires_at = step.after(self.profile.session_timeout);
    }
}

fn protocols_of<'a>(members: &'a Members<Member>, id: &str) -> &'a [Protocol] {
    let member = members.get(id);
    member.map_or(&[], |member| &member.profile.protocols)
}
