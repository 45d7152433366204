//! A network that loses, delays, repeats and reorders messages, and can cut a node off.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::World;

const LATENCY: Duration = Duration::from_millis(2);
/// Longer than an election.
const LONG_DELAY: Duration = Duration::from_millis(200);

pub struct Network {
    world: Rc<World>,
    /// One message in this many is lost, one is repeated, and one is very late.
    pub fault_odds: Cell<Option<u64>>,
    /// This node neither hears nor is heard.
    pub isolated: Cell<Option<u64>>,
}

impl Network {
    pub fn new(world: &Rc<World>) -> Self {
        Self {
            world: world.clone(),
            fault_odds: Cell::default(),
            isolated: Cell::default(),
        }
    }

    pub fn connects(&self, from: u64, to: u64) -> bool {
        let isolated = self.isolated.get();
        isolated != Some(from) && isolated != Some(to)
    }

    /// Calls `deliver` later: usually once, but maybe twice or never.
    pub fn send(&self, from: u64, to: u64, deliver: impl FnOnce() + Clone + 'static) {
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
