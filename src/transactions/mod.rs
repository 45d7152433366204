//! The transaction coordinator: who holds each transactional id, and how its transactions end.
//!
//! This is a pure state machine. Requests and the time go into a [`Coordinator`]; out come records
//! for its log, and verdicts to be carried to every log that took part in a transaction. It runs
//! ahead of its own log, so the caller must hold each reply and each [`Delivery`] back until all
//! records produced before it are durable.

mod coordinator;
mod entry;
mod requests;
mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use coordinator::Coordinator;
pub use entry::Status;
pub use store::Store;

use crate::error::ErrorCode;
use crate::storage::GroupId;

pub type TransactionalId = Arc<str>;

/// One holder of a transactional id. A higher epoch fences all lower ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// What is asked of the coordinator before a log takes a transaction's first write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Enrolment {
    /// Make the log part of the transaction, beginning one if none is open.
    Add,
    /// Confirm that the producer has added it, as those of the older protocol do themselves.
    Verify,
}

/// A producer's wish to end its transaction.
#[derive(Clone, Copy, Debug)]
pub struct End {
    pub producer: Producer,
    pub is_commit: bool,
    /// Under KIP-890 each transaction has an epoch of its own, so that no delayed request can
    /// reach into the next.
    pub bumps_epoch: bool,
}

/// How a transaction ended. Part of the disk format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// With `bumps_epoch`, its epoch is one above the transaction's.
    pub producer: Producer,
    pub is_commit: bool,
    pub bumps_epoch: bool,
    /// Numbers the transactions of a transactional id, from 1.
    pub serial: u64,
}

/// A verdict that must reach each of `logs`, after which [`Coordinator::delivered`] is due.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub id: TransactionalId,
    pub verdict: Verdict,
    /// Partitions, and the logs of group coordinators.
    pub logs: Vec<GroupId>,
}

/// Why a request has no answer, or none yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    Refused(ErrorCode),
    /// Ask again once [`coordinator::Effects::settled`] has named the id.
    AwaitsMarkers,
    /// Ask again after [`Coordinator::supply`].
    NeedsProducerId,
}

impl From<ErrorCode> for Halt {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}
