//! The bytes of one commit.

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Mark, Sequence};
use crate::runtime::{AlignedBuf, BLOCK_BYTES};
use crate::storage::GroupId;
use crate::storage::listing::head_and_items;
use crate::storage::state::Change;

/// A checksum of the rest, the file's tag, the sequence number and the length.
const HEADER_BYTES: usize = 28;

/// The logs that a commit changed, and the version that each change brought one to.
pub type Touched = Vec<(GroupId, u64)>;

/// Seeds a file's checksums, and starts its commits. Recycled files hold old valid commits, and
/// records could hold forged ones: neither has the tag of this lap.
pub fn file_tag(secret: u64, file: u64) -> u64 {
    xxh3_64([secret, file].map(u64::to_le_bytes).as_flattened())
}

pub struct CommitBuilder {
    buffer: AlignedBuf,
    touched: Touched,
    vouches: bool,
}

impl CommitBuilder {
    /// Starts the commit after one that changed `previous`.
    pub fn new(previous: &Touched, expected_bytes: usize) -> Self {
        let mut buffer = AlignedBuf::with_capacity(2 * expected_bytes.min(1 << 20));
        buffer.extend_with_zeros(HEADER_BYTES);
        postcard::to_io(previous, &mut buffer).expect("writing to memory");
        Self {
            buffer,
            touched: Vec::with_capacity(previous.len()),
            vouches: !previous.is_empty(),
        }
    }

    pub fn push(&mut self, group: GroupId, version: u64, change: &Change) {
        postcard::to_io(&(group, version, change), &mut self.buffer).expect("writing to memory");
        self.touched.push((group, version));
    }

    pub fn touched(&self) -> &Touched {
        &self.touched
    }

    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    pub fn is_empty(&self) -> bool {
        self.touched.is_empty()
    }

    /// It holds no change, and neither did the commit before.
    pub fn is_needless(&self) -> bool {
        self.is_empty() && !self.vouches
    }

    pub fn padded_len(&self) -> usize {
        self.len().next_multiple_of(BLOCK_BYTES)
    }

    pub fn finish(mut self, secret: u64, at: Mark) -> Bytes {
        let (tag, length) = (file_tag(secret, at.file), self.len());
        let mut fields = &mut self.buffer[8..HEADER_BYTES];
        fields.put_u64_le(tag);
        fields.put_u64_le(at.next.0);
        fields.put_u32_le(u32::try_from(length).expect("a commit under 4 GiB"));
        let checksum = xxh3_64_with_seed(&self.buffer[8..], tag ^ at.position);
        self.buffer[..8].copy_from_slice(&checksum.to_le_bytes());
        self.buffer.pad_to_block();
        self.buffer.freeze()
    }
}

pub struct Commit {
    pub sequence: Sequence,
    pub padded_bytes: u64,
    /// What the commit before this one changed.
    pub previous: Touched,
    pub records: Vec<(GroupId, u64, Change)>,
}

impl Commit {
    /// Whether a commit, whole or not, starts at `position` in `file`.
    pub fn has_tag(tag: u64, file: &[u8], position: u64) -> bool {
        let after_checksum = file.get(position as usize + 8..);
        after_checksum.is_some_and(|bytes| bytes.starts_with(&tag.to_le_bytes()))
    }

    /// The whole commit at `position` in `file`, if there is one. An error means that it is as
    /// it was written and yet makes no sense, which must not pass for a torn write.
    pub fn decode(tag: u64, file: &[u8], position: u64) -> Option<postcard::Result<Self>> {
        let bytes = file.get(position as usize..)?;
        let mut header = bytes.get(..HEADER_BYTES)?;
        let (checksum, found_tag) = (header.get_u64_le(), header.get_u64_le());
        let (sequence, length) = (Sequence(header.get_u64_le()), header.get_u32_le() as usize);
        if found_tag != tag || xxh3_64_with_seed(bytes.get(8..length)?, tag ^ position) != checksum
        {
            return None;
        }
        let body = head_and_items(bytes.get(HEADER_BYTES..length)?);
        Some(body.map(|(previous, records)| Self {
            sequence,
            padded_bytes: length.next_multiple_of(BLOCK_BYTES) as u64,
            previous,
            records,
        }))
    }
}
