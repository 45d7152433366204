//! One partition's unfinished batches: their order, their sequence numbers and their retries.
//!
//! When a batch must be retried the partition stalls. Once everything that was in flight has been
//! answered, it is routed again and resends from its oldest unfinished batch.
//!
//! A batch keeps its sequence number, which is how the broker spots a repeat, until the broker
//! calls the *oldest* batch out of sequence. That proves that neither it nor any later one was
//! written, so only then are they numbered afresh, under a new epoch. One doubt remains: if the gap
//! was left by a batch whose fate is unknown, old copies of them all may still be on their way to
//! the broker. Those that have such a copy are then reported as unknown rather than sent again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Message;
use super::batch::{Batch, Body, Finished, Unsealed};
use super::delivery::Delivery;
use super::pacer::Backlog;
use crate::client::route::NO_HANDLE;
use crate::client::transport::{Parcel, Slot};
use crate::client::{Error, Result, TopicPartition};
use crate::error::ErrorCode;
use crate::native::Handle;
use crate::record::{BatchBuilder, Offset, Sequence};

/// Brokers remember this many batches for each producer and partition.
const BATCHES_IN_FLIGHT_MAX: usize = 5;
/// How long after an acknowledgement the broker is trusted to remember this producer.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub producer_id: i64,
    pub epoch: i16,
    /// Only its coordinator can give it a new epoch, so a gap in its sequence is final.
    pub is_transactional: bool,
}

impl Identity {
    pub fn transactional(producer_id: i64, epoch: i16) -> Self {
        Self {
            producer_id,
            epoch,
            is_transactional: true,
        }
    }
}

pub struct Queue {
    name: TopicPartition,
    slot: Slot,
    pub handle: Handle,
    /// Oldest first. Only the last can still be open.
    batches: VecDeque<Batch>,
    /// The serial number of the first batch. Parcels name their batch by its serial number.
    first_serial: u64,
    /// The batches before this position are in flight or have their result.
    next_position: usize,
    in_flight: usize,
    /// `None` without idempotence.
    identity: Option<Identity>,
    next_sequence: i32,
    needs_new_epoch: bool,
    /// Since the last success in this epoch, a batch has been given up with its fate unknown.
    gap_in_doubt: bool,
    /// A broker that has no record of a producer accepts any sequence number, so it could write a
    /// second batch after refusing the first. Batches overlap only while this is recent.
    acknowledged_at: Option<Instant>,
    /// Why the partition is stalled, if it is.
    stall: Option<Error>,
}

impl Queue {
    pub fn new(name: TopicPartition, slot: Slot, identity: Option<Identity>) -> Self {
        Self {
            name,
            slot,
            handle: NO_HANDLE,
            batches: VecDeque::new(),
            first_serial: 0,
            next_position: 0,
            in_flight: 0,
            identity,
            next_sequence: 0,
            needs_new_epoch: false,
            gap_in_doubt: false,
            acknowledged_at: None,
            stall: None,
        }
    }

    /// Numbers its batches afresh. It must have none.
    pub fn renew(&mut self, identity: Identity) {
        (self.identity, self.next_sequence) = (Some(identity), 0);
    }

    /// Starts a batch with its first record in `builder`. Gives the memory that it takes.
    pub fn open(
        &mut self,
        builder: BatchBuilder,
        reserved_bytes: usize,
        now: Instant,
    ) -> (Delivery, usize) {
        self.close();
        let batch = Batch::new(builder, reserved_bytes, now);
        let delivery = Delivery::new(batch.outcome.clone(), self.name.partition, 0);
        let charged_bytes = batch.charged_bytes();
        self.batches.push_back(batch);
        (delivery, charged_bytes)
    }

