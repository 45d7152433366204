//! Giving up what is damaged in a log that has no other copy, so that the rest can be served.
//!
//! This works on a store that no broker runs. Records keep their offsets, and placeholders take
//! those of the lost ones. Nothing counts until the checkpoint at the end, and no file that the
//! log refers to is changed, so an interrupted salvage can be run again.

mod journal;

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::error::Result;
use super::inspect::{Loss, Piece};
use super::segment::Segment;
use super::state::Change;
use super::{Draft, Log, ReplicaId, Store};
use crate::record::Offset;

/// What is wrong with a log, and what salvaging it takes.
#[derive(Default)]
pub struct Diagnosis {
    /// In offset order.
    pub losses: Vec<Loss>,
    /// Whether the log may have gone on past the last offset that is known.
    pub is_end_lost: bool,
    /// The ids of the segments to write anew.
    unsound: Vec<u32>,
}

/// What the catalog knows of a log, whose own record of it may be lost.
pub struct Origin {
    pub id: ReplicaId,
    /// Whether it takes batches.
    pub has_offsets: bool,
}

impl Store {
    /// Reads all of a log. One that a damaged journal took offline is put together again from
    /// what followed the damage, in memory only, if its `origin` is given.
    pub async fn diagnose(&self, log: &Rc<Log>, origin: Option<&Origin>) -> Result<Diagnosis> {
        let mut diagnosis = Diagnosis::default();
        match (log.check_open(), origin) {
            (Ok(()), _) => {}
            (Err(_), Some(origin)) => self.resume_journal(log, origin, &mut diagnosis).await?,
            (Err(cause), None) => diagnosis.losses.push(Loss {
                offsets: Range::default(),
                cause,
            }),
        }
        let segments = log.state().segments.clone();
        for segment in &segments {
            let mut inspection = self.inspect(log, segment);
            while let Some(piece) = inspection.next().await? {
                if let Piece::Lost(loss) = piece {
                    diagnosis.unsound.push(segment.id);
                    diagnosis.losses.push(loss);
                }
            }
        }
        diagnosis.losses.sort_by_key(|loss| loss.offsets.start);
        Ok(diagnosis)
    }

    /// Rewrites the unsound segments, with the batches that `fill` gives for each lost range.
    /// [`Self::commit_salvage`] makes that last.
    pub async fn salvage(
        self: &Rc<Self>,
        log: &Rc<Log>,
        diagnosis: &Diagnosis,
        fill: impl Fn(Range<Offset>) -> Vec<Bytes>,
    ) -> Result<()> {
        let ids = self.list_segments(log.group).unwrap_or_default();
        let segments = {
            let mut state = log.state.borrow_mut();
            let unused = ids.iter().map(|id| id + 1);
            state.next_segment = unused.fold(state.next_segment, u32::max);
            // A sole voter commits whatever it has saved.
            state.vote.commit_index = state.last_index();
            state.segments.clone()
        };
        for segment in segments
            .iter()
            .filter(|it| diagnosis.unsound.contains(&it.id))
        {
            let change = Change::Compact {
                replaced: vec![segment.id],
                end: segment.end,
                segments: self.rewrite(log, segment, &fill).await?,
                cleaned: log.state().cleaned.clone(),
            };
            // The next start sweeps the old file away.
            self.apply(log, change);
        }
        Ok(())
    }

    pub async fn commit_salvage(self: &Rc<Self>) -> Result<()> {
        self.env.spawn(self.journal.clone().run());
        self.checkpoint().await?;
        self.journal.sealed().await;
        Ok(())
    }

    async fn rewrite(
        self: &Rc<Self>,
        log: &Rc<Log>,
        segment: &Segment,
        fill: impl Fn(Range<Offset>) -> Vec<Bytes>,
    ) -> Result<Vec<Segment>> {
        let (mut inspection, mut draft) = (
            self.inspect(log, segment),
            Draft::new(self, log, segment.start),
        );
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while let Some(piece) = inspection.next().await? {
            match piece {
                Piece::Sound(batch) => {
                    bytes += batch.len();
                    batches.push(batch);
                }
                Piece::Lost(loss) => batches.extend(fill(loss.offsets)),
            }
            if bytes >= self.limits.chunk_bytes {
                draft.append(&std::mem::take(&mut batches)).await?;
                bytes = 0;
            }
        }
        draft.append(&batches).await?;
        draft.seal(std::slice::from_ref(segment)).await?;
        Ok(draft.into_segments())
    }
}
