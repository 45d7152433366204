//! What storage needs of a file system, and what it may assume of one.

use std::io;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use futures::future::LocalBoxFuture;

use super::AlignedBuf;

/// A disk operation. If it is dropped unfinished, it may or may not take effect.
pub type Pending<'a, T> = LocalBoxFuture<'a, io::Result<T>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    Existing,
    /// Creates the file, or empties it.
    Fresh,
}

#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// Changes to a directory survive a power cut only once `sync_dir` has returned.
pub trait Disk {
    fn open<'a>(&'a self, path: &'a Path, opening: Opening) -> Pending<'a, Rc<dyn DiskFile>>;
    /// Succeeds if the directory exists.
    fn create_dir<'a>(&'a self, path: &'a Path) -> Pending<'a, ()>;
    fn sync_dir<'a>(&'a self, path: &'a Path) -> Pending<'a, ()>;
    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Pending<'a, ()>;
    fn remove_file<'a>(&'a self, path: &'a Path) -> Pending<'a, ()>;
    fn remove_dir<'a>(&'a self, path: &'a Path) -> Pending<'a, ()>;
    /// The names in a directory. This blocks the shard, so keep it off the data path.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    fn space(&self, path: &Path) -> io::Result<DiskSpace>;
}

/// Positions, lengths and buffer addresses are multiples of [`super::BLOCK_BYTES`].
pub trait DiskFile {
    /// The bytes are durable on success. On failure the range holds anything.
    fn write(&self, position: u64, bytes: Bytes) -> Pending<'_, ()>;
    /// Like `write`, for blocks that have been written before, when every microsecond is waited for.
    fn overwrite(&self, position: u64, bytes: Bytes) -> Pending<'_, ()> {
        self.write(position, bytes)
    }
    /// Short at the end of the file. Reads give way to writes.
    fn read(&self, position: u64, length: usize) -> Pending<'_, AlignedBuf>;
    /// Reserves space, so that writing the range cannot find the disk full.
    fn allocate(&self, position: u64, length: u64) -> Pending<'_, ()>;
    fn truncate(&self, length: u64) -> Pending<'_, ()>;
    /// Makes durable whatever an earlier process left half-written.
    fn sync(&self) -> Pending<'_, ()>;
    fn length(&self) -> io::Result<u64>;
}
