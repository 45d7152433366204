//! Where a partition is read next, and what of each answer belongs in the copy. It does no I/O.

use std::ops::Range;

use bytes::{Buf, Bytes};

use crate::client::Tip;
use crate::record::{self, Header, Offset};

/// Where every format of Kafka's has its version.
const MAGIC_AT: usize = 16;

pub struct Cursor {
    pub fetch_at: Offset,
    /// The copy's bounds, once all that has been taken is stored.
    copy: Range<Offset>,
    /// The header of the copy's last batch, until the source has shown that it has the same. If
    /// the source has lost records and written others in their place, it has not.
    seam: Option<Vec<u8>>,
}

/// Whole batches, if any, that take a copy from `offsets.start` to `offsets.end`.
#[derive(Debug, PartialEq)]
pub struct Load {
    pub offsets: Range<Offset>,
    /// Where the copy is to start.
    pub start: Offset,
    /// Until they are sent.
    pub batches: Bytes,
    pub size_bytes: usize,
    pub record_count: u64,
    /// From the first to the last offset that has lost its record, if the copy already held some.
    pub missing: Option<Range<Offset>>,
}

impl Cursor {
    pub fn new(tip: Tip, source_start: Offset) -> Self {
        let seam = tip.last_header.filter(|_| tip.offsets.end > source_start);
        Self {
            fetch_at: source_start.max(tip.offsets.end + -i64::from(seam.is_some())),
            copy: tip.offsets,
            seam,
        }
    }

    /// Whether the source is known to agree with the copy so far.
    pub fn is_joined(&self) -> bool {
        self.seam.is_none()
    }

    /// Moves past what a fetch gave, when the source had the offsets `source`.
    /// An error is the reason why copying cannot go on.
    pub fn take(
        &mut self,
        mut batches: Bytes,
        source: Range<Offset>,
    ) -> Result<Option<Load>, String> {
        if batches.get(MAGIC_AT).is_some_and(|magic| *magic < 2) {
            return Err(format!(
                "offset {} is in the record format from before Kafka 0.11; wait until it has expired",
                self.fetch_at
            ));
        }
        self.pass_seam(&mut batches)?;
        let (from, mut end, mut whole_bytes, mut record_count) =
            (self.copy.end, self.copy.end, 0, 0);
        let mut missing: Option<Range<Offset>> = None;
        for (header, batch) in record::batches(&batches) {
            if header.base_offset() < end {
                return Err(diverged(header.base_offset()));
            }
            if !record::can_be_mirrored(header) {
                let id = header.producer_id();
                return Err(format!("producer id {id} is too large to be mirrored"));
            }
            let is_thinned = i64::from(header.record_count()) < header.offset_count();
            let missing_end = match is_thinned {
                true => header.end_offset(),
                false => header.base_offset(),
            };
            if missing_end > end {
                missing = Some(missing.map_or(end, |it| it.start)..missing_end);
            }
            (end, whole_bytes) = (header.end_offset(), whole_bytes + batch.len());
            if !header.is_control() {
                record_count += header.record_count().max(0) as u64;
            }
        }
        // Kafka may cut the last batch short.
        batches.truncate(whole_bytes);
        // Of a source's offsets, only its end is sure not to lie within a batch.
        if source.is_empty() && source.end == self.fetch_at {
            end = end.max(source.end);
        }
        let start = source.start.min(end).max(self.copy.start);
        if self.copy == (start..end) {
            return Ok(None);
        }
        if end > from {
            self.fetch_at = self.fetch_at.max(end);
        }
        self.copy = start..end;
        Ok(Some(Load {
            offsets: from..end,
            start,
            batches,
            size_bytes: whole_bytes,
            record_count,
            missing: missing.filter(|_| start < from),
        }))
    }

    fn pass_seam(&mut self, batches: &mut Bytes) -> Result<(), String> {
        let first = record::batches(batches).next();
        let Some(((header, batch), seam)) = first.and_then(|it| Some((it, self.seam.take()?)))
        else {
            return Ok(());
        };
        self.fetch_at = self.copy.end;
        // Compaction has removed it.
        if header.base_offset() >= self.copy.end {
            return Ok(());
        }
        let theirs = record::mirrored_header(header, batch);
        let theirs = theirs.as_ref().and_then(|it| Header::parse(it));
        let pair = Header::parse(&seam).zip(theirs);
        if !pair.is_some_and(|(ours, theirs)| record::is_same_batch(ours, theirs)) {
            return Err(diverged(self.copy.end + -1));
        }
        batches.advance(header.size());
        Ok(())
    }
}

