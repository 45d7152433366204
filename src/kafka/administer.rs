//! Administer: the one private API, for what Kafka has no call for.
//!
//! Its headers are Kafka's, without tagged fields. A request's body is an [`AdminRequest`] and a
//! reply's an [`Answer`], both in postcard's encoding.

use bytes::{BufMut, Bytes};

use super::Session;
use super::codec::{Close, Reader};
use crate::cluster::{AdminRequest, ClusterStatus};

/// Far from Kafka's keys, and from the private ones of other brokers.
pub const KEY: i16 = 21_000;
pub const VERSION: i16 = 0;
pub(super) const FRAME_BYTES_MAX: usize = 64 << 10;

/// A refusal is Kafka's error code and a message.
pub type Answer = Result<ClusterStatus, (i16, String)>;

pub(super) async fn answer(frame: &Bytes, session: &Session) -> Result<Vec<Bytes>, Close> {
    let mut header = Reader::new(frame);
    let (_key, version, correlation_id) = (header.i16()?, header.i16()?, header.i32()?);
    header.string()?;
    let request = postcard::from_bytes::<AdminRequest>(&header.into_rest()).ok();
    let request = request.filter(|_| version == VERSION);
    let request = request.ok_or(Close::new("an Administer request is malformed, or too new"))?;
    let outcome = session.broker.administer(request).await;
    let answer: Answer = outcome.map_err(|refusal| (refusal.code.code(), refusal.to_string()));
    let body = postcard::to_stdvec(&answer).expect("an answer is serialisable");
    let mut start = Vec::new();
    start.put_u32((size_of_val(&correlation_id) + body.len()) as u32);
    start.put_i32(correlation_id);
    Ok(vec![start.into(), body.into()])
}
