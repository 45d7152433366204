//! The registry's refusals, with the codes of Confluent's REST API.

use serde::{Deserialize, Serialize};

/// Its first three digits are the HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code(pub u32);

impl Code {
    pub const BAD_REQUEST: Self = Self(400);
    pub const NO_SUCH_PATH: Self = Self(404);
    pub const WRONG_MEDIA_TYPE: Self = Self(415);
    pub const FORBIDDEN: Self = Self(40301);
    pub const SUBJECT_NOT_FOUND: Self = Self(40401);
    pub const VERSION_NOT_FOUND: Self = Self(40402);
    pub const SCHEMA_NOT_FOUND: Self = Self(40403);
    pub const SUBJECT_SOFT_DELETED: Self = Self(40404);
    pub const SUBJECT_NOT_SOFT_DELETED: Self = Self(40405);
    pub const VERSION_SOFT_DELETED: Self = Self(40406);
    pub const VERSION_NOT_SOFT_DELETED: Self = Self(40407);
    pub const CONFIG_NOT_SET: Self = Self(40408);
    pub const MODE_NOT_SET: Self = Self(40409);
    pub const INCOMPATIBLE: Self = Self(40901);
    pub const INVALID_SCHEMA: Self = Self(42201);
    pub const INVALID_VERSION: Self = Self(42202);
    pub const INVALID_CONFIG: Self = Self(42203);
    pub const INVALID_MODE: Self = Self(42204);
    pub const NOT_PERMITTED: Self = Self(42205);
    pub const REFERENCED: Self = Self(42206);
    pub const INVALID_SUBJECT: Self = Self(42208);
    pub const TOO_LARGE: Self = Self(42209);
    pub const STORE_FAILED: Self = Self(50001);
    pub const TIMED_OUT: Self = Self(50002);
    pub const NO_LEADER: Self = Self(50004);

    pub fn status(self) -> u16 {
        (if self.0 < 1000 { self.0 } else { self.0 / 100 }) as u16
    }
}

/// Also the body of a refusal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    #[serde(rename = "error_code")]
    pub code: Code,
    pub message: String,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, message }
    }
}
