//! A shard's durable logs. `docs/disk-format.md` describes the bytes.
//!
//! Each Raft group has a [`Log`]. Every change to it is a record in the shard's one journal,
//! and is durable when that record's commit is. Batches wait in memory until they are *placed*
//! in the log's segments: by a checkpoint, or at once if they are large. A checkpoint saves
//! every log's state, which frees the journal behind it.
//!
//! Everything here belongs to one shard, and knows nothing of sockets.

mod cache;
mod checkpoint;
mod compaction;
mod directory;
mod draft;
mod entry;
mod error;
mod files;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod hold;
mod index;
mod inspect;
mod journal;
mod limits;
mod listing;
mod load;
mod log;
mod place;
mod read;
mod readings;
mod recovery;
mod repair;
mod retention;
mod reuse;
mod run;
mod salvage;
mod scrub;
pub(crate) mod sealed_file;
mod segment;
mod space;
mod state;
mod store;
mod sweep;
mod write_behind;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use compaction::{Compaction, Outcomes};
pub use directory::DataDir;
pub use draft::Draft;
pub use entry::{Entry, EntryId, Membership, NodeId, Payload, ReplicaId, Vote};
pub use error::StorageError;
pub use inspect::{Loss, Piece};
pub use journal::Sequence;
pub use limits::Limits;
pub use log::{Log, Owner, Rolling, WriteLock};
pub use read::Cursor;
pub use repair::{Coverage, Repair};
pub use retention::Retention;
pub use salvage::{Diagnosis, Origin};
pub use scrub::Scrubbed;
pub use state::{LogState, Snapshot};
pub use store::{Append, Store};

/// The hot paths that benchmarks time.
#[doc(hidden)]
pub mod internals {
    pub use super::index::{Key, Point, last_point};
    pub use super::journal::{CommitBuilder, Mark};
    pub use super::state::Change;
}

/// Names a Raft group for ever: it is never reused, and no other name reaches the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId(pub u64);

impl GroupId {
    /// A topic's partitions have consecutive ids, so this spreads them evenly.
    pub fn shard(self, shard_count: usize) -> usize {
        (self.0 % shard_count as u64) as usize
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
