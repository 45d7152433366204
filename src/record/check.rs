//! Decides whether a produced batch may enter a log, by Kafka's rules and with its error codes.

use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};

use super::header::{APPEND_TIME_FLAG, at, seal, set, split};
use super::scan::{Outline, scan};
use super::{Header, NO_TIMESTAMP, Offset, crc_matches, invalid};
use crate::error::{ErrorCode, Refusal};

/// What a topic demands of its batches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    /// Applies to the batch as sent, with its header and after compression.
    pub max_batch_bytes: usize,
    /// Set for compacted topics.
    pub require_keys: bool,
    /// The broker's time, if it replaces the producer's (`LogAppendTime`).
    pub append_time_ms: Option<i64>,
    /// The times that a producer may give its records.
    pub timestamps: RangeInclusive<i64>,
}

/// Checks that `batch` is exactly one sound batch that keeps to `rules`.
///
/// The same bytes come back, uncopied, unless the header's time had to change. Decompressed bytes
/// are deducted from `inflate_bytes_left`, which all the batches of one request share so that the
/// request's cost is bounded.
pub fn check(
    batch: Bytes,
    rules: &Rules,
    inflate_bytes_left: &mut usize,
) -> Result<Bytes, Refusal> {
    let (header, compression, body) = split(&batch)?;
    check_envelope(header, &batch, rules)?;
    check_header(header)?;

    let mut index = 0;
    let mut max_timestamp = NO_TIMESTAMP;
    scan(header, compression, body, inflate_bytes_left, |record| {
        check_record(record, index, rules)?;
        index += 1;
        max_timestamp = max_timestamp.max(record.timestamp);
        Ok(())
    })?;

    let attributes = header.attributes();
    Ok(match rules.append_time_ms {
        Some(now_ms) => retime(batch, attributes | APPEND_TIME_FLAG, now_ms),
        // Retention and look-ups by time trust this field, and older saramas leave it unset.
        None if header.max_timestamp() != max_timestamp => retime(batch, attributes, max_timestamp),
        None => batch,
    })
}

fn check_envelope(header: Header<'_>, batch: &[u8], rules: &Rules) -> Result<(), Refusal> {
    let (size, size_max) = (header.size(), rules.max_batch_bytes);
    if size != batch.len() {
        return Err(invalid("send exactly one batch for each partition"));
    }
    if size > size_max {
        let cause = format!(
            "the batch has {size} bytes and the topic allows {size_max}; \
             send less at once or raise max.message.bytes"
        );
        return Err(Refusal::new(ErrorCode::MessageTooLarge, cause));
    }
    if !crc_matches(batch) {
        let cause = "the batch does not match its CRC";
        return Err(Refusal::new(ErrorCode::CorruptMessage, cause));
    }
    Ok(())
}

fn check_header(header: Header<'_>) -> Result<(), Refusal> {
    let record_count = i64::from(header.record_count());
    if header.base_offset() != Offset(0) {
        Err(invalid("a produced batch must have a base offset of 0"))
    } else if record_count <= 0 {
        Err(invalid("a produced batch must hold at least one record"))
    } else if record_count != header.offset_count() {
        Err(invalid(
            "the batch's record count disagrees with its offsets",
        ))
    } else if header.is_control() {
        Err(invalid("only a broker may write a control batch"))
    } else if header.producer_id() >= 0 && header.base_sequence() < 0 {
        Err(invalid("a batch with a producer id needs a sequence"))
    } else if header.is_transactional() && (header.producer_id() < 0 || header.producer_epoch() < 0)
    {
        Err(invalid(
            "a transactional batch needs a producer id and an epoch",
        ))
    } else if header.has_append_time() {
        let cause = "only a broker may set the timestamp type to LogAppendTime";
        Err(Refusal::new(ErrorCode::InvalidTimestamp, cause))
    } else {
        Ok(())
    }
}

#[inline(always)]
fn check_record(record: Outline, index: i64, rules: &Rules) -> Result<(), Refusal> {
    if record.offset_delta != index {
        Err(invalid("the batch's offsets must count up from 0"))
    } else if rules.require_keys && !record.has_key {
        Err(invalid(
            "the topic is compacted, so every record needs a key",
        ))
    } else if !rules.timestamps.contains(&record.timestamp)
        && record.timestamp != NO_TIMESTAMP
        && rules.append_time_ms.is_none()
    {
        Err(out_of_time(record.timestamp, &rules.timestamps))
    } else {
        Ok(())
    }
}

#[cold]
fn out_of_time(timestamp: i64, allowed: &RangeInclusive<i64>) -> Refusal {
    let (side, setting) = if timestamp < *allowed.start() {
        ("past", "before")
    } else {
        ("future", "after")
    };
    let cause = format!(
        "timestamp {timestamp} is too far in the {side}; \
         correct it or raise message.timestamp.{setting}.max.ms"
    );
    Refusal::new(ErrorCode::InvalidTimestamp, cause)
}

fn retime(batch: Bytes, attributes: u16, max_timestamp: i64) -> Bytes {
    let mut batch = BytesMut::from(batch);
    set(&mut batch, at::ATTRIBUTES, attributes.to_be_bytes());
    set(&mut batch, at::MAX_TIMESTAMP, max_timestamp.to_be_bytes());
    seal(&mut batch);
    batch.freeze()
}
