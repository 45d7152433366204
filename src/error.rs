//! The vocabulary of refusals. Both protocols carry Kafka's error codes.

use std::borrow::Cow;

pub use kafka_protocol::ResponseError as ErrorCode;
use serde::{Deserialize, Serialize};

/// Why a broker turned a request down: a code for programs and a cause for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(from = "(i16, String)", into = "(i16, String)")]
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

impl From<Refusal> for (i16, String) {
    fn from(refusal: Refusal) -> Self {
        (refusal.code.code(), refusal.message.into())
    }
}

impl From<(i16, String)> for Refusal {
    fn from((code, message): (i16, String)) -> Self {
        let code = ErrorCode::try_from_code(code);
        Self::new(code.unwrap_or(ErrorCode::UnknownServerError), message)
    }
}
