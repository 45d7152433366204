//! DescribeProducers: the producers that partitions remember, and their open transactions.

use std::ops::RangeInclusive;

use indexmap::{IndexMap, IndexSet};
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::{error_code, error_message};
use crate::broker::{ActiveProducer, Target, on_accepted};

impl Handler for DescribeProducersRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn answer(self, _: &Call<'_>, session: &Session) -> DescribeProducersResponse {
        // An answer can be long, so a partition gets one however often it is named.
        let mut topics: IndexMap<_, IndexSet<_>> = IndexMap::new();
        for topic in self.topics {
            let numbers = topics.entry(topic.name).or_default();
            numbers.extend(topic.partition_indexes);
        }
        let (broker, access) = (&session.broker, session.access());
        let targets = topics.iter().flat_map(|(name, numbers)| {
            let found = access.topic(name);
            (numbers.iter()).map(move |&number| Target::new(found.clone()?, number, -1))
        });
        let results = on_accepted(targets.collect(), async |it| {
            broker.describe_producers(it).await
        });
        let mut results = results.await.into_iter();

        let topics = topics.into_iter().map(|(name, numbers)| {
            let partitions = numbers
                .into_iter()
                .zip(&mut results)
                .map(|(number, result)| {
                    PartitionResponse::default()
                        .with_partition_index(number)
                        .with_error_code(error_code(&result))
                        .with_error_message(error_message(&result))
                        .with_active_producers(result.iter().flatten().map(state).collect())
                });
            TopicResponse::default()
                .with_name(name)
                .with_partitions(partitions.collect())
        });
        DescribeProducersResponse::default().with_topics(topics.collect())
    }
}

fn state(producer: &ActiveProducer) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence)
        .with_last_timestamp(producer.last_timestamp)
        .with_coordinator_epoch(producer.coordinator_epoch)
        .with_current_txn_start_offset(producer.open_since.map_or(-1, |offset| offset.0))
}
