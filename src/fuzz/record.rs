//! Record batches: the broker's scan and a consumer's reader agree on whatever is admitted.

use bytes::Bytes;

use super::Parser;
use crate::record::{
    self, BatchBuilder, Compression, Control, HEADER_BYTES, Header, NO_TIMESTAMP, Offset,
    RecordHeader, Rules, SKIPPED_OFFSETS_MAX, Sequence,
};

pub const PARSERS: &[Parser] = &[
    Parser {
        check: check_produced,
        seeds,
    },
    Parser {
        check: check_mirrored,
        seeds,
    },
];

const RULES: Rules = Rules {
    max_batch_bytes: usize::MAX,
    require_keys: false,
    append_time_ms: None,
    timestamps: i64::MIN..=i64::MAX,
};
/// Far less than a broker allows, so that the fuzzer's time does not go into inflating.
const INFLATED_BYTES_MAX: usize = 1 << 20;

/// Its records' times are those from `count` seconds after 1970, a millisecond apart.
pub fn sample_batch(compression: Compression, count: i64) -> Bytes {
    let mut builder = BatchBuilder::new();
    let header = RecordHeader {
        name: b"name",
        value: Some(b"text"),
    };
    builder.push(1000 * count, Some(b"key"), None, &[header]);
    for number in 1..count {
        builder.push(1000 * count + number, None, Some(b"value"), &[]);
    }
    builder.finish(compression, Sequence::NONE)
}

fn seeds() -> Vec<Vec<u8>> {
    let marker = Control {
        is_commit: true,
        coordinator_epoch: 1,
    };
    let batches = Compression::ALL.map(|codec| sample_batch(codec, 3));
    let batches = batches.into_iter().chain([marker.batch(1 << 48, 0, 5)]);
    batches.map(Vec::from).collect()
}

/// The fuzzer would never guess a CRC, so the input gets the right one, and the right length.
fn sealed(input: &[u8]) -> Option<Bytes> {
    let mut batch = (input.len() >= HEADER_BYTES).then(|| input.to_vec())?;
    batch[8..12].copy_from_slice(&(input.len() as u32 - 12).to_be_bytes());
    record::seal(&mut batch);
    Some(batch.into())
}

fn check_produced(input: &[u8]) -> bool {
    let admit = |batch| record::check(batch, &RULES, &mut { INFLATED_BYTES_MAX }).ok();
    let Some(batch) = sealed(input).and_then(admit) else {
        return false;
    };
    let (header, mut scratch) = (Header::parse(&batch).unwrap(), Vec::new());
    let records = record::records(&batch, &mut scratch).unwrap();
    let records: Vec<_> = records.map(Result::unwrap).collect();
    let offsets = records.iter().map(|it| it.offset.0);
    assert!(offsets.eq(0..header.offset_count()));
    let times = records.iter().map(|it| it.timestamp);
    assert_eq!(times.fold(NO_TIMESTAMP, i64::max), header.max_timestamp());

    let mut scanned = Vec::new();
    record::visit_times(&batch, |offset, time| scanned.push((offset, time))).unwrap();
    let read = records.iter().map(|it| (it.offset, it.timestamp));
    assert!(read.eq(scanned));

    let mut builder = BatchBuilder::new();
    for it in &records {
        let headers: Vec<_> = it.headers.iter().collect();
        builder.push(it.timestamp, it.key, it.value, &headers);
    }
    let (copy, mut scratch) = (
        builder.finish(Compression::None, Sequence::NONE),
        Vec::new(),
    );
    let copied = record::records(&copy, &mut scratch).unwrap();
    let copied: Vec<_> = copied.map(Result::unwrap).collect();
    assert_eq!(copied.len(), records.len());
    for (new, old) in copied.iter().zip(&records) {
        assert_eq!((new.timestamp, new.key), (old.timestamp, old.key));
        assert!(new.value == old.value && new.headers.iter().eq(old.headers.iter()));
    }
    true
}

/// With the placeholders before it, a mirror's batch keeps its offsets.
fn check_mirrored(input: &[u8]) -> bool {
    let (from, mut skips_left) = (Offset(0), SKIPPED_OFFSETS_MAX >> 10);
    let admit = |batch| record::check_mirrored(batch, from, from, &mut skips_left).ok();
    let Some(run) = sealed(input).and_then(admit) else {
        return false;
    };
    let headers: Vec<_> = run.iter().map(|it| Header::parse(it).unwrap()).collect();
    let offset_count = headers.iter().map(|it| it.offset_count()).sum();
    assert_eq!(Offset(offset_count), headers.last().unwrap().end_offset());
    assert!(run.iter().all(|batch| record::crc_matches(batch)));
    true
}
