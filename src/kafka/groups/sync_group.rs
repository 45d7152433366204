//! SyncGroup: the leader hands in its assignment, and each member gets its share.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{caller, name, text};
use crate::groups::Sync;
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;

impl Handler for SyncGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;

    async fn answer(self, _: &Call<'_>, session: &Session) -> SyncGroupResponse {
        let shares = self.assignments.iter();
        let shares = shares.map(|it| (name(&it.member_id), Bytes::copy_from_slice(&it.assignment)));
        let sync = Sync {
            caller: caller(&self.member_id, &self.group_instance_id, self.generation_id),
            protocol_type: self.protocol_type.as_ref().map(name),
            protocol: self.protocol_name.as_ref().map(name),
            assignments: shares.collect(),
        };
        match session
            .broker
            .sync_group(&session.caller, name(&self.group_id), sync)
            .await
        {
            Ok(synced) => SyncGroupResponse::default()
                .with_protocol_type(Some(text(synced.protocol_type)))
                .with_protocol_name(Some(text(synced.protocol)))
                .with_assignment(synced.assignment),
            Err(code) => SyncGroupResponse::default().with_error_code(code.code()),
        }
    }
}
