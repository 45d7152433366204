//! The frames that a broker sends.

use std::slice;

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use super::frame::{decode, get_bytes, get_list, get_outcome};
use super::{Encoder, Handle, Malformed, RequestId, SubscriptionId};
use crate::error::Refusal;
use crate::record::{NO_TIMESTAMP, Offset};

mod kind {
    pub const RESOLVED: u16 = 0x81;
    pub const ACKS: u16 = 0x82;
    pub const PUSHES: u16 = 0x83;
    pub const GROUP: u16 = 0x86;
    pub const PONG: u16 = 0x87;
    pub const GOODBYE: u16 = 0xff;
}

/// A reply's lists are bounded by its length alone.
const UNLIMITED: usize = usize::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Resolved {
        id: RequestId,
        outcome: Result<Resolved, Refusal>,
    },
    /// Answers every `Produce` that has finished since the last such frame, in any order.
    Acks(Vec<Ack>),
    Pushes(Vec<Push>),
    /// Kafka's response, with its header and without its length.
    Group {
        id: RequestId,
        response: Bytes,
    },
    Pong {
        id: RequestId,
    },
    /// The client broke the protocol, and the broker is about to hang up.
    Goodbye(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    pub topic_id: Uuid,
    /// Indexed by partition number.
    pub partitions: Vec<Placement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub handle: Handle,
    /// The shard that owns the partition. Any other can serve it too, at more cost.
    pub shard: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ack {
    pub id: RequestId,
    /// One for each append of the request, in the same order.
    pub outcomes: Vec<Result<Stored, Refusal>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub base_offset: Offset,
    /// The records' time, if the topic takes it from the broker's clock.
    pub append_time_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Push {
    pub id: SubscriptionId,
    /// A refusal ends the subscription.
    pub outcome: Result<Pushed, Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pushed {
    /// Where the subscription's next push will start.
    pub next_offset: Offset,
    /// For a committed subscription, the last stable offset.
    pub high_watermark: Offset,
    /// Whole batches, end to end. Decoding always yields them as one slice.
    pub batches: Vec<Bytes>,
}

impl Reply {
    /// Adds this frame, with its length, to `out`.
    pub fn encode(&self, out: &mut Encoder) {
        match self {
            Self::Resolved { id, outcome } => out.frame(kind::RESOLVED, |out| {
                out.fields.put_u32(*id);
                out.put_outcome(outcome, put_resolved);
            }),
            Self::Acks(acks) => out.frame(kind::ACKS, |out| {
                acks.iter().for_each(|ack| put_ack(out, ack));
            }),
            Self::Pushes(pushes) => out.frame(kind::PUSHES, |out| {
                pushes.iter().for_each(|push| put_push(out, push));
            }),
            Self::Group { id, response } => out.frame(kind::GROUP, |out| {
                out.fields.put_u32(*id);
                out.put_bytes(slice::from_ref(response));
            }),
            Self::Pong { id } => out.frame(kind::PONG, |out| out.fields.put_u32(*id)),
            Self::Goodbye(refusal) => out.frame(kind::GOODBYE, |out| out.put_refusal(refusal)),
        }
    }

    /// Reads one frame, given without its length. Batches are slices of `frame`.
    pub fn decode(frame: Bytes) -> Result<Self, Malformed> {
        decode(frame, |kind, body| {
            Ok(match kind {
                kind::RESOLVED => Self::Resolved {
                    id: body.try_get_u32()?,
                    outcome: get_outcome(body, get_resolved)?,
                },
                kind::ACKS => Self::Acks(get_list(body, UNLIMITED, get_ack)?),
                kind::PUSHES => Self::Pushes(get_list(body, UNLIMITED, get_push)?),
                kind::GROUP => Self::Group {
                    id: body.try_get_u32()?,
                    response: get_bytes(body)?,
                },
                kind::PONG => Self::Pong {
                    id: body.try_get_u32()?,
                },
                kind::GOODBYE => {
                    let refusal = get_outcome(body, |_| Ok(()))?.err();
                    Self::Goodbye(refusal.ok_or(Malformed::NoErrorCode)?)
                }
                unknown => return Err(Malformed::UnknownKind(unknown)),
            })
        })
    }
}

fn put_resolved(out: &mut Encoder, resolved: &Resolved) {
    out.fields.put_u128(resolved.topic_id.as_u128());
    for placement in &resolved.partitions {
        out.fields.put_u64(placement.handle.0);
        out.fields.put_u16(placement.shard);
    }
}

fn get_resolved(body: &mut Bytes) -> Result<Resolved, Malformed> {
    Ok(Resolved {
        topic_id: Uuid::from_u128(body.try_get_u128()?),
        partitions: get_list(body, UNLIMITED, |body| {
            Ok(Placement {
                handle: Handle(body.try_get_u64()?),
                shard: body.try_get_u16()?,
            })
        })?,
    })
}

fn put_ack(out: &mut Encoder, ack: &Ack) {
    let count = u16::try_from(ack.outcomes.len()).expect("a request has at most ENTRIES_MAX");
    out.fields.put_u32(ack.id);
    out.fields.put_u16(count);
    for outcome in &ack.outcomes {
        out.put_outcome(outcome, |out, stored| {
            out.fields.put_i64(stored.base_offset.0);
            out.fields
                .put_i64(stored.append_time_ms.unwrap_or(NO_TIMESTAMP));
        });
    }
}

fn get_ack(body: &mut Bytes) -> Result<Ack, Malformed> {
    let id = body.try_get_u32()?;
    let outcomes = (0..body.try_get_u16()?).map(|_| {
        get_outcome(body, |body| {
            Ok(Stored {
                base_offset: Offset(body.try_get_i64()?),
                append_time_ms: Some(body.try_get_i64()?).filter(|&time| time != NO_TIMESTAMP),
            })
        })
    });
    let outcomes = outcomes.collect::<Result<_, _>>()?;
    Ok(Ack { id, outcomes })
}

fn put_push(out: &mut Encoder, push: &Push) {
    out.fields.put_u32(push.id);
    out.put_outcome(&push.outcome, |out, pushed| {
        out.fields.put_i64(pushed.next_offset.0);
        out.fields.put_i64(pushed.high_watermark.0);
        out.put_bytes(&pushed.batches);
    });
}

fn get_push(body: &mut Bytes) -> Result<Push, Malformed> {
    Ok(Push {
        id: body.try_get_u32()?,
        outcome: get_outcome(body, |body| {
            Ok(Pushed {
                next_offset: Offset(body.try_get_i64()?),
                high_watermark: Offset(body.try_get_i64()?),
                batches: vec![get_bytes(body)?],
            })
        })?,
    })
}
