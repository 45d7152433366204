//! Telling aborted batches from the rest, as a `read_committed` consumer must.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Control, Header, Offset, Thinned, batches};

/// Whether a reader sees the records of open and aborted transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Isolation {
    #[serde(rename = "uncommitted", alias = "read_uncommitted")]
    ReadUncommitted,
    #[default]
    #[serde(rename = "committed", alias = "read_committed")]
    ReadCommitted,
}

impl FromStr for Isolation {
    type Err = &'static str;

    /// Takes Kafka's names too.
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.strip_prefix("read_").unwrap_or(name) {
            "committed" => Ok(Self::ReadCommitted),
            "uncommitted" => Ok(Self::ReadUncommitted),
            _ => Err("the isolation levels are committed and uncommitted"),
        }
    }
}

/// An aborted transaction: its producer's batches from an offset up to its next abort marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer_id: i64,
    pub first_offset: Offset,
}

/// Follows the batches of one read, in order.
#[derive(Clone, Debug, Default)]
pub struct AbortFilter {
    /// The transactions that have not begun yet, the next one last.
    ahead: Vec<Aborted>,
    /// The producers whose aborted transactions have begun and not ended.
    aborting: BTreeSet<i64>,
}

impl AbortFilter {
    /// `aborted` lists every aborted transaction that overlaps the read, in any order.
    pub fn new(mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable_by_key(|it| Reverse(it.first_offset));
        Self {
            ahead: aborted,
            aborting: BTreeSet::new(),
        }
    }

    /// Whether the next batch holds aborted records. It must be shown the markers too.
    #[inline]
    pub fn is_aborted(&mut self, header: Header, batch: &[u8]) -> bool {
        if !header.is_transactional() {
            return false;
        }
        while let Some(begun) = (self.ahead).pop_if(|it| it.first_offset < header.end_offset()) {
            self.aborting.insert(begun.producer_id);
        }
        let is_aborting = self.aborting.contains(&header.producer_id());
        if is_aborting && Control::parse(batch).is_some_and(|control| !control.is_commit) {
            self.aborting.remove(&header.producer_id());
        }
        is_aborting && !header.is_control()
    }
}

/// Takes the records out of the aborted batches in `slices`. The headers stay, so that a reader's
/// position moves on, and nothing else is copied.
pub fn empty_aborted(slices: Vec<Bytes>, aborted: Vec<Aborted>) -> Vec<Bytes> {
    if aborted.is_empty() {
        return slices;
    }
    let (mut filter, mut kept) = (AbortFilter::new(aborted), Vec::new());
    for slice in slices {
        // The batches that stay whole, since the last that did not, and the emptied ones before them.
        let (mut whole, mut emptied) = (0..0, Vec::new());
        for (header, batch) in batches(&slice) {
            let end = whole.end + batch.len();
            if !filter.is_aborted(header, batch) {
                whole.end = end;
                continue;
            }
            if !whole.is_empty() {
                kept.extend([std::mem::take(&mut emptied).into(), slice.slice(whole)]);
            }
            Thinned::new(header, batch, &mut emptied).finish(true);
            whole = end..end;
        }
        kept.extend([emptied.into(), slice.slice(whole)]);
    }
    kept.retain(|slice: &Bytes| !slice.is_empty());
    kept
}
