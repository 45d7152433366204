//! The broker's pass over a batch's records. It keeps no keys or values, so a compressed batch
//! streams through a small window however large it turns out to be.

use std::io::{self, Read};

use super::header::split;
use super::layout::{Input, parse_record};
use super::{Compression, Header, INFLATED_BYTES_MAX, Offset, malformed};
use crate::error::Refusal;

const WINDOW_BYTES: usize = 16 * 1024;

/// What the broker needs to know of a record.
#[derive(Clone, Copy)]
pub(super) struct Outline {
    pub offset_delta: i64,
    pub timestamp: i64,
    pub has_key: bool,
}

/// Finds the first record with an offset of at least `from` and a time of at least `timestamp`,
/// and returns its offset and time.
pub fn first_at_or_after(
    batch: &[u8],
    timestamp: i64,
    from: Offset,
) -> Result<Option<(Offset, i64)>, Refusal> {
    let mut found = None;
    visit_times(batch, |offset, time| {
        if found.is_none() && offset >= from && time >= timestamp {
            found = Some((offset, time));
        }
    })?;
    Ok(found)
}

/// Shows `visit` the offset and the time of each record, in order.
pub fn visit_times(batch: &[u8], mut visit: impl FnMut(Offset, i64)) -> Result<(), Refusal> {
    let (header, compression, body) = split(batch)?;
    let visit = |record: Outline| {
        visit(header.base_offset() + record.offset_delta, record.timestamp);
        Ok(())
    };
    let mut inflate_bytes_left = INFLATED_BYTES_MAX;
    scan(header, compression, body, &mut inflate_bytes_left, visit)
}

/// Visits each record in `body`, and fails unless they are exactly as many as the header says.
#[inline]
pub(super) fn scan(
    header: Header<'_>,
    compression: Compression,
    mut body: &[u8],
    inflate_bytes_left: &mut usize,
    visit: impl FnMut(Outline) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    if compression == Compression::None {
        return walk(header, &mut body, visit);
    }
    compression.inflate(body, inflate_bytes_left, |source| {
        let mut stream = Stream::new(source);
        let verdict = walk(header, &mut stream, visit);
        stream.failure.map_or(Ok(verdict), Err)
    })?
}

#[inline(always)]
fn walk(
    header: Header<'_>,
    input: &mut impl Input,
    mut visit: impl FnMut(Outline) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    for _ in 0..header.record_count() {
        let fields = parse_record(input).ok_or_else(malformed)?;
        visit(Outline {
            offset_delta: fields.offset_delta,
            timestamp: header.timestamp(fields.timestamp_delta),
            has_key: fields.key.is_some(),
        })?;
    }
    match input.byte() {
        None => Ok(()),
        Some(_) => Err(malformed()),
    }
}

/// A decompressor's output, seen one window at a time.
struct Stream<'a> {
    source: &'a mut dyn Read,
    window: Vec<u8>,
    /// The unread part of the window is `next..end`.
    next: usize,
    end: usize,
    earlier_bytes: usize,
    /// Why the input ran out, unless it simply ended.
    failure: Option<io::Error>,
}

impl<'a> Stream<'a> {
    fn new(source: &'a mut dyn Read) -> Self {
        Self {
            source,
            window: vec![0; WINDOW_BYTES],
            next: 0,
            end: 0,
            earlier_bytes: 0,
            failure: None,
        }
    }

    /// Drops the window's contents and reads on.
    #[cold]
    fn slide(&mut self) -> Option<()> {
        self.earlier_bytes += self.end;
        self.next = 0;
        self.end = self.source.read(&mut self.window).unwrap_or_else(|error| {
            self.failure = Some(error);
            0
        });
        (self.end > 0).then_some(())
    }
}

impl Input for Stream<'_> {
    type Span = ();

    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.span(1)?;
        Some(self.window[self.next - 1])
    }

    #[inline(always)]
    fn span(&mut self, mut length: usize) -> Option<()> {
        while length > self.end - self.next {
            length -= self.end - self.next;
            self.slide()?;
        }
        self.next += length;
        Some(())
    }

    #[inline(always)]
    fn position(&self) -> usize {
        self.earlier_bytes + self.next
    }
}
