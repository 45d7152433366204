//! EndTxn: commit or abort. From version 5 the producer gets a new epoch each time (KIP-890).

use std::ops::RangeInclusive;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::{NO_PRODUCER, code, producer};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;
use crate::kafka::groups::name;
use crate::transactions::End;

impl Handler for EndTxnRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FRAME_BYTES_MAX: usize = 128 << 10;

    async fn answer(self, call: &Call<'_>, session: &Session) -> EndTxnResponse {
        let end = End {
            producer: producer(self.producer_id, self.producer_epoch),
            is_commit: self.committed,
            bumps_epoch: call.version >= 5,
        };
        let id = name(&self.transactional_id);
        let result = session
            .broker
            .end_transaction(&session.caller, id, end)
            .await;
        let next = result
            .ok()
            .filter(|_| end.bumps_epoch)
            .unwrap_or(NO_PRODUCER);
        EndTxnResponse::default()
            .with_error_code(code(&result, call.version >= 2))
            .with_producer_id(next.id.into())
            .with_producer_epoch(next.epoch)
    }
}
