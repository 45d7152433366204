//! Which records stay: learning it from the dirty batches, and applying it to any.

use std::ops::Range;

use super::keys::Keys;
use super::markers::Markers;
use super::pace::{PACKED_BYTE_COST, Pace, RECORD_COST};
use crate::error::Refusal;
use crate::record::{self, Compression, Header, Offset, Record, Thinned};

pub struct Sieve {
    keys: Keys,
    /// The dirty offsets that `keys` covers. Later records all stay.
    pub surveyed: Range<Offset>,
    pub saw_tombstone: bool,
    /// Tombstones below this have had their time. It is not above the surveyed offsets.
    pub tombstones_below: Offset,
    pub markers: Markers,
}

/// What working on a batch needs.
pub struct Workbench<'a> {
    pub pace: Pace<'a>,
    /// Holds a batch's decompressed records.
    pub scratch: Vec<u8>,
    /// The batches that stay, until they are written.
    pub out: Vec<u8>,
}

impl Sieve {
    pub fn new(keys: Keys, start: Offset, tombstones_below: Offset, markers: Markers) -> Self {
        Self {
            keys,
            surveyed: start..start,
            saw_tombstone: false,
            tombstones_below,
            markers,
        }
    }

    /// Extends the survey over the next batch. False if the memory ran out on the way.
    pub async fn survey(
        &mut self,
        (header, batch): (Header<'_>, &[u8]),
        is_aborted: bool,
        bench: &mut Workbench<'_>,
    ) -> Result<bool, Refusal> {
        if header.is_control() && !self.keys.keep(header.base_offset()) {
            return Ok(false);
        }
        self.markers.need_a_pass |= header.is_control();
        if is_aborted || header.is_control() {
            self.surveyed.end = header.end_offset();
            return Ok(true);
        }
        bench.pace.spend(opening_cost(header));
        for record in record::records(batch, &mut bench.scratch)? {
            let record = record?;
            let Some(key) = record.key.filter(|_| record.offset >= self.surveyed.start) else {
                continue;
            };
            if !self.keys.insert(key, record.offset) {
                self.surveyed.end = record.offset;
                return Ok(false);
            }
            self.saw_tombstone |= record.value.is_none();
            if bench.pace.spend(RECORD_COST + 4 * key.len()) {
                bench.pace.pause().await;
            }
        }
        self.surveyed.end = header.end_offset();
        Ok(true)
    }

    /// How many records stay of `offsets`, if that is known without reading them.
    pub fn survivors(&self, offsets: Range<Offset>) -> Option<i64> {
        let is_surveyed = self.surveyed.start <= offsets.start && offsets.end <= self.surveyed.end;
        is_surveyed.then(|| self.keys.count_last(offsets))
    }

    /// Adds what stays of a batch to the bench's output, and says whether anything went.
    pub async fn sift(
        &mut self,
        (header, batch): (Header<'_>, &[u8]),
        keep_if_empty: bool,
        bench: &mut Workbench<'_>,
    ) -> Result<bool, Refusal> {
        let (is_clean, out) = (header.base_offset() < self.surveyed.start, &mut bench.out);
        if header.is_control() && is_clean {
            return Ok(self.markers.sift((header, batch), keep_if_empty, out));
        } else if header.is_control() {
            out.extend_from_slice(batch);
            return Ok(false);
        }
        let start = out.len();
        let changed = self
            .sift_records((header, batch), keep_if_empty, bench)
            .await?;
        if is_clean {
            self.markers.note_kept(&bench.out[start..]);
        }
        Ok(changed)
    }

    async fn sift_records(
        &self,
        (header, batch): (Header<'_>, &[u8]),
        keep_if_empty: bool,
        bench: &mut Workbench<'_>,
    ) -> Result<bool, Refusal> {
        let survivors = self.survivors(header.base_offset()..header.end_offset());
        if survivors == Some(0) {
            return Ok(Thinned::new(header, batch, &mut bench.out).finish(keep_if_empty));
        }
        if survivors == Some(header.record_count().into())
            || header.base_offset() >= self.surveyed.end
        {
            bench.out.extend_from_slice(batch);
            return Ok(false);
        }
        bench.pace.spend(opening_cost(header));
        let mut records = record::records(batch, &mut bench.scratch)?;
        let mut thinned = Thinned::new(header, batch, &mut bench.out);
        while let Some((record, stored)) = records.next_stored().transpose()? {
            if self.keeps(&record) {
                thinned.push(record.timestamp, stored);
            }
            if bench.pace.spend(RECORD_COST + stored.len()) {
                bench.pace.pause().await;
            }
        }
        Ok(thinned.finish(keep_if_empty))
    }

    #[inline]
    fn keeps(&self, record: &Record) -> bool {
        if record.offset >= self.surveyed.start {
            return record.offset >= self.surveyed.end || self.keys.is_last(record.offset);
        }
        let has_expired = record.value.is_none() && record.offset < self.tombstones_below;
        !has_expired && record.key.is_some_and(|key| !self.keys.contains(key))
    }
}

fn opening_cost(header: Header) -> usize {
    match header.compression() {
        Some(Compression::None) => 0,
        _ => header.size() * PACKED_BYTE_COST,
    }
}
