//! What the cluster says about its brokers and topics.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, MetadataRequest, MetadataResponse,
};
use uuid::Uuid;

use super::error::{check, explain, only};
use super::kafka::topic_name;
use super::request::no_such_broker;
use super::{Client, Error, Result, lock};
use crate::error::ErrorCode;

const UNLISTED_ADDRESSES_MAX: usize = 8;

#[derive(Clone, Debug)]
pub struct Cluster {
    pub id: Option<String>,
    pub controller: i32,
    pub brokers: Vec<Broker>,
}

#[derive(Clone, Debug)]
pub struct Broker {
    pub id: i32,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub internal: bool,
    /// Indexed by partition.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl Broker {
    pub(super) fn new(id: BrokerId, host: &str, port: i32) -> Self {
        let (id, host, port) = (id.0, host.to_owned(), port as u16);
        Self { id, host, port }
    }

    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') {
            format!("[{host}]:{port}")
        } else {
            format!("{host}:{port}")
        }
    }
}

impl Cluster {
    pub(super) fn address_of(&self, id: i32) -> Result<String> {
        let broker = self.brokers.iter().find(|broker| broker.id == id);
        broker
            .map(Broker::address)
            .ok_or_else(|| no_such_broker(id))
    }

    /// The address of a partition's leader.
    pub(crate) fn leader_of(&self, topic: &Topic, partition: i32) -> Result<String> {
        let name = &topic.name;
        let found = topic.partitions.get(partition as usize);
        let found =
            found.ok_or_else(|| no_such_partition(name, partition, topic.partitions.len()))?;
        self.address_of(found.leader.ok_or_else(|| {
            let message = format!("partition {partition} of topic {name:?} has no leader");
            Error::refused(ErrorCode::LeaderNotAvailable, message)
        })?)
    }
}

pub(super) fn no_such_partition(topic: &str, partition: i32, count: usize) -> Error {
    let message =
        format!("topic {topic:?} has no partition {partition}: it has {count}, numbered from 0");
    Error::refused(ErrorCode::UnknownTopicOrPartition, message)
}

impl Topic {
    fn decode(mut topic: MetadataResponseTopic) -> Result<Self> {
        let name = topic.name.unwrap_or_default().to_string();
        explain(topic.error_code, None, format_args!("topic {name:?}"))?;
        topic
            .partitions
            .sort_by_key(|partition| partition.partition_index);
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
        let partitions = topic.partitions.iter().map(|partition| Partition {
            leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
            leader_epoch: partition.leader_epoch,
            replicas: ids(&partition.replica_nodes),
            in_sync: ids(&partition.isr_nodes),
        });
        Ok(Self {
            name,
            id: topic.topic_id,
            internal: topic.is_internal,
            partitions: partitions.collect(),
        })
    }
}

impl Client {
    /// The cluster, with the brokers that are up.
    pub async fn cluster(&self) -> Result<Cluster> {
        self.retry(|| self.fetch_live_cluster()).await
    }

    /// One attempt, which learns no addresses from what may be a stranger.
    #[cfg(feature = "cli")]
    pub(crate) async fn cluster_id_at(&self, address: &str) -> Result<Option<String>> {
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        let response = self.ask_at(address, &request, 12).await?;
        Ok(response.cluster_id.map(|id| id.to_string()))
    }

    /// Every topic, sorted by name.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        let mut topics: Vec<Topic> = self
            .retry(|| async {
                let (_, topics) = self.fetch_metadata(None, false).await?;
                topics.into_iter().map(Topic::decode).collect()
            })
            .await?;
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    pub async fn topic(&self, name: &str) -> Result<Topic> {
        let found = self.retry_unless_missing(|| self.fetch_topic(name, false));
        found.await.map(|(_, topic)| topic)
    }

    pub(super) async fn fetch_cluster(&self) -> Result<Cluster> {
        Ok(self.fetch_metadata(Some(Vec::new()), false).await?.0)
    }

    /// Metadata goes on listing a lost broker for some seconds, and DescribeCluster does not.
    pub(super) async fn fetch_live_cluster(&self) -> Result<Cluster> {
        let response = match self.look_up(&DescribeClusterRequest::default(), 1).await {
            Err(Error::Incompatible { .. }) => return self.fetch_cluster().await,
            result => result?,
        };
        check(response.error_code)?;
        let brokers = response.brokers.iter();
        let cluster = Cluster {
            id: Some(response.cluster_id.to_string()),
            controller: response.controller_id.0,
            brokers: brokers
                .map(|it| Broker::new(it.broker_id, &it.host, it.port))
                .collect(),
        };
        self.remember(&cluster);
        Ok(cluster)
    }

    pub(super) async fn fetch_topic(&self, name: &str, create: bool) -> Result<(Cluster, Topic)> {
        let topic = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let (cluster, topics) = self.fetch_metadata(Some(vec![topic]), create).await?;
        let topic = Topic::decode(only(topics)?)?;
        if topic.partitions.iter().any(|it| it.leader.is_none()) {
            self.doubt_informant();
        }
        Ok((cluster, topic))
    }

    async fn fetch_metadata(
        &self,
        topics: Option<Vec<MetadataRequestTopic>>,
        create: bool,
    ) -> Result<(Cluster, Vec<MetadataResponseTopic>)> {
        let request = MetadataRequest::default()
            .with_topics(topics)
            .with_allow_auto_topic_creation(create);
        let response: MetadataResponse = self.look_up(&request, 12).await?;
        let brokers = response.brokers.iter();
        let cluster = Cluster {
            id: response.cluster_id.map(|id| id.to_string()),
            controller: response.controller_id.0,
            brokers: brokers
                .map(|it| Broker::new(it.node_id, &it.host, it.port))
                .collect(),
        };
        self.remember(&cluster);
        Ok((cluster, response.topics))
    }

    /// Keeps the cluster reachable when the bootstrap brokers are not.
    fn remember(&self, cluster: &Cluster) {
        let current: Vec<_> = cluster.brokers.iter().map(Broker::address).collect();
        let mut addresses = lock(&self.0.addresses);
        // A broker that is cut off lists only itself, and must not make us forget the others.
        let mut unlisted = 0;
        addresses.retain(|known| {
            current.contains(known) || self.0.bootstrap.contains(known) || {
                unlisted += 1;
                unlisted <= UNLISTED_ADDRESSES_MAX
            }
        });
        for address in current {
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
    }
}
