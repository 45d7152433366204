//! Producing: batches are checked where they arrive, and appended where their partitions live.

use std::rc::Rc;

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::oneshot;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::enrolment::{Holder, Transaction};
use super::{Access, Broker, Enrolment, Operation, Permitted, Resource, may};
use crate::cluster::Topic;
use crate::error::{ErrorCode, Refusal};
use crate::partition::{Partition, Proposal};
use crate::record::{self, Header, INFLATED_BYTES_MAX, Offset};
use crate::runtime::Charge;
use crate::storage::GroupId;

/// A request may decompress to this much, plus a multiple of its size. That bounds the work that
/// few bytes can cause.
const INFLATED_BYTES_FREE: usize = 16 << 20;
const INFLATION_MAX: usize = 256;

/// Either way, a batch is on a majority's disks before it is acknowledged or read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    /// Also refuses the batch if fewer than `min.insync.replicas` are in sync.
    All,
}

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub base_offset: Offset,
    pub append_time_ms: Option<i64>,
    pub log_start: Offset,
}

struct Checked {
    group: GroupId,
    batch: Bytes,
    append_time_ms: Option<i64>,
    in_sync_min: usize,
    is_transactional: bool,
    /// Its producer has a new epoch for each transaction, so cannot be ahead of the partition.
    starts_at_zero: bool,
}

impl Checked {
    fn header(&self) -> Header<'_> {
        Header::parse(&self.batch).expect("a checked batch")
    }
}

enum Started {
    Proposed(Proposal),
    Held(oneshot::Receiver<Result<Proposal, Refusal>>),
}

/// One request's batches. Each call of `add` or `refuse` takes the next place in the results.
pub struct Produce<'a> {
    broker: &'a Rc<Broker>,
    acks: Acks,
    /// An error if the request names one that its caller may not write in.
    transaction: Option<Result<Transaction, Refusal>>,
    inflate_bytes_left: usize,
    batches: Vec<Result<Checked, Refusal>>,
    /// The partitions so far, unless there is only one batch. A batch costs far more in memory
    /// than on the wire, so a partition may have only one.
    named: Option<FxHashSet<GroupId>>,
}

impl Broker {
    pub fn produce(
        self: &Rc<Self>,
        acks: Acks,
        batch_count: usize,
        request_bytes: usize,
    ) -> Produce<'_> {
        let inflate_bytes_left =
            (INFLATED_BYTES_FREE + INFLATION_MAX * request_bytes).min(INFLATED_BYTES_MAX);
        Produce {
            broker: self,
            acks,
            transaction: None,
            inflate_bytes_left,
            batches: Vec::with_capacity(batch_count),
            named: (batch_count > 1).then(FxHashSet::default),
        }
    }

    /// Proposes the batches before returning. The future waits for their commit.
    fn append(
        self: Rc<Self>,
        batches: Vec<Result<Checked, Refusal>>,
        transaction: Option<Transaction>,
    ) -> impl Future<Output = Vec<Result<Appended, Refusal>>> {
        let space = self.admit_write(
            batches
                .iter()
                .flatten()
                .map(|checked| checked.batch.len())
                .sum(),
        );
        let has_space = || space.as_ref().map(drop).map_err(Refusal::clone);
        self.warm(batches.iter().flatten().map(|checked| checked.group));
        let mut holders = Vec::new();
        let start = |checked: Result<Checked, Refusal>| {
            let checked = checked?;
            let (partition, append_time_ms) =
                (self.partition(checked.group)?, checked.append_time_ms);
            let started = match checked.is_transactional
                && partition.needs_enrolment(checked.header())
            {
                true => Started::Held(self.defer(&partition, checked, has_space(), &mut holders)),
                false => Started::Proposed(self.propose(&partition, checked, has_space())?),
            };
            Ok::<_, Refusal>((partition, started, append_time_ms))
        };
        let started: SmallVec<[_; 1]> = batches.into_iter().map(start).collect();
        if let Some(transaction) = transaction {
            self.enrol_holders(&transaction, holders);
        }
        async move {
            let mut results = Vec::with_capacity(started.len());
            for started in started {
                let appended = async {
                    let (partition, started, append_time_ms) = started?;
                    let proposal = match started {
                        Started::Proposed(proposal) => proposal,
                        Started::Held(proposal) => proposal.await.expect("a gate is released")?,
                    };
                    Ok(Appended {
                        base_offset: partition.outcome(proposal).await?,
                        append_time_ms,
                        log_start: partition.log_start(),
                    })
                };
                results.push(appended.await);
            }
            drop(space);
            results
        }
    }

    /// Proposes a batch once its transaction's coordinator has answered. If nobody has asked yet,
    /// the partition joins the `holders`.
    fn defer(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        checked: Checked,
        has_space: Result<(), Refusal>,
        holders: &mut Vec<Holder>,
    ) -> oneshot::Receiver<Result<Proposal, Refusal>> {
        let (id, epoch) = (
            checked.header().producer_id(),
            checked.header().producer_epoch(),
        );
        let (broker, holder, (sender, proposal)) =
            (self.clone(), partition.clone(), oneshot::channel());
        let resume = move |verdict: Result<(), Refusal>| {
            let _ = sender.send(broker.propose(&holder, checked, verdict.and(has_space)));
        };
        if partition.hold(id, epoch, resume) {
            holders.push(((id, epoch), partition.clone()));
        }
        proposal
    }

    /// Even a batch that has no `clearance` is shown to the partition, which keeps the producer's
    /// later batches from overtaking it.
    fn propose(
        &self,
        partition: &Partition,
        checked: Checked,
        clearance: Result<(), Refusal>,
    ) -> Result<Proposal, Refusal> {
        partition.admit(&checked.batch, |is_newcomer| {
            check_in_sync(partition, checked.in_sync_min)?;
            clearance?;
            if is_newcomer && checked.starts_at_zero && checked.header().base_sequence() != 0 {
                let cause = "a transaction's first batch in a partition must have sequence 0";
                return Err(Refusal::new(ErrorCode::OutOfOrderSequenceNumber, cause));
            }
            self.memory.admit_producers(is_newcomer.into())
        })?;
        partition.append(checked.batch)
    }

    /// Reserves disk space for a write. Hold the charge until the write is committed.
    pub(super) fn admit_write(&self, bytes: usize) -> Result<Charge, Refusal> {
        if self.stopping.get() {
            return Err(Refusal::new(
                ErrorCode::NotLeaderOrFollower,
                "the broker is stopping",
            ));
        }
        let full = || Refusal::new(ErrorCode::KafkaStorageError, "the broker's disk is full");
        self.store().reserve_space(bytes).ok_or_else(full)
    }
}

