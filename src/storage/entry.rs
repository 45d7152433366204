//! What Raft keeps in a log.

use std::fmt;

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

/// A broker's `--node-id`.
pub type NodeId = i32;

/// Raft's name for one incarnation of a replica. One that has lost its log gets a new name, so
/// that nobody counts on what it promised before.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ReplicaId(pub u64);

impl ReplicaId {
    /// Incarnations start at 1.
    pub const fn new(incarnation: u32, node: NodeId) -> Self {
        Self((incarnation as u64) << 32 | node as u32 as u64)
    }

    pub fn node(self) -> NodeId {
        self.0 as u32 as NodeId
    }

    pub fn incarnation(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.node(), self.incarnation())
    }
}

/// A group's replicas, as they are or as they should be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// Rises with each decision about the group, so that an old one cannot undo a newer.
    pub revision: u64,
    /// The preferred leader is first.
    pub voters: Vec<ReplicaId>,
    pub learners: Vec<ReplicaId>,
}

impl Membership {
    pub fn members(&self) -> impl Iterator<Item = ReplicaId> + '_ {
        self.voters.iter().chain(&self.learners).copied()
    }

    pub fn contains(&self, id: ReplicaId) -> bool {
        self.members().any(|member| member == id)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Payload {
    /// What a new leader appends to commit its term.
    Blank,
    /// Input for a state machine. It takes no offset and never reaches a segment.
    Command(Bytes),
    /// A record batch that has passed [`record::check`].
    Batch(Bytes),
    /// The whole membership, which holds from when this entry is applied.
    Members(Box<Membership>),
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

    pub(super) fn has_end_offset(&self) -> bool {
        let end = |header: Header| self.offset.0.checked_add(header.offset_count());
        self.batch()
            .is_none_or(|batch| Header::parse(batch).and_then(end).is_some())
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

    /// Drops all but the header of a batch that a segment holds. That is enough to apply it,
    /// unless it is a marker.
    pub(super) fn abridge(&mut self) {
        let is_marker = self.header().is_some_and(Header::is_control);
        self.keep_first(if is_marker { usize::MAX } else { HEADER_BYTES });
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
