//! Ending transactions, on a coordinator's order or an administrator's, and showing the open ones.

use super::copy::{Role, mirrors_only};
use super::state::Command;
use super::{Partition, Proposal};
use crate::error::{ErrorCode, Refusal};
use crate::record::{Control, Header, Marker, Offset};
use crate::storage::Payload;

/// A producer that a partition remembers.
#[derive(Clone, Copy, Debug)]
pub struct ActiveProducer {
    pub id: i64,
    pub epoch: i16,
    /// -1 if it has written nothing in this epoch.
    pub last_sequence: i32,
    /// -1 unless it is transactional.
    pub last_timestamp: i64,
    /// Of its last marker, or -1.
    pub coordinator_epoch: i32,
    pub open_since: Option<Offset>,
}

impl Partition {
    /// Proposes a marker, unless it has been here before. A repeat may come at any time, even in
    /// the producer's next transaction, and succeeds once the original is committed.
    pub fn end_transaction(&self, marker: Marker, now_ms: i64) -> Result<Proposal, Refusal> {
        let Marker {
            producer_id,
            epoch,
            serial,
            ..
        } = marker;
        let (offset, is_repeat) = {
            let (proposed, state) = (self.proposed()?, self.replica.machine.borrow());
            let applied = &state.applied;
            let known = proposed.producers.epoch(&applied.producers, producer_id);
            let has_ended = || serial <= proposed.transactor(applied, producer_id).serial;
            let is_repeat = known > Some(epoch)
                || (known == Some(epoch) && (marker.bumps_epoch || has_ended()));
            // A copy has refused the transaction's batches, and has no offset to spare.
            (proposed.end, is_repeat || proposed.role == Role::Copy)
        };
        if !is_repeat {
            self.propose_marker(producer_id, epoch, marker.control(), now_ms)?;
            if !marker.bumps_epoch {
                self.gates.borrow_mut().note_end(producer_id, epoch);
                // If only the marker survives, the coordinator hears of no success. It then
                // repeats the marker before it lets another transaction begin.
                let command = Command::Ended {
                    producer_id,
                    serial,
                };
                self.replica.propose(command.into_payload())?;
                self.proposed()?.note_serial(producer_id, serial);
            }
        }
        Ok(Proposal {
            answer: Ok(offset),
            ticket: self.replica.ticket(),
        })
    }

    /// Aborts a transaction behind its coordinator's back. The epochs must be no older than those
    /// that [`Self::producers`] shows, unless the coordinator's is negative.
    pub fn abort_by_force(
        &self,
        producer_id: i64,
        epoch: i16,
        coordinator_epoch: i32,
        now_ms: i64,
    ) -> Result<Proposal, Refusal> {
        let (offset, known_epoch, transactor) = {
            let (proposed, state) = (self.proposed()?, self.replica.machine.borrow());
            if proposed.role == Role::Copy {
                return Err(mirrors_only());
            }
            let known_epoch = (proposed.producers).epoch(&state.applied.producers, producer_id);
            let transactor = proposed.transactor(&state.applied, producer_id);
            (proposed.end, known_epoch, transactor)
        };
        if let Some(known) = known_epoch.filter(|known| *known != epoch) {
            let cause = format!("producer {producer_id} is at epoch {known}, not {epoch}");
            return Err(Refusal::new(ErrorCode::InvalidProducerEpoch, cause));
        }
        if (0..transactor.coordinator_epoch).contains(&coordinator_epoch) {
            let cause = "a later coordinator has written a marker for this producer";
            return Err(Refusal::new(ErrorCode::TransactionCoordinatorFenced, cause));
        }
        if transactor.open_since.is_some() {
            let control = Control {
                is_commit: false,
                coordinator_epoch: transactor.coordinator_epoch.max(coordinator_epoch),
            };
            self.propose_marker(producer_id, epoch, control, now_ms)?;
        }
        Ok(Proposal {
            answer: Ok(offset),
            ticket: self.replica.ticket(),
        })
    }

    /// In the order of their ids.
    pub fn producers(&self) -> Vec<ActiveProducer> {
        let applied = &self.replica.machine.borrow().applied;
        let describe = |(id, epoch, last_sequence)| {
            let transactor = applied.transactions.transactor(id).unwrap_or_default();
            ActiveProducer {
                id,
                epoch,
                last_sequence,
                last_timestamp: transactor.last_timestamp,
                coordinator_epoch: transactor.coordinator_epoch,
                open_since: transactor.open_since,
            }
        };
        let mut producers = Vec::from_iter(applied.producers.positions().map(describe));
        producers.sort_unstable_by_key(|producer| producer.id);
        producers
    }

    fn propose_marker(
        &self,
        producer_id: i64,
        epoch: i16,
        control: Control,
        now_ms: i64,
    ) -> Result<(), Refusal> {
        let (mut proposed, batch) = (self.proposed()?, control.batch(producer_id, epoch, now_ms));
        self.replica.propose(Payload::Batch(batch.clone()))?;
        let header = Header::parse(&batch).expect("a marker of ours");
        let applied = &self.replica.machine.borrow().applied;
        proposed.note(applied, header, Some(control));
        Ok(())
    }
}
