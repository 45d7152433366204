//! Cold reads: finding runs in a segment through its index, and checking them.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::error::{Attempt, Result, StorageError};
use super::index::{Key, Page, Point, last_point};
use super::run::{Kind, Place, RUN_HEADER_BYTES, Run, RunHeader};
use super::segment::Segment;
use super::{Log, Store};
use crate::record::{self, Offset};
use crate::runtime::{AlignedBuf, BLOCK_BYTES};

/// A reader that misses in a segment written this recently asks for a larger tail cache.
const TAIL_AGE_MS: i64 = 60_000;
/// How often a cold read looks again for memory that unsent replies are holding.
const MEMORY_POLL: Duration = Duration::from_millis(2);
/// After this long one read goes ahead regardless. Requests that span shards can each hold
/// what the other waits for, and nothing else would end that.
const MEMORY_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The reader will not read on, so one stretch between index points is enough.
    Glance,
    Read,
    /// Never waits for memory, which may be held by the very request that will wait for this.
    ReadAhead,
}

/// Whole runs of one segment.
pub struct Span {
    pub segment: u32,
    pub positions: Range<u64>,
    /// Where the batches before it end, and where the segment's do.
    pub offsets: Range<Offset>,
}

impl Span {
    fn place(&self, log: &Log) -> Place {
        Place {
            group: log.group,
            segment: self.segment,
            position: self.positions.start,
        }
    }

    /// The whole blocks around `positions`, and how far into them those start.
    pub fn blocks(positions: &Range<u64>) -> (usize, Range<u64>) {
        let (block, lead) = (BLOCK_BYTES as u64, positions.start % BLOCK_BYTES as u64);
        (
            lead as usize,
            positions.start - lead..positions.end.next_multiple_of(block),
        )
    }
}

impl Store {
    /// Reads and caches the runs around `offset`. Empty if the segments changed meanwhile.
    pub(super) async fn load(
        &self,
        log: &Rc<Log>,
        offset: Offset,
        wanted_bytes: usize,
        purpose: Purpose,
    ) -> Result<Vec<Run>> {
        let bytes = match purpose {
            Purpose::Glance => 0,
            _ if log.cache.borrow().reading_ahead_pays() => self.limits.read_bytes,
            _ => self.limits.read_bytes.min(wanted_bytes),
        };
        let segment = {
            let state = log.state();
            let next = state.segments.get(
                state
                    .segments
                    .partition_point(|segment| segment.end <= offset),
            );
            match next {
                Some(segment) => segment.clone(),
                // Whatever was here has been deleted.
                None => {
                    return Ok(vec![Run {
                        start: offset,
                        end: state.placed_end(),
                        batches: Bytes::new(),
                    }]);
                }
            }
        };
        let (_loading, generation) = (Loading::new(log, offset), log.cache.borrow().generation);
        let runs = async {
            let mut span = self
                .locate(log, &segment, Key::Offset(offset), bytes)
                .await?;
            span.offsets.start = span.offsets.start.min(offset);
            let place = span.place(log);
            let (positions, may_wait) = (span.positions.clone(), purpose != Purpose::ReadAhead);
            let read = self
                .read_bytes(log, segment.id, positions, may_wait)
                .await?;
            let runs = self.check_runs(log, span, read)?;
            // Otherwise the reader would ask for the same runs for ever.
            match runs.last().is_some_and(|last| last.end > offset) {
                true => Ok(runs),
                false => Err(self.damage(place, "the runs end sooner than the index says")),
            }
        };
        let runs = self
            .unless_outdated(log, &segment, generation, runs.await)?
            .unwrap_or_default();
        self.cold_cache.insert(log, &runs);
        if purpose != Purpose::Glance {
            log.cache.borrow_mut().note_load(&runs);
        }
        let bytes = runs.iter().map(|run| run.batches.len()).sum();
        self.counters.cold_read_bytes.add(bytes as u64);
        if segment.written_ms > self.env.clock.unix_ms() - TAIL_AGE_MS {
            self.tail_cache.grow(bytes, self.limits.tail_cache_bytes);
        }
        Ok(runs)
    }

    /// A read of a segment that has since been cut or removed proves nothing, even if it failed.
    pub(super) fn unless_outdated<T>(
        &self,
        log: &Log,
        segment: &Segment,
        generation: u64,
        outcome: Result<T>,
    ) -> Result<Option<T>> {
        log.check_open()?;
        if log.cache.borrow().generation != generation {
            return Ok(None);
        }
        if let Err(damage @ StorageError::Damaged { .. }) = &outcome {
            log.note_damage(segment, damage);
        }
        outcome.map(Some)
    }

    /// About `bytes` of runs, from the last index point before `key` to a later one.
    pub(super) async fn locate(
        &self,
        log: &Rc<Log>,
        segment: &Segment,
        key: Key,
        bytes: usize,
    ) -> Result<Span> {
        let in_memory = segment.pages.is_empty()
            || segment
                .points
                .first()
                .is_some_and(|first| key.is_past(first));
        let paged;
        let (points, end) = if in_memory {
            (&segment.points[..], segment.bytes)
        } else {
            let page = segment.pages[last_point(&segment.pages, |page| key.is_past(&page.first))];
            paged = self.index_page(log, segment.id, page).await?;
            (&paged[..], page.position)
        };
        let (first, later) = points[last_point(points, |point| key.is_past(point))..]
            .split_first()
            .expect("a point");
        // Stopping a little short keeps batches just under the read size from being read in pairs.
        let far_enough = |point: &&Point| point.position - first.position >= bytes as u64 * 3 / 4;
        let end = later
            .iter()
            .find(far_enough)
            .map_or(end, |point| point.position);
        Ok(Span {
            segment: segment.id,
            positions: first.position..end,
            offsets: first.offset..segment.end,
        })
    }

