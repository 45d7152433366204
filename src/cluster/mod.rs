//! The cluster's metadata: its topics, their settings, and the counters that must never repeat.
//!
//! A state machine over the metadata log, with no I/O, clock or randomness: whoever proposes a
//! [`Command`] picks its ids, and every replica that applies it reaches the same [`Catalog`].

mod catalog;
mod setting_table;
mod settings;
mod topic;

pub use catalog::{Catalog, Command, FIRST_PARTITION_GROUP, Outcome, TopicKey};
pub use setting_table::{SETTINGS, Setting, Support, ValueType};
pub use settings::{Edit, TopicSettings};
pub use topic::{
    CLUSTER_PARTITIONS_MAX, TOPIC_NAME_BYTES_MAX, TOPIC_PARTITIONS_MAX, Topic, check_topic_name,
};
