//! What takes the place of records that a salvage gives up.

use std::ops::Range;

use bytes::Bytes;

use super::state::State;
use super::transactions::Transactions;
use crate::record::{self, Control, LeaderEpoch, NO_TIMESTAMP, Offset};
use crate::replication::replay;
use crate::storage::Log;

pub struct StandIns(Transactions);

impl StandIns {
    pub fn new(log: &Log) -> Self {
        Self(replay::<State>(log).applied.transactions)
    }

    pub fn has_transactions(&self) -> bool {
        self.0.transactor_count() > 0
    }

    /// Placeholders, and the abort markers that were among the lost batches. Without its marker,
    /// an abort would make consumers drop the producer's later records too.
    pub fn covering(&self, lost: Range<Offset>) -> Vec<Bytes> {
        let (mut batches, mut next) = (Vec::new(), lost.start);
        let aborts = self.0.aborts.around(lost.clone());
        for abort in aborts.filter(|abort| abort.marker < lost.end) {
            let control = Control {
                is_commit: false,
                coordinator_epoch: 0,
            };
            let mut marker = Vec::from(control.batch(abort.producer_id, 0, NO_TIMESTAMP));
            record::stamp(&mut marker, abort.marker, LeaderEpoch(-1));
            batches.extend(record::placeholders(next..abort.marker).chain([marker.into()]));
            next = abort.marker + 1;
        }
        batches.extend(record::placeholders(next..lost.end));
        batches
    }
}
