//! Requests that have one answer, translated to and from the broker's operations.

use std::rc::Rc;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use kafka_protocol::messages::ApiKey;

use crate::broker::{Acks, Appended, Broker, Caller, Enrolment, may};
use crate::error::Refusal;
use crate::kafka::{self, Close, Session};
use crate::native::{
    Ack, Append, Handle, LENGTH_BYTES, Placement, Reply, RequestId, Resolved, Stored,
};
use crate::storage::GroupId;

/// What a member of a consumer group needs.
const GROUP_APIS: [ApiKey; 8] = [
    ApiKey::OffsetCommit,
    ApiKey::OffsetFetch,
    ApiKey::FindCoordinator,
    ApiKey::JoinGroup,
    ApiKey::Heartbeat,
    ApiKey::LeaveGroup,
    ApiKey::SyncGroup,
    ApiKey::ConsumerGroupHeartbeat,
];

pub fn resolve(broker: &Broker, caller: &Caller, topic: &str) -> Result<Resolved, Refusal> {
    let access = broker.access(caller);
    let topic = access.topic::<may::Describe>(topic)?;
    let place = |&group: &GroupId| Placement {
        handle: Handle(group.0),
        shard: broker.shard_of(group) as u16,
    };
    Ok(Resolved {
        topic_id: topic.id,
        partitions: topic.partitions.iter().map(place).collect(),
    })
}

/// The batches are on their way when this returns; the future only waits for their commit.
pub fn produce(
    broker: &Rc<Broker>,
    caller: &Caller,
    id: RequestId,
    transactional_id: Option<&str>,
    appends: Vec<Append>,
) -> impl Future<Output = Ack> + use<> {
    let request_bytes = appends.iter().map(|append| append.batch.len()).sum();
    let (access, mut produce) = (
        broker.access(caller),
        broker.produce(Acks::All, appends.len(), request_bytes),
    );
    if let Some(id) = transactional_id {
        produce.in_transaction(&access, id, Enrolment::Add);
    }
    for Append { handle, batch } in appends {
        match access.partition(GroupId(handle.0)) {
            Ok((topic, partition)) => produce.add(topic, partition, batch),
            Err(refusal) => produce.refuse(refusal),
        }
    }
    let stored = |appended: Appended| Stored {
        base_offset: appended.base_offset,
        append_time_ms: appended.append_time_ms,
    };
    produce.submit().map(move |results| {
        let outcomes = results.into_iter().map(|result| result.map(stored));
        let outcomes = outcomes.collect();
        Ack { id, outcomes }
    })
}

/// Has Kafka's handlers answer a group request, so that each exists once.
pub async fn ask_group(
    broker: &Rc<Broker>,
    caller: Caller,
    id: RequestId,
    request: Bytes,
) -> Result<Reply, Close> {
    let key = request.as_ref().try_get_i16().ok();
    let key = key.filter(|&key| GROUP_APIS.iter().any(|&api| api as i16 == key));
    match key.and_then(kafka::frame_bytes_max) {
        None => return Err(Close::new("a Group frame holds no consumer group request")),
        Some(limit) if request.len() > limit => {
            return Err(Close::new(format!(
                "a group request has over {limit} bytes"
            )));
        }
        Some(_) => broker.memory().reply_room().await,
    }
    let response = Session::new(broker.clone(), caller).answer(request).await?;
    let response = Bytes::from(response.concat()).slice(LENGTH_BYTES..);
    Ok(Reply::Group { id, response })
}
