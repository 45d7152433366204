//! The native protocol: whatever decodes encodes to the same bytes again.

use bytes::Bytes;
use uuid::Uuid;

use super::{Parser, sample_batch};
use crate::error::{ErrorCode, Refusal};
use crate::native::{
    Ack, Append, Encoder, Handle, Hello, LENGTH_BYTES, LoginReply, LoginRequest, Malformed,
    Placement, Push, Pushed, Reply, Request, Resolved, Stored, Subscription, VERSION, Welcome,
};
use crate::record::{Compression, Offset};

pub const PARSERS: &[Parser] = &[
    Parser {
        check: |input| check(input, Request::decode, Request::encode),
        seeds: requests,
    },
    Parser {
        check: |input| check(input, Reply::decode, Reply::encode),
        seeds: replies,
    },
    Parser {
        check: |input| {
            check(input, LoginRequest::decode, LoginRequest::encode)
                || check(input, LoginReply::decode, LoginReply::encode)
        },
        seeds: logins,
    },
    Parser {
        check: check_greeting,
        seeds: greetings,
    },
];

fn check<F>(
    input: &[u8],
    decode: fn(Bytes) -> Result<F, Malformed>,
    encode: fn(&F, &mut Encoder),
) -> bool {
    let frame = decode(Bytes::copy_from_slice(input));
    let same = |frame| assert_eq!(unprefixed(&frame, encode), input);
    frame.map(same).is_ok()
}

fn check_greeting(input: &[u8]) -> bool {
    let hello = input.as_array().and_then(|it| Hello::decode(it).ok());
    let welcome = input.as_array().and_then(|it| Welcome::decode(it).ok());
    let written = hello.map(|it| it.encode().to_vec());
    let written = written.or(welcome.map(|it| it.encode().to_vec()));
    written.map(|it| assert_eq!(it, input)).is_some()
}

fn unprefixed<F>(frame: &F, encode: fn(&F, &mut Encoder)) -> Vec<u8> {
    let mut encoder = Encoder::new();
    encode(frame, &mut encoder);
    encoder.take().concat().split_off(LENGTH_BYTES)
}

fn refusal() -> Refusal {
    Refusal::new(ErrorCode::NotLeaderOrFollower, "elsewhere")
}

fn requests() -> Vec<Vec<u8>> {
    let (id, handle, name) = (7, Handle(1024), || "orders".to_owned());
    let batch = sample_batch(Compression::None, 1);
    let appends = || {
        let batch = batch.clone();
        vec![Append { handle, batch }]
    };
    let subscriptions = || {
        vec![Subscription {
            id,
            handle,
            offset: Offset(9),
            push_bytes_max: 1 << 20,
        }]
    };
    let requests = [
        Request::Resolve { id, topic: name() },
        Request::Produce {
            id,
            appends: appends(),
        },
        Request::ProduceInTransaction {
            id,
            transactional_id: name(),
            appends: appends(),
        },
        Request::Subscribe(subscriptions()),
        Request::SubscribeCommitted(subscriptions()),
        Request::Unsubscribe(vec![id, id + 1]),
        Request::Credit { bytes: 1 << 20 },
        Request::Group {
            id,
            request: name().into(),
        },
        Request::Ping { id },
        Request::Identify { client_id: name() },
    ];
    Vec::from(requests.map(|it| unprefixed(&it, Request::encode)))
}

fn replies() -> Vec<Vec<u8>> {
    let (id, handle) = (7, Handle(1024));
    let resolved = Resolved {
        topic_id: Uuid::from_u128(1),
        partitions: vec![Placement { handle, shard: 1 }],
    };
    let stored = Stored {
        base_offset: Offset(9),
        append_time_ms: Some(5),
    };
    let pushed = Pushed {
        next_offset: Offset(1),
        high_watermark: Offset(9),
        batches: vec![sample_batch(Compression::None, 1)],
    };
    let (outcome, outcomes) = (Ok(resolved), vec![Ok(stored), Err(refusal())]);
    let pushes = [Ok(pushed), Err(refusal())].map(|outcome| Push { id, outcome });
    let replies = [
        Reply::Resolved { id, outcome },
        Reply::Acks(vec![Ack { id, outcomes }]),
        Reply::Pushes(pushes.into()),
        Reply::Group {
            id,
            response: "answer".into(),
        },
        Reply::Pong { id },
        Reply::Goodbye(refusal()),
    ];
    Vec::from(replies.map(|it| unprefixed(&it, Reply::encode)))
}

fn logins() -> Vec<Vec<u8>> {
    let request = LoginRequest {
        mechanism: "PLAIN".into(),
        token: "\0user\0password".into(),
    };
    vec![
        unprefixed(&request, LoginRequest::encode),
        unprefixed(&LoginReply(Ok("token".into())), LoginReply::encode),
        unprefixed(&LoginReply(Err(refusal())), LoginReply::encode),
    ]
}

fn greetings() -> Vec<Vec<u8>> {
    let welcome = Welcome {
        version: VERSION,
        shard: 0,
        shard_count: 2,
        produce_bytes_max: 1 << 20,
    };
    vec![Hello::new(0).encode().into(), welcome.encode().into()]
}
