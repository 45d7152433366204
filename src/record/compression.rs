//! Kafka's four codecs, with limits on what a hostile stream can make a reader spend.

use std::cell::Cell;
use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::str::FromStr;

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{CCtx, DCtx, ResetDirective};

use super::{invalid, snappy};
use crate::error::{ErrorCode, Refusal};

/// The most that one batch's records may take once decompressed.
pub const INFLATED_BYTES_MAX: usize = 256 << 20;

/// A zstd decoder holds as much of its output as the frame's window asks for. 32 MiB admits levels
/// up to 20 on a stream of unknown size, and every level when the encoder knew the size.
const ZSTD_WINDOW_LOG_MAX: u32 = 25;

/// A thread keeps its zstd decoder for the next batch unless a wide window made it larger than this.
const ZSTD_KEPT_BYTES_MAX: usize = 4 << 20;

const LZ4_FRAME_MAGIC: [u8; 4] = 0x184D_2204_u32.to_le_bytes();

thread_local! {
    // Setting up a zstd context costs more than a small batch does.
    static ZSTD_ENCODER: Cell<Option<CCtx<'static>>> = const { Cell::new(None) };
    static ZSTD_DECODER: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

/// How a batch's records are compressed. The discriminants are the codes in the batch header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    /// Every codec, in order of its code.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The name in Kafka's `compression.type`.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    /// Appends the compressed form of `plain` to `out`, at the codec's default level.
    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) {
        let outcome = match self {
            Self::None => out.write_all(plain),
            Self::Gzip => compress_gzip(plain, out),
            Self::Snappy => snappy::compress(plain, out),
            Self::Lz4 => compress_lz4(plain, out),
            Self::Zstd => compress_zstd(plain, out),
        };
        outcome.expect("compressing from memory to memory cannot fail");
    }

    /// Lets `consume` read what `packed` decompresses to, and deducts that from `bytes_left`.
    pub(super) fn inflate<T>(
        self,
        packed: &[u8],
        bytes_left: &mut usize,
        consume: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> Result<T, Refusal> {
        let bytes_max = INFLATED_BYTES_MAX.min(*bytes_left);
        let metered = |decoder: &mut dyn Read| {
            let mut limited = decoder.take(bytes_max as u64 + 1);
            let outcome = consume(&mut limited);
            let inflated_bytes = bytes_max + 1 - limited.limit() as usize;
            *bytes_left = bytes_left.saturating_sub(inflated_bytes);
            if inflated_bytes > bytes_max {
                return Err(ErrorKind::FileTooLarge.into());
            }
            outcome
        };
        let outcome = match self {
            Self::None => metered(&mut { packed }),
            Self::Gzip => metered(&mut flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Snappy => metered(&mut snappy::Decoder::new(packed, bytes_max)),
            Self::Lz4 => Lz4Frame::new(packed).and_then(|mut frame| metered(&mut frame)),
            Self::Zstd => with_zstd_decoder(packed, metered),
        };
        outcome.map_err(|error| match error.kind() {
            ErrorKind::FileTooLarge => Refusal::new(
                ErrorCode::MessageTooLarge,
                format!("the batch decompresses to over {bytes_max} bytes; send smaller batches"),
            ),
            _ => invalid(format!("the batch cannot be read as {self}: {error}")),
        })
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Compression {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|codec| codec.name() == name);
        found.ok_or_else(|| {
            format!("no codec is named {name:?}; use none, gzip, snappy, lz4 or zstd")
        })
    }
}

fn compress_gzip(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    encoder.write_all(plain)?;
    encoder.try_finish()
}

fn compress_lz4(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    // The blocks are independent by default, which is the only kind that Java's client reads.
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, out);
    encoder.write_all(plain)?;
    Ok(encoder.try_finish()?)
}

fn compress_zstd(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut context = ZSTD_ENCODER.take().unwrap_or_else(CCtx::create);
    out.reserve(zstd::zstd_safe::compress_bound(plain.len()));
    let end = out.len() as u64;
    let mut tail = io::Cursor::new(out);
    tail.set_position(end);
    let outcome = context.compress(&mut tail, plain, zstd::DEFAULT_COMPRESSION_LEVEL);
    ZSTD_ENCODER.set(Some(context));
    outcome.map(drop).map_err(zstd_error)
}

fn with_zstd_decoder<T>(
    packed: &[u8],
    consume: impl FnOnce(&mut dyn Read) -> io::Result<T>,
) -> io::Result<T> {
    let mut context = ZSTD_DECODER.take().unwrap_or_else(DCtx::create);
    // The last batch may have been abandoned halfway.
    context
        .reset(ResetDirective::SessionOnly)
        .map_err(zstd_error)?;
    let outcome = {
        let mut decoder = zstd::Decoder::with_context(packed, &mut context);
        decoder.window_log_max(ZSTD_WINDOW_LOG_MAX)?;
        consume(&mut decoder).map_err(explain_wide_window)
    };
    if context.sizeof() <= ZSTD_KEPT_BYTES_MAX {
        ZSTD_DECODER.set(Some(context));
    }
    outcome
}

/// The crate keeps only the library's text of an error, which names neither limit nor cure.
#[cold]
fn explain_wide_window(error: io::Error) -> io::Error {
    if !error.to_string().contains("too much memory") {
        return error;
    }
    let limit_mib = 1 << (ZSTD_WINDOW_LOG_MAX - 20);
    io::Error::other(format!(
        "its window is over {limit_mib} MiB; compress at a lower level"
    ))
}

fn zstd_error(code: zstd::zstd_safe::ErrorCode) -> io::Error {
    io::Error::other(zstd::zstd_safe::get_error_name(code))
}

/// Exactly one whole LZ4 frame. On its own, `FrameDecoder` also takes the legacy format, a frame
/// cut off between blocks and further frames, none of which Java's consumer could read back.
struct Lz4Frame<'a> {
    decoder: FrameDecoder<Unending<'a>>,
    has_ended: bool,
}

impl<'a> Lz4Frame<'a> {
    fn new(packed: &'a [u8]) -> io::Result<Self> {
        if !packed.starts_with(&LZ4_FRAME_MAGIC) {
            return Err(io::Error::other("it does not start with a frame"));
        }
        let decoder = FrameDecoder::new(Unending(packed));
        Ok(Self {
            decoder,
            has_ended: false,
        })
    }
}

impl Read for Lz4Frame<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.has_ended || out.is_empty() {
            return Ok(0);
        }
        let length = self.decoder.read(out)?;
        self.has_ended = length == 0;
        if self.has_ended && !self.decoder.get_ref().0.is_empty() {
            return Err(io::Error::other("bytes follow the frame"));
        }
        Ok(length)
    }
}

/// Bytes whose end a reader must not run into.
struct Unending<'a>(&'a [u8]);

impl Read for Unending<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() && !out.is_empty() {
            return Err(io::Error::other("the frame is cut short"));
        }
        self.0.read(out)
    }
}
