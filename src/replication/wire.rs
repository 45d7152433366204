//! What replicas say to each other, as bytes. The `raft` crate's protobuf parser sees none of it.
//!
//! A frame is a byte of flags and then letters. A letter is a [`Head`], then the entries or the
//! batches that its note announces. Everything but record bytes is in postcard's format.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use raft::CAMPAIGN_TRANSFER;
use raft::eraftpb::{Entry, Message, MessageType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::raft_log::EntryKind;
use crate::record::{self, Offset};
use crate::storage::{Coverage, GroupId, Membership, ReplicaId, Snapshot};

/// Shorter data costs less to copy than to send from where it lies.
const COPIED_BYTES_MAX: usize = 2 << 10;
/// A term is also a leader epoch.
const TERM_MAX: u64 = i32::MAX as u64;

/// The types that travel. Their order is the protocol.
const TYPES: [MessageType; 9] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgTimeoutNow,
];

#[derive(Debug, thiserror::Error)]
#[error("a malformed replication frame: {0}")]
pub struct BadFrame(pub(super) &'static str);

#[derive(Serialize, Deserialize)]
pub struct Head {
    pub group: GroupId,
    pub from: ReplicaId,
    pub to: ReplicaId,
    pub note: Note,
}

/// New variants go last: their order is the protocol.
#[derive(Clone, Serialize, Deserialize)]
pub enum Note {
    Raft(Fields),
    /// From a leader: everything up to `commit` is everywhere, and no heartbeats will follow.
    Rest {
        term: u64,
        commit: u64,
    },
    /// To a leader: somebody needs to hear from it.
    Wake,
    /// From a leader that has stepped down.
    Resign {
        term: u64,
    },
    /// From a leader that no longer has the entries which the follower needs to reach `index`.
    Offer {
        term: u64,
        index: u64,
    },
    AskSnapshot,
    Snapshot {
        term: u64,
        snapshot: Box<Snapshot>,
        coverage: Coverage,
    },
    AskRecords(Range<Offset>),
    /// The first of the batches `asked` for, up to `next`.
    Records {
        asked: Range<Offset>,
        next: Offset,
        coverage: Coverage,
        bytes: usize,
    },
    /// What was asked for cannot be had here now.
    Unavailable,
}

/// A Raft message, apart from its addresses and entries.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fields {
    kind: u8,
    term: u64,
    log_term: u64,
    index: u64,
    commit: u64,
    commit_term: u64,
    reject_hint: Option<u64>,
    is_transfer: bool,
    entry_count: u32,
}

impl Fields {
    pub fn of(message: &Message) -> Self {
        let kind = TYPES.iter().position(|kind| *kind == message.msg_type);
        Self {
            kind: kind.expect("a message that travels") as u8,
            term: message.term,
            log_term: message.log_term,
            index: message.index,
            commit: message.commit,
            commit_term: message.commit_term,
            reject_hint: message.reject.then_some(message.reject_hint),
            is_transfer: message.context == CAMPAIGN_TRANSFER,
            entry_count: message.entries.len() as u32,
        }
    }
}

