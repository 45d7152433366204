//! The partitions that a shard owns, kept in step with the catalog.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Broker;
use crate::cluster::Topic;
use crate::error::{ErrorCode, Refusal};
use crate::partition::Partition;
use crate::record::LeaderEpoch;
use crate::storage::{GroupId, Rolling};

const OPENED_PER_TURN: usize = 256;

/// A partition, and the leader epoch that the client believes it to be in.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub group: GroupId,
    pub leader_epoch: Option<LeaderEpoch>,
}

impl Target {
    /// A negative `leader_epoch` matches any.
    pub fn new(topic: &Topic, partition: i32, leader_epoch: i32) -> Result<Self, Refusal> {
        let group = usize::try_from(partition)
            .ok()
            .and_then(|index| topic.partitions.get(index));
        let unknown = || {
            Refusal::new(
                ErrorCode::UnknownTopicOrPartition,
                format!("topic {} has no partition {partition}", topic.name),
            )
        };
        Ok(Self {
            group: *group.ok_or_else(unknown)?,
            leader_epoch: (leader_epoch >= 0).then_some(LeaderEpoch(leader_epoch)),
        })
    }
}

pub(super) struct Owned {
    pub topic: Arc<Topic>,
    /// An error if its log was damaged when the broker started.
    pub partition: Result<Rc<Partition>, Refusal>,
}

pub(super) type Partitions = RefCell<FxHashMap<GroupId, Owned>>;

impl Broker {
    pub(super) fn partition(&self, group: GroupId) -> Result<Rc<Partition>, Refusal> {
        match self.partitions.borrow().get(&group) {
            Some(owned) => owned.partition.clone(),
            None => Err(Refusal::new(
                ErrorCode::UnknownTopicOrPartition,
                "there is no such partition",
            )),
        }
    }

    /// The partition, if it is led here in the epoch that the client expects.
    pub(super) fn leader(&self, target: Target) -> Result<Rc<Partition>, Refusal> {
        let partition = self.partition(target.group)?;
        partition.check_epoch(target.leader_epoch)?;
        Ok(partition)
    }

    /// Opens or updates this shard's partitions of `topics`, and waits until they can serve.
    pub(super) async fn open_partitions(&self, topics: &[Arc<Topic>]) {
        let mut opened = Vec::new();
        for topic in topics {
            let rolling = Rolling {
                bytes: topic.settings.segment_bytes,
                age_ms: topic.settings.segment_ms,
            };
            for &group in topic
                .partitions
                .iter()
                .filter(|group| self.shard_of(**group) == self.shard)
            {
                let log = self.log_of(group).await;
                log.rolling.set(rolling);
                if let Some(owned) = self.partitions.borrow_mut().get_mut(&group) {
                    owned.topic = topic.clone();
                    continue;
                }
                let partition = Partition::open(&self.host, log)
                    .map(Rc::new)
                    .map_err(Refusal::from);
                match &partition {
                    Ok(partition) => opened.push(partition.clone()),
                    Err(cause) => tracing::error!(
                        "a partition of {} (log {group}) is offline: {cause}",
                        topic.name
                    ),
                }
                self.partitions.borrow_mut().insert(
                    group,
                    Owned {
                        topic: topic.clone(),
                        partition,
                    },
                );
                if opened.len() % OPENED_PER_TURN == OPENED_PER_TURN - 1 {
                    self.clock().next_turn().await;
                }
            }
        }
        for partition in opened {
            // One that goes offline instead says so to those who use it.
            let _ = partition.replica.until_leading().await;
        }
    }

    /// Deletes those of `groups` that this shard owns. The catalog must be durably rid of them.
    pub(super) fn delete_partitions(&self, groups: impl Iterator<Item = GroupId>) {
        for group in groups.filter(|group| self.shard_of(*group) == self.shard) {
            self.store().delete_log(group);
            if let Some(Ok(partition)) = self
                .partitions
                .borrow_mut()
                .remove(&group)
                .map(|owned| owned.partition)
            {
                partition.dismiss_waiters();
            }
        }
    }
}