impl Produce<'_> {
    /// Lets the request have transactional batches. Call it before adding any.
    pub fn in_transaction(&mut self, access: &Access, id: &str, enrolment: Enrolment) {
        let allowed = access.require(Operation::Write, Resource::TransactionalId(id));
        self.transaction = Some(allowed.map(|()| Transaction {
            id: id.into(),
            enrolment,
        }));
    }

    pub fn add(&mut self, topic: Permitted<may::Write>, partition: i32, batch: Bytes) {
        let checked = self.check(&topic, partition, batch);
        self.batches.push(checked);
    }

    pub fn refuse(&mut self, refusal: Refusal) {
        self.batches.push(Err(refusal));
    }

    /// The batches are on their way, behind those submitted earlier, when this returns.
    pub fn submit(self) -> impl Future<Output = Vec<Result<Appended, Refusal>>> + use<> {
        fn group(checked: &Result<Checked, Refusal>) -> Option<GroupId> {
            Some(checked.as_ref().ok()?.group)
        }
        let transaction = self.transaction.and_then(Result::ok);
        let append = move |broker: Rc<Broker>, batches| broker.append(batches, transaction);
        let (broker, began) = (self.broker.clone(), self.broker.clock().now());
        let results = self.broker.scatter(self.batches, group, append);
        results.inspect(move |results| broker.count_produce(began, results))
    }

    fn check(&mut self, topic: &Topic, partition: i32, batch: Bytes) -> Result<Checked, Refusal> {
        let group = topic.group(partition)?;
        topic.check_writable()?;
        if self
            .named
            .as_mut()
            .is_some_and(|named| !named.insert(group))
        {
            return Err(Refusal::new(
                ErrorCode::InvalidRequest,
                "the partition is named twice",
            ));
        }
        let rules = topic.settings.rules(self.broker.now_ms());
        let batch = record::check(batch, &rules, &mut self.inflate_bytes_left)?;
        let enrolment = match &self.transaction {
            _ if !Header::parse(&batch).is_some_and(Header::is_transactional) => None,
            Some(named) => Some(named.as_ref().map_err(Refusal::clone)?.enrolment),
            None => {
                let cause = "the batch is transactional, and the request has no transactional id";
                return Err(Refusal::new(
                    ErrorCode::TransactionalIdAuthorizationFailed,
                    cause,
                ));
            }
        };
        Ok(Checked {
            is_transactional: enrolment.is_some(),
            starts_at_zero: enrolment == Some(Enrolment::Add),
            group,
            batch,
            append_time_ms: rules.append_time_ms,
            in_sync_min: match self.acks {
                Acks::Leader => 1,
                Acks::All => topic.settings.min_insync_replicas,
            },
        })
    }
}

/// As in Kafka, no more replicas are asked for than the partition has.
pub(super) fn check_in_sync(partition: &Partition, wanted: usize) -> Result<(), Refusal> {
    let replica = &partition.replica;
    replica.check_leading()?;
    if wanted <= 1 {
        return Ok(());
    }
    let (in_sync, needed) = (replica.in_sync_count(), wanted.min(replica.voter_count()));
    if in_sync < needed {
        let cause =
            format!("{in_sync} replicas are in sync, and min.insync.replicas needs {needed}");
        return Err(Refusal::new(ErrorCode::NotEnoughReplicas, cause));
    }
    Ok(())
}
