use std::io::Write;

use bytes::Bytes;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::header::{at, seal, set};
use super::layout::put_varint;
use super::*;
use crate::error::ErrorCode::{
    self, CorruptMessage, InvalidRecord, InvalidTimestamp, MessageTooLarge,
    UnsupportedCompressionType,
};

const LAX: Rules = Rules {
    max_batch_bytes: usize::MAX,
    require_keys: false,
    append_time_ms: None,
    timestamps: i64::MIN..=i64::MAX,
};

type Nullable = Option<Vec<u8>>;
/// Timestamp, key, value and headers.
type Owned = (i64, Nullable, Nullable, Vec<(Vec<u8>, Nullable)>);

fn build(contents: &[Owned], compression: Compression) -> Bytes {
    let mut builder = BatchBuilder::new();
    for (timestamp, key, value, headers) in contents {
        let headers = headers.iter().map(|(name, value)| RecordHeader {
            name,
            value: value.as_deref(),
        });
        let headers: Vec<_> = headers.collect();
        builder.push(*timestamp, key.as_deref(), value.as_deref(), &headers);
    }
    builder.finish(compression, Sequence::NONE)
}

fn read(batch: &[u8]) -> Result<Vec<Owned>, Refusal> {
    let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let own_record = |record: Record<'_>| {
        let headers = record.headers.iter();
        let headers = headers.map(|header| (header.name.to_vec(), own(header.value)));
        let (key, value) = (own(record.key), own(record.value));
        (record.timestamp, key, value, headers.collect())
    };
    let scratch = &mut Vec::new();
    let all = records(batch, scratch)?;
    all.map(|record| record.map(own_record)).collect()
}

/// Keyless records with these times.
fn at_times(times: &[i64]) -> Vec<Owned> {
    let record = |&time| (time, None, Some(b"value".to_vec()), Vec::new());
    times.iter().map(record).collect()
}

/// Changes a batch, then makes its length and CRC agree, as a buggy or hostile client would.
fn edited(batch: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut batch = batch.to_vec();
    edit(&mut batch);
    let length = (batch.len() - at::LEADER_EPOCH) as i32;
    set(&mut batch, at::LENGTH, length.to_be_bytes());
    seal(&mut batch);
    batch.into()
}

fn with_body(batch: &[u8], compression: Compression, body: &[u8]) -> Bytes {
    edited(batch, |batch| {
        set(batch, at::ATTRIBUTES, (compression as u16).to_be_bytes());
        batch.splice(HEADER_BYTES.., body.iter().copied());
    })
}

fn checked(batch: &Bytes, rules: &Rules) -> Result<Bytes, Refusal> {
    check(batch.clone(), rules, &mut { INFLATED_BYTES_MAX })
}

fn verdict(batch: &Bytes, rules: &Rules) -> Option<ErrorCode> {
    checked(batch, rules).err().map(|refusal| refusal.code)
}

fn any_contents() -> impl Strategy<Value = Vec<Owned>> {
    let small = || vec(any::<u8>(), 0..20);
    // The large values straddle the scanner's window and the codecs' blocks.
    let large = (any::<u8>(), 0..70_000usize).prop_map(|(byte, length)| vec![byte; length]);
    let value = option::of(prop_oneof![20 => small(), 1 => large]);
    let time = prop_oneof![-1..2_000i64, any::<i64>()];
    let headers = vec((small(), option::of(small())), 0..3);
    vec((time, option::of(small()), value, headers), 1..20)
}

fn any_codec() -> impl Strategy<Value = Compression> {
    proptest::sample::select(&Compression::ALL[..])
}

proptest! {
    #[test]
    fn a_built_batch_is_admitted_uncopied_and_reads_back(
        contents in any_contents(),
        codec in any_codec(),
    ) {
        let batch = build(&contents, codec);
        prop_assert_eq!(checked(&batch, &LAX)?.as_ptr(), batch.as_ptr());
        prop_assert_eq!(read(&batch)?, contents);
    }

    #[test]
    fn whatever_the_broker_admits_a_consumer_can_read(
        contents in any_contents(),
        codec in any_codec(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let batch = edited(&build(&contents, codec), |batch| {
            for (place, byte) in damage {
                *place.get_mut(batch) = byte;
            }
        });
        let readable = read(&batch);
        if checked(&batch, &LAX).is_ok() {
            prop_assert_eq!(readable?.len(), contents.len());
        }
    }

    #[test]
    fn a_search_by_time_agrees_with_a_plain_one(
        times in vec(0..20i64, 1..20),
        codec in any_codec(),
        wanted in 0..22i64,
        from in 95..125i64,
    ) {
        let mut batch = build(&at_times(&times), codec).to_vec();
        stamp(&mut batch, Offset(100), LeaderEpoch(3));
        let expected = (100..).map(Offset).zip(times)
            .find(|&(offset, time)| offset.0 >= from && time >= wanted);
        prop_assert_eq!(first_at_or_after(&batch, wanted, Offset(from))?, expected);
    }

    #[test]
    fn the_size_limit_of_a_push_is_exact(time: i64, value in vec(any::<u8>(), 0..300)) {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, None, &[]);
        let headers = [RecordHeader { name: b"name", value: Some(&value) }];
        let mut grown = builder.clone();
        grown.push(time, None, Some(&value), &headers);
        prop_assert!(!builder.push_within(grown.size() - 1, time, None, Some(&value), &headers));
        prop_assert!(builder.push_within(grown.size(), time, None, Some(&value), &headers));
        prop_assert_eq!(builder.size(), grown.size());
    }
}

