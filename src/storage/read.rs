//! Reading a log: from its unplaced entries, from the cache, or else from the disk.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::error::Result;
use super::index::Key;
use super::load::Purpose;
use super::run::Run;
use super::segment::Segment;
use super::{Log, Store};
use crate::record::{self, Offset};

/// A read in progress.
#[derive(Debug)]
pub struct Cursor {
    /// The first batch taken is the one that holds this offset, or the next one.
    pub offset: Offset,
    /// A boundary between batches.
    pub until: Offset,
    pub bytes_left: usize,
    /// How much of `bytes_left` may go unused, to spare the disk.
    pub spare_bytes: usize,
    /// Take batches up to the first with records, even beyond `bytes_left`. Given only empty
    /// ones, some clients move on by a single offset.
    pub at_least_one: bool,
    /// Slices of whole batches, in the buffers where they lie.
    pub batches: Vec<Bytes>,
    full: bool,
    purpose: Purpose,
}

impl Cursor {
    pub fn new(offsets: Range<Offset>, max_bytes: usize, at_least_one: bool) -> Self {
        Self {
            offset: offsets.start,
            until: offsets.end,
            bytes_left: max_bytes,
            spare_bytes: max_bytes,
            at_least_one,
            batches: Vec::new(),
            full: false,
            purpose: Purpose::Read,
        }
    }

    /// Takes one batch, and up to `max_bytes` if that needs no further read of the disk.
    pub fn glance(offsets: Range<Offset>, max_bytes: usize) -> Self {
        Self {
            purpose: Purpose::Glance,
            ..Self::new(offsets, max_bytes, true)
        }
    }

    pub fn is_done(&self) -> bool {
        self.full || self.offset >= self.until || (self.bytes_left == 0 && !self.at_least_one)
    }

    fn take(&mut self, run: &Run) {
        let mut taken = 0..0;
        let whole = self.offset <= run.start
            && run.end <= self.until
            && run.batches.len() <= self.bytes_left;
        if whole {
            (taken.end, self.offset) = (run.batches.len(), run.end);
            self.at_least_one = self.at_least_one
                && record::batches(&run.batches).all(|it| it.0.record_count() == 0);
        }
        for (header, batch) in record::batches(&run.batches[taken.end..]) {
            if header.end_offset() <= self.offset {
                taken = taken.end + batch.len()..taken.end + batch.len();
            } else if header.base_offset() >= self.until {
                self.offset = self.until;
                break;
            } else if taken.len() + batch.len() <= self.bytes_left || self.at_least_one {
                self.at_least_one &= header.record_count() == 0;
                (taken.end, self.offset) = (taken.end + batch.len(), header.end_offset());
            } else {
                self.full = true;
                break;
            }
        }
        if !taken.is_empty() {
            self.bytes_left = self.bytes_left.saturating_sub(taken.len());
            self.batches.push(run.batches.slice(taken));
        }
    }
}

impl Store {
    /// Takes what is in memory. If the cursor is not done then, `read` has to go to the disk.
    pub fn read_cached(self: &Rc<Self>, log: &Rc<Log>, cursor: &mut Cursor) {
        let (state, cache) = (log.state(), log.cache.borrow());
        let placed_end = state.placed_end();

        while !cursor.is_done() && cursor.offset < placed_end {
            let Some(run) = cache.get(cursor.offset) else {
                return;
            };
            cursor.take(run);
        }
        if !cursor.batches.is_empty() && cursor.offset < placed_end {
            drop((state, cache));
            if cursor.purpose == Purpose::Read {
                self.read_ahead(log, cursor.offset, placed_end);
            }
            return;
        }
        for entry in state.entries_from(cursor.offset) {
            if cursor.is_done() {
                break;
            }
            if let Some(batch) = entry.batch() {
                cursor.take(&Run {
                    start: entry.offset,
                    end: entry.end_offset(),
                    batches: batch.clone(),
                });
            }
        }
    }

