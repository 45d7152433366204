//! Rewrites a batch with some of its records, for compaction.
//!
//! The base offset, base timestamp and offset count stay, so the records are copied as they are
//! and the producer's sequence numbers keep their meaning.

use super::header::{COMPRESSION_MASK, at, seal, set};
use super::{Compression, HEADER_BYTES, Header, NO_TIMESTAMP};

/// A thinner copy of a batch, under construction at the end of a buffer.
pub struct Thinned<'a> {
    original: &'a [u8],
    header: Header<'a>,
    out: &'a mut Vec<u8>,
    /// Where the copy starts in `out`.
    start: usize,
    record_count: i32,
    max_timestamp: i64,
}

impl<'a> Thinned<'a> {
    /// Starts a copy of `batch`, whose header is `header`, with no records yet.
    pub fn new(header: Header<'a>, batch: &'a [u8], out: &'a mut Vec<u8>) -> Self {
        let start = out.len();
        out.extend_from_slice(&batch[..HEADER_BYTES]);
        Self {
            original: batch,
            header,
            out,
            start,
            record_count: 0,
            max_timestamp: NO_TIMESTAMP,
        }
    }

    /// Keeps one of the original's records, as [`super::Records::next_stored`] gave it.
    #[inline]
    pub fn push(&mut self, timestamp: i64, stored: &[u8]) {
        self.out.extend_from_slice(stored);
        self.record_count += 1;
        self.max_timestamp = self.max_timestamp.max(timestamp);
    }

    /// Completes the copy, in the original's codec, and says whether it differs from it.
    /// A copy with no records is taken out of the buffer again, unless `keep_if_empty`.
    pub fn finish(self, keep_if_empty: bool) -> bool {
        let (out, body) = (self.out, self.start + HEADER_BYTES);
        if self.record_count == 0 && !keep_if_empty {
            out.truncate(self.start);
            return true;
        }
        let is_whole = self.record_count == self.header.record_count();
        let mut attributes = self.header.attributes();
        match self.header.compression() {
            None | Some(Compression::None) => {}
            Some(_) if is_whole => {
                out.truncate(body);
                out.extend_from_slice(&self.original[HEADER_BYTES..]);
            }
            // As in Kafka, an empty batch has no codec, so no client looks for a stream in it.
            Some(_) if self.record_count == 0 => attributes &= !COMPRESSION_MASK,
            Some(codec) => codec.compress(&out.split_off(body), out),
        }
        if is_whole {
            return false;
        }
        let batch = &mut out[self.start..];
        let length = (batch.len() - at::LEADER_EPOCH) as i32;
        set(batch, at::LENGTH, length.to_be_bytes());
        set(batch, at::ATTRIBUTES, attributes.to_be_bytes());
        set(batch, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        set(batch, at::RECORD_COUNT, self.record_count.to_be_bytes());
        seal(batch);
        true
    }
}
