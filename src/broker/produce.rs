//! Producing: batches are checked where they arrive, and appended where their partitions live.

use std::rc::Rc;

use bytes::Bytes;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{Broker, Permitted, may};
use crate::cluster::Topic;
use crate::error::{ErrorCode, Refusal};
use crate::partition::Partition;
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
}

/// One request's batches. Each call of `add` or `refuse` takes the next place in the results.
pub struct Produce<'a> {
    broker: &'a Rc<Broker>,
    acks: Acks,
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
            inflate_bytes_left,
            batches: Vec::with_capacity(batch_count),
            named: (batch_count > 1).then(FxHashSet::default),
        }
    }

    /// Proposes the batches before returning. The future waits for their commit.
    fn append(
        self: Rc<Self>,
        batches: Vec<Result<Checked, Refusal>>,
    ) -> impl Future<Output = Vec<Result<Appended, Refusal>>> {
        let space = self.admit_write(
            batches
                .iter()
                .flatten()
                .map(|checked| checked.batch.len())
                .sum(),
        );
        let propose = |checked: Result<Checked, Refusal>| {
            let Checked {
                group,
                batch,
                append_time_ms,
                in_sync_min,
            } = checked?;
            let partition = self.partition(group)?;
            partition.admit(&batch, |is_newcomer| {
                check_in_sync(&partition, in_sync_min)?;
                space.as_ref().map_err(Refusal::clone)?;
                self.memory.admit_producers(is_newcomer.into())
            })?;
            let proposal = partition.append(batch)?;
            Ok::<_, Refusal>((partition, proposal, append_time_ms))
        };
        let proposals: SmallVec<[_; 1]> = batches.into_iter().map(propose).collect();
        async move {
            let mut results = Vec::with_capacity(proposals.len());
            for proposal in proposals {
                results.push(match proposal {
                    Ok((partition, proposal, append_time_ms)) => {
                        let committed = partition.outcome(proposal).await;
                        committed.map(|base_offset| Appended {
                            base_offset,
                            append_time_ms,
                            log_start: partition.log_start(),
                        })
                    }
                    Err(refusal) => Err(refusal),
                });
            }
            drop(space);
            results
        }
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
        self.broker.scatter(self.batches, group, Broker::append)
    }

    fn check(&mut self, topic: &Topic, partition: i32, batch: Bytes) -> Result<Checked, Refusal> {
        let group = topic.group(partition)?;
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
        if Header::parse(&batch).is_some_and(Header::is_transactional) {
            return Err(Refusal::new(
                ErrorCode::InvalidTxnState,
                "this broker has no transactions",
            ));
        }
        Ok(Checked {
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
fn check_in_sync(partition: &Partition, wanted: usize) -> Result<(), Refusal> {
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
