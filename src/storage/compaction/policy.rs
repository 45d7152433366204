//! When a log is compacted, and how far. These questions are asked every second, and do no I/O.

use crate::record::Offset;
use crate::storage::segment::Segment;
use crate::storage::{Log, LogState};

/// How long a log is left alone after a pass has failed.
const RETRY_MS: i64 = 10_000;

/// A topic's settings for compaction.
#[derive(Clone, Copy, Debug)]
pub struct Compaction {
    /// The share of dirty bytes at which a pass is worth its cost.
    pub dirty_ratio_min: f64,
    pub lag_min_ms: i64,
    pub lag_max_ms: i64,
    pub tombstone_life_ms: i64,
    /// Whether segments also expire by age, which merging must then not put off.
    pub expires_by_age: bool,
}

/// Why the last pass over a log stopped short.
#[derive(Clone, Copy, Debug, Default)]
pub enum Setback {
    #[default]
    None,
    /// It met a batch with this timestamp, which the minimum lag protected.
    TooYoung {
        timestamp: i64,
        at_ms: i64,
    },
    Failed {
        at_ms: i64,
    },
}

impl Compaction {
    /// Whether [`crate::storage::Store::compact`] has anything to do.
    pub fn is_due(&self, log: &Log, now_ms: i64) -> bool {
        self.wants_placing(log, now_ms)
            || self.wants_sealing(log, now_ms)
            || self.due_segments(log, now_ms).is_some()
    }

    pub(super) fn is_too_young(&self, timestamp: i64, now_ms: i64) -> bool {
        self.lag_min_ms > 0 && now_ms.saturating_sub(timestamp) < self.lag_min_ms
    }

    /// Whether a batch that is only in the journal is old enough to have closed a segment.
    pub(super) fn wants_placing(&self, log: &Log, now_ms: i64) -> bool {
        let wait_ms = self.lag_max_ms.min(log.rolling.get().age_ms);
        let state = log.state();
        let first = state.unplaced().find_map(|(_, entry)| entry.header());
        first.is_some_and(|header| {
            header.max_timestamp() >= 0 && now_ms - header.max_timestamp() >= wait_ms
        })
    }

    /// Whether the last segment should take no more, though no append has come to close it.
    pub(super) fn wants_sealing(&self, log: &Log, now_ms: i64) -> bool {
        log.state().segments.last().is_some_and(|last| {
            let is_old = now_ms.saturating_sub(last.created_ms) >= log.rolling.get().age_ms;
            !last.sealed && (is_old || self.is_overdue(last, now_ms))
        })
    }

    /// The segments that a pass may rewrite, if one is due.
    pub(super) fn due_segments(&self, log: &Log, now_ms: i64) -> Option<Vec<Segment>> {
        let state = log.state();
        let known_end = log.outcomes().map_or(Offset(0), |it| it.known_below());
        let segments = closed_segments(&state, known_end);
        let clean_end = state.cleaned.below;
        if segments.last()?.end < clean_end {
            return None;
        }
        let is_due = match log.setback.get() {
            Setback::Failed { at_ms } if (0..RETRY_MS).contains(&(now_ms - at_ms)) => false,
            Setback::TooYoung { timestamp, at_ms } if self.must_wait(timestamp, at_ms, now_ms) => {
                self.tombstones_are_ripe(&state, now_ms)
            }
            _ => {
                self.is_dirty_enough(&state, segments, now_ms)
                    || self.tombstones_are_ripe(&state, now_ms)
            }
        };
        is_due.then(|| segments.to_vec())
    }

    /// Batches come of age one by one, and a pass for each would rewrite the log without end.
    fn must_wait(&self, timestamp: i64, since_ms: i64, now_ms: i64) -> bool {
        let rest_ms = (self.lag_min_ms / 4).min(self.lag_max_ms - self.lag_min_ms);
        self.is_too_young(timestamp, now_ms) || (0..rest_ms).contains(&(now_ms - since_ms))
    }

    /// Waiting for the newest bounds the passes made for tombstones alone to one a lifetime.
    fn tombstones_are_ripe(&self, state: &LogState, now_ms: i64) -> bool {
        let (cleaned, time_ms) = (&state.cleaned, self.tombstone_horizon_ms(now_ms));
        let end = cleaned.tombstones_end();
        end > state.start && cleaned.tombstones_as_of(time_ms) == end
    }

    /// Tombstones that were cleaned up to by this time may go.
    pub(super) fn tombstone_horizon_ms(&self, now_ms: i64) -> i64 {
        now_ms.saturating_sub(self.tombstone_life_ms)
    }

    fn is_dirty_enough(&self, state: &LogState, segments: &[Segment], now_ms: i64) -> bool {
        let clean_end = state.cleaned.below;
        let (clean, dirty) = segments.split_at(segments.partition_point(|it| it.end <= clean_end));
        let Some(first) = dirty.first() else {
            return false;
        };
        // Only a pass can tell how much of the first young segment is old enough.
        let is_young = |segment: &Segment| self.is_too_young(segment.latest_ms(), now_ms);
        let dirty = &dirty[..dirty
            .iter()
            .position(is_young)
            .map_or(dirty.len(), |at| at + 1)];
        let bytes = |segments: &[Segment]| segments.iter().map(|it| it.bytes).sum::<u64>() as f64;
        // A mirror's copy may begin with a vast gap, which would make the segment seem clean.
        let start = first.start.max(state.start).min(first.end + -1);
        let clean_share = (clean_end - start).max(0) as f64 / (first.end - start) as f64;
        let dirty_bytes = bytes(dirty) - clean_share * first.bytes as f64;
        dirty_bytes >= self.dirty_ratio_min * (bytes(clean) + bytes(dirty))
            || self.is_overdue(first, now_ms)
    }

    fn is_overdue(&self, segment: &Segment, now_ms: i64) -> bool {
        now_ms.saturating_sub(segment.created_ms.min(segment.latest_ms())) >= self.lag_max_ms
    }
}

/// The segments that will not grow, up to `end`.
fn closed_segments(state: &LogState, end: Offset) -> &[Segment] {
    let closed = match state.segments.split_last() {
        Some((last, others)) if !last.sealed => others,
        _ => &state.segments,
    };
    &closed[..closed.partition_point(|segment| segment.end <= end)]
}
