//! ApiVersions: what this broker serves.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::Session;
use super::api::{APIS, Api, Handler};
use super::codec::{Call, Close};
use super::private::{self, PRIVATE_APIS};
use crate::error::ErrorCode;

/// The consumer protocol in which the broker assigns partitions, and transactions that each have
/// an epoch of their own.
const FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];
/// Clients take up a change of the features only if this has risen.
const FEATURES_EPOCH: i64 = 1;

impl Handler for ApiVersionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FRAME_BYTES_MAX: usize = 128 << 10;

    async fn answer(self, _: &Call<'_>, session: &Session) -> ApiVersionsResponse {
        let (catalog, node_id) = (session.broker.catalog(), session.broker.options().node_id);
        // From v5 a client may say whom it expects at this address.
        let error = match (self.cluster_id.as_deref(), self.node_id) {
            (None, -1) => None,
            (None, _) | (_, -1) => Some(ErrorCode::InvalidRequest),
            expected if expected == (catalog.cluster_id(), node_id) => None,
            _ => Some(ErrorCode::RebootstrapRequired),
        };
        let response = ApiVersionsResponse::default();
        match error {
            None => with_features(response).with_api_keys(all_advertised()),
            Some(error) => response.with_error_code(error.code()),
        }
    }
}

/// Tells a client that is too new, in the version that all can read, which version to ask in.
pub(super) fn refuse_version(call: &Call) -> Result<Vec<Bytes>, Close> {
    let response = ApiVersionsResponse::default()
        .with_error_code(ErrorCode::UnsupportedVersion.code())
        .with_api_keys(
            Api::find(call.key as i16)
                .map(advertised)
                .into_iter()
                .collect(),
        );
    let mut reply_to = call.reply_to();
    reply_to.version = 0;
    reply_to.encode(&response)
}

fn all_advertised() -> Vec<ApiVersion> {
    let private = PRIVATE_APIS.iter().map(|api| {
        ApiVersion::default()
            .with_api_key(api.key)
            .with_min_version(private::VERSION)
            .with_max_version(private::VERSION)
    });
    APIS.iter().map(advertised).chain(private).collect()
}

fn advertised(api: &Api) -> ApiVersion {
    // librdkafka before 2.11.1 turns compression off unless it sees Produce v0, which it never sends.
    let is_produce = api.key == ApiKey::Produce as i16;
    ApiVersion::default()
        .with_api_key(api.key)
        .with_min_version(if is_produce { 0 } else { *api.served.start() })
        .with_max_version(*api.served.end())
}

fn with_features(mut response: ApiVersionsResponse) -> ApiVersionsResponse {
    for (name, level) in FEATURES {
        let supported = SupportedFeatureKey::default().with_name(name.into());
        let supported = supported.with_min_version(1).with_max_version(level);
        response.supported_features.push(supported);
        let finalized = FinalizedFeatureKey::default().with_name(name.into());
        let finalized = finalized
            .with_min_version_level(level)
            .with_max_version_level(level);
        response.finalized_features.push(finalized);
    }
    response.with_finalized_features_epoch(FEATURES_EPOCH)
}
