//! Builds batches by writing each record straight into its wire form.

use std::mem::MaybeUninit;

use bytes::{Bytes, BytesMut};

use super::header::{MAGIC, TRANSACTIONAL_FLAG, at, seal, set};
use super::layout::{nullable_bytes, put_nullable, put_varint, varint_bytes};
use super::{Compression, HEADER_BYTES, LeaderEpoch, NO_TIMESTAMP, Offset, RecordHeader, stamp};

/// How far [`BatchBuilder::clear_ahead`] reaches.
const CLEARED_BYTES: usize = 32 << 10;

/// Who sent a batch and where it falls in their stream, so that a broker can spot a repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
}

impl Sequence {
    /// For a producer that is not idempotent.
    pub const NONE: Self = Self {
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
    };

    fn write(self, batch: &mut [u8]) {
        set(batch, at::PRODUCER_ID, self.producer_id.to_be_bytes());
        set(batch, at::PRODUCER_EPOCH, self.producer_epoch.to_be_bytes());
        set(batch, at::BASE_SEQUENCE, self.base_sequence.to_be_bytes());
    }
}

/// A batch under construction.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    /// Room for the header, then the records so far.
    bytes: Vec<u8>,
    record_count: i32,
    /// The first record's, unless one was given.
    base_timestamp: Option<i64>,
    max_timestamp: i64,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchBuilder {
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// A builder that does not reallocate until its [`size`](Self::size) passes `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            bytes: after_blank_header(bytes),
            record_count: 0,
            base_timestamp: None,
            max_timestamp: NO_TIMESTAMP,
        }
    }

    pub(super) fn timed_from(base_timestamp: i64) -> Self {
        Self {
            base_timestamp: Some(base_timestamp),
            ..Self::new()
        }
    }

    /// The bytes in the batch so far, with its header and before compression.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn record_count(&self) -> i32 {
        self.record_count
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    /// Appends a record, whose `timestamp` is in milliseconds since the Unix epoch.
    #[inline]
    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader<'_>],
    ) {
        self.push_within(usize::MAX, timestamp, key, value, headers);
    }

    /// Appends a record unless that would take the size past `size_max`, and says whether it did.
    #[inline]
    pub fn push_within(
        &mut self,
        size_max: usize,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader<'_>],
    ) -> bool {
        let base_timestamp = self.base_timestamp.unwrap_or(timestamp);
        let timestamp_delta = timestamp.wrapping_sub(base_timestamp);
        let offset_delta = i64::from(self.record_count);
        let header_bytes = headers
            .iter()
            .map(|header| nullable_bytes(Some(header.name)) + nullable_bytes(header.value));
        let length = 1
            + varint_bytes(timestamp_delta)
            + varint_bytes(offset_delta)
            + nullable_bytes(key)
            + nullable_bytes(value)
            + varint_bytes(headers.len() as i64)
            + header_bytes.sum::<usize>();
        let record_bytes = varint_bytes(length as i64) + length;
        if self.size() + record_bytes > size_max {
            return false;
        }

        self.bytes.reserve(record_bytes);
        self.clear_ahead(record_bytes);
        let out = &mut self.bytes;
        put_varint(out, length as i64);
        out.push(0);
        put_varint(out, timestamp_delta);
        put_varint(out, offset_delta);
        put_nullable(out, key);
        put_nullable(out, value);
        put_varint(out, headers.len() as i64);
        for header in headers {
            put_nullable(out, Some(header.name));
            put_nullable(out, header.value);
        }
        self.record_count += 1;
        self.base_timestamp = Some(base_timestamp);
        self.max_timestamp = self.max_timestamp.max(timestamp);
        true
    }

    /// A large batch's memory is not in the CPU's cache. Clearing a stretch brings it there without
    /// reading it, which is far quicker than each record's missing in turn.
    #[inline]
    fn clear_ahead(&mut self, record_bytes: usize) {
        if record_bytes < CLEARED_BYTES
            && self.size() % CLEARED_BYTES + record_bytes > CLEARED_BYTES
        {
            let spare = self.bytes.spare_capacity_mut();
            let length = spare.len().min(record_bytes + CLEARED_BYTES);
            spare[..length].fill(MaybeUninit::new(0));
        }
    }

    /// Completes the batch, at offset 0. Without compression, the records are not copied.
    ///
    /// # Panics
    /// If the batch has outgrown the format's limit of 2 GiB.
    pub fn finish(self, compression: Compression, sequence: Sequence) -> Bytes {
        self.finish_with(0, compression, sequence)
    }

    /// Like [`finish`](Self::finish), for a batch that belongs to its producer's transaction.
    pub fn finish_in_transaction(self, compression: Compression, sequence: Sequence) -> Bytes {
        self.finish_with(TRANSACTIONAL_FLAG, compression, sequence)
    }

    pub(super) fn finish_with(
        self,
        flags: u16,
        compression: Compression,
        sequence: Sequence,
    ) -> Bytes {
        let mut bytes = self.bytes;
        if compression != Compression::None {
            let mut packed = after_blank_header(bytes.len() / 2);
            compression.compress(&bytes[HEADER_BYTES..], &mut packed);
            bytes = packed;
        }
        let length = i32::try_from(bytes.len() - at::LEADER_EPOCH).expect("a batch under 2 GiB");
        let last_offset_delta = self.record_count - 1;
        let batch = &mut bytes[..];
        stamp(batch, Offset(0), LeaderEpoch(-1));
        set(batch, at::LENGTH, length.to_be_bytes());
        set(batch, at::MAGIC, [MAGIC]);
        set(
            batch,
            at::ATTRIBUTES,
            (flags | compression as u16).to_be_bytes(),
        );
        set(
            batch,
            at::LAST_OFFSET_DELTA,
            last_offset_delta.to_be_bytes(),
        );
        let base_timestamp = self.base_timestamp.unwrap_or(NO_TIMESTAMP);
        set(batch, at::BASE_TIMESTAMP, base_timestamp.to_be_bytes());
        set(batch, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        set(batch, at::RECORD_COUNT, self.record_count.to_be_bytes());
        sequence.write(batch);
        seal(batch);
        bytes.into()
    }
}

/// Gives a finished batch another sequence, for a retry under a new producer id or epoch.
/// It is changed in place unless another handle shares its bytes.
///
/// # Panics
/// If `batch` is shorter than a header.
pub fn resequence(batch: Bytes, sequence: Sequence) -> Bytes {
    let mut batch = BytesMut::from(batch);
    sequence.write(&mut batch);
    seal(&mut batch);
    batch.freeze()
}

fn after_blank_header(capacity: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(capacity.max(HEADER_BYTES));
    bytes.resize(HEADER_BYTES, 0);
    bytes
}
