//! The cluster's metadata, and the decisions made from it.
//!
//! A state machine over the metadata log, with no I/O, clock or randomness: whoever proposes a
//! [`Command`] picks its ids and brokers, and every replica that applies it reaches the same
//! [`Catalog`]. Who is up and who leads changes too often for a log, and is in the [`Directory`].

mod admin;
mod catalog;
mod command;
mod controller;
mod directory;
mod mirroring;
mod placement;
mod placements;
mod placer;
mod roster;
mod setting_table;
mod settings;
mod shared_map;
mod snapshot;
#[cfg(test)]
mod tests;
mod topic;
mod topic_id;
mod users;

pub use admin::{AdminRequest, BrokerStatus, ClusterStatus};
pub use catalog::{Catalog, FIRST_PARTITION_GROUP};
pub use command::{Command, Outcome, TopicKey};
pub use controller::next_moves;
pub use directory::{Claim, Directory};
pub use mirroring::{MirrorChange, Mirroring, Origin};
pub use placement::{Layout, Placement, Policy};
pub use placer::Placer;
pub use roster::{
    COORDINATORS, Change, FOUNDING_INCARNATION, METADATA_GROUP, OWN_LOGS, Registration, Roster,
    SCHEMA_GROUP, TRANSACTION_COORDINATORS,
};
pub use setting_table::{SETTINGS, Setting, Support, ValueType};
pub use settings::{Edit, TopicSettings};
pub use topic::{
    CLUSTER_PARTITIONS_MAX, TOPIC_NAME_BYTES_MAX, TOPIC_PARTITIONS_MAX, Topic, check_topic_name,
};
pub use topic_id::new_topic_id;
pub use users::{User, UserChange, Users, check_user_name};

pub use crate::replication::NodeId;
