//! How every connection between brokers begins.
//!
//! Each side sends a greeting with a random challenge. The dialler then proves that it holds the
//! secret, with an HMAC of both greetings, and only after that does the acceptor do the same.

use std::io;
use std::num::NonZeroU16;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use uuid::Uuid;

use super::secret::{Proof, Secret, Side};
use super::wire::{self, decode, encode};
use super::{Identity, Peer, PeerError};

pub const TIME_MAX: Duration = Duration::from_secs(3);
const FRAME_BYTES_MAX: usize = 512;
pub const MAGIC: &[u8] = b"leat-peer";
/// Raised by any change to what brokers send each other. A dialler greets first and always learns
/// the acceptor's version, so a later release can answer, or dial again, in this one.
pub const VERSION: u8 = 2;
const OTHER_SECRET: &str =
    "the two brokers hold different secrets: give both the same --cluster-secret-file";

/// What a broker tells about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub identity: Identity,
    pub boot_id: u64,
    pub shard_count: NonZeroU16,
}

impl Card {
    pub fn peer(&self) -> Peer {
        Peer {
            node_id: self.identity.node_id,
            disk_id: self.identity.disk_id,
            boot_id: self.boot_id,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// One request and its reply, between brokers of any cluster or none.
    Visit,
    Session(Uuid),
    Lane {
        session: Uuid,
        dialler_shard: u16,
        acceptor_shard: u16,
    },
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

pub async fn as_dialler(
    stream: &mut impl Stream,
    secret: &Secret,
    ours: &Card,
    purpose: Purpose,
) -> Result<Card, PeerError> {
    let sent = greet(stream, (ours, purpose)).await?;
    let received = wire::read(stream, FRAME_BYTES_MAX).await?;
    let theirs = read_greeting(&received)?;
    let transcript = encode(&(sent, received));
    wire::write(stream, &secret.prove(Side::Dialler, &transcript)).await?;
    let proof: Option<Proof> = decode(&wire::read(stream, FRAME_BYTES_MAX).await?)?;
    match proof {
        Some(proof) if secret.verifies(Side::Acceptor, &transcript, &proof) => Ok(theirs),
        _ => Err(PeerError::Refused(OTHER_SECRET.into())),
    }
}

pub async fn as_acceptor(
    stream: &mut impl Stream,
    secret: &Secret,
    ours: &Card,
) -> Result<(Card, Purpose), PeerError> {
    let received = wire::read(stream, FRAME_BYTES_MAX).await?;
    // Ours goes out first, so that a broker of another version learns why it is refused.
    let sent = greet(stream, ours).await?;
    let theirs = read_greeting(&received)?;
    let transcript = encode(&(received, sent));
    let proof = wire::read(stream, FRAME_BYTES_MAX).await?;
    let proven = secret.verifies(Side::Dialler, &transcript, &proof);
    let answer = proven.then(|| secret.prove(Side::Acceptor, &transcript));
    wire::write(stream, &encode(&answer)).await?;
    match proven {
        true => Ok(theirs),
        false => Err(PeerError::Refused(OTHER_SECRET.into())),
    }
}

async fn greet(stream: &mut impl Stream, content: impl Serialize) -> io::Result<Bytes> {
    // A version 4 UUID is 122 bits from the kernel's generator.
    let challenge = Uuid::new_v4();
    let greeting = [MAGIC, &[VERSION], &encode(&(challenge, content))].concat();
    wire::write(stream, &greeting).await?;
    Ok(greeting.into())
}

fn read_greeting<T: DeserializeOwned>(greeting: &[u8]) -> Result<T, PeerError> {
    match greeting.strip_prefix(MAGIC) {
        Some([VERSION, rest @ ..]) => Ok(decode::<(Uuid, T)>(rest)?.1),
        Some([version, ..]) => Err(PeerError::Refused(format!(
            "it speaks version {version} of the peer protocol, and this broker {VERSION}: run the same release on both"
        ))),
        _ => Err(wire::invalid("it does not speak Leat's peer protocol").into()),
    }
}

/// The acceptor's last word on a session, once it knows who is asking.
pub type Verdict = Result<(), Rejection>;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rejection {
    /// Nothing is wrong: it has no cluster yet, or both brokers dialled at once.
    NotNow,
    Because(String),
}

pub async fn read_verdict(stream: &mut impl Stream) -> io::Result<Verdict> {
    decode(&wire::read(stream, FRAME_BYTES_MAX).await?)
}
