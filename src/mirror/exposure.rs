//! Whether compaction in the source may have removed something that a copy needed. It does no I/O.
//!
//! A gap is mostly harmless: a later record has taken the place of what is missing. But a tombstone
//! or a transaction marker goes without a successor. It stays for `delete.retention.ms` after it was
//! written, and after the last of the records that it concerns could be read. So a copy is exposed
//! from when it was begun, or from when the offsets that it lacks were written, whichever is later.
//! Neither time is stored, so each is replaced by one that is known to be no later.

use std::collections::VecDeque;
use std::ops::Range;

use crate::record::Offset;

/// A copy that is behind seems to be so by up to this share of `delete.retention.ms` more.
const SIGHTINGS_MAX: usize = 16;

/// What the source's settings promise.
#[derive(Clone, Copy)]
pub struct Terms {
    pub tombstone_life_ms: i64,
    /// The same, as of the last time that a mirror looked.
    pub former_life_ms: i64,
    /// How far a record's timestamp may be ahead of its arrival.
    pub timestamp_lead_max_ms: i64,
}

pub struct Exposure {
    terms: Terms,
    /// The shortest since the copy was level, as raising the setting brings nothing back.
    life_ms: i64,
    since_ms: i64,
    /// Ends that the source has had and the copy has yet to reach, with their times.
    sightings: VecDeque<(Offset, i64)>,
    reported_below: Offset,
}

impl Exposure {
    pub fn new(terms: Terms, created_ms: Option<i64>) -> Self {
        Self {
            terms,
            life_ms: terms.tombstone_life_ms.min(terms.former_life_ms),
            since_ms: created_ms.unwrap_or(0),
            sightings: VecDeque::new(),
            reported_below: Offset(0),
        }
    }

    pub fn set_terms(&mut self, terms: Terms) {
        self.terms = terms;
        self.life_ms = self.life_ms.min(terms.tombstone_life_ms);
    }

    /// The copy is level, or holds no record.
    pub fn note_safe(&mut self, at_ms: i64) {
        (self.since_ms, self.life_ms) = (at_ms, self.terms.tombstone_life_ms);
        self.sightings.clear();
    }

    /// What the copy lacks was written after its last batch, which has this timestamp.
    pub fn note_last_timestamp(&mut self, timestamp: i64) {
        let written_ms = timestamp.saturating_sub(self.terms.timestamp_lead_max_ms);
        self.since_ms = self.since_ms.max(written_ms);
    }

    /// The source ended at `source_end` at some time after `at_ms`.
    pub fn note_ends(&mut self, copy_end: Offset, source_end: Offset, at_ms: i64) {
        if copy_end >= source_end {
            return self.note_safe(at_ms);
        }
        while let Some(&(_, seen_ms)) = self.sightings.front().filter(|it| it.0 <= copy_end) {
            self.since_ms = self.since_ms.max(seen_ms);
            self.sightings.pop_front();
        }
        let pause_ms = self.life_ms / SIGHTINGS_MAX as i64;
        if (self.sightings.back()).is_none_or(|last| at_ms - last.1 > pause_ms) {
            self.sightings.truncate(SIGHTINGS_MAX);
            self.sightings.push_back((source_end, at_ms));
        }
    }

    /// The offsets to warn of, if `missing` may have held what the copy needed. They reach the
    /// source's end, so that one warning stands for the gaps that are still to come.
    pub fn judge(
        &mut self,
        missing: Range<Offset>,
        source_end: Offset,
        now_ms: i64,
    ) -> Option<Range<Offset>> {
        if now_ms - self.since_ms < self.life_ms || missing.end <= self.reported_below {
            return None;
        }
        let suspect = missing.start.max(self.reported_below)..source_end.max(missing.end);
        self.reported_below = suspect.end;
        Some(suspect)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: Terms = Terms {
        tombstone_life_ms: 1000,
        former_life_ms: 1000,
        timestamp_lead_max_ms: 100,
    };

    fn is_alarmed(exposure: &mut Exposure, offset: i64, now_ms: i64) -> bool {
        let end = Offset(offset + 1);
        exposure.judge(Offset(offset)..end, end, now_ms).is_some()
    }

    #[test]
    fn a_mirror_that_is_never_level_is_judged_by_how_far_it_is_behind() {
        for (lag_ms, expected) in [(900, false), (1000, true)] {
            let mut exposure = Exposure::new(TERMS, Some(0));
            // The source takes an offset each millisecond.
            let alarms = (0..10_000).filter(|&now_ms| {
                let copied = (now_ms - lag_ms).max(0);
                exposure.note_ends(Offset(copied), Offset(now_ms), now_ms);
                is_alarmed(&mut exposure, copied, now_ms)
            });
            assert_eq!(alarms.count() > 0, expected);
        }
    }

    #[test]
    fn a_timestamp_counts_only_as_far_as_it_cannot_be_ahead() {
        let mut exposure = Exposure::new(TERMS, None);
        exposure.note_last_timestamp(5000);
        assert!(!is_alarmed(&mut exposure, 1, 5899));
        assert!(is_alarmed(&mut exposure, 1, 5900));
    }

    #[test]
    fn a_raised_setting_counts_once_the_copy_has_been_level() {
        let raised = Terms {
            tombstone_life_ms: 9000,
            ..TERMS
        };
        let mut exposure = Exposure::new(raised, Some(0));
        assert!(is_alarmed(&mut exposure, 1, 2000));
        exposure.note_ends(Offset(2), Offset(2), 2000);
        assert!(!is_alarmed(&mut exposure, 2, 10_000));
    }

    #[test]
    fn one_warning_covers_all_that_the_source_held() {
        let mut exposure = Exposure::new(TERMS, Some(0));
        let suspect = exposure.judge(Offset(3)..Offset(5), Offset(50), 2000);
        assert_eq!(suspect, Some(Offset(3)..Offset(50)));
        assert!(!is_alarmed(&mut exposure, 49, 2000));
        assert!(is_alarmed(&mut exposure, 50, 2000));
    }
}
