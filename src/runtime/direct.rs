//! The real disk: direct I/O in which every write is synced, driven through the shard's ring.

use std::ffi::CString;
use std::future::ready;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use futures::channel::oneshot;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

use super::ring::{Operation, Ring};
use super::syncing::Syncing;
use super::{AlignedBuf, Disk, DiskFile, DiskSpace, Opening, Pending, from_any_shard};

const CURRENT_DIR: Fd = Fd(libc::AT_FDCWD);
/// The best-effort class at its lowest level. The idle class would starve behind a busy journal.
const READ_PRIORITY: u16 = (2 << 13) | 7;

pub struct DirectDisk {
    pub ring: Rc<Ring>,
    pub syncing: Rc<Syncing>,
    /// Files are opened for reading only, and none is created.
    pub is_read_only: bool,
}

impl DirectDisk {
    /// Starts the operation that `build` makes from the addresses of `paths`.
    fn on_paths<const N: usize>(
        &self,
        paths: [&Path; N],
        build: impl FnOnce([*const libc::c_char; N]) -> squeue::Entry,
    ) -> io::Result<Operation<'_, Vec<CString>>> {
        let paths = paths
            .iter()
            .map(|path| CString::new(path.as_os_str().as_bytes()));
        let paths = paths.collect::<Result<Vec<_>, _>>()?;
        let entry = build(std::array::from_fn(|index| paths[index].as_ptr()));
        // SAFETY: the entry refers only to the strings, which are on the heap.
        Ok(unsafe { self.ring.start(entry, paths) })
    }

    async fn open_with(&self, path: &Path, flags: i32) -> io::Result<DirectFile> {
        let open = |[path]: [_; 1]| {
            let open = opcode::OpenAt::new(CURRENT_DIR, path);
            open.flags(flags | libc::O_CLOEXEC).mode(0o640).build()
        };
        // SAFETY: the ring passes this the new descriptor only if nothing else is given it.
        let close = |raw| drop(unsafe { OwnedFd::from_raw_fd(raw) });
        let raw = self.on_paths([path], open)?.if_unclaimed(close).await.0?;
        // SAFETY: the kernel has just opened this descriptor for us.
        let fd = Rc::new(unsafe { OwnedFd::from_raw_fd(raw as i32) });
        Ok(DirectFile {
            ring: self.ring.clone(),
            fd,
            syncing: self.syncing.clone(),
        })
    }

    async fn unlink(&self, path: &Path, flags: i32) -> io::Result<()> {
        let unlink = |[path]: [_; 1]| {
            opcode::UnlinkAt::new(CURRENT_DIR, path)
                .flags(flags)
                .build()
        };
        self.on_paths([path], unlink)?.await.0.map(drop)
    }
}

impl Disk for DirectDisk {
    fn open<'a>(&'a self, path: &'a Path, opening: Opening) -> Pending<'a, Rc<dyn DiskFile>> {
        let access = match (opening, self.is_read_only) {
            (Opening::Existing, true) => libc::O_RDONLY,
            (Opening::Existing, false) => libc::O_RDWR,
            (Opening::Fresh, true) => {
                return Box::pin(ready(Err(ErrorKind::ReadOnlyFilesystem.into())));
            }
            (Opening::Fresh, false) => libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC,
        };
        let flags = access | libc::O_DIRECT;
        Box::pin(async move { Ok(Rc::new(self.open_with(path, flags).await?) as Rc<dyn DiskFile>) })
    }

    fn create_dir<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        let create = |[path]: [_; 1]| opcode::MkDirAt::new(CURRENT_DIR, path).mode(0o750).build();
        Box::pin(async move {
            match self.on_paths([path], create)?.await.0 {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                _ => Ok(()),
            }
        })
    }

    fn sync_dir<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(async move {
            let directory = self
                .open_with(path, libc::O_RDONLY | libc::O_DIRECTORY)
                .await?;
            directory.on_fd(|fd| opcode::Fsync::new(fd).build()).await
        })
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Pending<'a, ()> {
        let rename =
            |[from, to]: [_; 2]| opcode::RenameAt::new(CURRENT_DIR, from, CURRENT_DIR, to).build();
        Box::pin(async move { self.on_paths([from, to], rename)?.await.0.map(drop) })
    }

    fn remove_file<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(self.unlink(path, 0))
    }

    fn remove_dir<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(self.unlink(path, libc::AT_REMOVEDIR))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let name = |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        path.read_dir()?.map(|entry| entry.map(name)).collect()
    }

    fn space(&self, path: &Path) -> io::Result<DiskSpace> {
        let status = rustix::fs::statvfs(path)?;
        Ok(DiskSpace {
            free_bytes: status.f_bavail * status.f_frsize,
            total_bytes: status.f_blocks * status.f_frsize,
        })
    }
}

struct DirectFile {
    ring: Rc<Ring>,
    fd: Rc<OwnedFd>,
    syncing: Rc<Syncing>,
}

impl DirectFile {
    fn raw(&self) -> Fd {
        Fd(self.fd.as_raw_fd())
    }

