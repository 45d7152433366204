//! ConsumerGroupDescribe: the state and members of groups that the broker assigns.

use std::ops::RangeInclusive;

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::{distinct, name, text};
use crate::broker::Resource;
use crate::cluster::Catalog;
use crate::error::ErrorCode;
use crate::groups::{ConsumerDescription, Partitions, TopicPartition};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;
use crate::kafka::translate::operation_bits;

impl Handler for ConsumerGroupDescribeRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    async fn answer(self, _: &Call<'_>, session: &Session) -> ConsumerGroupDescribeResponse {
        let broker = &session.broker;
        let mut response = ConsumerGroupDescribeResponse::default();
        for id in distinct(self.group_ids, Clone::clone) {
            let group = match broker
                .describe_consumer_group(&session.caller, name(&id))
                .await
            {
                Ok(Some(description)) => described(&broker.catalog(), description),
                // On this code, tools go on to ask DescribeGroups.
                Ok(None) => DescribedGroup::default()
                    .with_error_code(ErrorCode::GroupIdNotFound.code())
                    .with_error_message(Some(text(format!("Group {} not found.", id.0)))),
                Err(code) => DescribedGroup::default().with_error_code(code.code()),
            };
            let asked = self.include_authorized_operations;
            let operations = operation_bits(asked, &session.access(), Resource::Group(&id));
            response.groups.push(
                group
                    .with_group_id(id)
                    .with_authorized_operations(operations),
            );
        }
        response
    }
}

fn described(catalog: &Catalog, group: ConsumerDescription) -> DescribedGroup {
    let members = group.members.into_iter().map(|it| {
        let topics = it.subscription.topics.iter().map(|name| text(name).into());
        Member::default()
            .with_member_id(text(it.member_id))
            .with_instance_id(it.instance_id.map(text))
            .with_rack_id(it.rack_id.map(text))
            .with_member_epoch(it.epoch)
            .with_client_id(text(it.client.id))
            .with_client_host(text(it.client.host))
            .with_subscribed_topic_names(topics.collect())
            .with_subscribed_topic_regex(Some(text(it.subscription.pattern)))
            .with_assignment(assignment(catalog, it.assigned))
            .with_target_assignment(assignment(catalog, it.target))
            .with_member_type(if it.is_classic { 0 } else { 1 })
    });
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.epoch)
        .with_assignor_name(group.assignor.name().into())
        .with_members(members.collect())
}

fn assignment(catalog: &Catalog, partitions: Partitions) -> Assignment {
    let topics = TopicPartition::by_topic(partitions).into_iter();
    let topics = topics.filter_map(|(id, indexes)| {
        let name = text(&catalog.topic_by_id(id)?.name);
        let topic = TopicPartitions::default().with_topic_id(id);
        Some(topic.with_topic_name(name.into()).with_partitions(indexes))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
