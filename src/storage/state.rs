//! All that is durable about one log, and the changes that the journal records.
//!
//! Live use and recovery share [`LogState::apply`], and a checkpoint saves the state as it is.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::compaction::Cleaned;
use super::entry::{Entry, EntryId, Membership, ReplicaId, Vote};
use super::segment::{Chunk, Segment};
use crate::record::Offset;

const NEAR_END_ENTRIES: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogState {
    /// The number of changes journalled. Replay skips those it has, and notices missing ones.
    pub(super) version: u64,
    pub id: ReplicaId,
    pub vote: Vote,
    /// As of the last entry applied.
    pub membership: Membership,
    /// The entry before `entries`. Everything up to it is committed, applied and placed.
    pub base: EntryId,
    pub entries: VecDeque<Entry>,
    /// Every batch up to this index is in a segment, and none after it is.
    pub(super) placed_index: u64,
    /// Records below this offset have been deleted.
    pub start: Offset,
    /// The offset that the next batch gets.
    pub end: Offset,
    /// In offset order.
    pub(super) segments: Vec<Segment>,
    /// Above the id of every segment that the log has referred to.
    pub(super) next_segment: u32,
    pub(super) cleaned: Cleaned,
    /// The state machine as of this index. While one is attached, it is asked instead.
    pub applied: (u64, Bytes),
    /// Why acknowledged entries are missing. Such a log never serves again.
    pub(super) damage: Option<String>,
}

/// A replica's whole state at one entry, apart from its records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub last: EntryId,
    pub membership: Membership,
    pub start: Offset,
    pub end: Offset,
    /// Its records may lack tombstones below this offset.
    pub purged_below: Offset,
    pub machine: Bytes,
}

/// New variants go last: their order is the disk format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Create(ReplicaId, Membership),
    /// Replaces any entries from `first_index` on, which cancels what was placed of them.
    Append {
        vote: Vote,
        first_index: u64,
        entries: Vec<Entry>,
    },
    /// Journalled only once the chunk and its file's name are durable.
    Place {
        chunk: Chunk,
        through_index: u64,
    },
    /// Replaces every entry, and the records from `keep_below` on, in one step.
    Install {
        vote: Vote,
        snapshot: Snapshot,
        keep_below: Offset,
        segments: Vec<Segment>,
    },
    /// Moves the start of the log, and drops the segments that end by then.
    Expire {
        start: Offset,
    },
    /// The log is gone. Its files are removed once this is durable.
    Delete,
    /// Puts `segments` in the place of the `replaced` ones, which are adjacent and reach `end`.
    Compact {
        replaced: Vec<u32>,
        end: Offset,
        segments: Vec<Segment>,
        cleaned: Cleaned,
    },
}

impl LogState {
    pub fn last_index(&self) -> u64 {
        self.base.index + self.entries.len() as u64
    }

    pub fn entry(&self, index: u64) -> Option<&Entry> {
        self.entries
            .get(index.checked_sub(self.base.index + 1)? as usize)
    }

    pub fn term(&self, index: u64) -> Option<u64> {
        let base = (index == self.base.index).then_some(self.base.term);
        base.or_else(|| Some(self.entry(index)?.term))
    }

    /// The log's end offset before the entry at `index`.
    pub fn offset_before(&self, index: u64) -> Offset {
        self.entry(index).map_or(self.end, |entry| entry.offset)
    }

    /// The entries from the last one that starts by `offset`.
    pub(super) fn entries_from(&self, offset: Offset) -> impl Iterator<Item = &Entry> {
        let has_begun = |entry: &Entry| entry.offset <= offset;
        // Most readers are near the end, where a binary search would only miss the CPU's cache.
        let back = self
            .entries
            .iter()
            .rev()
            .take(NEAR_END_ENTRIES)
            .position(has_begun);
        let begun = match back {
            Some(back) => self.entries.len() - back,
            None => self.entries.partition_point(has_begun),
        };
        self.entries.range(begun.saturating_sub(1)..)
    }

    /// The entries after those placed, with their indexes.
    pub(super) fn unplaced(&self) -> impl Iterator<Item = (u64, &Entry)> + Clone {
        let placed = self.placed_index.max(self.base.index);
        (placed + 1..).zip(self.entries.range((placed - self.base.index) as usize..))
    }

    /// Reads below this offset go to the segments, and the others to `entries`.
    pub(super) fn placed_end(&self) -> Offset {
        self.offset_before(self.placed_index.max(self.base.index) + 1)
    }

    /// What [`Self::apply`] takes for granted. A change that was read from the disk has to show it.
    pub(super) fn can_apply(&self, change: &Change) -> bool {
        let have_successors = |segments: &[Segment]| segments.iter().all(|it| it.id < u32::MAX);
        match change {
            Change::Create(..) | Change::Delete | Change::Expire { .. } => true,
            Change::Append {
                first_index,
                entries,
                ..
            } => {
                let replaceable = self.base.index.max(self.vote.commit_index);
                let follows = *first_index == self.last_index() + 1;
                let replaces = *first_index > replaceable && *first_index <= self.last_index();
                (follows || replaces) && entries.iter().all(Entry::has_end_offset)
            }
            Change::Place { chunk, .. } => {
                let continued = self.segments.last().filter(|it| it.id == chunk.segment);
                chunk.segment < u32::MAX
                    && chunk.positions.start == continued.map_or(0, |it| it.bytes)
            }
            Change::Install {
                snapshot, segments, ..
            } => snapshot.last.index <= u64::MAX / 2 && have_successors(segments),
            Change::Compact {
                replaced,
                end,
                segments,
                ..
            } => {
                let count = self.segments.partition_point(|segment| segment.end <= *end);
                let ids = Segment::ids(&self.segments[..count]);
                !ids.is_empty() && ids.ends_with(replaced) && have_successors(segments)
            }
        }
    }

