//! ElectLeaders: returns partitions to their preferred replicas. No election is ever unclean.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::Session;
use super::api::Handler;
use super::codec::Call;
use super::translate::{error_code, error_message, group_of, invalid_request, topic_name};
use crate::broker::{Broker, on_accepted};
use crate::error::{ErrorCode, Refusal};
use crate::storage::GroupId;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

impl Handler for ElectLeadersRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn answer(self, call: &Call<'_>, session: &Session) -> ElectLeadersResponse {
        let (broker, catalog) = (&session.broker, &session.broker.catalog());
        let permit = session.access().cluster();
        let is_for_all = self.topic_partitions.is_none();
        let asked: Vec<(_, Vec<i32>)> = match self.topic_partitions {
            Some(topics) => topics
                .into_iter()
                .map(|it| (it.topic, it.partitions))
                .collect(),
            None if permit.is_err() => Vec::new(),
            None => catalog
                .topics()
                .map(|it| (topic_name(it), (0..it.partitions.len() as i32).collect()))
                .collect(),
        };
        let groups = asked.iter().flat_map(|(name, numbers)| {
            let permit = &permit;
            numbers
                .iter()
                .map(move |&number| permit.clone().and_then(|_| group_of(catalog, name, number)))
        });
        let patience = Duration::from_millis(self.timeout_ms.max(0) as u64);
        let elect = async |groups: Vec<_>| match (self.election_type, permit.clone()) {
            (PREFERRED, Ok(permit)) => broker.elect_preferred(permit, groups, patience).await,
            (UNCLEAN, _) => groups
                .into_iter()
                .map(|it| Err(refuse_unclean(broker, it)))
                .collect(),
            _ => vec![Err(invalid_request("there is no such type of election")); groups.len()],
        };
        let mut results = on_accepted(groups.collect(), elect).await.into_iter();

        let topics = asked.into_iter().map(|(name, numbers)| {
            let rows = numbers
                .into_iter()
                .zip(&mut results)
                .map(|(number, result)| {
                    PartitionResult::default()
                        .with_partition_id(number)
                        .with_error_code(error_code(&result))
                        .with_error_message(error_message(&result))
                });
            // As in Kafka, a request for all hears only of those that needed an election.
            let rows = rows
                .filter(|it| !is_for_all || it.error_code != ErrorCode::ElectionNotNeeded.code());
            ReplicaElectionResult::default()
                .with_topic(name)
                .with_partition_result(rows.collect())
        });
        ElectLeadersResponse::default()
            .with_error_code(if call.version >= 1 {
                error_code(&permit)
            } else {
                0
            })
            .with_replica_election_results(topics.collect())
    }
}

fn refuse_unclean(broker: &Broker, group: GroupId) -> Refusal {
    match broker.directory().leader(group) {
        Some(_) => Refusal::new(ErrorCode::ElectionNotNeeded, "the partition has a leader"),
        None => Refusal::new(
            ErrorCode::EligibleLeadersNotAvailable,
            "a leader needs a majority of the replicas: start their brokers",
        ),
    }
}
