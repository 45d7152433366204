//! Transactions: each request goes to the shard of its transactional id's coordinator.

use std::rc::Rc;

use futures::future::try_join_all;

use super::coordinator::{GroupSeat, coordinator_of};
use super::seat::{UNAVAILABLE, log_of};
use super::transaction_errands::Enrol;
use super::transaction_seat::TransactionSeat;
use super::{Broker, Caller, Operation, Resource, Target, may};
use crate::cluster::{Registration, TRANSACTION_COORDINATORS};
use crate::error::{ErrorCode, Refusal};
use crate::groups::{Commit, Name};
use crate::storage::GroupId;
use crate::transactions::{Coordinator, End, Enrolment, Producer, Status, TransactionalId};

type Result<T, E = ErrorCode> = std::result::Result<T, E>;

/// More than an id's first record takes in the log, apart from the id itself.
const ID_RECORD_BYTES: usize = 128;

pub(super) fn transaction_coordinator_of(id: &str) -> GroupId {
    log_of(id, TRANSACTION_COORDINATORS)
}

impl Broker {
    /// The broker that serves a transactional id.
    pub fn find_transaction_coordinator(
        &self,
        caller: &Caller,
        id: &str,
    ) -> Result<Registration, Refusal> {
        self.authorize(caller, Operation::Describe, Resource::TransactionalId(id))?;
        self.leader_of_seat(transaction_coordinator_of(id))
    }

    /// On return, whatever the id's last holder left open has been aborted everywhere.
    pub async fn init_transactions(
        self: &Rc<Self>,
        caller: &Caller,
        id: TransactionalId,
        timeout_ms: i32,
        current: Option<Producer>,
    ) -> Result<Producer> {
        self.check_transactor(caller, Operation::Write, &id)?;
        let timeout_max_ms = self.options.transaction_timeout_max.as_millis() as i32;
        if !(1..=timeout_max_ms).contains(&timeout_ms) {
            return Err(ErrorCode::InvalidTransactionTimeout);
        }
        let log = transaction_coordinator_of(&id);
        self.on_seat(log, async move |broker, seat: Rc<TransactionSeat>| {
            let space = broker.admit_write(ID_RECORD_BYTES + id.len());
            let _space = space.or(Err(UNAVAILABLE))?;
            let init = |it: &mut Coordinator| it.init(&id, timeout_ms, current);
            let outcome = seat.serve(&broker, &id, init).await;
            if outcome == Err(ErrorCode::PolicyViolation) {
                tracing::warn!(
                    "no memory is left for new transactional ids: reuse ids, or raise --memory"
                );
            }
            outcome
        })
        .await
    }

    /// How producers of the older protocol begin to use partitions: all of them, or none.
    /// Returns a result for each, in order.
    pub async fn add_partitions_to_transaction(
        self: &Rc<Self>,
        caller: &Caller,
        id: TransactionalId,
        producer: Producer,
        enrolment: Enrolment,
        partitions: Vec<Result<Target<may::Write>>>,
    ) -> Vec<Result<()>> {
        if let Err(code) = self.check_transactor(caller, Operation::Write, &id) {
            return vec![Err(code); partitions.len()];
        }
        let result = match partitions.iter().map(|it| it.map(|it| it.group)).collect() {
            Ok(logs) => Enrol::new(id, producer, logs, enrolment)
                .serve(self)
                .await
                .map(drop),
            Err(_) => Err(ErrorCode::OperationNotAttempted),
        };
        partitions.iter().map(|it| it.and(result)).collect()
    }

    /// How producers of the older protocol begin to commit a group's offsets.
    pub async fn add_group_to_transaction(
        self: &Rc<Self>,
        caller: &Caller,
        id: TransactionalId,
        producer: Producer,
        group: &str,
    ) -> Result<()> {
        self.check_transactor(caller, Operation::Write, &id)?;
        self.authorize(caller, Operation::Read, Resource::Group(group))
            .map_err(|it| it.code)?;
        let enrol = Enrol::new(id, producer, vec![coordinator_of(group)], Enrolment::Add);
        enrol.serve(self).await.map(drop)
    }

