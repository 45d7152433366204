//! For the fuzzer: a frame that decodes can be stored, and means the same when it is sent on.

use std::slice;

use bytes::Bytes;
use raft::eraftpb::{Entry, Message, MessageType};

use super::raft_log::{from_raft, to_raft};
use super::wire::{BadFrame, Decoder, Enclosed, Encoder, Fields, Head, Note};
use crate::fuzz::{Parser, sample_batch, serialized};
use crate::record::{self, Compression, Offset};
use crate::storage::{Coverage, GroupId, Payload, ReplicaId};

pub const PARSERS: &[Parser] = &[Parser { check, seeds }];

fn check(input: &[u8]) -> bool {
    let Ok((frame, messages)) = resend(Bytes::copy_from_slice(input)) else {
        return false;
    };
    // A frame without letters is not sent at all.
    if !frame.is_empty() {
        assert_eq!(resend(frame.clone()).unwrap(), (frame, messages.clone()));
    }
    for mut entry in messages.into_iter().flat_map(|it| it.entries.into_vec()) {
        if let (_, Payload::Batch(batch)) = from_raft(&mut entry) {
            assert!(record::crc_matches(&batch));
        }
    }
    true
}

/// Reads a frame as a host does, and writes it again. Also gives its Raft messages.
fn resend(frame: Bytes) -> Result<(Bytes, Vec<Message>), BadFrame> {
    let (mut decoder, is_leaving) = Decoder::new(frame)?;
    let (mut encoder, mut messages) = (Encoder::default(), Vec::new());
    while let Some(mut head) = decoder.head()? {
        match head.note {
            Note::Raft(fields) => {
                let message = decoder.message(&head, fields)?;
                head.note = Note::Raft(Fields::of(&message));
                encoder.push(is_leaving, &head, Enclosed::Entries(&message.entries));
                messages.push(message);
            }
            Note::Records { bytes, .. } => {
                let batches = decoder.batches(bytes, |_| true)?;
                let enclosed = Enclosed::Batches(slice::from_ref(&batches));
                encoder.push(is_leaving, &head, enclosed);
            }
            _ => encoder.push(is_leaving, &head, Enclosed::Nothing),
        }
    }
    Ok((encoder.take().concat().into(), messages))
}

fn seeds() -> Vec<Vec<u8>> {
    let frame = |note, enclosed| {
        let (group, from, to) = (GroupId(1024), ReplicaId::new(1, 1), ReplicaId::new(1, 2));
        let (mut encoder, head) = (
            Encoder::default(),
            Head {
                group,
                from,
                to,
                note,
            },
        );
        encoder.push(false, &head, enclosed);
        encoder.take().concat()
    };
    let batch = sample_batch(Compression::None, 1);
    let payloads = [
        Payload::Blank,
        Payload::Command("command".into()),
        Payload::Batch(batch.clone()),
        Payload::Members(Box::default()),
    ];
    let entries: [Entry; _] = payloads.map(to_raft);
    let append = Message {
        msg_type: MessageType::MsgAppend,
        term: 1,
        entries: entries.to_vec().into(),
        ..Message::default()
    };
    let records = Note::Records {
        asked: Offset(0)..Offset(9),
        next: Offset(1),
        coverage: Coverage {
            start: Offset(0),
            purged_below: Offset(0),
            clean_below: Offset(0),
        },
        bytes: batch.len(),
    };
    let notes = (serialized::<Note>().seeds)().into_iter();
    let notes = notes.map(|note| frame(postcard::from_bytes(&note).unwrap(), Enclosed::Nothing));
    let laden = [
        frame(Note::Raft(Fields::of(&append)), Enclosed::Entries(&entries)),
        frame(records, Enclosed::Batches(slice::from_ref(&batch))),
    ];
    notes.chain(laden).collect()
}
