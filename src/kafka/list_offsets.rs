//! ListOffsets: the ends of partitions, and offsets by time.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::{error_code, invalid_request, isolation};
use crate::broker::{OffsetQuery, Target, on_accepted};
use crate::error::{ErrorCode, Refusal};

impl Handler for ListOffsetsRequest {
    const SERVED: RangeInclusive<i16> = 1..=11;

    async fn answer(self, call: &Call<'_>, session: &Session) -> ListOffsetsResponse {
        let (access, mut asks) = (session.access(), Vec::new());
        let mut times_named = HashMap::new();
        for topic in &self.topics {
            let found = access.topic(&topic.name);
            asks.extend(topic.partitions.iter().map(|asked| {
                let number = asked.partition_index;
                let target = Target::new(found.clone()?, number, asked.current_leader_epoch)?;
                *times_named.entry(target.group).or_insert(0) += 1;
                Ok((target, query(asked.timestamp, call.version)?))
            }));
        }
        for ask in &mut asks {
            if ask
                .as_ref()
                .is_ok_and(|(target, _)| times_named[&target.group] > 1)
            {
                *ask = Err(invalid_request("a partition is named twice"));
            }
        }
        if let [Ok((target, _))] = &asks[..] {
            session.note_lone_offset(target.group);
        }
        let isolation = isolation(self.isolation_level == 1);
        let results = on_accepted(asks, async |asks| {
            session.broker.list_offsets(asks, isolation).await
        });
        let mut results = results.await.into_iter();

        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic
                .partitions
                .iter()
                .zip(&mut results)
                .map(|(asked, result)| {
                    let partition = ListOffsetsPartitionResponse::default()
                        .with_partition_index(asked.partition_index)
                        .with_error_code(error_code(&result));
                    match result {
                        Ok(Some(found)) if asked.timestamp > LATEST_TIERED => partition
                            .with_offset(found.offset.0)
                            .with_timestamp(found.timestamp)
                            .with_leader_epoch(if call.version >= 4 {
                                found.leader_epoch.0
                            } else {
                                -1
                            }),
                        _ => partition,
                    }
                });
            let partitions = partitions.collect();
            ListOffsetsTopicResponse::default()
                .with_name(topic.name)
                .with_partitions(partitions)
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }
}

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
// These two ask about tiered storage. The partition is checked, and the answer is "none".
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

fn query(timestamp: i64, version: i16) -> Result<OffsetQuery, Refusal> {
    match (timestamp, version) {
        (0.., _) => Ok(OffsetQuery::Time(timestamp)),
        (LATEST, _) | (LATEST_TIERED, 9..) | (EARLIEST_PENDING_UPLOAD, 11..) => {
            Ok(OffsetQuery::Latest)
        }
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => Ok(OffsetQuery::Earliest),
        (MAX_TIMESTAMP, 7..) => Ok(OffsetQuery::MaxTimestamp),
        _ => Err(Refusal::new(
            ErrorCode::UnsupportedVersion,
            "no such query in this version",
        )),
    }
}
