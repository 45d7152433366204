//! What producers ask of the coordinator, with Kafka's answers.
//!
//! A request that halts has done all that it could, and is safe to repeat.

use super::entry::{Change, ENTRY_BYTES, Entry, LOG_BYTES};
use super::{Coordinator, End, Enrolment, Halt, Producer};
use crate::error::ErrorCode;
use crate::storage::GroupId;

/// The longest string that every version of Kafka's protocol can carry back.
const ID_BYTES_MAX: usize = i16::MAX as usize;

impl Coordinator {
    /// Gives the id to a new holder, having aborted whatever the last one left open. A producer
    /// that only wants to start afresh says who it is, and then displaces nobody else (KIP-360).
    pub fn init(
        &mut self,
        id: &str,
        timeout_ms: i32,
        caller: Option<Producer>,
    ) -> Result<Producer, Halt> {
        check_id(id)?;
        let mut entry = match self.store.entries.get(id) {
            None => self.new_entry(id)?,
            Some(entry) => {
                let is_repeat = caller.is_some_and(|it| entry.has_just_bumped(it));
                if !is_repeat && caller.is_some_and(|it| entry.check_holder(it).is_err()) {
                    return Err(ErrorCode::ProducerFenced.into());
                }
                if entry.idle_since_ms().is_none() {
                    if entry.ending.is_none() {
                        self.decide(id, false, true);
                        // A displaced holder that learnt the new epoch would begin again, and
                        // could keep its successor waiting for ever.
                        let mut entry = self.store.entries[id].clone();
                        entry.previous = caller;
                        self.put(id, entry);
                    }
                    return Err(Halt::AwaitsMarkers);
                }
                let mut entry = entry.clone();
                if !is_repeat {
                    entry.bump_epoch();
                }
                entry
            }
        };
        (entry.previous, entry.timeout_ms) = (caller, timeout_ms);
        (entry.started_at_ms, entry.was_commit) = (None, None);
        self.put(id, entry);
        self.holder(id)
    }

    /// On success `logs` may take the transaction's writes. Yields the transaction's serial.
    pub fn enrol(
        &mut self,
        id: &str,
        caller: Producer,
        logs: &[GroupId],
        enrolment: Enrolment,
    ) -> Result<u64, Halt> {
        let entry = self.entry(id)?;
        entry.check_holder(caller)?;
        let (serial, is_ending) = (entry.serial + 1, entry.ending.is_some());
        let is_new = |log: &GroupId| entry.open.as_ref().is_none_or(|it| !it.contains(log));
        let logs: Vec<_> = logs.iter().copied().filter(is_new).collect();
        if !logs.is_empty() || entry.open.is_none() {
            if enrolment == Enrolment::Verify {
                return Err(ErrorCode::TransactionAbortable.into());
            }
            if self.bytes + logs.len() * LOG_BYTES > self.bytes_max {
                // Clients retry on this, and there is room once other transactions have ended.
                return Err(ErrorCode::CoordinatorLoadInProgress.into());
            }
            let at_ms = self.now.unix_ms;
            self.record(id, Change::Enrol { logs, at_ms });
        }
        match is_ending {
            true => Err(Halt::AwaitsMarkers),
            false => Ok(serial),
        }
    }

    /// Decides the open transaction, and yields who the producer is from now on.
    pub fn end(&mut self, id: &str, end: End) -> Result<Producer, Halt> {
        let entry = self.entry(id)?;
        let has_ended = end.bumps_epoch && entry.has_just_bumped(end.producer);
        let is_repeat = has_ended && entry.was_commit.is_some();
        if !is_repeat {
            entry.check_holder(end.producer)?;
        }
        if entry.open.is_some() {
            if entry.ending.is_some() {
                return Err(Halt::AwaitsMarkers);
            }
            self.decide(id, end.is_commit, end.bumps_epoch);
        } else if is_repeat && end.is_commit && entry.was_commit == Some(false) {
            // It has timed out. Kafka Streams recovers from this code, and dies of the next.
            return Err(ErrorCode::ProducerFenced.into());
        } else if is_repeat || !end.bumps_epoch {
            if entry.was_commit != Some(end.is_commit) {
                return Err(ErrorCode::InvalidTxnState.into());
            }
        } else if end.is_commit {
            return Err(ErrorCode::InvalidTxnState.into());
        } else {
            // The producer cannot tell whether its writes arrived. Any still on their way are fenced.
            self.decide(id, false, true);
        }
        self.holder(id)
    }

    fn entry(&self, id: &str) -> Result<&Entry, ErrorCode> {
        check_id(id)?;
        let entry = self.store.entries.get(id);
        entry.ok_or(ErrorCode::InvalidProducerIdMapping)
    }

    /// New ids leave a quarter of the memory for the transactions of the others.
    fn new_entry(&mut self, id: &str) -> Result<Entry, Halt> {
        if !self.make_room(ENTRY_BYTES + id.len(), self.bytes_max / 4 * 3) {
            return Err(ErrorCode::PolicyViolation.into());
        }
        self.new_producer().map(Entry::new)
    }

    /// Who holds the id, under a new producer id if the epochs have run out.
    fn holder(&mut self, id: &str) -> Result<Producer, Halt> {
        if self.store.entries[id].is_exhausted() {
            let mut entry = self.store.entries[id].clone();
            entry.producer = self.new_producer()?;
            self.put(id, entry);
        }
        Ok(self.store.entries[id].producer)
    }

    fn new_producer(&mut self) -> Result<Producer, Halt> {
        let id = self.spare_producer_id.take().ok_or(Halt::NeedsProducerId)?;
        Ok(Producer { id, epoch: 0 })
    }
}

fn check_id(id: &str) -> Result<(), ErrorCode> {
    if id.is_empty() || id.len() > ID_BYTES_MAX {
        return Err(ErrorCode::InvalidRequest);
    }
    Ok(())
}
