//! DescribeConfigs, for topics and for the broker.

use bytes::Bytes;
use indexmap::IndexMap;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Config, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{ApiKey, DescribeConfigsRequest};
use kafka_protocol::protocol::StrBytes;

use super::Session;
use super::api::{Api, CONTROL_FRAME_BYTES_MAX};
use super::codec::{Call, Close, decode};
use super::translate::{error_code, error_message, invalid_request, text};
use crate::broker::{Options, may};
use crate::cluster::{SETTINGS, Setting, Topic, ValueType, check_topic_name};
use crate::error::Refusal;

pub(super) const API: Api = Api {
    key: ApiKey::DescribeConfigs as i16,
    served: 1..=4,
    frame_bytes_max: CONTROL_FRAME_BYTES_MAX,
    serve: |call, session| Box::pin(async move { answer(call, session) }),
};

// Types of resource.
pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;

// Sources of a value.
const SET_ON_TOPIC: i8 = 1;
const SET_AT_START: i8 = 4;
const DEFAULT: i8 = 5;

// Types of value.
const BOOLEAN: i8 = 1;
const STRING: i8 = 2;
const INT: i8 = 3;
const LONG: i8 = 5;
const DOUBLE: i8 = 6;
const LIST: i8 = 7;

/// Encodes each resource as it goes: built whole, a response is several times its wire size.
fn answer(call: &Call, session: &Session) -> Result<Vec<Bytes>, Close> {
    let request: DescribeConfigsRequest = decode(call)?;
    let resources = request.resources.iter().map(|resource| {
        (
            (resource.resource_type, &resource.resource_name),
            &resource.configuration_keys,
        )
    });
    let resources: IndexMap<_, _> = resources.collect();

    let (access, options) = (session.access(), session.broker.options());
    let (mut reply, throttle_ms) = (call.reply_to().writer(2048), 0);
    reply.i32(throttle_ms);
    reply.length(Some(resources.len()));
    for ((kind, name), keys) in resources {
        let configs = match kind {
            TOPIC => check_topic_name(name)
                .and_then(|()| access.topic::<may::DescribeConfigs>(name))
                .map(|topic| topic_configs(&topic, &request)),
            BROKER => access.cluster::<may::DescribeConfigs>().and_then(|_| {
                let factor = access.catalog().roster().default_replication_factor();
                match name.is_empty() || name.parse() == Ok(options.node_id) {
                    true => Ok(broker_configs(options, factor)),
                    false => Err(invalid_request(
                        "only the broker with this id can describe it",
                    )),
                }
            }),
            _ => Err(no_such_resource()),
        };
        let row = DescribeConfigsResult::default()
            .with_resource_type(kind)
            .with_resource_name(name.clone())
            .with_error_code(error_code(&configs))
            .with_error_message(error_message(&configs));
        let (mut configs, keys) = (
            configs.unwrap_or_default(),
            keys.as_deref().unwrap_or_default(),
        );
        configs.retain(|config| keys.is_empty() || keys.contains(&config.name));
        reply.message(&row.with_configs(configs))?;
    }
    reply.end();
    Ok(reply.finish())
}

pub(super) fn no_such_resource() -> Refusal {
    invalid_request("only topics and brokers have settings")
}

/// A setting's value on a topic, and the source of that value.
pub(super) fn topic_value(topic: &Topic, setting: &Setting) -> (StrBytes, i8) {
    match topic.settings.overridden(setting.name) {
        Some(value) => (text(value), SET_ON_TOPIC),
        None => (setting.default.into(), DEFAULT),
    }
}

fn config(name: &'static str, value: StrBytes, source: i8, value_type: i8) -> Config {
    Config::default()
        .with_name(name.into())
        .with_value(Some(value))
        .with_config_source(source)
        .with_config_type(value_type)
        .with_documentation(None)
}

fn type_code(setting: &Setting) -> i8 {
    match setting.value_type {
        ValueType::Boolean => BOOLEAN,
        ValueType::Word(_) => STRING,
        ValueType::Int(_) => INT,
        ValueType::Long(_) => LONG,
        ValueType::Ratio => DOUBLE,
        ValueType::Policies | ValueType::Replicas => LIST,
    }
}

fn topic_configs(topic: &Topic, request: &DescribeConfigsRequest) -> Vec<Config> {
    let configs = SETTINGS.iter().map(|setting| {
        let (value, source) = topic_value(topic, setting);
        let mut config = config(setting.name, value.clone(), source, type_code(setting));
        if request.include_synonyms {
            let synonym = |value, source| {
                let synonym = DescribeConfigsSynonym::default().with_name(setting.name.into());
                synonym.with_value(Some(value)).with_source(source)
            };
            config
                .synonyms
                .extend((source != DEFAULT).then(|| synonym(value, source)));
            config
                .synonyms
                .push(synonym(setting.default.into(), DEFAULT));
        }
        config.with_documentation(
            request
                .include_documentation
                .then(|| text(setting.documentation())),
        )
    });
    configs.collect()
}

/// Leat's own settings under Kafka's names, and the topic defaults that tools look for.
fn broker_configs(options: &Options, replication_factor: usize) -> Vec<Config> {
    let protocol = match (
        options.authentication.is_some(),
        options.certificates.is_some(),
    ) {
        (false, false) => "PLAINTEXT",
        (false, true) => "SSL",
        (true, false) => "SASL_PLAINTEXT",
        (true, true) => "SASL_SSL",
    };
    let listener = format!(
        "{protocol}://{}:{}",
        options.advertised_host, options.advertised_port
    );
    let own = [
        ("advertised.listeners", listener, LIST),
        (
            "auto.create.topics.enable",
            options.auto_create_topics.to_string(),
            BOOLEAN,
        ),
        ("broker.id", options.node_id.to_string(), INT),
        (
            "default.replication.factor",
            replication_factor.to_string(),
            INT,
        ),
        ("delete.topic.enable", "true".into(), BOOLEAN),
        // Consoles read the level of the protocol from this one.
        ("inter.broker.protocol.version", "4.4".into(), STRING),
        ("log.dirs", options.data_dir.display().to_string(), LIST),
        ("node.id", options.node_id.to_string(), INT),
        (
            "num.partitions",
            options.default_partitions.to_string(),
            INT,
        ),
        (
            "transaction.max.timeout.ms",
            options.transaction_timeout_max.as_millis().to_string(),
            INT,
        ),
    ];
    let topic_defaults = [
        ("compression.type", "compression.type"),
        ("log.cleanup.policy", "cleanup.policy"),
        ("log.message.timestamp.type", "message.timestamp.type"),
        ("log.retention.bytes", "retention.bytes"),
        ("log.retention.ms", "retention.ms"),
        ("log.roll.ms", "segment.ms"),
        ("log.segment.bytes", "segment.bytes"),
        ("message.max.bytes", "max.message.bytes"),
        ("min.insync.replicas", "min.insync.replicas"),
    ];
    let own = own.map(|(name, value, kind)| config(name, text(value), SET_AT_START, kind));
    let topic_defaults = topic_defaults.map(|(name, topic_name)| {
        let setting = Setting::named(topic_name).expect("it is in the table");
        config(name, setting.default.into(), DEFAULT, type_code(setting))
    });
    own.into_iter()
        .chain(topic_defaults)
        .map(|config| config.with_read_only(true))
        .collect()
}
