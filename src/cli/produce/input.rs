//! Reads the input of `leat produce` on a thread of its own, in chunks that hold whole records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;

const READ_BYTES: usize = 256 << 10;
const UNREADABLE: &str = "cannot read the input";

/// Input that never reaches a delimiter is refused at this size, rather than filling memory.
pub const RECORD_BYTES_MAX: usize = 64 << 20;

/// Where one record ends and the next begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Text as editors save it: a byte order mark, the line ending and blank lines make no difference.
    Lines,
    /// Exact bytes, up to each delimiter.
    Delimited(u8),
    /// Exact bytes, all in one record.
    Whole,
}

impl Framing {
    /// The two bytes that can end a record, which may be the same.
    fn delimiters(self) -> Option<[u8; 2]> {
        match self {
            Self::Lines => Some(*b"\n\r"),
            Self::Delimited(delimiter) => Some([delimiter; 2]),
            Self::Whole => None,
        }
    }

    /// The position of the last delimiter. A final CR does not count, since its LF may follow.
    fn last_end(self, bytes: &[u8]) -> Option<usize> {
        let [one, other] = self.delimiters()?;
        memchr::memrchr2(one, other, self.without_cr(bytes))
    }

    fn without_cr(self, bytes: &[u8]) -> &[u8] {
        match bytes {
            [line @ .., b'\r'] if self == Self::Lines => line,
            _ => bytes,
        }
    }

    /// Each record in `chunk`, with `None` for each blank line so that lines can be counted.
    pub fn split(self, chunk: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
        let is_text = self == Self::Lines;
        let ends = self.delimiters().into_iter();
        let ends = ends.flat_map(|[one, other]| memchr::memchr2_iter(one, other, chunk));
        let ends = ends.filter(move |&end| !(is_text && chunk[end..].starts_with(b"\r\n")));
        let is_terminated = (self.delimiters().zip(chunk.last()))
            .is_some_and(|(delimiters, last)| delimiters.contains(last));
        let mut start = 0;
        ends.chain((!is_terminated).then_some(chunk.len()))
            .map(move |end| {
                let record = self.without_cr(&chunk[start..end]);
                start = end + 1;
                (!is_text || !record.trim_ascii_start().is_empty()).then_some(record)
            })
    }
}

/// Starts reading `path`, or else standard input. A chunk is passed on as soon as it is read.
pub fn chunks(path: Option<&Path>, framing: Framing) -> Result<mpsc::Receiver<Result<Bytes>>> {
    let source: Box<dyn Read + Send> = match path {
        Some(path) => Box::new(File::open(path).with_context(|| format!("cannot open {path:?}"))?),
        None => Box::new(io::stdin()),
    };
    let (sender, receiver) = mpsc::channel(4);
    thread::spawn(move || {
        let pass_on = |chunk| sender.blocking_send(Ok(chunk)).is_ok();
        let read =
            decoded(source, framing).and_then(|source| read_chunks(source, framing, pass_on));
        if let Err(error) = read {
            // A closed channel means that the command has already failed for another reason.
            let _ = sender.blocking_send(Err(error));
        }
    });
    Ok(receiver)
}

/// The decoder waits for three bytes, which would hold back a shorter first line. So it gets
/// only text whose first byte could begin a byte order mark.
fn decoded(source: Box<dyn Read + Send>, framing: Framing) -> Result<Box<dyn Read>> {
    let mut source = BufReader::new(source);
    let first = source.fill_buf().context(UNREADABLE)?.first();
    Ok(match (framing, first) {
        // A terminal reports its end only once.
        (_, None) => Box::new(io::empty()),
        (Framing::Lines, Some(0xef | 0xfe | 0xff)) => {
            let mut decoding = DecodeReaderBytesBuilder::new();
            Box::new(decoding.utf8_passthru(true).strip_bom(true).build(source))
        }
        _ => Box::new(source),
    })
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
            Err(error) => return Err(error).context(UNREADABLE),
        };
        pending.extend_from_slice(fresh);
        if let Some(last_end) = framing.last_end(fresh) {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What `text` splits into if the first read stops at `cut`.
    fn pieces(text: &str, cut: usize, framing: Framing) -> Vec<Option<String>> {
        let (front, back) = text.as_bytes().split_at(cut.min(text.len()));
        let mut pieces = Vec::new();
        let own = |piece: &[u8]| String::from_utf8_lossy(piece).into_owned();
        let collect = |chunk: Bytes| {
            pieces.extend(framing.split(&chunk).map(|piece| piece.map(own)));
            true
        };
        read_chunks(front.chain(back), framing, collect).unwrap();
        pieces
    }

    proptest! {
        #[test]
        fn records_do_not_depend_on_where_a_read_stops(text in "[a \r\n]{0,12}", cut in 0..12usize) {
            let plain = text.replace("\r\n", "\n").replace('\r', "\n");
            let lines = plain.lines().map(|line| line.contains('a').then(|| line.to_owned()));
            prop_assert_eq!(pieces(&text, cut, Framing::Lines), Vec::from_iter(lines));

            let exact = text.split_terminator('\n').map(|piece| Some(piece.to_owned()));
            prop_assert_eq!(pieces(&text, cut, Framing::Delimited(b'\n')), Vec::from_iter(exact));
            prop_assert_eq!(pieces(&text, cut, Framing::Whole), [Some(text)]);
        }
    }
}
