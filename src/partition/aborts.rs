//! The index of aborted transactions, which a fetch asks for those that overlap its offsets.
//!
//! Aborts are kept in the order of their markers, packed into blocks at about six bytes each. A
//! block never changes, so a snapshot only copies its bytes, and a look-up unpacks only the blocks
//! that may concern it.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::record::{Aborted, Offset};

const ABORTS_PER_BLOCK: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Abort {
    pub producer_id: i64,
    pub first: Offset,
    pub marker: Offset,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Aborts {
    blocks: VecDeque<Block>,
    /// The latest, which do not fill a block yet.
    loose: Vec<Abort>,
    /// Aborts with a marker below this are never found, even if the log still has them.
    forgotten_below: Offset,
}

#[derive(Clone, Serialize, Deserialize)]
struct Block {
    /// No transaction in this block starts lower.
    first: Offset,
    /// Nor does any in a later block start lower than this.
    floor: Offset,
    last_marker: Offset,
    packed: Bytes,
}

/// An abort's producer id and marker, less those of the one before, and the offsets that it spans.
type Packed = (i64, u64, u64);

impl Block {
    fn pack(aborts: &[Abort]) -> Self {
        let (mut packed, mut previous) = (Vec::new(), Abort::default());
        for &abort in aborts {
            let differences: Packed = (
                abort.producer_id.wrapping_sub(previous.producer_id),
                (abort.marker - previous.marker) as u64,
                (abort.marker - abort.first) as u64,
            );
            postcard::to_io(&differences, &mut packed).expect("writing to memory");
            previous = abort;
        }
        let first = aborts.iter().map(|it| it.first).min().expect("some aborts");
        Self {
            first,
            floor: first,
            last_marker: previous.marker,
            packed: packed.into_boxed_slice().into(),
        }
    }

    fn unpack(&self) -> impl Iterator<Item = Abort> {
        let (mut rest, mut abort) = (&self.packed[..], Abort::default());
        std::iter::from_fn(move || {
            let (id_step, marker_step, span): Packed;
            ((id_step, marker_step, span), rest) = postcard::take_from_bytes(rest).ok()?;
            abort.producer_id = abort.producer_id.wrapping_add(id_step);
            abort.marker += marker_step as i64;
            abort.first = abort.marker + -(span as i64);
            Some(abort)
        })
    }
}

impl Aborts {
    /// Adds an abort whose marker follows all the others.
    pub fn push(&mut self, abort: Abort) {
        self.loose.push(abort);
        if self.loose.len() == ABORTS_PER_BLOCK {
            let block = Block::pack(&std::mem::take(&mut self.loose));
            let earlier = self.blocks.iter_mut().rev();
            for overlapped in earlier.take_while(|it| it.floor > block.first) {
                overlapped.floor = block.first;
            }
            self.blocks.push_back(block);
        }
    }

    pub fn overlapping(&self, offsets: Range<Offset>) -> impl Iterator<Item = Aborted> {
        self.around(offsets).map(|abort| Aborted {
            producer_id: abort.producer_id,
            first_offset: abort.first,
        })
    }

    /// The aborts that overlap `offsets`, in the order of their markers.
    pub fn around(&self, offsets: Range<Offset>) -> impl Iterator<Item = Abort> {
        let (start, end) = (offsets.start.max(self.forgotten_below), offsets.end);
        let earlier = self.blocks.partition_point(|it| it.last_marker < start);
        let blocks = self.blocks.range(earlier..);
        blocks
            .take_while(move |block| block.floor < end)
            .filter(move |block| block.first < end)
            .flat_map(Block::unpack)
            .chain(self.loose.iter().copied())
            .filter(move |abort| abort.marker >= start && abort.first < end)
    }

    pub fn forgotten_below(&self) -> Offset {
        self.forgotten_below
    }

    /// Forgets aborts that ended below `offset`.
    pub fn forget_below(&mut self, offset: Offset) {
        if offset <= self.forgotten_below {
            return;
        }
        self.forget_blocks(self.blocks.partition_point(|it| it.last_marker < offset));
        let count = self.loose.partition_point(|it| it.marker < offset);
        if let Some(last) = self.loose.drain(..count).next_back() {
            self.forgotten_below = last.marker + 1;
        }
        if self.blocks.front().is_some_and(|it| it.first < offset) {
            self.forgotten_below = offset;
        }
        self.loose.shrink_to(2 * self.loose.len());
    }

    /// A copy that forgets all but about the latest `count`.
    pub fn latest(&self, count: usize) -> Self {
        let mut copy = self.clone();
        copy.forget_blocks(self.blocks.len().saturating_sub(count / ABORTS_PER_BLOCK));
        copy
    }

    fn forget_blocks(&mut self, count: usize) {
        if let Some(last) = self.blocks.drain(..count).next_back() {
            self.forgotten_below = last.last_marker + 1;
        }
        if self.blocks.capacity() > 4 * self.blocks.len() {
            self.blocks.shrink_to(2 * self.blocks.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_finds_what_a_plain_list_would_from_where_it_has_forgotten_nothing(
            shapes in prop::collection::vec((0..i64::MAX, 1..9i64, 1..12u32), 0..400),
            cut in 0..1000i64,
            saved_count in 0..500usize,
            windows in prop::collection::vec((0..2000i64, 1..300i64), 10),
        ) {
            let (mut aborts, mut model, mut marker) = (Aborts::default(), Vec::new(), Offset(0));
            for (producer_id, gap, span_bits) in shapes {
                marker += gap;
                let first = (marker + -(1 << span_bits)).max(Offset(0));
                model.push(Abort { producer_id, first, marker });
                aborts.push(Abort { producer_id, first, marker });
            }
            aborts.forget_below(Offset(cut));
            prop_assert!(aborts.forgotten_below() <= Offset(cut));
            let earlier = aborts.overlapping(Offset(0)..Offset(i64::MAX)).count();
            prop_assert_eq!(earlier, model.iter().filter(|it| it.marker >= Offset(cut)).count());
            let saved = postcard::to_stdvec(&aborts.latest(saved_count)).unwrap();
            let aborts: Aborts = postcard::from_bytes(&saved).unwrap();
            for (distance, length) in windows {
                let start = aborts.forgotten_below() + distance;
                let expected = model.iter().filter(|it| it.marker >= start && it.first < start + length);
                let found = aborts.overlapping(start..start + length);
                prop_assert_eq!(
                    Vec::from_iter(found.map(|it| (it.producer_id, it.first_offset))),
                    Vec::from_iter(expected.map(|it| (it.producer_id, it.first)))
                );
            }
        }
    }

    #[test]
    fn an_abort_takes_about_six_bytes_in_memory_and_in_a_snapshot() {
        let (mut aborts, count) = (Aborts::default(), 100_000);
        for number in 0..count {
            let marker = Offset((1 << 33) + 11 * number);
            aborts.push(Abort {
                producer_id: 5000 + number * 37 % 100,
                first: marker + -1000,
                marker,
            });
        }
        let sizes = aborts
            .blocks
            .iter()
            .map(|it| size_of::<Block>() + it.packed.len());
        assert!(sizes.sum::<usize>() < 6 * count as usize);
        assert!(postcard::to_stdvec(&aborts).unwrap().len() < 6 * count as usize);
    }
}
