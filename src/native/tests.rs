use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use proptest::collection::vec;
use proptest::prelude::*;
use uuid::Uuid;

use super::*;
use crate::error::{ErrorCode, Refusal};
use crate::record::{BatchBuilder, Compression, LeaderEpoch, Offset, Sequence, stamp};

/// What requests and replies have in common.
trait Frame: Debug + PartialEq + Sized {
    const ENCODE: fn(&Self, &mut Encoder);
    const DECODE: fn(Bytes) -> Result<Self, Malformed>;

    fn wire(&self) -> Bytes {
        let mut encoder = Encoder::new();
        Self::ENCODE(self, &mut encoder);
        encoder.take().concat().into()
    }
}

impl Frame for Request {
    const ENCODE: fn(&Self, &mut Encoder) = Self::encode;
    const DECODE: fn(Bytes) -> Result<Self, Malformed> = Self::decode;
}

impl Frame for Reply {
    const ENCODE: fn(&Self, &mut Encoder) = Self::encode;
    const DECODE: fn(Bytes) -> Result<Self, Malformed> = Self::decode;
}

fn any_bytes() -> impl Strategy<Value = Bytes> + Clone {
    vec(any::<u8>(), 0..40).prop_map(Bytes::from)
}

fn any_refusal() -> impl Strategy<Value = Refusal> {
    let code = any::<i16>().prop_filter_map("0 is success", ErrorCode::try_from_code);
    (code, ".{0,9}").prop_map(|(code, message)| Refusal::new(code, message))
}

fn any_outcome<T: Debug>(
    ok: impl Strategy<Value = T>,
) -> impl Strategy<Value = Result<T, Refusal>> {
    proptest::result::maybe_ok(ok, any_refusal())
}

fn any_request() -> impl Strategy<Value = Request> {
    let handle = || any::<u64>().prop_map(Handle);
    let id = any::<u32>;
    let append = || (handle(), any_bytes()).prop_map(|(handle, batch)| Append { handle, batch });
    let subscription = || {
        (id(), handle(), any::<i64>().prop_map(Offset), any::<u32>()).prop_map(
            |(id, handle, offset, push_bytes_max)| Subscription {
                id,
                handle,
                offset,
                push_bytes_max,
            },
        )
    };
    prop_oneof![
        (id(), ".{0,9}").prop_map(|(id, topic)| Request::Resolve { id, topic }),
        (id(), ".{0,9}", vec(append(), 0..4)).prop_map(|(id, transactional_id, appends)| {
            Request::ProduceInTransaction {
                id,
                transactional_id,
                appends,
            }
        }),
        vec(subscription(), 0..4).prop_map(Request::SubscribeCommitted),
        (id(), vec(append(), 0..4)).prop_map(|(id, appends)| Request::Produce { id, appends }),
        vec(subscription(), 0..4).prop_map(Request::Subscribe),
        vec(id(), 0..4).prop_map(Request::Unsubscribe),
        any::<u32>().prop_map(|bytes| Request::Credit { bytes }),
        (id(), any_bytes()).prop_map(|(id, request)| Request::Group { id, request }),
        id().prop_map(|id| Request::Ping { id }),
        ".{0,9}".prop_map(|client_id| Request::Identify { client_id }),
    ]
}

fn any_reply() -> impl Strategy<Value = Reply> {
    let offset = || any::<i64>().prop_map(Offset);
    let id = any::<u32>;
    let placement = (any::<u64>().prop_map(Handle), any::<u16>())
        .prop_map(|(handle, shard)| Placement { handle, shard });
    let resolved = (
        any::<u128>().prop_map(Uuid::from_u128),
        vec(placement, 0..4),
    )
        .prop_map(|(topic_id, partitions)| Resolved {
            topic_id,
            partitions,
        });
    let stored =
        (offset(), proptest::option::of(0..i64::MAX)).prop_map(|(base_offset, append_time_ms)| {
            Stored {
                base_offset,
                append_time_ms,
            }
        });
    let ack =
        (id(), vec(any_outcome(stored), 0..4)).prop_map(|(id, outcomes)| Ack { id, outcomes });
    let pushed = (offset(), offset(), vec(any_bytes(), 1)).prop_map(
        |(next_offset, high_watermark, batches)| Pushed {
            next_offset,
            high_watermark,
            batches,
        },
    );
    let push = (id(), any_outcome(pushed)).prop_map(|(id, outcome)| Push { id, outcome });
    prop_oneof![
        (id(), any_outcome(resolved)).prop_map(|(id, outcome)| Reply::Resolved { id, outcome }),
        vec(ack, 0..4).prop_map(Reply::Acks),
        vec(push, 0..4).prop_map(Reply::Pushes),
        (id(), any_bytes()).prop_map(|(id, response)| Reply::Group { id, response }),
        id().prop_map(|id| Reply::Pong { id }),
        any_refusal().prop_map(Reply::Goodbye),
    ]
}

