//! What is known of a segment file, and how batches are laid out at its end.
//!
//! A segment grows by *chunks*: writes of whole runs, padded to a block. No block is written
//! twice, so a torn write cannot spoil what came before.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::index::{Page, Point};
use super::run::{self, Kind, Place, RUN_HEADER_BYTES, Run, RunHeader};
use super::{GroupId, Limits};
use crate::record::{Header, NO_TIMESTAMP, Offset};
use crate::runtime::{AlignedBuf, BLOCK_BYTES, Meter};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    /// Names the file. Ids say nothing of order.
    pub id: u32,
    pub start: Offset,
    /// After a truncation the file holds batches from here on, which no longer count.
    pub end: Offset,
    /// The durable length. Whatever the file holds beyond it was never acknowledged.
    pub bytes: u64,
    pub max_timestamp: i64,
    pub created_ms: i64,
    pub written_ms: i64,
    /// A sealed segment takes no more chunks.
    pub sealed: bool,
    pub pages: Vec<Page>,
    /// The index points after the last page.
    pub points: Vec<Point>,
}

/// What one durable write added to a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub segment: u32,
    pub start: Offset,
    pub end: Offset,
    pub positions: Range<u64>,
    pub max_timestamp: i64,
    pub written_ms: i64,
    pub points: Vec<Point>,
    /// A page that holds all the segment's points since the last, these included.
    pub page: Option<Page>,
}

impl Segment {
    pub fn empty(id: u32, start: Offset, created_ms: i64) -> Self {
        Self {
            id,
            start,
            end: start,
            bytes: 0,
            max_timestamp: NO_TIMESTAMP,
            created_ms,
            written_ms: created_ms,
            sealed: false,
            pages: Vec::new(),
            points: Vec::new(),
        }
    }

    /// The time of a batch here with `timestamp`. One that has none is as old as its arrival.
    pub fn time_of(&self, timestamp: i64) -> i64 {
        if timestamp < 0 {
            self.written_ms
        } else {
            timestamp
        }
    }

    pub fn ids(segments: &[Self]) -> Vec<u32> {
        segments.iter().map(|segment| segment.id).collect()
    }

    /// The time of the latest record.
    pub fn latest_ms(&self) -> i64 {
        self.time_of(self.max_timestamp)
    }

    /// Adds `chunk` to the last of `segments`, or to a new one.
    pub fn extend(segments: &mut Vec<Self>, chunk: Chunk) {
        if segments.last().is_none_or(|last| last.id != chunk.segment) {
            segments.push(Self::empty(chunk.segment, chunk.start, chunk.written_ms));
        }
        let segment = segments.last_mut().expect("just ensured");
        assert_eq!(segment.bytes, chunk.positions.start, "a chunk out of order");
        segment.end = chunk.end;
        segment.bytes = chunk.positions.end;
        segment.max_timestamp = chunk.max_timestamp;
        segment.written_ms = chunk.written_ms;
        match chunk.page {
            Some(page) => {
                segment.pages.push(page);
                segment.points = Vec::new();
            }
            None => segment.points.extend(chunk.points),
        }
    }
}

/// A chunk that is ready to be written.
pub struct BuiltChunk {
    pub chunk: Chunk,
    pub bytes: Bytes,
    /// Slices of `bytes`.
    pub runs: Vec<Run>,
}

pub struct ChunkBuilder<'a> {
    group: GroupId,
    segment: &'a Segment,
    limits: &'a Limits,
    buffer: AlignedBuf,
    chunk: Chunk,
    /// Where each run starts in `buffer`. Headers are filled in last.
    runs: Vec<(usize, RunHeader)>,
}

impl<'a> ChunkBuilder<'a> {
    /// `batch_bytes` is how much will be pushed.
    pub fn new(
        group: GroupId,
        segment: &'a Segment,
        limits: &'a Limits,
        batch_bytes: usize,
        now_ms: i64,
    ) -> Self {
        let runs_max = 2 * batch_bytes / limits.run_bytes + 2;
        let headers = runs_max * RUN_HEADER_BYTES;
        let may_page = segment.points.len() + runs_max >= limits.index_page_points;
        Self {
            group,
            segment,
            limits,
            buffer: AlignedBuf::with_capacity(
                batch_bytes + headers + usize::from(may_page) * BLOCK_BYTES,
            ),
            chunk: Chunk {
                segment: segment.id,
                start: segment.end,
                end: segment.end,
                positions: segment.bytes..segment.bytes,
                max_timestamp: segment.max_timestamp,
                written_ms: now_ms,
                points: Vec::new(),
                page: None,
            },
            runs: Vec::new(),
        }
    }

