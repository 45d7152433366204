//! Giving an expired segment's file to the same log's next segment.
//!
//! A durable write over blocks that have been written before changes no metadata, and freeing
//! them is spared too. The old bytes are never served: reads stop at the segment's durable length,
//! and a run's checksum is seeded with its segment's id. What is left of them is soon cut off.

use std::rc::Rc;
use std::time::Duration;

use super::error::{Attempt, Result};
use super::segment::Segment;
use super::sweep::report;
use super::{Log, Store};

/// How long a file waits to be reused, and then to be overwritten.
const SPARE_LIFE: Duration = Duration::from_secs(60);
/// Retention runs once a second, and a log may fill several segments in that time.
const SPARES_PER_LOG: usize = 16;

impl Store {
    /// Retires expired segments, but for those that their log is likely to need again soon.
    pub(super) fn retire_expired(self: &Rc<Self>, log: &Rc<Log>, expired: Vec<Segment>) {
        let (worth_keeping, others): (Vec<_>, Vec<_>) = expired
            .into_iter()
            .partition(|it| self.is_worth_reusing(log, it));
        self.retire(log, Segment::ids(&others));
        for id in Segment::ids(&worth_keeping) {
            let (store, log) = (self.clone(), log.clone());
            self.env.spawn(async move {
                store.journal.flushed().await;
                log.spares.borrow_mut().push(id);
                let is_spare = || log.spares.borrow().contains(&id);
                if log.spares.borrow().len() <= SPARES_PER_LOG {
                    store.await_life(|| is_spare() && store.has(&log)).await;
                }
                if is_spare() {
                    log.spares.borrow_mut().retain(|spare| *spare != id);
                    store.retire(&log, vec![id]);
                }
            });
        }
    }

    /// Only if the log's latest full segment, too, filled up within a spare's life.
    fn is_worth_reusing(&self, log: &Log, expired: &Segment) -> bool {
        let (state, full_bytes) = (log.state(), log.rolling.get().bytes);
        let since_ms = self.env.clock.unix_ms() - SPARE_LIFE.as_millis() as i64;
        let latest = state.segments.iter().nth_back(1).unwrap_or(expired);
        let is_full = |it: &Segment| (full_bytes / 2..=full_bytes).contains(&it.bytes);
        expired.bytes >= self.limits.reuse_bytes_min
            && is_full(expired)
            && is_full(latest)
            && latest.created_ms > since_ms
    }

    /// Waits for a spare's life, while `is_wanted` holds and the disk has room.
    async fn await_life(&self, is_wanted: impl Fn() -> bool) {
        for _ in 0..SPARE_LIFE.as_secs() {
            if !is_wanted() || self.spare_bytes() < 2 * self.limits.journal_bytes {
                return;
            }
            self.env.clock.sleep(Duration::from_secs(1)).await;
        }
    }

    /// Renames a spare file, if the log has one, to be `segment`'s.
    pub(super) async fn reuse_spare(self: &Rc<Self>, log: &Rc<Log>, segment: u32) -> bool {
        let Some(spare) = log.spares.borrow_mut().pop() else {
            return false;
        };
        let [from, to] = [spare, segment].map(|id| self.dir.segment(log.group, id));
        self.files.close(log.group, spare);
        let renamed = self.env.disk.rename(&from, &to).await;
        if let Err(error) = renamed.trying_to("rename", &from) {
            report(Err(error));
            return false;
        }
        // A read that was under way may have opened it again.
        self.files.close(log.group, spare);
        // A try that found the disk full has left a file open, which has just lost this name.
        self.files.close(log.group, segment);
        let (store, log) = (self.clone(), log.clone());
        self.env.spawn(async move {
            store.await_life(|| store.has(&log)).await;
            report(store.cut_leftovers(&log, segment).await);
        });
        true
    }

    async fn cut_leftovers(&self, log: &Rc<Log>, id: u32) -> Result<()> {
        let _lock = log.lock().await;
        let Some(segment) = log.live_segment(id) else {
            return Ok(());
        };
        self.files
            .get(log.group, id)
            .await?
            .cut_to(segment.bytes)
            .await
    }
}
