//! Creating, changing and deleting topics.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::error::{explain, only};
use super::kafka::{millis, text, topic_name};
use super::{Client, Destination, OffsetAt, Result};

const RESOURCE_TOPIC: i8 = 2;
const SOURCE_TOPIC_OVERRIDE: i8 = 1;
const OPERATION_SET: i8 = 0;
const OPERATION_DELETE: i8 = 1;

/// A topic to create. `None` takes the broker's default.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// Kafka's topic settings, such as `("retention.ms", "60000")`.
    pub settings: Vec<(String, String)>,
}

impl NewTopic {
    pub fn new(name: impl Into<String>, partitions: i32) -> Self {
        Self {
            name: name.into(),
            partitions: Some(partitions),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub name: String,
    pub value: Option<String>,
    /// Whether it was set on the topic, rather than inherited.
    pub overridden: bool,
}

impl Client {
    /// Returns once every partition's leader is serving it.
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<()> {
        let settings = topic.settings.iter().map(|(name, value)| {
            CreatableTopicConfig::default()
                .with_name(text(name))
                .with_value(Some(text(value)))
        });
        let creatable = CreatableTopic::default()
            .with_name(topic_name(&topic.name))
            .with_num_partitions(topic.partitions.unwrap_or(-1))
            .with_replication_factor(topic.replication_factor.unwrap_or(-1))
            .with_configs(settings.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![creatable])
            .with_timeout_ms(self.timeout_ms());
        let result = only(self.request(Destination::Any, &request).await?.topics)?;
        check_topic(&topic.name, result.error_code, result.error_message)?;
        self.await_partitions(&topic.name, result.num_partitions)
            .await
    }

    /// Grows a topic to `total` partitions.
    pub async fn add_partitions(&self, name: &str, total: i32) -> Result<()> {
        let topic = CreatePartitionsTopic::default()
            .with_name(topic_name(name))
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.timeout_ms());
        let result = only(self.request(Destination::Any, &request).await?.results)?;
        check_topic(name, result.error_code, result.error_message)?;
        self.await_partitions(name, total).await
    }

    /// Kafka's controller answers before its brokers have heard of the change.
    async fn await_partitions(&self, name: &str, count: i32) -> Result<()> {
        let partitions: Vec<i32> = (0..count).collect();
        self.find_offsets(name, &partitions, OffsetAt::End).await?;
        Ok(())
    }

    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(self.timeout_ms());
        let result = only(
            self.request_up_to(Destination::Any, &request, 5)
                .await?
                .responses,
        )?;
        check_topic(name, result.error_code, result.error_message)
    }

    /// All of a topic's settings, defaults included, sorted by name.
    pub async fn topic_settings(&self, name: &str) -> Result<Vec<Setting>> {
        self.retry(|| self.fetch_settings(name, None)).await?
    }

    /// The outer error is the connection's, and the inner one the topic's.
    pub(super) async fn fetch_settings(
        &self,
        name: &str,
        setting: Option<&str>,
    ) -> Result<Result<Vec<Setting>>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(RESOURCE_TOPIC)
            .with_resource_name(text(name))
            .with_configuration_keys(setting.map(|setting| vec![text(setting)]));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let result = only(self.ask_any(&request, i16::MAX).await?.results)?;
        let settings = result.configs.iter().map(|config| Setting {
            name: config.name.to_string(),
            value: config.value.as_ref().map(ToString::to_string),
            overridden: config.config_source == SOURCE_TOPIC_OVERRIDE,
        });
        let mut settings: Vec<_> = settings.collect();
        settings.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(check_topic(name, result.error_code, result.error_message).map(|()| settings))
    }

    /// Changes some settings and leaves the rest. A value of `None` restores the default.
    pub async fn alter_topic(&self, name: &str, changes: &[(&str, Option<&str>)]) -> Result<()> {
        let changes = changes.iter().map(|&(setting, value)| {
            AlterableConfig::default()
                .with_name(text(setting))
                .with_config_operation(value.map_or(OPERATION_DELETE, |_| OPERATION_SET))
                .with_value(value.map(text))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(RESOURCE_TOPIC)
            .with_resource_name(text(name))
            .with_configs(changes.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let result = only(self.request(Destination::Any, &request).await?.responses)?;
        check_topic(name, result.error_code, result.error_message)
    }

    pub(super) fn timeout_ms(&self) -> i32 {
        millis(self.options().request_timeout)
    }
}

fn check_topic(name: &str, code: i16, message: Option<StrBytes>) -> Result<()> {
    explain(code, message.as_ref(), format_args!("topic {name:?}"))
}
