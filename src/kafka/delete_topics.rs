//! DeleteTopics, by name or by id.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use uuid::Uuid;

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::{error_code, error_message, invalid_request, once_each, topic_name};
use crate::cluster::{Command, TopicKey};

impl Handler for DeleteTopicsRequest {
    const SERVED: RangeInclusive<i16> = 1..=6;

    async fn answer(self, _: &Call<'_>, session: &Session) -> DeleteTopicsResponse {
        let before_v6 = self
            .topic_names
            .into_iter()
            .map(|name| (Some(name), Uuid::nil()));
        let from_v6 = self
            .topics
            .into_iter()
            .map(|topic| (topic.name, topic.topic_id));
        let (keys, checks) = once_each(before_v6.chain(from_v6).map(|key| (key, ())));
        let commands = keys.iter().zip(checks).map(|((name, id), once)| {
            once?;
            let topic = match (name, id.is_nil()) {
                (Some(name), true) => TopicKey::Name(name.to_string()),
                (None, false) => TopicKey::Id(*id),
                _ => return Err(invalid_request("give either a topic's name or its id")),
            };
            Ok(Command::DeleteTopic { topic })
        });
        let results = session
            .broker
            .change_topics(&session.caller, commands.collect(), false)
            .await;

        let rows = keys.into_iter().zip(results).map(|(key, result)| {
            let (name, id) = result
                .as_ref()
                .map_or(key, |topic| (Some(topic_name(topic)), topic.id));
            DeletableTopicResult::default()
                .with_name(name)
                .with_topic_id(id)
                .with_error_code(error_code(&result))
                .with_error_message(error_message(&result))
        });
        DeleteTopicsResponse::default().with_responses(rows.collect())
    }
}
