//! A topic, Kafka's rules for its name, and the limits on its size.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Mirroring, TopicSettings};
use crate::error::{ErrorCode, Refusal};
use crate::storage::GroupId;

/// The most partitions that one topic may have.
pub const TOPIC_PARTITIONS_MAX: usize = 10_000;
/// The most partitions that all topics together may have.
pub const CLUSTER_PARTITIONS_MAX: usize = 50_000;
pub const TOPIC_NAME_BYTES_MAX: usize = 249;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub name: String,
    /// Tells this topic from an earlier one of the same name.
    pub id: Uuid,
    /// The Raft group behind each partition, by partition number.
    pub partitions: Vec<GroupId>,
    pub settings: TopicSettings,
    /// Stored apart from the rest, in a section of the catalog.
    #[serde(skip)]
    pub mirroring: Option<Mirroring>,
}

impl Topic {
    /// The Raft group behind a partition, with Kafka's error for a miss.
    pub fn group(&self, partition: i32) -> Result<GroupId, Refusal> {
        let index = usize::try_from(partition).ok();
        let group = index.and_then(|index| self.partitions.get(index));
        group.copied().ok_or_else(|| {
            let cause = format!("topic {} has no partition {partition}", self.name);
            Refusal::new(ErrorCode::UnknownTopicOrPartition, cause)
        })
    }
}

/// Accepts the names that Kafka accepts.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let cause = if name.is_empty() || name.len() > TOPIC_NAME_BYTES_MAX {
        "a topic name must have 1 to 249 characters"
    } else if name == "." || name == ".." {
        "a topic cannot be named '.' or '..'"
    } else if !name.bytes().all(legal) {
        "a topic name may hold only ASCII letters, digits, '.', '_' and '-'"
    } else {
        return Ok(());
    };
    Err(Refusal::new(ErrorCode::InvalidTopicException, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_kafkas_rules() {
        let (longest, too_long) = ("x".repeat(249), "x".repeat(250));
        for name in ["a", "...", "Orders.v2_eu-west", &longest] {
            assert_eq!(check_topic_name(name), Ok(()), "{name}");
        }
        for name in ["", ".", "..", "../up", "a b", "a\0", "café", &too_long] {
            let code = check_topic_name(name).unwrap_err().code;
            assert_eq!(code, ErrorCode::InvalidTopicException, "{name}");
        }
    }
}
