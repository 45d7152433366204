//! Heartbeat: a classic member stays in its group, and learns of rebalances.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{caller, code, name};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;

impl Handler for HeartbeatRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;

    async fn answer(self, _: &Call<'_>, session: &Session) -> HeartbeatResponse {
        let caller = caller(&self.member_id, &self.group_instance_id, self.generation_id);
        let result = session
            .broker
            .group_heartbeat(&session.caller, name(&self.group_id), caller)
            .await;
        HeartbeatResponse::default().with_error_code(code(&result))
    }
}
