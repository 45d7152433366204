//! What compaction has to know of transactions, and when their markers go.
//!
//! As in Kafka, a marker stays while any record of its transaction does. The pass that finds none
//! writes a time into the marker, `delete.retention.ms` ahead, and a pass after that time removes
//! it. So whoever has read the records has that long to reach the marker.

use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::record::{Aborted, Control, Header, Offset};

/// How a log's transactions have ended.
pub trait Outcomes {
    /// The outcome of every transaction with a record below this offset is known.
    fn known_below(&self) -> Offset;
    /// The aborted transactions that overlap `offsets`, in the order of their first offsets.
    fn aborted(&self, offsets: Range<Offset>) -> Vec<Aborted>;
}

/// Follows the clean part of a log as it is sifted, from its start.
#[derive(Clone)]
pub struct Markers {
    now_ms: i64,
    life_ms: i64,
    /// The producers of which a record has been kept since their last marker.
    have_records: FxHashSet<i64>,
    /// Whether a later pass will have a marker to see to.
    pub need_a_pass: bool,
    /// The offset after the last marker that has been removed.
    pub purged_below: Offset,
}

impl Markers {
    pub fn new(now_ms: i64, life_ms: i64) -> Self {
        Self {
            now_ms,
            life_ms,
            have_records: FxHashSet::default(),
            need_a_pass: false,
            purged_below: Offset(0),
        }
    }

    /// Takes in what stays of a batch of records, if anything does.
    pub fn note_kept(&mut self, kept: &[u8]) {
        let counts = |header: &Header| header.is_transactional() && header.record_count() > 0;
        if let Some(header) = Header::parse(kept).filter(counts) {
            self.have_records.insert(header.producer_id());
        }
    }

    /// Adds what stays of a control batch to `out`, and says whether it has changed.
    pub fn sift(
        &mut self,
        (header, batch): (Header<'_>, &[u8]),
        must_stay: bool,
        out: &mut Vec<u8>,
    ) -> bool {
        let control = Control::parse(batch);
        let is_needed = control.is_some() && self.have_records.remove(&header.producer_id());
        match (control, header.delete_horizon_ms()) {
            _ if is_needed => {}
            (Some(control), None) => {
                let horizon_ms = self.now_ms.saturating_add(self.life_ms);
                out.extend(control.with_delete_horizon(header, horizon_ms));
                self.need_a_pass = true;
                return true;
            }
            (Some(_), Some(horizon_ms)) if self.now_ms < horizon_ms => {}
            _ if must_stay => {}
            _ => {
                self.purged_below = header.end_offset();
                return true;
            }
        }
        out.extend_from_slice(batch);
        false
    }
}
