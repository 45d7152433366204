//! How one record is laid out. Every number is a zigzag varint, and a length of -1 means null.
//!
//! ```text
//! length, attributes (one unused byte), timestamp delta, offset delta,
//! key length, key, value length, value,
//! header count, then for each: name length, name, value length, value
//! ```
//!
//! The one parser serves both slices, whose fields it lends out, and streams, whose fields it skips.

/// Somewhere to parse records from. `None` means that it ran out.
pub(super) trait Input {
    /// What is kept of a key or value.
    type Span;

    fn byte(&mut self) -> Option<u8>;

    fn span(&mut self, length: usize) -> Option<Self::Span>;

    /// Goes up by one, wrapping, with each byte consumed.
    fn position(&self) -> usize;
}

impl<'a> Input for &'a [u8] {
    type Span = &'a [u8];

    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.split_off_first().copied()
    }

    #[inline(always)]
    fn span(&mut self, length: usize) -> Option<&'a [u8]> {
        let (span, rest) = self.split_at_checked(length)?;
        *self = rest;
        Some(span)
    }

    #[inline(always)]
    fn position(&self) -> usize {
        self.as_ptr().addr()
    }
}

pub(super) struct Fields<Span> {
    pub timestamp_delta: i64,
    pub offset_delta: i64,
    pub key: Option<Span>,
    pub value: Option<Span>,
    /// The size of the headers, with which the record ends.
    pub header_bytes: usize,
}

/// Consumes one record, checking that its parts add up to its length.
#[inline(always)]
pub(super) fn parse_record<I: Input>(input: &mut I) -> Option<Fields<I::Span>> {
    let length = parse_length(input)?;
    let start = input.position();
    input.byte()?;
    let timestamp_delta = unzigzag(parse_unsigned::<10>(input)?);
    let offset_delta = unzigzag(parse_unsigned::<5>(input)?);
    let key = parse_nullable(input)?;
    let value = parse_nullable(input)?;
    let header_count = parse_length(input)?;
    let headers_start = input.position();
    for _ in 0..header_count {
        parse_header(input)?;
    }
    let end = input.position();
    (end.wrapping_sub(start) == length).then_some(Fields {
        timestamp_delta,
        offset_delta,
        key,
        value,
        header_bytes: end.wrapping_sub(headers_start),
    })
}

#[inline(always)]
pub(super) fn parse_header<I: Input>(input: &mut I) -> Option<(I::Span, Option<I::Span>)> {
    Some((parse_nullable(input)??, parse_nullable(input)?))
}

#[inline(always)]
fn parse_nullable<I: Input>(input: &mut I) -> Option<Option<I::Span>> {
    match unzigzag(parse_unsigned::<5>(input)?) {
        -1 => Some(None),
        length => input.span(usize::try_from(length).ok()?).map(Some),
    }
}

#[inline(always)]
fn parse_length(input: &mut impl Input) -> Option<usize> {
    usize::try_from(unzigzag(parse_unsigned::<5>(input)?)).ok()
}

#[inline(always)]
fn parse_unsigned<const BYTES_MAX: usize>(input: &mut impl Input) -> Option<u64> {
    let mut value = 0;
    for index in 0..BYTES_MAX {
        let byte = input.byte()?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Avro's numbers are spelled the same way.
pub fn take_varint(input: &mut &[u8]) -> Option<i64> {
    parse_unsigned::<10>(input).map(unzigzag)
}

#[inline(always)]
fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub(super) fn varint_bytes(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
pub fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline(always)]
pub(super) fn nullable_bytes(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint_bytes(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
pub(super) fn put_nullable(out: &mut Vec<u8>, field: Option<&[u8]>) {
    match field {
        None => put_varint(out, -1),
        Some(bytes) => {
            put_varint(out, bytes.len() as i64);
            out.extend_from_slice(bytes);
        }
    }
}
