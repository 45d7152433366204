//! ConsumerGroupHeartbeat: the one request of a member whose partitions the broker assigns.

use std::ops::RangeInclusive;

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::{caller, client, millis, name, text};
use crate::error::{ErrorCode, Refusal};
use crate::groups::{ConsumerHeartbeat, Partitions, TopicPartition};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;

impl Handler for ConsumerGroupHeartbeatRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    async fn answer(self, call: &Call<'_>, session: &Session) -> ConsumerGroupHeartbeatResponse {
        if call.version >= 1 && self.member_id.is_empty() {
            let why = "from version 1, a member chooses its own id";
            return refused(Refusal::new(ErrorCode::InvalidRequest, why));
        }
        let topics = self.subscribed_topic_names.as_ref();
        let owned = self.topic_partitions.as_ref().map(|topics| {
            let partitions = topics.iter().flat_map(|it| {
                let (topic, indexes) = (it.topic_id, it.partitions.iter());
                indexes.map(move |&partition| TopicPartition { topic, partition })
            });
            partitions.collect()
        });
        let beat = ConsumerHeartbeat {
            caller: caller(&self.member_id, &self.instance_id, self.member_epoch),
            client: client(call, session),
            rack_id: self.rack_id.as_ref().map(name),
            rebalance_timeout: millis(self.rebalance_timeout_ms),
            topics: topics.map(|topics| topics.iter().map(|it| name(it)).collect()),
            pattern: self.subscribed_topic_regex.as_ref().map(name),
            assignor: self.server_assignor.as_ref().map(name),
            owned,
            ..ConsumerHeartbeat::default()
        };
        match session
            .broker
            .consumer_heartbeat(&session.caller, name(&self.group_id), beat)
            .await
        {
            Ok(reply) => ConsumerGroupHeartbeatResponse::default()
                .with_member_id(Some(text(reply.member_id)))
                .with_member_epoch(reply.epoch)
                .with_heartbeat_interval_ms(reply.heartbeat_interval.as_millis() as i32)
                .with_assignment(reply.assignment.map(assignment)),
            Err(refusal) => refused(refusal),
        }
    }
}

fn refused(refusal: Refusal) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(Some(text(refusal.message)))
}

fn assignment(partitions: Partitions) -> Assignment {
    let topics = TopicPartition::by_topic(partitions).into_iter();
    let topics = topics.map(|(id, indexes)| {
        TopicPartitions::default()
            .with_topic_id(id)
            .with_partitions(indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
