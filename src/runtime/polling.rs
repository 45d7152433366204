//! Whether an idle shard looks for more work before it sleeps.
//!
//! Waking a core costs both sides several microseconds, so a shard polls while its pauses have
//! lately been short, and it has its core to itself.

use std::time::Duration;

const POLL_MAX: Duration = Duration::from_micros(200);
const CONFIDENCE_TO_POLL: u32 = 8;
/// A yield this long gave another program a whole time slice, which a sleeper would have cut short.
const SHARED_CORE_YIELD: Duration = Duration::from_millis(1);
/// Polling then rests for this many times the delay, so such delays stay rare.
const REST_FACTOR: u32 = 200;
const REST_MAX: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Polling {
    idle_since: Duration,
    /// Rises with each short pause, and halves with each long one.
    confidence: u32,
    rests_until: Duration,
}

impl Polling {
    pub fn worked(&mut self, from: Duration, until: Duration) {
        self.confidence = match from.saturating_sub(self.idle_since) < POLL_MAX {
            true => (self.confidence + 1).min(2 * CONFIDENCE_TO_POLL),
            false => self.confidence / 2,
        };
        self.idle_since = until;
    }

    pub fn yielded(&mut self, from: Duration, until: Duration) {
        if until - from >= SHARED_CORE_YIELD {
            self.rests_until = until + ((until - from) * REST_FACTOR).min(REST_MAX);
        }
    }

    pub fn goes_on(&self, now: Duration) -> bool {
        self.confidence >= CONFIDENCE_TO_POLL
            && (self.rests_until..self.idle_since + POLL_MAX).contains(&now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_pauses(pause_us: u64) -> (Polling, Duration) {
        let (mut polling, mut now) = (Polling::default(), Duration::ZERO);
        for _ in 0..20 {
            now += Duration::from_micros(pause_us);
            polling.worked(now, now);
        }
        (polling, now)
    }

    #[test]
    fn a_shard_polls_briefly_and_only_after_short_pauses() {
        for (pause_us, idle_us, polls) in [
            (50, 0, true),
            (50, 199, true),
            (50, 200, false),
            (1000, 0, false),
        ] {
            let (polling, now) = after_pauses(pause_us);
            let goes_on = polling.goes_on(now + Duration::from_micros(idle_us));
            assert_eq!(
                goes_on, polls,
                "pauses of {pause_us} µs, idle for {idle_us}"
            );
        }
    }

    #[test]
    fn a_shard_that_shares_its_core_sleeps_instead() {
        let (mut polling, now) = after_pauses(50);
        let resumed = now + Duration::from_millis(3);
        polling.yielded(now, resumed);
        polling.worked(resumed, resumed);
        assert!(!polling.goes_on(resumed));
    }
}
