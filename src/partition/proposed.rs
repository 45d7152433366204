//! What a leader knows ahead of the commit, by which it judges the next batch or marker.

use rustc_hash::FxHashMap;

use super::copy::{Role, mirrors_only};
use super::producers::{InFlight, Sent, Verdict};
use super::state::Applied;
use super::transactions::Transactor;
use crate::error::{ErrorCode, Refusal};
use crate::record::{Control, Header, Offset};

/// It counts for one term only.
#[derive(Default)]
pub struct Proposed {
    pub term: u64,
    pub end: Offset,
    pub role: Role,
    pub producers: InFlight,
    /// Those with batches in flight or just landed, each with its last batch's offset.
    transactors: FxHashMap<i64, (Offset, Transactor)>,
}

impl Proposed {
    pub fn new(term: u64, applied: &Applied) -> Self {
        Self {
            term,
            end: applied.end,
            role: applied.role,
            ..Self::default()
        }
    }

    /// The producer as it will be once all that is proposed has been committed.
    pub fn transactor(&self, applied: &Applied, producer_id: i64) -> Transactor {
        let in_flight = self.transactors.get(&producer_id).map(|known| known.1);
        let known = in_flight.or_else(|| applied.transactions.transactor(producer_id));
        known.unwrap_or_default()
    }

    /// Judges a producer's batch.
    pub fn judge(&self, applied: &Applied, header: Header) -> Result<Verdict, Refusal> {
        if self.role == Role::Copy {
            return Err(mirrors_only());
        }
        let sent = Sent::new(header, self.end);
        let verdict = self.producers.judge(&applied.producers, sent)?;
        let id = header.producer_id();
        if matches!(verdict, Verdict::New)
            && !header.is_transactional()
            && self.transactor(applied, id).open_since.is_some()
        {
            let cause = format!("producer {id} has a transaction open, and wrote outside it");
            return Err(Refusal::new(ErrorCode::InvalidTxnState, cause));
        }
        Ok(verdict)
    }

    /// Takes in a batch that has just been proposed, which is a marker if it has a `control`.
    pub fn note(&mut self, applied: &Applied, header: Header, control: Option<Control>) {
        let offset = self.end;
        self.end += header.offset_count();
        self.producers.prune(applied.end);
        self.producers
            .note(&applied.producers, Sent::new(header, offset));
        if header.is_transactional() {
            if self.transactors.len() == self.transactors.capacity() {
                self.transactors.retain(|_, known| known.0 >= applied.end);
                self.transactors.reserve(self.transactors.len());
            }
            let mut transactor = self.transactor(applied, header.producer_id());
            transactor.note(header, control, offset);
            self.transactors
                .insert(header.producer_id(), (offset, transactor));
        }
    }

    /// Completes the marker that has just been noted.
    pub fn note_serial(&mut self, producer_id: i64, serial: u64) {
        if let Some((_, transactor)) = self.transactors.get_mut(&producer_id) {
            transactor.serial = serial;
        }
    }

    pub fn retain_in_flight(&mut self, committed_end: Offset) {
        self.producers.retain_in_flight(committed_end);
        self.transactors.retain(|_, known| known.0 >= committed_end);
    }
}
