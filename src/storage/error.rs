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

    /// A shortage of space or descriptors, which may pass.
    pub(super) fn is_shortage(&self) -> bool {
        let no_descriptors =
            |error: &io::Error| matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
        self.is_disk_full() || matches!(self, Self::Io { source, .. } if no_descriptors(source))
    }
}

pub(super) type Result<T> = std::result::Result<T, StorageError>;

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