fn check_stream<F: Frame>(sent: &[F], copy_below_bytes: usize, read_bytes: usize) {
    let mut encoder = Encoder::copying_below(copy_below_bytes);
    sent.iter().for_each(|frame| F::ENCODE(frame, &mut encoder));
    let length = encoder.len();
    let slices = encoder.take();
    assert!(encoder.is_empty() && slices.iter().all(|slice| !slice.is_empty()));
    let stream = slices.concat();
    assert_eq!(stream.len(), length);

    let (mut buffer, mut received) = (BytesMut::new(), Vec::new());
    for read in stream.chunks(read_bytes) {
        buffer.extend_from_slice(read);
        while let Some(frame) = split_frame(&mut buffer) {
            received.push(F::DECODE(frame).unwrap());
        }
    }
    assert_eq!(received, sent);
}

/// Whatever decodes must encode to the same bytes, so no byte is ignored or read two ways.
fn check_damaged<F: Frame>(frame: &F, (place, byte, cut): (prop::sample::Index, u8, usize)) {
    let mut bytes = frame.wire()[LENGTH_BYTES..].to_vec();
    *place.get_mut(&mut bytes) = byte;
    bytes.truncate(bytes.len().saturating_sub(cut));
    if let Ok(decoded) = F::DECODE(bytes.clone().into()) {
        assert_eq!(decoded.wire()[LENGTH_BYTES..], bytes);
    }
}

proptest! {
    #[test]
    fn frames_survive_however_the_stream_is_cut_up(
        requests in vec(any_request(), 0..5),
        replies in vec(any_reply(), 0..5),
        copy_below_bytes in 0..50usize,
        read_bytes in 1..100usize,
    ) {
        check_stream(&requests, copy_below_bytes, read_bytes);
        check_stream(&replies, copy_below_bytes, read_bytes);
    }

    #[test]
    fn a_damaged_frame_is_refused_or_means_exactly_what_it_says(
        request in any_request(),
        reply in any_reply(),
        damage in (any::<prop::sample::Index>(), any::<u8>(), 0..3usize),
    ) {
        check_damaged(&request, damage);
        check_damaged(&reply, damage);
    }
}

#[test]
fn a_request_may_list_only_so_many_entries() {
    for (count, expected) in [
        (ENTRIES_MAX, None),
        (
            ENTRIES_MAX + 1,
            Some(Malformed::TooManyEntries(ENTRIES_MAX)),
        ),
    ] {
        let frame = Request::Unsubscribe(vec![0; count]).wire();
        assert_eq!(Request::decode(frame.slice(LENGTH_BYTES..)).err(), expected);
    }
}

#[test]
fn batches_pass_through_the_encoder_uncopied() {
    let batch = Bytes::from(vec![1; 100]);
    let mut encoder = Encoder::new();
    push_of(vec![batch.clone(), batch.clone()]).encode(&mut encoder);
    let slices = encoder.take();
    let shared = slices
        .iter()
        .filter(|slice| slice.as_ptr() == batch.as_ptr());
    assert_eq!(shared.count(), 2);
}

#[test]
fn kafka_reads_the_magic_as_a_negative_length() {
    assert!(i32::from_be_bytes(MAGIC) < 0);
}

fn push_of(batches: Vec<Bytes>) -> Reply {
    let outcome = Ok(Pushed {
        next_offset: Offset(43),
        high_watermark: Offset(50),
        batches,
    });
    Reply::Pushes(vec![Push { id: 9, outcome }])
}

