//! A consumer's view of records, borrowed from the batch or from its decompressed copy.

use std::fmt;

use super::header::split;
use super::layout::{parse_header, parse_record};
use super::{Compression, Header, INFLATED_BYTES_MAX, Offset, malformed};
use crate::error::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: RecordHeaders<'a>,
}

/// One of a record's headers. Names may repeat, and are UTF-8 by convention only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordHeader<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// A record's headers, decoded only when asked for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RecordHeaders<'a>(&'a [u8]);

impl<'a> RecordHeaders<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = RecordHeader<'a>> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || parse_header(&mut rest))
            .map(|(name, value)| RecordHeader { name, value })
    }
}

impl fmt::Debug for RecordHeaders<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

/// Reads the records of one batch, decompressing into `scratch` if need be. The CRC is not checked.
pub fn records<'a>(batch: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<Records<'a>, Refusal> {
    let (header, compression, body) = split(batch)?;
    if compression == Compression::None {
        return Ok(Records::new(header, body));
    }
    scratch.clear();
    compression.inflate(body, &mut { INFLATED_BYTES_MAX }, |source| {
        source.read_to_end(scratch)
    })?;
    Ok(Records::new(header, scratch))
}

/// The records of one batch. It ends after yielding an error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    header: Header<'a>,
    rest: &'a [u8],
    records_left: i32,
}

impl<'a> Records<'a> {
    /// Reads `plain`: what follows `header` in its batch, already decompressed.
    pub fn new(header: Header<'a>, plain: &'a [u8]) -> Self {
        Self {
            header,
            rest: plain,
            records_left: header.record_count(),
        }
    }

    /// Like `next`, and with the bytes that the record takes in its batch once decompressed.
    #[inline]
    pub fn next_stored(&mut self) -> Option<Result<(Record<'a>, &'a [u8]), Refusal>> {
        let from_start = self.rest;
        let record = self.next()?;
        Some(record.map(|record| (record, &from_start[..from_start.len() - self.rest.len()])))
    }

    #[inline]
    fn parse_next(&mut self) -> Option<Record<'a>> {
        let from_start = self.rest;
        let fields = parse_record(&mut self.rest)?;
        let end = from_start.len() - self.rest.len();
        Some(Record {
            offset: self.header.base_offset() + fields.offset_delta,
            timestamp: self.header.timestamp(fields.timestamp_delta),
            key: fields.key,
            value: fields.value,
            headers: RecordHeaders(&from_start[end - fields.header_bytes..end]),
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Refusal>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.records_left > 0 {
            self.records_left -= 1;
            if let Some(record) = self.parse_next() {
                return Some(Ok(record));
            }
        } else if self.rest.is_empty() {
            return None;
        }
        (self.records_left, self.rest) = (0, &[]);
        Some(Err(malformed()))
    }
}
