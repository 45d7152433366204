//! DeleteGroups: delete empty groups, with their offsets.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::{code, distinct, name};
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;

impl Handler for DeleteGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;

    async fn answer(self, _: &Call<'_>, session: &Session) -> DeleteGroupsResponse {
        let mut response = DeleteGroupsResponse::default();
        for id in distinct(self.groups_names, Clone::clone) {
            let result = session
                .broker
                .delete_group(&session.caller, name(&id))
                .await;
            let answer = DeletableGroupResult::default().with_group_id(id);
            response.results.push(answer.with_error_code(code(&result)));
        }
        response
    }
}
