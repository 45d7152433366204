//! The calling side of Leat's private APIs: see [`crate::kafka::private`].
//!
//! Programs make these calls through the methods here, and know nothing of their wire format.

mod cluster;
mod copies;

use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, Message, Request, VersionRange,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::copies::{CopyPartition, Mirroring, Origin, Stretch, Tip};
use super::{Client, Error, Result};
use crate::error::ErrorCode;
use crate::kafka::private::{Private, Reply, VERSION};

impl Client {
    /// Keeps asking while, say, the controller is being elected.
    async fn ask_privately<R: Private>(&self, request: R) -> Result<R::Answer> {
        let request = Postcard::<R, 1>(request);
        self.retry_unless_missing(|| async {
            let reply = self.ask_any(&request, VERSION).await;
            reply.map_err(not_leat)?.0.map_err(refused)
        })
        .await
    }

    /// One attempt, at one broker.
    async fn ask_privately_at<R: Private>(&self, address: &str, request: R) -> Result<R::Answer> {
        let request = Postcard::<R, 1>(request);
        let reply = self.ask_at(address, &request, VERSION).await;
        reply.map_err(not_leat)?.0.map_err(refused)
    }
}

pub(super) fn refused((code, message): (i16, String)) -> Error {
    let code = ErrorCode::try_from_code(code);
    Error::refused(code.unwrap_or(ErrorCode::UnknownServerError), message)
}

pub(super) fn not_leat(error: Error) -> Error {
    match error {
        Error::Incompatible { address, .. } => {
            let problem = "is not Leat, or is another release: use its own tools for this";
            Error::incompatible(&address, problem)
        }
        error => error,
    }
}

/// A body in postcard's encoding, behind this version of Kafka's header.
pub(super) struct Postcard<T, const HEADER_VERSION: i16>(pub T);

impl<R: Private> Request for Postcard<R, 1> {
    const KEY: i16 = R::KEY;
    type Response = Postcard<Reply<R>, 0>;
}

impl<T, const H: i16> Message for Postcard<T, H> {
    const VERSIONS: VersionRange = VersionRange {
        min: VERSION,
        max: VERSION,
    };
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl<T, const H: i16> HeaderVersion for Postcard<T, H> {
    fn header_version(_: i16) -> i16 {
        H
    }
}

impl<T: Serialize, const H: i16> Encodable for Postcard<T, H> {
    fn encode<B: ByteBufMut>(&self, buffer: &mut B, _: i16) -> anyhow::Result<()> {
        buffer.put_slice(&postcard::to_stdvec(&self.0)?);
        Ok(())
    }

    fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
        Ok(postcard::to_stdvec(&self.0)?.len())
    }
}

impl<T: DeserializeOwned, const H: i16> Decodable for Postcard<T, H> {
    fn decode<B: ByteBuf>(buffer: &mut B, _: i16) -> anyhow::Result<Self> {
        Ok(Self(postcard::from_bytes(
            &buffer.copy_to_bytes(buffer.remaining()),
        )?))
    }
}