    async fn write_with(&self, position: u64, bytes: Bytes, flags: i32) -> io::Result<()> {
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        let entry = opcode::Write::new(self.raw(), bytes.as_ptr(), length);
        let entry = entry.offset(position).rw_flags(flags).build();
        // SAFETY: `Bytes` is immutable, and its memory does not move with it.
        let write = unsafe { self.ring.start(entry, (self.fd.clone(), bytes)) };
        // The kernel holds disk requests back until a whole submission is done, and the
        // rest of this turn's is socket work. The disk should be busy meanwhile.
        self.ring.submit();
        match write.await.0? {
            written if written == length as usize => Ok(()),
            written => Err(io::Error::other(format!(
                "wrote {written} of {length} bytes"
            ))),
        }
    }

    /// Runs an operation that refers to no memory.
    async fn on_fd(&self, build: impl FnOnce(Fd) -> squeue::Entry) -> io::Result<()> {
        // SAFETY: the entry refers only to the descriptor.
        unsafe { self.ring.start(build(self.raw()), self.fd.clone()) }
            .await
            .0
            .map(drop)
    }
}

impl DiskFile for DirectFile {
    fn write(&self, position: u64, bytes: Bytes) -> Pending<'_, ()> {
        Box::pin(self.write_with(position, bytes, libc::RWF_DSYNC))
    }

    fn overwrite(&self, position: u64, bytes: Bytes) -> Pending<'_, ()> {
        Box::pin(async move {
            let (_committing, began, length) = (self.syncing.begin(), Instant::now(), bytes.len());
            if self.syncing.is_apart(began) {
                self.write_with(position, bytes, 0).await?;
                return self.sync().await;
            }
            self.write_with(position, bytes, libc::RWF_DSYNC).await?;
            self.syncing.note(length, began, Instant::now());
            Ok(())
        })
    }

    fn read(&self, position: u64, length: usize) -> Pending<'_, AlignedBuf> {
        Box::pin(async move {
            let mut buffer = AlignedBuf::with_capacity(length);
            let length32 = u32::try_from(length).map_err(io::Error::other)?;
            let entry = opcode::Read::new(self.raw(), buffer.reserve(length), length32);
            let entry = entry.offset(position).ioprio(READ_PRIORITY).build();
            // SAFETY: the buffer's blocks are on the heap, and have room for `length` bytes.
            let read = unsafe { self.ring.start(entry, (self.fd.clone(), buffer)) };
            self.ring.submit();
            let (count, (_, mut buffer)) = read.await;
            // SAFETY: the kernel wrote that many bytes.
            unsafe { buffer.assume_filled(count?) };
            Ok(buffer)
        })
    }

    fn allocate(&self, position: u64, length: u64) -> Pending<'_, ()> {
        Box::pin(self.on_fd(move |fd| opcode::Fallocate::new(fd, length).offset(position).build()))
    }

    /// io_uring can truncate only from Linux 6.9, so a thread does it.
    fn truncate(&self, length: u64) -> Pending<'_, ()> {
        Box::pin(async move {
            let (fd, (reply, outcome)) = (self.fd.try_clone()?, oneshot::channel());
            std::thread::Builder::new()
                .spawn(move || reply.send(rustix::fs::ftruncate(fd, length)))?;
            Ok(from_any_shard(outcome).await.map_err(io::Error::other)??)
        })
    }

    fn sync(&self) -> Pending<'_, ()> {
        Box::pin(self.on_fd(|fd| opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build()))
    }

    fn length(&self) -> io::Result<u64> {
        Ok(rustix::fs::fstat(&self.fd)?.st_size as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    fn disk() -> DirectDisk {
        DirectDisk {
            ring: Rc::new(Ring::new().unwrap()),
            syncing: Rc::default(),
            is_read_only: false,
        }
    }

    fn finish<T>(ring: &Ring, operation: impl Future<Output = T>) -> T {
        let mut operation = pin!(operation);
        loop {
            match operation.as_mut().now_or_never() {
                Some(outcome) => return outcome,
                None => ring.turn(true),
            }
        }
    }

    #[test]
    fn a_file_is_closed_if_its_opening_is_dropped_early() {
        let (disk, file) = (disk(), tempfile::NamedTempFile::new().unwrap());
        let path = file.path().canonicalize().unwrap();
        let descriptor_count = || {
            let all = Path::new("/proc/self/fd").read_dir().unwrap().flatten();
            all.filter(|fd| fd.path().read_link().is_ok_and(|target| target == path))
                .count()
        };
        for has_completed in [false, true] {
            let mut opening = Box::pin(disk.open_with(&path, libc::O_RDONLY));
            assert!(opening.as_mut().now_or_never().is_none());
            if has_completed {
                disk.ring.turn(true);
                assert_eq!(descriptor_count(), 2);
                drop(opening);
            } else {
                drop(opening);
                disk.ring.turn(true);
            }
            assert_eq!(descriptor_count(), 1);
        }
    }

    /// The null device takes every write and refuses `fdatasync`, which shows who calls that.
    #[test]
    fn a_commit_that_is_synced_apart_fails_if_its_sync_does() {
        let disk = disk();
        let commit = async || {
            let file = disk.open_with("/dev/null".as_ref(), libc::O_WRONLY).await?;
            file.overwrite(0, Bytes::from_static(b"commit")).await
        };
        finish(&disk.ring, commit()).unwrap();
        let (began, ended) = (Instant::now(), Instant::now() + Duration::from_secs(60));
        (0..3).for_each(|_| disk.syncing.note(1, began, ended));
        let error = finish(&disk.ring, commit()).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EINVAL));
    }
}
