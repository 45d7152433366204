//! Placing batches: writing them from memory to the end of a segment.

use std::rc::Rc;

use super::entry::Entry;
use super::error::{Attempt, Result};
use super::files::SegmentFile;
use super::segment::{BuiltChunk, ChunkBuilder, Segment};
use super::space::despite_shortage;
use super::state::Change;
use super::{Log, Rolling, Store, WriteLock};
use crate::record::Offset;
use crate::runtime::BLOCK_BYTES;
use crate::sys::prefetch;

/// A file is allocated ahead by a quarter of its size, within these bounds.
const ALLOCATE_AHEAD_BYTES_MIN: u64 = 64 << 10;
const ALLOCATE_AHEAD_BYTES_MAX: u64 = 64 << 20;
const BATCHES_PREFETCHED: usize = 4;

impl Store {
    /// Places the batches up to `through_index`, and hands `journal` each change as it is made.
    /// A failure takes the log offline. What was acknowledged is then still in the journal.
    pub(super) async fn place(
        self: &Rc<Self>,
        lock: &WriteLock,
        through_index: u64,
        mut journal: impl FnMut(&Change),
    ) -> Result<()> {
        let log = lock.log();
        log.bytes_since_placing.set(0);
        loop {
            log.check_open()?;
            let Some(plan) = self.plan_chunk(log, through_index) else {
                return Ok(());
            };
            let _in_flight = self.chunks_in_flight.acquire(plan.bytes).await;
            let built = self.build_chunk(log, &plan);
            self.write_chunk(log, &built)
                .await
                .inspect_err(|error| log.take_offline(error))?;
            log.check_open()?;
            let change = Change::Place {
                chunk: built.chunk,
                through_index: plan.through_index,
            };
            journal(&change);
            self.apply(log, change);
            self.tail_cache.insert(log, &built.runs);
            log.set_applied(log.applied_index());
        }
    }

    /// Places every applied batch.
    pub(super) async fn place_applied(self: &Rc<Self>, lock: &WriteLock) -> Result<()> {
        let log = lock.log();
        self.place(lock, log.applied_index(), |change| {
            _ = self.stage(log, change)
        })
        .await
    }

    /// The segment that a batch of `bytes` should go to: the last of `segments`, or a new one.
    pub(super) fn segment_for(
        &self,
        rolling: Rolling,
        segments: &[Segment],
        start: Offset,
        bytes: usize,
    ) -> Option<Segment> {
        let now_ms = self.env.clock.unix_ms();
        let has_room = |last: &&Segment| {
            !last.sealed
                && last.end <= start
                && last.bytes + (bytes + BLOCK_BYTES) as u64 <= rolling.bytes
                && now_ms.saturating_sub(last.created_ms) < rolling.age_ms
        };
        segments.last().filter(has_room).cloned()
    }

    pub(super) fn new_segment(&self, log: &Log, start: Offset) -> Segment {
        let mut state = log.state.borrow_mut();
        state.next_segment += 1;
        Segment::empty(state.next_segment - 1, start, self.env.clock.unix_ms())
    }

    /// The most batch bytes that the next chunk of `segment` should take.
    pub(super) fn chunk_room(&self, log: &Log, segment: &Segment) -> usize {
        let room = log
            .rolling
            .get()
            .bytes
            .saturating_sub(segment.bytes + BLOCK_BYTES as u64);
        room.min(self.limits.chunk_bytes as u64) as usize
    }

    fn plan_chunk(&self, log: &Log, through_index: u64) -> Option<Plan> {
        let size =
            |(index, entry): (u64, &Entry)| Some((index, entry.offset, entry.batch()?.len()));
        let (first_index, start, first_bytes) = log
            .state()
            .unplaced()
            .find_map(size)
            .filter(|first| first.0 <= through_index)?;
        let segment =
            self.segment_for(log.rolling.get(), &log.state().segments, start, first_bytes);
        let segment = segment.unwrap_or_else(|| self.new_segment(log, start));
        let room = self.chunk_room(log, &segment);
        let mut plan = Plan {
            segment,
            through_index: first_index,
            bytes: first_bytes,
        };
        for (index, _, bytes) in log.state().unplaced().filter_map(size).skip(1) {
            if index > through_index || plan.bytes + bytes > room {
                break;
            }
            (plan.through_index, plan.bytes) = (index, plan.bytes + bytes);
        }
        Some(plan)
    }

    fn build_chunk(&self, log: &Log, plan: &Plan) -> BuiltChunk {
        self.tail_cache.make_room(plan.bytes);
        let now_ms = self.env.clock.unix_ms();
        let mut builder =
            ChunkBuilder::new(log.group, &plan.segment, &self.limits, plan.bytes, now_ms);
        let state = log.state();
        let entries = state.unplaced().take_while(|it| it.0 <= plan.through_index);
        let batches = entries.filter_map(|(_, entry)| Some((entry, entry.batch()?)));
        // Small batches lie scattered, and have long left the cache.
        let mut ahead = batches.clone().map(|(_, batch)| &batch[..]);
        ahead.by_ref().take(BATCHES_PREFETCHED).for_each(prefetch);
        for (entry, batch) in batches {
            ahead.next().into_iter().for_each(prefetch);
            builder.push(batch, |copy| entry.stamp(copy));
        }
        builder.finish(&self.tail_cache.meter)
    }

    /// Waits for room, since the batches have been acknowledged and have nowhere else to go.
    async fn write_chunk(self: &Rc<Self>, log: &Rc<Log>, built: &BuiltChunk) -> Result<()> {
        let file = despite_shortage(&self.env.clock, || self.file_with_room(log, built)).await?;
        self.write_to(&file, log, built).await
    }

    /// Makes a chunk durable, and its file's name too if it is the first.
    pub(super) async fn write_to(
        &self,
        file: &SegmentFile,
        log: &Log,
        built: &BuiltChunk,
    ) -> Result<()> {
        let (clock, position) = (&self.env.clock, built.chunk.positions.start);
        file.file
            .write(position, built.bytes.clone())
            .await
            .trying_to("write", &file.path)?;
        if position == 0 {
            despite_shortage(clock, || self.files.sync_name(log.group)).await?;
        }
        Ok(())
    }

    /// Allocating first means that a full disk fails before anything has been written.
    pub(super) async fn file_with_room(
        self: &Rc<Self>,
        log: &Rc<Log>,
        built: &BuiltChunk,
    ) -> Result<Rc<SegmentFile>> {
        log.check_open()?;
        let (segment, positions) = (built.chunk.segment, &built.chunk.positions);
        let file = match positions.start {
            0 if !self.reuse_spare(log, segment).await => {
                self.files.create(log.group, segment).await?
            }
            _ => self.files.get(log.group, segment).await?,
        };
        if positions.end > file.allocated_bytes.get() {
            let ahead = (positions.end / 4)
                .clamp(ALLOCATE_AHEAD_BYTES_MIN, ALLOCATE_AHEAD_BYTES_MAX)
                .min(self.spare_bytes() / 64);
            let ahead = ahead.min(log.rolling.get().bytes.saturating_sub(positions.end));
            let end = positions.end + ahead - ahead % BLOCK_BYTES as u64;
            file.file
                .allocate(positions.start, end - positions.start)
                .await
                .trying_to("allocate", &file.path)?;
            file.allocated_bytes.set(end);
        }
        Ok(file)
    }
}

/// The next chunk: the unplaced batches up to an index, and where they go.
struct Plan {
    segment: Segment,
    through_index: u64,
    bytes: usize,
}
