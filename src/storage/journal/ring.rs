//! The journal's files: the one in use, a spare prepared in the background, and freed ones.
//!
//! Overwriting blocks that have been written before needs no metadata update, which nearly
//! halves the time of a durable write. So a new file is filled with zeros, and old ones are
//! recycled under a new number.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::Mark;
use crate::runtime::{AlignedBuf, BLOCK_BYTES, Condition, Disk, DiskFile, Env, Opening};
use crate::storage::error::{Attempt, Result};
use crate::storage::space::despite_shortage;

/// The first file is small, so that a first start does not wait. Each new one is twice the size.
const FIRST_FILE_BYTES: u64 = 256 << 10;
/// Small enough not to hold up a commit.
const ZEROS_BYTES: u64 = 256 << 10;

pub struct JournalFile {
    pub number: u64,
    pub path: PathBuf,
    pub file: Rc<dyn DiskFile>,
    pub length: Cell<u64>,
}

impl JournalFile {
    pub fn path(dir: &Path, number: u64) -> PathBuf {
        dir.join(format!("{number:08}.journal"))
    }

    /// The numbers of the journal files in `dir`.
    pub fn list(disk: &dyn Disk, dir: &Path) -> Result<BTreeSet<u64>> {
        let names = disk.list(dir).trying_to("list", dir)?;
        Ok(names
            .iter()
            .filter_map(|name| name.strip_suffix(".journal")?.parse().ok())
            .collect())
    }

    pub async fn open(disk: &dyn Disk, dir: &Path, number: u64) -> Result<Self> {
        let path = Self::path(dir, number);
        let file = disk
            .open(&path, Opening::Existing)
            .await
            .trying_to("open", &path)?;
        let length = Cell::new(file.length().trying_to("examine", &path)?);
        Ok(Self {
            number,
            path,
            file,
            length,
        })
    }

    pub async fn read(disk: &dyn Disk, dir: &Path, number: u64) -> Result<AlignedBuf> {
        let Self {
            path, file, length, ..
        } = Self::open(disk, dir, number).await?;
        // A killed process may have left a commit that can be read but is not yet durable.
        file.sync().await.trying_to("sync", &path)?;
        let length = length.get().next_multiple_of(BLOCK_BYTES as u64) as usize;
        file.read(0, length).await.trying_to("read", &path)
    }
}

pub struct FileRing {
    env: Env,
    dir: PathBuf,
    file_bytes: u64,
    current: RefCell<Rc<JournalFile>>,
    spare: RefCell<Option<Result<JournalFile>>>,
    /// Every file on disk that may be recycled, now or later.
    numbers: RefCell<BTreeSet<u64>>,
    /// The last checkpoint needs no file below this.
    needed_from: Cell<u64>,
    changed: Condition,
}

impl FileRing {
    /// Writes the first file of a new journal.
    pub async fn create(disk: &dyn Disk, dir: &Path, file_bytes: u64) -> Result<()> {
        fill_with_zeros(
            disk,
            &JournalFile::path(dir, 0),
            file_bytes.min(FIRST_FILE_BYTES),
        )
        .await
    }

    pub fn new(
        env: &Env,
        dir: PathBuf,
        file_bytes: u64,
        current: JournalFile,
        numbers: BTreeSet<u64>,
        needed_from: u64,
    ) -> Rc<Self> {
        Rc::new(Self {
            env: env.clone(),
            dir,
            file_bytes,
            current: RefCell::new(Rc::new(current)),
            spare: RefCell::default(),
            numbers: RefCell::new(numbers),
            needed_from: Cell::new(needed_from),
            changed: Condition::default(),
        })
    }

    /// The file for a commit of `length` bytes. Moves `end` to the next file if need be.
    pub async fn make_room(&self, end: &mut Mark, length: u64) -> Result<Rc<JournalFile>> {
        if end.position > 0 && end.position + length > self.current.borrow().length.get() {
            let spare = self.changed.until_some(|| self.spare.take()).await?;
            (end.file, end.position) = (spare.number, 0);
            self.current.replace(Rc::new(spare));
            self.changed.notify();
        }
        let current = self.current.borrow().clone();
        if length > current.length.get() {
            let grow = async || {
                current
                    .file
                    .allocate(0, length)
                    .await
                    .trying_to("allocate", &current.path)
            };
            despite_shortage(&self.env.clock, grow).await?;
            current.length.set(length);
        }
        Ok(current)
    }

    pub fn has_spare(&self) -> bool {
        self.spare.borrow().is_some()
    }

    pub fn release_before(&self, number: u64) {
        self.needed_from.set(number);
    }

    pub async fn keep_spare(self: Rc<Self>) {
        loop {
            let number = self.current.borrow().number + 1;
            let spare = despite_shortage(&self.env.clock, || self.prepare(number)).await;
            self.spare.replace(Some(spare));
            self.changed.notify();
            self.changed
                .until(|| self.current.borrow().number == number)
                .await;
        }
    }

    async fn prepare(&self, number: u64) -> Result<JournalFile> {
        let (disk, path) = (&*self.env.disk, JournalFile::path(&self.dir, number));
        if !self.numbers.borrow().contains(&number) {
            let source = match self.take_free_file().await? {
                Some(free) => free,
                None => {
                    let (draft, length) = (
                        self.dir.join("journal.new"),
                        2 * self.current.borrow().length.get(),
                    );
                    fill_with_zeros(
                        disk,
                        &draft,
                        length.clamp(BLOCK_BYTES as u64, self.file_bytes),
                    )
                    .await?;
                    draft
                }
            };
            disk.rename(&source, &path)
                .await
                .trying_to("rename", &source)?;
            self.numbers.borrow_mut().insert(number);
        }
        disk.sync_dir(&self.dir)
            .await
            .trying_to("sync", &self.dir)?;
        JournalFile::open(disk, &self.dir, number).await
    }

    /// A freed file of a useful size. Those from the journal's youth are removed.
    async fn take_free_file(&self) -> Result<Option<PathBuf>> {
        let disk = &*self.env.disk;
        loop {
            let oldest = self.numbers.borrow().first().copied();
            let Some(number) = oldest.filter(|number| *number < self.needed_from.get()) else {
                return Ok(None);
            };
            let JournalFile { path, length, .. } =
                JournalFile::open(disk, &self.dir, number).await?;
            self.numbers.borrow_mut().remove(&number);
            if length.get() >= self.file_bytes {
                return Ok(Some(path));
            }
            disk.remove_file(&path).await.trying_to("remove", &path)?;
        }
    }
}

async fn fill_with_zeros(disk: &dyn Disk, path: &Path, length: u64) -> Result<()> {
    let file = disk
        .open(path, Opening::Fresh)
        .await
        .trying_to("create", path)?;
    file.allocate(0, length).await.trying_to("allocate", path)?;
    let mut zeros = AlignedBuf::with_capacity(0);
    zeros.extend_with_zeros(ZEROS_BYTES.min(length) as usize);
    let zeros = zeros.freeze();
    for position in (0..length).step_by(zeros.len()) {
        let piece = zeros.slice(..zeros.len().min((length - position) as usize));
        file.write(position, piece).await.trying_to("write", path)?;
    }
    Ok(())
}
