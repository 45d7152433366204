//! Reads Kafka's primitive types from a frame, trusting no length and allocating nothing.

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Close, LIST_ITEMS_MAX, TopicRef};
use crate::cluster::TOPIC_NAME_BYTES_MAX;

/// Each partition may come under a topic entry of its own.
const ENTRIES_MAX: usize = 2 * LIST_ITEMS_MAX;

#[derive(Clone, Debug)]
pub struct Reader<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    /// Flexible versions have varint lengths, and tagged fields after each structure.
    pub(super) flexible: bool,
    /// Shared by all lists of the request, so that nesting does not multiply the limit.
    items_left: usize,
}

#[cold]
fn too_many() -> Close {
    Close::new(format!(
        "the request names too many topics and partitions: over {ENTRIES_MAX}"
    ))
}

#[cold]
fn truncated() -> Close {
    Close::new("a field runs past the end of the request")
}

impl<'a> Reader<'a> {
    pub fn new(frame: &'a Bytes) -> Self {
        Self {
            frame,
            rest: frame,
            flexible: false,
            items_left: ENTRIES_MAX,
        }
    }

    /// The unread bytes, shared with the frame.
    pub fn into_rest(self) -> Bytes {
        self.frame.slice_ref(self.rest)
    }

    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Close> {
        self.rest.split_off(..count).ok_or_else(truncated)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Close> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    pub fn i8(&mut self) -> Result<i8, Close> {
        self.fixed().map(i8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Result<i16, Close> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, Close> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, Close> {
        self.fixed().map(i64::from_be_bytes)
    }

    fn varint(&mut self) -> Result<usize, Close> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Close::new("a varint has more than five bytes"))
    }

    /// The length of a list or byte string; `None` for null.
    fn length(&mut self) -> Result<Option<usize>, Close> {
        Ok(match self.flexible {
            true => self.varint()?.checked_sub(1),
            false => self.i32()?.try_into().ok(),
        })
    }

    pub fn string(&mut self) -> Result<Option<&'a [u8]>, Close> {
        let length = match self.flexible {
            true => self.length()?,
            false => self.i16()?.try_into().ok(),
        };
        length.map(|length| self.take(length)).transpose()
    }

    /// A byte string, shared with the frame. Null reads as empty.
    pub fn bytes(&mut self) -> Result<Bytes, Close> {
        let length = self.length()?.unwrap_or(0);
        Ok(self.frame.slice_ref(self.take(length)?))
    }

    /// The length of a list whose items each have at least `item_bytes_min`. Null reads as empty.
    pub fn count(&mut self, item_bytes_min: usize) -> Result<usize, Close> {
        let count = self.length()?.unwrap_or(0);
        if count * item_bytes_min > self.rest.len() {
            return Err(truncated());
        }
        self.items_left = self.items_left.checked_sub(count).ok_or_else(too_many)?;
        Ok(count)
    }

    pub fn topic(&mut self, by_id: bool) -> Result<TopicRef, Close> {
        if by_id {
            return Ok(TopicRef::Id(Uuid::from_bytes(self.fixed()?)));
        }
        // Names are compared once for each partition, so a huge one would multiply the work.
        let name = self
            .string()?
            .filter(|name| name.len() <= TOPIC_NAME_BYTES_MAX);
        let name = name.and_then(|name| StrBytes::from_utf8(self.frame.slice_ref(name)).ok());
        let illegal = || Close::new("a topic name is null, too long or not UTF-8");
        name.map(TopicRef::Name).ok_or_else(illegal)
    }

    /// Passes over the tagged fields that end a structure. Those of Produce and Fetch matter
    /// only between Kafka's own brokers.
    pub fn skip_tags(&mut self) -> Result<(), Close> {
        if self.flexible {
            for _ in 0..self.varint()? {
                let (_tag, size) = (self.varint()?, self.varint()?);
                self.take(size)?;
            }
        }
        Ok(())
    }
}
