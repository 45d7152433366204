//! Creating, changing and deleting topics, each with the right that it takes.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use super::topic_plans::{Growth, NewTopic, check_new_name, plan_growth};
use super::{Access, Broker, Caller, Operation, Resource, may, on_accepted};
use crate::cluster::{Catalog, Command, METADATA_GROUP, Outcome, Placer, Topic, TopicKey};
use crate::error::{ErrorCode, Refusal};

/// Bounds the work and the reply of one request. A client asks again for topics still missing.
const NEW_TOPICS_MAX: usize = 10_000;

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

fn topic_of(outcome: Outcome) -> Arc<Topic> {
    match outcome {
        Outcome::Topic(topic) | Outcome::Deleted(topic) => topic,
        other => unreachable!("a command on a topic gave {other:?}"),
    }
}
