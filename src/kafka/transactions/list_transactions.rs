//! ListTransactions: the transactional ids of every coordinator on this broker.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};

use crate::error::ErrorCode;
use crate::groups::compile_pattern;
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;
use crate::kafka::translate::text;
use crate::transactions::Status;

/// The states that a filter may name, some of which no transaction is ever seen in.
const KAFKAS_STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "PrepareEpochFence",
    "Dead",
];

impl Handler for ListTransactionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn answer(self, _: &Call<'_>, session: &Session) -> ListTransactionsResponse {
        let response = ListTransactionsResponse::default();
        let pattern = self.transactional_id_pattern.filter(|it| !it.is_empty());
        let Ok(pattern) = pattern.map(|it| compile_pattern(&it, true)).transpose() else {
            return response.with_error_code(ErrorCode::InvalidRegularExpression.code());
        };
        let statuses = match session.broker.list_transactions(&session.caller).await {
            Ok(statuses) => statuses,
            Err(error) => return response.with_error_code(error.code()),
        };
        let states = BTreeSet::from_iter(self.state_filters.iter().map(|it| it.as_str()));
        let producer_ids = BTreeSet::from_iter(self.producer_id_filters.iter().map(|it| it.0));
        let now_ms = session.broker.now_ms();
        let passes = |it: &Status| {
            let duration_ms = now_ms - it.started_at_ms.unwrap_or(-1);
            (states.is_empty() || states.contains(it.phase.name()))
                && (producer_ids.is_empty() || producer_ids.contains(&it.producer.id))
                && (self.duration_filter < 0 || duration_ms > self.duration_filter)
                && (pattern.as_ref()).is_none_or(|pattern| pattern.is_match(it.id.as_bytes()))
        };
        let listed = statuses.into_iter().filter(passes).map(|it| {
            TransactionState::default()
                .with_transactional_id(text(&*it.id).into())
                .with_producer_id(it.producer.id.into())
                .with_transaction_state(it.phase.name().into())
        });
        let unknown = states.iter().filter(|it| !KAFKAS_STATES.contains(it));
        response
            .with_transaction_states(listed.collect())
            .with_unknown_state_filters(unknown.map(|&it| text(it)).collect())
    }
}
