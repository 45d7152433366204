//! The table of the APIs that are served, and what it takes to be in it.

use std::ops::RangeInclusive;

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::codec::{Call, Close, decode};
use super::private::PrivateApi;
use super::{Session, describe_configs, fetch, produce};

/// ApiVersions advertises exactly these, and the private ones.
pub(super) static APIS: &[Api] = &[
    produce::API,
    fetch::API,
    Api::of::<ListOffsetsRequest>(),
    Api::of::<MetadataRequest>(),
    Api::of::<ApiVersionsRequest>(),
    Api::of::<CreateTopicsRequest>(),
    Api::of::<DeleteTopicsRequest>(),
    Api::of::<DeleteRecordsRequest>(),
    Api::of::<InitProducerIdRequest>(),
    Api::of::<OffsetForLeaderEpochRequest>(),
    Api::of::<DescribeAclsRequest>(),
    Api::of::<CreateAclsRequest>(),
    Api::of::<DeleteAclsRequest>(),
    Api::of::<DescribeClientQuotasRequest>(),
    Api::of::<AlterClientQuotasRequest>(),
    describe_configs::API,
    Api::of::<AlterConfigsRequest>(),
    Api::of::<DescribeLogDirsRequest>(),
    Api::of::<CreatePartitionsRequest>(),
    Api::of::<IncrementalAlterConfigsRequest>(),
    Api::of::<DescribeClusterRequest>(),
    Api::of::<DescribeProducersRequest>(),
    Api::of::<WriteTxnMarkersRequest>(),
    Api::of::<ElectLeadersRequest>(),
    Api::of::<AlterPartitionReassignmentsRequest>(),
    Api::of::<ListPartitionReassignmentsRequest>(),
    Api::of::<SaslHandshakeRequest>(),
    Api::of::<SaslAuthenticateRequest>(),
    Api::of::<DescribeUserScramCredentialsRequest>(),
    Api::of::<AlterUserScramCredentialsRequest>(),
    Api::of::<OffsetCommitRequest>(),
    Api::of::<OffsetFetchRequest>(),
    Api::of::<FindCoordinatorRequest>(),
    Api::of::<JoinGroupRequest>(),
    Api::of::<HeartbeatRequest>(),
    Api::of::<LeaveGroupRequest>(),
    Api::of::<SyncGroupRequest>(),
    Api::of::<DescribeGroupsRequest>(),
    Api::of::<ListGroupsRequest>(),
    Api::of::<DeleteGroupsRequest>(),
    Api::of::<OffsetDeleteRequest>(),
    Api::of::<ConsumerGroupHeartbeatRequest>(),
    Api::of::<ConsumerGroupDescribeRequest>(),
    Api::of::<AddPartitionsToTxnRequest>(),
    Api::of::<AddOffsetsToTxnRequest>(),
    Api::of::<EndTxnRequest>(),
    Api::of::<TxnOffsetCommitRequest>(),
    Api::of::<DescribeTransactionsRequest>(),
    Api::of::<ListTransactionsRequest>(),
];

/// The usual limit on a request that carries no records.
pub(super) const CONTROL_FRAME_BYTES_MAX: usize = 4 << 20;

/// A request that the generated code decodes, and whose response it encodes.
pub(super) trait Handler: Request + 'static {
    const SERVED: RangeInclusive<i16>;
    const FRAME_BYTES_MAX: usize = CONTROL_FRAME_BYTES_MAX;

    async fn answer(self, call: &Call<'_>, session: &Session) -> Self::Response;
}

type Serve = for<'a> fn(&'a Call<'a>, &'a Session) -> LocalBoxFuture<'a, Result<Vec<Bytes>, Close>>;

pub(super) struct Api {
    pub key: i16,
    pub served: RangeInclusive<i16>,
    pub frame_bytes_max: usize,
    pub serve: Serve,
}

impl Api {
    const fn of<R: Handler>() -> Self {
        Self {
            key: R::KEY,
            served: R::SERVED,
            frame_bytes_max: R::FRAME_BYTES_MAX,
            serve: |call, session| {
                Box::pin(async move {
                    let response = decode::<R>(call)?.answer(call, session).await;
                    call.reply_to().encode(&response)
                })
            },
        }
    }

    pub fn find(key: i16) -> Option<&'static Api> {
        APIS.iter().find(|api| api.key == key)
    }
}

/// The largest request of this API that may be read, or `None` if the API is not served.
pub fn frame_bytes_max(api_key: i16) -> Option<usize> {
    let public = Api::find(api_key).map(|api| api.frame_bytes_max);
    public.or_else(|| PrivateApi::find(api_key).map(|api| api.frame_bytes_max))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::cluster::SETTINGS;

    /// The rows of the table under a heading of the manual, cut to their first cells.
    fn documented(heading: &str, cells: usize) -> BTreeSet<String> {
        let page = include_str!("../../docs/kafka-compatibility.md");
        let lines = page.lines().skip_while(|line| *line != heading).skip(1);
        let rows = lines.take_while(|line| !line.starts_with('#'));
        let cut = |row: &str| {
            row.split('|')
                .map(str::trim)
                .take(cells)
                .collect::<Vec<_>>()
                .join(" | ")
        };
        rows.filter_map(|line| line.strip_prefix("| "))
            .skip(1)
            .map(cut)
            .collect()
    }

    #[test]
    fn the_manual_lists_exactly_the_apis_and_versions_served() {
        let row = |api: &Api| {
            let name = ApiKey::try_from(api.key).unwrap();
            format!("{name:?} | {}–{}", api.served.start(), api.served.end())
        };
        assert_eq!(documented("## APIs", 2), APIS.iter().map(row).collect());
    }

    #[test]
    fn the_manual_says_what_every_topic_setting_does() {
        let rows = SETTINGS.iter().map(|setting| {
            let (name, default) = (setting.name, setting.default);
            format!("`{name}` | {default} | {}", setting.documentation())
        });
        assert_eq!(documented("## Topic settings", 3), rows.collect());
    }
}
