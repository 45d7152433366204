//! Finds the connection that a partition's records must travel on.

use std::fmt;
use std::sync::Arc;

use super::metadata::no_such_partition;
use super::{Client, Result};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        let topic = topic.into();
        Self { topic, partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of topic {:?}", self.partition, self.topic)
    }
}

/// The far end of a data connection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub address: String,
}

impl Client {
    /// Where each of a topic's partitions is served now, indexed by partition.
    pub(super) async fn locate(&self, name: &str, create: bool) -> Result<Vec<Result<Endpoint>>> {
        let (cluster, topic) = self.fetch_topic(name, create).await?;
        if topic.partitions.is_empty() {
            return Err(no_such_partition(name, 0, 0));
        }
        let partitions = 0..topic.partitions.len() as i32;
        let leaders = partitions.map(|partition| cluster.leader_of(&topic, partition));
        Ok(leaders
            .map(|leader| leader.map(|address| Endpoint { address }))
            .collect())
    }
}
