//! OffsetForLeaderEpoch: where an epoch ended, by which consumers detect truncation.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::error_code;
use crate::broker::{Target, on_accepted};
use crate::record::LeaderEpoch;

impl Handler for OffsetForLeaderEpochRequest {
    const SERVED: RangeInclusive<i16> = 2..=4;

    async fn answer(self, _: &Call<'_>, session: &Session) -> OffsetForLeaderEpochResponse {
        let (access, mut asks) = (session.access(), Vec::new());
        for topic in &self.topics {
            let found = access.topic(&topic.topic);
            asks.extend(topic.partitions.iter().map(|asked| {
                let target =
                    Target::new(found.clone()?, asked.partition, asked.current_leader_epoch);
                Ok((target?, LeaderEpoch(asked.leader_epoch)))
            }));
        }
        let results = on_accepted(asks, async |asks| session.broker.epoch_ends(asks).await);
        let mut results = results.await.into_iter();

        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic
                .partitions
                .iter()
                .zip(&mut results)
                .map(|(asked, result)| {
                    let partition = EpochEndOffset::default()
                        .with_partition(asked.partition)
                        .with_error_code(error_code(&result));
                    match result {
                        Ok(Some((epoch, end))) => {
                            partition.with_leader_epoch(epoch.0).with_end_offset(end.0)
                        }
                        _ => partition,
                    }
                });
            let partitions = partitions.collect();
            OffsetForLeaderTopicResult::default()
                .with_topic(topic.topic)
                .with_partitions(partitions)
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }
}