    /// Returns the segments that the log no longer refers to.
    pub(super) fn apply(&mut self, change: Change) -> Vec<Segment> {
        match change {
            Change::Create(id, membership) => (self.id, self.membership) = (id, membership),
            // Whoever holds the state drops it.
            Change::Delete => {}
            Change::Append {
                vote,
                first_index,
                entries,
            } => {
                let dropped = self.truncate(first_index);
                let commit_index = self.vote.commit_index.max(vote.commit_index);
                self.vote = Vote {
                    commit_index,
                    ..vote
                };
                self.end = entries.last().map_or(self.end, Entry::end_offset);
                self.entries.extend(entries);
                return dropped;
            }
            Change::Place {
                chunk,
                through_index,
            } => {
                self.placed_index = through_index;
                self.next_segment = self.next_segment.max(chunk.segment + 1);
                Segment::extend(&mut self.segments, chunk);
            }
            Change::Install {
                vote,
                snapshot,
                keep_below,
                segments,
            } => {
                let dropped = self.cut_segments(keep_below);
                self.adopt(self.segments.len(), segments);
                self.cleaned.cut(keep_below);
                self.cleaned.note_purged(snapshot.purged_below);
                self.entries.clear();
                (self.vote, self.base, self.placed_index) =
                    (vote, snapshot.last, snapshot.last.index);
                (self.start, self.end) = (snapshot.start.max(self.start), snapshot.end);
                self.membership = snapshot.membership;
                self.applied = (snapshot.last.index, snapshot.machine);
                return dropped;
            }
            Change::Expire { start } => {
                self.start = self.start.max(start);
                self.note_committed(start);
                let expired = self
                    .segments
                    .partition_point(|segment| segment.end <= self.start);
                return self.segments.drain(..expired).collect();
            }
            Change::Compact {
                replaced,
                end,
                segments,
                cleaned,
            } => {
                let after = self.segments.partition_point(|segment| segment.end <= end);
                // What is clean must not grow, also if nothing in it had to be replaced.
                self.segments[after - 1].sealed = true;
                let at = after - replaced.len();
                let dropped: Vec<_> = self.segments.drain(at..after).collect();
                assert!(
                    dropped.iter().map(|it| it.id).eq(replaced),
                    "compacting other segments"
                );
                self.adopt(at, segments);
                self.cleaned = cleaned;
                self.note_committed(end);
                return dropped;
            }
        }
        Vec::new()
    }

    /// The batches below `offset` are about to go. Only committed ones do, and recovery must know
    /// that they were, or it would look for them.
    fn note_committed(&mut self, offset: Offset) {
        let count = self.entries.partition_point(|entry| entry.offset < offset);
        self.vote.commit_index = self.vote.commit_index.max(self.base.index + count as u64);
    }

    /// Whether only a lagging follower could need the entry at `index`, once it is applied.
    pub(super) fn is_spent(&self, index: u64) -> bool {
        let is_spent = |entry: &Entry| index <= self.placed_index || entry.batch().is_none();
        self.entry(index).is_some_and(is_spent)
    }

    /// Forgets the entries up to `applied_index` that need not be in memory.
    pub(super) fn release(&mut self, applied_index: u64) {
        while self.base.index < applied_index && self.is_spent(self.base.index + 1) {
            self.base = EntryId {
                index: self.base.index + 1,
                term: self.entries.pop_front().expect("just seen").term,
            };
        }
        if self.entries.capacity() > 4 * self.entries.len().max(4) {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }

    fn truncate(&mut self, first_index: u64) -> Vec<Segment> {
        assert!(first_index <= self.last_index() + 1, "a gap in the log");
        if first_index > self.last_index() {
            return Vec::new();
        }
        assert!(
            first_index > self.base.index.max(self.vote.commit_index),
            "truncating committed entries"
        );
        self.end = self.offset_before(first_index);
        self.entries
            .truncate((first_index - self.base.index - 1) as usize);
        self.placed_index = self.placed_index.min(first_index - 1);
        self.cut_segments(self.end)
    }

    /// A segment that is cut short is sealed, so its blocks are never reused.
    fn cut_segments(&mut self, end: Offset) -> Vec<Segment> {
        let kept = self.segments.partition_point(|segment| segment.start < end);
        let dropped = self.segments.split_off(kept);
        if let Some(last) = self.segments.last_mut().filter(|last| last.end > end) {
            (last.end, last.sealed) = (end, true);
        }
        dropped
    }

    fn adopt(&mut self, at: usize, segments: Vec<Segment>) {
        let next = segments.iter().map(|segment| segment.id + 1);
        self.next_segment = next.fold(self.next_segment, u32::max);
        self.segments.splice(at..at, segments);
    }
}