/// What follows a head.
#[derive(Clone, Copy)]
pub enum Enclosed<'a> {
    Nothing,
    Entries(&'a [Entry]),
    Batches(&'a [Bytes]),
}

/// A frame being written.
#[derive(Default)]
pub struct Encoder {
    parts: Vec<Bytes>,
    part_bytes: usize,
    tail: BytesMut,
}

impl Encoder {
    pub fn bytes(&self) -> usize {
        self.part_bytes + self.tail.len()
    }

    pub fn push(&mut self, is_leaving: bool, head: &Head, enclosed: Enclosed) {
        if self.bytes() == 0 {
            self.put(&is_leaving);
        }
        self.put(head);
        match enclosed {
            Enclosed::Nothing => {}
            Enclosed::Entries(entries) => {
                for entry in entries {
                    self.put(&(entry.term, EntryKind::of(entry), entry.data.len()));
                    self.put_data(&entry.data);
                }
            }
            Enclosed::Batches(slices) => slices.iter().for_each(|slice| self.put_data(slice)),
        }
    }

    pub fn take(&mut self) -> Vec<Bytes> {
        self.cut();
        self.part_bytes = 0;
        std::mem::take(&mut self.parts)
    }

    fn put(&mut self, value: &impl Serialize) {
        // One copy from the stack beats growing the buffer by a field at a time.
        match postcard::to_slice(value, &mut [0; 128]) {
            Ok(encoded) => self.tail.extend_from_slice(encoded),
            Err(_) => {
                postcard::to_io(value, (&mut self.tail).writer()).expect("writing to memory");
            }
        }
    }

    fn put_data(&mut self, data: &Bytes) {
        if data.len() <= COPIED_BYTES_MAX {
            return self.tail.extend_from_slice(data);
        }
        self.cut();
        self.part_bytes += data.len();
        self.parts.push(data.clone());
    }

    fn cut(&mut self) {
        if !self.tail.is_empty() {
            self.part_bytes += self.tail.len();
            self.parts.push(self.tail.split().freeze());
        }
    }
}

/// What is left of a frame. Batches come out checked, as slices of it.
pub struct Decoder(Bytes);

impl Decoder {
    /// Also says whether the sender is about to stop.
    pub fn new(frame: Bytes) -> Result<(Self, bool), BadFrame> {
        let mut decoder = Self(frame);
        let is_leaving = decoder.take()?;
        Ok((decoder, is_leaving))
    }

    pub fn head(&mut self) -> Result<Option<Head>, BadFrame> {
        (!self.0.is_empty()).then(|| self.take()).transpose()
    }

    pub fn message(&mut self, head: &Head, fields: Fields) -> Result<Message, BadFrame> {
        let kind = TYPES.get(usize::from(fields.kind));
        if !(1..=TERM_MAX).contains(&fields.term) {
            return Err(BadFrame("a term is out of range"));
        }
        let mut entries = Vec::with_capacity(fields.entry_count.min(256) as usize);
        for count in 1..=u64::from(fields.entry_count) {
            let (term, kind, bytes): (u64, EntryKind, usize) = self.take()?;
            let data = match kind {
                EntryKind::Blank if bytes == 0 => Bytes::new(),
                EntryKind::Batch => self.batches(bytes, |count| count == 1)?,
                // These are kept, and must not keep the frame with them.
                EntryKind::Command | EntryKind::Members => {
                    Bytes::copy_from_slice(&self.data(bytes)?)
                }
                EntryKind::Blank => return Err(BadFrame("a blank entry has data")),
            };
            if kind == EntryKind::Members {
                Self(data.clone()).take::<Membership>()?;
            }
            let index = fields
                .index
                .checked_add(count)
                .filter(|_| term <= fields.term);
            let index = index.ok_or(BadFrame("an entry is out of range"))?;
            entries.push(Entry {
                term,
                index,
                ..kind.entry(data)
            });
        }
        let context = if fields.is_transfer {
            CAMPAIGN_TRANSFER
        } else {
            b""
        };
        Ok(Message {
            msg_type: *kind.ok_or(BadFrame("an unknown message type"))?,
            from: head.from.0,
            to: head.to.0,
            term: fields.term,
            log_term: fields.log_term,
            index: fields.index,
            commit: fields.commit,
            commit_term: fields.commit_term,
            reject: fields.reject_hint.is_some(),
            reject_hint: fields.reject_hint.unwrap_or(0),
            context: Bytes::from_static(context),
            entries: entries.into(),
            ..Message::default()
        })
    }

    /// Whole batches, in a number that `is_expected`.
    pub fn batches(
        &mut self,
        bytes: usize,
        is_expected: fn(usize) -> bool,
    ) -> Result<Bytes, BadFrame> {
        let data = self.data(bytes)?;
        let sound = record::batches(&data).take_while(|(_, batch)| record::crc_matches(batch));
        let (count, sound_bytes) = sound.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it.1.len()));
        (sound_bytes == bytes && is_expected(count))
            .then_some(data)
            .ok_or(BadFrame("a batch is damaged"))
    }

    fn data(&mut self, bytes: usize) -> Result<Bytes, BadFrame> {
        (bytes <= self.0.len())
            .then(|| self.0.split_to(bytes))
            .ok_or(BadFrame("it is cut short"))
    }

    fn take<T: DeserializeOwned>(&mut self) -> Result<T, BadFrame> {
        let (value, rest) =
            postcard::take_from_bytes(&self.0).map_err(|_| BadFrame("a field cannot be read"))?;
        self.0.advance(self.0.len() - rest.len());
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::{BatchBuilder, Compression, Sequence};

    fn append(value_bytes: usize) -> Message {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, Some(&vec![7; value_bytes]), &[]);
        let entries = [
            EntryKind::Blank.entry(Bytes::new()),
            EntryKind::Command.entry(Bytes::from_static(b"command")),
            EntryKind::Batch.entry(builder.finish(Compression::None, Sequence::NONE)),
        ];
        let entries = (11..).zip(entries).map(|(index, entry)| Entry {
            index,
            term: 3,
            ..entry
        });
        Message {
            msg_type: MessageType::MsgAppend,
            from: 1,
            to: 2,
            term: 4,
            log_term: 2,
            index: 10,
            commit: 9,
            entries: entries.collect(),
            ..Message::default()
        }
    }

    fn encode(message: &Message) -> Vec<Bytes> {
        let (from, to, note) = (ReplicaId(1), ReplicaId(2), Note::Raft(Fields::of(message)));
        let mut encoder = Encoder::default();
        encoder.push(
            false,
            &Head {
                group: GroupId(5),
                from,
                to,
                note,
            },
            Enclosed::Entries(&message.entries),
        );
        encoder.take()
    }

    fn decode(frame: Vec<u8>) -> Option<Message> {
        let (mut decoder, _) = Decoder::new(frame.into()).ok()?;
        let head = decoder.head().ok()??;
        let Note::Raft(fields) = head.note else {
            return None;
        };
        decoder.message(&head, fields).ok()
    }

    #[test]
    fn a_large_batch_is_sent_from_where_it_lies_and_arrives_the_same() {
        let message = append(2 * COPIED_BYTES_MAX);
        let parts = encode(&message);
        assert_eq!(parts[1].as_ptr(), message.entries[2].data.as_ptr());
        assert_eq!(decode(parts.concat()), Some(message));
    }

    proptest! {
        #[test]
        fn a_spoilt_frame_never_yields_other_records(at: prop::sample::Index, flip in 1..=255u8) {
            let message = append(40);
            let mut frame = encode(&message).concat();
            let at = at.index(frame.len());
            prop_assert_eq!(decode(frame[..at].to_vec()), None);
            frame[at] ^= flip;
            let entries = decode(frame).map_or(Vec::new(), |it| it.entries.into_vec());
            for entry in entries.iter().filter(|it| EntryKind::of(it) == EntryKind::Batch) {
                // The fields before the CRC are set again by whoever stores the batch.
                prop_assert_eq!(&entry.data[16..], &message.entries[2].data[16..]);
            }
        }
    }
}
