//! Retention: dropping whole segments from the front of a log.

use std::rc::Rc;

use super::error::Result;
use super::segment::Segment;
use super::state::Change;
use super::{Entry, Log, Store};
use crate::record::Offset;

/// What a log may let go of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    /// Records below this offset.
    pub below: Offset,
    /// Segments whose records are all older than this time.
    pub before_ms: Option<i64>,
    /// Segments without which this many bytes would still be left.
    pub keep_bytes: Option<u64>,
}

impl Retention {
    fn has_expired(&self, timestamp: i64) -> bool {
        self.before_ms.is_some_and(|limit| timestamp < limit)
    }

    /// The offset that the log should start at. Only applied records go.
    fn start(&self, log: &Log) -> Offset {
        let (state, applied_end) = (log.state(), log.applied_end());
        let mut excess_bytes = self
            .keep_bytes
            .map_or(0, |keep| log.size_bytes().saturating_sub(keep));
        let goes = |segment: &&Segment| {
            let too_many = segment.bytes <= excess_bytes;
            excess_bytes = excess_bytes.saturating_sub(segment.bytes);
            segment.end <= applied_end
                && (too_many || segment.end <= self.below || self.has_expired(segment.latest_ms()))
        };
        let ends = state
            .segments
            .iter()
            .take_while(goes)
            .map(|segment| segment.end);
        ends.fold(state.start.max(self.below), Offset::max)
    }

    /// Whether batches that are only in the journal should go, or at least fill a segment.
    fn concerns_unplaced(&self, log: &Log) -> bool {
        let state = log.state();
        let expired = |entry: &Entry| {
            entry.header().is_some_and(|header| {
                header.max_timestamp() >= 0 && self.has_expired(header.max_timestamp())
            })
        };
        let mut batches = state
            .unplaced()
            .map(|(_, entry)| entry)
            .filter(|entry| entry.batch().is_some());
        let bytes = batches
            .clone()
            .filter_map(Entry::batch)
            .map(|batch| batch.len() as u64);
        batches
            .next()
            .is_some_and(|first| first.offset < self.below || expired(first))
            || self
                .keep_bytes
                .is_some_and(|keep| bytes.sum::<u64>() > keep.min(log.rolling.get().bytes))
    }

    /// Whether [`Store::expire`] has anything to do.
    pub fn is_due(&self, log: &Log) -> bool {
        moves_start(log, self.start(log)) || self.concerns_unplaced(log)
    }
}

fn moves_start(log: &Log, start: Offset) -> bool {
    let state = log.state();
    start > state.start || state.segments.first().is_some_and(|it| it.end <= start)
}

impl Store {
    /// Moves the log's start. The files go once that is durable.
    pub async fn expire(self: &Rc<Self>, log: &Rc<Log>, retention: Retention) -> Result<()> {
        let lock = log.lock().await;
        // With a full disk, dropping segments must not wait for room to place more.
        if !moves_start(log, retention.start(log)) && self.spare_bytes() > 0 {
            self.place_applied(&lock).await?;
        }
        log.check_open()?;
        self.move_start(log, retention.start(log));
        Ok(())
    }

    /// Does what it can without the log's lock, whose holder may be waiting for the very space
    /// that this frees.
    pub fn expire_without_waiting(self: &Rc<Self>, log: &Rc<Log>, retention: Retention) {
        let limit = log.unlocked_end();
        if log.check_open().is_ok() && log.state().start <= limit {
            self.move_start(log, retention.start(log).min(limit));
        }
    }

    pub(super) fn move_start(self: &Rc<Self>, log: &Rc<Log>, start: Offset) {
        if moves_start(log, start) {
            let change = Change::Expire { start };
            self.stage(log, &change);
            self.retire_expired(log, self.apply(log, change));
        }
    }
}
