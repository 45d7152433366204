//! What can go wrong in a client call, and which of it is worth another try.

use std::fmt::Display;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;

use crate::error::{ErrorCode, Refusal};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The broker said no, or certainly would have.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot talk to the broker at {address}: {cause}")]
    Connection { address: String, cause: String },
    /// The peer does not speak the protocol, or the version of it, that the call needs.
    #[error("the server at {address} {problem}")]
    Incompatible { address: String, problem: String },
    #[error("gave up after {after:?}: {cause}")]
    TimedOut { after: Duration, cause: Box<Error> },
    /// Every other failed delivery means that the record was not written.
    #[error("the records may or may not have been written: {0}")]
    OutcomeUnknown(Box<Error>),
    #[error("the producer's buffer is full; `send` waits for room")]
    BufferFull,
    /// An option or argument cannot be used.
    #[error("{0}")]
    Invalid(String),
    #[error("the runtime that the client ran on has shut down")]
    Stopped,
}

impl Error {
    /// Kafka's code for the refusal behind this error, if there was one.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused(refusal) => Some(refusal.code),
            Self::TimedOut { cause, .. } | Self::OutcomeUnknown(cause) => cause.code(),
            _ => None,
        }
    }

    pub(super) fn connection(address: &str, cause: impl Display) -> Self {
        let (address, cause) = (address.to_owned(), cause.to_string());
        Self::Connection { address, cause }
    }

    pub(super) fn incompatible(address: &str, problem: impl Display) -> Self {
        let (address, problem) = (address.to_owned(), problem.to_string());
        Self::Incompatible { address, problem }
    }

    pub(super) fn refused(code: ErrorCode, message: String) -> Self {
        Refusal::new(code, message).into()
    }

    pub(super) fn timed_out(self, after: Duration) -> Self {
        let cause = Box::new(self);
        Self::TimedOut { after, cause }
    }

    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Connection { .. } => true,
            // A member's epoch is stale only until its next heartbeat is answered, and a
            // transaction is in the way only until its markers are written.
            Self::Refused(Refusal { code, .. }) => {
                code.is_retriable()
                    || matches!(
                        code,
                        ErrorCode::StaleMemberEpoch | ErrorCode::ConcurrentTransactions
                    )
            }
            _ => false,
        }
    }

    /// How long to keep trying in the face of this error, given the caller's own limit.
    pub(super) fn patience(&self, limit: Duration) -> Duration {
        /// News of a topic takes a moment to reach every broker. After that, it is really gone.
        const UNKNOWN_TOPIC: Duration = Duration::from_secs(3);
        match self.code() {
            _ if !self.is_transient() => Duration::ZERO,
            Some(ErrorCode::UnknownTopicOrPartition) => limit.min(UNKNOWN_TOPIC),
            _ => limit,
        }
    }
}

/// Turns the error code in a Kafka response into a `Result`.
pub fn check(code: i16) -> Result<()> {
    explain(code, None, "the request")
}

/// As [`check`], with the broker's own message if it sent one, or else naming `subject`.
pub(crate) fn explain(code: i16, message: Option<&StrBytes>, subject: impl Display) -> Result<()> {
    let Some(code) = ErrorCode::try_from_code(code) else {
        return Ok(());
    };
    let message = match (message.filter(|message| !message.is_empty()), code) {
        (_, ErrorCode::UnknownTopicOrPartition) => format!("{subject} does not exist"),
        (
            _,
            ErrorCode::TopicAuthorizationFailed
            | ErrorCode::ClusterAuthorizationFailed
            | ErrorCode::GroupAuthorizationFailed
            | ErrorCode::TransactionalIdAuthorizationFailed,
        ) => {
            let cause = message
                .filter(|it| !it.is_empty())
                .map_or("not authorized", |it| it);
            format!("{subject}: {cause}; an administrator can grant that with `leat acl allow`")
        }
        (Some(message), _) => message.to_string(),
        (None, _) => format!("the broker answered {code} for {subject}"),
    };
    Err(Error::refused(code, message))
}

/// The answer to a request about one thing.
pub(super) fn only<T>(answers: Vec<T>) -> Result<T> {
    answers.into_iter().next().ok_or_else(unanswered)
}

pub(super) fn unanswered() -> Error {
    let message = "the broker left part of the request unanswered";
    Refusal::new(ErrorCode::UnknownServerError, message).into()
}
