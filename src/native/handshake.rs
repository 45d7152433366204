//! The fixed-size greetings that open a connection. Their layout is the same in every version.

use bytes::{Buf, BufMut};

use super::Malformed;

/// Opens both greetings. Read as the length of a Kafka frame it is negative, so no Kafka client
/// sends it, and a Kafka broker answers it by hanging up.
pub const MAGIC: [u8; 4] = *b"\xccEAT";

/// The newest version of the protocol, which adds transactions and client ids to the first.
pub const VERSION: u16 = 2;
pub const VERSION_MIN: u16 = 1;

/// Asks to stay on whichever shard accepted the connection.
pub const ANY_SHARD: u16 = u16::MAX;

/// The client's greeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub version_min: u16,
    pub version_max: u16,
    /// The shard that should serve the connection. One that does not exist means any.
    pub shard: u16,
}

impl Hello {
    pub const BYTES: usize = 10;

    /// Offers the versions that this crate speaks.
    pub fn new(shard: u16) -> Self {
        Self {
            version_min: VERSION_MIN,
            version_max: VERSION,
            shard,
        }
    }

    /// The newest version that both the sender and this crate speak.
    pub fn common_version(self) -> Option<u16> {
        let newest = self.version_max.min(VERSION);
        (newest >= self.version_min.max(VERSION_MIN)).then_some(newest)
    }

    pub fn encode(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut out = &mut bytes[..];
        out.put_slice(&MAGIC);
        out.put_u16(self.version_min);
        out.put_u16(self.version_max);
        out.put_u16(self.shard);
        bytes
    }

    pub fn decode(bytes: &[u8; Self::BYTES]) -> Result<Self, Malformed> {
        let mut fields = after_magic(bytes)?;
        Ok(Self {
            version_min: fields.get_u16(),
            version_max: fields.get_u16(),
            shard: fields.get_u16(),
        })
    }
}

/// The broker's greeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Welcome {
    /// The version in use from here on. If the client did not offer it, none was in common:
    /// it is then the broker's newest, and the broker hangs up.
    pub version: u16,
    /// The shard that serves this connection.
    pub shard: u16,
    pub shard_count: u16,
    /// The greatest length that the broker accepts of a `Produce` frame.
    pub produce_bytes_max: u32,
}

impl Welcome {
    pub const BYTES: usize = 14;

    pub fn encode(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut out = &mut bytes[..];
        out.put_slice(&MAGIC);
        out.put_u16(self.version);
        out.put_u16(self.shard);
        out.put_u16(self.shard_count);
        out.put_u32(self.produce_bytes_max);
        bytes
    }

    pub fn decode(bytes: &[u8; Self::BYTES]) -> Result<Self, Malformed> {
        let mut fields = after_magic(bytes)?;
        Ok(Self {
            version: fields.get_u16(),
            shard: fields.get_u16(),
            shard_count: fields.get_u16(),
            produce_bytes_max: fields.get_u32(),
        })
    }
}

fn after_magic(greeting: &[u8]) -> Result<&[u8], Malformed> {
    greeting.strip_prefix(&MAGIC).ok_or(Malformed::NotLeat)
}
