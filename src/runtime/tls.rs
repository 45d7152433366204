//! TLS records over a socket in the shard's ring, once another thread has done the handshake.
//!
//! One receive takes in many records, and one send carries many, cut from the slices of a reply
//! without regard to where each ends.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};

use bytes::{Buf, Bytes};
use rustls::Connection;
use smallvec::SmallVec;

use super::Socket;

/// The largest record, with room for its header and tag.
const RECORD_BYTES: usize = 17 << 10;
/// The most in one receive or send. Seven records stay in the core's cache, and under the 128 KiB
/// up to which the allocator reuses blocks cheaply.
const BURST_BYTES: usize = 112 << 10;
/// What an idle session may hold: a record each as received, as gathered and as decrypted, and keys.
pub const TLS_SESSION_BYTES: usize = 3 * RECORD_BYTES + (5 << 10);

/// It may move between shards, with whatever it has received.
pub struct Tls {
    session: RefCell<Box<Connection>>,
    received: RefCell<io::Cursor<Vec<u8>>>,
    /// Stays set if a send is abandoned, perhaps in the middle of a record.
    is_sending: Cell<bool>,
}

impl Tls {
    pub fn new(mut session: Box<Connection>) -> Box<Self> {
        session.set_buffer_limit(None);
        Box::new(Self {
            session: RefCell::new(session),
            received: RefCell::default(),
            is_sending: Cell::new(false),
        })
    }

    pub(super) async fn receive(
        &self,
        socket: &Socket,
        mut buffer: Vec<u8>,
        limit: usize,
    ) -> io::Result<Vec<u8>> {
        while self.decrypt(&mut buffer, limit)? == 0 {
            // Beyond one record, it is no larger than the memory that the caller has reserved.
            let room = limit.clamp(RECORD_BYTES, BURST_BYTES);
            let mut records = self.received.take().into_inner();
            records.clear();
            if records.capacity() != room {
                records = Vec::with_capacity(room);
            }
            let records = socket.receive_raw(records, room).await?;
            self.received.replace(io::Cursor::new(records));
        }
        Ok(buffer)
    }

    /// Appends up to `limit` bytes, and says how many. Fewer mean that all received is used up.
    fn decrypt(&self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<usize> {
        let (mut session, mut received) = (self.session.borrow_mut(), self.received.borrow_mut());
        let mut count = 0;
        while count < limit {
            let mut reader = session.reader();
            match reader.fill_buf() {
                Ok([]) if count == 0 => return Err(ErrorKind::UnexpectedEof.into()),
                Ok([]) => break,
                Ok(text) => {
                    let length = text.len().min(limit - count);
                    buffer.extend_from_slice(&text[..length]);
                    reader.consume(length);
                    count += length;
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if !received.has_remaining() => break,
                Err(_) => {
                    session.read_tls(&mut *received)?;
                    let damaged = |cause| io::Error::new(ErrorKind::InvalidData, cause);
                    session.process_new_packets().map_err(damaged)?;
                }
            }
        }
        Ok(count)
    }

    /// Once this is cancelled, nothing more can be sent.
    pub(super) async fn send(&self, socket: &Socket, slices: &[Bytes]) -> io::Result<usize> {
        if self.is_sending.replace(true) {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let count = self.encrypt(slices)?;
        let mut records = [Bytes::from(self.take_records(count)?)];
        while !records[0].is_empty() {
            let sent_bytes = socket.send_raw(&records).await?;
            records[0].advance(sent_bytes);
        }
        self.is_sending.set(false);
        Ok(count)
    }

    fn encrypt(&self, slices: &[Bytes]) -> io::Result<usize> {
        let mut bytes_left = BURST_BYTES;
        let burst = slices.iter().map_while(|slice| {
            let length = slice.len().min(bytes_left);
            (bytes_left > 0).then(|| {
                bytes_left -= length;
                IoSlice::new(&slice[..length])
            })
        });
        let burst: SmallVec<[_; 32]> = burst.collect();
        self.session.borrow_mut().writer().write_vectored(&burst)
    }

    fn take_records(&self, text_bytes: usize) -> io::Result<Vec<u8>> {
        // A record adds under 32 bytes to its 16 KiB.
        let mut records = Vec::with_capacity(text_bytes + text_bytes / 512 + 32);
        let mut session = self.session.borrow_mut();
        while session.wants_write() {
            session.write_tls(&mut records)?;
        }
        Ok(records)
    }

    /// The record that tells the other side that nothing was cut off, if nothing is.
    pub(super) fn farewell(&self) -> Option<Vec<u8>> {
        if self.is_sending.replace(true) {
            return None;
        }
        self.session.borrow_mut().send_close_notify();
        self.take_records(0).ok()
    }
}
