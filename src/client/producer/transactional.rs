//! A producer whose records, and its consumer's offsets, are committed or aborted as one.
//!
//! It speaks Kafka 4's protocol (KIP-890): a partition joins the transaction with its first batch,
//! and each transaction has an epoch of its own, which fences whatever is left of the one before.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    ApiVersionsRequest, EndTxnRequest, InitProducerIdRequest, TxnOffsetCommitRequest,
};

use super::queue::Identity;
use super::{Producer, ProducerOptions, Shared, TopicWriter};
use crate::client::coordinator::Coordinator;
use crate::client::error::explain;
use crate::client::group::Credentials;
use crate::client::kafka::{millis, topic_name};
use crate::client::route::by_topic;
use crate::client::{
    Client, Error, GroupConsumer, Offset, PERIODS, Protocol, Result, TopicPartition, lock, require,
};
use crate::error::ErrorCode;

/// The last versions of EndTxn and TxnOffsetCommit that this speaks, and the first of KIP-890.
const VERSION: i16 = 5;

/// Sends only between [`begin`](Self::begin) and the transaction's end.
///
/// After any error, [`abort`](Self::abort) and begin again; if that fails with `ProducerFenced`,
/// another producer has taken the id. The exception is a commit that ends in
/// [`Error::OutcomeUnknown`], which can be tried again. A transaction that is left open is aborted
/// at its timeout, or when the next producer with this id starts.
pub struct TransactionalProducer {
    producer: Producer,
    coordinator: Coordinator,
    /// That of the last group whose offsets were sent.
    group: Option<Coordinator>,
    timeout: Duration,
    identity: Identity,
    phase: Phase,
    has_offsets: bool,
}

enum Phase {
    Idle,
    Open,
    /// It has lost records or offsets, so it must not commit.
    Failed(Error),
    /// A commit has been asked for, and may have been made.
    InDoubt,
}

impl Client {
    /// Fences any other producer with this `id`, and aborts the transaction that it left open.
    /// The broker aborts a transaction that lasts longer than `timeout`.
    pub async fn transactional_producer(
        &self,
        id: &str,
        timeout: Duration,
        options: ProducerOptions,
    ) -> Result<TransactionalProducer> {
        options.validate()?;
        require(
            options.idempotent,
            "transactions need an idempotent producer",
        )?;
        require(
            (1..=i16::MAX as usize).contains(&id.len()),
            "a transactional id must have 1 to 32,767 bytes",
        )?;
        require(
            PERIODS.contains(&timeout),
            "a transaction's timeout must be between a millisecond and a day",
        )?;
        self.require_epoch_per_transaction().await?;
        let coordinator = Coordinator::of_transactions(self, id);
        let identity = initialize(self, &coordinator, timeout, None).await?;
        Ok(TransactionalProducer {
            producer: self.start_producer(options, Some(identity), Some(id.into())),
            coordinator,
            group: None,
            timeout,
            identity,
            phase: Phase::Idle,
            has_offsets: false,
        })
    }

    async fn require_epoch_per_transaction(&self) -> Result<()> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("leat".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let response = self.retry(|| self.ask_any(&request, 3)).await?;
        let mut features = response.finalized_features.iter();
        if features.any(|it| it.name.as_str() == "transaction.version" && it.max_version_level >= 2)
        {
            return Ok(());
        }
        let cause = "the cluster lacks transaction.version 2, which this client's transactions \
                     need: upgrade it (to Kafka 4.0 or later), and then that feature";
        Err(Error::refused(ErrorCode::UnsupportedVersion, cause.into()))
    }
}

/// Gets a new epoch. Naming the `current` one fails if another producer has taken the id.
async fn initialize(
    client: &Client,
    coordinator: &Coordinator,
    timeout: Duration,
    current: Option<Identity>,
) -> Result<Identity> {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(Some(coordinator.key.clone().into()))
        .with_transaction_timeout_ms(millis(timeout))
        .with_producer_id(current.map_or(-1, |it| it.producer_id).into())
        .with_producer_epoch(current.map_or(-1, |it| it.epoch));
    let attempt = || {
        coordinator.ask(&request, 5, Duration::ZERO, |response| {
            check(response.error_code, coordinator)?;
            Ok(Identity::transactional(
                response.producer_id.0,
                response.producer_epoch,
            ))
        })
    };
    client.retry(attempt).await
}

