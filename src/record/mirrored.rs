//! Batches that are copied from another cluster, and keep their offsets and their records' bytes.
//!
//! Only the producer id changes. A cluster gives out ids below [`PRODUCER_ID_STEP`], and each
//! mirror in a chain adds that much, so producers of different clusters never share an id.

use bytes::Bytes;

use super::header::{DELETE_HORIZON_FLAG, at, set, split};
use super::{Control, HEADER_BYTES, Header, Offset, crc_matches, invalid, placeholders};
use crate::error::{ErrorCode, Refusal};

const PRODUCER_ID_STEP: i64 = 1 << 48;
/// Bounds the placeholders for one request, to 32,768 and one for each batch.
pub const SKIPPED_OFFSETS_MAX: i64 = 1 << 46;

pub fn is_mirrored_producer(id: i64) -> bool {
    id >= PRODUCER_ID_STEP
}

pub fn can_be_mirrored(header: Header) -> bool {
    header.producer_id() <= i64::MAX - PRODUCER_ID_STEP
}

/// The header that `batch` has in a copy, if it [`can_be_mirrored`].
///
/// The CRC is adjusted instead of computed anew. That spares reading the records, and any damage
/// to them on the way is still found.
pub fn mirrored_header(header: Header, batch: &[u8]) -> Option<[u8; HEADER_BYTES]> {
    let (mut copy, old_id) = (*batch.first_chunk()?, header.producer_id());
    if old_id >= 0 {
        let new_id = old_id.checked_add(PRODUCER_ID_STEP)?;
        let [old, new] = [old_id, new_id].map(|id| crc_fast::crc32_iscsi(&id.to_be_bytes()));
        let crc = header.crc() ^ after_zeros(old ^ new, header.size() - at::PRODUCER_EPOCH);
        set(&mut copy, at::PRODUCER_ID, new_id.to_be_bytes());
        set(&mut copy, at::CRC, crc.to_be_bytes());
    }
    Some(copy)
}

/// Whether two headers are those of one batch, which either side may have compacted.
pub fn is_same_batch(left: Header, right: Header) -> bool {
    let is_as_produced = |header: Header| {
        i64::from(header.record_count()) == header.offset_count()
            && header.attributes() & DELETE_HORIZON_FLAG == 0
    };
    let identity = |it: Header| {
        let producer = (it.producer_id(), it.producer_epoch(), it.base_sequence());
        (it.base_offset(), it.end_offset(), producer)
    };
    identity(left) == identity(right)
        && (left.crc() == right.crc() || !is_as_produced(left) || !is_as_produced(right))
}

/// Checks a mirror's batches, and makes of them a run that covers every offset from `from` on.
/// If there are none, the run reaches `start`. The gaps are deducted from `skips_left`.
///
/// The records are not opened: their first broker has checked them, and the CRC vouches for them.
pub fn check_mirrored(
    mut bytes: Bytes,
    from: Offset,
    start: Offset,
    skips_left: &mut i64,
) -> Result<Vec<Bytes>, Refusal> {
    let (mut run, mut end) = (Vec::new(), from);
    let mut skip = |run: &mut Vec<Bytes>, from: Offset, to: Offset| {
        if !(0..=*skips_left).contains(&(to - from)) {
            return Err(invalid(format!("offset {to} cannot follow offset {from}")));
        }
        *skips_left -= to - from;
        run.extend(placeholders(from..to));
        Ok(())
    };
    if bytes.is_empty() {
        skip(&mut run, from, start.max(from))?;
    }
    while !bytes.is_empty() {
        let (header, ..) = split(&bytes)?;
        check_batch(header, &bytes[..header.size()])?;
        skip(&mut run, end, header.base_offset())?;
        end = header.end_offset();
        run.push(bytes.split_to(header.size()));
    }
    Ok(run)
}

fn check_batch(header: Header, batch: &[u8]) -> Result<(), Refusal> {
    let (records, offsets) = (i64::from(header.record_count()), header.offset_count());
    let has_producer = header.producer_id() >= 0 || header.is_transactional();
    let complaint = if !crc_matches(batch) {
        let cause = format!("the batch at {} fails its CRC", header.base_offset());
        return Err(Refusal::new(ErrorCode::CorruptMessage, cause));
    } else if offsets < 1 || !(0..=offsets).contains(&records) {
        "has a record count that disagrees with its offsets"
    } else if header.base_offset() > Offset(i64::MAX / 2) {
        "has too large an offset"
    } else if has_producer && !is_mirrored_producer(header.producer_id()) {
        "has a producer id that is kept for this cluster's own producers"
    } else if header.is_control() && records > 0 && Control::parse(batch).is_none() {
        "is a control batch, and no transaction marker"
    } else {
        return Ok(());
    };
    let offset = header.base_offset();
    Err(invalid(format!("the batch at {offset} {complaint}")))
}

