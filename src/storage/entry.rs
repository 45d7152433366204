//! What Raft keeps in a log.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::record::{self, HEADER_BYTES, Header, LeaderEpoch, Offset};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryId {
    pub index: u64,
    pub term: u64,
}

/// Raft's hard state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub voted_for: u64,
    /// A lower bound: it is saved only along with other changes.
    pub commit_index: u64,
}

/// Raft's configuration, including the middle of a joint change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub voters: Vec<u64>,
    pub learners: Vec<u64>,
    pub outgoing_voters: Vec<u64>,
    pub next_learners: Vec<u64>,
    pub auto_leave: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Payload {
    /// What a new leader appends to commit its term.
    Blank,
    /// Input for a state machine. It takes no offset and never reaches a segment.
    Command(Bytes),
    /// A record batch that has passed [`record::check`].
    Batch(Bytes),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub term: u64,
    /// The log's end offset before this entry, which is a batch's base offset.
    pub offset: Offset,
    pub payload: Payload,
}

impl Entry {
    pub fn batch(&self) -> Option<&Bytes> {
        match &self.payload {
            Payload::Batch(batch) => Some(batch),
            _ => None,
        }
    }

    /// Its base offset and leader epoch may still be the producer's. The entry's are the real ones.
    pub fn header(&self) -> Option<Header<'_>> {
        self.batch()
            .map(|batch| Header::parse(batch).expect("a checked batch"))
    }

    pub fn end_offset(&self) -> Offset {
        self.offset + self.header().map_or(0, Header::offset_count)
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::try_from(self.term).expect("a term that fits a leader epoch"))
    }

    pub(super) fn stamp(&self, batch: &mut [u8]) {
        record::stamp(batch, self.offset, self.leader_epoch());
    }

    /// Gives the batch its offset and epoch, in memory of its own, which frees the request's.
    pub(super) fn detach(&mut self) {
        self.keep_first(usize::MAX);
    }

    /// Drops all but the header of a batch that a segment holds. That is enough to apply it.
    pub(super) fn abridge(&mut self) {
        self.keep_first(HEADER_BYTES);
    }

    pub(super) fn is_abridged(&self) -> bool {
        self.batch()
            .zip(self.header())
            .is_some_and(|(batch, header)| batch.len() < header.size())
    }

    fn keep_first(&mut self, bytes: usize) {
        if let Some(batch) = self.batch() {
            let mut copy = batch[..batch.len().min(bytes)].to_vec();
            self.stamp(&mut copy);
            self.payload = Payload::Batch(copy.into());
        }
    }
}
