//! What a partition's committed entries add up to.

use std::sync::Weak;

use serde::{Deserialize, Serialize};

use super::epochs::Epochs;
use super::producers::{Producers, Sent};
use crate::record::Offset;
use crate::replication::Machine;
use crate::runtime::Signal;
use crate::storage::{Entry, Payload};

#[derive(Default)]
pub struct State {
    pub(super) applied: Applied,
    pub(super) watchers: Watchers,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Applied {
    /// The high watermark.
    pub end: Offset,
    pub deleted_below: Offset,
    pub epochs: Epochs,
    pub producers: Producers,
}

/// New variants go last: their order is the disk format.
#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    DeleteBelow(Offset),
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
        if let Some(header) = entry.header() {
            applied.end = entry.end_offset();
            applied.producers.note(Sent::new(header, entry.offset));
            self.watchers.raise();
        } else if let Payload::Command(command) = &entry.payload {
            let Command::DeleteBelow(offset) =
                postcard::from_bytes(command).expect("a command of ours");
            applied.deleted_below = applied.deleted_below.max(offset);
        }
    }

    fn snapshot(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.applied).expect("writing to memory")
    }

    fn restore(&mut self, snapshot: &[u8]) {
        self.applied = postcard::from_bytes(snapshot).expect("a snapshot of ours");
        self.watchers.raise();
    }
}

/// Readers that wait for more. One that gives up just drops its signal.
#[derive(Default)]
pub(super) struct Watchers(Vec<Weak<Signal>>);

impl Watchers {
    pub fn add(&mut self, signal: &Weak<Signal>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|signal| signal.strong_count() > 0);
            // Room for as many again keeps the pruning to a constant cost per watcher.
            self.0.reserve(self.0.len());
        }
        self.0.push(signal.clone());
    }

    pub fn raise(&mut self) {
        self.0
            .drain(..)
            .filter_map(|signal| signal.upgrade())
            .for_each(|signal| signal.raise());
    }
}