/// The bytes under the line `# name` in the specification: each line's digits, up to its remark.
fn vector(name: &str) -> Vec<u8> {
    let lines = include_str!("../../docs/native-protocol.md").lines();
    let lines = lines
        .skip_while(|line| line.strip_prefix("# ") != Some(name))
        .skip(1);
    let digits: Vec<u8> = lines
        .take_while(|line| !line.is_empty() && *line != "```")
        .flat_map(|line| line.bytes().take_while(|&byte| byte != b'#'))
        .filter(|&byte| byte != b' ')
        .collect();
    let parse = |pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
    digits.chunks(2).map(parse).collect()
}

fn check_vector<F: Frame>(name: &str, frame: F) {
    let bytes = Bytes::from(vector(name));
    assert_eq!(
        format!("{:x}", frame.wire()),
        format!("{bytes:x}"),
        "{name}"
    );
    assert_eq!(F::DECODE(bytes.slice(LENGTH_BYTES..)), Ok(frame), "{name}");
}

#[test]
fn the_specifications_greetings_match_the_code() {
    let hello = Hello::new(1);
    assert_eq!(vector("Hello"), hello.encode());
    assert_eq!(Hello::decode(&hello.encode()), Ok(hello));
    let welcome = Welcome {
        version: 1,
        shard: 1,
        shard_count: 2,
        produce_bytes_max: 8 << 20,
    };
    assert_eq!(vector("Welcome"), welcome.encode());
    assert_eq!(Welcome::decode(&welcome.encode()), Ok(welcome));
}

#[test]
fn the_specifications_frames_match_the_code() {
    let mut builder = BatchBuilder::new();
    builder.push(1_700_000_000_000, Some(b"k"), Some(b"hello"), &[]);
    let batch = builder.finish(Compression::None, Sequence::NONE);
    let mut placed = batch.to_vec();
    stamp(&mut placed, Offset(42), LeaderEpoch(1));
    let handle = Handle(1025);
    let refusal = |code| Refusal::new(code, "no");

    check_vector(
        "Resolve",
        Request::Resolve {
            id: 1,
            topic: "logs".into(),
        },
    );
    let partitions = vec![
        Placement {
            handle: Handle(1024),
            shard: 0,
        },
        Placement { handle, shard: 1 },
    ];
    let outcome = Ok(Resolved {
        topic_id: Uuid::from_bytes([0x11; 16]),
        partitions,
    });
    check_vector("Resolved", Reply::Resolved { id: 1, outcome });

    check_vector(
        "Produce",
        Request::Produce {
            id: 2,
            appends: vec![Append { handle, batch }],
        },
    );
    let stored = Stored {
        base_offset: Offset(42),
        append_time_ms: None,
    };
    let acks = [
        (3, Err(refusal(ErrorCode::MessageTooLarge))),
        (2, Ok(stored)),
    ];
    let acks = acks.map(|(id, outcome)| Ack {
        id,
        outcomes: vec![outcome],
    });
    check_vector("Acks", Reply::Acks(acks.into()));

    let subscription = Subscription {
        id: 9,
        handle,
        offset: Offset(42),
        push_bytes_max: 1 << 20,
    };
    check_vector(
        "SubscribeCommitted",
        Request::SubscribeCommitted(vec![subscription]),
    );
    check_vector(
        "ProduceInTransaction",
        Request::ProduceInTransaction {
            id: 6,
            transactional_id: "t".into(),
            appends: Vec::new(),
        },
    );
    check_vector("Subscribe", Request::Subscribe(vec![subscription]));
    check_vector("Credit", Request::Credit { bytes: 8 << 20 });
    check_vector("Pushes", push_of(vec![placed.into()]));
    check_vector("Unsubscribe", Request::Unsubscribe(vec![9]));

    let request = Bytes::from_static(b"\0\x0c\0\0\0\0\0\x07\xff\xff\0\x01g\0\0\0\x01\0\x01m");
    check_vector("Group", Request::Group { id: 4, request });
    let response = Bytes::from_static(b"\0\0\0\x07\0\0");
    check_vector("GroupReply", Reply::Group { id: 4, response });

    let client_id = "app".into();
    check_vector("Identify", Request::Identify { client_id });
    check_vector("Ping", Request::Ping { id: 5 });
    check_vector("Pong", Reply::Pong { id: 5 });
    check_vector(
        "Goodbye",
        Reply::Goodbye(refusal(ErrorCode::InvalidRequest)),
    );
}
