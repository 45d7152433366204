//! Idempotence: each producer's last batches, by which repeats and gaps are recognised.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::error::{ErrorCode, Refusal};
use crate::record::{Header, Offset};

/// As many as a Kafka producer may have in flight.
const BATCHES_REMEMBERED: usize = 5;
/// Kafka's default `producer.id.expiration.ms`.
const EXPIRY_MS: i64 = 24 * 60 * 60 * 1000;

/// A batch, as far as idempotence is concerned.
#[derive(Clone, Copy)]
pub struct Sent {
    /// Negative without idempotence.
    producer_id: i64,
    epoch: i16,
    batch: Batch,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Batch {
    first_sequence: i32,
    last_sequence: i32,
    offset: Offset,
}

impl Sent {
    pub fn new(header: Header, offset: Offset) -> Self {
        let batch = Batch {
            first_sequence: header.base_sequence(),
            last_sequence: header.last_sequence(),
            offset,
        };
        Self {
            producer_id: header.producer_id(),
            epoch: header.producer_epoch(),
            batch,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// Newest first. A young producer's first batch fills the spare places.
    batches: [Batch; BATCHES_REMEMBERED],
    /// When it was first seen to be silent. Record timestamps are the client's, so play no part.
    silent_since_ms: Option<i64>,
}

impl Producer {
    fn after(known: Option<Self>, sent: Sent) -> Self {
        let mut batches = [sent.batch; BATCHES_REMEMBERED];
        if let Some(known) = known.filter(|known| known.epoch == sent.epoch) {
            batches[1..].copy_from_slice(&known.batches[..BATCHES_REMEMBERED - 1]);
        }
        Self {
            epoch: sent.epoch,
            batches,
            silent_since_ms: None,
        }
    }

    fn judge(
        &self,
        Sent {
            epoch,
            batch,
            producer_id,
        }: Sent,
    ) -> Result<Verdict, Refusal> {
        if epoch < self.epoch {
            let message = format!(
                "producer {producer_id} sent epoch {epoch}, and has moved on to {}",
                self.epoch
            );
            return Err(Refusal::new(ErrorCode::InvalidProducerEpoch, message));
        }
        let expected = if epoch > self.epoch {
            0
        } else {
            self.batches[0].last_sequence.wrapping_add(1) & i32::MAX
        };
        let same = |known: &&Batch| {
            (known.first_sequence, known.last_sequence)
                == (batch.first_sequence, batch.last_sequence)
        };
        match self.batches.iter().find(same) {
            Some(original) if epoch == self.epoch => Ok(Verdict::Repeat(original.offset)),
            _ if batch.first_sequence == expected => Ok(Verdict::New),
            _ => {
                let message = format!(
                    "producer {producer_id} sent sequence {}, where {expected} was due",
                    batch.first_sequence
                );
                Err(Refusal::new(ErrorCode::OutOfOrderSequenceNumber, message))
            }
        }
    }
}

pub enum Verdict {
    New,
    Repeat(Offset),
}

/// The producers of the committed batches.
#[derive(Default, Serialize, Deserialize)]
pub struct Producers(FxHashMap<i64, Producer>);

impl Producers {
    pub fn note(&mut self, sent: Sent) {
        if sent.producer_id >= 0 {
            let entry = self.0.entry(sent.producer_id);
            entry
                .and_modify(|known| *known = Producer::after(Some(*known), sent))
                .or_insert_with(|| Producer::after(None, sent));
        }
    }

    pub fn expire(&mut self, now_ms: i64) {
        self.0.retain(|_, producer| {
            now_ms - *producer.silent_since_ms.get_or_insert(now_ms) < EXPIRY_MS
        });
        self.0.shrink_to(2 * self.0.len());
    }
}

/// The idempotent batches that are proposed but not yet committed, oldest first.
///
/// The request budget bounds them, and a commit's worth is usually a handful.
#[derive(Default)]
pub struct InFlight(VecDeque<Sent>);

impl InFlight {
    pub fn push(&mut self, sent: Sent) {
        if sent.producer_id >= 0 {
            self.0.push_back(sent);
        }
    }

    /// Judges a batch as though all in flight were committed. An unknown producer may start anywhere.
    pub fn judge(
        &mut self,
        committed: &Producers,
        committed_end: Offset,
        header: Header,
    ) -> Result<Verdict, Refusal> {
        let sent = Sent::new(header, Offset::default());
        if sent.producer_id < 0 {
            return Ok(Verdict::New);
        }
        while self
            .0
            .pop_front_if(|first| first.batch.offset < committed_end)
            .is_some()
        {}
        let own = self
            .0
            .iter()
            .filter(|earlier| earlier.producer_id == sent.producer_id);
        let known = own.fold(
            committed.0.get(&sent.producer_id).copied(),
            |known, earlier| Some(Producer::after(known, *earlier)),
        );
        known.map_or(Ok(Verdict::New), |known| known.judge(sent))
    }
}
