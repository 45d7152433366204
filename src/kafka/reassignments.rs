//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::{broker_ids, error_code, error_message, group_of, topic_name};
use crate::broker::{Reassignment, may};
use crate::cluster::Placement;

impl Handler for AlterPartitionReassignmentsRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    async fn answer(self, _: &Call<'_>, session: &Session) -> AlterPartitionReassignmentsResponse {
        let (broker, may_resize) = (&session.broker, self.allow_replication_factor_change);
        let permit = session.access().cluster();
        let caught_up = async {
            let permit = permit?;
            broker.catch_up().await.map(|()| permit)
        }
        .await;
        let response = AlterPartitionReassignmentsResponse::default()
            .with_allow_replication_factor_change(may_resize)
            .with_error_code(error_code(&caught_up))
            .with_error_message(error_message(&caught_up));
        let Ok(permit) = caught_up else {
            return response;
        };
        let catalog = &broker.catalog();
        let wishes = self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(move |partition| {
                let ids = partition.replicas.as_ref();
                Ok(Reassignment {
                    group: group_of(catalog, &topic.name, partition.partition_index)?,
                    voters: ids.map(|ids| ids.iter().map(|id| id.0).collect()),
                })
            })
        });
        let mut results = broker
            .reassign(permit, wishes.collect(), may_resize)
            .await
            .into_iter();
        let topics = self.topics.into_iter().map(|topic| {
            let rows = topic
                .partitions
                .iter()
                .zip(&mut results)
                .map(|(partition, result)| {
                    ReassignablePartitionResponse::default()
                        .with_partition_index(partition.partition_index)
                        .with_error_code(error_code(&result))
                        .with_error_message(error_message(&result))
                });
            ReassignableTopicResponse::default()
                .with_partitions(rows.collect())
                .with_name(topic.name)
        });
        response.with_responses(topics.collect())
    }
}

impl Handler for ListPartitionReassignmentsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn answer(self, _: &Call<'_>, session: &Session) -> ListPartitionReassignmentsResponse {
        let permit = session.access().cluster::<may::Describe>();
        let response = ListPartitionReassignmentsResponse::default()
            .with_error_code(error_code(&permit))
            .with_error_message(error_message(&permit));
        if permit.is_err() {
            return response;
        }
        let catalog = &session.broker.catalog();
        let asked = self.topics.map(|topics| {
            let groups = topics.iter().flat_map(|topic| {
                let numbers = topic.partition_indexes.iter();
                numbers.filter_map(|&number| group_of(catalog, &topic.name, number).ok())
            });
            groups.collect::<BTreeSet<_>>()
        });
        let topics = catalog.topics().map(|topic| {
            let numbered = (0..).zip(&topic.partitions);
            let chosen =
                numbered.filter(|(_, it)| asked.as_ref().is_none_or(|asked| asked.contains(it)));
            let rows =
                chosen.filter_map(|(number, &it)| ongoing(number, catalog.roster().placement(it)?));
            OngoingTopicReassignment::default()
                .with_name(topic_name(topic))
                .with_partitions(rows.collect())
        });
        response.with_topics(topics.filter(|it| !it.partitions.is_empty()).collect())
    }
}

/// A new order alone is no reassignment.
fn ongoing(number: i32, placement: &Placement) -> Option<OngoingPartitionReassignment> {
    let origin = placement.origin()?;
    let adding = placement
        .voters()
        .into_iter()
        .filter(|it| !origin.contains(it));
    let row = OngoingPartitionReassignment::default()
        .with_partition_index(number)
        .with_replicas(broker_ids(placement.holders()))
        .with_adding_replicas(broker_ids(adding))
        .with_removing_replicas(broker_ids(placement.leaving()));
    (!row.adding_replicas.is_empty() || !row.removing_replicas.is_empty()).then_some(row)
}
