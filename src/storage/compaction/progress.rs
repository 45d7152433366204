//! What a log remembers of its compaction, durably.

use serde::{Deserialize, Serialize};

use crate::record::Offset;

/// Past this many, the cohorts closest in time are joined, which only makes tombstones last longer.
const COHORTS_MAX: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cleaned {
    /// No key occurs twice below this offset.
    pub below: Offset,
    /// Tombstones below this offset may be gone.
    pub purged_below: Offset,
    /// Covers every tombstone in the clean part, in offset order.
    cohorts: Vec<Cohort>,
}

/// The tombstones that one pass cleaned up to. Their time runs from then, so that a reader who
/// saw a value before it went has all of `delete.retention.ms` to reach its tombstone.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Cohort {
    end: Offset,
    cleaned_ms: i64,
}

impl Cleaned {
    /// The offset below which tombstones were cleaned up to by `time_ms`.
    pub(super) fn tombstones_as_of(&self, time_ms: i64) -> Offset {
        let ripe = self.cohorts.iter();
        let ripe = ripe.take_while(|cohort| cohort.cleaned_ms <= time_ms);
        ripe.last().map_or(Offset(0), |cohort| cohort.end)
    }

    /// The offset after the last clean tombstone, or later.
    pub(super) fn tombstones_end(&self) -> Offset {
        self.tombstones_as_of(i64::MAX)
    }

    pub(super) fn forget_tombstones_below(&mut self, offset: Offset) {
        self.cohorts.retain(|cohort| cohort.end > offset);
    }

    /// Notes that the part which has just become clean has tombstones.
    pub(super) fn note_tombstones(&mut self, now_ms: i64) {
        self.cohorts.push(Cohort {
            end: self.below,
            cleaned_ms: now_ms,
        });
        if self.cohorts.len() > COHORTS_MAX {
            let time = |index: usize| self.cohorts[index].cleaned_ms;
            let joined = (1..COHORTS_MAX)
                .min_by_key(|&index| time(index + 1).saturating_sub(time(index - 1)))
                .expect("some cohorts");
            // The clock may have been set back between the two.
            self.cohorts[joined + 1].cleaned_ms = time(joined).max(time(joined + 1));
            self.cohorts.remove(joined);
        }
    }

    pub(in crate::storage) fn note_purged(&mut self, below: Offset) {
        self.purged_below = self.purged_below.max(below);
    }

    /// The records from `end` on are being replaced by ones of which nothing is known.
    pub(in crate::storage) fn cut(&mut self, end: Offset) {
        self.below = self.below.min(end);
        for cohort in &mut self.cohorts {
            cohort.end = cohort.end.min(end);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_tombstone_ripens_early_and_none_is_forgotten(
            times in prop::collection::vec(0..1000i64, 1..100),
            now in 0..1000i64,
        ) {
            let mut cleaned = Cleaned::default();
            for &time in &times {
                cleaned.below += 1;
                cleaned.note_tombstones(time);
            }
            let ripe = cleaned.tombstones_as_of(now).0 as usize;
            prop_assert!(times[..ripe].iter().all(|&time| time <= now));
            prop_assert_eq!(cleaned.tombstones_end(), cleaned.below);
            prop_assert!(cleaned.cohorts.len() <= COHORTS_MAX);
        }
    }
}
