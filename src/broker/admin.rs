//! The rules of administration that depend on this broker, and not on the catalog alone.

use std::rc::Rc;
use std::sync::Arc;

use uuid::Uuid;

use super::{Broker, Target};
use crate::cluster::{Catalog, Command, Edit, Outcome, Topic, TopicKey, check_topic_name};
use crate::error::{ErrorCode, Refusal};
use crate::record::Offset;

/// Bounds the work and the reply of one request. A client asks again for topics still missing.
const NEW_TOPICS_MAX: usize = 10_000;

/// Kafka keeps its own state under these names, and its tools would misread a topic that had one.
const RESERVED_NAMES: [&str; 4] = [
    "__cluster_metadata",
    "__consumer_offsets",
    "__share_group_state",
    "__transaction_state",
];

/// A topic to create. What is left out takes the broker's default.
#[derive(Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// Instead of the two counts: each partition's number, and the brokers to hold it.
    pub placement: Vec<(i32, Vec<i32>)>,
    pub settings: Vec<(String, Edit)>,
}

#[derive(Debug)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub usable_bytes: u64,
}

/// Runs an operation on those asks that have not been refused yet, and returns a result for
/// every ask, in order.
pub async fn on_accepted<A, R>(
    asks: Vec<Result<A, Refusal>>,
    run: impl AsyncFnOnce(Vec<A>) -> Vec<Result<R, Refusal>>,
) -> Vec<Result<R, Refusal>> {
    let (mut accepted, mut refused) = (Vec::with_capacity(asks.len()), Vec::new());
    for (index, ask) in asks.into_iter().enumerate() {
        match ask {
            Ok(ask) => accepted.push(ask),
            Err(refusal) => refused.push((index, refusal)),
        }
    }
    let results = if accepted.is_empty() {
        Vec::new()
    } else {
        run(accepted).await
    };
    if refused.is_empty() {
        return results;
    }
    let (mut merged, mut results) = (Vec::new(), results.into_iter());
    for (index, refusal) in refused {
        merged.extend(results.by_ref().take(index - merged.len()));
        merged.push(Err(refusal));
    }
    merged.extend(results);
    merged
}

impl Broker {
    /// Carries out commands on topics, and returns each topic concerned. They are first tried on
    /// a copy of the catalog, so that bad ones cost no write.
    pub async fn change_topics(
        self: &Rc<Self>,
        commands: Vec<Result<Command, Refusal>>,
        validate_only: bool,
    ) -> Vec<Result<Arc<Topic>, Refusal>> {
        let mut trial = Catalog::clone(&self.catalog());
        let mut room = self.partition_room();
        let outcomes = if validate_only {
            commands
                .into_iter()
                .map(|command| room.apply(&mut trial, command?))
                .collect()
        } else {
            let mut check =
                |command: Command| room.apply(&mut trial, command.clone()).map(|_| command);
            let checked = commands
                .into_iter()
                .map(|command| command.and_then(&mut check));
            on_accepted(checked.collect(), async |commands| {
                self.change_metadata(commands).await
            })
            .await
        };
        let topic = |outcome| match outcome {
            Outcome::Topic(topic) | Outcome::Deleted(topic) => topic,
            other => unreachable!("a command on a topic gave {other:?}"),
        };
        outcomes
            .into_iter()
            .map(|outcome| outcome.map(topic))
            .collect()
    }

    pub async fn create_topics(
        self: &Rc<Self>,
        topics: Vec<Result<NewTopic, Refusal>>,
        validate_only: bool,
    ) -> Vec<Result<Arc<Topic>, Refusal>> {
        let too_many = topics.len() > NEW_TOPICS_MAX;
        let plan = |topic: Result<_, _>| match too_many {
            true => Err(Refusal::new(
                ErrorCode::PolicyViolation,
                "create at most 10,000 topics at once",
            )),
            false => self.plan_creation(topic?),
        };
        self.change_topics(topics.into_iter().map(plan).collect(), validate_only)
            .await
    }

    /// Creates those of these topics that are missing, if this broker creates topics on demand.
    /// The catalog shows the result: a topic that could not be created is still missing.
    pub async fn auto_create(self: &Rc<Self>, names: impl Iterator<Item = &str>) {
        if !self.options().auto_create_topics {
            return;
        }
        let catalog = self.catalog();
        let missing = names.filter(|name| catalog.topic(name).is_none());
        let legal = missing
            .filter(|name| check_new_name(name).is_ok())
            .take(NEW_TOPICS_MAX);
        let topics = legal.map(|name| {
            Ok(NewTopic {
                name: name.into(),
                ..NewTopic::default()
            })
        });
        let topics: Vec<_> = topics.collect();
        if topics.is_empty() {
            return;
        }
        let mut refusals = self
            .create_topics(topics, false)
            .await
            .into_iter()
            .filter_map(Result::err);
        if let Some(refusal) =
            refusals.find(|refusal| refusal.code != ErrorCode::TopicAlreadyExists)
        {
            tracing::warn!("a topic could not be created on demand: {refusal}");
        }
    }

