//! The frames of a SASL exchange, which come before all others if the broker has logins.

use std::slice;

use bytes::Bytes;

use super::frame::{decode, get_bytes, get_outcome, get_string};
use super::{Encoder, Malformed};
use crate::error::Refusal;

pub(super) const LOGIN: u16 = 0x40;
const LOGIN_REPLY: u16 = 0xc0;

/// Not `Debug`, as a token may be a password.
pub struct LoginRequest {
    /// Only the first frame's counts.
    pub mechanism: String,
    pub token: Bytes,
}

/// The broker's token. After a refusal it hangs up.
pub struct LoginReply(pub Result<Bytes, Refusal>);

impl LoginRequest {
    pub fn encode(&self, out: &mut Encoder) {
        out.frame(LOGIN, |out| {
            out.put_string(&self.mechanism);
            out.put_bytes(slice::from_ref(&self.token));
        });
    }

    pub fn decode(frame: Bytes) -> Result<Self, Malformed> {
        decode(frame, |kind, body| match kind {
            LOGIN => Ok(Self {
                mechanism: get_string(body)?,
                token: get_bytes(body)?,
            }),
            other => Err(Malformed::UnknownKind(other)),
        })
    }
}

impl LoginReply {
    pub fn encode(&self, out: &mut Encoder) {
        out.frame(LOGIN_REPLY, |out| {
            out.put_outcome(&self.0, |out, token| out.put_bytes(slice::from_ref(token)));
        });
    }

    pub fn decode(frame: Bytes) -> Result<Self, Malformed> {
        decode(frame, |kind, body| match kind {
            LOGIN_REPLY => get_outcome(body, get_bytes).map(Self),
            other => Err(Malformed::UnknownKind(other)),
        })
    }
}