#[test]
fn each_broken_header_gets_kafkas_error() {
    let good = build(&at_times(&[5, 6]), Compression::None);
    let cases: [(&str, usize, &[u8], _); 10] = [
        ("any leader epoch", at::LEADER_EPOCH, &[0, 0, 0, 9], None),
        ("old magic", at::MAGIC, &[1], Some(InvalidRecord)),
        ("base offset", at::BASE_OFFSET, &[1], Some(InvalidRecord)),
        ("control", at::ATTRIBUTES, &[0, 0x20], Some(InvalidRecord)),
        (
            "append time",
            at::ATTRIBUTES,
            &[0, 8],
            Some(InvalidTimestamp),
        ),
        (
            "codec",
            at::ATTRIBUTES,
            &[0, 5],
            Some(UnsupportedCompressionType),
        ),
        (
            "count",
            at::RECORD_COUNT,
            &[0, 0, 0, 3],
            Some(InvalidRecord),
        ),
        (
            "last offset",
            at::LAST_OFFSET_DELTA,
            &[0, 0, 0, 2],
            Some(InvalidRecord),
        ),
        ("no sequence", at::PRODUCER_ID, &[0], Some(InvalidRecord)),
        (
            "first offset delta",
            HEADER_BYTES + 3,
            &[2],
            Some(InvalidRecord),
        ),
    ];
    for (name, start, bytes, expected) in cases {
        let batch = edited(&good, |batch| {
            batch[start..][..bytes.len()].copy_from_slice(bytes)
        });
        assert_eq!(verdict(&batch, &LAX), expected, "{name}");
    }
}

