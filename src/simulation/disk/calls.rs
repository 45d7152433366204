//! The calls that the broker makes. Each takes a random time, so concurrent ones are reordered.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::tree::{Inode, SharedDirectory, SharedFile};
use super::{Kind, Omission, SimulatedDisk};
use crate::runtime::{AlignedBuf, BLOCK_BYTES, Disk, DiskFile, DiskSpace, Opening, Pending};

const STEP_TIME: Duration = Duration::from_micros(200);
const TOTAL_BYTES: u64 = 1 << 30;

impl SimulatedDisk {
    /// Runs `effect` some time after the call and some time before its return.
    /// A call that fails with EIO may have had its effect.
    async fn call<T>(
        &self,
        name: &str,
        path: &Path,
        effect: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        self.step().await?;
        self.world.trace(format_args!("{name} {path:?}"));
        let event = format!("{name} {:?}", Kind::of(path));
        self.world.reached.note(&event);
        let outcome = effect();
        self.step().await?;
        outcome
    }

    async fn step(&self) -> io::Result<()> {
        self.steps.update(|steps| steps + 1);
        self.stepped.notify();
        self.world.pause(STEP_TIME).await;
        let odds = self.error_odds.get();
        if odds.is_some_and(|odds| self.world.one_in(odds)) {
            self.errors.update(|errors| errors + 1);
            self.world.reach("a call failed with EIO");
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        Ok(())
    }

    fn need_space(&self) -> io::Result<()> {
        if self.is_full.get() {
            self.world.reach("a call failed with ENOSPC");
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        Ok(())
    }

    fn omits(&self, sync: Omission) -> bool {
        self.omission.get() == Some(sync)
    }

    /// The directory that holds `path`, and its name there.
    fn parent(&self, path: &Path) -> io::Result<(SharedDirectory, String)> {
        let directory = self.root.find(path.parent().unwrap())?.directory()?;
        let name = path.file_name().unwrap().to_string_lossy();
        Ok((directory, name.into()))
    }

    fn set_name(&self, path: &Path, inode: Option<Inode>) -> io::Result<()> {
        let (directory, name) = self.parent(path)?;
        directory.borrow_mut().change(vec![(name, inode)]);
        Ok(())
    }

    fn create_unless_present(&self, path: &Path, inode: Inode) -> io::Result<()> {
        if self.root.find(path).is_err() {
            self.need_space()?;
            self.set_name(path, Some(inode))?;
            if Kind::of(path) == Kind::Segment && self.list(path.parent().unwrap())?.len() > 1 {
                self.world.reach("a log rolled");
            }
        }
        Ok(())
    }
}

impl Disk for SimulatedDisk {
    fn open<'a>(&'a self, path: &'a Path, opening: Opening) -> Pending<'a, Rc<dyn DiskFile>> {
        Box::pin(self.call("open", path, move || {
            if opening == Opening::Fresh {
                self.create_unless_present(path, Inode::File(Rc::default()))?;
            }
            let open = OpenFile {
                disk: self.this.upgrade().unwrap(),
                path: path.into(),
                file: self.root.find(path)?.file()?,
            };
            if opening == Opening::Fresh {
                open.cut(0);
            }
            Ok(Rc::new(open) as Rc<dyn DiskFile>)
        }))
    }

    fn create_dir<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(self.call("create", path, || {
            self.create_unless_present(path, Inode::Directory(Rc::default()))
        }))
    }

    fn sync_dir<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(self.call("sync", path, || {
            let covers = |name: &str| !self.omits(Omission::Name(Kind::of(&path.join(name))));
            self.root.find(path)?.directory()?.borrow_mut().sync(covers);
            Ok(())
        }))
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Pending<'a, ()> {
        assert_eq!(from.parent(), to.parent(), "a move is not simulated");
        Box::pin(self.call("rename", from, || {
            let ((directory, old), (_, new)) = (self.parent(from)?, self.parent(to)?);
            if old.ends_with(".journal") {
                self.world.reach("a journal file was recycled");
            } else if old.ends_with(".segment") {
                self.world.reach("a segment file was reused");
            }
            let change = vec![(new, Some(self.root.find(from)?)), (old, None)];
            directory.borrow_mut().change(change);
            Ok(())
        }))
    }

