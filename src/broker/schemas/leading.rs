//! The registry's log, and what its leader does for the other brokers.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{LEADER_PATIENCE, SchemaCache, Schemas};
use crate::broker::Broker;
use crate::broker::errand::Errand;
use crate::broker::replicas::AnyReplica;
use crate::cluster::SCHEMA_GROUP;
use crate::error::{ErrorCode, Refusal};
use crate::partition::{Partition, Portion};
use crate::record::Offset;
use crate::schema::{self, Change, Outcome, Piece};
use crate::storage::{Compaction, Log, Rolling, StorageError};

const PIECE_BYTES: usize = 256 << 10;
/// The registry may take this fraction of the memory budget.
const MEMORY_DIVISOR: usize = 8;
const DAY_MS: i64 = 24 * 3600 * 1000;

const ROLLING: Rolling = Rolling {
    bytes: 8 << 20,
    age_ms: DAY_MS,
};

const COMPACTION: Compaction = Compaction {
    dirty_ratio_min: 0.5,
    lag_min_ms: 0,
    lag_max_ms: 7 * DAY_MS,
    tombstone_life_ms: DAY_MS,
    expires_by_age: false,
};

/// Asks where the log ends.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::broker) struct AskEnd {
    /// Whether the leader must prove that it has not been replaced.
    pub confirms: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::broker) struct AskPiece {
    pub from: Offset,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::broker) struct Write(pub Change);

impl Errand for AskEnd {
    type Output = Offset;

    async fn run(self, broker: Rc<Broker>) -> Result<Offset, Refusal> {
        let answer = async move |broker: Rc<Broker>| {
            let log = broker.schemas.led_log()?;
            if self.confirms {
                confirm_lead(&log).await?;
            }
            Ok(log.high_watermark())
        };
        broker.on_shard(broker.shard_of(SCHEMA_GROUP), answer).await
    }
}

impl Errand for AskPiece {
    type Output = Piece;

    async fn run(self, broker: Rc<Broker>) -> Result<Piece, Refusal> {
        let answer = async move |broker: Rc<Broker>| {
            let log = broker.schemas.led_log()?;
            if self.from >= log.high_watermark() {
                return Err(replaced());
            }
            let read = log.read(self.from, Portion::up_to(PIECE_BYTES)).await?;
            Ok(Piece {
                from: self.from,
                batches: read.batches.concat().into(),
                next: read.next_offset,
                is_last: read.next_offset >= read.high_watermark,
                purged_below: log.replica.log.coverage().purged_below,
            })
        };
        broker.on_shard(broker.shard_of(SCHEMA_GROUP), answer).await
    }
}

impl Errand for Write {
    type Output = Result<Outcome, schema::Error>;

    async fn run(self, broker: Rc<Broker>) -> Result<Self::Output, Refusal> {
        let write = async move |broker: Rc<Broker>| broker.write_schemas(self.0).await;
        broker.on_shard(broker.shard_of(SCHEMA_GROUP), write).await
    }
}

impl Broker {
    pub(in crate::broker) fn open_schema_log(
        &self,
        log: Rc<Log>,
    ) -> Result<AnyReplica, StorageError> {
        log.rolling.set(ROLLING);
        let log = Partition::open(&self.host, log)?;
        let replica = log.replica.clone();
        self.schemas.log.replace(Some(Rc::new(log)));
        Ok(replica)
    }

    /// A change is stored only if it was decided against the whole log: in the same term, and with
    /// nothing in flight. That is what keeps ids unique.
    async fn write_schemas(
        self: &Rc<Self>,
        change: Change,
    ) -> Result<Result<Outcome, schema::Error>, Refusal> {
        let turn = self
            .clock()
            .timeout(LEADER_PATIENCE, self.schemas.turn.lock());
        let busy = || Refusal::new(ErrorCode::NotLeaderOrFollower, "its leader is too busy");
        let turn = turn.await.ok_or_else(busy)?;
        let log = self.schemas.led_log()?;
        let term = log.replica.check_leading()?;
        let settled = log.replica.committed(log.replica.ticket()).await;
        settled.map_err(|_| replaced())?;
        let end = self.replay_schemas(log.high_watermark(), &turn).await?;

        let memory_bytes = self.budget_bytes();
        let now_ms = self.now_ms();
        let decide = move |cache: &SchemaCache| {
            let decision = (cache.view().registry).decide(&change, memory_bytes / MEMORY_DIVISOR);
            match decision {
                Ok((edits, outcome)) if edits.is_empty() => (None, Ok(outcome)),
                Ok((edits, outcome)) => (Some(schema::batch_of(&edits, now_ms)), Ok(outcome)),
                Err(refusal) => (None, Err(refusal)),
            }
        };
        let (batch, outcome) = self.schemas.worker.run(decide).await;
        if log.replica.check_leading()? != term || log.high_watermark() != end {
            return Err(replaced());
        }
        let Some(batch) = batch else {
            drop(turn);
            return confirm_lead(&log).await.map(|()| outcome);
        };
        let _space = self.admit_write(batch.len())?;
        log.outcome(log.append(batch)?).await?;
        // The change stands even if this fails. It lets this broker serve it without a leader.
        let _ = self.replay_schemas(log.high_watermark(), &turn).await;
        Ok(outcome)
    }
}

impl Schemas {
    /// This shard's replica, and how it is compacted.
    pub fn to_compact(&self) -> Option<(Rc<Partition>, Compaction)> {
        let log = self.log.borrow().clone()?;
        (log.replica.log.check_open().is_ok()).then_some((log, COMPACTION))
    }

    /// Lets go of a replica whose log has been deleted.
    pub fn release(&self) {
        if let Some(log) = self.log.take() {
            log.dismiss_waiters();
        }
    }

    fn led_log(&self) -> Result<Rc<Partition>, Refusal> {
        let log = self.log.borrow().clone().ok_or_else(replaced)?;
        log.replica.check_leading()?;
        Ok(log)
    }
}

async fn confirm_lead(log: &Partition) -> Result<(), Refusal> {
    log.replica.confirm_lead().await.map_err(|_| replaced())
}

/// Says that nothing was stored, and that another broker is to be asked.
fn replaced() -> Refusal {
    Refusal::new(ErrorCode::NotLeaderOrFollower, "its log has no leader")
}
