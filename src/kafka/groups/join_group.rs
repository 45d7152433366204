//! JoinGroup: enter a classic group, and wait for its next generation.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{client, millis, name, text};
use crate::groups::{ClassicProfile, Join, MemberView, Protocol};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;

impl Handler for JoinGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=9;

    async fn answer(self, call: &Call<'_>, session: &Session) -> JoinGroupResponse {
        let protocols = self.protocols.iter().map(|protocol| Protocol {
            name: name(&protocol.name),
            metadata: Bytes::copy_from_slice(&protocol.metadata),
        });
        let session_timeout = millis(self.session_timeout_ms).unwrap_or_default();
        let join = Join {
            member_id: name(&self.member_id),
            protocol_type: name(&self.protocol_type),
            profile: ClassicProfile {
                instance_id: self.group_instance_id.as_ref().map(name),
                client: client(call, session),
                session_timeout,
                // Version 0 has none.
                rebalance_timeout: millis(self.rebalance_timeout_ms).unwrap_or(session_timeout),
                protocols: protocols.collect(),
            },
            accepts_invitation: call.version >= 4,
            can_skip_assignment: call.version >= 9,
        };
        match session
            .broker
            .join_group(&session.caller, name(&self.group_id), join)
            .await
        {
            Ok(joined) => JoinGroupResponse::default()
                .with_member_id(text(joined.member_id))
                .with_generation_id(joined.generation)
                .with_protocol_type(Some(text(joined.protocol_type)))
                .with_protocol_name(Some(text(joined.protocol)))
                .with_leader(text(joined.leader))
                .with_skip_assignment(joined.skip_assignment)
                .with_members(joined.members.into_iter().map(member).collect()),
            Err(refused) => JoinGroupResponse::default()
                .with_error_code(refused.code.code())
                .with_member_id(text(refused.member_id))
                .with_protocol_name((call.version < 7).then(Default::default)),
        }
    }
}

fn member(view: MemberView) -> JoinGroupResponseMember {
    JoinGroupResponseMember::default()
        .with_member_id(text(view.member_id))
        .with_group_instance_id(view.instance_id.map(text))
        .with_metadata(view.metadata)
}
