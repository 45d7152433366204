//! A partition that is a mirror's copy: it takes batches at the offsets that they had elsewhere.
//!
//! Gaps are covered by placeholders, so the log below knows of none. Who may write is part of the
//! replicated state, so no change of leader lets a mirror's records mix with a producer's.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::state::Command;
use super::{Partition, Portion};
use crate::error::{ErrorCode, Refusal};
use crate::record::{self, HEADER_BYTES, Header, Offset};
use crate::replication::Ticket;
use crate::storage::Payload;

/// Who may write. It only ever moves down this list, whose order is the disk format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Producers, or a mirror if none has yet.
    #[default]
    Own,
    Copy,
    /// Producers.
    Promoted,
}

/// How far a copy has got.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tip {
    pub offsets: Range<Offset>,
    /// Of the batch that it ends with, unless that has lost its records.
    pub last_header: Option<Vec<u8>>,
}

pub fn promoted() -> Refusal {
    let cause = "the copy has been closed to mirrors by `leat mirror promote`";
    Refusal::new(ErrorCode::ProducerFenced, cause)
}

pub(super) fn mirrors_only() -> Refusal {
    let cause = "the partition is a mirror's copy, until `leat mirror promote`";
    Refusal::new(ErrorCode::PolicyViolation, cause)
}

impl Partition {
    /// Keeps the partition for a mirror, and says where that is to go on.
    pub async fn tip(&self) -> Result<Tip, Refusal> {
        if self.claim()? > self.high_watermark() {
            self.replica.committed(self.replica.ticket()).await?;
        }
        let offsets = self.log_start()..self.high_watermark();
        let mut last_header = None;
        if !offsets.is_empty() {
            let fetched = self.read(offsets.end + -1, Portion::up_to(0)).await?;
            let last = fetched.batches.first().filter(|batch| {
                Header::parse(batch).is_some_and(|header| header.record_count() > 0)
            });
            last_header = last.map(|batch| batch[..HEADER_BYTES].to_vec());
        }
        Ok(Tip {
            offsets,
            last_header,
        })
    }

    /// Proposes a `run` from [`record::check_mirrored`] if the log ends at `from`, and then lets
    /// the log begin at `start`. An error means that nothing was stored.
    pub fn append_copy(
        &self,
        from: Offset,
        start: Offset,
        run: Vec<Bytes>,
    ) -> Result<Ticket, Refusal> {
        let end = self.claim()?;
        if from != end {
            let cause = format!("the copy ends at {end}, not {from}; is another mirror at work?");
            return Err(Refusal::new(ErrorCode::OffsetOutOfRange, cause));
        }
        let header = |batch| Header::parse(batch).expect("a checked batch");
        let first_kept = run
            .iter()
            .map(|it| header(it))
            .find(|it| it.record_count() > 0);
        if start > from && first_kept.is_none_or(|first| first.base_offset() > from) {
            self.replica.propose(Command::Abandon.into_payload())?;
        }
        let end = run.last().map_or(from, |last| header(last).end_offset());
        for batch in run {
            self.replica.propose(Payload::Batch(batch))?;
        }
        self.proposed()?.end = end;
        if start.min(end) > self.replica.machine.borrow().applied.deleted_below {
            let command = Command::DeleteBelow(start.min(end));
            self.replica.propose(command.into_payload())?;
        }
        Ok(self.replica.ticket())
    }

    /// Shuts mirrors out for good. No marker can follow for the transactions that they left open,
    /// so those are aborted, and counted.
    pub async fn seal(&self, now_ms: i64) -> Result<usize, Refusal> {
        self.take_role(Role::Promoted)?;
        self.replica.committed(self.replica.ticket()).await?;
        let mut open = self.producers();
        open.retain(|it| it.open_since.is_some() && record::is_mirrored_producer(it.id));
        for producer in &open {
            self.abort_by_force(producer.id, producer.epoch, -1, now_ms)?;
        }
        self.replica.committed(self.replica.ticket()).await?;
        Ok(open.len())
    }

    /// Makes this a copy if it can be one, and gives its end, proposals included.
    fn claim(&self) -> Result<Offset, Refusal> {
        let (role, end) = self.proposed().map(|it| (it.role, it.end))?;
        match role {
            Role::Copy => Ok(end),
            Role::Own if end == Offset(0) => self.take_role(Role::Copy).map(|()| end),
            Role::Own => Err(Refusal::new(
                ErrorCode::PolicyViolation,
                "the destination's partition holds other data; delete its topic to start again",
            )),
            Role::Promoted => Err(promoted()),
        }
    }

    fn take_role(&self, role: Role) -> Result<(), Refusal> {
        self.replica.propose(Command::Become(role).into_payload())?;
        self.proposed()?.role = role;
        Ok(())
    }
}
