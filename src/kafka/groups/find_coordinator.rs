//! FindCoordinator: which broker serves a group or a transactional id.

use std::ops::RangeInclusive;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::text;
use crate::error::ErrorCode;
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;
use crate::kafka::translate::{error_code, error_message, invalid_request};

impl Handler for FindCoordinatorRequest {
    const SERVED: RangeInclusive<i16> = 0..=6;

    async fn answer(self, call: &Call<'_>, session: &Session) -> FindCoordinatorResponse {
        let response = FindCoordinatorResponse::default();
        if call.version >= 4 {
            let keys = self.coordinator_keys.into_iter();
            return response.with_coordinators(
                keys.map(|key| locate(session, call.version, self.key_type, &key).with_key(key))
                    .collect(),
            );
        }
        let found = locate(session, call.version, self.key_type, &self.key);
        response
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    }
}

fn locate(session: &Session, version: i16, key_type: i8, key: &str) -> Coordinator {
    const GROUP: i8 = 0;
    const TRANSACTION: i8 = 1;
    let (broker, caller) = (&session.broker, &session.caller);
    let found = match key_type {
        GROUP => broker.find_coordinator(caller, key),
        TRANSACTION => broker.find_transaction_coordinator(caller, key),
        _ => Err(invalid_request(
            "this broker coordinates only consumer groups and transactions",
        )),
    };
    // During an election Kafka still names the old coordinator. librdkafka, which asks in version
    // 2, counts on that: refused three times, a transactional producer stops asking and hangs.
    // So it is sent here, to hear NOT_COORDINATOR, which it retries for as long as it takes.
    let found = found.or_else(|refusal| match (refusal.code, version) {
        (ErrorCode::CoordinatorNotAvailable, ..=2) => {
            broker.live_broker(broker.options().node_id).ok_or(refusal)
        }
        _ => Err(refusal),
    });
    match &found {
        Ok(broker) => Coordinator::default()
            .with_node_id(broker.node_id.into())
            .with_host(text(&broker.host))
            .with_port(broker.port.into()),
        Err(_) => Coordinator::default()
            .with_error_code(error_code(&found))
            .with_error_message(error_message(&found))
            .with_node_id((-1).into())
            .with_port(-1),
    }
}