/// What a difference between two CRCs becomes when `byte_count` more bytes follow.
/// The crate's own way to this builds matrices, and takes longer than a batch's CRC.
fn after_zeros(difference: u32, byte_count: usize) -> u32 {
    /// x to the power of 8, 16, 32 and so on.
    const POWERS: [u32; 32] = {
        let (mut powers, mut index) = ([1 << (31 - 8); 32], 1);
        while index < powers.len() {
            powers[index] = multiply(powers[index - 1], powers[index - 1]);
            index += 1;
        }
        powers
    };
    let bits = (0..POWERS.len()).filter(|bit| byte_count >> bit & 1 == 1);
    bits.fold(difference, |product, bit| multiply(product, POWERS[bit]))
}

/// Multiplies polynomials modulo CRC-32C's. The highest bit is the lowest power.
const fn multiply(mut left: u32, mut right: u32) -> u32 {
    const POLYNOMIAL: u32 = 0x82f6_3b78;
    let mut product = 0;
    while left != 0 {
        product ^= (left >> 31) * right;
        (left, right) = (left << 1, (right >> 1) ^ ((right & 1) * POLYNOMIAL));
    }
    product
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::{BatchBuilder, Compression, LeaderEpoch, Sequence, batches, stamp};

    fn batch_at(offset: i64, producer_id: i64, value: &[u8]) -> Vec<u8> {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, Some(value), &[]);
        let sequence = Sequence {
            producer_id,
            ..Sequence::NONE
        };
        let mut batch = Vec::from(builder.finish(Compression::None, sequence));
        stamp(&mut batch, Offset(offset), LeaderEpoch(0));
        batch
    }

    fn mirrored(mut batch: Vec<u8>) -> Vec<u8> {
        let header = mirrored_header(Header::parse(&batch).unwrap(), &batch).unwrap();
        batch[..HEADER_BYTES].copy_from_slice(&header);
        batch
    }

    fn check(bytes: Vec<u8>) -> Result<Vec<Bytes>, Refusal> {
        let mut skips_left = SKIPPED_OFFSETS_MAX;
        check_mirrored(bytes.into(), Offset(5), Offset(0), &mut skips_left)
    }

    proptest! {
        #[test]
        fn a_moved_producer_id_gives_the_batch_that_would_have_been_built_with_it(
            id in 0..i64::MAX - PRODUCER_ID_STEP,
            size in 0..70_000usize,
        ) {
            let value = vec![id as u8; size];
            let expected = batch_at(9, id + PRODUCER_ID_STEP, &value);
            prop_assert!(mirrored(batch_at(9, id, &value)) == expected);
        }

        #[test]
        fn a_run_covers_every_offset_once(gaps in prop::collection::vec(0..1i64 << 33, 1..8)) {
            let (mut bytes, mut end) = (Vec::new(), 5);
            for gap in &gaps {
                bytes.extend(batch_at(end + gap, -1, b"value"));
                end += gap + 1;
            }
            let (run, mut next, mut records) = (check(bytes)?.concat(), Offset(5), 0);
            for (header, _) in batches(&run) {
                prop_assert_eq!(header.base_offset(), next);
                (next, records) = (header.end_offset(), records + header.record_count());
            }
            prop_assert_eq!((next, records as usize), (Offset(end), gaps.len()));
        }
    }

    #[test]
    fn what_no_mirror_sends_is_refused() {
        let mut damaged = batch_at(5, 7, b"value");
        *damaged.last_mut().unwrap() ^= 1;
        for (bytes, complaint) in [
            (mirrored(damaged), "CRC"),
            (batch_at(5, 7, b"value"), "own producers"),
            (batch_at(4, -1, b"value"), "cannot follow"),
            (batch_at(1 << 50, -1, b"value"), "cannot follow"),
            (batch_at(5, -1, b"value")[..65].to_vec(), "whole"),
        ] {
            assert!(check(bytes).unwrap_err().message.contains(complaint));
        }
    }
}
