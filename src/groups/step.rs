//! One step of the state machine: what it may read, and where its effects go.

use std::time::Duration;

use super::group::Change;
use super::records::write_record;
use super::{JoinRefused, Joined, Name, Now, Settings, Synced};
use crate::cluster::Catalog;
use crate::error::ErrorCode;

/// Names a request whose reply may have to wait for other members. The caller picks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub usize);

/// The reply to a request with a [`Ticket`]. Each ticket gets exactly one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deferred {
    Join(Result<Joined, JoinRefused>),
    Sync(Result<Synced, ErrorCode>),
}

#[derive(Debug, Default)]
pub struct Effects {
    /// Encoded records, to be logged as one entry and later replayed into a [`super::Store`].
    pub records: Vec<u8>,
    pub replies: Vec<(Ticket, Deferred)>,
    pub evictions: Vec<Eviction>,
}

/// A member that was dropped without having asked to leave, which operators will want to know.
#[derive(Debug)]
pub struct Eviction {
    pub group: Name,
    pub member_id: Name,
    pub cause: &'static str,
}

pub(super) const SESSION_ENDED: &str = "it sent no heartbeat within its session timeout";
pub(super) const TOO_SLOW: &str = "it held up a rebalance for longer than its rebalance timeout";

/// The surroundings of the one group that an event concerns.
pub(super) struct Step<'a> {
    pub group: &'a str,
    pub now: Now,
    pub settings: &'a Settings,
    pub catalog: &'a Catalog,
    /// Changes whenever the catalog does.
    pub catalog_version: u64,
    /// How much the coordinator's state may still grow.
    pub room_bytes: usize,
    pub random: &'a mut fastrand::Rng,
    pub effects: &'a mut Effects,
    /// The earliest deadline that this step has set.
    pub wake_at: Option<Duration>,
}

impl Step<'_> {
    pub fn log(&mut self, change: &Change) {
        write_record(&mut self.effects.records, self.group, change);
    }

    pub fn reply(&mut self, ticket: Ticket, reply: Deferred) {
        self.effects.replies.push((ticket, reply));
    }

    pub fn report_eviction(&mut self, member_id: &Name, cause: &'static str) {
        self.effects.evictions.push(Eviction {
            group: self.group.into(),
            member_id: member_id.clone(),
            cause,
        });
    }

    /// A deadline `delay` from now, for which the group will be woken.
    pub fn after(&mut self, delay: Duration) -> Duration {
        let deadline = self.now.monotonic.saturating_add(delay);
        self.wake_by(deadline);
        deadline
    }

    /// Whether `deadline` has passed. If it has not, the group will be woken for it.
    pub fn is_due(&mut self, deadline: Duration) -> bool {
        let due = deadline <= self.now.monotonic;
        if !due {
            self.wake_by(deadline);
        }
        due
    }

    fn wake_by(&mut self, deadline: Duration) {
        self.wake_at = Some(self.wake_at.map_or(deadline, |at| at.min(deadline)));
    }

    /// A fresh member id, which starts with `prefix` so that people can tell whose it is.
    pub fn new_member_id(&mut self, prefix: &str) -> Name {
        let unique = uuid::Builder::from_random_bytes(self.random.u128(..).to_le_bytes());
        let prefix = &prefix[..prefix.floor_char_boundary(255)];
        format!("{prefix}-{}", unique.as_uuid()).into()
    }
}