    /// Copies `batch` in, and lets `stamp` give the copy its offset.
    pub fn push(&mut self, batch: &[u8], stamp: impl FnOnce(&mut [u8])) {
        let fits = |(_, run): &(_, RunHeader)| {
            run.body_bytes as usize + batch.len() <= self.limits.run_bytes
        };
        if !self.runs.last().is_some_and(fits) {
            self.index_next_run();
            self.open_run(Kind::Batches);
        }
        let start = self.buffer.len();
        self.buffer.extend_from_slice(batch);
        stamp(&mut self.buffer[start..]);
        let header = Header::parse(&self.buffer[start..]).expect("a checked batch");
        assert!(
            header.base_offset() >= self.chunk.end,
            "offsets went backwards"
        );
        let (_, run) = self.runs.last_mut().expect("just opened");
        run.body_bytes += batch.len() as u32;
        run.end_offset = header.end_offset();
        run.max_timestamp = run.max_timestamp.max(header.max_timestamp());
        self.chunk.end = run.end_offset;
        self.chunk.max_timestamp = self.chunk.max_timestamp.max(run.max_timestamp);
    }

    pub fn finish(mut self, meter: &Meter) -> BuiltChunk {
        if self.segment.points.len() + self.chunk.points.len() >= self.limits.index_page_points {
            self.push_index_page();
        }
        self.buffer.pad_to_block();
        self.chunk.positions.end = self.position();
        let mut next = self.buffer.len();
        for (start, run) in self.runs.iter_mut().rev() {
            let (header, rest) = self.buffer[*start..].split_at_mut(RUN_HEADER_BYTES);
            run.stride_bytes = (next - *start) as u32;
            run.body_checksum = run::body_checksum(run.kind, &rest[..run.body_bytes as usize]);
            let (segment, position) = (self.segment.id, self.segment.bytes + *start as u64);
            run.encode(
                Place {
                    group: self.group,
                    segment,
                    position,
                },
                header,
            );
            next = *start;
        }
        let bytes = self.buffer.freeze_on(meter);
        let mut previous_end = self.chunk.start;
        let runs = self
            .runs
            .iter()
            .filter(|(_, run)| run.kind == Kind::Batches);
        let runs = runs.map(|(start, run)| Run {
            start: std::mem::replace(&mut previous_end, run.end_offset),
            end: run.end_offset,
            batches: bytes.slice(
                start + RUN_HEADER_BYTES..start + RUN_HEADER_BYTES + run.body_bytes as usize,
            ),
        });
        BuiltChunk {
            runs: runs.collect(),
            chunk: self.chunk,
            bytes,
        }
    }

    fn position(&self) -> u64 {
        self.segment.bytes + self.buffer.len() as u64
    }

    /// The first run after a page always gets a point, so no read of batches spans a page.
    fn index_next_run(&mut self) {
        let last = self.chunk.points.last().or(self.segment.points.last());
        let distance_min = self.limits.run_bytes as u64 / 2;
        if last.is_none_or(|last| self.position() - last.position >= distance_min) {
            self.chunk.points.push(Point {
                position: self.position(),
                offset: self.chunk.end,
                timestamp_before: self.chunk.max_timestamp,
            });
        }
    }

    fn open_run(&mut self, kind: Kind) {
        let header = RunHeader {
            kind,
            body_bytes: 0,
            stride_bytes: 0,
            end_offset: self.chunk.end,
            max_timestamp: NO_TIMESTAMP,
            body_checksum: 0,
        };
        self.runs.push((self.buffer.len(), header));
        self.buffer.extend_with_zeros(RUN_HEADER_BYTES);
    }

    fn push_index_page(&mut self) {
        let points = [&self.segment.points[..], &self.chunk.points].concat();
        let position = self.position();
        self.open_run(Kind::IndexPage);
        postcard::to_io(&points, &mut self.buffer).expect("writing to memory");
        let length = (self.position() - position) as u32;
        self.runs.last_mut().expect("just opened").1.body_bytes = length - RUN_HEADER_BYTES as u32;
        self.chunk.page = Some(Page {
            first: points[0],
            position,
            length,
        });
    }
}
