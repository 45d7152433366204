//! DescribeCluster: the cluster's id and its brokers.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::{operation_bits, text};
use crate::broker::Resource;
use crate::error::ErrorCode;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

impl Handler for DescribeClusterRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn answer(self, _: &Call<'_>, session: &Session) -> DescribeClusterResponse {
        let response = DescribeClusterResponse::default();
        if self.endpoint_type != BROKERS {
            let error = match self.endpoint_type {
                CONTROLLERS => ErrorCode::MismatchedEndpointType,
                _ => ErrorCode::UnsupportedEndpointType,
            };
            let cause = "this is a broker's endpoint, and Leat has no other kind";
            return response
                .with_error_code(error.code())
                .with_error_message(Some(cause.into()));
        }
        let brokers = session.broker.live_brokers().into_iter().map(|it| {
            DescribeClusterBroker::default()
                .with_broker_id(it.node_id.into())
                .with_host(text(it.host))
                .with_port(it.port.into())
                .with_rack(it.rack.map(text))
        });
        let operations = operation_bits(
            self.include_cluster_authorized_operations,
            &session.access(),
            Resource::Cluster,
        );
        response
            .with_cluster_id(text(
                session.broker.catalog().cluster_id().unwrap_or_default(),
            ))
            .with_controller_id(session.broker.controller().into())
            .with_brokers(brokers.collect())
            .with_cluster_authorized_operations(operations)
    }
}
