//! AlterConfigs, which replaces all of a topic's settings, and IncrementalAlterConfigs.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::describe_configs::{BROKER, TOPIC, no_such_resource};
use super::translate::{error_code, error_message, invalid_request, once_each};
use crate::broker::may;
use crate::cluster::{Command, Edit, TopicKey};
use crate::error::Refusal;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// A resource's type and name.
type Resource = (i8, StrBytes);
/// A setting's name, and the operation on it with its value.
type Change = (StrBytes, (i8, Option<StrBytes>));

impl Handler for AlterConfigsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn answer(self, _: &Call<'_>, session: &Session) -> AlterConfigsResponse {
        let resources = self.resources.into_iter().map(|resource| {
            let changes = resource
                .configs
                .into_iter()
                .map(|config| (config.name, (SET, config.value)));
            (
                (resource.resource_type, resource.resource_name),
                changes.collect(),
            )
        });
        let rows = alter(session, resources.collect(), true, self.validate_only).await;
        let rows = rows.map(|((kind, name), code, message)| {
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(kind)
                .with_resource_name(name)
                .with_error_code(code)
                .with_error_message(message)
        });
        AlterConfigsResponse::default().with_responses(rows.collect())
    }
}

impl Handler for IncrementalAlterConfigsRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    async fn answer(self, _: &Call<'_>, session: &Session) -> IncrementalAlterConfigsResponse {
        let resources = self.resources.into_iter().map(|resource| {
            let configs = resource.configs.into_iter();
            let changes =
                configs.map(|config| (config.name, (config.config_operation, config.value)));
            (
                (resource.resource_type, resource.resource_name),
                changes.collect(),
            )
        });
        let rows = alter(session, resources.collect(), false, self.validate_only).await;
        let rows = rows.map(|((kind, name), code, message)| {
            incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(kind)
                .with_resource_name(name)
                .with_error_code(code)
                .with_error_message(message)
        });
        IncrementalAlterConfigsResponse::default().with_responses(rows.collect())
    }
}

/// Each resource once, with its error code and message.
async fn alter(
    session: &Session,
    resources: Vec<(Resource, Vec<Change>)>,
    replace: bool,
    validate_only: bool,
) -> impl Iterator<Item = (Resource, i16, Option<StrBytes>)> {
    let (resources, changes) = once_each(resources);
    let on_brokers = move || session.access().cluster::<may::AlterConfigs>().map(drop);
    // A broker has no overrides, so deleting some succeeds. Kafka's reassignment tool does that.
    let only_deletes = |changes: &Vec<Change>| changes.iter().all(|(_, (op, _))| *op == DELETE);
    let is_done_already: Vec<_> = (resources.iter().zip(&changes))
        .map(|((kind, _), changes)| *kind == BROKER && changes.as_ref().is_ok_and(only_deletes))
        .collect();
    let commands = resources
        .iter()
        .zip(changes)
        .map(|((kind, name), changes)| match *kind {
            TOPIC => {
                let (topic, edits) = (TopicKey::Name(name.to_string()), edits(changes?)?);
                Ok(Command::AlterSettings {
                    topic,
                    replace,
                    edits,
                })
            }
            BROKER => on_brokers().and(Err(invalid_request(
                "a broker's settings are fixed while it runs: restart `leat serve` with new ones",
            ))),
            _ => Err(no_such_resource()),
        });
    let results = session
        .broker
        .change_topics(&session.caller, commands.collect(), validate_only)
        .await;
    let results = (results.into_iter().zip(is_done_already)).map(move |(result, is_done)| {
        if is_done {
            on_brokers()
        } else {
            result.map(drop)
        }
    });
    let rows = resources.into_iter().zip(results);
    rows.map(|(resource, result)| (resource, error_code(&result), error_message(&result)))
}

fn edits(changes: Vec<Change>) -> Result<Vec<(String, Edit)>, Refusal> {
    let (names, changes) = once_each(changes);
    let edits = names.into_iter().zip(changes).map(|(name, change)| {
        let edit = match change? {
            (DELETE, _) => Edit::Unset,
            (SET, Some(value)) => Edit::Set(value.to_string()),
            (APPEND, Some(value)) => Edit::Append(value.to_string()),
            (SUBTRACT, Some(value)) => Edit::Subtract(value.to_string()),
            (_, None) => return Err(invalid_request("a topic setting cannot be null")),
            _ => return Err(invalid_request("unknown operation on a setting")),
        };
        Ok((name.to_string(), edit))
    });
    edits.collect()
}
