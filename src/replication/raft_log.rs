//! Shows a [`Log`] to the `raft` crate, which keeps no second copy of it.

use std::rc::Rc;

use bytes::Bytes;
use raft::eraftpb::{self, ConfState, HardState};
use raft::{GetEntriesContext, RaftState, StorageError};

use crate::storage::{EntryId, Log, Membership, Payload, Snapshot};

/// Marks a command. Raft does not look at an entry's context.
const COMMAND: Bytes = Bytes::from_static(b"c");

pub fn to_raft(payload: Payload) -> eraftpb::Entry {
    let (context, data) = match payload {
        Payload::Blank => (Bytes::new(), Bytes::new()),
        Payload::Command(command) => (COMMAND, command),
        Payload::Batch(batch) => (Bytes::new(), batch),
    };
    eraftpb::Entry {
        context,
        data,
        ..Default::default()
    }
}

/// The entry's term and payload.
pub fn from_raft(entry: eraftpb::Entry) -> (u64, Payload) {
    assert_eq!(
        entry.entry_type,
        eraftpb::EntryType::EntryNormal,
        "membership is fixed"
    );
    let payload = match (entry.context == COMMAND, entry.data.is_empty()) {
        (true, _) => Payload::Command(entry.data),
        (false, true) => Payload::Blank,
        (false, false) => Payload::Batch(entry.data),
    };
    (entry.term, payload)
}

pub fn snapshot_from_raft(snapshot: &eraftpb::Snapshot) -> Snapshot {
    postcard::from_bytes(&snapshot.data).expect("a snapshot made by `RaftLog::snapshot`")
}

fn conf_state(membership: &Membership) -> ConfState {
    ConfState {
        voters: membership.voters.clone(),
        learners: membership.learners.clone(),
        voters_outgoing: membership.outgoing_voters.clone(),
        learners_next: membership.next_learners.clone(),
        auto_leave: membership.auto_leave,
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
        let (mut entries, mut bytes) = (Vec::new(), 0);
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

    /// Holds no records: the follower first reads those it lacks, by offset.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<eraftpb::Snapshot> {
        let ((index, machine), state) = (self.0.machine(), self.0.state());
        let last = EntryId {
            index,
            term: state.term(index).expect("the applied entry's term"),
        };
        let snapshot = Snapshot {
            last,
            membership: state.membership.clone(),
            start: state.start,
            end: state.offset_before(index + 1),
            machine,
        };
        let mut message = eraftpb::Snapshot::default();
        message.set_data(
            postcard::to_stdvec(&snapshot)
                .expect("writing to memory")
                .into(),
        );
        let metadata = message.mut_metadata();
        (metadata.index, metadata.term) = (last.index, last.term);
        metadata.set_conf_state(conf_state(&snapshot.membership));
        Ok(message)
    }
}