    fn remove_file<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(self.call("remove", path, || {
            self.destroy(path, &self.root.find(path)?.file()?, 0..usize::MAX);
            self.set_name(path, None)
        }))
    }

    fn remove_dir<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(self.call("remove", path, || match self.list(path)?[..] {
            [] => self.set_name(path, None),
            _ => Err(ErrorKind::DirectoryNotEmpty.into()),
        }))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let directory = self.root.find(path)?.directory()?;
        Ok(directory.borrow().visible.keys().cloned().collect())
    }

    fn space(&self, _: &Path) -> io::Result<DiskSpace> {
        Ok(DiskSpace {
            free_bytes: if self.is_full.get() { 0 } else { TOTAL_BYTES },
            total_bytes: TOTAL_BYTES,
        })
    }
}

struct OpenFile {
    disk: Rc<SimulatedDisk>,
    path: PathBuf,
    file: SharedFile,
}

impl OpenFile {
    fn cut(&self, length: usize) {
        self.disk
            .destroy(&self.path, &self.file, length..usize::MAX);
        self.file.borrow_mut().truncate(length);
    }

    fn grow(&self, length: usize) -> io::Result<()> {
        if length > self.file.borrow().bytes.len() {
            self.disk.need_space()?;
            self.file.borrow_mut().extend_to(length);
        }
        Ok(())
    }
}

impl DiskFile for OpenFile {
    fn write(&self, position: u64, bytes: Bytes) -> Pending<'_, ()> {
        let (disk, start) = (&self.disk, position as usize);
        assert_aligned([start, bytes.len(), bytes.as_ptr().addr()]);
        let range = start..start + bytes.len();
        Box::pin(async move {
            let write = disk.call("write", &self.path, || {
                self.grow(range.end)?;
                disk.destroy(&self.path, &self.file, range.clone());
                self.file.borrow_mut().write(start, &bytes);
                Ok(())
            });
            write.await?;
            if !disk.omits(Omission::Write(Kind::of(&self.path))) {
                self.file.borrow_mut().sync(range);
            }
            Ok(())
        })
    }

    fn read(&self, position: u64, length: usize) -> Pending<'_, AlignedBuf> {
        assert_aligned([position as usize, length]);
        Box::pin(self.disk.call("read", &self.path, move || {
            let (file, mut buffer) = (self.file.borrow(), AlignedBuf::with_capacity(length));
            let rest = file.bytes.get(position as usize..).unwrap_or_default();
            buffer.extend_from_slice(&rest[..rest.len().min(length)]);
            Ok(buffer)
        }))
    }

    fn allocate(&self, position: u64, length: u64) -> Pending<'_, ()> {
        assert_aligned([position as usize, length as usize]);
        let grow = move || self.grow((position + length) as usize);
        Box::pin(self.disk.call("allocate", &self.path, grow))
    }

    fn truncate(&self, length: u64) -> Pending<'_, ()> {
        assert_aligned([length as usize]);
        Box::pin(self.disk.call("truncate", &self.path, move || {
            self.cut(length as usize);
            Ok(())
        }))
    }

    fn sync(&self) -> Pending<'_, ()> {
        Box::pin(self.disk.call("sync", &self.path, || {
            if !self.disk.omits(Omission::Recovery) {
                self.file.borrow_mut().sync(0..usize::MAX);
            }
            Ok(())
        }))
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.file.borrow().bytes.len() as u64)
    }
}

fn assert_aligned<const N: usize>(values: [usize; N]) {
    assert!(
        values.iter().all(|value| value % BLOCK_BYTES == 0),
        "direct I/O needs whole blocks: {values:?}"
    );
}
