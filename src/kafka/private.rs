//! The private APIs, for what Kafka has no call for.
//!
//! Their keys are far from Kafka's, and from the private ones of other brokers. Their headers are
//! Kafka's, without tagged fields, and their bodies are in postcard's encoding.

use bytes::{BufMut, Bytes};
use futures::future::LocalBoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Session;
use super::codec::{Close, Reader};
use super::mirroring::{APPEND_API, BeginCopy, FindTips, ListCopies, Promote};
use super::monitor::Monitor;
use crate::cluster::AdminRequest;
use crate::error::Refusal;

pub const VERSION: i16 = 0;

/// ApiVersions advertises exactly these, after Kafka's.
pub(super) static PRIVATE_APIS: &[PrivateApi] = &[
    PrivateApi::of::<AdminRequest>(),
    PrivateApi::of::<Monitor>(),
    APPEND_API,
    PrivateApi::of::<ListCopies>(),
    PrivateApi::of::<BeginCopy>(),
    PrivateApi::of::<FindTips>(),
    PrivateApi::of::<Promote>(),
];

/// A request, as both sides know it.
pub trait Private: Serialize + DeserializeOwned + 'static {
    const KEY: i16;
    type Answer: Serialize + DeserializeOwned;
}

/// The body of a reply. A refusal is Kafka's error code and a message.
pub type Reply<R> = Result<<R as Private>::Answer, (i16, String)>;

pub(super) trait PrivateHandler: Private {
    const FRAME_BYTES_MAX: usize = 64 << 10;

    async fn answer(self, session: &Session) -> Result<Self::Answer, Refusal>;
}

type Serve = for<'a> fn(Bytes, &'a Session) -> LocalBoxFuture<'a, Result<Vec<Bytes>, Close>>;

pub(super) struct PrivateApi {
    pub key: i16,
    pub frame_bytes_max: usize,
    pub serve: Serve,
}

impl PrivateApi {
    const fn of<R: PrivateHandler>() -> Self {
        Self {
            key: R::KEY,
            frame_bytes_max: R::FRAME_BYTES_MAX,
            serve: |frame, session| {
                Box::pin(async move {
                    let (correlation_id, request, _) = decode::<R>(&frame)?;
                    Ok(encode::<R>(correlation_id, request.answer(session).await))
                })
            },
        }
    }

    pub fn find(key: i16) -> Option<&'static Self> {
        PRIVATE_APIS.iter().find(|api| api.key == key)
    }
}

/// The correlation id, the request, and the bytes that follow it.
pub(super) fn decode<R: Private>(frame: &Bytes) -> Result<(i32, R, Bytes), Close> {
    let mut header = Reader::new(frame);
    let (key, version, correlation_id) = (header.i16()?, header.i16()?, header.i32()?);
    header.string()?;
    let body = header.into_rest();
    match postcard::take_from_bytes(&body) {
        Ok((request, rest)) if version == VERSION => {
            Ok((correlation_id, request, body.slice_ref(rest)))
        }
        _ => Err(Close::new(format!(
            "a request of kind {key} is malformed, or too new"
        ))),
    }
}

pub(super) fn encode<R: Private>(
    correlation_id: i32,
    outcome: Result<R::Answer, Refusal>,
) -> Vec<Bytes> {
    let reply: Reply<R> = outcome.map_err(|refusal| (refusal.code.code(), refusal.to_string()));
    let body = postcard::to_stdvec(&reply).expect("an answer is serialisable");
    let mut start = Vec::new();
    start.put_u32((size_of_val(&correlation_id) + body.len()) as u32);
    start.put_i32(correlation_id);
    vec![start.into(), body.into()]
}
