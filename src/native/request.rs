//! The frames that a client sends.

use std::slice;

use bytes::{Buf, BufMut, Bytes};

use super::frame::{decode, get_bytes, get_list, get_string};
use super::{Encoder, Handle, Malformed, RequestId, SubscriptionId};
use crate::record::Offset;

/// The most entries in one request, and the most subscriptions on one connection.
pub const ENTRIES_MAX: usize = 16_384;

pub(super) mod kind {
    pub const RESOLVE: u16 = 1;
    pub const PRODUCE: u16 = 2;
    pub const SUBSCRIBE: u16 = 3;
    pub const UNSUBSCRIBE: u16 = 4;
    pub const CREDIT: u16 = 5;
    pub const GROUP: u16 = 6;
    pub const PING: u16 = 7;
    pub const SUBSCRIBE_COMMITTED: u16 = 0x10;
    pub const PRODUCE_IN_TRANSACTION: u16 = 0x11;
    pub const IDENTIFY: u16 = 0x20;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Asks for the handles of a topic's partitions.
    Resolve { id: RequestId, topic: String },
    /// Appends batches durably, in the order sent. One [`Ack`](super::Ack) answers them all.
    Produce { id: RequestId, appends: Vec<Append> },
    /// Starts pushes. A subscription replaces any that has the same id.
    Subscribe(Vec<Subscription>),
    /// Stops pushes, though some may already be on their way.
    Unsubscribe(Vec<SubscriptionId>),
    /// Lets the broker push this many more bytes of batches, across all subscriptions.
    Credit { bytes: u32 },
    /// One of Kafka's consumer group requests, with its header and without its length.
    Group { id: RequestId, request: Bytes },
    /// Asks for a sign of life.
    Ping { id: RequestId },
    /// Like `Subscribe`, up to the last stable offset, and aborted batches come without records.
    SubscribeCommitted(Vec<Subscription>),
    /// Like `Produce`, and adds the partitions to the transaction.
    ProduceInTransaction {
        id: RequestId,
        transactional_id: String,
        appends: Vec<Append>,
    },
    /// Names the program, for quotas.
    Identify { client_id: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Append {
    pub handle: Handle,
    /// Exactly one record batch.
    pub batch: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription {
    pub id: SubscriptionId,
    pub handle: Handle,
    /// The first push starts with the batch that holds this offset.
    pub offset: Offset,
    /// The most to push for this partition at a time, unless one batch is larger.
    pub push_bytes_max: u32,
}

impl Request {
    /// Adds this frame, with its length, to `out`.
    pub fn encode(&self, out: &mut Encoder) {
        match self {
            Self::Resolve { id, topic } => out.frame(kind::RESOLVE, |out| {
                out.fields.put_u32(*id);
                out.put_string(topic);
            }),
            Self::Produce { id, appends } => out.frame(kind::PRODUCE, |out| {
                out.fields.put_u32(*id);
                put_appends(out, appends);
            }),
            Self::ProduceInTransaction {
                id,
                transactional_id,
                appends,
            } => out.frame(kind::PRODUCE_IN_TRANSACTION, |out| {
                out.fields.put_u32(*id);
                out.put_string(transactional_id);
                put_appends(out, appends);
            }),
            Self::Subscribe(new) => out.frame(kind::SUBSCRIBE, |out| put_subscriptions(out, new)),
            Self::SubscribeCommitted(new) => {
                out.frame(kind::SUBSCRIBE_COMMITTED, |out| put_subscriptions(out, new))
            }
            Self::Unsubscribe(ids) => out.frame(kind::UNSUBSCRIBE, |out| {
                ids.iter().for_each(|id| out.fields.put_u32(*id));
            }),
            Self::Credit { bytes } => out.frame(kind::CREDIT, |out| out.fields.put_u32(*bytes)),
            Self::Group { id, request } => out.frame(kind::GROUP, |out| {
                out.fields.put_u32(*id);
                out.put_bytes(slice::from_ref(request));
            }),
            Self::Identify { client_id } => {
                out.frame(kind::IDENTIFY, |out| out.put_string(client_id))
            }
            Self::Ping { id } => out.frame(kind::PING, |out| out.fields.put_u32(*id)),
        }
    }

    /// Reads one frame, given without its length. Batches are slices of `frame`.
    pub fn decode(frame: Bytes) -> Result<Self, Malformed> {
        decode(frame, |kind, body| {
            Ok(match kind {
                kind::RESOLVE => Self::Resolve {
                    id: body.try_get_u32()?,
                    topic: get_string(body)?,
                },
                kind::PRODUCE => Self::Produce {
                    id: body.try_get_u32()?,
                    appends: get_list(body, ENTRIES_MAX, get_append)?,
                },
                kind::SUBSCRIBE => Self::Subscribe(get_list(body, ENTRIES_MAX, get_subscription)?),
                kind::SUBSCRIBE_COMMITTED => {
                    Self::SubscribeCommitted(get_list(body, ENTRIES_MAX, get_subscription)?)
                }
                kind::PRODUCE_IN_TRANSACTION => Self::ProduceInTransaction {
                    id: body.try_get_u32()?,
                    transactional_id: get_string(body)?,
                    appends: get_list(body, ENTRIES_MAX, get_append)?,
                },
                kind::UNSUBSCRIBE => {
                    Self::Unsubscribe(get_list(body, ENTRIES_MAX, |body| Ok(body.try_get_u32()?))?)
                }
                kind::CREDIT => Self::Credit {
                    bytes: body.try_get_u32()?,
                },
                kind::GROUP => Self::Group {
                    id: body.try_get_u32()?,
                    request: get_bytes(body)?,
                },
                kind::PING => Self::Ping {
                    id: body.try_get_u32()?,
                },
                kind::IDENTIFY => Self::Identify {
                    client_id: get_string(body)?,
                },
                unknown => return Err(Malformed::UnknownKind(unknown)),
            })
        })
    }
}

fn put_appends(out: &mut Encoder, appends: &[Append]) {
    for append in appends {
        out.fields.put_u64(append.handle.0);
        out.put_bytes(slice::from_ref(&append.batch));
    }
}

fn put_subscriptions(out: &mut Encoder, subscriptions: &[Subscription]) {
    for subscription in subscriptions {
        out.fields.put_u32(subscription.id);
        out.fields.put_u64(subscription.handle.0);
        out.fields.put_i64(subscription.offset.0);
        out.fields.put_u32(subscription.push_bytes_max);
    }
}

fn get_append(body: &mut Bytes) -> Result<Append, Malformed> {
    Ok(Append {
        handle: Handle(body.try_get_u64()?),
        batch: get_bytes(body)?,
    })
}

fn get_subscription(body: &mut Bytes) -> Result<Subscription, Malformed> {
    Ok(Subscription {
        id: body.try_get_u32()?,
        handle: Handle(body.try_get_u64()?),
        offset: Offset(body.try_get_i64()?),
        push_bytes_max: body.try_get_u32()?,
    })
}
