//! Runs the `kafka-protocol` crate's decoders within a bound on memory.
//!
//! Left alone, they reserve a list for any count up to the number of bytes that remain, and two
//! bytes on the wire can become a hundred in memory. They learn what remains only by asking the
//! buffer, so this buffer understates it.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use super::{Call, Close, LIST_ITEMS_MAX};

/// Bounds nested lists in total. A commit of an offset for each partition takes seven apiece.
const READS_MAX: usize = 8 * LIST_ITEMS_MAX;

/// Decodes the body of a request. The result's strings and bytes share the frame.
pub fn decode<R: Decodable>(call: &Call) -> Result<R, Close> {
    let mut body = Bounded {
        bytes: call.body().into_rest(),
        reads_left: READS_MAX,
    };
    R::decode(&mut body, call.version).map_err(|error| {
        let (key, version) = (call.key, call.version);
        Close::new(format!(
            "{key:?} v{version} is malformed or names too many things (a list may have {LIST_ITEMS_MAX}): {}",
            error.to_string().trim_end()
        ))
    })
}

struct Bounded {
    bytes: Bytes,
    reads_left: usize,
}

impl Buf for Bounded {
    fn remaining(&self) -> usize {
        match self.reads_left {
            0 => 0,
            _ => self.bytes.len().min(LIST_ITEMS_MAX),
        }
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.reads_left = self.reads_left.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Bounded {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, count: usize) -> Bytes {
        self.bytes.split_to(count)
    }

    /// Strings and byte strings are read here, and may be any length: they are only slices.
    fn try_get_bytes(&mut self, count: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.bytes.try_get_bytes(count)
    }
}
