//! The fixed header at the front of every batch, read and written in place.

use super::{Compression, LeaderEpoch, Offset, invalid};
use crate::error::{ErrorCode, Refusal};

pub const HEADER_BYTES: usize = 61;

/// Where each field starts. All are big-endian.
pub(super) mod at {
    pub const BASE_OFFSET: usize = 0;
    /// Counts the bytes after itself.
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    /// Covers the bytes after itself.
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

pub(super) const MAGIC: u8 = 2;
pub(super) const COMPRESSION_MASK: u16 = 0b111;
pub(super) const APPEND_TIME_FLAG: u16 = 1 << 3;
pub(super) const TRANSACTIONAL_FLAG: u16 = 1 << 4;
pub(super) const CONTROL_FLAG: u16 = 1 << 5;
pub(super) const DELETE_HORIZON_FLAG: u16 = 1 << 6;

/// A view of a batch's header. It vouches for the magic byte and a plausible length, no more.
#[derive(Clone, Copy, Debug)]
pub struct Header<'a>(&'a [u8; HEADER_BYTES]);

impl<'a> Header<'a> {
    /// Views the front of `bytes`, which need not hold the rest of the batch.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = Self(bytes.first_chunk()?);
        let length = i32::from_be_bytes(header.field(at::LENGTH));
        let length_min = (HEADER_BYTES - at::LEADER_EPOCH) as i32;
        (header.0[at::MAGIC] == MAGIC && length >= length_min).then_some(header)
    }

    #[inline]
    fn field<const N: usize>(self, start: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[start + index])
    }

    /// The bytes in the whole batch, this header included.
    #[inline]
    pub fn size(self) -> usize {
        at::LEADER_EPOCH + u32::from_be_bytes(self.field(at::LENGTH)) as usize
    }

    #[inline]
    pub fn base_offset(self) -> Offset {
        Offset(i64::from_be_bytes(self.field(at::BASE_OFFSET)))
    }

    /// The offset after the batch's last.
    #[inline]
    pub fn end_offset(self) -> Offset {
        self.base_offset() + self.offset_count()
    }

    /// The offsets that the batch spans. Compaction can leave it with fewer records.
    #[inline]
    pub fn offset_count(self) -> i64 {
        i64::from(i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))) + 1
    }

    #[inline]
    pub fn record_count(self) -> i32 {
        i32::from_be_bytes(self.field(at::RECORD_COUNT))
    }

    #[inline]
    pub fn leader_epoch(self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(at::LEADER_EPOCH)))
    }

    #[inline]
    pub fn max_timestamp(self) -> i64 {
        i64::from_be_bytes(self.field(at::MAX_TIMESTAMP))
    }

    /// Negative when the producer is not idempotent.
    #[inline]
    pub fn producer_id(self) -> i64 {
        i64::from_be_bytes(self.field(at::PRODUCER_ID))
    }

    #[inline]
    pub fn producer_epoch(self) -> i16 {
        i16::from_be_bytes(self.field(at::PRODUCER_EPOCH))
    }

    #[inline]
    pub fn base_sequence(self) -> i32 {
        i32::from_be_bytes(self.field(at::BASE_SEQUENCE))
    }

    /// The last record's sequence, which wraps from `i32::MAX` to 0. It is -1 if there is none.
    #[inline]
    pub fn last_sequence(self) -> i32 {
        match self.base_sequence() {
            ..0 => -1,
            base => ((i64::from(base) + self.offset_count() - 1) & i64::from(i32::MAX)) as i32,
        }
    }

    /// `None` when the header names a codec that Kafka does not define.
    #[inline]
    pub fn compression(self) -> Option<Compression> {
        let code = self.attributes() & COMPRESSION_MASK;
        Compression::ALL.get(usize::from(code)).copied()
    }

    /// Whether the batch holds a transaction marker in place of a user's records.
    #[inline]
    pub fn is_control(self) -> bool {
        self.attributes() & CONTROL_FLAG != 0
    }

    #[inline]
    pub fn is_transactional(self) -> bool {
        self.attributes() & TRANSACTIONAL_FLAG != 0
    }

    /// Whether the broker's clock, in `max_timestamp`, overrides every record's own time.
    #[inline]
    pub fn has_append_time(self) -> bool {
        self.attributes() & APPEND_TIME_FLAG != 0
    }

    /// From when compaction may remove the batch's marker, if that has been decided.
    pub fn delete_horizon_ms(self) -> Option<i64> {
        let base_timestamp = i64::from_be_bytes(self.field(at::BASE_TIMESTAMP));
        (self.attributes() & DELETE_HORIZON_FLAG != 0).then_some(base_timestamp)
    }

    pub(super) fn crc(self) -> u32 {
        u32::from_be_bytes(self.field(at::CRC))
    }

    #[inline]
    pub(super) fn attributes(self) -> u16 {
        u16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    /// The time of a record that stores `delta`.
    #[inline]
    pub(super) fn timestamp(self, delta: i64) -> i64 {
        if self.has_append_time() {
            return self.max_timestamp();
        }
        i64::from_be_bytes(self.field(at::BASE_TIMESTAMP)).wrapping_add(delta)
    }
}

/// Walks the whole batches at the front of `bytes`, and stops at a partial or unreadable one.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = (Header<'_>, &[u8])> {
    std::iter::from_fn(move || {
        let header = Header::parse(bytes)?;
        Some((header, bytes.split_off(..header.size())?))
    })
}

/// Gives a batch its place in a log. The CRC covers neither field, so it stays valid.
///
/// # Panics
/// If `batch` is shorter than those fields, which take its first 16 bytes.
#[inline]
pub fn stamp(batch: &mut [u8], base: Offset, epoch: LeaderEpoch) {
    set(batch, at::BASE_OFFSET, base.0.to_be_bytes());
    set(batch, at::LEADER_EPOCH, epoch.0.to_be_bytes());
}

/// Whether `batch`, which is exactly one batch, has the checksum that it states.
pub fn crc_matches(batch: &[u8]) -> bool {
    Header::parse(batch).is_some_and(|header| header.field(at::CRC) == crc(batch))
}

/// Brings the checksum up to date after a change to the bytes that it covers.
pub fn seal(batch: &mut [u8]) {
    set(batch, at::CRC, crc(batch));
}

fn crc(batch: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..]).to_be_bytes()
}

#[inline]
pub(super) fn set<const N: usize>(batch: &mut [u8], start: usize, value: [u8; N]) {
    batch[start..start + N].copy_from_slice(&value);
}

/// Splits the first batch of `bytes` into its header, its codec and its records as stored.
pub(super) fn split(bytes: &[u8]) -> Result<(Header<'_>, Compression, &[u8]), Refusal> {
    let (header, batch) = batches(bytes)
        .next()
        .ok_or_else(|| invalid("expected a whole record batch in the format of magic 2"))?;
    let compression = header.compression().ok_or_else(|| {
        let cause = "the batch's codec is unknown; use gzip, snappy, lz4, zstd or none";
        Refusal::new(ErrorCode::UnsupportedCompressionType, cause)
    })?;
    match &batch[HEADER_BYTES..] {
        // A batch that compaction emptied holds no compressed stream, whatever its header says.
        [] => Ok((header, Compression::None, &[])),
        body => Ok((header, compression, body)),
    }
}
