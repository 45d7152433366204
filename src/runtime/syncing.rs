//! Whether a commit is synced by its write, or by a second call.
//!
//! On a disk without FUA, the kernel finishes a synced write on the core that took the interrupt.
//! A program that keeps that core busy makes each wait for the scheduler's tick. A separate
//! `fdatasync` runs on the shard's own core, and costs a little more when nothing is in the way.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Larger writes may be slow for their size alone.
const JUDGED_BYTES_MAX: usize = 256 << 10;
/// On a disk that always takes this long, the second call is of no account.
const SLOW: Duration = Duration::from_millis(2);
/// Of the last eight writes.
const SLOW_COUNT_MIN: u32 = 3;
const APART_FOR: Duration = Duration::from_secs(2);

/// One for each shard.
#[derive(Default)]
pub struct Syncing {
    /// A commit holds a clone while it is at the disk.
    commits: Rc<()>,
    /// A bit for each recent write, set if it was slow.
    slow: Cell<u8>,
    apart_until: Cell<Option<Instant>>,
}

impl Syncing {
    /// The commit is under way until the result is dropped.
    pub fn begin(&self) -> Rc<()> {
        self.commits.clone()
    }

    pub fn is_under_way(&self) -> bool {
        Rc::strong_count(&self.commits) > 1
    }

    pub fn is_apart(&self, now: Instant) -> bool {
        self.apart_until.get().is_some_and(|until| now < until)
    }

    /// Takes note of a write that synced itself.
    pub fn note(&self, bytes: usize, began: Instant, ended: Instant) {
        let is_slow = bytes <= JUDGED_BYTES_MAX && ended - began >= SLOW;
        self.slow.update(|slow| slow << 1 | u8::from(is_slow));
        if self.slow.get().count_ones() >= SLOW_COUNT_MIN {
            self.slow.set(0);
            self.apart_until.set(Some(ended + APART_FOR));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_slow_small_writes_sets_the_sync_apart() {
        for (bytes, every, is_apart) in [(4096, 2, true), (4096, 4, false), (1 << 20, 1, false)] {
            let (syncing, mut now) = (Syncing::default(), Instant::now());
            for count in 0..20 {
                let began = now;
                now += if count % every == 0 { SLOW } else { SLOW / 20 };
                syncing.note(bytes, began, now);
            }
            assert_eq!(syncing.is_apart(now), is_apart, "one in {every} is slow");
            assert!(!syncing.is_apart(now + APART_FOR));
        }
    }
}
