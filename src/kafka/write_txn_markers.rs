//! WriteTxnMarkers, as an administrator sends it to abort a transaction. Coordinators do not use it.

use std::ops::RangeInclusive;

use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::{error_code, group_of, invalid_request};
use crate::broker::{ForcedAbort, on_accepted};

impl Handler for WriteTxnMarkersRequest {
    const SERVED: RangeInclusive<i16> = 1..=2;

    async fn answer(self, _: &Call<'_>, session: &Session) -> WriteTxnMarkersResponse {
        let (catalog, mut asks) = (session.broker.catalog(), Vec::new());
        let permit = session.access().cluster_or_peer();
        for marker in &self.markers {
            let abort = ForcedAbort {
                producer_id: marker.producer_id.0,
                epoch: marker.producer_epoch,
                coordinator_epoch: marker.coordinator_epoch,
            };
            for topic in &marker.topics {
                asks.extend(topic.partition_indexes.iter().map(|&number| {
                    permit.clone()?;
                    match marker.transaction_result {
                        true => Err(invalid_request("only a coordinator may commit")),
                        false => Ok((group_of(&catalog, &topic.name, number)?, abort)),
                    }
                }));
            }
        }
        let results = on_accepted(asks, async |asks| match permit {
            Ok(permit) => session.broker.abort_by_force(permit, asks).await,
            Err(refusal) => vec![Err(refusal); asks.len()],
        });
        let mut results = results.await.into_iter();

        let markers = self.markers.into_iter().map(|marker| {
            let topics = marker.topics.into_iter().map(|topic| {
                let numbers = topic.partition_indexes.into_iter();
                let partitions = numbers.zip(&mut results).map(|(number, result)| {
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(number)
                        .with_error_code(error_code(&result))
                });
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name)
                    .with_partitions(partitions.collect())
            });
            WritableTxnMarkerResult::default()
                .with_producer_id(marker.producer_id)
                .with_topics(topics.collect())
        });
        WriteTxnMarkersResponse::default().with_markers(markers.collect())
    }
}
