//! A coordinator's durable state, and the encoding of its log and snapshots.
//!
//! Both are a run of postcard-encoded `(transactional id, Change)` records.

use std::collections::BTreeMap;

use super::TransactionalId;
use super::entry::{Change, Entry};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Store {
    pub(super) entries: BTreeMap<TransactionalId, Entry>,
}

impl Store {
    /// Applies a log entry or, to an empty store, a snapshot.
    pub fn apply(&mut self, mut records: &[u8]) -> Result<(), postcard::Error> {
        while !records.is_empty() {
            let ((id, change), rest) = postcard::take_from_bytes::<(&str, Change)>(records)?;
            records = rest;
            self.change(id, change);
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Vec<u8> {
        let mut records = Vec::new();
        for (id, entry) in &self.entries {
            write_record(&mut records, id, &Change::Put(entry.clone()));
        }
        records
    }

    pub(super) fn change(&mut self, id: &str, change: Change) {
        match (change, self.entries.get_mut(id)) {
            (Change::Put(new), None) => _ = self.entries.insert(id.into(), new),
            (Change::Put(new), Some(entry)) => *entry = new,
            (Change::Enrol { logs, at_ms }, Some(entry)) => entry.enrol(&logs, at_ms),
            (Change::Delivered, Some(entry)) => entry.ending = None,
            (Change::Forget, _) => _ = self.entries.remove(id),
            (_, None) => unreachable!("an id is put before it is changed"),
        }
    }
}

pub(super) fn write_record(records: &mut Vec<u8>, id: &str, change: &Change) {
    postcard::to_io(&(id, change), records).expect("records always encode");
}
