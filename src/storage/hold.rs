//! Keeping entries in memory for followers that lag a little, which spares them a snapshot.

use std::rc::Rc;

use super::journal::RECORD_OVERHEAD_BYTES;
use super::state::LogState;
use super::{Log, Payload};
use crate::runtime::{Budget, Lease};

pub struct Hold {
    /// The entries after this one are wanted.
    after_index: u64,
    /// Those up to here are in memory for that reason alone, and the lease covers them.
    through_index: u64,
    lease: Lease,
}

impl Hold {
    /// The index up to which entries should go: they are unwanted, or the budget is spent.
    pub fn review(&mut self, state: &LogState, applied_index: u64) -> u64 {
        let size = |index| {
            let payload = &state.entry(index).expect("a held entry").payload;
            RECORD_OVERHEAD_BYTES as usize
                + match payload {
                    Payload::Batch(bytes) | Payload::Command(bytes) => bytes.len(),
                    Payload::Blank | Payload::Members(_) => 0,
                }
        };
        let (mut bytes, mut released) = (self.lease.amount(), state.base.index);
        while self.through_index < applied_index && state.is_spent(self.through_index + 1) {
            self.through_index += 1;
            bytes += size(self.through_index);
        }
        while released < self.through_index
            && (released < self.after_index || !self.lease.could_resize(bytes))
        {
            released += 1;
            bytes -= size(released);
        }
        self.lease.resize(bytes);
        released
    }
}

impl Log {
    /// Keeps the entries after `index`, as far as `budget` allows.
    pub fn hold_after(&self, index: u64, budget: &Rc<Budget>) {
        let mut slot = self.hold.borrow_mut();
        let hold = slot.get_or_insert_with(|| Hold {
            after_index: index,
            through_index: self.state().base.index,
            lease: budget.take(0),
        });
        hold.after_index = index;
        if hold.lease.amount() > 0 {
            drop(slot);
            self.set_applied(self.applied_index());
        }
    }

    pub fn stop_holding(&self) {
        self.hold.take();
        self.set_applied(self.applied_index());
    }

    /// Shows `action` the state as it would be if nothing were held.
    pub(super) fn without_held(&self, action: impl FnOnce(&mut LogState)) {
        let mut state = self.state.borrow_mut();
        let base = state.base;
        let through = self.hold.borrow().as_ref().map(|hold| hold.through_index);
        let index = through.unwrap_or(base.index);
        state.base.term = state.term(index).expect("a held entry");
        state.base.index = index;
        let held: Vec<_> = state
            .entries
            .drain(..(index - base.index) as usize)
            .collect();
        action(&mut state);
        state.base = base;
        for entry in held.into_iter().rev() {
            state.entries.push_front(entry);
        }
    }
}
