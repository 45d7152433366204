//! Placing journalled batches in the background, gently, since commits queue behind these writes.
//!
//! A busy log does not wait for the checkpoint, which would find megabytes to write at once.

use std::rc::Rc;

use super::{Log, Store, WriteLock};

/// A log is placed once it has journalled this many times the size of a large append.
const LARGE_APPENDS_DUE: usize = 4;
/// One larger chunk goes alone.
pub const GENTLE_BYTES_IN_FLIGHT: usize = 256 << 10;

impl Store {
    /// Notes that `bytes` of batches have gone to the journal.
    pub(super) fn write_behind(self: &Rc<Self>, log: &Rc<Log>, bytes: usize) {
        let due = LARGE_APPENDS_DUE * self.limits.large_append_bytes;
        let before = log.bytes_since_placing.get();
        log.bytes_since_placing.set(before + bytes);
        if before < due && due <= before + bytes {
            let (store, log) = (self.clone(), log.clone());
            self.env
                .spawn(async move { drop(store.place_gently(&log).await) });
        }
    }

    /// Places what it can of the applied batches. It hurries only if the journal is filling up.
    pub(super) async fn place_gently(self: &Rc<Self>, log: &Rc<Log>) -> WriteLock {
        let claim_bytes = match self.checkpoint_is_overdue() {
            true => 0,
            false => log.unplaced_bytes() as usize,
        };
        let _pace = self.gentle_writes.acquire(claim_bytes).await;
        let lock = log.lock().await;
        // A failure takes the log offline, and a checkpoint saves the batches with its state.
        let _ = self.place_applied(&lock).await;
        lock
    }
}
