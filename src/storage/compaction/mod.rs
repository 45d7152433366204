//! Compaction: keeping only the last record of each key.
//!
//! A log is *clean* up to an offset, below which no key repeats, and *dirty* from there on. A pass
//! first surveys the dirty records, as far as its memory lasts, to learn which is each key's last.
//! It then rewrites the segments up to that point, oldest first, and swaps in a few at a time.
//!
//! Every swap is one journalled change that takes away only records which a later one overrides,
//! or tombstones with nothing left to hide, so a pass may end anywhere. It touches applied records
//! only, and tells Raft nothing: each replica compacts by itself.
//!
//! It stops short of open transactions, and leaves aborted records out of the survey. So those
//! override nothing, and go.

mod keys;
mod markers;
mod pace;
mod pass;
mod policy;
mod progress;
mod scan;
mod sieve;

use std::rc::Rc;

pub use markers::Outcomes;
pub use policy::Compaction;
pub(super) use policy::Setback;
pub(super) use progress::Cleaned;

use self::pass::{Halt, Pass};
use super::error::Result;
use super::{Log, Store};

impl Store {
    /// Makes one pass over a log, if one is due, in about `memory_bytes`.
    pub async fn compact(
        self: &Rc<Self>,
        log: &Rc<Log>,
        policy: Compaction,
        memory_bytes: usize,
    ) -> Result<()> {
        self.seal_for_compaction(log, policy).await?;
        let Some(segments) = policy.due_segments(log, self.env.clock.unix_ms()) else {
            return Ok(());
        };
        if log.needs_repair() {
            return Ok(());
        }
        log.setback.set(Setback::None);
        let pass = Pass::new(self, log, policy, memory_bytes);
        match pass.run(&segments).await {
            Ok(()) => Ok(()),
            Err(Halt::Overtaken) => {
                tracing::debug!("log {}: a pass was overtaken", log.group);
                Ok(())
            }
            Err(Halt::Failed(error)) => {
                let at_ms = self.env.clock.unix_ms();
                log.setback.set(Setback::Failed { at_ms });
                Err(error)
            }
        }
    }

    /// Brings the newest records within reach, if they have waited long enough.
    async fn seal_for_compaction(self: &Rc<Self>, log: &Rc<Log>, policy: Compaction) -> Result<()> {
        let lock = log.lock().await;
        let now_ms = self.env.clock.unix_ms();
        let places = policy.wants_placing(log, now_ms) && self.spare_bytes() > 0;
        if places {
            self.place_applied(&lock).await?;
        }
        log.check_open()?;
        // The batches just placed have waited their time in the journal, so a pass that runs
        // anyway takes them along. Left behind, they might never make the log dirty enough.
        if policy.wants_sealing(log, now_ms)
            || (places && policy.due_segments(log, now_ms).is_some())
        {
            // This need not be durable: after a crash the segment would just be sealed again.
            let mut state = log.state.borrow_mut();
            state.segments.last_mut().expect("one to seal").sealed = true;
        }
        Ok(())
    }
}
