//! The group coordinator: membership in both of Kafka's group protocols, and committed offsets.
//!
//! This is a pure state machine. Requests and the time go into a [`Coordinator`]; out come
//! records for its log and replies. Every change to durable state is a record, and one `apply`
//! serves live requests, replay and snapshots alike. The coordinator runs ahead of its log, so
//! the caller must hold each reply back until all records produced before it are durable.

mod assignor;
mod classic;
mod consumer;
mod coordinator;
mod embedded;
mod group;
mod migration;
mod offsets;
mod pending;
pub mod records;
mod roster;
mod settings;
mod step;
mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use assignor::Assignor;
pub use classic::{
    ClassicDescription, ClassicProfile, Join, JoinRefused, Joined, MemberView, Protocol, Sync,
    Synced,
};
pub use consumer::{ConsumerDescription, ConsumerHeartbeat, ConsumerReply, compile_pattern};
pub use coordinator::Coordinator;
pub use group::{Progress, Summary};
pub use offsets::{Commit, Committed};
pub use pending::{Authority, Transaction};
pub use settings::Settings;
pub use step::{Deferred, Effects, Eviction, Ticket};
pub use store::Store;

/// The name of a group, a member or an instance.
pub type Name = Arc<str>;

pub type Partitions = BTreeSet<TopicPartition>;

/// Topics go by id, so nothing that was said of a deleted topic applies to its namesake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicPartition {
    pub topic: Uuid,
    pub partition: i32,
}

impl TopicPartition {
    /// Gathers neighbouring partitions of one topic, as Kafka's messages list them.
    pub fn by_topic(partitions: impl IntoIterator<Item = Self>) -> Vec<(Uuid, Vec<i32>)> {
        let mut topics: Vec<(Uuid, Vec<i32>)> = Vec::new();
        for Self { topic, partition } in partitions {
            match topics.last_mut() {
                Some((last, indexes)) if *last == topic => indexes.push(partition),
                _ => topics.push((topic, vec![partition])),
            }
        }
        topics
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Times sessions and rebalances, which must not jump with the calendar.
    pub monotonic: Duration,
    /// Dates offsets, which outlive the process.
    pub unix_ms: i64,
}

/// The program behind a member, for people who describe the group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    pub host: String,
}

impl Client {
    fn bytes(&self) -> usize {
        self.id.len() + self.host.len()
    }
}

/// Who a request says it comes from.
#[derive(Clone, Debug, Default)]
pub struct Claimant {
    /// Empty for a tool, or for a consumer that assigns partitions to itself.
    pub member_id: Name,
    /// Set by static members, whose place in the group outlives their process.
    pub instance_id: Option<Name>,
    /// The generation in the classic protocol, the member epoch in the consumer protocol.
    pub epoch: i32,
}
