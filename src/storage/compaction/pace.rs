//! Cuts a pass into slices short enough that requests on its shard hardly notice.
//!
//! Work is counted, not timed, so that a simulation runs the same way every time. The unit is
//! the cost of copying a byte.

use crate::runtime::Clock;

/// About a fifth of a millisecond.
const SLICE_COST: usize = 1 << 20;
/// Hashing a key, and missing the processor's cache to look it up.
pub const RECORD_COST: usize = 512;
/// For each byte of a batch that has to be decompressed, and perhaps compressed again.
pub const PACKED_BYTE_COST: usize = 64;

pub struct Pace<'a> {
    clock: &'a Clock,
    spent: usize,
}

impl<'a> Pace<'a> {
    pub fn new(clock: &'a Clock) -> Self {
        Self { clock, spent: 0 }
    }

    /// Counts work, and says whether it is time to [`pause`](Self::pause).
    #[inline]
    pub fn spend(&mut self, cost: usize) -> bool {
        self.spent += cost;
        self.spent >= SLICE_COST
    }

    pub async fn pause(&mut self) {
        self.spent = 0;
        self.clock.next_turn().await;
    }
}
