//! One group's log while the broker runs.

use std::cell::{Cell, Ref, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use bytes::Bytes;

use super::cache::LogCache;
use super::compaction::{Outcomes, Setback};
use super::error::{Result, StorageError};
use super::hold::Hold;
use super::repair::Harm;
use super::segment::Segment;
use super::state::LogState;
use super::{Entry, GroupId, Membership};
use crate::record::Offset;
use crate::runtime::Condition;

/// When a log starts a new segment.
#[derive(Clone, Copy, Debug)]
pub struct Rolling {
    pub bytes: u64,
    pub age_ms: i64,
}

impl Default for Rolling {
    fn default() -> Self {
        Self {
            bytes: 1 << 30,
            age_ms: i64::MAX,
        }
    }
}

/// The replica that runs on a log.
pub trait Owner {
    /// The state machine, as of the log's applied index.
    fn snapshot(&self) -> Bytes;
    /// The log has been closed, or needs repair. This may be called from anywhere.
    fn alert(&self);
}

pub struct Log {
    pub group: GroupId,
    pub rolling: Cell<Rolling>,
    pub(super) state: RefCell<LogState>,
    pub(super) cache: RefCell<LogCache>,
    pub(super) applied_index: Cell<u64>,
    pub(super) hold: RefCell<Option<Hold>>,
    pub(super) harm: Harm,
    /// How many drafts may still write to its directory.
    pub(super) drafts: Cell<u32>,
    /// The batches journalled since placing last began.
    pub(super) bytes_since_placing: Cell<usize>,
    owner: RefCell<Option<Weak<dyn Owner>>>,
    outcomes: RefCell<Option<Weak<dyn Outcomes>>>,
    /// Why the log is offline or gone.
    closed: RefCell<Option<Arc<str>>>,
    /// While the log is locked: the offset below which the holder leaves the segments alone.
    locked_from: Cell<Option<Offset>>,
    pub(super) setback: Cell<Setback>,
    /// Notified when the lock is released, or a cold read or a draft ends.
    pub(super) changed: Condition,
}

impl Log {
    pub(super) fn new(group: GroupId, state: LogState) -> Rc<Self> {
        Rc::new(Self {
            group,
            rolling: Cell::default(),
            applied_index: Cell::new(state.applied.0),
            closed: RefCell::new(state.damage.as_deref().map(Arc::from)),
            state: RefCell::new(state),
            cache: RefCell::default(),
            hold: RefCell::default(),
            harm: Harm::default(),
            drafts: Cell::new(0),
            bytes_since_placing: Cell::new(0),
            owner: RefCell::default(),
            outcomes: RefCell::default(),
            locked_from: Cell::new(None),
            setback: Cell::default(),
            changed: Condition::default(),
        })
    }

    /// Includes changes that are not durable yet.
    pub fn state(&self) -> Ref<'_, LogState> {
        self.state.borrow()
    }

    pub fn check_open(&self) -> Result<()> {
        self.closed
            .borrow()
            .clone()
            .map_or(Ok(()), |why| Err(StorageError::Closed(why)))
    }

    /// The size of the segments, and of the batches on their way there.
    pub fn size_bytes(&self) -> u64 {
        self.placed_bytes() + self.unplaced_bytes()
    }

    pub fn placed_bytes(&self) -> u64 {
        self.state()
            .segments
            .iter()
            .map(|segment| segment.bytes)
            .sum()
    }

    pub(super) fn unplaced_bytes(&self) -> u64 {
        let size = |(_, entry): (u64, &Entry)| Some(entry.batch()?.len() as u64);
        self.state().unplaced().filter_map(size).sum()
    }

    pub(super) fn live_segment(&self, id: u32) -> Option<Segment> {
        self.check_open().ok()?;
        self.state().segments.iter().find(|it| it.id == id).cloned()
    }

    pub fn segment_count(&self) -> usize {
        self.state().segments.len()
    }

    /// Divides `offsets` into stretches, each with a time that none of its records is later than.
    /// The record that has that time may be gone, or lie outside `offsets`.
    pub fn time_bounds(&self, offsets: Range<Offset>) -> Vec<(Range<Offset>, i64)> {
        let state = self.state();
        let placed = state.segments.iter();
        let placed = placed.map(|segment| (segment.start..segment.end, segment.max_timestamp));
        let unplaced = state.unplaced().filter_map(|(_, entry)| {
            let bound = entry.header()?.max_timestamp();
            Some((entry.offset..entry.end_offset(), bound))
        });
        placed
            .chain(unplaced)
            .map(|(it, bound)| (it.start.max(offsets.start)..it.end.min(offsets.end), bound))
            .filter(|(stretch, _)| !stretch.is_empty())
            .collect()
    }

    /// From now on checkpoints ask `owner` for the state machine.
    pub fn attach(&self, owner: Weak<dyn Owner>) {
        self.owner.replace(Some(owner));
        self.state.borrow_mut().applied.1 = Bytes::new();
    }

    pub(super) fn owner(&self) -> Option<Rc<dyn Owner>> {
        self.owner.borrow().as_ref()?.upgrade()
    }

    /// From now on compaction asks `outcomes` about transactions.
    pub fn attach_outcomes(&self, outcomes: Weak<dyn Outcomes>) {
        self.outcomes.replace(Some(outcomes));
    }

    pub(super) fn outcomes(&self) -> Option<Rc<dyn Outcomes>> {
        self.outcomes.borrow().as_ref()?.upgrade()
    }

    /// No key repeats below this offset, and no aborted record is left.
    pub fn clean_below(&self) -> Offset {
        self.state().cleaned.below
    }

    /// The state machine's applied index, and its snapshot there.
    pub fn machine(&self) -> (u64, Bytes) {
        if self.owner.borrow().is_none() {
            return self.state().applied.clone();
        }
        let owner = self
            .owner()
            .expect("a state machine outlives its log's checkpoints");
        (self.applied_index(), owner.snapshot())
    }

    pub fn applied_index(&self) -> u64 {
        self.applied_index.get()
    }

    /// The offset after the last applied batch.
    pub fn applied_end(&self) -> Offset {
        self.state().offset_before(self.applied_index() + 1)
    }

    /// Notes that the state machine has seen the entries up to `index`.
    pub fn set_applied(&self, index: u64) {
        self.applied_index.set(index);
        let (mut state, mut hold) = (self.state.borrow_mut(), self.hold.borrow_mut());
        let released = hold
            .as_mut()
            .map_or(index, |hold| hold.review(&state, index));
        state.release(released);
    }

    /// Notes the membership in an entry that is being applied.
    pub fn set_membership(&self, membership: Membership) {
        self.state.borrow_mut().membership = membership;
    }

    /// Waits for the sole right to change the log's segments.
    pub async fn lock(self: &Rc<Self>) -> WriteLock {
        self.changed
            .until(|| self.locked_from.get().is_none())
            .await;
        self.locked_from.set(Some(self.last_segment_start()));
        WriteLock(self.clone())
    }

    /// The offset below which segments may be dropped at once, without waiting for the lock.
    pub(super) fn unlocked_end(&self) -> Offset {
        let limit = |from: Offset| from.min(self.last_segment_start());
        self.locked_from.get().map_or(Offset(i64::MAX), limit)
    }

    fn last_segment_start(&self) -> Offset {
        self.state()
            .segments
            .last()
            .map_or(Offset(0), |last| last.start)
    }

    pub(super) fn close(&self, why: &str) {
        self.closed.borrow_mut().get_or_insert_with(|| why.into());
        if let Some(owner) = self.owner() {
            owner.alert();
        }
    }

    /// Puts a salvaged state in the place of a damaged one.
    pub(super) fn reopen(&self, state: LogState) {
        self.state.replace(state);
        self.closed.take();
    }

    /// Takes the log out of service until the broker restarts.
    pub fn take_offline(&self, cause: &StorageError) {
        if self.check_open().is_ok() {
            tracing::error!(log = self.group.0, "log {} is offline: {cause}", self.group);
            self.close(&cause.to_string());
        }
    }
}

pub struct WriteLock(Rc<Log>);

impl WriteLock {
    pub(super) fn log(&self) -> &Rc<Log> {
        &self.0
    }
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        self.0.locked_from.set(None);
        self.0.changed.notify();
    }
}
