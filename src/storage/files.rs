//! Segment files, of which only the recently used are open.

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::error::{Attempt, Result, StorageError};
use super::{DataDir, GroupId};
use crate::runtime::{Disk, DiskFile, Opening};

pub struct SegmentFile {
    pub path: PathBuf,
    pub file: Rc<dyn DiskFile>,
    /// Writes below this length cannot find the disk full.
    pub allocated_bytes: Cell<u64>,
    last_use: Cell<u64>,
}

impl SegmentFile {
    /// Frees whatever lies beyond `length`.
    pub async fn cut_to(&self, length: u64) -> Result<()> {
        if self.allocated_bytes.replace(length) > length {
            self.file
                .truncate(length)
                .await
                .trying_to("shrink", &self.path)?;
        }
        Ok(())
    }
}

pub struct Files {
    disk: Rc<dyn Disk>,
    dir: DataDir,
    limit: usize,
    open: RefCell<FxHashMap<(GroupId, u32), Rc<SegmentFile>>>,
    /// Counts uses, as a clock.
    uses: Cell<u64>,
    uses_at_last_sweep: Cell<u64>,
}

impl Files {
    pub fn new(disk: Rc<dyn Disk>, dir: DataDir, limit: usize) -> Self {
        Self {
            disk,
            dir,
            limit,
            open: RefCell::default(),
            uses: Cell::new(0),
            uses_at_last_sweep: Cell::new(0),
        }
    }

    /// Opens a segment that the log refers to.
    pub async fn get(&self, group: GroupId, segment: u32) -> Result<Rc<SegmentFile>> {
        if let Some(file) = self.open.borrow().get(&(group, segment)) {
            file.last_use.set(self.tick());
            return Ok(file.clone());
        }
        self.open(group, segment, Opening::Existing)
            .await
            .map_err(|error| match error.io_kind() {
                Some(ErrorKind::NotFound) => StorageError::damaged(
                    &self.dir.segment(group, segment),
                    0,
                    "the file is missing",
                ),
                _ => error,
            })
    }

    /// Creates a segment. Its name is durable once `sync_name` has returned.
    pub async fn create(&self, group: GroupId, segment: u32) -> Result<Rc<SegmentFile>> {
        let log = self.dir.log(group);
        self.disk.create_dir(&log).await.trying_to("create", &log)?;
        self.open(group, segment, Opening::Fresh).await
    }

    pub async fn sync_name(&self, group: GroupId) -> Result<()> {
        for directory in [self.dir.log(group), self.dir.logs()] {
            self.disk
                .sync_dir(&directory)
                .await
                .trying_to("sync", &directory)?;
        }
        Ok(())
    }

    pub fn close(&self, group: GroupId, segment: u32) {
        self.open.borrow_mut().remove(&(group, segment));
    }

    /// Closes the files that have not been used since the last call.
    pub fn close_idle(&self) {
        let horizon = self.uses_at_last_sweep.replace(self.uses.get());
        self.open
            .borrow_mut()
            .retain(|_, file| file.last_use.get() > horizon);
    }

    async fn open(
        &self,
        group: GroupId,
        segment: u32,
        opening: Opening,
    ) -> Result<Rc<SegmentFile>> {
        let path = self.dir.segment(group, segment);
        let file = self
            .disk
            .open(&path, opening)
            .await
            .trying_to("open", &path)?;
        let allocated_bytes = Cell::new(file.length().trying_to("examine", &path)?);
        let file = Rc::new(SegmentFile {
            path,
            file,
            allocated_bytes,
            last_use: Cell::new(self.tick()),
        });
        let mut open = self.open.borrow_mut();
        if open.len() >= self.limit {
            // Closing half at a time keeps the search cheap.
            let mut uses: Vec<_> = open.values().map(|file| file.last_use.get()).collect();
            let median = *uses.select_nth_unstable(open.len() / 2).1;
            open.retain(|_, file| file.last_use.get() > median);
        }
        open.insert((group, segment), file.clone());
        Ok(file)
    }

    fn tick(&self) -> u64 {
        self.uses.update(|uses| uses + 1);
        self.uses.get()
    }
}
