//! AddOffsetsToTxn: a producer of the older protocol is about to commit a group's offsets.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{code, producer};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;
use crate::kafka::groups::name;

impl Handler for AddOffsetsToTxnRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;
    const FRAME_BYTES_MAX: usize = 128 << 10;

    async fn answer(self, call: &Call<'_>, session: &Session) -> AddOffsetsToTxnResponse {
        let (broker, id) = (&session.broker, name(&self.transactional_id));
        let producer = producer(self.producer_id, self.producer_epoch);
        let result = broker
            .add_group_to_transaction(&session.caller, id, producer, &self.group_id)
            .await;
        AddOffsetsToTxnResponse::default().with_error_code(code(&result, call.version >= 2))
    }
}
