//! Replacing a damaged segment with a peer's copy of its offsets, while the log goes on.

use std::cell::Cell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::error::{Result, StorageError};
use super::segment::Segment;
use super::state::Change;
use super::{Draft, Log, Store};
use crate::record::Offset;

/// What a log has let go of, which whoever copies from it has to know.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    pub start: Offset,
    /// Tombstones below this offset may be gone. The values that they deleted would come back
    /// if these records were joined to another log's earlier ones.
    pub purged_below: Offset,
    /// The tombstones below this offset have nothing left to delete.
    pub clean_below: Offset,
}

/// The damage found in a log since the broker started.
#[derive(Default)]
pub struct Harm {
    /// The segment that awaits repair. Any other is found again afterwards.
    segment: Cell<Option<u32>>,
    count: Cell<u32>,
}

/// Adjacent, sealed and applied segments that a draft is to replace.
pub struct Repair {
    replaced: Vec<Segment>,
    pub end: Offset,
    /// They start with the log's first, so their replacement follows no records of this log.
    pub is_from_scratch: bool,
}

impl Log {
    pub fn coverage(&self) -> Coverage {
        let state = self.state();
        let (below, purged_below) = (state.cleaned.below, state.cleaned.purged_below);
        Coverage {
            start: state.start,
            purged_below,
            clean_below: below.max(purged_below),
        }
    }

    /// How often damage has been found.
    pub fn harm_count(&self) -> u32 {
        self.harm.count.get()
    }

    pub fn needs_repair(&self) -> bool {
        let is_live = |id| self.state().segments.iter().any(|segment| segment.id == id);
        self.harm
            .segment
            .update(|segment| segment.filter(|id| is_live(*id)));
        self.harm.segment.get().is_some() && self.check_open().is_ok()
    }

    pub(super) fn has_peers(&self) -> bool {
        self.state().membership.members().count() > 1
    }

    /// Asks for `segment` to be repaired, or takes the log offline if there is no other copy.
    pub(super) fn note_damage(&self, segment: &Segment, damage: &StorageError) {
        match self.owner().filter(|_| self.has_peers()) {
            None => self.take_offline(damage),
            Some(_) if self.needs_repair() => {}
            Some(owner) => {
                tracing::error!("{damage}; repairing it from another broker");
                self.harm.segment.set(Some(segment.id));
                self.harm.count.update(|count| count + 1);
                owner.alert();
            }
        }
    }
}

impl Store {
    /// `None` until all of the damaged segment has been applied. `from_scratch` takes in every
    /// other segment too, as is needed where either log has dropped tombstones.
    pub async fn begin_repair(
        self: &Rc<Self>,
        log: &Rc<Log>,
        from_scratch: bool,
    ) -> Option<(Repair, Draft)> {
        let _lock = log.lock().await;
        let (id, applied_end) = (log.harm.segment.get()?, log.applied_end());
        let mut state = log.state.borrow_mut();
        let at = state.segments.iter().position(|segment| segment.id == id)?;
        state.segments[at].sealed = true;
        let applied = state
            .segments
            .partition_point(|segment| segment.end <= applied_end);
        let is_from_scratch = from_scratch || state.cleaned.purged_below > state.segments[at].start;
        let places = if is_from_scratch {
            0..applied
        } else {
            at..at + 1
        };
        let replaced = &mut state.segments[places];
        replaced.last_mut().filter(|_| at < applied)?.sealed = true;
        let (start, end) = (replaced[0].start, replaced[replaced.len() - 1].end);
        let repair = Repair {
            replaced: replaced.to_vec(),
            end,
            is_from_scratch,
        };
        Some((repair, Draft::new(self, log, start)))
    }

    /// Swaps in `draft`, which was copied from logs with `coverage`, unless something else has
    /// replaced those segments meanwhile.
    pub async fn finish_repair(
        self: &Rc<Self>,
        log: &Rc<Log>,
        repair: Repair,
        mut draft: Draft,
        coverage: Coverage,
    ) -> Result<()> {
        draft.seal(&repair.replaced).await?;
        let _lock = log.lock().await;
        log.check_open()?;
        let is_live = |old: &Segment| {
            let segments = &log.state().segments;
            segments
                .iter()
                .any(|it| (it.id, it.end) == (old.id, old.end))
        };
        if !repair.replaced.iter().all(is_live) {
            return Ok(());
        }
        let mut cleaned = log.state().cleaned.clone();
        cleaned.cut(repair.replaced[0].start);
        cleaned.note_purged(coverage.purged_below.min(repair.end));
        let change = Change::Compact {
            replaced: Segment::ids(&repair.replaced),
            end: repair.end,
            segments: draft.into_segments(),
            cleaned,
        };
        self.record(log, change);
        // What had expired over there is missing here now.
        self.move_start(log, coverage.start.min(repair.end));
        tracing::info!(log = log.group.0, "log {} has been repaired", log.group);
        Ok(())
    }
}
