//! Reads the input of `leat produce` on a thread of its own, in chunks that hold whole records.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;

const READ_BYTES: usize = 256 << 10;

/// Input that never reaches a delimiter is refused at this size, rather than filling memory.
pub const RECORD_BYTES_MAX: usize = 64 << 20;

/// Where one record ends and the next begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Text as editors save it: a byte order mark, CRLF and empty lines make no difference.
    Lines,
    /// Exact bytes, up to each delimiter.
    Delimited(u8),
    /// Exact bytes, all in one record.
    Whole,
}

impl Framing {
    fn delimiter(self) -> Option<u8> {
        match self {
            Self::Lines => Some(b'\n'),
            Self::Delimited(delimiter) => Some(delimiter),
            Self::Whole => None,
        }
    }

    /// Each record in `chunk`, with `None` for each empty line so that lines can be counted.
    pub fn split(self, chunk: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
        let delimiters = self.delimiter().into_iter();
        let is_terminated = self.delimiter().is_some_and(|end| chunk.ends_with(&[end]));
        let ends = delimiters.flat_map(|delimiter| memchr::memchr_iter(delimiter, chunk));
        let mut start = 0;
        ends.chain((!is_terminated).then_some(chunk.len()))
            .map(move |end| {
                let record = &chunk[start..end];
                start = end + 1;
                if self != Self::Lines {
                    return Some(record);
                }
                Some(record.strip_suffix(b"\r").unwrap_or(record)).filter(|line| !line.is_empty())
            })
    }
}

/// Starts reading `path`, or else standard input. A chunk is passed on as soon as it is read.
pub fn chunks(path: Option<&Path>, framing: Framing) -> Result<mpsc::Receiver<Result<Bytes>>> {
    let mut source: Box<dyn Read + Send> = match path {
        Some(path) => Box::new(File::open(path).with_context(|| format!("cannot open {path:?}"))?),
        None => Box::new(io::stdin()),
    };
    if framing == Framing::Lines {
        let mut decoding = DecodeReaderBytesBuilder::new();
        source = Box::new(decoding.utf8_passthru(true).strip_bom(true).build(source));
    }
    let (sender, receiver) = mpsc::channel(4);
    thread::spawn(move || {
        let pass_on = |chunk| sender.blocking_send(Ok(chunk)).is_ok();
        if let Err(error) = read_chunks(source, framing, pass_on) {
            // A closed channel means that the command has already failed for another reason.
            let _ = sender.blocking_send(Err(error));
        }
    });
    Ok(receiver)
}

fn read_chunks(
    mut source: impl Read,
    framing: Framing,
    mut pass_on: impl FnMut(Bytes) -> bool,
) -> Result<()> {
    let mut block = vec![0; READ_BYTES];
    let mut pending = BytesMut::new();
    loop {
        let fresh = match source.read(&mut block) {
            Ok(0) => break,
            Ok(length) => &block[..length],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error).context("cannot read the input"),
        };
        pending.extend_from_slice(fresh);
        let last_end = framing
            .delimiter()
            .and_then(|end| memchr::memrchr(end, fresh));
        if let Some(last_end) = last_end {
            let whole_bytes = pending.len() - fresh.len() + last_end + 1;
            if !pass_on(pending.split_to(whole_bytes).freeze()) {
                return Ok(());
            }
        } else if pending.len() > RECORD_BYTES_MAX {
            let limit_mib = RECORD_BYTES_MAX >> 20;
            bail!("a record runs on for over {limit_mib} MiB; split it, or check --delimiter");
        }
    }
    if !pending.is_empty() || framing == Framing::Whole {
        pass_on(pending.freeze());
    }
    Ok(())
}
