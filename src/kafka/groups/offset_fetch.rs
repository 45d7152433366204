//! OffsetFetch: read groups' positions.
//!
//! Up to version 7 it names one group, in a layout of its own, which is converted at the edges.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::{caller, code, distinct, name, text, topic_error, topic_id};
use crate::broker::may;
use crate::cluster::Catalog;
use crate::error::ErrorCode;
use crate::groups::{Committed, TopicPartition};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;

impl Handler for OffsetFetchRequest {
    const SERVED: RangeInclusive<i16> = 1..=10;

    async fn answer(self, call: &Call<'_>, session: &Session) -> OffsetFetchResponse {
        let version = call.version;
        let mut response = OffsetFetchResponse::default();
        if version >= 8 {
            for asked in distinct(self.groups, |it| it.group_id.clone()) {
                response
                    .groups
                    .push(fetch(session, asked, version, self.require_stable).await);
            }
            return response;
        }
        let topics = self.topics.map(|topics| {
            let topics = topics.into_iter().map(|it| {
                let topic = OffsetFetchRequestTopics::default().with_name(it.name);
                topic.with_partition_indexes(it.partition_indexes)
            });
            topics.collect()
        });
        let asked = OffsetFetchRequestGroup::default().with_group_id(self.group_id);
        let group = fetch(
            session,
            asked.with_topics(topics),
            version,
            self.require_stable,
        )
        .await;
        response
            .with_error_code(group.error_code)
            .with_topics(group.topics.into_iter().map(in_old_layout).collect())
    }
}

async fn fetch(
    session: &Session,
    asked: OffsetFetchRequestGroup,
    version: i16,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let (broker, access) = (&session.broker, session.access());
    let catalog = access.catalog();
    let mut topics = asked.topics;
    if version < 10 {
        for topic in topics.iter_mut().flatten() {
            topic.topic_id = topic_id(catalog, &topic.name, None);
        }
    }
    let partitions = topics
        .as_ref()
        .map(|it| it.iter().flat_map(partitions_of).collect());
    let is_member = asked.member_id.is_some() || asked.member_epoch >= 0;
    let member_id = asked.member_id.unwrap_or_default();
    let member = is_member.then(|| caller(&member_id, &None, asked.member_epoch));
    let result = broker
        .fetch_offsets(&session.caller, name(&asked.group_id), member, partitions)
        .await;
    let mut group = OffsetFetchResponseGroup::default().with_group_id(asked.group_id);
    // Version 1 can report a failure only partition by partition.
    if result.is_err() && version > 1 {
        return group.with_error_code(code(&result));
    }
    let error_code = code(&result);
    let (offsets, unstable) = result.unwrap_or_default();
    let topics = topics.unwrap_or_else(|| all_topics(catalog, offsets.keys().copied()));
    let mut answered = BTreeSet::new();
    for topic in topics {
        let id = (version >= 10).then_some(topic.topic_id);
        // A name that no topic has is no error here: it has no offsets.
        let error_code = match topic_error::<may::Describe>(&access, &topic.name, id) {
            Some(code) if code != ErrorCode::UnknownTopicOrPartition && error_code == 0 => {
                code.code()
            }
            _ => error_code,
        };
        // An offset that is asked for again is left out, since its metadata may be large.
        let partitions = partitions_of(&topic).map(|at| (at, offsets.get(&at)));
        let partitions = partitions
            .filter(|(at, committed)| committed.is_none() || answered.insert(*at))
            .map(
                |(at, committed)| match require_stable && unstable.contains(&at) {
                    true => partition(at.partition, None)
                        .with_error_code(ErrorCode::UnstableOffsetCommit.code()),
                    false => partition(at.partition, committed).with_error_code(error_code),
                },
            );
        let answer = OffsetFetchResponseTopics::default().with_partitions(partitions.collect());
        group
            .topics
            .push(answer.with_name(topic.name).with_topic_id(topic.topic_id));
    }
    group
}

fn partitions_of(asked: &OffsetFetchRequestTopics) -> impl Iterator<Item = TopicPartition> {
    let (topic, indexes) = (asked.topic_id, asked.partition_indexes.iter());
    indexes.map(move |&partition| TopicPartition { topic, partition })
}

/// The request that would have named these partitions.
fn all_topics(
    catalog: &Catalog,
    partitions: impl Iterator<Item = TopicPartition>,
) -> Vec<OffsetFetchRequestTopics> {
    let topics = TopicPartition::by_topic(partitions).into_iter();
    let topics = topics.filter_map(|(id, indexes)| {
        let name = TopicName(text(&catalog.topic_by_id(id)?.name));
        let topic = OffsetFetchRequestTopics::default().with_name(name);
        Some(topic.with_topic_id(id).with_partition_indexes(indexes))
    });
    topics.collect()
}

fn partition(index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.map_or(-1, |it| it.offset))
        .with_committed_leader_epoch(committed.map_or(-1, |it| it.leader_epoch))
        .with_metadata(Some(text(committed.map_or("", |it| &it.metadata))))
}

fn in_old_layout(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|it| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_metadata(it.metadata)
            .with_error_code(it.error_code)
    });
    OffsetFetchResponseTopic::default()
        .with_name(topic.name)
        .with_partitions(partitions.collect())
}
