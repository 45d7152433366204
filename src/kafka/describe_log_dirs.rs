//! DescribeLogDirs: the size of each partition, and the room left on the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::text;
use crate::cluster::Catalog;
use crate::storage::GroupId;

impl Handler for DescribeLogDirsRequest {
    const SERVED: RangeInclusive<i16> = 1..=5;

    async fn answer(self, call: &Call<'_>, session: &Session) -> DescribeLogDirsResponse {
        let permit = match session.access().cluster() {
            Ok(permit) => permit,
            Err(refusal) => {
                // Before version 3, an empty list is the only way to say no.
                let code = if call.version >= 3 {
                    refusal.code.code()
                } else {
                    0
                };
                return DescribeLogDirsResponse::default().with_error_code(code);
            }
        };
        let (broker, catalog) = (&session.broker, session.broker.catalog());
        let chosen = choose(self, &catalog);
        let groups = chosen.values().flatten().map(|(_, group)| *group);
        let mut sizes = broker
            .replica_sizes(permit, groups.collect())
            .await
            .into_iter();

        let topics = chosen.into_iter().map(|(name, partitions)| {
            let partitions = partitions.into_iter().zip(&mut sizes);
            let online = partitions.filter_map(|((number, _), size_bytes)| {
                let partition = DescribeLogDirsPartition::default().with_partition_index(number);
                Some(partition.with_partition_size(size_bytes? as i64))
            });
            let name = TopicName(text(name));
            DescribeLogDirsTopic::default()
                .with_name(name)
                .with_partitions(online.collect())
        });
        let mut directory = DescribeLogDirsResult::default()
            .with_log_dir(text(broker.options().data_dir.display().to_string()))
            .with_topics(
                topics
                    .filter(|topic| !topic.partitions.is_empty())
                    .collect(),
            );
        if let Some(space) = broker.disk_space() {
            directory.total_bytes = space.total_bytes as i64;
            directory.usable_bytes = space.usable_bytes as i64;
        }
        DescribeLogDirsResponse::default().with_results(vec![directory])
    }
}

/// The partitions asked for that exist, each once, by topic.
fn choose(
    request: DescribeLogDirsRequest,
    catalog: &Catalog,
) -> BTreeMap<&str, BTreeSet<(i32, GroupId)>> {
    let Some(topics) = request.topics else {
        let all = catalog.topics();
        return all
            .map(|topic| (&*topic.name, (0..).zip(topic.partitions.clone()).collect()))
            .collect();
    };
    let mut chosen = BTreeMap::<_, BTreeSet<_>>::new();
    for asked in topics {
        if let Some(topic) = catalog.topic(&asked.topic) {
            let partition = |number: i32| Some((number, *topic.partitions.get(number as usize)?));
            let partitions = asked.partitions.into_iter().filter_map(partition);
            chosen.entry(&*topic.name).or_default().extend(partitions);
        }
    }
    chosen
}
