//! CreatePartitions: raises the number of a topic's partitions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::{error_code, error_message, once_each};
use crate::broker::Growth;

impl Handler for CreatePartitionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;

    async fn answer(self, _: &Call<'_>, session: &Session) -> CreatePartitionsResponse {
        let (names, asked) = once_each(self.topics.iter().map(|topic| (&topic.name, topic)));
        let growths = asked.into_iter().map(|topic| {
            let topic = topic?;
            let placement = topic.assignments.as_ref().map(|assignments| {
                let replicas = assignments.iter().map(|assignment| &assignment.broker_ids);
                replicas
                    .map(|ids| ids.iter().map(|id| id.0).collect())
                    .collect()
            });
            Ok(Growth {
                name: topic.name.to_string(),
                total: topic.count,
                placement,
            })
        });
        let results = session
            .broker
            .grow_topics(&session.caller, growths.collect(), self.validate_only)
            .await;

        let rows = names.into_iter().zip(results).map(|(name, result)| {
            CreatePartitionsTopicResult::default()
                .with_name(name.clone())
                .with_error_code(error_code(&result))
                .with_error_message(error_message(&result))
        });
        CreatePartitionsResponse::default().with_results(rows.collect())
    }
}
