//! Raft groups over a shard's storage. Consensus itself is the `raft` crate's.
//!
//! A [`Replica`] joins a Raft node, its log and the [`Machine`] that the log drives. The shard's
//! one [`Host`] gathers what all replicas want saved into the journal's next commit, and what
//! they want sent into one [`Frame`] for each peer. It knows no sockets: frames and news of peers
//! are handed to it. `docs/replication.md` gives the reasoning.

mod election;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod host;
mod leader;
mod member;
mod membership;
mod peers;
mod raft_log;
mod replica;
mod saving;
mod timing;
mod transfer;
mod warming;
mod wire;

pub use host::Host;
pub use peers::Frame;
pub use replica::{Priority, Replica, Standing, Ticket};
pub use warming::{WARM_COUNT, warm};
pub use wire::BadFrame;

use crate::storage::{Entry, Log};
pub use crate::storage::{Membership, NodeId, ReplicaId};

/// State that a log's committed entries build, the same on every replica.
pub trait Machine: 'static {
    fn apply(&mut self, entry: &Entry);
    /// Everything applied so far. These bytes are part of the disk format.
    fn snapshot(&self) -> Vec<u8>;
    /// Replaces the state with a snapshot's.
    fn restore(&mut self, snapshot: &[u8]);
}

/// The state after every entry that a log at rest holds, whether or not it is known to be committed.
pub fn replay<M: Machine + Default>(log: &Log) -> M {
    let ((applied_index, snapshot), state) = (log.machine(), log.state());
    let mut machine = M::default();
    if applied_index > 0 {
        machine.restore(&snapshot);
    }
    let entries = (applied_index + 1..).map_while(|index| state.entry(index));
    entries.for_each(|entry| machine.apply(entry));
    machine
}

type AnyReplica = Replica<dyn Machine>;
