//! The commands that change the catalog.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Catalog, Change, Edit, Layout, MirrorChange, Registration, Topic, TopicSettings, UserChange,
};
use crate::access::{Acl, AclFilter, QuotaChange};
use crate::error::{ErrorCode, Refusal};
use crate::storage::GroupId;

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

impl Catalog {
    /// Checks the command and carries it out, so races are settled in the log's order.
    /// A refused command changes nothing.
    pub fn apply(&mut self, command: Command) -> Result<Outcome, Refusal> {
        let done = |()| Outcome::Done;
        match command {
            Command::Found {
                cluster_id,
                founder,
            } => {
                if self.counters.cluster_id.is_none() {
                    self.counters.cluster_id = Some(cluster_id);
                    self.roster.found(founder);
                }
                Ok(Outcome::Done)
            }
            Command::ReserveProducerIds { count } => {
                let start = self.counters.next_producer_id;
                self.counters.next_producer_id += count;
                Ok(Outcome::ProducerIds(start..start + count))
            }
            Command::CreateTopic {
                name,
                id,
                layout,
                settings,
            } => {
                self.check_unused(&name, id)?;
                let topic = Topic {
                    name,
                    id,
                    partitions: Vec::new(),
                    settings: TopicSettings::default().edited(&settings)?,
                    mirroring: None,
                };
                self.grow(topic, layout.partitions.len() as i32, &layout)
            }
            Command::DeleteTopic { topic } => {
                let topic = self.find(&topic)?.clone();
                self.remove(&topic);
                Ok(Outcome::Deleted(topic))
            }
            Command::AddPartitions {
                topic,
                total,
                layout,
            } => self.grow(Topic::clone(self.find(&topic)?), total, &layout),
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
                Ok(self.store(topic))
            }
            Command::Roster(change) => self.roster.apply(change).map(done),
            Command::CreateAcl(acl) => Arc::make_mut(&mut self.acls).add(&acl).map(done),
            Command::DeleteAcls(filter) => {
                let removed = Arc::make_mut(&mut self.acls).remove(&filter);
                Ok(Outcome::DeletedAcls(removed))
            }
            Command::User(change) => Arc::make_mut(&mut self.users).apply(change).map(done),
            Command::AlterQuota(change) => Arc::make_mut(&mut self.quotas).apply(change).map(done),
            Command::Mirror { topic_id, change } => {
                let topic = self.require_id(topic_id)?.with_mirror_change(change)?;
                Ok(self.store(topic))
            }
        }
    }

    fn find(&self, key: &TopicKey) -> Result<&Arc<Topic>, Refusal> {
        match key {
            TopicKey::Name(name) => self.require(name),
            TopicKey::Id(id) => self.require_id(*id),
        }
    }

    /// Stores the topic with `total` partitions.
    fn grow(&mut self, mut topic: Topic, total: i32, layout: &Layout) -> Result<Outcome, Refusal> {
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
        Ok(self.store(topic))
    }

    fn store(&mut self, topic: Topic) -> Outcome {
        let topic = Arc::new(topic);
        self.put(topic.clone());
        Outcome::Topic(topic)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::cluster::{CLUSTER_PARTITIONS_MAX, TOPIC_PARTITIONS_MAX};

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
                let count = catalog.topics().map(|it| it.partitions.len()).sum::<usize>();
                prop_assert_eq!(catalog.roster().tally(1).held, count);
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
