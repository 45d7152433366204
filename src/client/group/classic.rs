//! Kafka's classic group protocol: everyone lets go, joins and syncs, and one member assigns.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest, TopicName,
    consumer_protocol_assignment,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::member::{Credentials, Member, Partitions};
use super::range;
use crate::client::kafka::{millis, text};
use crate::client::{Error, Result, TopicPartition, lock};
use crate::error::ErrorCode;

/// How often the leader looks for partitions that have been added.
const TOPIC_CHECK_INTERVAL: Duration = Duration::from_secs(5);

type PartitionCounts = BTreeMap<StrBytes, i32>;

pub async fn take_part(member: &Member) -> Result<Infallible> {
    loop {
        let (assignment, assigned_from) = match member.client.retry(|| join(member)).await {
            Err(error) if must_join_again(&error) => continue,
            joined => joined?,
        };
        let rebalancing = Notify::new();
        let generation = async {
            member.move_to(&assignment).await?;
            tokio::select! {
                () = rebalancing.notified() => {}
                () = topics_change(member, &assigned_from) => {}
            }
            member.move_to(&Partitions::new()).await
        };
        tokio::select! {
            ended = generation => ended?,
            failed = send_heartbeats(member, &rebalancing) => return failed,
        }
    }
}

fn must_join_again(error: &Error) -> bool {
    matches!(
        error.code(),
        Some(ErrorCode::MemberIdRequired | ErrorCode::RebalanceInProgress)
    )
}

/// Gives our partitions and, if we led the round, the partition counts that we went by.
async fn join(member: &Member) -> Result<(Partitions, PartitionCounts)> {
    let wait = member.options.rebalance_timeout;
    let topics = member.topics.iter().map(|topic| text(topic)).collect();
    let protocol = JoinGroupRequestProtocol::default()
        .with_name("range".into())
        .with_metadata(encode(
            &ConsumerProtocolSubscription::default().with_topics(topics),
        )?);
    let request = JoinGroupRequest::default()
        .with_group_id(member.group.clone())
        .with_member_id(member.credentials().id)
        .with_session_timeout_ms(millis(member.options.session_timeout))
        .with_rebalance_timeout_ms(millis(wait))
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol]);
    let read = |response: JoinGroupResponse| {
        let result = member
            .check(response.error_code, None)
            .map_err(explain_join_failure);
        if result.is_ok() || response.error_code == ErrorCode::MemberIdRequired.code() {
            let (id, epoch) = (response.member_id.clone(), response.generation_id);
            *lock(&member.credentials) = Credentials { id, epoch };
        }
        result.map(|()| response)
    };
    let joined = member.coordinator.ask(&request, 9, wait, read).await?;

    // Only the leader is told of the members.
    let (assignments, counts) = assign(member, joined.members).await?;
    let request = SyncGroupRequest::default()
        .with_group_id(member.group.clone())
        .with_member_id(joined.member_id)
        .with_generation_id(joined.generation_id)
        .with_protocol_type(joined.protocol_type)
        .with_protocol_name(joined.protocol_name)
        .with_assignments(assignments);
    let partitions = member
        .coordinator
        .ask(&request, 5, wait, |response| {
            member.check(response.error_code, None)?;
            read_assignment(response.assignment)
        })
        .await?;
    Ok((partitions, counts))
}

pub fn read_assignment(bytes: Bytes) -> Result<Partitions> {
    let assignment: ConsumerProtocolAssignment = decode(bytes)?;
    let partitions = assignment.assigned_partitions.iter().flat_map(|share| {
        let topic = share.topic.as_str();
        share
            .partitions
            .iter()
            .map(move |&index| TopicPartition::new(topic, index))
    });
    Ok(partitions.collect())
}

fn explain_join_failure(error: Error) -> Error {
    let (code, cause) = match error.code() {
        Some(code @ ErrorCode::InconsistentGroupProtocol) => (
            code,
            "the group's other members are not consumers that offer the range assignor",
        ),
        Some(code @ ErrorCode::InvalidSessionTimeout) => (
            code,
            "the session timeout is outside the range that the broker allows",
        ),
        _ => return error,
    };
    Error::refused(code, cause.into())
}

