//! CreateTopics.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::describe_configs::topic_value;
use super::translate::{error_code, error_message, once_each};
use crate::broker::{NewTopic, Operation, Resource};
use crate::cluster::{Edit, SETTINGS, Topic};
use crate::error::{ErrorCode, Refusal};

impl Handler for CreateTopicsRequest {
    const SERVED: RangeInclusive<i16> = 2..=7;

    async fn answer(self, call: &Call<'_>, session: &Session) -> CreateTopicsResponse {
        let (names, asked) = once_each(self.topics.iter().map(|topic| (&topic.name, topic)));
        let new_topics = asked.into_iter().map(|topic| new_topic(topic?)).collect();
        let results = session
            .broker
            .create_topics(&session.caller, new_topics, self.validate_only)
            .await;

        let access = session.access();
        let may_see_settings =
            |name: &str| access.allows(Operation::DescribeConfigs, Resource::Topic(name));
        let topics = names.into_iter().zip(results).map(|(name, result)| {
            let row = CreatableTopicResult::default()
                .with_name(name.clone())
                .with_error_code(error_code(&result))
                .with_error_message(error_message(&result));
            match result {
                Ok((topic, _)) if call.version >= 5 && !may_see_settings(&topic.name) => row
                    .with_topic_id(topic.id)
                    .with_topic_config_error_code(ErrorCode::TopicAuthorizationFailed.code()),
                Ok((topic, factor)) if call.version >= 5 => row
                    .with_topic_id(topic.id)
                    .with_num_partitions(topic.partitions.len() as i32)
                    .with_replication_factor(factor as i16)
                    .with_configs(Some(configs(&topic))),
                _ => row,
            }
        });
        CreateTopicsResponse::default().with_topics(topics.collect())
    }
}

fn new_topic(topic: &CreatableTopic) -> Result<NewTopic, Refusal> {
    let settings = topic.configs.iter().map(|config| match &config.value {
        Some(value) => Ok((config.name.to_string(), Edit::Set(value.to_string()))),
        None => Err(Refusal::new(
            ErrorCode::InvalidConfig,
            "a topic setting cannot be null",
        )),
    });
    let placement = topic.assignments.iter().map(|assignment| {
        (
            assignment.partition_index,
            assignment.broker_ids.iter().map(|id| id.0).collect(),
        )
    });
    Ok(NewTopic {
        name: topic.name.to_string(),
        partitions: Some(topic.num_partitions).filter(|&count| count != -1),
        replication_factor: Some(topic.replication_factor).filter(|&count| count != -1),
        placement: placement.collect(),
        settings: settings.collect::<Result<_, _>>()?,
    })
}

fn configs(topic: &Topic) -> Vec<CreatableTopicConfigs> {
    let configs = SETTINGS.iter().map(|setting| {
        let (value, source) = topic_value(topic, setting);
        CreatableTopicConfigs::default()
            .with_name(setting.name.into())
            .with_value(Some(value))
            .with_config_source(source)
    });
    configs.collect()
}
