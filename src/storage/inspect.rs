//! Reading every byte of a segment, without its index, and going on past damage.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::error::{Result, StorageError};
use super::load::Span;
use super::run::{self, Kind, Place, RUN_HEADER_BYTES, RunHeader};
use super::segment::Segment;
use super::{Entry, Log, Store};
use crate::record::{self, Offset};
use crate::runtime::BLOCK_BYTES;

pub enum Piece {
    /// One whole batch, as it was written.
    Sound(Bytes),
    Lost(Loss),
}

pub struct Loss {
    /// Empty if the damage cost no record.
    pub offsets: Range<Offset>,
    pub cause: StorageError,
}

pub(super) struct Inspection<'a> {
    store: &'a Store,
    log: &'a Log,
    segment: &'a Segment,
    /// Where the next run should be.
    pub position: u64,
    /// Where the pieces found so far end.
    offset: Offset,
    /// What was read last, and from where.
    window: (u64, Bytes),
    /// Damage whose extent only the next sound batch will show.
    damage: Option<StorageError>,
    found: VecDeque<Piece>,
}

impl Store {
    pub(super) fn inspect<'a>(&'a self, log: &'a Log, segment: &'a Segment) -> Inspection<'a> {
        Inspection {
            store: self,
            log,
            segment,
            position: 0,
            offset: segment.start,
            window: (0, Bytes::new()),
            damage: None,
            found: VecDeque::new(),
        }
    }

    /// Shows `visit` a log at rest, from the segment that holds `from` on.
    pub async fn visit<E: From<StorageError>>(
        &self,
        log: &Log,
        from: Offset,
        mut visit: impl FnMut(Piece) -> Result<(), E>,
    ) -> Result<(), E> {
        let segments = log.state().segments.clone();
        for segment in segments.iter().filter(|segment| segment.end > from) {
            let mut inspection = self.inspect(log, segment);
            while let Some(piece) = inspection.next().await? {
                visit(piece)?;
            }
        }
        let state = log.state();
        let unplaced = state.unplaced().map(|(_, entry)| entry);
        let mut batches = unplaced.filter_map(Entry::batch);
        batches.try_for_each(|batch| visit(Piece::Sound(batch.clone())))
    }
}

impl Inspection<'_> {
    /// Fails only for a cause that says nothing of the segment, such as a lack of descriptors.
    pub async fn next(&mut self) -> Result<Option<Piece>> {
        while self.found.is_empty() && self.has_runs_left() {
            match self.take_run().await {
                Err(missing @ StorageError::Damaged { .. }) => self.give_up(missing),
                other => other?,
            }
        }
        if self.found.is_empty() {
            if self.offset < self.segment.end {
                self.note(self.damage_here("the file ends too soon"));
            }
            self.end_damage_at(self.segment.end);
        }
        Ok(self.found.pop_front())
    }

    /// After a truncation the file holds more runs than count.
    fn has_runs_left(&self) -> bool {
        let last_page = self.segment.pages.last();
        self.position < self.segment.bytes
            && (self.offset < self.segment.end
                || last_page.is_some_and(|page| page.position >= self.position))
    }

    async fn take_run(&mut self) -> Result<()> {
        let bytes = self.read(RUN_HEADER_BYTES).await?;
        if bytes.len() < RUN_HEADER_BYTES {
            return Err(self.damage_here("the file ends too soon"));
        }
        let fits =
            |it: &RunHeader| self.position + u64::from(it.stride_bytes) <= self.segment.bytes;
        let Some(header) = RunHeader::decode(self.place(0), &bytes).filter(fits) else {
            self.note(self.damage_here("a run's header is wrong"));
            // A header's checksum is seeded with its place, so nothing else passes for one.
            let places = bytes.len() - RUN_HEADER_BYTES + 1;
            let is_header = |&at: &usize| RunHeader::decode(self.place(at), &bytes[at..]).is_some();
            self.position += (1..places).find(is_header).unwrap_or(places) as u64;
            return Ok(());
        };
        let length = RUN_HEADER_BYTES + header.body_bytes as usize;
        let bytes = self.read(length).await?;
        let body = bytes.slice(RUN_HEADER_BYTES..length.min(bytes.len()));
        let is_whole =
            bytes.len() >= length && run::body_checksum(header.kind, &body) == header.body_checksum;
        match (header.kind, is_whole) {
            (Kind::Batches, true) => self.take_batches(&body),
            (Kind::Batches, false) => self.note(self.damage_here("a batch's header is wrong")),
            (Kind::IndexPage, true) => {}
            (Kind::IndexPage, false) => self.found.push_back(Piece::Lost(Loss {
                offsets: self.offset..self.offset,
                cause: self.damage_here("an index page is wrong"),
            })),
        }
        self.position += u64::from(header.stride_bytes);
        Ok(())
    }

    /// The run's checksum has vouched for each batch's offset and length.
    fn take_batches(&mut self, body: &Bytes) {
        let end = self.segment.end;
        for (header, batch) in record::batches(body).take_while(|it| it.0.base_offset() < end) {
            self.end_damage_at(header.base_offset());
            if let Some(end) = run::end_of_batch(batch, Offset(0)) {
                self.found.push_back(Piece::Sound(body.slice_ref(batch)));
                self.offset = end;
            } else {
                self.note(self.damage_here("a batch's checksum is wrong"));
            }
        }
    }

    fn note(&mut self, damage: StorageError) {
        self.damage.get_or_insert(damage);
    }

    fn give_up(&mut self, damage: StorageError) {
        self.note(damage);
        self.position = self.segment.bytes;
    }

    fn end_damage_at(&mut self, end: Offset) {
        if let Some(cause) = self.damage.take() {
            let offsets = std::mem::replace(&mut self.offset, end)..end;
            self.found.push_back(Piece::Lost(Loss { offsets, cause }));
        }
    }

    /// The bytes from the position on: at least `length`, unless the file is too short.
    async fn read(&mut self, length: usize) -> Result<Bytes> {
        if self.position + length as u64 > self.window.0 + self.window.1.len() as u64 {
            let ahead = (self.position + self.store.limits.read_bytes as u64)
                .min(self.segment.bytes)
                .max(self.position + length as u64);
            let (_, blocks) = Span::blocks(&(self.position..ahead));
            self.window = (blocks.start, self.read_despite_errors(blocks).await?);
        }
        let (start, bytes) = &self.window;
        Ok(bytes.slice(bytes.len().min((self.position - start) as usize)..))
    }

    /// A block that the device cannot read counts as zeros, which no checksum accepts.
    async fn read_despite_errors(&self, blocks: Range<u64>) -> Result<Bytes> {
        let read = |blocks| self.store.read_blocks(self.log, self.segment.id, blocks);
        match read(blocks.clone()).await {
            Err(error) if error.is_bad_block() => {}
            outcome => return Ok(outcome?.freeze()),
        }
        let mut bytes = Vec::new();
        for start in blocks.step_by(BLOCK_BYTES) {
            match read(start..start + BLOCK_BYTES as u64).await {
                Err(error) if error.is_bad_block() => bytes.resize(bytes.len() + BLOCK_BYTES, 0),
                block => bytes.extend_from_slice(&block?),
            }
        }
        Ok(bytes.into())
    }

    fn place(&self, ahead: usize) -> Place {
        Place {
            group: self.log.group,
            segment: self.segment.id,
            position: self.position + ahead as u64,
        }
    }

    fn damage_here(&self, what: &'static str) -> StorageError {
        self.store.damage(self.place(0), what)
    }
}
