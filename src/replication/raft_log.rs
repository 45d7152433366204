//! Shows a [`Log`] to the `raft` crate, which keeps no second copy of it.

use std::rc::Rc;

use bytes::Bytes;
use raft::eraftpb::{self, ConfState, EntryType, HardState};
use raft::{GetEntriesContext, RaftState, StorageError};
use serde::{Deserialize, Serialize};

use crate::storage::{Log, Membership, Payload};

/// What an entry's data is.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    Blank,
    Command,
    Batch,
    Members,
}

impl EntryKind {
    pub fn of(entry: &eraftpb::Entry) -> Self {
        match entry.entry_type {
            EntryType::EntryNormal if !entry.context.is_empty() => Self::Command,
            EntryType::EntryNormal if entry.data.is_empty() => Self::Blank,
            EntryType::EntryNormal => Self::Batch,
            _ => Self::Members,
        }
    }

    /// Raft looks at neither context nor data. It has to know a change of membership by its
    /// type, so as not to campaign before applying one.
    pub fn entry(self, data: Bytes) -> eraftpb::Entry {
        let mut entry = eraftpb::Entry {
            data,
            ..Default::default()
        };
        match self {
            Self::Command => entry.context = Bytes::from_static(b"c"),
            Self::Members => entry.entry_type = EntryType::EntryConfChangeV2,
            Self::Blank | Self::Batch => {}
        }
        entry
    }
}

pub fn to_raft(payload: Payload) -> eraftpb::Entry {
    match payload {
        Payload::Blank => EntryKind::Blank.entry(Bytes::new()),
        Payload::Command(command) => EntryKind::Command.entry(command),
        Payload::Batch(batch) => EntryKind::Batch.entry(batch),
        Payload::Members(members) => {
            let data = postcard::to_stdvec(&members).expect("writing to memory");
            EntryKind::Members.entry(data.into())
        }
    }
}

/// The entry's term and payload. Its data is taken.
pub fn from_raft(entry: &mut eraftpb::Entry) -> (u64, Payload) {
    let payload = match (EntryKind::of(entry), entry.take_data()) {
        (EntryKind::Blank, _) => Payload::Blank,
        (EntryKind::Command, data) => Payload::Command(data),
        (EntryKind::Batch, data) => Payload::Batch(data),
        (EntryKind::Members, data) => {
            Payload::Members(postcard::from_bytes(&data).expect("a checked membership"))
        }
    };
    (entry.term, payload)
}

pub fn conf_state(membership: &Membership) -> ConfState {
    ConfState {
        voters: membership.voters.iter().map(|id| id.0).collect(),
        learners: membership.learners.iter().map(|id| id.0).collect(),
        ..Default::default()
    }
}

pub struct RaftLog(pub Rc<Log>);

impl raft::Storage for RaftLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let state = self.0.state();
        let hard_state = HardState {
            term: state.vote.term,
            vote: state.vote.voted_for,
            commit: state.vote.commit_index.max(self.0.applied_index()),
            ..Default::default()
        };
        Ok(RaftState::new(hard_state, conf_state(&state.membership)))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        let (state, max_bytes) = (self.0.state(), max_size.into().unwrap_or(u64::MAX));
        let (mut entries, mut bytes) = (Vec::with_capacity((high - low).min(64) as usize), 0);
        for index in low..high {
            let entry = state.entry(index).ok_or(StorageError::Compacted)?;
            let entry = eraftpb::Entry {
                index,
                term: entry.term,
                ..to_raft(entry.payload.clone())
            };
            bytes += entry.data.len() as u64;
            if bytes > max_bytes && !entries.is_empty() {
                break;
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let state = self.0.state();
        let missing = if index < state.base.index {
            StorageError::Compacted
        } else {
            StorageError::Unavailable
        };
        Ok(state.term(index).ok_or(missing)?)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.0.state().base.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.0.state().last_index())
    }

    /// Only says that one is needed. The follower asks for a fresh one when it is ready.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<eraftpb::Snapshot> {
        let mut snapshot = eraftpb::Snapshot::default();
        snapshot.mut_metadata().index = self.0.applied_index();
        Ok(snapshot)
    }
}
