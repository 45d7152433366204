//! The partitions that a shard holds a replica of.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::replicas::AnyReplica;
use super::{Broker, Target};
use crate::cluster::Topic;
use crate::error::{ErrorCode, Refusal};
use crate::partition::Partition;
use crate::replication::{WARM_COUNT, warm};
use crate::storage::{GroupId, Log, Rolling, StorageError};
use crate::sys::prefetch;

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
            None => {
                self.catalog().require_group(group)?;
                let cause = "this broker has no replica of the partition";
                Err(Refusal::new(ErrorCode::NotLeaderOrFollower, cause))
            }
        }
    }

    /// The partition, if it is led here in the epoch that the client expects.
    pub(super) fn leader<R>(&self, target: Target<R>) -> Result<Rc<Partition>, Refusal> {
        let partition = self.partition(target.group)?;
        partition.check_epoch(target.leader_epoch)?;
        Ok(partition)
    }

    /// Loads the memory of the partitions that are about to be worked on.
    pub(super) fn warm(&self, groups: impl Iterator<Item = GroupId>) {
        let all = self.partitions.borrow();
        let here = groups.filter_map(|group| all.get(&group)?.partition.as_deref().ok());
        let partitions: SmallVec<[_; WARM_COUNT]> = here.collect();
        partitions.iter().copied().for_each(prefetch);
        warm(partitions.iter().map(|partition| &*partition.replica));
    }

    /// Opens a partition on its log. If that fails, it stays offline and says why.
    pub(super) fn open_partition(
        &self,
        topic: &Arc<Topic>,
        log: Rc<Log>,
    ) -> Result<AnyReplica, StorageError> {
        let group = log.group;
        log.rolling.set(rolling(topic));
        let opened = Partition::open(&self.host, log).map(|mut partition| {
            partition.traffic = self.traffic(topic);
            Rc::new(partition)
        });
        let partition = opened.as_ref().cloned().map_err(|cause| {
            tracing::error!(
                topic = topic.name,
                log = group.0,
                "a partition of {} (log {group}) is offline: {cause}",
                topic.name
            );
            Refusal::new(ErrorCode::KafkaStorageError, cause.to_string())
        });
        let topic = topic.clone();
        self.partitions
            .borrow_mut()
            .insert(group, Owned { topic, partition });
        Ok(opened?.replica.clone())
    }

    /// Applies a topic's new settings to its partition here, if there is one.
    pub(super) fn update_partition(&self, topic: &Arc<Topic>, group: GroupId) {
        if let Some(owned) = self.partitions.borrow_mut().get_mut(&group) {
            owned.topic = topic.clone();
            if let Ok(partition) = &owned.partition {
                partition.replica.log.rolling.set(rolling(topic));
            }
        }
    }
}

fn rolling(topic: &Topic) -> Rolling {
    Rolling {
        bytes: topic.settings.segment_bytes,
        age_ms: topic.settings.segment_ms,
    }
}
