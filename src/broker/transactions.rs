//! Transactions: each request goes to the shard of its transactional id's coordinator, and each
//! verdict to the leaders of the logs that took part.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Broker;
use super::coordinator::{GroupSeat, coordinator_of};
use super::errand::Errand;
use super::replicas::AnyReplica;
use super::seat::{Appoints, UNAVAILABLE};
use super::transaction_seat::{Reach, TransactionSeat};
use crate::cluster::{NodeId, Registration, TRANSACTION_COORDINATORS};
use crate::error::{ErrorCode, Refusal};
use crate::groups::{Authority, Commit, Name, Now, Transaction};
use crate::storage::{GroupId, Log, StorageError};
use crate::transactions::{
    Coordinator, End, Enrolment, Producer, Status, Store, TransactionalId, Verdict,
};

type Result<T, E = ErrorCode> = std::result::Result<T, E>;

const COORDINATOR_COUNT: u64 =
    *TRANSACTION_COORDINATORS.end() - *TRANSACTION_COORDINATORS.start() + 1;
/// All coordinators together may hold this fraction of the memory budget, twice over.
const MEMORY_DIVISOR: usize = 32;
const STATE_BYTES_MIN: usize = 512 << 10;
/// More than an id's first record takes in the log, apart from the id itself.
const ID_RECORD_BYTES: usize = 128;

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

/// The hash is part of the disk format.
fn transaction_coordinator_of(id: &str) -> GroupId {
    GroupId(TRANSACTION_COORDINATORS.start() + xxh3_64(id.as_bytes()) % COORDINATOR_COUNT)
}

impl Broker {
    /// The broker that serves a transactional id, if one does now.
    pub fn find_transaction_coordinator(&self, id: &str) -> Option<Registration> {
        let leader = self.directory().leader(transaction_coordinator_of(id))?;
        self.live_broker(leader)
    }

    /// On return, whatever the id's last holder left open has been aborted everywhere.
    pub async fn init_transactions(
        self: &Rc<Self>,
        id: TransactionalId,
        timeout_ms: i32,
        current: Option<Producer>,
    ) -> Result<Producer> {
        let log = transaction_coordinator_of(&id);
        self.on_seat(log, async move |broker, seat: Rc<TransactionSeat>| {
            let space = broker.admit_write(ID_RECORD_BYTES + id.len());
            let _space = space.or(Err(UNAVAILABLE))?;
            let init = |it: &mut Coordinator| it.init(&id, timeout_ms, current);
            let outcome = seat.serve(&broker, &id, init).await;
            if outcome == Err(ErrorCode::PolicyViolation) {
                tracing::warn!(
                    "no memory is left for the new transactional id {id:?}: reuse ids, or raise --memory"
                );
            }
            outcome
        })
        .await
    }

    /// How producers of the older protocol begin to use partitions.
    pub async fn add_partitions_to_transaction(
        self: &Rc<Self>,
        id: TransactionalId,
        producer: Producer,
        partitions: Vec<GroupId>,
    ) -> Result<()> {
        let enrol = Enrol::new(id, producer, partitions, Enrolment::Add);
        enrol.serve(self).await.map(drop)
    }

    /// How producers of the older protocol begin to commit a group's offsets.
    pub async fn add_group_to_transaction(
        self: &Rc<Self>,
        id: TransactionalId,
        producer: Producer,
        group: &str,
    ) -> Result<()> {
        let enrol = Enrol::new(id, producer, vec![coordinator_of(group)], Enrolment::Add);
        enrol.serve(self).await.map(drop)
    }

    /// On return the verdict is durable, and on its way to the transaction's logs.
    pub async fn end_transaction(
        self: &Rc<Self>,
        id: TransactionalId,
        end: End,
    ) -> Result<Producer> {
        let log = transaction_coordinator_of(&id);
        self.on_seat(log, async move |broker, seat: Rc<TransactionSeat>| {
            seat.serve(&broker, &id, |it| it.end(&id, end)).await
        })
        .await
    }

