//! Reading only what transactions have committed, and keeping the aborts that this needs.
//!
//! A replica forgets an abort once retention or its own compaction has removed the records. But a
//! snapshot brings another replica's index, a repair brings another replica's records, and a
//! snapshot has room for only so many aborts. Each can leave a *gap*: offsets that may hold aborted
//! records of which the index knows nothing. The markers are still in the log, so the gap is read
//! to find them, and until then neither committed reads nor compaction enter it.

use std::ops::Range;

use super::aborts::Aborts;
use super::state::State;
use super::transactions::Transactions;
use super::{Fetched, Partition, Portion};
use crate::error::Refusal;
use crate::record::{self, Aborted, Isolation, Offset};
use crate::replication::Replica;
use crate::storage::{Cursor, Outcomes};

/// The aborts that were found in a gap.
pub struct Recovered {
    aborts: Aborts,
    end: Offset,
    /// After more damage, a repair may bring other records.
    harm_count: u32,
}

impl Replica<State> {
    /// Forgets the aborts whose records or markers may be gone, and gives what is left of the gap.
    /// An abort without its marker would hide the producer's later transactions too.
    fn review_aborts(&self) -> Range<Offset> {
        let (state, coverage) = (&mut *self.machine.borrow_mut(), self.log.coverage());
        let dirty_start = coverage.start.max(self.log.clean_below());
        let aborts = &mut state.applied.transactions.aborts;
        aborts.forget_below(dirty_start.max(coverage.purged_below));
        let gap = dirty_start..aborts.forgotten_below();
        let is_outdated =
            |it: &Recovered| it.harm_count != self.log.harm_count() || it.end < gap.end;
        state
            .recovered
            .take_if(|it| gap.is_empty() || is_outdated(it));
        match &mut state.recovered {
            Some(recovered) => {
                recovered.aborts.forget_below(dirty_start);
                dirty_start..dirty_start
            }
            None => gap,
        }
    }

    fn gap(&self) -> Option<Range<Offset>> {
        Some(self.review_aborts()).filter(|gap| !gap.is_empty())
    }
}

impl Outcomes for Replica<State> {
    fn known_below(&self) -> Offset {
        let stable_end = || self.machine.borrow().applied.stable_end();
        self.gap().map_or_else(stable_end, |gap| gap.start)
    }

    fn aborted(&self, offsets: Range<Offset>) -> Vec<Aborted> {
        self.review_aborts();
        let state = self.machine.borrow();
        let recovered = state.recovered.iter().map(|it| &it.aborts);
        let indexes = recovered.chain([&state.applied.transactions.aborts]);
        let found = indexes.flat_map(|aborts| aborts.overlapping(offsets.clone()));
        let mut aborted = Vec::from_iter(found);
        aborted.sort_unstable_by_key(|it| it.first_offset);
        aborted
    }
}

impl Partition {
    /// Every transaction with a record below this offset has ended.
    pub fn last_stable(&self) -> Offset {
        let stable_end = self.replica.machine.borrow().applied.stable_end();
        stable_end.max(self.log_start())
    }

    /// The offset at which readers stop.
    pub fn end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::ReadUncommitted => self.high_watermark(),
            Isolation::ReadCommitted => self.last_stable(),
        }
    }

    /// Like [`Self::read`], up to the last stable offset and with the aborts among the batches.
    pub async fn read_committed(
        &self,
        offset: Offset,
        portion: Portion,
    ) -> Result<Fetched, Refusal> {
        let knowledge = || {
            let gap = self.replica.review_aborts();
            (
                !gap.is_empty() && offset < gap.end,
                self.replica.log.clean_below(),
                self.replica.log.harm_count(),
            )
        };
        loop {
            let before @ (must_wait, ..) = knowledge();
            let end = if must_wait {
                offset
            } else {
                self.last_stable()
            };
            let mut fetched = self.read_range(offset..end, portion).await?;
            if fetched.batches.is_empty() {
                return Ok(fetched);
            }
            // Otherwise the read was overtaken, and its aborts may have been forgotten.
            if knowledge() == before {
                fetched.aborted = self.replica.aborted(offset..fetched.next_offset);
                return Ok(fetched);
            }
        }
    }

    /// Forgets the aborts whose records are gone. Call it now and then.
    pub fn forget_aborts(&self) {
        self.replica.review_aborts();
    }

    /// Does to the index what a snapshot from a replica that has compacted everything would.
    #[cfg(test)]
    pub fn lose_aborts(&self) {
        let mut state = self.replica.machine.borrow_mut();
        let stable_end = state.applied.stable_end();
        state.applied.transactions.aborts.forget_below(stable_end);
        (state.recovered, state.restore_count) = (None, state.restore_count + 1);
    }

    pub fn knows_aborts(&self) -> bool {
        self.replica.gap().is_none()
    }

    /// Whether [`Self::recover_aborts`] has anything to do.
    pub fn lacks_aborts(&self) -> bool {
        !self.knows_aborts() && !self.replica.log.needs_repair()
    }

    /// Reads the gap, to find its aborts.
    pub async fn recover_aborts(&self) -> Result<(), Refusal> {
        let (log, machine) = (&self.replica.log, &self.replica.machine);
        let Some(gap) = self.replica.gap().filter(|_| !log.needs_repair()) else {
            return Ok(());
        };
        let origin = || (log.harm_count(), machine.borrow().restore_count);
        let (began_with, mut found, mut offset) = (origin(), Transactions::default(), gap.start);
        while origin() == began_with {
            offset = offset.max(log.state().start);
            if offset >= gap.end {
                let mut state = machine.borrow_mut();
                state.recovered = Some(Box::new(Recovered {
                    aborts: found.aborts,
                    end: gap.end,
                    harm_count: began_with.0,
                }));
                state.watchers.raise();
                break;
            }
            let mut cursor = Cursor::new(offset..gap.end, self.store.limits.read_bytes, true);
            self.store.read(log, &mut cursor).await?;
            let batches = cursor.batches.iter().flat_map(|it| record::batches(it));
            for (header, batch) in batches.filter(|(header, _)| header.is_transactional()) {
                found.note(header, batch, header.base_offset());
            }
            offset = cursor.offset;
            self.store.env.clock.next_turn().await;
        }
        Ok(())
    }
}