fn check(code: i16, coordinator: &Coordinator) -> Result<()> {
    explain(code, None, coordinator).map_err(|error| match error.code() {
        Some(code @ ErrorCode::ProducerFenced) => Error::refused(
            code,
            format!("the transaction has timed out, or another producer has taken {coordinator}"),
        ),
        Some(code @ ErrorCode::InvalidTransactionTimeout) => Error::refused(
            code,
            "the broker does not allow so long a timeout for a transaction: shorten it".into(),
        ),
        _ => error,
    })
}

impl TransactionalProducer {
    /// As [`Producer::topic`]. The writer lasts from one transaction to the next.
    pub async fn topic(&self, name: &str) -> Result<TopicWriter> {
        self.producer.topic(name).await
    }

    pub fn begin(&mut self) -> Result<()> {
        require(
            matches!(self.phase, Phase::Idle),
            "the last transaction has not ended: commit or abort it",
        )?;
        lock(&self.shared().buffer).begin_transaction(self.identity);
        (self.phase, self.has_offsets) = (Phase::Open, false);
        Ok(())
    }

    /// Has the transaction commit everything that `consumer` has received. This fails if its group
    /// has rebalanced meanwhile. After an abort, [`rewind`](GroupConsumer::rewind) the consumer.
    pub async fn send_offsets(&mut self, consumer: &mut GroupConsumer) -> Result<()> {
        self.require_open()?;
        let received = consumer.take_received();
        let (member, offsets) =
            received.inspect_err(|it| self.phase = Phase::Failed(it.clone()))?;
        self.send_offsets_as(consumer.group(), member, &offsets)
            .await
    }

    /// Has the transaction commit offsets for a group that has no members.
    pub async fn send_group_offsets(
        &mut self,
        group: &str,
        offsets: &BTreeMap<TopicPartition, Offset>,
    ) -> Result<()> {
        self.require_open()?;
        let outsider = Credentials {
            epoch: -1,
            ..Credentials::default()
        };
        self.send_offsets_as(group, outsider, offsets).await
    }

    /// Waits for the records to be written, and then for the commit to be durable. Readers see it
    /// a moment later. If it is cancelled, call it again.
    pub async fn commit(&mut self) -> Result<()> {
        let was_in_doubt = matches!(self.phase, Phase::InDoubt);
        if !was_in_doubt {
            self.require_open()?;
            let written = self.finish_sending().await;
            written.inspect_err(|error| self.phase = Phase::Failed(error.clone()))?;
        }
        self.phase = Phase::InDoubt;
        let is_in_doubt = AtomicBool::new(was_in_doubt);
        let Err(error) = self.end(true, &is_in_doubt).await else {
            return Ok(());
        };
        let error = match is_in_doubt.into_inner() {
            true => Error::OutcomeUnknown(Box::new(error)),
            false => error,
        };
        if !matches!(&error, Error::OutcomeUnknown(cause) if matches!(**cause, Error::TimedOut { .. }))
        {
            self.phase = Phase::Failed(error.clone());
        }
        Err(error)
    }

    /// Waits for the records that are on their way, and then for the abort to be durable.
    pub async fn abort(&mut self) -> Result<()> {
        use ErrorCode::*;
        match self.phase {
            Phase::Idle => return Ok(()),
            Phase::Open => self.phase = Phase::Failed(Error::Invalid("it is being aborted".into())),
            Phase::Failed(_) => {}
            Phase::InDoubt => require(false, "the commit may have been made: try it again")?,
        }
        let _ = self.finish_sending().await;
        let ended = self.end(false, &AtomicBool::new(false)).await;
        match ended.as_ref().map_err(Error::code) {
            // The broker has aborted it, or forgotten the id. It knows whether we may go on.
            // A fenced producer does not ask: Kafka would abort its successor's transaction.
            Err(Some(InvalidProducerEpoch | InvalidTxnState | InvalidProducerIdMapping)) => {
                let (client, current) = (&self.shared().client, Some(self.identity));
                self.identity =
                    initialize(client, &self.coordinator, self.timeout, current).await?;
                self.phase = Phase::Idle;
                Ok(())
            }
            _ => ended,
        }
    }

