//! DeleteRecords: moves the start of partitions forward.

use std::ops::RangeInclusive;

use indexmap::IndexMap;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::error_code;
use crate::broker::{Target, on_accepted};
use crate::record::Offset;

const HIGH_WATERMARK: i64 = -1;

impl Handler for DeleteRecordsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn answer(self, _: &Call<'_>, session: &Session) -> DeleteRecordsResponse {
        // As in Kafka, the last mention of a partition counts.
        let mut topics: IndexMap<_, IndexMap<_, _>> = IndexMap::new();
        for topic in self.topics {
            let offsets = topic
                .partitions
                .iter()
                .map(|asked| (asked.partition_index, asked.offset));
            topics.entry(topic.name).or_default().extend(offsets);
        }
        let (access, mut asks) = (session.access(), Vec::new());
        for (name, offsets) in &topics {
            let found = access.topic(name);
            asks.extend(offsets.iter().map(|(&number, &offset)| {
                let before = (offset != HIGH_WATERMARK).then_some(Offset(offset));
                Ok((
                    Target::for_deletion(found.clone()?, number, before)?,
                    before,
                ))
            }));
        }
        let results = on_accepted(asks, async |asks| session.broker.delete_records(asks).await);
        let mut results = results.await.into_iter();

        let topics = topics.into_iter().map(|(name, offsets)| {
            let partitions = offsets
                .into_keys()
                .zip(&mut results)
                .map(|(number, result)| {
                    DeleteRecordsPartitionResult::default()
                        .with_partition_index(number)
                        .with_error_code(error_code(&result))
                        .with_low_watermark(result.map_or(-1, |log_start| log_start.0))
                });
            DeleteRecordsTopicResult::default()
                .with_name(name)
                .with_partitions(partitions.collect())
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }
}
