//! A network that loses, delays, repeats and reorders messages, and whose links can be cut.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::World;
use crate::storage::NodeId;

const LATENCY: Duration = Duration::from_millis(2);
/// Often longer than an election.
const LONG_DELAY: Duration = Duration::from_millis(400);

pub struct Network {
    world: Rc<World>,
    /// One message in this many is lost, one is repeated, and one is very late.
    pub fault_odds: Cell<Option<u64>>,
    /// Nothing gets from the first of each pair to the second.
    pub cuts: RefCell<BTreeSet<(NodeId, NodeId)>>,
}

impl Network {
    pub fn new(world: &Rc<World>) -> Self {
        Self {
            world: world.clone(),
            fault_odds: Cell::default(),
            cuts: RefCell::default(),
        }
    }

    pub fn connects(&self, from: NodeId, to: NodeId) -> bool {
        !self.cuts.borrow().contains(&(from, to))
    }

    /// Calls `deliver` later: usually once, but maybe twice or never.
    pub fn send(&self, from: NodeId, to: NodeId, deliver: impl FnOnce() + Clone + 'static) {
        let odds = self.fault_odds.get();
        let fault = || odds.is_some_and(|odds| self.world.one_in(odds));
        if !self.connects(from, to) || fault() {
            return;
        }
        for deliver in std::iter::repeat_n(deliver, 1 + usize::from(fault())) {
            let delay = if fault() { LONG_DELAY } else { LATENCY };
            let world = self.world.clone();
            self.world.spawn(async move {
                world.pause(delay).await;
                deliver();
            });
        }
    }
}
