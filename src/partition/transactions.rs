//! Which transactions are open in a partition, and which were aborted.
//!
//! This follows from the batches alone: a producer's first transactional batch opens a
//! transaction, and its next marker ends it.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::aborts::{Abort, Aborts};
use crate::record::{Control, Header, Offset};

/// What is known of a transactional producer, beyond its epoch and sequences.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Transactor {
    /// The first offset of its open transaction.
    pub open_since: Option<Offset>,
    pub last_timestamp: i64,
    /// Of its last marker, or -1.
    pub coordinator_epoch: i32,
    /// Of its last marker that did not bump the epoch, or 0.
    pub serial: u64,
}

impl Default for Transactor {
    fn default() -> Self {
        Self {
            open_since: None,
            last_timestamp: crate::record::NO_TIMESTAMP,
            coordinator_epoch: -1,
            serial: 0,
        }
    }
}

impl Transactor {
    /// Takes in a transactional batch, which is a marker if it has a `control`.
    pub fn note(&mut self, header: Header, control: Option<Control>, offset: Offset) {
        self.last_timestamp = header.max_timestamp();
        if let Some(control) = control {
            (self.open_since, self.coordinator_epoch) = (None, control.coordinator_epoch);
        } else if !header.is_control() && header.record_count() > 0 {
            self.open_since.get_or_insert(offset);
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Transactions {
    transactors: FxHashMap<i64, Transactor>,
    /// Each transactor's `open_since`.
    open: BTreeSet<Offset>,
    pub aborts: Aborts,
}

impl Transactions {
    /// Takes in a transactional batch. Only a marker needs more than its header.
    pub fn note(&mut self, header: Header, batch: &[u8], offset: Offset) {
        let (producer_id, control) = (header.producer_id(), Control::parse(batch));
        let transactor = self.transactors.entry(producer_id).or_default();
        let before = transactor.open_since;
        transactor.note(header, control, offset);
        match (before, transactor.open_since) {
            (None, Some(first)) => _ = self.open.insert(first),
            (Some(first), None) => {
                self.open.remove(&first);
                if control.is_some_and(|control| !control.is_commit) {
                    self.aborts.push(Abort {
                        producer_id,
                        first,
                        marker: offset,
                    });
                }
            }
            _ => {}
        }
    }

    /// For when the open transactions' records have been deleted, and their markers never come.
    pub fn forget_open(&mut self) {
        self.open.clear();
        (self.transactors.values_mut()).for_each(|it| it.open_since = None);
    }

    pub fn note_serial(&mut self, producer_id: i64, serial: u64) {
        if let Some(transactor) = self.transactors.get_mut(&producer_id) {
            transactor.serial = serial;
        }
    }

    pub fn transactor(&self, producer_id: i64) -> Option<Transactor> {
        self.transactors.get(&producer_id).copied()
    }

    pub fn is_open(&self, producer_id: i64) -> bool {
        (self.transactor(producer_id)).is_some_and(|it| it.open_since.is_some())
    }

    /// Where the earliest open transaction starts.
    pub fn first_open(&self) -> Option<Offset> {
        self.open.first().copied()
    }

    pub fn transactor_count(&self) -> usize {
        self.transactors.len()
    }

    /// Forgets the producers for which `is_known` fails. None may have a transaction open.
    pub fn retain(&mut self, is_known: impl Fn(i64) -> bool) {
        self.transactors.retain(|id, _| is_known(*id));
        self.transactors.shrink_to(2 * self.transactors.len());
    }

    /// A copy with only about the latest `abort_count` aborts.
    pub fn abridged(&self, abort_count: usize) -> Self {
        Self {
            transactors: self.transactors.clone(),
            open: self.open.clone(),
            aborts: self.aborts.latest(abort_count),
        }
    }
}