    /// Reads until the cursor is done, or has its first batch and more is not worth the memory.
    /// Damage is repaired from peers, or else takes the log offline.
    pub async fn read(self: &Rc<Self>, log: &Rc<Log>, cursor: &mut Cursor) -> Result<()> {
        loop {
            log.check_open()?;
            self.read_cached(log, cursor);
            if cursor.is_done() || (!cursor.at_least_one && self.has_enough(log, cursor)) {
                return Ok(());
            }
            let offset = cursor.offset;
            assert!(
                offset < log.state().placed_end(),
                "reading past the end of the log"
            );
            if log.cache.borrow().loading.contains(&offset) {
                log.changed
                    .until(|| !log.cache.borrow().loading.contains(&offset))
                    .await;
                continue;
            }
            // A request that has a batch, from any log, holds buffers. It must not wait for room.
            if !cursor.at_least_one && !self.cold_cache.make_room(self.limits.read_bytes) {
                return Ok(());
            }
            if cursor.purpose == Purpose::Read {
                log.cache.borrow_mut().note_miss(offset);
            }
            for run in self
                .load(log, offset, cursor.bytes_left, cursor.purpose)
                .await?
            {
                if !cursor.is_done() && run.end > cursor.offset {
                    cursor.take(&run);
                    cursor.offset = cursor.offset.max(if cursor.full {
                        run.start
                    } else {
                        run.end.min(cursor.until)
                    });
                }
            }
        }
    }

    /// Whether one more read of the disk would bring mostly what nobody will take.
    fn has_enough(&self, log: &Log, cursor: &Cursor) -> bool {
        cursor.purpose == Purpose::Glance
            || (!cursor.batches.is_empty()
                && cursor.bytes_left <= cursor.spare_bytes.min(self.limits.read_bytes)
                && !log.cache.borrow().reading_ahead_pays())
    }

    /// Whether cold reads have to wait for replies to be sent.
    pub fn reads_are_held_up(&self) -> bool {
        self.cold_cache
            .is_held_up(self.limits.read_bytes + self.limits.chunk_bytes)
    }

    /// Where to start looking for the first record from `from` on that is as late as `timestamp`.
    pub async fn seek_time(
        self: &Rc<Self>,
        log: &Rc<Log>,
        timestamp: i64,
        from: Offset,
    ) -> Result<Offset> {
        let late_enough =
            |segment: &&Segment| segment.end > from && segment.max_timestamp >= timestamp;
        let Some(segment) = log.state().segments.iter().find(late_enough).cloned() else {
            let state = log.state();
            let mut entries = state.unplaced().map(|(_, entry)| entry);
            let found = entries.find(|it| {
                it.end_offset() > from
                    && it
                        .header()
                        .is_some_and(|it| it.max_timestamp() >= timestamp)
            });
            return Ok(found.map_or(state.end, |entry| entry.offset.max(from)));
        };
        let generation = log.cache.borrow().generation;
        let span = self.locate(log, &segment, Key::Time(timestamp), 0).await;
        let span = self.unless_outdated(log, &segment, generation, span)?;
        // The index of a segment that was cut short goes on past its end.
        Ok(span.map_or(from, |it| it.offsets.start.min(segment.end).max(from)))
    }

    /// Starts a read of the first gap in the cache within two reads' distance.
    fn read_ahead(self: &Rc<Self>, log: &Rc<Log>, mut offset: Offset, placed_end: Offset) {
        let (cache, mut distance) = (log.cache.borrow(), 0);
        while let Some(run) = cache.get(offset) {
            (offset, distance) = (run.end, distance + run.batches.len());
            if distance > 2 * self.limits.read_bytes {
                return;
            }
        }
        if offset < placed_end && cache.lacks(offset) && cache.reading_ahead_pays() {
            self.load_soon(log, offset, self.limits.read_bytes);
        }
    }

    /// Starts what a read from `offset`, which is about to follow, would have to wait for.
    pub fn prepare_read(self: &Rc<Self>, log: &Rc<Log>, offset: Offset, max_bytes: usize) {
        if offset < log.state().placed_end()
            && log.cache.borrow().lacks(offset)
            && self.reads_in_flight.available() >= self.limits.read_bytes
        {
            log.cache.borrow_mut().note_miss(offset);
            self.load_soon(log, offset, max_bytes);
        }
    }

    fn load_soon(self: &Rc<Self>, log: &Rc<Log>, offset: Offset, wanted_bytes: usize) {
        let (store, log) = (self.clone(), log.clone());
        self.env.spawn(async move {
            if log.cache.borrow().lacks(offset)
                && store.cold_cache.make_room(store.limits.read_bytes)
            {
                // The read that needs these batches meets a failure again, and reports it.
                let _ = store
                    .load(&log, offset, wanted_bytes, Purpose::ReadAhead)
                    .await;
            }
        });
    }
}
