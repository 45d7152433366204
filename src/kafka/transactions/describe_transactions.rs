//! DescribeTransactions: the holder of each transactional id, and its latest transaction.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TopicName,
};

use crate::cluster::Catalog;
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;
use crate::kafka::groups::{distinct, name};
use crate::kafka::translate::text;
use crate::transactions::Status;

impl Handler for DescribeTransactionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn answer(self, _: &Call<'_>, session: &Session) -> DescribeTransactionsResponse {
        let (broker, mut states) = (&session.broker, Vec::new());
        for id in distinct(self.transactional_ids, Clone::clone) {
            let state = match broker
                .describe_transaction(&session.caller, name(&id))
                .await
            {
                Ok(status) => describe(&broker.catalog(), status),
                Err(error) => TransactionState::default().with_error_code(error.code()),
            };
            states.push(state.with_transactional_id(id));
        }
        DescribeTransactionsResponse::default().with_transaction_states(states)
    }
}

fn describe(catalog: &Catalog, status: Status) -> TransactionState {
    let mut topics: BTreeMap<&str, Vec<i32>> = BTreeMap::new();
    for (topic, index) in status.logs.iter().flat_map(|&it| catalog.require_group(it)) {
        topics.entry(&topic.name).or_default().push(index);
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        TopicData::default()
            .with_topic(TopicName(text(name)))
            .with_partitions(partitions)
    });
    TransactionState::default()
        .with_transaction_state(status.phase.name().into())
        .with_transaction_timeout_ms(status.timeout_ms)
        .with_transaction_start_time_ms(status.started_at_ms.unwrap_or(-1))
        .with_producer_id(status.producer.id.into())
        .with_producer_epoch(status.producer.epoch)
        .with_topics(topics.collect())
}
