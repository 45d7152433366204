//! OffsetDelete: forget a group's positions in topics that it no longer reads.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::{name, partition_code, topic_error, topic_id};
use crate::broker::may;
use crate::groups::TopicPartition;
use crate::kafka::Session;
use crate::kafka::api::Handler;
use crate::kafka::codec::Call;

impl Handler for OffsetDeleteRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn answer(self, _: &Call<'_>, session: &Session) -> OffsetDeleteResponse {
        let (broker, catalog) = (&session.broker, session.broker.catalog());
        let partitions = self.topics.iter().flat_map(|asked| {
            let topic = topic_id(&catalog, &asked.name, None);
            let indexes = asked.partitions.iter().map(|it| it.partition_index);
            indexes.map(move |partition| TopicPartition { topic, partition })
        });
        let mut results = match broker
            .delete_offsets(&session.caller, name(&self.group_id), partitions.collect())
            .await
        {
            Ok(results) => results.into_iter(),
            Err(code) => return OffsetDeleteResponse::default().with_error_code(code.code()),
        };
        let access = session.access();
        let topics = self.topics.into_iter().map(|asked| {
            let error = topic_error::<may::Read>(&access, &asked.name, None);
            let partitions = asked
                .partitions
                .iter()
                .zip(&mut results)
                .map(|(it, result)| {
                    OffsetDeleteResponsePartition::default()
                        .with_partition_index(it.partition_index)
                        .with_error_code(partition_code(result, error))
                });
            OffsetDeleteResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(asked.name)
        });
        OffsetDeleteResponse::default().with_topics(topics.collect())
    }
}
