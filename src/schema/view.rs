//! The registry's log as record batches, and one broker's replay of it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Edit, Registry};
use crate::record::{self, BatchBuilder, Compression, Offset, Sequence};

/// A stretch of the log, in whole batches.
#[derive(Debug, Serialize, Deserialize)]
pub struct Piece {
    pub from: Offset,
    pub batches: Bytes,
    pub next: Offset,
    /// Whether nothing followed it when it was read.
    pub is_last: bool,
    /// Below this, compaction may have dropped the records that remove keys.
    pub purged_below: Offset,
}

#[derive(Debug, Default)]
pub struct View {
    pub registry: Registry,
    next: Offset,
    /// What had been purged when the replay began, and so has left nothing here to remove.
    purged_at_start: Offset,
    is_whole: bool,
}

impl View {
    /// Where its next piece starts.
    pub fn next(&self) -> Offset {
        self.next
    }

    /// Whether it has ever reached the log's end. Before that it may hold what is long deleted.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Ignores a piece that does not follow on, and starts afresh if it may have missed a removal.
    pub fn absorb(&mut self, piece: &Piece) {
        if piece.from != self.next {
            return;
        }
        if self.next == Offset(0) {
            self.purged_at_start = piece.purged_below;
        } else if piece.purged_below > self.next.max(self.purged_at_start) {
            *self = Self::default();
            return;
        }
        let mut scratch = Vec::new();
        for (_, batch) in record::batches(&piece.batches) {
            for record in record::records(batch, &mut scratch).expect("a batch of ours") {
                let record = record.expect("a record of ours");
                let key = postcard::from_bytes(record.key.unwrap_or_default());
                let value = record.value.map(postcard::from_bytes).transpose();
                let (key, value) = (key.expect("a key of ours"), value.expect("a value of ours"));
                self.registry.apply(Edit(key, value));
            }
        }
        self.next = piece.next;
        self.is_whole |= piece.is_last;
    }
}

/// One batch, so that a change is stored whole or not at all.
pub fn batch_of(edits: &[Edit], now_ms: i64) -> Bytes {
    let mut batch = BatchBuilder::new();
    for Edit(key, value) in edits {
        let key = postcard::to_stdvec(key).expect("writing to memory");
        let value = value.as_ref().map(postcard::to_stdvec).transpose();
        let value = value.expect("writing to memory");
        batch.push(now_ms, Some(&key), value.as_deref(), &[]);
    }
    batch.finish(Compression::None, Sequence::NONE)
}
