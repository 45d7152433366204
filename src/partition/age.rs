//! When the oldest unread batch of a partition was written, at a bounded cost to the disk.
//!
//! A group that is reading has its batch in memory. One that has stopped costs one cold read,
//! whose answer is remembered.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Partition;
use crate::record::{Header, Offset};
use crate::storage::{Cursor, GroupId};

const COLD_READS_PER_SECOND: u32 = 16;
/// Transactions' markers are not for consumers to commit, so this many in a row are passed over.
const MARKERS_PASSED_MAX: usize = 16;
const ANSWER_LIFE: Duration = Duration::from_secs(600);

/// One shard's.
#[derive(Default)]
pub struct AgeFinder {
    /// Timestamps that took a cold read, and when each was last asked for.
    answers: RefCell<FxHashMap<(GroupId, Offset), (i64, Duration)>>,
    /// A second on the shard's clock, and the cold reads made in it.
    cold_reads: Cell<(u64, u32)>,
}

impl AgeFinder {
    /// The timestamp of the first batch of records in `offsets`, if there is one and it has one.
    /// If that would take a cold read too many, a later timestamp from the index stands in.
    pub async fn first_timestamp(
        &self,
        partition: &Partition,
        offsets: Range<Offset>,
    ) -> Option<i64> {
        let (store, log) = (&partition.store, &partition.replica.log);
        let (key, now) = ((log.group, offsets.start), store.env.clock.now());
        if let Some((timestamp, asked_at)) = self.answers.borrow_mut().get_mut(&key) {
            *asked_at = now;
            return Some(*timestamp);
        }
        let (mut from, mut was_cold) = (offsets.start, false);
        for _ in 0..=MARKERS_PASSED_MAX {
            let mut cursor = Cursor::glance(from..offsets.end, 0);
            if !cursor.is_done() {
                store.read_cached(log, &mut cursor);
            }
            if !cursor.is_done() {
                if !self.may_read(now) {
                    return log.latest_timestamp_near(from).filter(|it| *it >= 0);
                }
                was_cold = true;
                Box::pin(store.read(log, &mut cursor)).await.ok()?;
            }
            let header = Header::parse(cursor.batches.first()?)?;
            if !header.is_control() && header.record_count() > 0 {
                let timestamp = Some(header.max_timestamp()).filter(|it| *it >= 0)?;
                if was_cold {
                    self.answers.borrow_mut().insert(key, (timestamp, now));
                }
                return Some(timestamp);
            }
            from = cursor.offset;
        }
        log.latest_timestamp_near(from)
            .filter(|it| *it >= 0 && from < offsets.end)
    }

    fn may_read(&self, now: Duration) -> bool {
        let (second, mut count) = self.cold_reads.get();
        if second < now.as_secs() {
            count = 0;
            let mut answers = self.answers.borrow_mut();
            answers.retain(|_, (_, asked_at)| *asked_at + ANSWER_LIFE > now);
        }
        self.cold_reads.set((second.max(now.as_secs()), count + 1));
        count < COLD_READS_PER_SECOND
    }
}
