//! OffsetCommit: store a group's positions, durably.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::{caller, name, partition_code, topic_error, topic_id};
use crate::broker::may;
use crate::groups::{Commit, Committed, TopicPartition};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;

impl Handler for OffsetCommitRequest {
    const SERVED: RangeInclusive<i16> = 2..=10;

    async fn answer(self, call: &Call<'_>, session: &Session) -> OffsetCommitResponse {
        let broker = &session.broker;
        let (catalog, now_ms) = (broker.catalog(), broker.now_ms());
        let by_id = call.version >= 10;
        let retention_ms = Some(self.retention_time_ms).filter(|&ms| ms != -1);
        let offsets = self.topics.iter().flat_map(|asked| {
            let topic = topic_id(&catalog, &asked.name, by_id.then_some(asked.topic_id));
            asked.partitions.iter().map(move |it| {
                let (offset, metadata) = (it.committed_offset, it.committed_metadata.as_deref());
                let committed = Committed {
                    expires_at_ms: retention_ms.map(|ms| now_ms.saturating_add(ms)),
                    ..Committed::new(offset, it.committed_leader_epoch, metadata, now_ms)
                };
                let partition = it.partition_index;
                (TopicPartition { topic, partition }, committed)
            })
        });
        let epoch = self.generation_id_or_member_epoch;
        let commit = Commit {
            caller: caller(&self.member_id, &self.group_instance_id, epoch),
            knows_member_epochs: call.version >= 9,
            offsets: offsets.collect(),
        };
        let mut results = broker
            .commit_offsets(&session.caller, name(&self.group_id), commit)
            .await
            .into_iter();

        let access = session.access();
        let topics = self.topics.into_iter().map(|asked| {
            let error =
                topic_error::<may::Read>(&access, &asked.name, by_id.then_some(asked.topic_id));
            let partitions = asked
                .partitions
                .iter()
                .zip(&mut results)
                .map(|(it, result)| {
                    OffsetCommitResponsePartition::default()
                        .with_partition_index(it.partition_index)
                        .with_error_code(partition_code(result, error))
                });
            OffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(asked.name)
                .with_topic_id(asked.topic_id)
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }
}