    /// The runs in `bytes`, which were read from `span`.
    pub(super) fn check_runs(&self, log: &Log, span: Span, mut bytes: Bytes) -> Result<Vec<Run>> {
        let mut place = span.place(log);
        let (mut runs, mut start) = (Vec::new(), span.offsets.start);
        while place.position < span.positions.end && start < span.offsets.end {
            let header = RunHeader::decode(place, &bytes)
                .filter(|header| header.kind == Kind::Batches)
                .ok_or_else(|| self.damage(place, "a run's header is wrong"))?;
            let mut batches = header
                .verified_body(&bytes, start)
                .ok_or_else(|| self.damage(place, "a batch's checksum is wrong"))?;
            let end = header.end_offset.min(span.offsets.end);
            if end < header.end_offset {
                let kept =
                    record::batches(&batches).take_while(|(header, _)| header.base_offset() < end);
                batches.truncate(kept.map(|(_, batch)| batch.len()).sum());
            }
            runs.push(Run {
                start,
                end,
                batches,
            });
            bytes.advance(bytes.len().min(header.stride_bytes as usize));
            (start, place.position) = (end, place.position + u64::from(header.stride_bytes));
        }
        Ok(runs)
    }

    pub(super) async fn index_page(
        &self,
        log: &Rc<Log>,
        segment: u32,
        page: Page,
    ) -> Result<Rc<[Point]>> {
        let key = (segment, page.position);
        if let Some(points) = log.cache.borrow().pages.get(&key) {
            return Ok(points.clone());
        }
        let place = Place {
            group: log.group,
            segment,
            position: page.position,
        };
        let bytes = self
            .read_bytes(
                log,
                segment,
                page.position..page.position + u64::from(page.length),
                false,
            )
            .await?;
        let header = RunHeader::decode(place, &bytes);
        let body = header.and_then(|header| header.verified_body(&bytes, page.first.offset));
        let points: Rc<[Point]> = match body.and_then(|body| page.points(&body)) {
            Some(points) => points.into(),
            None => {
                tracing::warn!(
                    "{}; rebuilding it",
                    self.damage(place, "an index page is wrong")
                );
                self.rebuild_page(log, segment, page).await?.into()
            }
        };
        self.cold_cache.insert_page(log, key, &points);
        Ok(points)
    }

    /// Evicts to make room for `length` bytes, but waits for no more than [`Store::read`] made
    /// sure of, since the rest may be held by the very request that reads.
    async fn await_cold_room(&self, length: usize) {
        let (pool, clock) = (&self.cold_cache, &self.env.clock);
        let deadline = clock.now() + MEMORY_PATIENCE;
        while !pool.make_room(length)
            && !pool.make_room(self.limits.read_bytes)
            && clock.now() < deadline
        {
            clock.sleep(MEMORY_POLL).await;
        }
    }

    async fn rebuild_page(&self, log: &Log, segment: u32, page: Page) -> Result<Vec<Point>> {
        let (mut points, mut point) = (Vec::new(), page.first);
        while point.position < page.position {
            let place = Place {
                group: log.group,
                segment,
                position: point.position,
            };
            let bytes = self
                .read_bytes(
                    log,
                    segment,
                    place.position..place.position + RUN_HEADER_BYTES as u64,
                    false,
                )
                .await?;
            let header =
                RunHeader::decode(place, &bytes).filter(|header| header.kind == Kind::Batches);
            let header = header.ok_or_else(|| self.damage(place, "a run's header is wrong"))?;
            points.push(point);
            point = Point {
                position: point.position + u64::from(header.stride_bytes),
                offset: header.end_offset,
                timestamp_before: point.timestamp_before.max(header.max_timestamp),
            };
        }
        Ok(points)
    }

    /// Short if the file is.
    async fn read_bytes(
        &self,
        log: &Log,
        segment: u32,
        positions: Range<u64>,
        may_wait: bool,
    ) -> Result<Bytes> {
        let (lead, blocks) = Span::blocks(&positions);
        let length = (blocks.end - blocks.start) as usize;
        let _in_flight = self.reads_in_flight.acquire(length).await;
        match may_wait {
            true => self.await_cold_room(length).await,
            false => _ = self.cold_cache.make_room(length),
        }
        let buffer = self.read_blocks(log, segment, blocks).await?;
        let bytes = buffer.freeze_on(&self.cold_cache.meter);
        Ok(bytes.slice(bytes.len().min(lead)..))
    }

    pub(super) async fn read_blocks(
        &self,
        log: &Log,
        segment: u32,
        blocks: Range<u64>,
    ) -> Result<AlignedBuf> {
        let file = self.files.get(log.group, segment).await?;
        let read = file
            .file
            .read(blocks.start, (blocks.end - blocks.start) as usize);
        read.await.trying_to("read", &file.path)
    }

    pub(super) fn damage(&self, place: Place, what: &'static str) -> StorageError {
        StorageError::damaged(
            &self.dir.segment(place.group, place.segment),
            place.position,
            what,
        )
    }
}

/// Lets other readers of the same offset wait for this read instead of repeating it.
struct Loading<'a>(&'a Log, Offset);

impl<'a> Loading<'a> {
    fn new(log: &'a Log, offset: Offset) -> Self {
        log.cache.borrow_mut().loading.push(offset);
        Self(log, offset)
    }
}

impl Drop for Loading<'_> {
    fn drop(&mut self) {
        self.0
            .cache
            .borrow_mut()
            .loading
            .retain(|offset| *offset != self.1);
        self.0.changed.notify();
    }
}
