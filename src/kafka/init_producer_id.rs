//! InitProducerId, for idempotent producers. There are no transactions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use crate::error::ErrorCode;

impl Handler for InitProducerIdRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FRAME_BYTES_MAX: usize = 128 << 10;

    async fn answer(self, _: &Call<'_>, session: &Session) -> InitProducerIdResponse {
        let producer_id = match self.transactional_id {
            // As in Kafka, a producer that asks to bump its epoch gets a new id instead.
            None if (self.producer_id.0 == -1) == (self.producer_epoch == -1) => {
                let producer_id = session.broker.idempotent_producer_id(&session.caller).await;
                producer_id.map_err(|refusal| refusal.code)
            }
            Some(id) if !id.is_empty() => {
                let peer = session.caller.address;
                tracing::warn!(%peer, "Leat has no transactions: unset transactional.id");
                // The response has no room for a message, and this code stops every client.
                Err(ErrorCode::TransactionalIdAuthorizationFailed)
            }
            _ => Err(ErrorCode::InvalidRequest),
        };
        let response = InitProducerIdResponse::default();
        match producer_id {
            Ok(id) => response.with_producer_id(id.into()),
            Err(error) => response
                .with_error_code(error.code())
                .with_producer_epoch(-1),
        }
    }
}