async fn assign(
    member: &Member,
    mut members: Vec<JoinGroupResponseMember>,
) -> Result<(Vec<SyncGroupRequestAssignment>, PartitionCounts)> {
    // Static members go first, by their lasting names, so that they keep their partitions.
    members.sort_by_key(|it| {
        (
            it.group_instance_id.is_none(),
            it.group_instance_id.clone(),
            it.member_id.clone(),
        )
    });
    let subscriptions = members.iter().map(|it| {
        let subscription: ConsumerProtocolSubscription = decode(it.metadata.clone())?;
        Ok(BTreeSet::from_iter(subscription.topics))
    });
    let subscriptions = subscriptions.collect::<Result<Vec<_>>>()?;
    let counts = count_partitions(member, subscriptions.iter().flatten().collect()).await?;
    let shares = members
        .into_iter()
        .zip(range::assign(&subscriptions, &counts));
    let assignments = shares.map(|(owner, share)| {
        let share = share.into_iter().map(|(topic, partitions)| {
            consumer_protocol_assignment::TopicPartition::default()
                .with_topic(TopicName(topic.clone()))
                .with_partitions(partitions.collect())
        });
        let assignment =
            ConsumerProtocolAssignment::default().with_assigned_partitions(share.collect());
        Ok(SyncGroupRequestAssignment::default()
            .with_member_id(owner.member_id)
            .with_assignment(encode(&assignment)?))
    });
    Ok((assignments.collect::<Result<_>>()?, counts))
}

/// A topic that is missing, or that we may not see, has no partitions to give out.
async fn count_partitions(member: &Member, topics: BTreeSet<&StrBytes>) -> Result<PartitionCounts> {
    let mut counts = PartitionCounts::new();
    for topic in topics {
        let count = match member.client.topic(topic).await {
            Ok(topic) => topic.partitions.len() as i32,
            Err(Error::Refused(_)) => 0,
            Err(error) => return Err(error),
        };
        counts.insert(topic.clone(), count);
    }
    Ok(counts)
}

async fn topics_change(member: &Member, before: &PartitionCounts) {
    loop {
        sleep(TOPIC_CHECK_INTERVAL).await;
        let now = count_partitions(member, before.keys().collect()).await;
        if now.is_ok_and(|now| now != *before) {
            return;
        }
    }
}

/// They go on through a rebalance, while the application finishes its batch.
async fn send_heartbeats(member: &Member, rebalancing: &Notify) -> Result<Infallible> {
    let Credentials { id, epoch } = member.credentials();
    let request = HeartbeatRequest::default()
        .with_group_id(member.group.clone())
        .with_member_id(id)
        .with_generation_id(epoch);
    let heartbeat = || {
        member.coordinator.ask(&request, 4, Duration::ZERO, |it| {
            member.check(it.error_code, None)
        })
    };
    let mut renewed_at = Instant::now();
    loop {
        sleep(member.options.heartbeat_interval).await;
        match member.renew(&mut renewed_at, heartbeat).await {
            Err(error) if must_join_again(&error) => rebalancing.notify_one(),
            result => result?,
        }
    }
}

pub async fn leave(member: &Member, id: StrBytes) -> Result<()> {
    let request = LeaveGroupRequest::default()
        .with_group_id(member.group.clone())
        .with_member_id(id);
    member
        .coordinator
        .ask(&request, 2, Duration::ZERO, |it| {
            member.check(it.error_code, None)
        })
        .await
}

/// Subscriptions and assignments start with a version. Later versions only add fields at the end,
/// and version 0 has all that this assignor needs.
fn encode(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    message
        .encode(&mut bytes, 0)
        .map_err(|cause| Error::Invalid(cause.to_string()))?;
    Ok(bytes.freeze())
}

fn decode<T: Decodable + Default>(mut bytes: Bytes) -> Result<T> {
    if bytes.try_get_i16().is_err() {
        return Ok(T::default());
    }
    T::decode(&mut bytes, 0).map_err(|cause| {
        let message = format!("another member sent what is not Kafka's consumer protocol: {cause}");
        Error::refused(ErrorCode::InconsistentGroupProtocol, message)
    })
}
