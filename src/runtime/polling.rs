//! Whether an idle shard looks for more work before it sleeps.
//!
//! Waking a core costs both sides several microseconds, so a shard polls while its pauses have
//! lately been short, its work comes in short spells, and it has its core to itself.

use std::time::Duration;

const POLL_MAX: Duration = Duration::from_micros(200);
const CONFIDENCE_TO_POLL: u32 = 8;
/// Beside a spell of work this long, a wake-up is too cheap to spend a core on avoiding.
const LONG_SPELL: Duration = Duration::from_micros(60);
const REST_AFTER_LONG_SPELL: Duration = Duration::from_millis(10);
/// A yield this long gave another program a whole time slice, which a sleeper would have cut short.
const SHARED_CORE_YIELD: Duration = Duration::from_millis(1);
const RIVAL_INTERVAL: Duration = Duration::from_millis(20);
/// Polling then rests for this many times the delay, so such delays stay rare.
const REST_FACTOR: u32 = 200;
const REST_MAX: Duration = Duration::from_secs(2);

/// What an idle shard is waiting for. A disk may be quick where clients are slow.
#[derive(Clone, Copy, Default)]
pub enum Awaited {
    #[default]
    Clients,
    Disk,
}

#[derive(Default)]
pub struct Polling {
    idle_since: Duration,
    awaited: Awaited,
    /// For each kind of pause: rises with a short one, and halves with a long one.
    confidence: [u32; 2],
    last_long_yield: Option<Duration>,
    rests_until: Duration,
}

impl Polling {
    pub fn worked(&mut self, from: Duration, until: Duration, next: Awaited) {
        let confidence = &mut self.confidence[self.awaited as usize];
        *confidence = match from.saturating_sub(self.idle_since) < POLL_MAX {
            true => (*confidence + 1).min(2 * CONFIDENCE_TO_POLL),
            false => *confidence / 2,
        };
        (self.idle_since, self.awaited) = (until, next);
        if until - from >= LONG_SPELL {
            self.rests_until = self.rests_until.max(until + REST_AFTER_LONG_SPELL);
        }
    }

    /// One long yield may have gone to a passing job of the kernel's. A rival takes the next too.
    pub fn yielded(&mut self, from: Duration, until: Duration) {
        if until - from >= SHARED_CORE_YIELD
            && let Some(last) = self.last_long_yield.replace(until)
            && from < last.max(self.rests_until) + RIVAL_INTERVAL
        {
            self.rests_until = until + ((until - from) * REST_FACTOR).min(REST_MAX);
        }
    }

    pub fn goes_on(&self, now: Duration) -> bool {
        self.confidence[self.awaited as usize] >= CONFIDENCE_TO_POLL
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
            polling.worked(now, now, Awaited::Clients);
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
    fn a_shard_with_long_spells_of_work_sleeps_between_them() {
        let (mut polling, now) = after_pauses(50);
        polling.worked(now, now + LONG_SPELL, Awaited::Clients);
        assert!(!polling.goes_on(now + LONG_SPELL));
    }

    #[test]
    fn a_quick_disk_is_polled_for_between_slow_clients() {
        let (mut polling, mut now) = (Polling::default(), Duration::ZERO);
        for round in 0..20 {
            now += Duration::from_millis(1);
            polling.worked(now, now, Awaited::Disk);
            assert_eq!(polling.goes_on(now), round >= CONFIDENCE_TO_POLL);
            now += Duration::from_micros(80);
            polling.worked(now, now, Awaited::Clients);
            assert!(!polling.goes_on(now));
        }
    }

    #[test]
    fn a_shard_that_shares_its_core_sleeps_instead() {
        let (mut polling, mut now) = after_pauses(50);
        for polls in [true, false] {
            let yielded_at = std::mem::replace(&mut now, polling.idle_since + SHARED_CORE_YIELD);
            polling.yielded(yielded_at, now);
            polling.idle_since = now;
            assert_eq!(polling.goes_on(now), polls);
        }
    }
}
