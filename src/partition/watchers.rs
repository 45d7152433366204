//! How a partition tells its readers, on any shard, that it has news.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use crate::runtime::Signal;

const WORD_BITS: usize = u64::BITS as usize;

/// One reader's bell, and which of its partitions, each in a numbered slot, it need not read.
#[derive(Debug, Default)]
pub struct Bell {
    pub signal: Signal,
    /// A set bit means that the slot's partition has nothing new, and will ring when it has.
    resting: Box<[AtomicU64]>,
}

impl Bell {
    pub fn new(slot_count: usize) -> Self {
        let words = 0..slot_count.div_ceil(WORD_BITS);
        Self {
            signal: Signal::default(),
            resting: words.map(|_| AtomicU64::new(0)).collect(),
        }
    }

    pub fn has_room(&self, slot_count: usize) -> bool {
        slot_count <= self.resting.len() * WORD_BITS
    }

    /// The slots below `count` that have to be read, in order.
    pub fn stirring(&self, count: usize) -> Vec<usize> {
        let mut slots = Vec::new();
        for (start, word) in (0..count).step_by(WORD_BITS).zip(&self.resting) {
            let mut bits = !word.load(SeqCst);
            while bits != 0 && start + (bits.trailing_zeros() as usize) < count {
                slots.push(start + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
        slots
    }

    pub fn rest(&self, slot: usize) {
        self.resting[slot / WORD_BITS].fetch_or(1 << (slot % WORD_BITS), SeqCst);
    }

    pub fn stir(&self, slot: usize) {
        if let Some(word) = self.resting.get(slot / WORD_BITS) {
            word.fetch_and(!(1 << (slot % WORD_BITS)), SeqCst);
        }
    }
}

/// The readers that wait for a partition. One that gives up just drops its bell.
#[derive(Default)]
pub(super) struct Watchers(Vec<(Weak<Bell>, usize)>);

impl Watchers {
    pub fn add(&mut self, bell: &Arc<Bell>, slot: usize) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(bell, _)| bell.strong_count() > 0);
            let key = |(bell, slot): &(Weak<Bell>, usize)| (bell.as_ptr(), *slot);
            self.0.sort_unstable_by_key(key);
            self.0.dedup_by_key(|watcher| key(watcher));
            // Room for as many again keeps the pruning to a small cost per watcher.
            self.0.reserve(self.0.len());
        }
        self.0.push((Arc::downgrade(bell), slot));
    }

    pub fn raise(&mut self) {
        for (bell, slot) in self.0.drain(..) {
            if let Some(bell) = bell.upgrade() {
                bell.stir(slot);
                bell.signal.raise();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_rests_until_its_partition_rings() {
        let (bell, mut watchers) = (Arc::new(Bell::new(130)), Watchers::default());
        (1..129).for_each(|slot| bell.rest(slot));
        assert_eq!(bell.stirring(130), [0, 129]);
        (0..1000).for_each(|_| watchers.add(&bell, 64));
        assert!(watchers.0.capacity() < 10);
        watchers.raise();
        assert_eq!(bell.stirring(129), [0, 64]);
    }
}
