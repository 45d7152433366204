//! A group coordinator's durable state.

use std::collections::BTreeMap;

use super::group::{Change, Group};
use super::records::{RecordStore, read_records, write_record};
use super::{Authority, Name};

#[derive(Clone, Debug, Default)]
pub struct Store {
    pub(super) groups: BTreeMap<Name, Group>,
    /// For each transaction coordinator, the latest term from which a verdict has come.
    pub(super) terms: BTreeMap<u64, u64>,
}

impl RecordStore for Store {
    fn replay(&mut self, records: &[u8]) -> postcard::Result<()> {
        read_records(records, |name, change: Change| {
            if matches!(change, Change::Delete) {
                self.groups.remove(name);
            } else if let Change::Heard(authority) = change {
                self.terms.insert(authority.log, authority.term);
            } else if let Some(group) = self.groups.get_mut(name) {
                group.apply(&change);
            } else {
                self.groups.entry(name.into()).or_default().apply(&change);
            }
        })
    }

    fn to_records(&self) -> Vec<u8> {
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
