//! What a shard's storage tells of itself.

use super::{Log, Store};
use crate::metrics::{Readings, names};
use crate::record::Offset;

impl Store {
    pub fn read_into(&self, readings: &mut Readings, shard: &str) {
        let journal = [shard, "journal"];
        readings.add(names::MEMORY_USED, journal, self.journal.backlog_bytes());
        readings.add(names::MEMORY_LIMIT, journal, self.limits.journal_bytes);
        readings.add(names::MEMORY_WAITING, journal, self.journal_is_full());
        for (part, pool, limit_bytes) in [
            ("tail_cache", &self.tail_cache, self.limits.tail_cache_bytes),
            ("cold_cache", &self.cold_cache, self.limits.cold_cache_bytes),
        ] {
            readings.add(names::MEMORY_USED, [shard, part], pool.meter.bytes());
            readings.add(names::MEMORY_LIMIT, [shard, part], limit_bytes);
        }
        readings.add(names::JOURNAL_SECONDS, [], &self.journal.commit_time);
        readings.add(names::JOURNAL_BYTES, [], &self.journal.commit_bytes);
        readings.add(names::CACHE_READS, ["hit"], &self.counters.cache_hits);
        readings.add(names::CACHE_READS, ["miss"], &self.counters.cache_misses);
        readings.add(names::COLD_READ_BYTES, [], &self.counters.cold_read_bytes);
        readings.add(names::SCRUBBED_BYTES, [], self.scrubbed().bytes);
        readings.add(names::SCRUB_DAMAGE, [], self.scrubbed().damaged_segments);
        readings.add(names::DISK_FULL, [shard], self.spare_bytes() == 0);
    }
}

impl Log {
    /// A time that the placed batch at `offset` is no later than, from the index in memory.
    pub fn latest_timestamp_near(&self, offset: Offset) -> Option<i64> {
        let segments = &self.state().segments;
        let segment = segments.get(segments.partition_point(|it| it.end <= offset))?;
        let pages = segment.pages.iter().map(|page| &page.first);
        let next = pages
            .chain(&segment.points)
            .find(|point| point.offset > offset);
        Some(next.map_or(segment.max_timestamp, |point| point.timestamp_before))
    }
}
