//! The catalog of topics and brokers, and the ways to look things up in it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::shared_map::SharedMap;
use super::{
    CLUSTER_PARTITIONS_MAX, Placement, Roster, TOPIC_PARTITIONS_MAX, Topic, Users, check_topic_name,
};
use crate::access::{Acls, Quotas};
use crate::error::{ErrorCode, Refusal};
use crate::storage::GroupId;

/// Lower ids are kept for the broker's own logs.
pub const FIRST_PARTITION_GROUP: GroupId = GroupId(1024);

/// A clone shares nearly everything, until that changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub(super) counters: Counters,
    pub(super) roster: Roster,
    pub(super) acls: Arc<Acls>,
    pub(super) users: Arc<Users>,
    pub(super) quotas: Arc<Quotas>,
    by_name: SharedMap<Arc<str>, Arc<Topic>>,
    by_id: SharedMap<Uuid, Arc<Topic>>,
    /// Kafka lets no two names differ only in `.` against `_`, which its metrics conflate.
    by_metric_name: SharedMap<Arc<str>, Arc<Topic>>,
    /// The start of each run of consecutive group ids in a topic, with that partition's number.
    by_group: SharedMap<GroupId, (Arc<Topic>, usize)>,
    partition_count: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counters {
    pub cluster_id: Option<String>,
    /// Never decreases, so that a deleted partition's files are never taken for a new one's.
    pub partitions_ever: u64,
    pub next_producer_id: i64,
}

impl Catalog {
    pub fn cluster_id(&self) -> Option<&str> {
        self.counters.cluster_id.as_deref()
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn users(&self) -> &Arc<Users> {
        &self.users
    }

    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    pub fn quotas(&self) -> &Arc<Quotas> {
        &self.quotas
    }

    /// Like [`Roster::placement`], with Kafka's error for a miss.
    pub fn placement(&self, group: GroupId) -> Result<&Arc<Placement>, Refusal> {
        self.roster.placed(group)
    }

    /// The group of the next partition to be created.
    pub(super) fn next_group(&self) -> GroupId {
        GroupId(FIRST_PARTITION_GROUP.0 + self.counters.partitions_ever)
    }

    /// Whether `group` was once a partition. One that this catalog is too old to know is not.
    pub fn has_deleted(&self, group: GroupId) -> bool {
        (FIRST_PARTITION_GROUP..self.next_group()).contains(&group)
            && self.roster.placement(group).is_none()
    }

    /// Checks that a topic may grow from `old` partitions to `total`, and gives the difference.
    pub fn check_growth(&self, old: usize, total: i32) -> Result<usize, Refusal> {
        let new = total.max(0) as usize;
        let refuse = |cause| Err(Refusal::new(ErrorCode::InvalidPartitions, cause));
        if new <= old {
            return refuse(format!(
                "the number of partitions must be above {old}, not {total}"
            ));
        }
        if new > TOPIC_PARTITIONS_MAX {
            return refuse(format!(
                "a topic may have at most {TOPIC_PARTITIONS_MAX} partitions"
            ));
        }
        if self.partition_count + new - old > CLUSTER_PARTITIONS_MAX {
            let count = self.partition_count;
            return refuse(format!(
                "the cluster has {count} partitions, and may have at most {CLUSTER_PARTITIONS_MAX}"
            ));
        }
        Ok(new - old)
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// Like [`Self::topic`], with Kafka's error for a miss. Allocates nothing.
    pub fn require(&self, name: &str) -> Result<&Arc<Topic>, Refusal> {
        let unknown = || Refusal::new(ErrorCode::UnknownTopicOrPartition, "no such topic");
        self.topic(name).ok_or_else(unknown)
    }

    /// Like [`Self::topic_by_id`], with Kafka's error for a miss.
    pub fn require_id(&self, id: Uuid) -> Result<&Arc<Topic>, Refusal> {
        let unknown = || Refusal::new(ErrorCode::UnknownTopicId, "no topic has this id");
        self.topic_by_id(id).ok_or_else(unknown)
    }

    /// The topic and the number of the partition that `group` holds.
    pub fn require_group(&self, group: GroupId) -> Result<(&Arc<Topic>, i32), Refusal> {
        let run = self.by_group.floor(&group);
        let found = run.and_then(|(start, (topic, first))| {
            let number = first + (group.0 - start.0) as usize;
            (topic.partitions.get(number) == Some(&group)).then_some((topic, number as i32))
        });
        found.ok_or_else(no_such_partition)
    }

    /// All topics, in order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.iter().map(|(_, topic)| topic)
    }

    /// The topics of this catalog that `other` lacks, or may have in another state.
    pub fn topics_unlike<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Arc<Topic>> {
        self.by_id
            .not_shared_with(&other.by_id)
            .map(|(_, topic)| topic)
    }

    /// The ids of the topics that `before` has, and this catalog does not.
    pub fn deleted_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = Uuid> {
        let ids = before.topics_unlike(self).map(|topic| topic.id);
        ids.filter(|&id| self.topic_by_id(id).is_none())
    }

    pub fn check_unused(&self, name: &str, id: Uuid) -> Result<(), Refusal> {
        check_topic_name(name)?;
        if self.topic(name).is_some() || self.topic_by_id(id).is_some() {
            let cause = format!("Topic '{name}' already exists.");
            return Err(Refusal::new(ErrorCode::TopicAlreadyExists, cause));
        }
        if let Some(other) = self.by_metric_name.get(&metric_name(name)) {
            let other = &other.name;
            let cause = format!("'{name}' collides with topic '{other}': '.' and '_' count as one");
            return Err(Refusal::new(ErrorCode::InvalidTopicException, cause));
        }
        Ok(())
    }

    pub(super) fn put(&mut self, topic: Arc<Topic>) {
        self.partition_count += topic.partitions.len();
        self.by_name
            .insert(topic.name.as_str().into(), topic.clone());
        self.by_metric_name
            .insert(metric_name(&topic.name), topic.clone());
        for (start, number) in run_starts(&topic) {
            self.by_group.insert(start, (topic.clone(), number));
        }
        if let Some(replaced) = self.by_id.insert(topic.id, topic) {
            self.partition_count -= replaced.partitions.len();
        }
    }

    pub(super) fn remove(&mut self, topic: &Topic) {
        self.partition_count -= topic.partitions.len();
        self.by_name.remove(topic.name.as_str());
        self.by_metric_name.remove(&metric_name(&topic.name));
        self.by_id.remove(&topic.id);
        for &group in &topic.partitions {
            self.roster.remove_group(group);
        }
        for (start, _) in run_starts(topic) {
            self.by_group.remove(&start);
        }
    }
}

pub(super) fn no_such_partition() -> Refusal {
    Refusal::new(ErrorCode::UnknownTopicOrPartition, "no such partition")
}

fn run_starts(topic: &Topic) -> impl Iterator<Item = (GroupId, usize)> {
    let groups = &topic.partitions;
    let starts_a_run =
        |&number: &usize| number == 0 || groups[number - 1].0 + 1 != groups[number].0;
    (0..groups.len())
        .filter(starts_a_run)
        .map(|number| (groups[number], number))
}

fn metric_name(name: &str) -> Arc<str> {
    name.replace('.', "_").into()
}
