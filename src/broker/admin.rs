//! The rules of administration that depend on this broker, and not on the catalog alone.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use super::{Access, Broker, Caller, Operation, Permitted, Resource, Target, may};
use crate::cluster::{
    Catalog, Command, Edit, Layout, METADATA_GROUP, Outcome, Placer, Policy, Topic, TopicKey,
    check_topic_name, new_topic_id,
};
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

/// Raises a topic to `total` partitions. `placement` names the brokers to hold each new one.
#[derive(Debug)]
pub struct Growth {
    pub name: String,
    pub total: i32,
    pub placement: Option<Vec<Vec<i32>>>,
}

#[derive(Debug)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub usable_bytes: u64,
}

/// Runs an operation on those asks that have not been refused yet, and returns a result for
/// every ask, in order.
pub async fn on_accepted<A, R, E>(
    asks: Vec<Result<A, E>>,
    run: impl AsyncFnOnce(Vec<A>) -> Vec<Result<R, E>>,
) -> Vec<Result<R, E>> {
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
    /// Carries out commands on topics, and returns each topic concerned.
    pub async fn change_topics(
        self: &Rc<Self>,
        caller: &Caller,
        commands: Vec<Result<Command, Refusal>>,
        validate_only: bool,
    ) -> Vec<Result<Arc<Topic>, Refusal>> {
        let changed = self
            .plan_and_change(
                caller,
                commands,
                validate_only,
                permit_command,
                |it, _, _| Ok(it),
            )
            .await;
        changed.into_iter().map(|it| Ok(it?.0)).collect()
    }

    /// Returns each new topic with its replication factor.
    pub async fn create_topics(
        self: &Rc<Self>,
        caller: &Caller,
        topics: Vec<Result<NewTopic, Refusal>>,
        validate_only: bool,
    ) -> Vec<Result<(Arc<Topic>, usize), Refusal>> {
        let too_many = topics.len() > NEW_TOPICS_MAX;
        let plan = |topic, catalog: &Catalog, placer: &mut Placer| match too_many {
            true => Err(Refusal::new(
                ErrorCode::PolicyViolation,
                "create at most 10,000 topics at once",
            )),
            false => self.plan_creation(topic, catalog, placer),
        };
        let permit = |access: &Access, topic: &NewTopic| permit_creation(access, &topic.name);
        self.plan_and_change(caller, topics, validate_only, permit, plan)
            .await
    }

    pub async fn grow_topics(
        self: &Rc<Self>,
        caller: &Caller,
        growths: Vec<Result<Growth, Refusal>>,
        validate_only: bool,
    ) -> Vec<Result<(), Refusal>> {
        let permit = |access: &Access, it: &Growth| access.topic::<may::Alter>(&it.name).map(drop);
        let grown = self
            .plan_and_change(caller, growths, validate_only, permit, plan_growth)
            .await;
        grown.into_iter().map(|it| it.map(drop)).collect()
    }

    /// Makes a command of each ask, and tries it on a copy of the newest catalog first, so that
    /// bad ones cost no write. Gives each topic concerned, and its replication factor.
    async fn plan_and_change<A>(
        self: &Rc<Self>,
        caller: &Caller,
        asks: Vec<Result<A, Refusal>>,
        validate_only: bool,
        permit: impl Fn(&Access, &A) -> Result<(), Refusal>,
        plan: impl Fn(A, &Catalog, &mut Placer) -> Result<Command, Refusal>,
    ) -> Vec<Result<(Arc<Topic>, usize), Refusal>> {
        if let Err(refusal) = self.catch_up().await {
            return asks
                .into_iter()
                .map(|ask| ask.and(Err(refusal.clone())))
                .collect();
        }
        let (before, access) = (self.catalog(), self.access(caller));
        let (mut trial, mut placer) = (
            Catalog::clone(&before),
            Placer::new(&before, &self.directory()),
        );
        let mut room = self.partition_room();
        let tried = asks.into_iter().map(|ask| {
            let ask = ask?;
            permit(&access, &ask)?;
            let command = plan(ask, &trial, &mut placer)?;
            let topic = topic_of(room.apply(&mut trial, command.clone())?);
            let factor = trial
                .placement(topic.partitions[0])
                .map_or(0, |it| it.wanted.voters.len());
            Ok((command, topic, factor))
        });
        let carry_out = async |tried: Vec<(Command, Arc<Topic>, usize)>| {
            if validate_only {
                return tried
                    .into_iter()
                    .map(|(_, topic, factor)| Ok((topic, factor)))
                    .collect();
            }
            let (commands, factors): (_, Vec<_>) = tried.into_iter().map(|it| (it.0, it.2)).unzip();
            let outcomes = self
                .change_metadata(commands)
                .await
                .into_iter()
                .zip(factors);
            let changed: Vec<_> = outcomes
                .map(|(it, factor)| Ok((topic_of(it?), factor)))
                .collect();
            let groups = changed
                .iter()
                .flatten()
                .flat_map(|(topic, _)| &topic.partitions);
            let new = groups.filter(|&&it| before.placement(it).is_err());
            self.await_spread(new.copied().collect()).await;
            changed
        };
        on_accepted(tried.collect(), carry_out).await
    }

    /// Creates those of these topics that are missing, if this broker creates topics on demand.
    /// Returns those that the caller may not create. The catalog shows what came of the others.
    pub async fn auto_create<'a>(
        self: &Rc<Self>,
        caller: &Caller,
        names: impl Iterator<Item = &'a str>,
    ) -> HashSet<&'a str> {
        let (access, mut denied) = (self.access(caller), HashSet::new());
        if !self.options().auto_create_topics {
            return denied;
        }
        let missing = names.filter(|name| access.catalog().topic(name).is_none());
        let visible =
            missing.filter(|name| access.allows(Operation::Describe, Resource::Topic(name)));
        let permitted = visible.filter(|&name| {
            let is_denied = permit_creation(&access, name).is_err();
            denied.extend(is_denied.then_some(name));
            !is_denied
        });
        let legal = permitted
            .filter(|name| check_new_name(name).is_ok())
            .take(NEW_TOPICS_MAX);
        let topics = legal.map(|name| {
            Ok(NewTopic {
                name: name.into(),
                ..NewTopic::default()
            })
        });
        let topics: Vec<_> = topics.collect();
        // Without a controller, waiting for one would hold up the news of the other topics.
        if topics.is_empty() || self.directory().leader(METADATA_GROUP).is_none() {
            return denied;
        }
        let mut refusals = self
            .create_topics(caller, topics, false)
            .await
            .into_iter()
            .filter_map(Result::err);
        if let Some(refusal) =
            refusals.find(|refusal| refusal.code != ErrorCode::TopicAlreadyExists)
        {
            tracing::warn!("a topic could not be created on demand: {refusal}");
        }
        denied
    }

    fn plan_creation(
        &self,
        mut topic: NewTopic,
        catalog: &Catalog,
        placer: &mut Placer,
    ) -> Result<Command, Refusal> {
        let id = new_topic_id(self.now_ms());
        check_new_name(&topic.name)?;
        // A taken name is reported first, as clients that create topics at start-up expect.
        catalog.check_unused(&topic.name, id)?;
        let layout = if topic.placement.is_empty() {
            let count = topic
                .partitions
                .unwrap_or(self.options().default_partitions);
            let (policy, factor) = match topic.replication_factor {
                Some(factor) => (Policy::Counted, factor.max(0) as usize),
                None => (
                    Policy::Automatic,
                    catalog.roster().default_replication_factor(),
                ),
            };
            let partitions = placer.lay_out(&[], catalog.check_growth(0, count)?, factor)?;
            Layout { policy, partitions }
        } else {
            if topic.partitions.is_some() || topic.replication_factor.is_some() {
                let cause = "with replica assignments, both counts must be -1";
                return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
            }
            topic.placement.sort_unstable();
            let (numbers, partitions): (Vec<_>, Vec<_>) = topic.placement.into_iter().unzip();
            if !numbers.into_iter().eq(0..partitions.len() as i32) {
                return Err(misplaced(
                    "assign each partition once, counting from 0".into(),
                ));
            }
            pinned(partitions[0].len(), partitions)?
        };
        Ok(Command::CreateTopic {
            name: topic.name,
            id,
            layout,
            settings: topic.settings,
        })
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

impl Target<may::Delete> {
    /// A partition whose records below `before` may be deleted on request.
    pub fn for_deletion(
        topic: Permitted<may::Delete>,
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

fn permit_creation(access: &Access, name: &str) -> Result<(), Refusal> {
    match access.allows(Operation::Create, Resource::Cluster) {
        true => Ok(()),
        false => access.require(Operation::Create, Resource::Topic(name)),
    }
}

fn permit_command(access: &Access, command: &Command) -> Result<(), Refusal> {
    fn on_topic<R: super::Right>(access: &Access, key: &TopicKey) -> Result<(), Refusal> {
        match key {
            TopicKey::Name(name) => access.topic::<R>(name).map(drop),
            TopicKey::Id(id) => access.topic_by_id::<R>(*id).map(drop),
        }
    }
    match command {
        Command::DeleteTopic { .. } if access.allows(Operation::Delete, Resource::Cluster) => {
            Ok(())
        }
        // Whoever may know that there is no such topic is told so.
        Command::DeleteTopic { topic } => on_topic::<may::Describe>(access, topic)
            .and_then(|()| on_topic::<may::Delete>(access, topic)),
        Command::AlterSettings { topic, .. } => on_topic::<may::AlterConfigs>(access, topic),
        _ => access.require(Operation::Alter, Resource::Cluster),
    }
}

/// New partitions get as many replicas as the first has.
fn plan_growth(growth: Growth, catalog: &Catalog, placer: &mut Placer) -> Result<Command, Refusal> {
    let Growth {
        name,
        total,
        placement,
    } = growth;
    let groups = &catalog.require(&name)?.partitions;
    let (added, first) = (
        catalog.check_growth(groups.len(), total)?,
        catalog.placement(groups[0])?,
    );
    let factor = first.wanted.voters.len();
    let layout = match placement {
        Some(partitions) => pinned(factor, partitions)?,
        None => Layout {
            policy: if first.policy == Policy::Pinned {
                Policy::Counted
            } else {
                first.policy
            },
            partitions: placer.lay_out(groups, added, factor)?,
        },
    };
    Ok(Command::AddPartitions {
        topic: TopicKey::Name(name),
        total,
        layout,
    })
}

fn pinned(factor: usize, partitions: Vec<Vec<i32>>) -> Result<Layout, Refusal> {
    match partitions.iter().all(|it| it.len() == factor) {
        true => Ok(Layout {
            policy: Policy::Pinned,
            partitions,
        }),
        false => Err(misplaced(format!(
            "give every partition {factor} replicas, like the first"
        ))),
    }
}

fn topic_of(outcome: Outcome) -> Arc<Topic> {
    match outcome {
        Outcome::Topic(topic) | Outcome::Deleted(topic) => topic,
        other => unreachable!("a command on a topic gave {other:?}"),
    }
}

fn check_new_name(name: &str) -> Result<(), Refusal> {
    if RESERVED_NAMES.contains(&name) {
        let cause = "this is the name of one of Kafka's internal topics";
        return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
    }
    check_topic_name(name)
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