    fn shared(&self) -> &Shared {
        &self.producer.0.0
    }

    fn require_open(&self) -> Result<()> {
        Err(Error::Invalid(match &self.phase {
            Phase::Open => return Ok(()),
            Phase::Idle => "no transaction has begun".into(),
            Phase::Failed(cause) => format!("the transaction must be aborted: {cause}"),
            Phase::InDoubt => "the transaction is being committed".into(),
        }))
    }

    /// Refuses further records, and gives the first failure among the transaction's.
    async fn finish_sending(&self) -> Result<()> {
        lock(&self.shared().buffer).seal_transaction();
        self.producer.flush().await
    }

    /// Sets `is_in_doubt` if an attempt may have taken effect without our hearing of it.
    async fn end(&mut self, is_commit: bool, is_in_doubt: &AtomicBool) -> Result<()> {
        if self.has_offsets || lock(&self.shared().buffer).has_transaction_records() {
            let (
                coordinator,
                Identity {
                    producer_id, epoch, ..
                },
            ) = (&self.coordinator, self.identity);
            let request = EndTxnRequest::default()
                .with_transactional_id(coordinator.key.clone().into())
                .with_producer_id(producer_id.into())
                .with_producer_epoch(epoch)
                .with_committed(is_commit);
            let attempt = || async {
                let ended = coordinator.ask(&request, VERSION, Duration::ZERO, |response| {
                    check(response.error_code, coordinator)?;
                    Ok(Identity::transactional(
                        response.producer_id.0,
                        response.producer_epoch,
                    ))
                });
                let is_unclear = |error: &Error| {
                    error.is_transient()
                        || matches!(error.code(), None | Some(ErrorCode::UnknownServerError))
                };
                ended
                    .await
                    .inspect_err(|error| _ = is_in_doubt.fetch_or(is_unclear(error), Relaxed))
            };
            self.identity = self.shared().client.retry(attempt).await?;
        }
        self.phase = Phase::Idle;
        Ok(())
    }

    async fn send_offsets_as(
        &mut self,
        group: &str,
        member: Credentials,
        offsets: &BTreeMap<TopicPartition, Offset>,
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let topics = by_topic(offsets.keys())
            .into_iter()
            .map(|(topic, indexes)| {
                let partitions = indexes.into_iter().map(|index| {
                    TxnOffsetCommitRequestPartition::default()
                        .with_partition_index(index)
                        .with_committed_offset(
                            offsets[&TopicPartition::new(topic.clone(), index)].0,
                        )
                });
                TxnOffsetCommitRequestTopic::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic_name(&topic))
            });
        let client = &self.producer.0.0.client;
        self.group.take_if(|known| known.key.as_str() != group);
        let group = &*(self.group)
            .get_or_insert_with(|| Coordinator::of_group(client, group, Protocol::Kafka));
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.coordinator.key.clone().into())
            .with_group_id(group.key.clone().into())
            .with_producer_id(self.identity.producer_id.into())
            .with_producer_epoch(self.identity.epoch)
            .with_generation_id_or_member_epoch(member.epoch)
            .with_member_id(member.id)
            .with_topics(topics.collect());
        let attempt = || {
            group.ask(&request, VERSION, Duration::ZERO, |response| {
                let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
                answers.try_for_each(|answer| explain(answer.error_code, None, group))
            })
        };
        let cancelled = Error::Invalid("sending its offsets was cancelled".into());
        (self.has_offsets, self.phase) = (true, Phase::Failed(cancelled));
        let sent = client.retry(attempt).await;
        self.phase = sent.clone().map_or_else(Phase::Failed, |()| Phase::Open);
        sent
    }
}
