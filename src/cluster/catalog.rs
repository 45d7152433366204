//! The catalog of topics and brokers, and the commands that change it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    CLUSTER_PARTITIONS_MAX, Change, Edit, Layout, MirrorChange, Placement, Registration, Roster,
    TOPIC_PARTITIONS_MAX, Topic, TopicSettings, UserChange, Users, check_topic_name,
};
use crate::access::{Acl, AclFilter, Acls, QuotaChange, Quotas};
use crate::error::{ErrorCode, Refusal};
use crate::storage::GroupId;

/// Lower ids are kept for the broker's own logs.
pub const FIRST_PARTITION_GROUP: GroupId = GroupId(1024);

/// An entry of the metadata log. Part of the disk format: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Names the cluster. Only the first counts.
    Found {
        cluster_id: String,
        founder: Registration,
    },
    ReserveProducerIds {
        count: i64,
    },
    CreateTopic {
        name: String,
        id: Uuid,
        layout: Layout,
        settings: Vec<(String, Edit)>,
    },
    DeleteTopic {
        topic: TopicKey,
    },
    /// Raises the number of partitions to `total`. `layout` places the new ones.
    AddPartitions {
        topic: TopicKey,
        total: i32,
        layout: Layout,
    },
    /// With `replace`, settings that `edits` does not name go back to their defaults.
    AlterSettings {
        topic: TopicKey,
        replace: bool,
        edits: Vec<(String, Edit)>,
    },
    Roster(Change),
    CreateAcl(Acl),
    DeleteAcls(AclFilter),
    User(UserChange),
    AlterQuota(QuotaChange),
    Mirror {
        topic_id: Uuid,
        change: MirrorChange,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TopicKey {
    Name(String),
    Id(Uuid),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    ProducerIds(Range<i64>),
    /// A topic as it is after being created or changed.
    Topic(Arc<Topic>),
    /// A topic as it was before being deleted.
    Deleted(Arc<Topic>),
    DeletedAcls(Vec<Acl>),
}

/// A clone shares the topics, and allocates only the nodes of the indexes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub(super) counters: Counters,
    pub(super) roster: Roster,
    pub(super) acls: Arc<Acls>,
    pub(super) users: Arc<Users>,
    pub(super) quotas: Arc<Quotas>,
    by_name: BTreeMap<Arc<str>, Arc<Topic>>,
    by_id: BTreeMap<Uuid, Arc<Topic>>,
    /// Kafka lets no two names differ only in `.` against `_`, which its metrics conflate.
    by_metric_name: BTreeMap<Arc<str>, Arc<Topic>>,
    /// The start of each run of consecutive group ids in a topic, with that partition's number.
    by_group: BTreeMap<GroupId, (Arc<Topic>, usize)>,
    partition_count: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counters {
    cluster_id: Option<String>,
    /// Never decreases, so that a deleted partition's files are never taken for a new one's.
    partitions_ever: u64,
    next_producer_id: i64,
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
        self.roster.placement(group).ok_or_else(no_such_partition)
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
        let run = self.by_group.range(..=group).next_back();
        let found = run.and_then(|(start, (topic, first))| {
            let number = first + (group.0 - start.0) as usize;
            (topic.partitions.get(number) == Some(&group)).then_some((topic, number as i32))
        });
        found.ok_or_else(no_such_partition)
    }

    /// All topics, in order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    /// Checks the command and carries it out, so races are settled in the log's order.
    /// A refused command changes nothing.
    pub fn apply(&mut self, command: Command) -> Result<Outcome, Refusal> {
        let topic = match command {
            Command::Found {
                cluster_id,
                founder,
            } => {
                if self.counters.cluster_id.is_none() {
                    self.counters.cluster_id = Some(cluster_id);
                    self.roster.found(founder);
                }
                return Ok(Outcome::Done);
            }
            Command::Roster(change) => return self.roster.apply(change).map(|()| Outcome::Done),
            Command::CreateAcl(acl) => {
                return Arc::make_mut(&mut self.acls)
                    .add(&acl)
                    .map(|()| Outcome::Done);
            }
            Command::AlterQuota(change) => {
                return Arc::make_mut(&mut self.quotas)
                    .apply(change)
                    .map(|()| Outcome::Done);
            }
            Command::DeleteAcls(filter) => {
                return Ok(Outcome::DeletedAcls(
                    Arc::make_mut(&mut self.acls).remove(&filter),
                ));
            }
            Command::User(change) => {
                let users = Arc::make_mut(&mut self.users);
                return users.apply(change).map(|()| Outcome::Done);
            }
            Command::ReserveProducerIds { count } => {
                let start = self.counters.next_producer_id;
                self.counters.next_producer_id += count;
                return Ok(Outcome::ProducerIds(start..start + count));
            }
            Command::DeleteTopic { topic } => {
                let topic = self.find(&topic)?.clone();
                self.remove(&topic);
                return Ok(Outcome::Deleted(topic));
            }
            Command::CreateTopic {
                name,
                id,
                layout,
                settings,
            } => {
                self.check_unused(&name, id)?;
                let settings = TopicSettings::default().edited(&settings)?;
                self.grown(
                    Topic {
                        name,
                        id,
                        partitions: Vec::new(),
                        settings,
                        mirroring: None,
                    },
                    layout.partitions.len() as i32,
                    &layout,
                )?
            }
            Command::AddPartitions {
                topic,
                total,
                layout,
            } => self.grown(Topic::clone(self.find(&topic)?), total, &layout)?,
            Command::Mirror { topic_id, change } => {
                self.require_id(topic_id)?.with_mirror_change(change)?
            }
            Command::AlterSettings {
                topic,
                replace,
                edits,
            } => {
                let mut topic = Topic::clone(self.find(&topic)?);
                if replace {
                    topic.settings = TopicSettings::default();
                }
                topic.settings = topic.settings.edited(&edits)?;
                topic
            }
        };
        let topic = Arc::new(topic);
        self.put(topic.clone());
        Ok(Outcome::Topic(topic))
    }

    fn find(&self, key: &TopicKey) -> Result<&Arc<Topic>, Refusal> {
        match key {
            TopicKey::Name(name) => self.require(name),
            TopicKey::Id(id) => self.require_id(*id),
        }
    }

    pub fn check_unused(&self, name: &str, id: Uuid) -> Result<(), Refusal> {
        check_topic_name(name)?;
        if self.by_name.contains_key(name) || self.by_id.contains_key(&id) {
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

    /// The topic with `total` partitions. Takes their group ids, so nothing may fail after it.
    fn grown(&mut self, mut topic: Topic, total: i32, layout: &Layout) -> Result<Topic, Refusal> {
        let added = self.check_growth(topic.partitions.len(), total)?;
        if layout.partitions.len() != added {
            let cause = format!("give one assignment for each of {added} new partitions");
            return Err(Refusal::new(ErrorCode::InvalidReplicaAssignment, cause));
        }
        let first = self.next_group();
        self.roster.add_groups(first, layout)?;
        topic
            .partitions
            .extend((first.0..).take(added).map(GroupId));
        self.counters.partitions_ever += added as u64;
        Ok(topic)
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

    fn remove(&mut self, topic: &Topic) {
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn create(name: &str, partitions: i32) -> Command {
        let (name, id) = (name.into(), Uuid::new_v4());
        Command::CreateTopic {
            name,
            id,
            layout: Layout::lone(partitions),
            settings: Vec::new(),
        }
    }

    fn key(name: &str) -> TopicKey {
        TopicKey::Name(name.into())
    }

    #[test]
    fn commands_are_refused_with_kafkas_codes() {
        let mut catalog = Catalog::lone();
        catalog.apply(create("a.b", 2)).unwrap();
        for (command, code) in [
            (create("a.b", 1), ErrorCode::TopicAlreadyExists),
            (create("a_b", 1), ErrorCode::InvalidTopicException),
            (create("a/b", 1), ErrorCode::InvalidTopicException),
            (create("c", 0), ErrorCode::InvalidPartitions),
            (create("c", 10_001), ErrorCode::InvalidPartitions),
            (
                Command::AddPartitions {
                    topic: key("a.b"),
                    total: 2,
                    layout: Layout::lone(0),
                },
                ErrorCode::InvalidPartitions,
            ),
            (
                Command::DeleteTopic { topic: key("c") },
                ErrorCode::UnknownTopicOrPartition,
            ),
            (
                Command::DeleteTopic {
                    topic: TopicKey::Id(Uuid::nil()),
                },
                ErrorCode::UnknownTopicId,
            ),
        ] {
            assert_eq!(
                catalog.apply(command.clone()).unwrap_err().code,
                code,
                "{command:?}"
            );
        }
    }

    #[test]
    fn deleting_a_topic_makes_room_in_a_full_cluster() {
        let mut catalog = Catalog::lone();
        for index in 0..CLUSTER_PARTITIONS_MAX / TOPIC_PARTITIONS_MAX {
            catalog
                .apply(create(&index.to_string(), TOPIC_PARTITIONS_MAX as i32))
                .unwrap();
        }
        assert!(catalog.apply(create("more", 1)).is_err());
        catalog
            .apply(Command::DeleteTopic { topic: key("0") })
            .unwrap();
        assert!(catalog.apply(create("more", 1)).is_ok());
    }

    #[test]
    fn the_first_cluster_id_stands_and_producer_ids_never_repeat() {
        let mut catalog = Catalog::default();
        for (cluster_id, ids) in [("first", 0..10), ("second", 10..20)] {
            catalog
                .apply(Command::Found {
                    cluster_id: cluster_id.into(),
                    founder: Registration::example(1),
                })
                .unwrap();
            let reserved = catalog.apply(Command::ReserveProducerIds { count: 10 });
            assert_eq!(reserved, Ok(Outcome::ProducerIds(ids)));
            assert_eq!(catalog.cluster_id(), Some("first"));
        }
    }

    fn any_command() -> impl Strategy<Value = Command> {
        (0..4, "[a._]{1,2}", -1..5i32, any::<bool>()).prop_map(|(kind, name, number, replace)| {
            let topic = key(&name);
            let edits = vec![("segment.ms".into(), Edit::Set(number.to_string()))];
            match kind {
                0 => create(&name, number),
                1 => Command::DeleteTopic { topic },
                2 => Command::AddPartitions {
                    topic,
                    total: number,
                    layout: Layout::lone(if replace { 1 } else { 2 }),
                },
                _ => Command::AlterSettings {
                    topic,
                    replace,
                    edits,
                },
            }
        })
    }

    proptest! {
        #[test]
        fn groups_are_never_reused_refusals_change_nothing_and_snapshots_are_exact(
            commands in prop::collection::vec(any_command(), 0..40),
        ) {
            let (mut catalog, mut owners) = (Catalog::lone(), BTreeSet::new());
            for command in commands {
                let before = catalog.clone();
                match catalog.apply(command) {
                    Ok(Outcome::Topic(topic)) => {
                        owners.extend(topic.partitions.iter().zip(0..).map(|(&group, index)| (group, topic.id, index)));
                    }
                    Ok(_) => {}
                    Err(_) => prop_assert_eq!(&catalog, &before),
                }
                let restored = Catalog::decode(&catalog.encode())?;
                prop_assert_eq!(&restored, &catalog);
            }
            let groups: BTreeSet<_> = owners.iter().map(|owner| owner.0).collect();
            prop_assert_eq!(groups.len(), owners.len());
            for (group, id, number) in owners {
                let expected = catalog.topic_by_id(id).map(|topic| (topic, number));
                prop_assert_eq!(catalog.require_group(group).ok(), expected);
            }
        }
    }
}
