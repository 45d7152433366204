//! A transaction coordinator's durable state.

use std::collections::BTreeMap;

use super::TransactionalId;
use super::entry::{Change, Entry};
use crate::groups::records::{RecordStore, read_records, write_record};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Store {
    pub(super) entries: BTreeMap<TransactionalId, Entry>,
}

impl RecordStore for Store {
    fn replay(&mut self, records: &[u8]) -> postcard::Result<()> {
        read_records(records, |id, change| self.change(id, change))
    }

    fn to_records(&self) -> Vec<u8> {
        let mut records = Vec::new();
        for (id, entry) in &self.entries {
            write_record(&mut records, id, &Change::Put(entry.clone()));
        }
        records
    }
}

impl Store {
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
