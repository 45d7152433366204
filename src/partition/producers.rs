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

/// While memory for producers is short. Longer than any client retries a batch by default.
const HASTY_EXPIRY_MS: i64 = 10 * 60 * 1000;

/// A producer's pipelined batches follow one another closely, so the latest refusals are enough.
const REFUSALS_REMEMBERED: usize = 128;

/// A batch, as far as idempotence is concerned.
#[derive(Clone, Copy)]
pub struct Sent {
    /// Negative without idempotence.
    producer_id: i64,
    epoch: i16,
    /// A marker has no sequences, so the batch after it in a new epoch is due to have 0.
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
            match sent.batch.first_sequence {
                ..0 => batches = known.batches,
                _ => batches[1..].copy_from_slice(&known.batches[..BATCHES_REMEMBERED - 1]),
            }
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
            _ => Err(out_of_order(producer_id, batch.first_sequence, expected)),
        }
    }
}

fn out_of_order(producer_id: i64, sent: i32, due: i32) -> Refusal {
    let message = format!("producer {producer_id} sent sequence {sent}, where {due} was due");
    Refusal::new(ErrorCode::OutOfOrderSequenceNumber, message)
}

/// Unknown producers whose first batch has to be sent again: each id and epoch, and its sequence.
///
/// An unknown producer may start anywhere, so the batches behind that one would overtake it.
#[derive(Default)]
pub struct TurnedAway(VecDeque<((i64, i16), i32)>);

impl TurnedAway {
    /// Passes on the `decision` about an unknown producer's batch, unless an earlier one is due.
    pub fn screen(&mut self, sent: Sent, decision: Result<(), Refusal>) -> Result<(), Refusal> {
        let (producer, sequence) = ((sent.producer_id, sent.epoch), sent.batch.first_sequence);
        let place = self.0.iter().position(|refused| refused.0 == producer);
        let refused = place.and_then(|place| self.0.remove(place));
        let due = refused.map_or(sequence, |refused| refused.1.min(sequence));
        let decision = decision.and_then(|()| match due == sequence {
            true => Ok(()),
            false => Err(out_of_order(sent.producer_id, sequence, due)),
        });
        if decision.is_err() {
            self.0.truncate(REFUSALS_REMEMBERED - 1);
            self.0.push_front((producer, due));
        }
        decision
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

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, id: i64) -> bool {
        self.0.contains_key(&id)
    }

    /// Each producer's id, epoch and last sequence.
    pub fn positions(&self) -> impl Iterator<Item = (i64, i16, i32)> {
        (self.0.iter()).map(|(&id, it)| (id, it.epoch, it.batches[0].last_sequence))
    }

    pub fn expire(&mut self, now_ms: i64, hasty: bool, is_spared: impl Fn(i64) -> bool) {
        let life_ms = if hasty { HASTY_EXPIRY_MS } else { EXPIRY_MS };
        self.0.retain(|&id, producer| {
            now_ms - *producer.silent_since_ms.get_or_insert(now_ms) < life_ms || is_spared(id)
        });
        self.0.shrink_to(2 * self.0.len());
    }
}

/// The producers as they will be once all that is proposed has been committed.
///
/// It holds only those with batches in flight, and some whose batches have just landed.
#[derive(Default)]
pub struct InFlight(FxHashMap<i64, Producer>);

impl InFlight {
    /// Whether the batch is from an idempotent producer of which nothing is known.
    pub fn is_newcomer(&self, committed: &Producers, sent: Sent) -> bool {
        sent.producer_id >= 0 && self.latest(committed, sent.producer_id).is_none()
    }

    pub fn epoch(&self, committed: &Producers, id: i64) -> Option<i16> {
        self.latest(committed, id).map(|known| known.epoch)
    }

    /// An unknown producer may start at any sequence.
    pub fn judge(&self, committed: &Producers, sent: Sent) -> Result<Verdict, Refusal> {
        let known = self.latest(committed, sent.producer_id);
        known.map_or(Ok(Verdict::New), |known| known.judge(sent))
    }

    pub fn note(&mut self, committed: &Producers, sent: Sent) {
        if sent.producer_id >= 0 {
            let known = self.latest(committed, sent.producer_id).copied();
            self.0
                .insert(sent.producer_id, Producer::after(known, sent));
        }
    }

    /// Tidies up when that may save growing.
    pub fn prune(&mut self, committed_end: Offset) {
        if self.0.len() == self.0.capacity() {
            self.retain_in_flight(committed_end);
            self.0.reserve(self.0.len());
        }
    }

    pub fn retain_in_flight(&mut self, committed_end: Offset) {
        self.0
            .retain(|_, producer| producer.batches[0].offset >= committed_end);
    }

    fn latest<'a>(&'a self, committed: &'a Producers, id: i64) -> Option<&'a Producer> {
        self.0.get(&id).or_else(|| committed.0.get(&id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(producer_id: i64, epoch: i16, sequence: i32) -> Sent {
        let batch = Batch {
            first_sequence: sequence,
            last_sequence: sequence,
            offset: Offset(0),
        };
        Sent {
            producer_id,
            epoch,
            batch,
        }
    }

    #[test]
    fn a_silent_producer_is_forgotten_sooner_when_memory_is_short() {
        for (silent_ms, hasty, count) in [
            (HASTY_EXPIRY_MS - 1, true, 1),
            (HASTY_EXPIRY_MS, true, 0),
            (EXPIRY_MS - 1, false, 1),
            (EXPIRY_MS, false, 0),
        ] {
            let mut producers = Producers::default();
            producers.note(sent(7, 0, 0));
            producers.expire(0, hasty, |_| false);
            producers.expire(silent_ms, hasty, |_| false);
            assert_eq!(producers.count(), count, "silent for {silent_ms} ms");
        }
    }

    #[test]
    fn a_producer_with_a_transaction_open_is_never_forgotten() {
        let mut producers = Producers::default();
        for id in [7, 8] {
            producers.note(sent(id, 0, 0));
        }
        for now_ms in [0, EXPIRY_MS] {
            producers.expire(now_ms, true, |id| id == 8);
        }
        assert_eq!(Vec::from_iter(producers.positions()), [(8, 0, 0)]);
    }

    #[test]
    fn no_batch_overtakes_a_new_producers_refused_one() {
        let (full, early) = (
            ErrorCode::KafkaStorageError,
            ErrorCode::OutOfOrderSequenceNumber,
        );
        let mut turned_away = TurnedAway::default();
        for (batch, obstacle, outcome) in [
            (sent(7, 0, 0), Err(full), Err(full)),
            (sent(7, 0, 1), Err(full), Err(full)),
            (sent(7, 0, 1), Ok(()), Err(early)),
            (sent(8, 0, 1), Ok(()), Ok(())),
            (sent(7, 0, 0), Ok(()), Ok(())),
        ] {
            let decision = obstacle.map_err(|code| Refusal::new(code, "no room"));
            let decision = turned_away.screen(batch, decision);
            assert_eq!(decision.map_err(|refusal| refusal.code), outcome);
        }
    }
}
