//! Metadata: the brokers, and the leaders of topics' partitions. May create missing topics.

use std::ops::RangeInclusive;
use std::sync::Arc;

use indexmap::IndexSet;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};

use super::Session;
use super::api::Handler;
use super::codec::{Call, TopicRef};
use super::translate::{broker_ids, operation_bits, resolve, text, topic_name};
use crate::broker::{Resource, may};
use crate::cluster::{Catalog, Claim, Directory, Topic, check_topic_name};
use crate::error::ErrorCode;
use crate::storage::GroupId;

impl Handler for MetadataRequest {
    const SERVED: RangeInclusive<i16> = 0..=13;

    async fn answer(self, call: &Call<'_>, session: &Session) -> MetadataResponse {
        let broker = &session.broker;
        let (found, missing) = match self.topics {
            Some(topics) if call.version > 0 || !topics.is_empty() => {
                look_up(
                    session,
                    topics,
                    self.allow_auto_topic_creation,
                    call.version,
                )
                .await
            }
            _ => (session.access().topics().cloned().collect(), Vec::new()),
        };

        let (catalog, brokers, controller) = (
            broker.catalog(),
            broker.listed_brokers(),
            broker.controller(),
        );
        let directory = broker.directory();
        let (access, wants_operations) =
            (session.access(), self.include_topic_authorized_operations);
        let topics = found.iter().map(|topic| {
            let partitions = (0..).zip(&topic.partitions);
            let partitions =
                partitions.map(|(number, &group)| partition(number, group, &catalog, &directory));
            MetadataResponseTopic::default()
                .with_name(Some(topic_name(topic)))
                .with_topic_id(topic.id)
                .with_partitions(partitions.collect())
                .with_topic_authorized_operations(operation_bits(
                    wants_operations,
                    &access,
                    Resource::Topic(&topic.name),
                ))
        });

        let brokers = brokers.into_iter().map(|it| {
            MetadataResponseBroker::default()
                .with_node_id(it.node_id.into())
                .with_host(text(it.host))
                .with_port(it.port.into())
                .with_rack(it.rack.map(text))
        });
        let operations = operation_bits(
            self.include_cluster_authorized_operations,
            &access,
            Resource::Cluster,
        );
        MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_cluster_id(catalog.cluster_id().map(text))
            .with_controller_id(controller.into())
            .with_topics(topics.chain(missing).collect())
            .with_cluster_authorized_operations(operations)
    }
}

/// The topics that exist, and the answers for those that do not, each once.
async fn look_up(
    session: &Session,
    topics: Vec<MetadataRequestTopic>,
    may_create: bool,
    version: i16,
) -> (Vec<Arc<Topic>>, Vec<MetadataResponseTopic>) {
    let refer = |topic: MetadataRequestTopic| match version >= 12 && !topic.topic_id.is_nil() {
        true => TopicRef::Id(topic.topic_id),
        false => TopicRef::Name(topic.name.unwrap_or_default().0),
    };
    let topics: IndexSet<_> = topics.into_iter().map(refer).collect();
    let names = topics.iter().filter_map(|topic| match topic {
        TopicRef::Name(name) if may_create => Some(name.as_str()),
        _ => None,
    });
    let denied = session.broker.auto_create(&session.caller, names).await;

    let (access, mut found, mut missing) = (session.access(), Vec::new(), Vec::new());
    for topic in &topics {
        let absent = MetadataResponseTopic::default();
        match (resolve::<may::Describe>(&access, topic), topic) {
            (Ok(topic), _) => found.push(Arc::clone(&topic)),
            (Err(refusal), TopicRef::Id(id)) => missing.push(
                absent
                    .with_error_code(refusal.code.code())
                    .with_name(None)
                    .with_topic_id(*id),
            ),
            (Err(refusal), TopicRef::Name(name)) => {
                let code = match refusal.code {
                    _ if denied.contains(name.as_str()) => ErrorCode::TopicAuthorizationFailed,
                    ErrorCode::TopicAuthorizationFailed => refusal.code,
                    _ => check_topic_name(name).err().unwrap_or(refusal).code,
                };
                missing.push(
                    absent
                        .with_error_code(code.code())
                        .with_name(Some(TopicName(name.clone()))),
                );
            }
        }
    }
    (found, missing)
}

fn partition(
    number: i32,
    group: GroupId,
    catalog: &Catalog,
    directory: &Directory,
) -> MetadataResponsePartition {
    let placement = catalog.roster().placement(group);
    let replicas = || placement.into_iter().flat_map(|it| it.holders());
    let partition = MetadataResponsePartition::default()
        .with_partition_index(number)
        .with_replica_nodes(broker_ids(replicas()));
    // A leader that this catalog does not know yet has no address to give.
    let is_known = |claim: &&Claim| catalog.roster().members().contains_key(&claim.leader);
    match directory.claim(group).filter(is_known) {
        Some(claim) => partition
            .with_leader_id(claim.leader.into())
            .with_leader_epoch(claim.term as i32)
            .with_isr_nodes(broker_ids(
                replicas().filter(|it| claim.in_sync.contains(it)),
            ))
            .with_offline_replicas(broker_ids(replicas().filter(|&it| !directory.is_up(it)))),
        None => partition
            .with_error_code(ErrorCode::LeaderNotAvailable.code())
            .with_leader_id(BrokerId(-1))
            .with_offline_replicas(broker_ids(replicas())),
    }
}