    /// On return the verdict is durable, and on its way to the transaction's logs.
    pub async fn end_transaction(
        self: &Rc<Self>,
        caller: &Caller,
        id: TransactionalId,
        end: End,
    ) -> Result<Producer> {
        self.check_transactor(caller, Operation::Write, &id)?;
        let log = transaction_coordinator_of(&id);
        self.on_seat(log, async move |broker, seat: Rc<TransactionSeat>| {
            seat.serve(&broker, &id, |it| it.end(&id, end)).await
        })
        .await
    }

    /// Offsets that take effect if the transaction commits. Returns a result for each, in order.
    pub async fn commit_offsets_in_transaction(
        self: &Rc<Self>,
        caller: &Caller,
        id: TransactionalId,
        producer: Producer,
        enrolment: Enrolment,
        group: Name,
        commit: Commit,
    ) -> Vec<Result<()>> {
        if let Err(code) = self.check_transactor(caller, Operation::Write, &id) {
            return vec![Err(code); commit.offsets.len()];
        }
        let stage = async |broker: &Rc<Self>, group: Name, commit: Commit| {
            let (log, count) = (coordinator_of(&group), commit.offsets.len());
            let enrol = Enrol::new(id, producer, vec![log], enrolment);
            let results = broker.on_seat(log, async move |broker, seat: Rc<GroupSeat>| {
                let _space = broker.admit_offsets(&group, &commit)?;
                let enrolled = async { enrol.send(&broker).await.map_err(as_groups_error) };
                seat.stage(&broker, (producer.id, enrolment), enrolled, &group, commit)
                    .await
            });
            results.await.unwrap_or_else(|code| vec![Err(code); count])
        };
        self.commit_readable(caller, group, commit, stage).await
    }

    /// Of the transaction's logs, gives the partitions that the caller may know of.
    pub async fn describe_transaction(
        self: &Rc<Self>,
        caller: &Caller,
        id: TransactionalId,
    ) -> Result<Status> {
        self.check_transactor(caller, Operation::Describe, &id)?;
        let log = transaction_coordinator_of(&id);
        let status = self.on_seat(log, async move |broker, seat: Rc<TransactionSeat>| {
            seat.ask(&broker, |it| it.describe(&id)).await
        });
        let mut status = status.await?.ok_or(ErrorCode::TransactionalIdNotFound)?;
        let access = self.access(caller);
        status
            .logs
            .retain(|&it| access.partition::<may::Describe>(it).is_ok());
        Ok(status)
    }

    /// The transactional ids that this broker coordinates, and that the caller may know of.
    pub async fn list_transactions(self: &Rc<Self>, caller: &Caller) -> Result<Vec<Status>> {
        let own = self.led_here(TRANSACTION_COORDINATORS)?;
        let list = async |broker: Rc<Self>, seat: Rc<TransactionSeat>| {
            seat.ask(&broker, |it| Vec::from_iter(it.list())).await
        };
        let lists = try_join_all(own.into_iter().map(|id| self.on_seat(id, list))).await;
        let (mut statuses, access) = (lists.or(Err(UNAVAILABLE))?.concat(), self.access(caller));
        statuses.retain(|it| access.allows(Operation::Describe, Resource::TransactionalId(&it.id)));
        Ok(statuses)
    }

    fn check_transactor(&self, caller: &Caller, operation: Operation, id: &str) -> Result<()> {
        let verdict = self.authorize(caller, operation, Resource::TransactionalId(id));
        verdict.map_err(|refusal| refusal.code)
    }
}

/// Trouble at the transaction's coordinator must not send a client looking for the group's.
fn as_groups_error(refusal: Refusal) -> ErrorCode {
    match refusal.code {
        ErrorCode::InvalidProducerEpoch
        | ErrorCode::InvalidProducerIdMapping
        | ErrorCode::InvalidRequest
        | ErrorCode::TransactionAbortable => refusal.code,
        _ => ErrorCode::CoordinatorLoadInProgress,
    }
}
