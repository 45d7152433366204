//! The sizes that shape a shard's storage.

use crate::runtime::BLOCK_BYTES;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Journalled data that no checkpoint has covered. It is all in memory too.
    /// A checkpoint starts by half of this, and appends wait at all of it.
    pub journal_bytes: u64,
    pub journal_file_bytes: u64,
    /// A commit takes no further logs once it is this large.
    pub commit_bytes: usize,
    /// An append this large skips the journal.
    pub large_append_bytes: usize,
    /// Batches are grouped into runs of up to this size, and indexed about this often.
    pub run_bytes: usize,
    /// The most that one write to a segment carries, short of one larger batch.
    pub chunk_bytes: usize,
    pub index_page_points: usize,
    /// The size of a cold read.
    pub read_bytes: usize,
    pub tail_cache_bytes: usize,
    pub cold_cache_bytes: usize,
    /// Entries that wait for a follower: on the leader to be sent, and there to be saved.
    pub replication_bytes: usize,
    pub open_files: usize,
    /// Smaller segment files are not worth keeping for reuse.
    pub reuse_bytes_min: u64,
    /// How many shards share the disk.
    pub shard_count: usize,
}

impl Limits {
    /// Limits for one shard, which may use `memory_bytes` and `open_files` for storage.
    pub fn new(
        memory_bytes: usize,
        disk_bytes: u64,
        open_files: usize,
        shard_count: usize,
    ) -> Self {
        let disk_share = disk_bytes / shard_count as u64;
        let journal_bytes = (memory_bytes as u64 * 3 / 8)
            .min(disk_share / 8)
            .clamp(1 << 20, 512 << 20);
        let cold_cache_bytes = (memory_bytes / 4).min(256 << 20);
        let replication_bytes = (memory_bytes / 8).min(512 << 20);
        Self {
            journal_bytes,
            journal_file_bytes: (journal_bytes / 16).next_multiple_of(BLOCK_BYTES as u64),
            commit_bytes: (journal_bytes as usize / 16).min(2 << 20),
            large_append_bytes: 128 << 10,
            run_bytes: 64 << 10,
            chunk_bytes: (memory_bytes / 32).min(2 << 20),
            index_page_points: 128,
            read_bytes: (cold_cache_bytes / 32).min(1 << 20),
            tail_cache_bytes: memory_bytes
                .saturating_sub(journal_bytes as usize + cold_cache_bytes + replication_bytes),
            cold_cache_bytes,
            replication_bytes,
            open_files,
            reuse_bytes_min: 8 << 20,
            shard_count,
        }
    }
}
