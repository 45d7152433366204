//! TxnOffsetCommit: a group's positions, which count only if the producer's transaction commits.

use std::ops::RangeInclusive;

use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::{caller, name, partition_code, topic_error, topic_id};
use crate::broker::{Enrolment, may};
use crate::error::ErrorCode;
use crate::groups::{Commit, Committed, TopicPartition};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;
use crate::kafka::transactions::producer;

impl Handler for TxnOffsetCommitRequest {
    const SERVED: RangeInclusive<i16> = 0..=6;

    async fn answer(self, call: &Call<'_>, session: &Session) -> TxnOffsetCommitResponse {
        let broker = &session.broker;
        let (catalog, now_ms) = (broker.catalog(), broker.now_ms());
        let (by_id, mut offsets) = (call.version >= 6, Vec::new());
        for asked in &self.topics {
            let topic = topic_id(&catalog, &asked.name, by_id.then_some(asked.topic_id));
            for it in &asked.partitions {
                let (partition, metadata) = (it.partition_index, it.committed_metadata.as_deref());
                let committed = Committed::new(
                    it.committed_offset,
                    it.committed_leader_epoch,
                    metadata,
                    now_ms,
                );
                offsets.push((TopicPartition { topic, partition }, committed));
            }
        }
        let epoch = self.generation_id_or_member_epoch;
        let commit = Commit {
            caller: caller(&self.member_id, &self.group_instance_id, epoch),
            knows_member_epochs: true,
            offsets,
        };
        let (id, group) = (name(&self.transactional_id), name(&self.group_id));
        let producer = producer(self.producer_id, self.producer_epoch);
        let enrolment = match call.version {
            5.. => Enrolment::Add,
            _ => Enrolment::Verify,
        };
        let results = broker.commit_offsets_in_transaction(
            &session.caller,
            id,
            producer,
            enrolment,
            group,
            commit,
        );
        let (mut results, access) = (results.await.into_iter(), session.access());
        let topics = self.topics.into_iter().map(|asked| {
            let error =
                topic_error::<may::Read>(&access, &asked.name, by_id.then_some(asked.topic_id));
            let partitions = asked
                .partitions
                .iter()
                .zip(&mut results)
                .map(|(it, result)| {
                    let code =
                        partition_code(result.map_err(|it| known_to(call.version, it)), error);
                    TxnOffsetCommitResponsePartition::default()
                        .with_partition_index(it.partition_index)
                        .with_error_code(code)
                });
            TxnOffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(asked.name)
                .with_topic_id(asked.topic_id)
        });
        TxnOffsetCommitResponse::default().with_topics(topics.collect())
    }
}

/// The nearest code that clients of `version` can handle.
fn known_to(version: i16, code: ErrorCode) -> ErrorCode {
    match code {
        ErrorCode::GroupIdNotFound | ErrorCode::StaleMemberEpoch if version < 6 => {
            ErrorCode::IllegalGeneration
        }
        ErrorCode::TransactionAbortable if version < 4 => ErrorCode::InvalidTxnState,
        ErrorCode::CoordinatorLoadInProgress if version < 2 => ErrorCode::CoordinatorNotAvailable,
        code => code,
    }
}
