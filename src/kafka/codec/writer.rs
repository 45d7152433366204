//! Builds a reply, in which record bytes are held by reference.

use bytes::{BufMut, Bytes};
use kafka_protocol::protocol::Encodable;

use super::{Close, ReplyTo, TopicRef};

const PREFIX_BYTES: usize = 4;

#[derive(Debug)]
pub struct Writer {
    to: ReplyTo,
    fields: Vec<u8>,
    /// Record bytes, each with the position in `fields` at which it belongs, in order.
    attached: Vec<(usize, Bytes)>,
}

impl ReplyTo {
    /// Starts a reply whose body is expected to have about `body_bytes`, records aside.
    pub fn writer(self, body_bytes: usize) -> Writer {
        let mut fields = Vec::with_capacity(PREFIX_BYTES + 5 + body_bytes);
        fields.put_bytes(0, PREFIX_BYTES);
        fields.put_i32(self.correlation_id);
        if self.tagged_header {
            fields.put_u8(0);
        }
        Writer {
            to: self,
            fields,
            attached: Vec::new(),
        }
    }

    /// A whole reply.
    pub fn encode(self, response: &impl Encodable) -> Result<Vec<Bytes>, Close> {
        let mut writer = self.writer(response.compute_size(self.version).unwrap_or(0));
        writer.message(response)?;
        Ok(writer.finish())
    }
}

impl Writer {
    pub fn version(&self) -> i16 {
        self.to.version
    }

    pub fn i16(&mut self, value: i16) {
        self.fields.put_i16(value);
    }

    pub fn i32(&mut self, value: i32) {
        self.fields.put_i32(value);
    }

    pub fn i64(&mut self, value: i64) {
        self.fields.put_i64(value);
    }

    /// The length of a list or byte string; `None` for null.
    pub fn length(&mut self, length: Option<usize>) {
        if !self.to.flexible {
            return self.i32(length.map_or(-1, |length| length as i32));
        }
        let mut rest = length.map_or(0, |length| length + 1);
        while rest >= 0x80 {
            self.fields.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.fields.put_u8(rest as u8);
    }

    pub fn string(&mut self, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        match self.to.flexible {
            true => self.length(text.map(str::len)),
            false => self.i16(text.map_or(-1, |text| text.len() as i16)),
        }
        self.fields.put_slice(text.unwrap_or_default().as_bytes());
    }

    pub fn topic(&mut self, topic: &TopicRef) {
        match topic {
            TopicRef::Name(name) => self.string(Some(name)),
            TopicRef::Id(id) => self.fields.put_slice(id.as_bytes()),
        }
    }

    /// One byte string made of these slices, which are not copied.
    pub fn records(&mut self, slices: Vec<Bytes>) {
        self.length(Some(slices.iter().map(Bytes::len).sum()));
        let position = self.fields.len();
        self.attached
            .extend(slices.into_iter().map(|slice| (position, slice)));
    }

    /// Ends a structure, with no tagged fields.
    pub fn end(&mut self) {
        if self.to.flexible {
            self.fields.put_u8(0);
        }
    }

    pub fn message(&mut self, message: &impl Encodable) -> Result<(), Close> {
        let encoded = message.encode(&mut self.fields, self.to.version);
        encoded.map_err(|error| Close::new(format!("the reply cannot be encoded: {error}")))
    }

    /// The reply with its length prefix, as slices to send in order.
    pub fn finish(mut self) -> Vec<Bytes> {
        let attached_bytes: usize = self.attached.iter().map(|(_, slice)| slice.len()).sum();
        let length = (self.fields.len() - PREFIX_BYTES + attached_bytes) as u32;
        self.fields[..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());

        let mut parts = Vec::with_capacity(2 * self.attached.len() + 1);
        let (mut fields, mut done) = (Bytes::from(self.fields), 0);
        for (position, slice) in self.attached {
            if position > done {
                parts.push(fields.split_to(position - done));
                done = position;
            }
            parts.push(slice);
        }
        if !fields.is_empty() {
            parts.push(fields);
        }
        parts
    }
}
