//! AddPartitionsToTxn: a producer of the older protocol is about to write to partitions.
//!
//! From version 4 it is the call that Kafka's brokers make to each other, with many transactions
//! at once. The earlier layout is converted at the edges.

use std::ops::RangeInclusive;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::{code, producer};
use crate::broker::{Enrolment, Operation, Resource, Target};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;
use crate::kafka::groups::name;

impl Handler for AddPartitionsToTxnRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;

    async fn answer(self, call: &Call<'_>, session: &Session) -> AddPartitionsToTxnResponse {
        let mut response = AddPartitionsToTxnResponse::default();
        if call.version < 4 {
            let asked = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(self.v3_and_below_transactional_id)
                .with_producer_id(self.v3_and_below_producer_id)
                .with_producer_epoch(self.v3_and_below_producer_epoch)
                .with_topics(self.v3_and_below_topics);
            let result = enrol(session, asked, call.version).await;
            return response.with_results_by_topic_v3_and_below(result.topic_results);
        }
        if let Err(refusal) = session
            .access()
            .require(Operation::ClusterAction, Resource::Cluster)
        {
            return response.with_error_code(refusal.code.code());
        }
        for asked in self.transactions {
            let result = enrol(session, asked, call.version).await;
            response.results_by_transaction.push(result);
        }
        response
    }
}

async fn enrol(
    session: &Session,
    asked: AddPartitionsToTxnTransaction,
    version: i16,
) -> AddPartitionsToTxnResult {
    let (broker, access, mut found) = (&session.broker, session.access(), Vec::new());
    for asked in &asked.topics {
        let topic = access.topic(&asked.name).map_err(|it| it.code);
        let find = |&index| Target::new(topic?, index, -1).map_err(|it| it.code);
        found.extend(asked.partitions.iter().map(find));
    }
    let id = name(&asked.transactional_id);
    let producer = producer(asked.producer_id, asked.producer_epoch);
    let enrolment = match asked.verify_only {
        true => Enrolment::Verify,
        false => Enrolment::Add,
    };
    let results =
        broker.add_partitions_to_transaction(&session.caller, id, producer, enrolment, found);
    let mut results = results.await.into_iter();
    let topics = asked.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results);
        let partitions = partitions.map(|(&index, result)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code(&result, version >= 2))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(partitions.collect())
            .with_name(topic.name)
    });
    AddPartitionsToTxnResult::default()
        .with_topic_results(topics.collect())
        .with_transactional_id(asked.transactional_id)
}
