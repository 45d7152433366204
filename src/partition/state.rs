//! What a partition's committed entries add up to.

use serde::{Deserialize, Serialize};

use super::committed::Recovered;
use super::copy::Role;
use super::epochs::Epochs;
use super::producers::{Producers, Sent};
use super::transactions::Transactions;
use super::watchers::Watchers;
use crate::record::Offset;
use crate::replication::Machine;
use crate::storage::{Entry, Payload};

/// Bounds a snapshot, at about 12 MB. Any older aborts are found again by reading the log.
const ABORTS_SAVED_MAX: usize = 1 << 21;

#[derive(Default)]
pub struct State {
    pub(super) applied: Applied,
    pub(super) recovered: Option<Box<Recovered>>,
    pub(super) restore_count: u32,
    pub(super) watchers: Watchers,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Applied {
    /// The high watermark.
    pub end: Offset,
    pub deleted_below: Offset,
    pub epochs: Epochs,
    pub producers: Producers,
    #[serde(skip)]
    pub transactions: Transactions,
    #[serde(skip)]
    pub role: Role,
}

impl Applied {
    /// Where the earliest open transaction starts, or else the high watermark.
    pub fn stable_end(&self) -> Offset {
        self.transactions.first_open().unwrap_or(self.end)
    }
}

/// A list of these follows [`Applied`] in a snapshot, except in format 1. New variants go last.
#[derive(Serialize, Deserialize)]
enum Section {
    Transactions(Transactions),
    Role(Role),
}

/// New variants go last: their order is the disk format.
#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    DeleteBelow(Offset),
    /// Follows a marker, and holds what Kafka's format has no place for.
    Ended {
        producer_id: i64,
        serial: u64,
    },
    Become(Role),
    /// Deletes all that a copy has. Its source has dropped what came next, markers and all.
    Abandon,
}

impl Command {
    pub fn into_payload(self) -> Payload {
        Payload::Command(
            postcard::to_stdvec(&self)
                .expect("writing to memory")
                .into(),
        )
    }
}

impl Machine for State {
    fn apply(&mut self, entry: &Entry) {
        let applied = &mut self.applied;
        applied.epochs.note(entry.leader_epoch(), entry.offset);
        if let Some((header, batch)) = entry.header().zip(entry.batch()) {
            applied.end = entry.end_offset();
            // A copy's producers never retry here, and a long log has very many.
            if applied.role != Role::Copy || header.is_transactional() {
                applied.producers.note(Sent::new(header, entry.offset));
            }
            if header.is_transactional() {
                applied.transactions.note(header, batch, entry.offset);
            }
            self.watchers.raise();
        } else if let Payload::Command(command) = &entry.payload {
            match postcard::from_bytes(command).expect("a command of ours") {
                Command::DeleteBelow(offset) => {
                    applied.deleted_below = applied.deleted_below.max(offset);
                }
                Command::Ended {
                    producer_id,
                    serial,
                } => applied.transactions.note_serial(producer_id, serial),
                Command::Become(role) => applied.role = role,
                Command::Abandon => {
                    applied.deleted_below = applied.end;
                    applied.transactions.forget_open();
                }
            }
        }
    }

    fn snapshot(&self) -> Vec<u8> {
        let transactions = self.applied.transactions.abridged(ABORTS_SAVED_MAX);
        let sections = vec![
            Section::Transactions(transactions),
            Section::Role(self.applied.role),
        ];
        postcard::to_stdvec(&(&self.applied, sections)).expect("writing to memory")
    }

    fn restore(&mut self, snapshot: &[u8]) {
        let rest;
        (self.applied, rest) = postcard::take_from_bytes(snapshot).expect("a snapshot of ours");
        let sections: Vec<Section> = match rest {
            [] => Vec::new(),
            _ => postcard::from_bytes(rest).expect("a snapshot of ours"),
        };
        for section in sections {
            match section {
                Section::Transactions(transactions) => self.applied.transactions = transactions,
                Section::Role(role) => self.applied.role = role,
            }
        }
        (self.recovered, self.restore_count) = (None, self.restore_count + 1);
        self.watchers.raise();
    }
}
