//! Offsets that were committed within transactions, and wait for those to end.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::settings::ENTRY_BYTES;
use super::{Committed, TopicPartition};

/// One transaction of one producer, whose later ones have higher serials. Part of the disk format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    pub producer_id: i64,
    pub serial: u64,
}

/// Who speaks of a transaction: the leader of a transaction coordinator's log in some term.
/// Part of the disk format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Authority {
    pub log: u64,
    pub term: u64,
}

impl Authority {
    /// The term, as markers carry it.
    pub fn epoch(self) -> i32 {
        self.term as i32
    }
}

/// Part of the disk format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Staged {
    pub at: TopicPartition,
    pub transaction: Transaction,
    /// `None` once a later commit has taken effect, which this one must not undo.
    pub offset: Option<Committed>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Pending {
    /// Never empty, oldest first, and with at most one for each producer.
    by_partition: BTreeMap<TopicPartition, Vec<Staged>>,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
    }

    pub fn contains(&self, at: &TopicPartition) -> bool {
        self.by_partition.contains_key(at)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Staged> {
        self.by_partition.values().flatten()
    }

    pub fn bytes(&self) -> usize {
        self.iter().map(|it| staged_bytes(it.offset.as_ref())).sum()
    }

    pub fn stage(&mut self, new: Staged) {
        let queue = self.by_partition.entry(new.at).or_default();
        queue.retain(|it| it.transaction.producer_id != new.transaction.producer_id);
        queue.push(new);
    }

    pub fn supersede(&mut self, at: &TopicPartition) {
        let queue = self.by_partition.get_mut(at).into_iter().flatten();
        queue.for_each(|it| it.offset = None);
    }

    pub fn remove(&mut self, at: &TopicPartition) {
        self.by_partition.remove(at);
    }

    /// Removes a transaction's offsets, and yields those that now take effect.
    pub fn conclude(
        &mut self,
        transaction: Transaction,
        is_commit: bool,
    ) -> Vec<(TopicPartition, Committed)> {
        let mut effective = Vec::new();
        self.by_partition.retain(|&at, queue| {
            if let Some(place) = queue.iter().position(|it| it.transaction == transaction)
                && let Some(offset) = queue.remove(place).offset.filter(|_| is_commit)
            {
                queue[..place].iter_mut().for_each(|it| it.offset = None);
                effective.push((at, offset));
            }
            !queue.is_empty()
        });
        effective
    }
}

pub(super) fn staged_bytes(offset: Option<&Committed>) -> usize {
    2 * ENTRY_BYTES + offset.map_or(0, |it| it.metadata.len())
}
