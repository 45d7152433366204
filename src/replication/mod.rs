//! Raft groups over a shard's storage. Consensus itself is the `raft` crate's.
//!
//! A [`Replica`] joins a Raft node, its log and the [`Machine`] that the log drives. The shard's
//! one [`Host`] gathers what all replicas want saved into the journal's next commit.

mod host;
mod raft_log;
mod replica;

pub use host::Host;
pub use raft::eraftpb::{Message, MessageType};
pub use replica::{Priority, Replica, Ticket};

use crate::storage::Entry;

/// State that a log's committed entries build, the same on every replica.
pub trait Machine: 'static {
    fn apply(&mut self, entry: &Entry);
    /// Everything applied so far. These bytes are part of the disk format.
    fn snapshot(&self) -> Vec<u8>;
    /// Replaces the state with a snapshot's.
    fn restore(&mut self, snapshot: &[u8]);
}
