//! Holding a transaction's first batches until its coordinator has vouched for it.
//!
//! A batch that opened a transaction of which the coordinator knows nothing would never get a
//! marker. And the coordinator's word can go stale on its way here: if the transaction's marker
//! overtakes it, the batch would hang, or join the next transaction. So a gate is set up before
//! the coordinator is asked, and its answer counts only if no such marker has passed the gate.
//! Nor does the word of a deposed coordinator count, once its successor has written a marker.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Partition;
use super::producers::Verdict;
use crate::error::{ErrorCode, Refusal};
use crate::record::Header;

/// Appends a batch that has waited, or refuses it. It must do so before it returns.
type Resume = Box<dyn FnOnce(Result<(), Refusal>)>;

/// By producer id and epoch.
#[derive(Default)]
pub struct Gates(FxHashMap<(i64, i16), Gate>);

struct Gate {
    /// In another term, another leader may have written the marker.
    term: Option<u64>,
    has_ended: bool,
    /// In the order sent.
    waiting: Vec<Resume>,
}

impl Gates {
    /// Notes a marker that leaves the epoch as it is. One that bumps it fences late batches.
    pub fn note_end(&mut self, producer_id: i64, epoch: i16) {
        if let Some(gate) = self.0.get_mut(&(producer_id, epoch)) {
            gate.has_ended = true;
        }
    }
}

impl Partition {
    /// Whether a transactional batch has to go to [`Self::hold`], because it would open a
    /// transaction, or follows one that would.
    pub fn needs_enrolment(&self, header: Header) -> bool {
        let (id, epoch) = (header.producer_id(), header.producer_epoch());
        if self.gates.borrow().0.contains_key(&(id, epoch)) {
            return true;
        }
        let Ok(proposed) = self.proposed() else {
            return false;
        };
        let applied = &self.replica.machine.borrow().applied;
        let is_open = proposed.transactor(applied, id).open_since.is_some()
            && proposed.producers.epoch(&applied.producers, id) == Some(epoch);
        !is_open && matches!(proposed.judge(applied, header), Ok(Verdict::New))
    }

    /// Has `resume` called with the coordinator's verdict. If this returns true, the caller must
    /// ask for that verdict and pass it to [`Self::release`]; otherwise someone already has.
    pub fn hold(
        &self,
        producer_id: i64,
        epoch: i16,
        resume: impl FnOnce(Result<(), Refusal>) + 'static,
    ) -> bool {
        let gates = &mut self.gates.borrow_mut().0;
        let entry = gates.entry((producer_id, epoch));
        let is_first = matches!(entry, Entry::Vacant(_));
        let gate = entry.or_insert_with(|| Gate {
            term: self.replica.leading_term(),
            has_ended: false,
            waiting: Vec::new(),
        });
        gate.waiting.push(Box::new(resume));
        is_first
    }

    /// Resumes the batches that have been held, in order. A good `verdict` has the epoch of the
    /// coordinator that gave it.
    pub fn release(&self, producer_id: i64, epoch: i16, verdict: Result<i32, Refusal>) {
        let gate = self.gates.borrow_mut().0.remove(&(producer_id, epoch));
        let gate = gate.expect("one release for each gate");
        let verdict = verdict.and_then(|coordinator_epoch| {
            let transactor =
                (self.proposed()?).transactor(&self.replica.machine.borrow().applied, producer_id);
            if gate.term != self.replica.leading_term() {
                let cause = "the leader changed while the transaction was being verified";
                Err(Refusal::new(ErrorCode::NotLeaderOrFollower, cause))
            } else if gate.has_ended {
                let cause = "the transaction ended before this batch could join it";
                Err(Refusal::new(ErrorCode::InvalidTxnState, cause))
            } else if coordinator_epoch < transactor.coordinator_epoch {
                let cause = "the coordinator that verified the transaction has been replaced";
                Err(Refusal::new(ErrorCode::NotEnoughReplicas, cause))
            } else {
                Ok(())
            }
        });
        for resume in gate.waiting {
            resume(verdict.clone());
        }
    }
}
