//! The unit that a segment is made of: a header, then whole batches or an index page.
//!
//! A batch's own CRC leaves out its offset, length and epoch. The run's header covers those, and
//! is seeded with its place, so bytes that belong elsewhere never pass.

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64, xxh3_64_with_seed};

use super::GroupId;
use crate::record::{self, Header, Offset};

pub const RUN_HEADER_BYTES: usize = 44;
const CHECKED_BYTES: usize = RUN_HEADER_BYTES - 8;
/// A batch's fields up to and including its CRC.
const BATCH_PREFIX_BYTES: usize = 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Batches = 1,
    IndexPage = 2,
}

#[derive(Clone, Copy, Debug)]
pub struct RunHeader {
    pub kind: Kind,
    pub body_bytes: u32,
    /// From the start of this run to the start of the next, past any padding.
    pub stride_bytes: u32,
    pub end_offset: Offset,
    pub max_timestamp: i64,
    pub body_checksum: u64,
}

/// Where a run lies.
#[derive(Clone, Copy)]
pub struct Place {
    pub group: GroupId,
    pub segment: u32,
    pub position: u64,
}

impl Place {
    fn seed(self) -> u64 {
        xxh3_64(
            [self.group.0, self.segment.into(), self.position]
                .map(u64::to_le_bytes)
                .as_flattened(),
        )
    }
}

impl RunHeader {
    pub fn encode(&self, place: Place, header: &mut [u8]) {
        let (checked, checksum) = header.split_at_mut(CHECKED_BYTES);
        let mut fields = &mut *checked;
        fields.put_u32_le(self.kind as u32);
        fields.put_u32_le(self.body_bytes);
        fields.put_u32_le(self.stride_bytes);
        fields.put_i64_le(self.end_offset.0);
        fields.put_i64_le(self.max_timestamp);
        fields.put_u64_le(self.body_checksum);
        checksum.copy_from_slice(&xxh3_64_with_seed(checked, place.seed()).to_le_bytes());
    }

    pub fn decode(place: Place, bytes: &[u8]) -> Option<Self> {
        let (mut fields, mut checksum) = bytes.get(..RUN_HEADER_BYTES)?.split_at(CHECKED_BYTES);
        if xxh3_64_with_seed(fields, place.seed()) != checksum.get_u64_le() {
            return None;
        }
        let kind = fields.get_u32_le();
        let header = Self {
            kind: [Kind::Batches, Kind::IndexPage]
                .into_iter()
                .find(|it| *it as u32 == kind)?,
            body_bytes: fields.get_u32_le(),
            stride_bytes: fields.get_u32_le(),
            end_offset: Offset(fields.get_i64_le()),
            max_timestamp: fields.get_i64_le(),
            body_checksum: fields.get_u64_le(),
        };
        // Whoever walks from run to run must get on.
        let length = RUN_HEADER_BYTES + header.body_bytes as usize;
        (length <= header.stride_bytes as usize).then_some(header)
    }

    /// The body of the run that `bytes` starts with, if every byte of it is as written.
    /// Its batches, if it has any, lie in order between `start` and its end.
    pub fn verified_body(&self, bytes: &Bytes, start: Offset) -> Option<Bytes> {
        let body = bytes.get(RUN_HEADER_BYTES..RUN_HEADER_BYTES + self.body_bytes as usize)?;
        // Reading every byte first has the batches in the cache for the walk over their headers.
        let intact = (self.kind != Kind::Batches
            || end_of_batches(body, start) == Some(self.end_offset))
            && body_checksum(self.kind, body) == self.body_checksum;
        intact.then(|| bytes.slice_ref(body))
    }
}

/// `None` unless `body` is one or more sound batches, in order from `start` on.
fn end_of_batches(body: &[u8], start: Offset) -> Option<Offset> {
    let (mut end, mut sound_bytes) = (start, 0);
    for (_, batch) in record::batches(body) {
        end = end_of_batch(batch, end)?;
        sound_bytes += batch.len();
    }
    (sound_bytes == body.len() && sound_bytes > 0).then_some(end)
}

/// `None` unless `batch` is sound, and begins no earlier than `start`.
pub fn end_of_batch(batch: &[u8], start: Offset) -> Option<Offset> {
    let header = Header::parse(batch)?;
    let (base, count) = (header.base_offset(), header.offset_count());
    let is_sound = base >= start && count > 0 && record::crc_matches(batch);
    base.0.checked_add(count).filter(|_| is_sound).map(Offset)
}

/// For batches this reads only their prefixes, since each holds a CRC of the rest.
pub fn body_checksum(kind: Kind, body: &[u8]) -> u64 {
    match kind {
        Kind::IndexPage => xxh3_64(body),
        Kind::Batches => {
            let mut hasher = Xxh3Default::new();
            record::batches(body)
                .for_each(|(_, batch)| hasher.update(&batch[..BATCH_PREFIX_BYTES]));
            hasher.digest()
        }
    }
}

/// Whole, stamped batches in memory, back to back, as they go to a socket.
#[derive(Clone, Debug)]
pub struct Run {
    /// No batch outside this run has an offset in `start..end`. Compaction may have left gaps.
    pub start: Offset,
    pub end: Offset,
    pub batches: Bytes,
}
