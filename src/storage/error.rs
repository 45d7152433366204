//! How storage fails.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {}: {source}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        source: Arc<io::Error>,
    },
    /// Bytes that were once durable are wrong or gone.
    #[error("{} is damaged at byte {position}: {what}", path.display())]
    Damaged {
        path: PathBuf,
        position: u64,
        what: &'static str,
    },
    /// The log is offline or deleted, for the reason given.
    #[error("{0}")]
    Closed(Arc<str>),
    /// The data directory cannot be used as asked.
    #[error("{0}")]
    Unusable(String),
}

impl StorageError {
    pub(super) fn damaged(path: &Path, position: u64, what: &'static str) -> Self {
        let path = path.to_owned();
        Self::Damaged {
            path,
            position,
            what,
        }
    }

    /// For bytes that are as they were written: the fault is the writer's, and not the disk's.
    pub(super) fn senseless(path: &Path, position: u64) -> Self {
        Self::damaged(
            path,
            position,
            "its checksum is right, but its contents cannot be read",
        )
    }

    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { source, .. } => Some(source.kind()),
            _ => None,
        }
    }

    pub(super) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self.io_kind(), Some(StorageFull | QuotaExceeded))
    }

    /// How Linux reports a block that the device or the file system cannot give back.
    pub(super) fn is_bad_block(&self) -> bool {
        matches!(
            self.os_error(),
            Some(libc::EIO | libc::ENODATA | libc::EILSEQ)
        )
    }

    /// A shortage of space or descriptors, which may pass.
    pub(super) fn is_shortage(&self) -> bool {
        self.is_disk_full() || matches!(self.os_error(), Some(libc::EMFILE | libc::ENFILE))
    }

    fn os_error(&self) -> Option<i32> {
        match self {
            Self::Io { source, .. } => source.raw_os_error(),
            _ => None,
        }
    }
}

pub(super) type Result<T, E = StorageError> = std::result::Result<T, E>;

pub(super) trait Attempt<T> {
    /// Names the action and the file in an I/O error.
    fn trying_to(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Attempt<T> for io::Result<T> {
    fn trying_to(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| StorageError::Io {
            action,
            path: path.to_owned(),
            source: Arc::new(source),
        })
    }
}
