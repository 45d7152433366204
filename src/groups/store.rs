//! A coordinator's durable state, and the encoding of its log and snapshots.
//!
//! Both are a run of postcard-encoded `(group name, Change)` records. A snapshot is merely the
//! shortest run that rebuilds the state, so there is one format and one way to read it.

use std::collections::BTreeMap;

use super::group::{Change, Group};
use super::{Authority, Name};

#[derive(Clone, Debug, Default)]
pub struct Store {
    pub(super) groups: BTreeMap<Name, Group>,
    /// For each transaction coordinator, the latest term from which a verdict has come.
    pub(super) terms: BTreeMap<u64, u64>,
}

impl Store {
    /// Applies a log entry or, to an empty store, a snapshot.
    pub fn apply(&mut self, mut records: &[u8]) -> Result<(), postcard::Error> {
        while !records.is_empty() {
            let ((name, change), rest) = postcard::take_from_bytes::<(&str, Change)>(records)?;
            records = rest;
            if matches!(change, Change::Delete) {
                self.groups.remove(name);
            } else if let Change::Heard(authority) = change {
                self.terms.insert(authority.log, authority.term);
            } else if let Some(group) = self.groups.get_mut(name) {
                group.apply(&change);
            } else {
                self.groups.entry(name.into()).or_default().apply(&change);
            }
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Vec<u8> {
        let mut records = Vec::new();
        for (name, group) in &self.groups {
            group.snapshot(&mut |change| write_record(&mut records, name, &change));
        }
        for (&log, &term) in &self.terms {
            write_record(&mut records, "", &Change::Heard(Authority { log, term }));
        }
        records
    }
}

pub(super) fn write_record(records: &mut Vec<u8>, group: &str, change: &Change) {
    postcard::to_io(&(group, change), records).expect("records always encode");
}