#[test]
fn a_count_that_agrees_with_the_offsets_but_not_the_records_is_invalid() {
    for codec in Compression::ALL {
        for count in [0, 1, 3, i32::MAX] {
            let batch = edited(&build(&at_times(&[5, 6]), codec), |batch| {
                set(batch, at::RECORD_COUNT, count.to_be_bytes());
                set(batch, at::LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
            });
            assert_eq!(
                verdict(&batch, &LAX),
                Some(InvalidRecord),
                "{codec} {count}"
            );
            assert!(read(&batch).is_err(), "{codec} {count}");
        }
    }
}

#[test]
fn anything_but_exactly_one_intact_batch_is_refused() {
    let good = build(&at_times(&[5]), Compression::None);
    for length in 0..good.len() {
        assert_eq!(verdict(&good.slice(..length), &LAX), Some(InvalidRecord));
    }
    assert_eq!(verdict(&good.repeat(2).into(), &LAX), Some(InvalidRecord));
    let mut flipped = good.to_vec();
    flipped[good.len() - 2] ^= 1;
    assert_eq!(verdict(&flipped.into(), &LAX), Some(CorruptMessage));
}

#[test]
fn a_compressed_stream_that_is_cut_short_or_runs_on_is_invalid() {
    for codec in &Compression::ALL[1..] {
        let good = build(&at_times(&[5, 6]), *codec);
        for length in HEADER_BYTES..good.len() {
            let cut = edited(&good, |batch| batch.truncate(length));
            assert_eq!(verdict(&cut, &LAX), Some(InvalidRecord), "{codec} {length}");
        }
        let longer = edited(&good, |batch| batch.extend(b"more"));
        assert_eq!(verdict(&longer, &LAX), Some(InvalidRecord), "{codec}");
        assert_eq!(verdict(&good, &LAX), None, "{codec}");
    }
}

#[test]
fn a_topics_rules_hold_at_their_boundaries() {
    let batch = build(&at_times(&[10, NO_TIMESTAMP, 20]), Compression::None);
    let sized = |max_batch_bytes| Rules {
        max_batch_bytes,
        ..LAX
    };
    let timed = |timestamps| Rules { timestamps, ..LAX };
    for (rules, expected) in [
        (sized(batch.len()), None),
        (sized(batch.len() - 1), Some(MessageTooLarge)),
        (timed(10..=20), None),
        (timed(11..=20), Some(InvalidTimestamp)),
        (timed(10..=19), Some(InvalidTimestamp)),
        (
            Rules {
                append_time_ms: Some(7),
                ..timed(0..=1)
            },
            None,
        ),
        (
            Rules {
                require_keys: true,
                ..LAX
            },
            Some(InvalidRecord),
        ),
    ] {
        assert_eq!(verdict(&batch, &rules), expected, "{rules:?}");
    }
}

#[test]
fn an_unset_max_timestamp_is_repaired() {
    for codec in Compression::ALL {
        let good = build(&at_times(&[5, 9, 7]), codec);
        let unset = edited(&good, |batch| set(batch, at::MAX_TIMESTAMP, [0xff; 8]));
        assert_eq!(checked(&unset, &LAX), Ok(good));
    }
}

#[test]
fn append_time_replaces_every_records_time() {
    let rules = Rules {
        append_time_ms: Some(77),
        ..LAX
    };
    let batch = checked(&build(&at_times(&[5, 9]), Compression::Lz4), &rules).unwrap();
    assert!(crc_matches(&batch));
    assert_eq!(read(&batch), Ok(at_times(&[77, 77])));
}

#[test]
fn the_batches_of_a_request_share_one_budget_for_decompression() {
    let contents = [(0, None, Some(vec![0; 100_000]), Vec::new())];
    let plain_bytes = build(&contents, Compression::None).len() - HEADER_BYTES;
    for codec in &Compression::ALL[1..] {
        let batch = build(&contents, *codec);
        let mut bytes_left = 2 * plain_bytes;
        let codes = [(); 3].map(|()| check(batch.clone(), &LAX, &mut bytes_left).err());
        let codes = codes.map(|refusal| refusal.map(|refusal| refusal.code));
        assert_eq!(codes, [None, None, Some(MessageTooLarge)], "{codec}");
    }
}

#[test]
fn a_bomb_is_abandoned_when_the_budget_runs_out() {
    // One record that claims 2 GB, and frames enough to supply 64 GiB of it.
    let mut start = Vec::new();
    for field in [2_000_000_010, 0, 0, 0, -1, 2_000_000_000] {
        put_varint(&mut start, field);
    }
    let mut body = zstd::bulk::compress(&start, 1).unwrap();
    body.extend(
        zstd::bulk::compress(&vec![0; 4 << 20], 1)
            .unwrap()
            .repeat(16 << 10),
    );
    let bomb = with_body(
        &build(&at_times(&[0]), Compression::None),
        Compression::Zstd,
        &body,
    );
    let mut bytes_left = 1 << 20;
    let refusal = check(bomb, &LAX, &mut bytes_left).unwrap_err();
    assert_eq!((refusal.code, bytes_left), (MessageTooLarge, 0));
}

#[test]
fn a_zstd_window_is_admitted_up_to_32_mib() {
    let plain = build(&at_times(&[0]), Compression::None);
    for (window_log, expected) in [(25, None), (26, Some(InvalidRecord))] {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(window_log).unwrap();
        encoder.write_all(&plain[HEADER_BYTES..]).unwrap();
        let batch = with_body(&plain, Compression::Zstd, &encoder.finish().unwrap());
        assert_eq!(verdict(&batch, &LAX), expected, "2^{window_log}");
    }
}

#[test]
fn raw_snappy_is_read_but_its_claimed_length_is_not_trusted() {
    let contents = [(0, None, Some(vec![0; 1 << 20]), Vec::new())];
    let plain = build(&contents, Compression::None);
    let body = snap::raw::Encoder::new().compress_vec(&plain[HEADER_BYTES..]);
    let batch = with_body(&plain, Compression::Snappy, &body.unwrap());
    assert_eq!(verdict(&batch, &LAX), None);
    assert_eq!(read(&batch).unwrap(), contents);

    let claims_128_mib = with_body(&plain, Compression::Snappy, &[0x80, 0x80, 0x80, 0x40, 0, 0]);
    let refusal = checked(&claims_128_mib, &LAX).unwrap_err();
    assert!(refusal.message.contains("claims more"), "{refusal}");
}

#[test]
fn a_sequence_wraps_and_neither_it_nor_a_stamp_spoils_the_crc() {
    let sequence = Sequence {
        producer_id: 7,
        producer_epoch: 2,
        base_sequence: i32::MAX - 1,
    };
    let mut batch = resequence(build(&at_times(&[1, 2, 3]), Compression::None), sequence).to_vec();
    stamp(&mut batch, Offset(40), LeaderEpoch(5));
    assert!(crc_matches(&batch));
    let header = Header::parse(&batch[..HEADER_BYTES]).unwrap();
    assert_eq!((header.producer_id(), header.producer_epoch()), (7, 2));
    assert_eq!(header.last_sequence(), 0);
    assert_eq!(header.end_offset(), Offset(43));
    assert_eq!(header.leader_epoch(), LeaderEpoch(5));
}

#[test]
fn a_walk_over_batches_stops_at_a_partial_one() {
    let batch = build(&at_times(&[1]), Compression::None);
    let three = batch.repeat(3);
    assert_eq!(batches(&three).count(), 3);
    assert_eq!(batches(&three[..three.len() - 1]).count(), 2);
}
