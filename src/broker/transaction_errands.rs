//! What passes between a transaction's coordinator and the leaders of the logs that take part.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::{join, join_all};
use serde::{Deserialize, Serialize};

use super::Broker;
use super::coordinator::GroupSeat;
use super::errand::Errand;
use super::replicas::AnyReplica;
use super::seat::Appoints;
use super::transaction_seat::{Reach, TransactionSeat, marker_for};
use super::transactions::transaction_coordinator_of;
use crate::cluster::{COORDINATORS, NodeId, TRANSACTION_COORDINATORS};
use crate::error::{ErrorCode, Refusal};
use crate::groups::{Authority, Now};
use crate::storage::{GroupId, Log, StorageError};
use crate::transactions::{Coordinator, Enrolment, Producer, Store, TransactionalId, Verdict};

/// All coordinators together may hold this fraction of the memory budget, twice over.
const MEMORY_DIVISOR: usize = 32;

/// A log's leader asks a coordinator whether it may take a transaction's writes.
#[derive(Serialize, Deserialize)]
pub(super) struct Enrol {
    id: TransactionalId,
    producer: Producer,
    logs: Vec<GroupId>,
    enrolment: Enrolment,
}

/// A coordinator tells a broker how a transaction ended, for the logs that it leads.
#[derive(Serialize, Deserialize)]
pub(super) struct Conclude {
    verdict: Verdict,
    authority: Authority,
    logs: Vec<GroupId>,
}

impl Broker {
    /// Asks the coordinator, wherever it is, whether `partitions` may take the open transaction's
    /// writes. It answers once the last transaction's markers are durable. `InvalidProducerEpoch`,
    /// `InvalidProducerIdMapping` and `TransactionAbortable` are final. Yields the coordinator's epoch.
    pub async fn enrol(
        self: &Rc<Self>,
        id: TransactionalId,
        producer_id: i64,
        epoch: i16,
        partitions: Vec<GroupId>,
        enrolment: Enrolment,
    ) -> Result<i32, Refusal> {
        let producer = Producer {
            id: producer_id,
            epoch,
        };
        let enrol = Enrol::new(id, producer, partitions, enrolment);
        Ok(enrol.send(self).await?.1.epoch())
    }

    pub(super) fn open_transaction_log(
        self: &Rc<Self>,
        log: Rc<Log>,
    ) -> Result<AnyReplica, StorageError> {
        let seat = self.open_seat::<Coordinator>(log)?;
        self.spawn(seat.clone().dispatch(self.clone()));
        Ok(seat.replica.clone())
    }
}

impl Enrol {
    pub fn new(
        id: TransactionalId,
        producer: Producer,
        logs: Vec<GroupId>,
        enrolment: Enrolment,
    ) -> Self {
        Self {
            id,
            producer,
            logs,
            enrolment,
        }
    }

    pub async fn send(self, broker: &Rc<Broker>) -> Result<(u64, Authority), Refusal> {
        let log = transaction_coordinator_of(&self.id);
        broker.ask_leader(log, self).await
    }

    pub async fn serve(self, broker: &Rc<Broker>) -> Result<(u64, Authority), ErrorCode> {
        let log = transaction_coordinator_of(&self.id);
        let serve = async move |broker: Rc<Broker>, seat: Rc<TransactionSeat>| {
            seat.enrol(&broker, &self.id, self.producer, &self.logs, self.enrolment)
                .await
        };
        broker.on_seat(log, serve).await
    }
}

impl Errand for Enrol {
    /// The transaction's serial, and who vouches for it.
    type Output = (u64, Authority);

    async fn run(self, broker: Rc<Broker>) -> Result<Self::Output, Refusal> {
        self.serve(&broker).await.map_err(|code| match code {
            ErrorCode::ProducerFenced => Refusal::new(
                ErrorCode::InvalidProducerEpoch,
                "the transaction has timed out, or another producer has taken its transactional id",
            ),
            ErrorCode::InvalidProducerIdMapping => Refusal::new(
                code,
                "the transactional id does not belong to this producer id",
            ),
            ErrorCode::InvalidRequest => {
                Refusal::new(code, "the transactional id is empty or too long")
            }
            ErrorCode::TransactionAbortable => {
                Refusal::new(code, "the partition is not part of an open transaction")
            }
            _ => Refusal::new(code, "the transaction's coordinator cannot answer now"),
        })
    }
}

impl Errand for Conclude {
    /// The logs in which the verdict may not be durable.
    type Output = Vec<GroupId>;

    async fn run(self, broker: Rc<Broker>) -> Result<Self::Output, Refusal> {
        let Self {
            verdict,
            authority,
            logs,
        } = self;
        let conclude = async move |broker: Rc<Broker>, seat: Rc<GroupSeat>| {
            seat.conclude(&broker, verdict, authority).await
        };
        let marker = marker_for(verdict, authority);
        let (groups, partitions): (Vec<GroupId>, Vec<GroupId>) =
            logs.iter().partition(|it| COORDINATORS.contains(&it.0));
        let (concluded, marked) = join(
            join_all(groups.iter().map(|&log| broker.on_seat(log, conclude))),
            broker.write_markers(partitions.iter().map(|&log| (log, marker)).collect()),
        )
        .await;
        let successes = concluded
            .iter()
            .map(Result::is_ok)
            .chain(marked.iter().map(Result::is_ok));
        let outcomes = groups.into_iter().chain(partitions).zip(successes);
        Ok(outcomes
            .filter_map(|(log, is_done)| (!is_done).then_some(log))
            .collect())
    }
}

impl Appoints<Coordinator> for Rc<Broker> {
    fn take_over(&self, store: Store, now: Now) -> Coordinator {
        let bytes_max = self.seat_bytes_max(TRANSACTION_COORDINATORS, MEMORY_DIVISOR);
        Coordinator::new(store, bytes_max, now)
    }
}

impl Reach for Rc<Broker> {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        Broker::spawn(self, task);
    }

    async fn fresh_producer_id(&self) -> Option<i64> {
        self.new_producer_id().await.ok()
    }

    async fn deliver(
        &self,
        verdict: Verdict,
        authority: Authority,
        logs: Vec<GroupId>,
    ) -> Vec<GroupId> {
        let mut by_leader: BTreeMap<Option<NodeId>, Vec<GroupId>> = BTreeMap::new();
        {
            let (catalog, directory) = (self.catalog(), self.directory());
            for log in logs.into_iter().filter(|&it| !catalog.has_deleted(it)) {
                by_leader
                    .entry(directory.leader(log))
                    .or_default()
                    .push(log);
            }
        }
        let tell = async |(leader, logs): (Option<NodeId>, Vec<GroupId>)| {
            let Some(leader) = leader else {
                return logs;
            };
            let conclude = Conclude {
                verdict,
                authority,
                logs: logs.clone(),
            };
            self.ask_broker(leader, conclude).await.unwrap_or(logs)
        };
        join_all(by_leader.into_iter().map(tell)).await.concat()
    }
}
