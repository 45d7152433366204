//! Whether a commit is synced by its write, or by a second call.
//!
//! On a disk without FUA, the kernel finishes a synced write on the core that took the interrupt.
//! A program that keeps that core busy makes each wait for the scheduler's tick. A separate
//! `fdatasync` runs on the shard's own core, and costs a little more when nothing is in the way.

use std::time::{Duration, Instant};

/// Larger writes may be slow for their size alone.
const JUDGED_BYTES_MAX: usize = 256 << 10;
/// On a disk that always takes this long, the second call is of no account.
const SLOW: Duration = Duration::from_millis(2);
/// Of the last eight writes.
const SLOW_COUNT_MIN: u32 = 3;
const APART_FOR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default)]
pub struct Syncing {
    /// A bit for each recent write, set if it was slow.
    slow: u8,
    apart_until: Option<Instant>,
}

impl Syncing {
    pub fn is_apart(self, now: Instant) -> bool {
        self.apart_until.is_some_and(|until| now < until)
    }

    /// Takes note of a write that synced itself.
    pub fn after(self, bytes: usize, began: Instant, ended: Instant) -> Self {
        let slow = self.slow << 1 | u8::from(bytes <= JUDGED_BYTES_MAX && ended - began >= SLOW);
        match slow.count_ones() >= SLOW_COUNT_MIN {
            true => Self {
                slow: 0,
                apart_until: Some(ended + APART_FOR),
            },
            false => Self { slow, ..self },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_slow_small_writes_sets_the_sync_apart() {
        for (bytes, every, is_apart) in [(4096, 2, true), (4096, 4, false), (1 << 20, 1, false)] {
            let (mut syncing, mut now) = (Syncing::default(), Instant::now());
            for count in 0..20 {
                let began = now;
                now += if count % every == 0 { SLOW } else { SLOW / 20 };
                syncing = syncing.after(bytes, began, now);
            }
            assert_eq!(syncing.is_apart(now), is_apart, "one in {every} is slow");
            assert!(!syncing.is_apart(now + APART_FOR));
        }
    }
}
