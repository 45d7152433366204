//! Disk space is promised before a write is proposed, so a full disk refuses cleanly.
//!
//! Producers are turned away while there is still room to checkpoint what has been journalled,
//! and to commit the deletion of a topic.

use std::cell::Cell;
use std::time::Duration;

use super::Store;
use super::error::Result;
use crate::runtime::{BLOCK_BYTES, Charge, Clock, Meter};

/// How long a reading of the free space is trusted, since other programs use the disk too.
const READING_LIFE: Duration = Duration::from_millis(50);
const SHORTAGE_RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Space {
    /// What this shard may still promise before it takes a new reading.
    allowance_bytes: Cell<u64>,
    stale_at: Cell<Duration>,
    /// Promised, and not yet written.
    promised: Meter,
    refusing: Cell<bool>,
}

impl Store {
    /// Promises room for `bytes`, until the charge is dropped. `None` if the disk is full.
    pub fn reserve_space(&self, bytes: usize) -> Option<Charge> {
        let space = &self.space;
        // A large append needs new blocks at once, and a reading costs little beside its write.
        // A journal without a spare file may be waiting for them already.
        if bytes >= self.limits.large_append_bytes
            || !self.journal.has_spare_file()
            || space.allowance_bytes.get() < bytes as u64
            || self.env.clock.now() >= space.stale_at.get()
        {
            space.allowance_bytes.set(self.spare_bytes());
            space.stale_at.set(self.env.clock.now() + READING_LIFE);
        }
        let left = space.allowance_bytes.get().checked_sub(bytes as u64);
        if left.is_none() && !space.refusing.replace(true) {
            tracing::warn!(
                "the disk is full, so writes are refused: free some space under {}",
                self.dir.root().display()
            );
        } else if left.is_some_and(|left| left > self.limits.journal_file_bytes)
            && space.refusing.replace(false)
        {
            tracing::info!("the disk has room again");
        }
        space.allowance_bytes.set(left?);
        Some(space.promised.charge(bytes))
    }

    /// This shard's share of the free space, less what it owes and its reserve.
    pub(super) fn spare_bytes(&self) -> u64 {
        // If the reading fails, the write will say why.
        let free = self
            .env
            .disk
            .space(self.dir.root())
            .map_or(u64::MAX, |space| space.free_bytes);
        let owed = self.journal.backlog_bytes() + 2 * self.space.promised.bytes() as u64;
        let padding = 2 * self.logs.borrow().len() as u64 * BLOCK_BYTES as u64;
        let reserve = 2 * self.limits.journal_file_bytes
            + 2 * self.checkpoints.file_bytes()
            + padding.min(32 * owed);
        (free / self.limits.shard_count as u64).saturating_sub(owed + reserve)
    }
}

/// Repeats `attempt` while it lacks space or descriptors. It must have written nothing then.
pub(super) async fn despite_shortage<T, F: Future<Output = Result<T>>>(
    clock: &Clock,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let mut warned = false;
    loop {
        match attempt().await {
            Err(error) if error.is_shortage() => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!("{error}; waiting for room");
                }
                clock.sleep(SHORTAGE_RETRY).await;
            }
            outcome => return outcome,
        }
    }
}
