//! DescribeGroups: the state and members of classic groups.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::{distinct, name, text};
use crate::broker::Resource;
use crate::error::ErrorCode;
use crate::groups::ClassicDescription;
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;
use crate::kafka::translate::operation_bits;

impl Handler for DescribeGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=6;

    async fn answer(self, call: &Call<'_>, session: &Session) -> DescribeGroupsResponse {
        let mut response = DescribeGroupsResponse::default();
        for id in distinct(self.groups, Clone::clone) {
            let dead = DescribedGroup::default().with_group_state("Dead".into());
            let group = match session
                .broker
                .describe_classic_group(&session.caller, name(&id))
                .await
            {
                Ok(Some(description)) => described(description),
                Ok(None) if call.version < 6 => dead,
                Ok(None) => dead
                    .with_error_code(ErrorCode::GroupIdNotFound.code())
                    .with_error_message(Some(text(format!("Group {} not found.", id.0)))),
                Err(code) => DescribedGroup::default().with_error_code(code.code()),
            };
            let asked = self.include_authorized_operations;
            let operations = operation_bits(asked, &session.access(), Resource::Group(&id));
            response.groups.push(
                group
                    .with_group_id(id)
                    .with_authorized_operations(operations),
            );
        }
        response
    }
}

fn described(group: ClassicDescription) -> DescribedGroup {
    let members = group.members.into_iter().map(|it| {
        DescribedGroupMember::default()
            .with_member_id(text(it.member_id))
            .with_group_instance_id(it.instance_id.map(text))
            .with_client_id(text(it.client.id))
            .with_client_host(text(it.client.host))
            .with_member_metadata(it.metadata)
            .with_member_assignment(it.assignment)
    });
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_protocol_type(text(group.protocol_type))
        .with_protocol_data(text(group.protocol))
        .with_members(members.collect())
}