    /// Adds a record to the open batch, if there is one and it can stay within `size_max` and take
    /// no more than `room` of new memory. Gives the new memory that it took.
    #[inline]
    pub fn append(
        &mut self,
        message: &Message<'_>,
        timestamp: i64,
        size_max: usize,
        room: usize,
    ) -> Option<(Delivery, usize)> {
        let batch = self.batches.back_mut().filter(|batch| batch.is_open)?;
        let Some(Body::Building(builder)) = &mut batch.body else {
            return None;
        };
        let paid_bytes = batch.bytes.max(batch.reserved_bytes);
        let size_max = size_max.min(paid_bytes.saturating_add(room));
        if !builder.push_within(
            size_max,
            timestamp,
            message.key,
            message.value,
            message.headers,
        ) {
            return None;
        }
        let delivery = Delivery::new(
            batch.outcome.clone(),
            self.name.partition,
            batch.record_count,
        );
        batch.bytes = builder.size();
        batch.record_count += 1;
        Some((delivery, batch.bytes.saturating_sub(paid_bytes)))
    }

    /// Lets no more records into the newest batch, which makes it urgent. Says if it was open.
    pub fn close(&mut self) -> bool {
        let newest = self.batches.back_mut();
        newest.is_some_and(|batch| std::mem::take(&mut batch.is_open))
    }

    /// Resolves when all of the present batches have.
    pub fn last_delivery(&self) -> Option<Delivery> {
        let outcome = self.batches.back()?.outcome.clone();
        Some(Delivery::new(outcome, self.name.partition, 0))
    }

    /// Describes the batch that may be sent next, if there is one.
    pub fn backlog(&self, now: Instant) -> Option<Backlog> {
        let remembered = self
            .acknowledged_at
            .is_some_and(|at| now - at < REMEMBERED_FOR);
        let window = if remembered && self.identity.is_some() {
            BATCHES_IN_FLIGHT_MAX
        } else {
            1
        };
        let batch = self.batches.get(self.next_position)?;
        (self.stall.is_none() && self.next_position < window).then_some(Backlog {
            since: batch.created_at,
            urgent: !batch.is_open,
        })
    }

    /// Takes the batch that [`backlog`](Self::backlog) described, unless it exceeds `bytes_max`.
    pub fn take(&mut self, bytes_max: usize) -> Option<Unsealed> {
        let batch = &mut self.batches[self.next_position];
        if batch.bytes > bytes_max {
            return None;
        }
        let sequence = *batch.sequence.get_or_insert_with(|| {
            let base_sequence = self.next_sequence;
            self.next_sequence = base_sequence.wrapping_add(batch.record_count as i32) & i32::MAX;
            self.identity.map_or(Sequence::NONE, |identity| Sequence {
                producer_id: identity.producer_id,
                producer_epoch: identity.epoch,
                base_sequence,
            })
        });
        batch.is_open = false;
        let unsealed = Unsealed {
            name: self.name.clone(),
            slot: self.slot,
            handle: self.handle,
            serial: self.first_serial + self.next_position as u64,
            body: batch
                .body
                .take()
                .expect("a batch that is not in flight has its body"),
            sequence,
            is_transactional: self.identity.is_some_and(|it| it.is_transactional),
            bytes: batch.bytes,
        };
        self.in_flight += 1;
        self.next_position += 1;
        self.skip_finished();
        Some(unsealed)
    }

    fn skip_finished(&mut self) {
        let rest = self.batches.range(self.next_position..);
        self.next_position += rest.take_while(|batch| batch.result.is_some()).count();
    }

    /// Takes back a parcel, with what became of it.
    pub fn land(
        &mut self,
        parcel: Parcel,
        answer: Result<Offset>,
        now: Instant,
        finished: &mut Vec<Finished>,
    ) {
        // The batch is gone only if the producer was stopped under it.
        let Some(position) = parcel.serial.checked_sub(self.first_serial) else {
            return;
        };
        let batch = &mut self.batches[position as usize];
        self.in_flight -= 1;
        match answer {
            Ok(base_offset) => {
                batch.result = Some(Ok(base_offset));
                self.acknowledged_at = Some(now);
            }
            Err(error) => {
                let out_of_sequence = is_out_of_sequence(&error)
                    && self
                        .identity
                        .is_some_and(|it| !it.is_transactional || position > 0);
                batch.maybe_written |= !rules_out_a_write(&error);
                if out_of_sequence || error.is_transient() {
                    batch.body = Some(Body::Sealed(parcel.batch));
                    self.needs_new_epoch |= out_of_sequence && position == 0;
                    self.stall(error);
                } else {
                    // Its numbers may have left a gap, which the next batch should probe alone.
                    self.acknowledged_at = None;
                    batch.fail(error);
                }
            }
        }
        self.finish(finished);
    }

