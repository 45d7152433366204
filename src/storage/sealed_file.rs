//! Small files that are checksummed, replaced atomically, and kept in two copies.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::error::{Attempt, Result, StorageError};
use crate::runtime::{AlignedBuf, BLOCK_BYTES, Disk, Opening};

const MAGIC: &[u8; 4] = b"LEAT";
/// The version of everything in the data directory. Each has only added to the one before.
const FORMAT_VERSION: u32 = 2;
/// A checksum of the rest, the magic, the version and the length of the body.
const HEADER_BYTES: usize = 24;

/// Starts a file. Append its body, then pass it to `write`.
pub fn begin() -> AlignedBuf {
    let mut buffer = AlignedBuf::with_capacity(BLOCK_BYTES);
    buffer.extend_with_zeros(HEADER_BYTES);
    buffer
}

/// Replaces first one copy and then the other, so one is always whole.
pub async fn write(disk: &dyn Disk, stem: &Path, contents: &Bytes) -> Result<()> {
    let (draft, directory) = (
        stem.with_extension("new"),
        stem.parent().expect("a file has a parent"),
    );
    for copy in copies(stem) {
        let file = disk
            .open(&draft, Opening::Fresh)
            .await
            .trying_to("create", &draft)?;
        file.allocate(0, contents.len() as u64)
            .await
            .trying_to("allocate", &draft)?;
        file.write(0, contents.clone())
            .await
            .trying_to("write", &draft)?;
        disk.rename(&draft, &copy)
            .await
            .trying_to("replace", &copy)?;
        disk.sync_dir(directory)
            .await
            .trying_to("sync", directory)?;
    }
    Ok(())
}

pub fn seal(mut buffer: AlignedBuf) -> Bytes {
    let body_bytes = buffer.len() - HEADER_BYTES;
    let mut fields = &mut buffer[8..HEADER_BYTES];
    fields.put_slice(MAGIC);
    fields.put_u32_le(FORMAT_VERSION);
    fields.put_u64_le(body_bytes as u64);
    let checksum = xxh3_64(&buffer[8..]);
    buffer[..8].copy_from_slice(&checksum.to_le_bytes());
    buffer.pad_to_block();
    buffer.freeze()
}

/// The body of the newest whole copy, or `None` if there is no copy at all.
/// If the copies differ it rewrites them, so that the next damage finds two again. So it does if
/// they are of an older version, whose release must not meet what this one is about to write.
pub async fn read(disk: &dyn Disk, stem: &Path) -> Result<Option<Bytes>> {
    let [newer, older] = copies(stem);
    let (newer, older) = (read_copy(disk, &newer).await, read_copy(disk, &older).await);
    let missing = |error: &StorageError| error.io_kind() == Some(ErrorKind::NotFound);
    let contents = match (newer, older) {
        (Ok(newer), Ok(older)) if newer == older && version(&newer) == FORMAT_VERSION => {
            return Ok(Some(body(&newer)));
        }
        (Ok(newer), _) => newer,
        (Err(newer), Err(older)) if missing(&newer) && missing(&older) => return Ok(None),
        (Err(error @ StorageError::Unusable(_)), _) | (Err(error), Err(_)) => return Err(error),
        (Err(error), Ok(older)) => {
            tracing::warn!("{error}; using the other copy");
            older
        }
    };
    let is_read_only =
        |error: &StorageError| error.io_kind() == Some(ErrorKind::ReadOnlyFilesystem);
    let mut current = begin();
    current.extend_from_slice(&body(&contents));
    match write(disk, stem, &seal(current)).await {
        Err(error) if !error.is_disk_full() && !is_read_only(&error) => Err(error),
        _ => Ok(Some(body(&contents))),
    }
}

/// Like [`read`], for a file whose body is one value.
pub async fn read_value<T: DeserializeOwned>(disk: &dyn Disk, stem: &Path) -> Result<Option<T>> {
    let decode = |body: Bytes| postcard::from_bytes(&body);
    let value = read(disk, stem).await?.map(decode).transpose();
    value.map_err(|_| StorageError::senseless(stem, 0))
}

pub async fn faults(disk: &dyn Disk, stem: &Path) -> Vec<StorageError> {
    let mut faults = Vec::new();
    for copy in copies(stem) {
        faults.extend(read_copy(disk, &copy).await.err());
    }
    faults
}

fn copies(stem: &Path) -> [PathBuf; 2] {
    ["a", "b"].map(|copy| stem.with_extension(copy))
}

fn version(contents: &Bytes) -> u32 {
    (&contents[12..]).get_u32_le()
}

fn body(contents: &Bytes) -> Bytes {
    let body_bytes = (&contents[16..]).get_u64_le() as usize;
    contents.slice(HEADER_BYTES..HEADER_BYTES + body_bytes)
}

async fn read_copy(disk: &dyn Disk, path: &Path) -> Result<Bytes> {
    let file = disk
        .open(path, Opening::Existing)
        .await
        .trying_to("open", path)?;
    let length = file
        .length()
        .trying_to("examine", path)?
        .next_multiple_of(BLOCK_BYTES as u64);
    let contents = file
        .read(0, length as usize)
        .await
        .trying_to("read", path)?
        .freeze();
    match checked_version(&contents) {
        Some(..=FORMAT_VERSION) => Ok(contents),
        Some(version) => Err(StorageError::Unusable(format!(
            "{} has format version {version}, and this release reads up to {FORMAT_VERSION}: run a newer leat",
            path.display()
        ))),
        None => Err(StorageError::damaged(path, 0, "its checksum is wrong")),
    }
}

fn checked_version(contents: &[u8]) -> Option<u32> {
    let mut header = contents.get(..HEADER_BYTES)?;
    let (checksum, magic) = (header.get_u64_le(), header.get_u32_le().to_le_bytes());
    let (version, body_bytes) = (header.get_u32_le(), header.get_u64_le() as usize);
    let checked = contents.get(8..HEADER_BYTES.checked_add(body_bytes)?)?;
    (&magic == MAGIC && xxh3_64(checked) == checksum).then_some(version)
}
