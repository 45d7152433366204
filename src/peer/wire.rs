//! Frames on the connections that the peer thread reads: a big-endian length, then postcard.

use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The largest notice, request or reply.
pub const MESSAGE_BYTES_MAX: usize = 64 << 20;

pub fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}

pub fn encode(value: &impl Serialize) -> Bytes {
    let encoded = postcard::to_stdvec(value);
    encoded.expect("our types are serialisable").into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(invalid)
}

pub async fn write(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    let length = u32::try_from(frame.len()).map_err(invalid)?;
    let framed = [&length.to_be_bytes(), frame].concat();
    stream.write_all(&framed).await?;
    stream.flush().await
}

/// Memory grows with the bytes that arrive, not with the length that is claimed.
pub async fn read(stream: &mut (impl AsyncRead + Unpin), bytes_max: usize) -> io::Result<Bytes> {
    let length = checked_length(stream.read_u32().await?, bytes_max)?;
    let mut frame = Vec::new();
    if stream.take(length as u64).read_to_end(&mut frame).await? < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(frame.into())
}

pub fn checked_length(claimed: u32, bytes_max: usize) -> io::Result<usize> {
    match claimed as usize {
        length if length <= bytes_max => Ok(length),
        length => Err(invalid(format_args!(
            "a frame claims {length} bytes, over the limit of {bytes_max}"
        ))),
    }
}

pub async fn within<T, E: From<io::Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let late = || io::Error::new(ErrorKind::TimedOut, format!("no answer for {limit:?}"));
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or_else(|_| Err(late().into()))
}