    fn plan_creation(&self, topic: NewTopic) -> Result<Command, Refusal> {
        let NewTopic {
            name,
            mut partitions,
            replication_factor,
            mut placement,
            settings,
        } = topic;
        check_new_name(&name)?;
        if !placement.is_empty() {
            if partitions.is_some() || replication_factor.is_some() {
                let cause = "with replica assignments, both counts must be -1";
                return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
            }
            placement.sort_unstable();
            if !placement
                .iter()
                .map(|(number, _)| *number)
                .eq(0..placement.len() as i32)
            {
                return Err(misplaced(
                    "assign each partition once, counting from 0".into(),
                ));
            }
            placement
                .iter()
                .try_for_each(|(_, replicas)| self.check_replicas(replicas))?;
            partitions = Some(placement.len() as i32);
        }
        // A taken name is reported first, as clients that create topics at start-up expect.
        let is_new = self.catalog().topic(&name).is_none();
        if let Some(factor) = replication_factor.filter(|&factor| factor != 1 && is_new) {
            let cause =
                format!("the replication factor must be 1, not {factor}: there is one broker");
            return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, cause));
        }
        let partitions = partitions.unwrap_or(self.options().default_partitions);
        Ok(Command::CreateTopic {
            name,
            id: new_topic_id(),
            partitions,
            settings,
        })
    }

    /// The command that raises a topic to `total` partitions. `placement` names the brokers to
    /// hold each new one.
    pub fn plan_growth(
        &self,
        name: &str,
        total: i32,
        placement: Option<Vec<Vec<i32>>>,
    ) -> Result<Command, Refusal> {
        let added = i64::from(total) - self.catalog().require(name)?.partitions.len() as i64;
        if let Some(placement) = placement.filter(|_| added > 0) {
            if placement.len() as i64 != added {
                return Err(misplaced(format!(
                    "give one assignment for each of {added} new partitions"
                )));
            }
            placement
                .iter()
                .try_for_each(|replicas| self.check_replicas(replicas))?;
        }
        Ok(Command::AddPartitions {
            topic: TopicKey::Name(name.into()),
            total,
        })
    }

    fn check_replicas(&self, replicas: &[i32]) -> Result<(), Refusal> {
        let node_id = self.options().node_id;
        match replicas == [node_id] {
            true => Ok(()),
            false => Err(misplaced(format!(
                "the only possible assignment is [{node_id}]"
            ))),
        }
    }

    /// The size of the file system that holds the data directory, if it will say.
    pub fn disk_space(&self) -> Option<DiskSpace> {
        let stats = rustix::fs::statvfs(&self.options().data_dir).ok()?;
        Some(DiskSpace {
            total_bytes: stats.f_blocks * stats.f_frsize,
            usable_bytes: stats.f_bavail * stats.f_frsize,
        })
    }
}

impl Target {
    /// A partition whose records below `before` may be deleted on request.
    pub fn for_deletion(
        topic: &Topic,
        number: i32,
        before: Option<Offset>,
    ) -> Result<Self, Refusal> {
        let target = Self::new(topic, number, -1)?;
        if topic.settings.compact && !topic.settings.delete {
            let cause = "add `delete` to the topic's cleanup.policy first";
            return Err(Refusal::new(ErrorCode::PolicyViolation, cause));
        }
        if before.is_some_and(|offset| offset.0 < 0) {
            return Err(Refusal::new(
                ErrorCode::OffsetOutOfRange,
                "the offset is negative",
            ));
        }
        Ok(target)
    }
}

fn check_new_name(name: &str) -> Result<(), Refusal> {
    if RESERVED_NAMES.contains(&name) {
        let cause = "this is the name of one of Kafka's internal topics";
        return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
    }
    check_topic_name(name)
}

/// Kafka's tools show ids in URL-safe base64, and would take one that starts with `-` for a flag.
fn new_topic_id() -> Uuid {
    const DASH: u8 = 62;
    let mut ids = std::iter::repeat_with(Uuid::new_v4);
    ids.find(|id| id.as_bytes()[0] >> 2 != DASH)
        .expect("there is no end of ids")
}

fn misplaced(cause: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidReplicaAssignment, cause)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn results_keep_their_places_among_refusals(refused: Vec<bool>) {
            let ask = |(index, &refused): (usize, &bool)| match refused {
                true => Err(misplaced(index.to_string())),
                false => Ok(index),
            };
            let asks: Vec<_> = refused.iter().enumerate().map(ask).collect();
            let echo = async |asks: Vec<_>| asks.into_iter().map(Ok).collect();
            prop_assert_eq!(futures::executor::block_on(on_accepted(asks.clone(), echo)), asks);
        }
    }
}
