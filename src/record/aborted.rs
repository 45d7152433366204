//! Telling aborted batches from the rest, as a `read_committed` consumer must.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Control, Header, Offset};

/// An aborted transaction: its producer's batches from an offset up to its next abort marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer_id: i64,
    pub first_offset: Offset,
}

/// Follows the batches of one read, in order.
#[derive(Clone, Debug, Default)]
pub struct AbortFilter {
    /// The transactions that have not begun yet, the next one last.
    ahead: Vec<Aborted>,
    /// The producers whose aborted transactions have begun and not ended.
    aborting: BTreeSet<i64>,
}

impl AbortFilter {
    /// `aborted` lists every aborted transaction that overlaps the read, in any order.
    pub fn new(mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable_by_key(|it| Reverse(it.first_offset));
        Self {
            ahead: aborted,
            aborting: BTreeSet::new(),
        }
    }

    /// Whether the next batch holds aborted records. It must be shown the markers too.
    #[inline]
    pub fn is_aborted(&mut self, header: Header, batch: &[u8]) -> bool {
        if !header.is_transactional() {
            return false;
        }
        while let Some(begun) = (self.ahead).pop_if(|it| it.first_offset < header.end_offset()) {
            self.aborting.insert(begun.producer_id);
        }
        let is_aborting = self.aborting.contains(&header.producer_id());
        if is_aborting && Control::parse(batch).is_some_and(|control| !control.is_commit) {
            self.aborting.remove(&header.producer_id());
        }
        is_aborting && !header.is_control()
    }
}
