//! Kafka's `consumer` group protocol (KIP-848): each heartbeat says what we own, and its answer
//! says what we should.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::member::{Member, Partitions};
use crate::client::kafka::{millis, text, topic_name};
use crate::client::{Error, Result, TopicPartition, lock};
use crate::error::ErrorCode;

const EPOCH_JOIN: i32 = 0;
const EPOCH_LEAVE: i32 = -1;

/// Partitions by topic id.
type Assignment = BTreeMap<Uuid, Vec<i32>>;

pub async fn take_part(member: &Member) -> Result<Infallible> {
    {
        let mut credentials = lock(&member.credentials);
        credentials.epoch = EPOCH_JOIN;
        if credentials.id.is_empty() {
            credentials.id = text(&Uuid::new_v4().to_string());
        }
    }
    let (target, owned) = (watch::Sender::default(), watch::Sender::default());
    tokio::select! {
        failed = reconcile(member, target.subscribe(), &owned) => failed,
        failed = send_heartbeats(member, &target, owned.subscribe()) => failed,
    }
}

async fn send_heartbeats(
    member: &Member,
    target: &watch::Sender<Assignment>,
    mut owned: watch::Receiver<Assignment>,
) -> Result<Infallible> {
    let topics = member
        .topics
        .iter()
        .map(|topic| topic_name(topic))
        .collect();
    // Each heartbeat carries every field, so that a lost one needs no special handling.
    let mut request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(member.group.clone())
        .with_member_id(member.credentials().id)
        .with_rebalance_timeout_ms(millis(member.options.rebalance_timeout))
        .with_subscribed_topic_names(Some(topics));
    let mut renewed_at = Instant::now();
    loop {
        let partitions = owned
            .borrow_and_update()
            .clone()
            .into_iter()
            .map(|(id, partitions)| {
                TopicPartitions::default()
                    .with_topic_id(id)
                    .with_partitions(partitions)
            });
        request.topic_partitions = Some(partitions.collect());
        let response = member
            .renew(&mut renewed_at, || heartbeat(member, &request))
            .await?;
        request.member_epoch = response.member_epoch;
        lock(&member.credentials).epoch = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            let assignment = topics.map(|mut topic| {
                topic.partitions.sort_unstable();
                (topic.topic_id, topic.partitions)
            });
            let assignment: Assignment = assignment.collect();
            if *target.borrow() != assignment {
                target.send_replace(assignment);
            }
        }
        // Others wait for what we have given up, so a change is reported at once.
        let interval = Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64);
        let _ = timeout(
            interval.min(member.options.session_timeout / 2),
            owned.changed(),
        )
        .await;
    }
}

async fn heartbeat(
    member: &Member,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse> {
    let read = |response: ConsumerGroupHeartbeatResponse| {
        member.check(response.error_code, response.error_message.as_ref())?;
        Ok(response)
    };
    member
        .coordinator
        .ask(request, 1, Duration::ZERO, read)
        .await
}

async fn reconcile(
    member: &Member,
    mut target: watch::Receiver<Assignment>,
    owned: &watch::Sender<Assignment>,
) -> Result<Infallible> {
    let mut names = BTreeMap::new();
    loop {
        target.changed().await.map_err(|_| Error::Stopped)?;
        let assignment = target.borrow_and_update().clone();
        if assignment.keys().any(|id| !names.contains_key(id)) {
            names = member
                .client
                .retry(|| name_topics(member, &assignment))
                .await?;
        }
        // A topic that was deleted and made again keeps its name, but is another topic.
        let kept = owned
            .borrow()
            .keys()
            .filter_map(|id| names.get(id))
            .cloned()
            .collect::<Vec<_>>();
        let partitions = assignment.iter().flat_map(|(id, partitions)| {
            partitions
                .iter()
                .map(|&index| TopicPartition::new(names[id].clone(), index))
        });
        let partitions: Partitions = partitions.collect();
        let mut staying = &partitions & &member.partitions();
        staying.retain(|name| kept.contains(&name.topic));
        member.move_to(&staying).await?;
        member.move_to(&partitions).await?;
        owned.send_replace(assignment);
    }
}

/// The names of our topics by id, which must cover the assignment.
async fn name_topics(member: &Member, assignment: &Assignment) -> Result<BTreeMap<Uuid, Arc<str>>> {
    let mut names = BTreeMap::new();
    for name in &member.topics {
        match member.client.fetch_topic(name, false).await {
            Ok((_, topic)) => _ = names.insert(topic.id, name.clone()),
            Err(Error::Refused(_)) => {}
            Err(error) => return Err(error),
        }
    }
    match assignment.keys().find(|id| !names.contains_key(id)) {
        Some(id) => Err(Error::refused(
            ErrorCode::UnknownTopicOrPartition,
            format!("topic {id} does not exist"),
        )),
        None => Ok(names),
    }
}

pub async fn leave(member: &Member, id: StrBytes) -> Result<()> {
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(member.group.clone())
        .with_member_id(id)
        .with_member_epoch(EPOCH_LEAVE);
    heartbeat(member, &request).await.map(drop)
}
