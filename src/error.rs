//! The vocabulary of refusals. Both protocols carry Kafka's error codes.

use std::borrow::Cow;

pub use kafka_protocol::ResponseError as ErrorCode;

/// Why a broker turned a request down: a code for programs and a cause for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: Cow<'static, str>,
}

impl Refusal {
    pub fn new(code: ErrorCode, message: impl Into<Cow<'static, str>>) -> Self {
        let message = message.into();
        Self { code, message }
    }
}
