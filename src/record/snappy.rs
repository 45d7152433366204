//! Snappy as Kafka's clients write it: one raw block (librdkafka) or xerial's framing (Java).

use std::io::{self, Cursor, ErrorKind, Read};

/// The magic, then the format's version and the oldest that can read it, both 1.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 * 1024;

/// Snappy's densest element is a copy of 64 bytes that takes 3.
const EXPANSION_MAX: usize = 22;

/// Writes xerial's framing, which every client reads.
pub(super) fn compress(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(XERIAL_HEADER);
    let mut encoder = snap::raw::Encoder::new();
    let mut packed = vec![0; snap::raw::max_compress_len(plain.len().min(XERIAL_BLOCK_BYTES))];
    for block in plain.chunks(XERIAL_BLOCK_BYTES) {
        let length = encoder.compress(block, &mut packed)?;
        out.extend_from_slice(&(length as u32).to_be_bytes());
        out.extend_from_slice(&packed[..length]);
    }
    Ok(())
}

/// Decompresses one block at a time.
pub(super) struct Decoder<'a> {
    packed: &'a [u8],
    is_framed: bool,
    block: Cursor<Vec<u8>>,
    block_bytes_max: usize,
}

impl<'a> Decoder<'a> {
    /// A block over `block_bytes_max` is refused with [`ErrorKind::FileTooLarge`].
    pub fn new(packed: &'a [u8], block_bytes_max: usize) -> Self {
        let blocks = packed
            .get(XERIAL_HEADER.len()..)
            .filter(|_| packed.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]));
        Self {
            packed: blocks.unwrap_or(packed),
            is_framed: blocks.is_some(),
            block: Cursor::default(),
            block_bytes_max,
        }
    }

    fn next_packed_block(&mut self) -> io::Result<&'a [u8]> {
        let mut length = self.packed.len();
        if self.is_framed {
            let mut prefix = [0; 4];
            self.packed.read_exact(&mut prefix)?;
            length = u32::from_be_bytes(prefix) as usize;
        }
        let block = self.packed.split_off(..length);
        block.ok_or_else(|| ErrorKind::UnexpectedEof.into())
    }

    fn decompress_block(&mut self) -> io::Result<()> {
        let packed = self.next_packed_block()?;
        // The length is only the sender's claim, so it is judged before any memory is spent on it.
        let length = snap::raw::decompress_len(packed)?;
        if length > packed.len().saturating_mul(EXPANSION_MAX) {
            return Err(io::Error::other("a block claims more than it can hold"));
        }
        if length > self.block_bytes_max {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.block.set_position(0);
        self.block.get_mut().resize(length, 0);
        snap::raw::Decoder::new().decompress(packed, self.block.get_mut())?;
        Ok(())
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.block.position() == self.block.get_ref().len() as u64 && !self.packed.is_empty()
        {
            self.decompress_block()?;
        }
        self.block.read(out)
    }
}
