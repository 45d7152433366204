//! Block-aligned memory, as direct I/O requires.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::{io, ptr, slice};

use bytes::Bytes;

use super::{Charge, Meter};

/// The unit of all disk I/O: positions, lengths and addresses are multiples of it.
pub const BLOCK_BYTES: usize = 4096;

#[repr(C, align(4096))]
struct Block([u8; BLOCK_BYTES]);

/// A growable byte buffer that starts on a block boundary.
pub struct AlignedBuf {
    blocks: Box<[MaybeUninit<Block>]>,
    /// The first `len` bytes of `blocks` are initialised.
    len: usize,
}

impl AlignedBuf {
    pub fn with_capacity(bytes: usize) -> Self {
        let blocks = Box::new_uninit_slice(bytes.div_ceil(BLOCK_BYTES));
        Self { blocks, len: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.blocks.len() * BLOCK_BYTES
    }

    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        let tail = self.reserve(bytes.len());
        // SAFETY: `reserve` made room, and `&mut self` rules out an overlap.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), tail, bytes.len()) };
        self.len += bytes.len();
    }

    pub fn extend_with_zeros(&mut self, count: usize) {
        let tail = self.reserve(count);
        // SAFETY: `reserve` made room.
        unsafe { tail.write_bytes(0, count) };
        self.len += count;
    }

    pub fn pad_to_block(&mut self) {
        self.extend_with_zeros(self.len.next_multiple_of(BLOCK_BYTES) - self.len);
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }

    /// Freezes the buffer, and counts it on `meter` until its last slice is dropped.
    pub fn freeze_on(self, meter: &Meter) -> Bytes {
        let _charge = meter.charge(self.capacity());
        Bytes::from_owner(Metered {
            buffer: self,
            _charge,
        })
    }

    /// Makes room for `extra` more bytes, and returns where they go.
    pub(super) fn reserve(&mut self, extra: usize) -> *mut u8 {
        if extra > self.capacity() - self.len {
            let mut larger = Self::with_capacity((self.len + extra).max(2 * self.capacity()));
            larger.extend_from_slice(self);
            *self = larger;
        }
        self.blocks.as_mut_ptr().cast::<u8>().wrapping_add(self.len)
    }

    /// # Safety
    /// `count` bytes must have been written at the pointer that `reserve` last returned.
    pub(super) unsafe fn assume_filled(&mut self, count: usize) {
        self.len += count;
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes are initialised.
        unsafe { slice::from_raw_parts(self.blocks.as_ptr().cast(), self.len) }
    }
}

impl DerefMut for AlignedBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the first `len` bytes are initialised, and borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.blocks.as_mut_ptr().cast(), self.len) }
    }
}

impl AsRef<[u8]> for AlignedBuf {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl io::Write for AlignedBuf {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Metered {
    buffer: AlignedBuf,
    _charge: Charge,
}

impl AsRef<[u8]> for Metered {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}
