//! How busy a shard has been. Its CPU time alone would count polling for work as work.

use std::cell::Cell;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// An empty turn that takes longer has spent the rest off the core, which CPU time leaves out.
const EMPTY_TURN_MAX: Duration = Duration::from_micros(10);

#[derive(Default)]
pub struct Load {
    polled: Cell<Duration>,
    /// The last answer, since `polled` is an estimate and a counter must not fall.
    busy: Cell<Duration>,
}

impl Load {
    /// A turn of the event loop has neither run a task nor slept.
    pub fn note_empty_turn(&self, length: Duration) {
        self.polled
            .update(|total| total + length.min(EMPTY_TURN_MAX));
    }

    /// Call it on the shard's thread.
    pub fn busy_time(&self) -> Duration {
        let cpu = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        self.busy
            .update(|busy| busy.max(cpu.saturating_sub(self.polled.get())));
        self.busy.get()
    }
}
