//! Claiming the data directory, and checking that its file system will do.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, StatxFlags, fstatfs, statx};

use super::ServeError;
use crate::runtime::BLOCK_BYTES;

/// A killed broker's lock lasts until the kernel has finished its writes.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// Creates the directory if need be, and returns the file whose lock keeps other brokers out.
pub fn claim(dir: &Path) -> Result<File, ServeError> {
    let shown = dir.display();
    let unusable = |error: io::Error| {
        ServeError::new(format!(
            "cannot use {shown} ({error}): give a --data-dir that this user may write"
        ))
    };
    let no_direct_io = || {
        ServeError::new(format!(
            "{shown} is on a file system without direct I/O: give a --data-dir on ext4 or XFS"
        ))
    };
    create_durably(dir).map_err(unusable)?;
    let mut options = File::options();
    options
        .write(true)
        .create(true)
        .custom_flags(libc::O_DIRECT);
    let lock = options
        .open(dir.join("lock"))
        .map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => no_direct_io(),
            _ => unusable(error),
        })?;
    if !does_direct_io(&lock).map_err(unusable)? {
        return Err(no_direct_io());
    }
    match take_lock(&lock).map_err(unusable)? {
        true => Ok(lock),
        false => Err(ServeError::new(format!(
            "{shown} is in use by another broker: stop it, or give another --data-dir"
        ))),
    }
}

/// False if another process keeps it.
pub fn take_lock(lock: &File) -> io::Result<bool> {
    let started = Instant::now();
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if started.elapsed() >= LOCK_PATIENCE => {
                return Ok(false);
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

fn create_durably(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing: Vec<_> = dir
        .ancestors()
        .take_while(|ancestor| !ancestor.exists())
        .collect();
    fs::create_dir_all(&dir)?;
    // It will hold every record, and the users' keys.
    if !missing.is_empty() {
        fs::set_permissions(&dir, Permissions::from_mode(0o700))?;
    }
    missing
        .iter()
        .filter_map(|made| made.parent())
        .try_for_each(|parent| File::open(parent)?.sync_all())
}

/// tmpfs accepts `O_DIRECT` and ignores it. Others say what alignment they need, or zero for none.
pub fn does_direct_io(file: &File) -> io::Result<bool> {
    let status = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)?;
    let reported = StatxFlags::from_bits_retain(status.stx_mask).contains(StatxFlags::DIOALIGN);
    let aligns = (1..=BLOCK_BYTES as u32).contains(&status.stx_dio_offset_align);
    Ok(fstatfs(file)?.f_type != libc::TMPFS_MAGIC && (aligns || !reported))
}
