//! Finding offsets: the ends of the log, by time, and by leader epoch.

use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};

use super::{Isolation, Partition};
use crate::error::Refusal;
use crate::record::{self, LeaderEpoch, NO_TIMESTAMP, Offset};
use crate::storage::Cursor;

/// A search usually ends in the first run that it reads. Past this many, reading ahead pays.
const GLANCES_MAX: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    /// The first record with the latest timestamp.
    MaxTimestamp,
    /// The first record with this timestamp or a later one.
    Time(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl Partition {
    pub async fn find_offset(
        &self,
        query: OffsetQuery,
        isolation: Isolation,
    ) -> Result<Option<Found>, Refusal> {
        let (start, end) = (self.log_start(), self.end(isolation));
        let found = match query {
            OffsetQuery::Earliest => Some((start, NO_TIMESTAMP)),
            OffsetQuery::Latest => Some((end, NO_TIMESTAMP)),
            OffsetQuery::Time(timestamp) => self.first_at_or_after(timestamp, start..end).await?,
            OffsetQuery::MaxTimestamp => self.first_of_latest(start..end).await?,
        };
        let epochs = &self.replica.machine.borrow().applied.epochs;
        Ok(found.map(|(offset, timestamp)| Found {
            offset,
            timestamp,
            leader_epoch: epochs.at(offset),
        }))
    }

    pub fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let applied = &self.replica.machine.borrow().applied;
        applied.epochs.end_of(epoch, applied.end)
    }

    async fn first_at_or_after(
        &self,
        timestamp: i64,
        offsets: Range<Offset>,
    ) -> Result<Option<(Offset, i64)>, Refusal> {
        let mut found = None;
        let visit = |batch: &[u8]| {
            found = record::first_at_or_after(batch, timestamp, self.log_start())?;
            Ok(found.map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(())))
        };
        self.visit_batches(timestamp, offsets, visit).await?;
        Ok(found)
    }

    /// The first of the records with the latest time. The indexes usually lead straight to it.
    /// A stretch is read through only if its own latest record is gone, or lies beyond `offsets`.
    async fn first_of_latest(
        &self,
        offsets: Range<Offset>,
    ) -> Result<Option<(Offset, i64)>, Refusal> {
        let rank = |&(offset, timestamp): &(Offset, i64)| (timestamp, Reverse(offset));
        let better = |best: Option<_>, other| best.into_iter().chain([other]).max_by_key(rank);
        let mut stretches = self.replica.log.time_bounds(offsets);
        stretches.sort_by_key(|&(_, bound)| Reverse(bound));
        let mut best = None;
        for (stretch, bound) in stretches {
            if best.is_some_and(|best| rank(&best) > rank(&(stretch.start, bound))) {
                break;
            }
            if let Some(found) = self.first_at_or_after(bound, stretch.clone()).await? {
                return Ok(better(best, found));
            }
            let floor = best.map_or(NO_TIMESTAMP, |(_, timestamp)| timestamp);
            let visit = |batch: &[u8]| {
                let start = self.log_start();
                record::visit_times(batch, |offset, timestamp| {
                    if offset >= start {
                        best = better(best, (offset, timestamp));
                    }
                })?;
                Ok(ControlFlow::Continue(()))
            };
            self.visit_batches(floor, stretch, visit).await?;
        }
        Ok(best)
    }

    /// Shows `visit` the batches in `offsets` that are as late as `timestamp`, in order.
    async fn visit_batches(
        &self,
        timestamp: i64,
        offsets: Range<Offset>,
        mut visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>, Refusal>,
    ) -> Result<(), Refusal> {
        let (store, log, mut from) = (&self.store, &self.replica.log, offsets.start);
        let mut glances = 0..GLANCES_MAX;
        loop {
            from = from.max(self.log_start());
            let candidate = store.seek_time(log, timestamp, from).await?;
            if candidate >= offsets.end {
                return Ok(());
            }
            let (rest, bytes) = (candidate..offsets.end, 2 * store.limits.run_bytes);
            let mut cursor = match glances.next() {
                Some(_) => Cursor::glance(rest, bytes),
                None => Cursor::new(rest, bytes, true),
            };
            store.read(log, &mut cursor).await?;
            let batches = cursor
                .batches
                .iter()
                .flat_map(|slice| record::batches(slice));
            for (_, batch) in batches.filter(|(header, _)| header.max_timestamp() >= timestamp) {
                if visit(batch)?.is_break() {
                    return Ok(());
                }
            }
            from = cursor.offset;
            store.env.clock.next_turn().await;
        }
    }
}
