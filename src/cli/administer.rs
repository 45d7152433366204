//! The calling side of Leat's private API: see [`crate::kafka::administer`].

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, Message, Request, VersionRange,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::client::{Client, Destination, Error};
use crate::cluster::{AdminRequest, ClusterStatus};
use crate::error::ErrorCode;
use crate::kafka::administer::{Answer, KEY, VERSION};

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// Keeps asking for up to `patience` while, say, the controller is being elected.
pub async fn administer(
    client: &Client,
    request: AdminRequest,
    patience: Duration,
) -> Result<ClusterStatus> {
    let (request, began) = (Postcard::<_, 1>(request), Instant::now());
    loop {
        let (code, message) = match client.request(Destination::Any, &request).await {
            Ok(Postcard(Ok(status))) => return Ok(status),
            Ok(Postcard(Err(refusal))) => refusal,
            Err(Error::Incompatible { address, .. }) => {
                return Err(anyhow!(
                    "the broker at {address} is not Leat, or is another release: use its own tools for this"
                ));
            }
            Err(error) => return Err(error.into()),
        };
        let is_passing = ErrorCode::try_from_code(code)
            .is_some_and(|code| code.is_retriable() && code != ErrorCode::UnknownTopicOrPartition);
        if !is_passing || began.elapsed() > patience {
            return Err(anyhow!(message));
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

/// A body in postcard's encoding, behind this version of Kafka's header.
struct Postcard<T, const HEADER_VERSION: i16>(T);

impl Request for Postcard<AdminRequest, 1> {
    const KEY: i16 = KEY;
    type Response = Postcard<Answer, 0>;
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
    fn encode<B: ByteBufMut>(&self, buffer: &mut B, _: i16) -> Result<()> {
        buffer.put_slice(&postcard::to_stdvec(&self.0)?);
        Ok(())
    }

    fn compute_size(&self, _: i16) -> Result<usize> {
        Ok(postcard::to_stdvec(&self.0)?.len())
    }
}

impl<T: DeserializeOwned, const H: i16> Decodable for Postcard<T, H> {
    fn decode<B: ByteBuf>(buffer: &mut B, _: i16) -> Result<Self> {
        Ok(Self(postcard::from_bytes(
            &buffer.copy_to_bytes(buffer.remaining()),
        )?))
    }
}
