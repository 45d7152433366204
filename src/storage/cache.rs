//! Runs of batches kept in memory, in the very buffers that the disk wrote or read, and index pages.
//!
//! A shard has two pools, so that cold reads cannot evict the tail. Each drops its oldest buffer
//! first. A buffer counts against its pool until the last reply that uses it has been sent.
//!
//! The tail's pool starts small, and grows when readers miss what a larger one would have held.
//! Fresh memory costs page faults, and is wasted on readers that keep up.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::{Rc, Weak};

use super::Log;
use super::index::Point;
use super::run::Run;
use crate::record::Offset;
use crate::runtime::{Charge, Meter};

/// The bookkeeping for a cached run or page.
const OVERHEAD_BYTES: usize = 256;

/// A segment, and a position in it.
type PageKey = (u32, u64);

const READS_AFTER_WASTE: u8 = 32;
pub const TAIL_BYTES_AT_FIRST: usize = 128 << 20;

#[derive(Default)]
pub struct LogCache {
    /// By end offset.
    runs: BTreeMap<Offset, Run>,
    pub pages: BTreeMap<PageKey, Rc<[Point]>>,
    /// Offsets from which a cold read is under way.
    pub loading: Vec<Offset>,
    /// Rises when segments are cut or removed, which outdates the reads under way.
    pub generation: u64,
    /// What the last two cold reads brought.
    recent_loads: [Range<Offset>; 2],
    /// Reads to make of no more than is asked, since some surplus was evicted before its use.
    reads_without_ahead: u8,
}

impl LogCache {
    pub fn get(&self, offset: Offset) -> Option<&Run> {
        let (_, run) = self.runs.range(offset + 1..).next()?;
        (run.start <= offset).then_some(run)
    }

    /// Neither cached nor on its way.
    pub fn lacks(&self, offset: Offset) -> bool {
        self.get(offset).is_none() && !self.loading.contains(&offset)
    }

    /// Notes that a reader has had to go to the disk for `offset`.
    pub fn note_miss(&mut self, offset: Offset) {
        let was_evicted = self.recent_loads.iter().any(|it| it.contains(&offset));
        self.reads_without_ahead = match was_evicted {
            true => READS_AFTER_WASTE,
            false => self.reads_without_ahead.saturating_sub(1),
        };
    }

    pub fn note_load(&mut self, runs: &[Run]) {
        if let Some((first, last)) = runs.first().zip(runs.last()) {
            self.recent_loads.rotate_left(1);
            self.recent_loads[1] = first.start..last.end;
        }
    }

    /// Not while more logs are being read than the pool can hold a read for.
    pub fn reading_ahead_pays(&self) -> bool {
        self.reads_without_ahead == 0
    }

    /// Forgets the runs that start below `end`, and spares the tail.
    pub fn invalidate_below(&mut self, end: Offset) {
        while let Some(run) = self.runs.first_entry().filter(|it| it.get().start < end) {
            run.remove();
        }
        self.generation += 1;
    }

    pub fn invalidate(&mut self) {
        self.runs.clear();
        self.pages.clear();
        self.recent_loads = Default::default();
        self.generation += 1;
    }
}

pub struct Pool {
    pub meter: Meter,
    limit_bytes: Cell<usize>,
    buffers: RefCell<VecDeque<Cached>>,
}

struct Cached {
    log: Weak<Log>,
    keys: Keys,
    /// What no buffer's own charge covers.
    _overhead: Charge,
}

enum Keys {
    /// Of the runs that share a buffer.
    Runs(Range<Offset>),
    Page(PageKey),
}

impl Pool {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            meter: Meter::default(),
            limit_bytes: Cell::new(limit_bytes),
            buffers: RefCell::default(),
        }
    }

    /// `runs` are in order, and share one buffer on this pool's meter.
    pub fn insert(&self, log: &Rc<Log>, runs: &[Run]) {
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else {
            return;
        };
        let keyed = runs.iter().map(|run| (run.end, run.clone()));
        log.cache.borrow_mut().runs.extend(keyed);
        self.enlist(
            log,
            Keys::Runs(first.end..last.end + 1),
            runs.len() * OVERHEAD_BYTES,
        );
    }

    pub fn insert_page(&self, log: &Rc<Log>, key: PageKey, points: &Rc<[Point]>) {
        log.cache.borrow_mut().pages.insert(key, points.clone());
        self.enlist(
            log,
            Keys::Page(key),
            size_of_val(&**points) + OVERHEAD_BYTES,
        );
    }

    fn enlist(&self, log: &Rc<Log>, keys: Keys, overhead_bytes: usize) {
        self.buffers.borrow_mut().push_back(Cached {
            log: Rc::downgrade(log),
            keys,
            _overhead: self.meter.charge(overhead_bytes),
        });
        self.make_room(0);
    }

    pub fn grow(&self, bytes: usize, limit_bytes_max: usize) {
        self.limit_bytes
            .update(|limit| (limit + bytes).min(limit_bytes_max));
    }

    /// Whether all has been evicted, and unsent replies still keep `bytes` from fitting.
    pub fn is_held_up(&self, bytes: usize) -> bool {
        self.buffers.borrow().is_empty() && self.meter.bytes() + bytes > self.limit_bytes.get()
    }

    /// Evicts until `bytes` more would fit. False if unsent replies hold too much for that.
    pub fn make_room(&self, bytes: usize) -> bool {
        let limit_bytes = self.limit_bytes.get();
        while self.meter.bytes() + bytes.min(limit_bytes) > limit_bytes {
            let Some(oldest) = self.buffers.borrow_mut().pop_front() else {
                return false;
            };
            let Some(log) = oldest.log.upgrade() else {
                continue;
            };
            let mut cache = log.cache.borrow_mut();
            match oldest.keys {
                Keys::Runs(ends) => cache.runs.extract_if(ends, |_, _| true).for_each(drop),
                Keys::Page(key) => drop(cache.pages.remove(&key)),
            }
        }
        true
    }
}
