//! Asking partition leaders about offsets, and deleting the records before one.

use std::collections::BTreeMap;

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{DeleteRecordsRequest, ListOffsetsRequest};

use super::error::{explain, only, unanswered};
use super::kafka::topic_name;
use super::route::TopicPartition;
use super::{Client, Result};
use crate::record::{Isolation, Offset};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetAt {
    /// The oldest record that is still kept.
    Start,
    /// The offset that the next record will get.
    End,
    /// Where the earliest open transaction starts, or else the end: the last stable offset.
    Stable,
    /// The first record at or after this time, in milliseconds since 1970.
    Time(i64),
    /// The record with the latest timestamp.
    MaxTimestamp,
}

impl OffsetAt {
    /// The end, as a reader with this isolation sees it.
    pub fn end_for(isolation: Isolation) -> Self {
        match isolation {
            Isolation::ReadUncommitted => Self::End,
            Isolation::ReadCommitted => Self::Stable,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    /// The record's timestamp; -1 for the start and the end.
    pub timestamp: i64,
}

impl Client {
    /// An offset for each of a topic's partitions, or `None` where no record matches.
    pub async fn offsets(&self, topic: &str, at: OffsetAt) -> Result<Vec<Option<Found>>> {
        let count = self.topic(topic).await?.partitions.len() as i32;
        self.find_offsets(topic, &Vec::from_iter(0..count), at)
            .await
    }

    /// As [`offsets`](Self::offsets), for the given partitions and in their order.
    pub async fn find_offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        at: OffsetAt,
    ) -> Result<Vec<Option<Found>>> {
        self.retry(|| self.fetch_offsets(topic, partitions, at))
            .await
    }

    pub(super) async fn fetch_offsets(
        &self,
        name: &str,
        partitions: &[i32],
        at: OffsetAt,
    ) -> Result<Vec<Option<Found>>> {
        let timestamp = match at {
            OffsetAt::Time(time_ms) => time_ms.max(0),
            OffsetAt::End | OffsetAt::Stable => -1,
            OffsetAt::Start => -2,
            OffsetAt::MaxTimestamp => -3,
        };
        let (cluster, topic) = self.fetch_topic(name, false).await?;
        let mut by_leader: BTreeMap<String, BTreeMap<i32, _>> = BTreeMap::new();
        for &partition in partitions {
            let query = ListOffsetsPartition::default()
                .with_partition_index(partition)
                .with_timestamp(timestamp);
            let queries = by_leader.entry(cluster.leader_of(&topic, partition)?);
            queries.or_default().insert(partition, query);
        }
        let mut found = BTreeMap::new();
        for (leader, queries) in by_leader {
            let topic = ListOffsetsTopic::default()
                .with_name(topic_name(name))
                .with_partitions(queries.into_values().collect());
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_isolation_level((at == OffsetAt::Stable).into())
                .with_topics(vec![topic]);
            let response = self.ask_listed(&leader, &request, 7).await?;
            for answer in only(response.topics)?.partitions {
                let subject = TopicPartition::new(name, answer.partition_index);
                explain(answer.error_code, None, subject)?;
                let (offset, timestamp) = (Offset(answer.offset), answer.timestamp);
                let record = (answer.offset >= 0).then_some(Found { offset, timestamp });
                found.insert(answer.partition_index, record);
            }
        }
        let answer = |partition| found.get(partition).copied().ok_or_else(unanswered);
        partitions.iter().map(answer).collect()
    }

    /// Deletes a partition's records below `before`, and returns its new start.
    pub async fn delete_records(
        &self,
        topic: &str,
        partition: i32,
        before: Offset,
    ) -> Result<Offset> {
        let bound = DeleteRecordsPartition::default()
            .with_partition_index(partition)
            .with_offset(before.0);
        let bounds = DeleteRecordsTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![bound]);
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![bounds])
            .with_timeout_ms(self.timeout_ms());
        self.retry(|| async {
            let (cluster, described) = self.fetch_topic(topic, false).await?;
            let leader = cluster.leader_of(&described, partition)?;
            let response = self.ask_listed(&leader, &request, i16::MAX).await?;
            let result = only(only(response.topics)?.partitions)?;
            explain(
                result.error_code,
                None,
                TopicPartition::new(topic, partition),
            )?;
            Ok(Offset(result.low_watermark))
        })
        .await
    }
}
