//! Which record is the last of its key, for a range of offsets, in bounded memory.
//!
//! A key is known by its SipHash under a secret, so nobody can craft two that collide. 96 bits
//! are compared, and only with the few entries that a look-up passes, so chance will not either.

use std::ops::Range;

use siphasher::sip128::SipHasher13;

use crate::record::Offset;

/// The table is made of parts that grow on their own, so that no step of growth takes long.
const PART_SLOTS_MAX: usize = 16 << 10;
const PART_SLOTS_MIN: usize = 16;

pub struct Keys {
    hasher: SipHasher13,
    parts: Vec<Part>,
    part_slots_max: usize,
    start: Offset,
    /// A bit for each offset from `start` on, set if its record is the last of its key.
    last: Vec<u64>,
    offsets_max: i64,
}

#[derive(Clone, Default)]
struct Part {
    /// Open addressing with linear probing, at most three quarters full.
    slots: Vec<Slot>,
    used: usize,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: [u32; 3],
    /// One more than the offset's distance from the start, or zero if the slot is free.
    rank: u32,
}

impl Keys {
    /// For the offsets from `start` on. Memory is taken as keys come, up to `memory_bytes`.
    pub fn new(secret: [u64; 2], start: Offset, memory_bytes: usize) -> Self {
        let bitmap_bytes = (memory_bytes / 8).clamp(8, u32::MAX as usize / 8);
        let slots = (memory_bytes * 7 / 8 / size_of::<Slot>()).max(PART_SLOTS_MIN);
        let part_count = slots.div_ceil(PART_SLOTS_MAX);
        Self {
            hasher: SipHasher13::new_with_keys(secret[0], secret[1]),
            parts: vec![Part::default(); part_count],
            part_slots_max: slots / part_count,
            start,
            last: Vec::new(),
            offsets_max: 8 * bitmap_bytes as i64,
        }
    }

    /// Notes a record later than any before. False, with nothing changed, if there is no room.
    #[inline]
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        if offset - self.start >= self.offsets_max {
            return false;
        }
        let (part, hash) = self.hash(key);
        let part = &mut self.parts[part];
        if part.is_full() && part.slots.len() < self.part_slots_max {
            part.grow(self.part_slots_max);
        }
        let (position, bit) = (part.find(hash), (offset - self.start) as usize);
        match part.slots[position].rank as usize {
            0 if part.is_full() => return false,
            0 => part.used += 1,
            rank => self.last[(rank - 1) / 64] &= !(1 << ((rank - 1) % 64)),
        }
        let rank = bit as u32 + 1;
        part.slots[position] = Slot { hash, rank };
        self.keep(offset)
    }

    /// Notes a record that no other overrides. False, with nothing changed, if there is no room.
    #[inline]
    pub fn keep(&mut self, offset: Offset) -> bool {
        if offset - self.start >= self.offsets_max {
            return false;
        }
        let bit = (offset - self.start) as usize;
        if self.last.len() <= bit / 64 {
            self.last.resize(bit / 64 + 1, 0);
        }
        self.last[bit / 64] |= 1 << (bit % 64);
        true
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        let (part, hash) = self.hash(key);
        let part = &self.parts[part];
        part.used > 0 && part.slots[part.find(hash)].rank != 0
    }

    /// Whether the record at `offset`, which is not below the start, is the last of its key.
    #[inline]
    pub fn is_last(&self, offset: Offset) -> bool {
        let bit = (offset - self.start) as usize;
        (self.last.get(bit / 64)).is_some_and(|word| word >> (bit % 64) & 1 == 1)
    }

    /// How many of `offsets` [`Self::is_last`] holds for.
    pub fn count_last(&self, offsets: Range<Offset>) -> i64 {
        let [start, end] = [offsets.start, offsets.end]
            .map(|offset| ((offset - self.start) as usize).min(64 * self.last.len()));
        let before = |bit: usize| {
            let word = self.last.get(bit / 64).unwrap_or(&0);
            (word & ((1 << (bit % 64)) - 1)).count_ones()
        };
        let words = self.last[start / 64..end / 64].iter();
        i64::from(words.map(|word| word.count_ones()).sum::<u32>() + before(end) - before(start))
    }

    /// The key's part, and its name there.
    #[inline]
    fn hash(&self, key: &[u8]) -> (usize, [u32; 3]) {
        let hash = self.hasher.hash(key).as_u128();
        let [part, name @ ..] = [0, 32, 64, 96].map(|shift| (hash >> shift) as u32);
        (scale(part, self.parts.len()), name)
    }
}

impl Part {
    #[inline]
    fn is_full(&self) -> bool {
        self.used >= self.slots.len() / 4 * 3
    }

    /// The slot that holds `hash`, or else the free one where it belongs.
    #[inline]
    fn find(&self, hash: [u32; 3]) -> usize {
        let mut position = scale(hash[0], self.slots.len());
        while self.slots[position].rank != 0 && self.slots[position].hash != hash {
            position += 1;
            if position == self.slots.len() {
                position = 0;
            }
        }
        position
    }

    #[cold]
    fn grow(&mut self, slots_max: usize) {
        let length = (2 * self.slots.len()).clamp(PART_SLOTS_MIN, slots_max);
        let old = std::mem::replace(&mut self.slots, vec![Slot::default(); length]);
        for slot in old.into_iter().filter(|slot| slot.rank != 0) {
            let position = self.find(slot.hash);
            self.slots[position] = slot;
        }
    }
}

/// Maps a hash evenly onto `0..count`.
#[inline]
fn scale(hash: u32, count: usize) -> usize {
    ((u64::from(hash) * count as u64) >> 32) as usize
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_a_map_of_whole_keys_until_its_memory_is_spent(
            records in prop::collection::vec((0..400u16, 0..4i64), 0..1000),
            memory_bytes in 512..16_000usize,
            secret: [u64; 2],
            window in (0..3000i64, 0..3000i64),
        ) {
            let start = Offset(1 << 40);
            let (mut keys, mut model) = (Keys::new(secret, start, memory_bytes), HashMap::new());
            let mut offset = start;
            for (key, gap) in records {
                offset = offset + gap + 1;
                if !keys.insert(&key.to_be_bytes(), offset) {
                    let is_far = offset - start >= memory_bytes as i64 - 8;
                    prop_assert!(is_far || model.len() >= memory_bytes / 32, "gave up early");
                    break;
                }
                model.insert(key, offset);
            }
            let slots: usize = keys.parts.iter().map(|part| part.slots.len()).sum();
            prop_assert!(16 * slots + 8 * keys.last.len() <= memory_bytes + 8);
            for key in 0..400u16 {
                prop_assert_eq!(keys.contains(&key.to_be_bytes()), model.contains_key(&key));
            }
            prop_assert!(model.values().all(|&offset| keys.is_last(offset)));
            let window = start + window.0..start + window.0 + window.1;
            let expected = model.values().filter(|offset| window.contains(offset)).count();
            prop_assert_eq!(keys.count_last(window), expected as i64);
        }
    }

    #[test]
    fn a_table_of_many_parts_takes_a_key_for_every_26_bytes() {
        let memory_bytes = 2 << 20;
        let mut keys = Keys::new([1, 2], Offset(0), memory_bytes);
        let fits = |number: &i64| keys.insert(&number.to_be_bytes(), Offset(*number));
        let count = (0..).take_while(fits).count();
        assert!((memory_bytes / 26..memory_bytes / 16).contains(&count));
        assert_eq!(keys.count_last(Offset(0)..Offset(1 << 30)), count as i64);
    }
}
