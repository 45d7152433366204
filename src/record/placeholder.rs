//! Batches that hold no records, and only take up offsets.

use std::ops::Range;

use bytes::Bytes;

use super::header::{at, seal, set};
use super::{BatchBuilder, Compression, LeaderEpoch, Offset, Sequence, stamp};

const OFFSETS_PER_BATCH: i64 = i32::MAX as i64;

/// Stamped batches that cover `offsets`. Clients step over them, as over one emptied by compaction.
pub fn placeholders(offsets: Range<Offset>) -> impl Iterator<Item = Bytes> {
    let bases = (offsets.start.0..offsets.end.0).step_by(OFFSETS_PER_BATCH as usize);
    bases.map(move |base| {
        let last_delta = (offsets.end.0 - base).min(OFFSETS_PER_BATCH) as i32 - 1;
        let mut batch = Vec::from(BatchBuilder::new().finish(Compression::None, Sequence::NONE));
        set(&mut batch, at::LAST_OFFSET_DELTA, last_delta.to_be_bytes());
        stamp(&mut batch, Offset(base), LeaderEpoch(-1));
        seal(&mut batch);
        batch.into()
    })
}
