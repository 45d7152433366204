//! The connections between brokers.
//!
//! Two brokers share a *session*: one control connection, and a *lane* for each pair of their
//! shards that can have a Raft group in common. If any of them breaks, the session ends, and the
//! peer counts as down until there is a new one.
//!
//! Lanes carry Raft's frames from shard to shard, on the shards' own rings. Dialling, handshakes,
//! heartbeats and typed messages happen on one ordinary thread, so that a name lookup never
//! stalls a shard, and neither a busy shard nor a full lane is taken for a dead broker.

mod accept;
mod dial;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod handle;
mod handshake;
mod lane;
mod listener;
mod registry;
mod secret;
mod session;
mod station;
#[cfg(test)]
mod tests;
mod wire;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use handle::{Event, Events, Peers};
pub use listener::{Listener, SetupError};
pub use station::attach;

/// What brokers say to each other, apart from Raft's messages.
pub trait Protocol: 'static {
    type Notice: Serialize + DeserializeOwned + Send;
    type Request: Serialize + DeserializeOwned + Send;
    type Reply: Serialize + DeserializeOwned + Send;
}

/// Who a broker says that it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub node_id: i32,
    pub disk_id: Uuid,
    /// `None` until it has founded or joined a cluster.
    pub cluster_id: Option<String>,
}

/// A broker to keep a session with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// `HOST:PORT`, looked up anew for each session.
    pub address: String,
    pub disk_id: Uuid,
}

/// The other end of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub node_id: i32,
    pub disk_id: Uuid,
    /// Differs each time that its process starts.
    pub boot_id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PeerError {
    /// Nothing was sent.
    #[error("{0}")]
    Unreachable(String),
    /// Nothing was sent, and trying again will not help until someone corrects a setting.
    #[error("{0}")]
    Refused(String),
    /// The request may or may not have been acted on.
    #[error("no reply came")]
    Lost,
}

impl From<std::io::Error> for PeerError {
    fn from(error: std::io::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}
