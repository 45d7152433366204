//! FindCoordinator: which broker serves a group.

use std::ops::RangeInclusive;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::text;
use crate::error::ErrorCode;
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;

impl Handler for FindCoordinatorRequest {
    const SERVED: RangeInclusive<i16> = 0..=6;

    async fn answer(self, call: &Call<'_>, session: &Session) -> FindCoordinatorResponse {
        let response = FindCoordinatorResponse::default();
        if call.version >= 4 {
            let keys = self.coordinator_keys.into_iter();
            return response.with_coordinators(
                keys.map(|key| locate(session, self.key_type, &key).with_key(key))
                    .collect(),
            );
        }
        let found = locate(session, self.key_type, &self.key);
        response
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    }
}

fn locate(session: &Session, key_type: i8, key: &str) -> Coordinator {
    const GROUP: i8 = 0;
    const TRANSACTION: i8 = 1;
    let (code, why) = match key_type {
        GROUP => match session.broker.find_coordinator(&session.caller, key) {
            Ok(broker) => {
                return Coordinator::default()
                    .with_node_id(broker.node_id.into())
                    .with_host(text(&broker.host))
                    .with_port(broker.port.into());
            }
            Err(refusal) => (refusal.code, refusal.message),
        },
        // Of the codes that fit, this is the one on which clients give up instead of retrying.
        TRANSACTION => (
            ErrorCode::TransactionalIdAuthorizationFailed,
            "this broker has no transactions: leave transactional.id unset".into(),
        ),
        _ => (
            ErrorCode::InvalidRequest,
            "this broker coordinates only consumer groups".into(),
        ),
    };
    Coordinator::default()
        .with_error_code(code.code())
        .with_error_message(Some(text(why)))
        .with_node_id((-1).into())
        .with_port(-1)
}
