//! AddPartitionsToTxn: a producer of the older protocol is about to write to partitions.
//!
//! The versions from 4 on are for Kafka's brokers to call each other.

use std::ops::RangeInclusive;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::{code, producer};
use crate::broker::Target;
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;
use crate::kafka::groups::name;

impl Handler for AddPartitionsToTxnRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;

    async fn answer(self, call: &Call<'_>, session: &Session) -> AddPartitionsToTxnResponse {
        let (broker, access) = (&session.broker, session.access());
        let (asked, mut found) = (self.v3_and_below_topics, Vec::new());
        for AddPartitionsToTxnTopic {
            name, partitions, ..
        } in &asked
        {
            let topic = access.topic(name).map_err(|it| it.code);
            let find = |&index| Target::new(topic?, index, -1).map_err(|it| it.code);
            found.extend(partitions.iter().map(find));
        }
        let id = name(&self.v3_and_below_transactional_id);
        let producer = producer(
            self.v3_and_below_producer_id,
            self.v3_and_below_producer_epoch,
        );
        let results = broker.add_partitions_to_transaction(&session.caller, id, producer, found);
        let mut results = results.await.into_iter();
        let topics = asked.into_iter().map(|topic| {
            let partitions = topic
                .partitions
                .iter()
                .zip(&mut results)
                .map(|(&index, result)| {
                    AddPartitionsToTxnPartitionResult::default()
                        .with_partition_index(index)
                        .with_partition_error_code(code(&result, call.version >= 2))
                });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
    }
}
