//! DescribeAcls, CreateAcls and DeleteAcls.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::{error_code, error_message, invalid_request, text};
use crate::access::{
    ANY_CODE, Acl, AclFilter, MATCH_CODE, NameFilter, Operation, PatternType, Permission,
    ResourceType,
};
use crate::error::Refusal;

impl Handler for DescribeAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;

    async fn answer(self, _: &Call<'_>, session: &Session) -> DescribeAclsResponse {
        let asked = DeleteAclsFilter::default()
            .with_resource_type_filter(self.resource_type_filter)
            .with_resource_name_filter(self.resource_name_filter)
            .with_pattern_type_filter(self.pattern_type_filter)
            .with_principal_filter(self.principal_filter)
            .with_host_filter(self.host_filter)
            .with_operation(self.operation)
            .with_permission_type(self.permission_type);
        let found = session
            .broker
            .describe_acls(&session.caller, filter(&asked));
        let same_resource = |left: &Acl, right: &Acl| {
            (left.resource_type, &left.name, left.pattern_type)
                == (right.resource_type, &right.name, right.pattern_type)
        };
        let resources = found.as_deref().unwrap_or_default().chunk_by(same_resource);
        DescribeAclsResponse::default()
            .with_error_code(error_code(&found))
            .with_error_message(error_message(&found))
            .with_resources(resources.map(described).collect())
    }
}

impl Handler for CreateAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;

    async fn answer(self, _: &Call<'_>, session: &Session) -> CreateAclsResponse {
        let acls = self.creations.iter().map(acl).collect();
        let results = session.broker.create_acls(&session.caller, acls).await;
        let results = results.iter().map(|result| {
            AclCreationResult::default()
                .with_error_code(error_code(result))
                .with_error_message(error_message(result))
        });
        CreateAclsResponse::default().with_results(results.collect())
    }
}

impl Handler for DeleteAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;

    async fn answer(self, _: &Call<'_>, session: &Session) -> DeleteAclsResponse {
        let filters = self.filters.iter().map(filter).collect();
        let results = session.broker.delete_acls(&session.caller, filters).await;
        let results = results.iter().map(|result| {
            DeleteAclsFilterResult::default()
                .with_error_code(error_code(result))
                .with_error_message(error_message(result))
                .with_matching_acls(result.iter().flatten().map(deleted).collect())
        });
        DeleteAclsResponse::default().with_filter_results(results.collect())
    }
}

fn acl(asked: &AclCreation) -> Result<Acl, Refusal> {
    Ok(Acl {
        resource_type: ResourceType::from_code(asked.resource_type).ok_or(invalid_request(
            "an ACL is for a topic, a group, a transactional id or the cluster",
        ))?,
        name: asked.resource_name.as_str().into(),
        pattern_type: PatternType::from_code(asked.resource_pattern_type)
            .ok_or(invalid_request("an ACL's pattern is literal or prefixed"))?,
        principal: asked.principal.parse()?,
        host: asked.host.parse()?,
        operation: Operation::from_code(asked.operation)
            .ok_or(invalid_request("Leat has no such operation"))?,
        permission: Permission::from_code(asked.permission_type)
            .ok_or(invalid_request("an ACL either allows or denies"))?,
    })
}

/// A filter may ask for what Kafka has and Leat does not, such as tokens, and then finds nothing.
fn filter(asked: &DeleteAclsFilter) -> Result<AclFilter, Refusal> {
    fn coded<T>(code: i8, decode: fn(i8) -> Option<T>) -> Option<Option<T>> {
        (code != ANY_CODE)
            .then(|| decode(code).ok_or(()))
            .transpose()
            .ok()
    }
    fn parsed<T: std::str::FromStr>(text: &Option<StrBytes>) -> Option<Option<T>> {
        text.as_ref().map(|it| it.parse()).transpose().ok()
    }
    let pattern_type = asked.pattern_type_filter;
    let codes = [
        asked.resource_type_filter,
        pattern_type,
        asked.operation,
        asked.permission_type,
    ];
    if codes.into_iter().any(|code| code < ANY_CODE) {
        return Err(invalid_request("a part of the filter is unknown"));
    }
    let name = asked.resource_name_filter.as_deref();
    let filter = || {
        Some(AclFilter {
            resource_type: coded(asked.resource_type_filter, ResourceType::from_code)?,
            name: name.map(|name| match pattern_type {
                MATCH_CODE => NameFilter::Covering(name.into()),
                _ => NameFilter::Exactly(name.into()),
            }),
            pattern_type: match pattern_type {
                MATCH_CODE => None,
                code => coded(code, PatternType::from_code)?,
            },
            principal: parsed(&asked.principal_filter)?,
            host: parsed(&asked.host_filter)?,
            operation: coded(asked.operation, Operation::from_code)?,
            permission: coded(asked.permission_type, Permission::from_code)?,
        })
    };
    Ok(filter().unwrap_or_else(AclFilter::nothing))
}

/// All of `acls` are for one resource.
fn described(acls: &[Acl]) -> DescribeAclsResource {
    let entries = acls.iter().map(|acl| {
        AclDescription::default()
            .with_principal(text(acl.principal.to_string()))
            .with_host(text(acl.host.to_string()))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    });
    DescribeAclsResource::default()
        .with_resource_type(acls[0].resource_type as i8)
        .with_resource_name(text(&*acls[0].name))
        .with_pattern_type(acls[0].pattern_type as i8)
        .with_acls(entries.collect())
}

fn deleted(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(text(&*acl.name))
        .with_pattern_type(acl.pattern_type as i8)
        .with_principal(text(acl.principal.to_string()))
        .with_host(text(acl.host.to_string()))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
