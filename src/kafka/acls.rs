//! The ACL calls, answered as by a Kafka broker that has no authorizer.
//!
//! MirrorMaker 2 and consoles expect this error from such a broker, and carry on.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::Session;
use super::api::Handler;
use super::codec::Call;
use crate::error::ErrorCode::SecurityDisabled;

fn cause() -> Option<StrBytes> {
    Some("Leat has no access control".into())
}

impl Handler for DescribeAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;

    async fn answer(self, _: &Call<'_>, _: &Session) -> DescribeAclsResponse {
        let response = DescribeAclsResponse::default();
        response
            .with_error_code(SecurityDisabled.code())
            .with_error_message(cause())
    }
}

impl Handler for CreateAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;

    async fn answer(self, _: &Call<'_>, _: &Session) -> CreateAclsResponse {
        let result = AclCreationResult::default();
        let result = result
            .with_error_code(SecurityDisabled.code())
            .with_error_message(cause());
        CreateAclsResponse::default().with_results(vec![result; self.creations.len()])
    }
}

impl Handler for DeleteAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;

    async fn answer(self, _: &Call<'_>, _: &Session) -> DeleteAclsResponse {
        let result = DeleteAclsFilterResult::default();
        let result = result
            .with_error_code(SecurityDisabled.code())
            .with_error_message(cause());
        DeleteAclsResponse::default().with_filter_results(vec![result; self.filters.len()])
    }
}
