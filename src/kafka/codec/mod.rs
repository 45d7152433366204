//! Kafka's wire format: request headers, bounded decoding, and replies.
//!
//! Most messages go through the `kafka-protocol` crate, by way of [`decode`]. Produce and Fetch
//! are read and written by hand with [`Reader`] and [`Writer`], since they are the hot paths and
//! carry the record bytes, which must not be copied.

mod bounded;
mod fetch;
mod produce;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::borrow::Cow;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

pub use bounded::decode;
pub use fetch::{FetchRequest, Wanted};
pub use produce::ProduceRequest;
pub use reader::Reader;
pub use writer::Writer;

use crate::cluster::CLUSTER_PARTITIONS_MAX;

/// The longest list that a request may hold: enough to name every partition of a full cluster.
pub const LIST_ITEMS_MAX: usize = 65_536;
const _: () = assert!(CLUSTER_PARTITIONS_MAX <= LIST_ITEMS_MAX);

/// Why a connection must be closed: Kafka's answer to a request that can have no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Close(pub Cow<'static, str>);

impl Close {
    pub fn new(cause: impl Into<Cow<'static, str>>) -> Self {
        Self(cause.into())
    }
}

impl From<Close> for std::io::Error {
    fn from(close: Close) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, close)
    }
}

/// How Produce and Fetch name a topic: by id from version 13 of each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(StrBytes),
    Id(Uuid),
}

/// One request, with its header read and its body not.
#[derive(Debug)]
pub struct Call<'a> {
    pub key: ApiKey,
    pub version: i16,
    correlation_id: i32,
    client_id: &'a [u8],
    body: Reader<'a>,
}

impl<'a> Call<'a> {
    /// Reads the header of a frame that has lost its length prefix.
    pub fn parse(frame: &'a Bytes) -> Result<Self, Close> {
        // The client id has the old encoding in every version.
        let mut body = Reader::new(frame);
        let key = ApiKey::try_from(body.i16()?).map_err(|()| Close::new("unknown API key"))?;
        let (version, correlation_id) = (body.i16()?, body.i32()?);
        let client_id = body.string()?.unwrap_or_default();
        body.flexible = key.request_header_version(version) >= 2;
        body.skip_tags()?;
        Ok(Self {
            key,
            version,
            correlation_id,
            client_id,
            body,
        })
    }

    pub fn client_id(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.client_id)
    }

    pub fn body(&self) -> Reader<'a> {
        self.body.clone()
    }

    pub fn reply_to(&self) -> ReplyTo {
        ReplyTo {
            version: self.version,
            correlation_id: self.correlation_id,
            flexible: self.body.flexible,
            tagged_header: self.key.response_header_version(self.version) >= 1,
        }
    }
}

/// What a reply needs to know of its request, without holding on to the frame.
#[derive(Clone, Copy, Debug)]
pub struct ReplyTo {
    pub version: i16,
    correlation_id: i32,
    flexible: bool,
    tagged_header: bool,
}