    /// Offsets that take effect if the transaction commits. Returns a result for each, in order.
    pub async fn commit_offsets_in_transaction(
        self: &Rc<Self>,
        id: TransactionalId,
        producer: Producer,
        enrolment: Enrolment,
        group: Name,
        commit: Commit,
    ) -> Vec<Result<()>> {
        let (log, count) = (coordinator_of(&group), commit.offsets.len());
        let enrol = Enrol::new(id, producer, vec![log], enrolment);
        let results = self.on_seat(log, async move |broker, seat: Rc<GroupSeat>| {
            let _space = broker.admit_offsets(&group, &commit)?;
            let enrolled = async {
                enrol.send(&broker).await.map_err(|it| match it.code {
                    ErrorCode::InvalidProducerEpoch
                    | ErrorCode::InvalidProducerIdMapping
                    | ErrorCode::InvalidRequest
                    | ErrorCode::TransactionAbortable => it.code,
                    _ => ErrorCode::CoordinatorLoadInProgress,
                })
            };
            seat.stage(&broker, producer.id, enrolled, &group, commit)
                .await
        });
        results.await.unwrap_or_else(|code| vec![Err(code); count])
    }

    pub async fn describe_transaction(self: &Rc<Self>, id: TransactionalId) -> Result<Status> {
        let log = transaction_coordinator_of(&id);
        let status = self.on_seat(log, async move |broker, seat: Rc<TransactionSeat>| {
            seat.ask(&broker, |it| it.describe(&id)).await
        });
        status.await?.ok_or(ErrorCode::TransactionalIdNotFound)
    }

    /// The transactional ids that this broker coordinates.
    pub async fn list_transactions(self: &Rc<Self>) -> Result<Vec<Status>> {
        let own = self.led_here(TRANSACTION_COORDINATORS)?;
        let list = async |broker: Rc<Self>, seat: Rc<TransactionSeat>| {
            seat.ask(&broker, |it| Vec::from_iter(it.list())).await
        };
        let lists = try_join_all(own.into_iter().map(|id| self.on_seat(id, list))).await;
        Ok(lists.or(Err(UNAVAILABLE))?.concat())
    }

    /// Asks the coordinator, wherever it is, whether `partitions` may take the open transaction's
    /// writes. It answers once the last transaction's markers are durable. `InvalidProducerEpoch`,
    /// `InvalidProducerIdMapping` and `TransactionAbortable` are final.
    pub async fn enrol(
        self: &Rc<Self>,
        id: TransactionalId,
        producer_id: i64,
        epoch: i16,
        partitions: Vec<GroupId>,
        enrolment: Enrolment,
    ) -> Result<(), Refusal> {
        let producer = Producer {
            id: producer_id,
            epoch,
        };
        let enrol = Enrol::new(id, producer, partitions, enrolment);
        enrol.send(self).await.map(drop)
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
    fn new(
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

    async fn send(self, broker: &Rc<Broker>) -> Result<(u64, Authority), Refusal> {
        let log = transaction_coordinator_of(&self.id);
        broker.ask_leader(log, self).await
    }

    async fn serve(self, broker: &Rc<Broker>) -> Result<(u64, Authority)> {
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
        let transaction = Transaction {
            producer_id: verdict.producer.id,
            serial: verdict.serial,
        };
        let conclude = async move |broker: Rc<Broker>, seat: Rc<GroupSeat>| {
            seat.conclude(&broker, transaction, verdict.is_commit, authority)
                .await
        };
        let results = join_all(logs.iter().map(|&log| broker.on_seat(log, conclude))).await;
        let failed = logs.into_iter().zip(results).filter(|it| it.1.is_err());
        Ok(failed.map(|it| it.0).collect())
    }
}

impl Appoints<Coordinator> for Rc<Broker> {
    fn take_over(&self, store: Store, now: Now) -> Coordinator {
        let memory_bytes = self.options().shard_memory_bytes * self.shard_count();
        let share_bytes = memory_bytes / MEMORY_DIVISOR / COORDINATOR_COUNT as usize;
        Coordinator::new(store, share_bytes.max(STATE_BYTES_MIN), now)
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
