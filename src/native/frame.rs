//! Frames, and the fields that both directions share.
//!
//! A frame is a length, a kind and a body. A list runs to the end of its frame, so a decoder
//! allocates only for entries that it has really read.

use bytes::{Buf, BufMut, Bytes, BytesMut, TryGetError};

use crate::error::{ErrorCode, Refusal};

/// The size of a frame's first field, which counts the bytes after itself.
pub const LENGTH_BYTES: usize = 4;

/// Why some bytes are not the protocol. The connection that they came from cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the greeting is not that of Leat's native protocol")]
    NotLeat,
    #[error("no frame has kind {0}")]
    UnknownKind(u16),
    #[error("a frame ends in the middle of a field")]
    Truncated,
    #[error("a frame has bytes after its last field")]
    TrailingBytes,
    #[error("a frame lists more than {0} entries")]
    TooManyEntries(usize),
    #[error("a string is not UTF-8")]
    NotUtf8,
    #[error("a refusal has no error code")]
    NoErrorCode,
}

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self::Truncated
    }
}

/// Takes the first frame off `received`, less its length, once all of it is there.
pub fn split_frame(received: &mut BytesMut) -> Option<Bytes> {
    let length = u32::from_be_bytes(*received.first_chunk()?) as usize;
    if received.len() - LENGTH_BYTES < length {
        return None;
    }
    received.advance(LENGTH_BYTES);
    Some(received.split_to(length).freeze())
}

/// Gathers frames for one vectored write, keeping record batches by reference.
#[derive(Debug, Default)]
pub struct Encoder {
    pub(super) fields: BytesMut,
    /// Each payload, with the number of bytes of `fields` that come before it.
    payloads: Vec<(usize, Bytes)>,
    payload_bytes: usize,
    copy_below_bytes: usize,
}

impl Encoder {
    /// An encoder that never copies a batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// An encoder that copies batches under `bytes`, which makes for fewer slices to write.
    pub fn copying_below(bytes: usize) -> Self {
        Self {
            copy_below_bytes: bytes,
            ..Self::default()
        }
    }

    /// The bytes that are waiting to be taken.
    pub fn len(&self) -> usize {
        self.fields.len() + self.payload_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Everything encoded since the last call, as non-empty slices to be written in order.
    pub fn take(&mut self) -> Vec<Bytes> {
        let mut fields = self.fields.split().freeze();
        let mut slices = Vec::with_capacity(2 * self.payloads.len() + 1);
        let mut taken = 0;
        for (position, payload) in self.payloads.drain(..) {
            if position > taken {
                slices.push(fields.split_to(position - taken));
                taken = position;
            }
            slices.push(payload);
        }
        if !fields.is_empty() {
            slices.push(fields);
        }
        self.payload_bytes = 0;
        slices
    }

    pub(super) fn frame(&mut self, kind: u16, put_body: impl FnOnce(&mut Self)) {
        let start = self.fields.len();
        self.fields.put_u32(0);
        let counted_from = self.len();
        self.fields.put_u16(kind);
        put_body(self);
        let length = u32::try_from(self.len() - counted_from).expect("a frame under 4 GiB");
        self.fields[start..start + LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    }

    /// Writes `slices` as one field, with their total length in front.
    pub(super) fn put_bytes(&mut self, slices: &[Bytes]) {
        let length: usize = slices.iter().map(Bytes::len).sum();
        self.fields.put_u32(length as u32);
        for slice in slices {
            if slice.len() < self.copy_below_bytes {
                self.fields.put_slice(slice);
            } else if !slice.is_empty() {
                self.payload_bytes += slice.len();
                self.payloads.push((self.fields.len(), slice.clone()));
            }
        }
    }

    /// Cuts `text` short if its length does not fit in 16 bits.
    pub(super) fn put_string(&mut self, text: &str) {
        let length = text.floor_char_boundary(usize::from(u16::MAX));
        self.fields.put_u16(length as u16);
        self.fields.put_slice(&text.as_bytes()[..length]);
    }

    pub(super) fn put_refusal(&mut self, refusal: &Refusal) {
        self.fields.put_i16(refusal.code.code());
        self.put_string(&refusal.message);
    }

    pub(super) fn put_outcome<T>(
        &mut self,
        outcome: &Result<T, Refusal>,
        put_success: impl FnOnce(&mut Self, &T),
    ) {
        match outcome {
            Ok(success) => {
                self.fields.put_i16(0);
                put_success(self, success);
            }
            Err(refusal) => self.put_refusal(refusal),
        }
    }
}

/// Decodes a whole frame, given without its length, from its kind and body.
pub(super) fn decode<T>(
    mut frame: Bytes,
    get_body: impl FnOnce(u16, &mut Bytes) -> Result<T, Malformed>,
) -> Result<T, Malformed> {
    let message = get_body(frame.try_get_u16()?, &mut frame)?;
    let is_whole = frame.is_empty();
    is_whole.then_some(message).ok_or(Malformed::TrailingBytes)
}

pub(super) fn get_list<T>(
    body: &mut Bytes,
    entries_max: usize,
    get_entry: impl Fn(&mut Bytes) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    let mut entries = Vec::new();
    while !body.is_empty() {
        if entries.len() == entries_max {
            return Err(Malformed::TooManyEntries(entries_max));
        }
        entries.push(get_entry(body)?);
    }
    Ok(entries)
}

pub(super) fn get_bytes(body: &mut Bytes) -> Result<Bytes, Malformed> {
    let length = body.try_get_u32()? as usize;
    get_exactly(body, length)
}

pub(super) fn get_string(body: &mut Bytes) -> Result<String, Malformed> {
    let length = usize::from(body.try_get_u16()?);
    String::from_utf8(get_exactly(body, length)?.to_vec()).map_err(|_| Malformed::NotUtf8)
}

pub(super) fn get_outcome<T>(
    body: &mut Bytes,
    get_success: impl FnOnce(&mut Bytes) -> Result<T, Malformed>,
) -> Result<Result<T, Refusal>, Malformed> {
    Ok(match ErrorCode::try_from_code(body.try_get_i16()?) {
        None => Ok(get_success(body)?),
        Some(code) => Err(Refusal::new(code, get_string(body)?)),
    })
}

fn get_exactly(body: &mut Bytes, length: usize) -> Result<Bytes, Malformed> {
    if length > body.len() {
        return Err(Malformed::Truncated);
    }
    Ok(body.split_to(length))
}