fn diverged(offset: Offset) -> String {
    format!(
        "the source no longer has the records that were copied at offset {offset}; {START_OVER}"
    )
}

pub const START_OVER: &str = "promote the copy to keep it, or delete it to start again";

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{BatchBuilder, Compression, HEADER_BYTES, LeaderEpoch, Sequence};

    fn batch(offset: i64, values: &str) -> Vec<u8> {
        let mut builder = BatchBuilder::new();
        for value in values.bytes() {
            builder.push(0, None, Some(&[value]), &[]);
        }
        let mut batch = Vec::from(builder.finish(Compression::None, Sequence::NONE));
        record::stamp(&mut batch, Offset(offset), LeaderEpoch(0));
        batch
    }

    fn after(last: Option<&[u8]>, source_start: i64) -> Cursor {
        let end = last.map_or(Offset(0), |it| Header::parse(it).unwrap().end_offset());
        let tip = Tip {
            offsets: Offset(0)..end,
            last_header: last.map(|it| it[..HEADER_BYTES].to_vec()),
        };
        Cursor::new(tip, Offset(source_start))
    }

    /// The load's offsets and start.
    fn take(cursor: &mut Cursor, bytes: &[u8], source: Range<i64>) -> Option<[i64; 3]> {
        let source = Offset(source.start)..Offset(source.end);
        let load = cursor
            .take(Bytes::copy_from_slice(bytes), source)
            .unwrap()?;
        Some([load.offsets.start.0, load.offsets.end.0, load.start.0])
    }

    #[test]
    fn the_last_batch_is_read_again_and_not_stored_again() {
        let (last, next) = (batch(3, "ab"), batch(9, "c"));
        let mut cursor = after(Some(&last), 0);
        assert_eq!(take(&mut cursor, &[], 0..10), None);
        assert_eq!((cursor.fetch_at, cursor.is_joined()), (Offset(4), false));
        let cut_short = [&last, &next, &batch(10, "d")[..40]].concat();
        assert_eq!(take(&mut cursor, &cut_short, 0..11), Some([5, 10, 0]));
        assert_eq!(cursor.fetch_at, Offset(10));
    }

    #[test]
    fn offsets_are_missing_only_beyond_records_that_the_copy_keeps() {
        let (last, mut thinned) = (batch(3, "ab"), batch(5, "cd"));
        thinned[HEADER_BYTES - 1] = 1;
        let missing = |last: Option<&[u8]>, next: &[u8], start| {
            let bytes = [last.filter(|_| start < 5).unwrap_or_default(), next].concat();
            let load = after(last, start).take(bytes.into(), Offset(start)..Offset(20));
            let missing = load.unwrap().unwrap().missing;
            missing.map(|it| it.start.0..it.end.0)
        };
        assert_eq!(missing(Some(&last), &batch(5, "c"), 0), None);
        assert_eq!(missing(Some(&last), &batch(9, "c"), 0), Some(5..9));
        assert_eq!(missing(Some(&last), &thinned, 0), Some(5..7));
        assert_eq!(missing(Some(&last), &batch(9, "c"), 5), None);
        assert_eq!(missing(None, &batch(9, "c"), 0), None);
    }

    #[test]
    fn a_source_with_other_records_at_the_seam_is_noticed() {
        for other in [batch(3, "xy"), batch(4, "b"), batch(3, "abc")] {
            let outcome = after(Some(&batch(3, "ab")), 0).take(other.into(), Offset(0)..Offset(9));
            assert!(outcome.unwrap_err().contains("offset 4"));
        }
    }

    #[test]
    fn a_copy_never_ends_within_a_batch_that_the_source_starts_in() {
        let mut cursor = after(None, 101);
        assert_eq!(take(&mut cursor, &[], 101..103), None);
        let straddling = batch(100, "abc");
        assert_eq!(
            take(&mut cursor, &straddling, 101..103),
            Some([0, 103, 101])
        );
    }

    #[test]
    fn an_empty_source_gives_the_copy_its_offsets_and_no_unread_record_is_passed() {
        assert_eq!(take(&mut after(None, 50), &[], 50..50), Some([0, 50, 50]));
        assert_eq!(take(&mut after(None, 0), &[], 50..50), None);
    }
}