    fn finish(&mut self, finished: &mut Vec<Finished>) {
        while let Some(batch) = self.batches.pop_front_if(|batch| batch.result.is_some()) {
            let result = batch
                .result
                .clone()
                .expect("only batches with a result are taken");
            self.gap_in_doubt = result.is_err() && (self.gap_in_doubt || batch.maybe_written);
            self.first_serial += 1;
            self.next_position = self.next_position.saturating_sub(1);
            finished.push(Finished {
                name: self.name.clone(),
                record_count: batch.record_count,
                bytes: batch.bytes,
                charged_bytes: batch.charged_bytes(),
                outcome: batch.outcome,
                result,
            });
        }
    }

    /// The first cause is kept, since later batches fail only because of it.
    pub fn stall(&mut self, cause: Error) {
        self.stall.get_or_insert(cause);
    }

    pub fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    /// Whether it is stalled with nothing in flight, and so can expire batches and resume.
    pub fn awaits_repair(&self) -> bool {
        self.is_stalled() && self.in_flight == 0
    }

    /// Fails the batches that have outlasted our patience with `cause`, or else with the stall's.
    pub fn expire(
        &mut self,
        cause: Option<&Error>,
        timeout: Duration,
        now: Instant,
        finished: &mut Vec<Finished>,
    ) {
        let Some(cause) = cause
            .or(self.stall.as_ref())
            .filter(|_| self.awaits_repair())
        else {
            return;
        };
        let patience = if is_out_of_sequence(cause) {
            timeout
        } else {
            cause.patience(timeout)
        };
        let old = self
            .batches
            .iter_mut()
            .take_while(|batch| now - batch.created_at >= patience);
        for batch in old {
            batch.fail(if patience == timeout {
                cause.clone().timed_out(timeout)
            } else {
                cause.clone()
            });
        }
        self.finish(finished);
    }

    /// Ends the stall, unless that takes a new epoch and `new_epoch` has none to give.
    pub fn resume(
        &mut self,
        new_epoch: impl FnOnce() -> Option<Identity>,
        finished: &mut Vec<Finished>,
    ) {
        assert_eq!(self.in_flight, 0, "resending now could reorder batches");
        let Some(cause) = self.stall.clone() else {
            return;
        };
        if self.needs_new_epoch {
            let Some(identity) = new_epoch() else { return };
            for batch in &mut self.batches {
                batch.sequence = None;
                if self.gap_in_doubt && batch.maybe_written {
                    batch.fail(cause.clone());
                }
            }
            self.finish(finished);
            (self.identity, self.next_sequence) = (Some(identity), 0);
            (self.needs_new_epoch, self.gap_in_doubt) = (false, false);
        }
        (self.stall, self.acknowledged_at, self.next_position) = (None, None, 0);
    }

    /// Fails everything, including what is in flight.
    pub fn abandon(&mut self, finished: &mut Vec<Finished>) {
        for batch in &mut self.batches {
            batch.maybe_written |= batch.body.is_none();
            batch.fail(Error::Stopped);
        }
        self.finish(finished);
    }
}

fn is_out_of_sequence(error: &Error) -> bool {
    use ErrorCode::{InvalidProducerEpoch, OutOfOrderSequenceNumber, UnknownProducerId};
    matches!(
        error.code(),
        Some(OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch)
    )
}

fn rules_out_a_write(error: &Error) -> bool {
    use ErrorCode::*;
    match error.code() {
        Some(UnknownTopicOrPartition | NotEnoughReplicas | CorruptMessage) => true,
        None | Some(UnknownServerError | Unknown(_) | DuplicateSequenceNumber) => false,
        // A leader can append a batch, and then time out or be deposed.
        Some(code) => !code.is_retriable(),
    }
}
