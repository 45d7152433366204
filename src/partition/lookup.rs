//! Finding offsets: the ends of the log, by time, and by leader epoch.

use super::{Isolation, Partition};
use crate::error::Refusal;
use crate::record::{self, LeaderEpoch, NO_TIMESTAMP, Offset};
use crate::storage::Cursor;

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
            OffsetQuery::Time(timestamp) => self.first_at_or_after(timestamp, end).await?,
            OffsetQuery::MaxTimestamp => match self.replica.log.max_timestamp(start..end) {
                Some(timestamp) => self.first_at_or_after(timestamp, end).await?,
                None => None,
            },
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
        end: Offset,
    ) -> Result<Option<(Offset, i64)>, Refusal> {
        let (store, log) = (&self.store, &self.replica.log);
        let mut from = self.log_start();
        loop {
            let candidate = store.seek_time(log, timestamp, from).await?;
            if candidate >= end {
                return Ok(None);
            }
            let mut cursor = Cursor::new(candidate..end, store.limits.run_bytes, true);
            store.read(log, &mut cursor).await?;
            let batches = cursor
                .batches
                .iter()
                .flat_map(|slice| record::batches(slice));
            for (_, batch) in batches.filter(|(header, _)| header.max_timestamp() >= timestamp) {
                if let Some(found) = record::first_at_or_after(batch, timestamp, self.log_start())?
                {
                    return Ok(Some(found));
                }
            }
            from = cursor.offset;
            store.env.clock.next_turn().await;
        }
    }
}
