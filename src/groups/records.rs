//! The encoding of a coordinator's log and snapshots, for groups and transactions alike.
//!
//! Both are a run of postcard-encoded `(name, change)` records. A snapshot is merely the shortest
//! run that rebuilds the state, so there is one format and one way to read it.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Durable state that is built from records.
pub trait RecordStore: Default + 'static {
    /// Applies a log entry or, to an empty store, a snapshot.
    fn replay(&mut self, records: &[u8]) -> postcard::Result<()>;
    /// A snapshot.
    fn to_records(&self) -> Vec<u8>;
}

pub fn write_record(records: &mut Vec<u8>, name: &str, change: &impl Serialize) {
    postcard::to_io(&(name, change), records).expect("records always encode");
}

pub fn read_records<C: DeserializeOwned>(
    mut records: &[u8],
    mut apply: impl FnMut(&str, C),
) -> postcard::Result<()> {
    while !records.is_empty() {
        let ((name, change), rest) = postcard::take_from_bytes(records)?;
        apply(name, change);
        records = rest;
    }
    Ok(())
}
