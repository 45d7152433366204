//! One file: what can be read from it, and what a power cut would leave of it.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::ops::Range;

use crate::simulation::World;

/// The device writes this much atomically.
const SECTOR_BYTES: usize = 512;
/// Starts a label, which a big-endian number ends.
const LABEL_PREFIX: &[u8; 4] = b"\xf7lbl";
const LABEL_BYTES: usize = 8;

/// Bytes that the disk recognises wherever they are written, and so can count the copies of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(pub u32);

impl Label {
    pub fn to_bytes(self) -> Vec<u8> {
        [*LABEL_PREFIX, self.0.to_be_bytes()].concat()
    }

    /// The labels in `bytes`, with their positions.
    pub fn find_all(bytes: &[u8]) -> Vec<(usize, Self)> {
        let (mut found, mut rest) = (Vec::new(), bytes);
        while rest.skip_until(LABEL_PREFIX[0]).unwrap() > 0 {
            let number = rest.strip_prefix(&LABEL_PREFIX[1..]);
            if let Some(number) = number.and_then(<[u8]>::first_chunk) {
                let position = bytes.len() - rest.len() - 1;
                found.push((position, Self(u32::from_be_bytes(*number))));
            }
        }
        found
    }
}

#[derive(Default)]
pub struct File {
    pub bytes: Vec<u8>,
    durable_length: usize,
    /// What the medium still holds of the sectors whose writes are not durable, by position.
    unsynced: BTreeMap<usize, Vec<u8>>,
    /// The labels that are durable, by position.
    pub labels: BTreeMap<usize, Label>,
}

impl File {
    pub fn durable(bytes: Vec<u8>) -> Self {
        Self {
            durable_length: bytes.len(),
            bytes,
            ..Self::default()
        }
    }

    pub fn extend_to(&mut self, length: usize) {
        let zeros = vec![0; length.saturating_sub(self.bytes.len())];
        self.bytes.extend_from_slice(&zeros);
    }

    /// This is durable at once, which is the worst case for the bytes cut off.
    pub fn truncate(&mut self, length: usize) {
        self.bytes.truncate(length);
        self.durable_length = self.durable_length.min(length);
        self.unsynced.split_off(&length);
        self.take_labels(length..usize::MAX);
    }

    pub fn write(&mut self, position: usize, bytes: &[u8]) {
        let range = position..position + bytes.len();
        self.extend_to(range.end);
        for sector in range.clone().step_by(SECTOR_BYTES) {
            let old = || self.bytes[sector..sector + SECTOR_BYTES].to_vec();
            self.unsynced.entry(sector).or_insert_with(old);
        }
        self.bytes[range].copy_from_slice(bytes);
    }

    pub fn sync(&mut self, range: Range<usize>) {
        let range = range.start.min(self.bytes.len())..range.end.min(self.bytes.len());
        self.unsynced.retain(|sector, _| !range.contains(sector));
        self.durable_length = self.durable_length.max(range.end);
        let labels = Label::find_all(&self.bytes[range.clone()]).into_iter();
        self.labels
            .extend(labels.map(|(at, label)| (range.start + at, label)));
    }

    /// Forgets the labels that `range` touches, and returns them.
    pub fn take_labels(&mut self, range: Range<usize>) -> Vec<Label> {
        let touched = range.start.saturating_sub(LABEL_BYTES - 1)..range.end;
        let taken = self.labels.extract_if(touched, |_, _| true);
        taken.map(|(_, label)| label).collect()
    }

    /// Keeps all of the unsynced sectors, none, or any mixture.
    pub fn cut_power(&mut self, world: &World) {
        if self.unsynced.is_empty() && self.durable_length == self.bytes.len() {
            return;
        }
        let (lost_in_eight, count) = (world.pick(&[0, 1, 4, 8]), self.unsynced.len());
        self.unsynced
            .retain(|_, _| world.number(..8) < lost_in_eight);
        if (1..count).contains(&self.unsynced.len()) {
            world.reach("a write was torn");
        }
        for (sector, old) in &self.unsynced {
            self.bytes[*sector..sector + SECTOR_BYTES].copy_from_slice(old);
        }
        if world.one_in(2) {
            self.truncate(self.durable_length);
        }
        self.sync(0..usize::MAX);
    }
}
