//! LeaveGroup: a classic member leaves, or an operator removes members.

use std::ops::RangeInclusive;

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::{caller, code, name};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;

impl Handler for LeaveGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;

    async fn answer(self, call: &Call<'_>, session: &Session) -> LeaveGroupResponse {
        let (broker, group) = (&session.broker, name(&self.group_id));
        let response = LeaveGroupResponse::default();
        if call.version < 3 {
            let results = broker
                .leave_group(
                    &session.caller,
                    group,
                    vec![caller(&self.member_id, &None, -1)],
                )
                .await;
            return response.with_error_code(code(&results.and_then(|results| results[0])));
        }
        let leavers = self.members.iter();
        let leavers = leavers.map(|it| caller(&it.member_id, &it.group_instance_id, -1));
        let results = broker
            .leave_group(&session.caller, group, leavers.collect())
            .await;
        let members = self.members.into_iter().zip(results.iter().flatten());
        let members = members.map(|(member, result)| {
            MemberResponse::default()
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id)
                .with_error_code(code(result))
        });
        response
            .with_error_code(code(&results))
            .with_members(members.collect())
    }
}
