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
use super::{Fetched, Partition};
use crate::error::Refusal;
use crate::record::{self, Aborted, Isolation, Offset};
use crate::replication::Replica;
use crate::storage::{Cursor, Outcomes};

/// The aborts that were found in a gap.
pub struct Recovered {
    aborts: Aborts,
    /// After more damage, a repair may bring other records.
    harm_count: u32,
}

impl Replica<State> {
    /// Where the records start that this replica has neither removed nor compacted.
    fn dirty_start(&self) -> Offset {
        self.log.state().start.max(self.log.clean_below())
    }

    /// The gap, unless its aborts have been recovered.
    fn gap(&self) -> Option<Range<Offset>> {
        let state = self.machine.borrow();
        let gap = self.dirty_start()..state.applied.transactions.aborts.forgotten_below();
        let is_current = |it: &Recovered| it.harm_count == self.log.harm_count();
        (!gap.is_empty() && !state.recovered.as_deref().is_some_and(is_current)).then_some(gap)
    }
}

impl Outcomes for Replica<State> {
    fn known_below(&self) -> Offset {
        let stable_end = || self.machine.borrow().applied.stable_end();
        self.gap().map_or_else(stable_end, |gap| gap.start)
    }

    fn aborted(&self, offsets: Range<Offset>) -> Vec<Aborted> {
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
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Fetched, Refusal> {
        let knowledge = || {
            let state = self.replica.machine.borrow();
            let is_before_gap_end = self.replica.gap().is_some_and(|gap| offset < gap.end);
            let forgotten_below = state.applied.transactions.aborts.forgotten_below();
            (
                is_before_gap_end,
                forgotten_below,
                state.recovered.is_some(),
            )
        };
        loop {
            let before @ (must_wait, ..) = knowledge();
            let end = if must_wait {
                offset
            } else {
                self.last_stable()
            };
            let mut fetched = self
                .read_range(offset..end, max_bytes, at_least_one)
                .await?;
            if fetched.batches.is_empty() {
                return Ok(fetched);
            }
            // Otherwise compaction overtook the read, and its aborts may have been forgotten.
            if knowledge() == before {
                fetched.aborted = self.replica.aborted(offset..fetched.next_offset);
                return Ok(fetched);
            }
        }
    }

    /// Forgets the aborts whose records are gone. Call it now and then.
    pub fn forget_aborts(&self) {
        let (gone_below, state) = (self.replica.dirty_start(), &self.replica.machine);
        let state = &mut *state.borrow_mut();
        let aborts = &mut state.applied.transactions.aborts;
        aborts.forget_below(gone_below);
        (state.recovered).take_if(|_| aborts.forgotten_below() <= gone_below);
        if let Some(recovered) = &mut state.recovered {
            recovered.aborts.forget_below(gone_below);
        }
    }

    /// Whether [`Self::recover_aborts`] has anything to do.
    pub fn lacks_aborts(&self) -> bool {
        self.replica.gap().is_some() && !self.replica.log.needs_repair()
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
