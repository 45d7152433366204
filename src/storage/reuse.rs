//! Giving an expired segment's file to the same log's next segment.
//!
//! A durable write over blocks that have been written before changes no metadata, and freeing
//! them is spared too. The old bytes are never served: reads stop at the segment's durable length,
//! and a run's checksum is seeded with its segment's id. What is left of them is soon cut off.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::error::{Attempt, Result};
use super::segment::Segment;
use super::sweep::report;
use super::{Log, Store};

/// How long a file waits to be reused, and then to be overwritten.
const SPARE_LIFE: Duration = Duration::from_secs(60);
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// Retention runs once a second, and a log may fill several segments in that time.
const SPARES_PER_LOG: usize = 16;

/// The files that hold expired bytes. A task reviews them while there are any.
#[derive(Default)]
pub struct Spares {
    files: RefCell<Vec<Spare>>,
    is_reviewed: Cell<bool>,
}

struct Spare {
    log: Rc<Log>,
    segment: u32,
    /// The file is now a live segment's.
    is_reused: bool,
    until: Duration,
}

impl Spare {
    fn waits_for(&self, log: &Rc<Log>) -> bool {
        !self.is_reused && Rc::ptr_eq(&self.log, log)
    }
}

impl Store {
    /// Retires expired segments, but for those that their log is likely to need again soon.
    pub(super) fn retire_expired(self: &Rc<Self>, log: &Rc<Log>, expired: Vec<Segment>) {
        let (worth_keeping, others): (Vec<_>, Vec<_>) = expired
            .into_iter()
            .partition(|it| self.is_worth_reusing(log, it));
        self.retire(log, Segment::ids(&others));
        if worth_keeping.is_empty() {
            return;
        }
        let (store, log) = (self.clone(), log.clone());
        self.env.spawn(async move {
            // Until their expiry is durable, a restart would look for these files.
            store.journal.flushed().await;
            let mut ids = Segment::ids(&worth_keeping);
            let room = ids.len().min(store.room_for_spares(&log));
            store.retire(&log, ids.split_off(room));
            ids.into_iter().for_each(|id| store.keep(&log, id, false));
        });
    }

    /// Renames a spare file, if the log has one, to be `segment`'s.
    pub(super) async fn reuse_spare(self: &Rc<Self>, log: &Rc<Log>, segment: u32) -> bool {
        let files = &self.spares.files;
        let Some(place) = files.borrow().iter().rposition(|it| it.waits_for(log)) else {
            return false;
        };
        let spare = files.borrow_mut().remove(place).segment;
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
        self.keep(log, segment, true);
        true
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

    fn room_for_spares(&self, log: &Rc<Log>) -> usize {
        let files = self.spares.files.borrow();
        match self.can_afford_spares() {
            true => SPARES_PER_LOG - files.iter().filter(|it| it.waits_for(log)).count(),
            false => 0,
        }
    }

    fn can_afford_spares(&self) -> bool {
        self.spare_bytes() >= 2 * self.limits.journal_bytes
    }

    fn keep(self: &Rc<Self>, log: &Rc<Log>, segment: u32, is_reused: bool) {
        self.spares.files.borrow_mut().push(Spare {
            log: log.clone(),
            segment,
            is_reused,
            until: self.env.clock.now() + SPARE_LIFE,
        });
        if !self.spares.is_reviewed.replace(true) {
            self.env.spawn(self.clone().review_spares());
        }
    }

    /// Frees the expired bytes that have had their time, or all of them if the disk is short.
    async fn review_spares(self: Rc<Self>) {
        let (files, clock) = (&self.spares.files, &self.env.clock);
        while !files.borrow().is_empty() {
            clock.sleep(REVIEW_INTERVAL).await;
            let is_short = !self.can_afford_spares();
            let is_over =
                |it: &mut Spare| is_short || it.until <= clock.now() || !self.has(&it.log);
            let over: Vec<_> = files.borrow_mut().extract_if(.., is_over).collect();
            for spare in over {
                let store = self.clone();
                match spare.is_reused {
                    false => store.retire(&spare.log, vec![spare.segment]),
                    // The lock's holder may be waiting for the room that the other files take.
                    true => self.env.spawn(async move {
                        report(store.cut_leftovers(&spare.log, spare.segment).await);
                    }),
                }
            }
        }
        self.spares.is_reviewed.set(false);
    }

    async fn cut_leftovers(&self, log: &Rc<Log>, id: u32) -> Result<()> {
        let _lock = log.lock().await;
        let Some(segment) = log.live_segment(id) else {
            return Ok(());
        };
        let file = self.files.get(log.group, id).await?;
        file.cut_to(segment.bytes).await
    }
}
