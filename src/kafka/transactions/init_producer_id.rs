//! InitProducerId: an id and an epoch for an idempotent or a transactional producer.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::{NO_PRODUCER, code, producer};
use crate::error::ErrorCode;
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;
use crate::kafka::groups::name;
use crate::transactions::Producer;

impl Handler for InitProducerIdRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FRAME_BYTES_MAX: usize = 128 << 10;

    async fn answer(self, call: &Call<'_>, session: &Session) -> InitProducerIdResponse {
        let (broker, current) = (
            &session.broker,
            producer(self.producer_id, self.producer_epoch),
        );
        let result = match self.transactional_id {
            _ if (current.id == -1) != (current.epoch == -1) => Err(ErrorCode::InvalidRequest),
            // As in Kafka, a producer that asks to bump its epoch gets a new id instead.
            None => match broker.idempotent_producer_id(&session.caller).await {
                Ok(id) => Ok(Producer { id, epoch: 0 }),
                Err(refusal) => Err(refusal.code),
            },
            Some(id) => {
                let current = (current != NO_PRODUCER).then_some(current);
                broker
                    .init_transactions(
                        &session.caller,
                        name(&id),
                        self.transaction_timeout_ms,
                        current,
                    )
                    .await
            }
        };
        let producer = result.unwrap_or(NO_PRODUCER);
        InitProducerIdResponse::default()
            .with_error_code(code(&result, call.version >= 4))
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch)
    }
}
