//! Timing a leader's writes through their stages, by saves and not by records.

use std::time::Duration;

use crate::metrics::Counters;

#[derive(Default)]
pub struct Stopwatch {
    /// When the oldest entry that no save has taken yet was proposed.
    proposed_at: Option<Duration>,
    /// When the save in flight began, if it holds proposals.
    saving_since: Option<Duration>,
    /// The last index of the oldest save that waits for followers, and when it became durable.
    /// Saves that end meanwhile are not timed through this stage.
    replicating: Option<(u64, Duration)>,
}

impl Stopwatch {
    pub fn proposed(&mut self, now: Duration) {
        self.proposed_at.get_or_insert(now);
    }

    pub fn save_began(&mut self, now: Duration, counters: &Counters) {
        if let Some(proposed_at) = self.proposed_at.take() {
            counters.queue_time.observe_time(proposed_at, now);
            self.saving_since = Some(now);
        }
    }

    /// `shared_index` is the save's last, if other voters have a say in committing it.
    pub fn save_ended(&mut self, now: Duration, shared_index: Option<u64>, counters: &Counters) {
        if let Some(since) = self.saving_since.take() {
            counters.disk_time.observe_time(since, now);
            self.replicating = self.replicating.or(shared_index.map(|index| (index, now)));
        }
    }

    pub fn applied(&mut self, now: Duration, index: u64, counters: &Counters) {
        if let Some((_, since)) = self.replicating.take_if(|(awaited, _)| *awaited <= index) {
            counters.replication_time.observe_time(since, now);
        }
    }
}
