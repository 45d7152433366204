//! A buffered TCP connection that both protocols frame their messages on.
//!
//! Everything queued goes out in one vectored write. Large payloads are sent from, and handed over
//! in, the buffers that they are already in.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use smallvec::SmallVec;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

use super::{Error, Result, Security};
use crate::security::Stream;
use crate::sys::WakeMark;

/// Below this size, copying a payload is cheaper than giving the kernel another slice.
pub const COPY_BYTES_MAX: usize = 2048;
/// The usual `IOV_MAX`.
const SLICES_MAX: usize = 1024;
/// A larger length means that the peer is not speaking our protocol.
const FRAME_BYTES_MAX: usize = 512 << 20;
const READ_BYTES_MIN: usize = 4096;
const READ_AHEAD_BYTES_MAX: usize = 64 << 10;
/// Half of what Linux lets a sender have unacknowledged by default, so it need not stop.
const WAKE_MARK_BYTES_MAX: usize = 2 << 20;

pub struct Socket {
    address: String,
    stream: Stream,
    /// Bytes to send, which go before those in `tail`.
    queued: VecDeque<Bytes>,
    tail: BytesMut,
    inbox: BytesMut,
    /// The room to offer a read. It grows while reads fill it.
    read_bytes: usize,
    wake_mark: WakeMark,
}

impl Socket {
    pub async fn connect(address: &str, security: &Security) -> Result<Self> {
        let failed = |cause| Error::connection(address, cause);
        let tcp = TcpStream::connect(address).await.map_err(failed)?;
        tcp.set_nodelay(true).map_err(failed)?;
        let stream = match &security.tls {
            None => Stream::Plain(tcp),
            Some(tls) => {
                Stream::connect_tls(tcp, address, tls.config.clone(), READ_AHEAD_BYTES_MAX)
                    .await
                    .map_err(|cause| failed_handshake(address, &cause))?
            }
        };
        Ok(Self {
            address: address.to_owned(),
            stream,
            queued: VecDeque::new(),
            tail: BytesMut::new(),
            inbox: BytesMut::new(),
            read_bytes: READ_BYTES_MIN,
            wake_mark: WakeMark::default(),
        })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether a connection that is owed no reply has been closed from the other side.
    pub fn is_stale(&self) -> bool {
        let probe = self.stream.tcp().try_read(&mut [0]);
        !probe.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// The end of the outgoing bytes, to encode into.
    pub fn tail(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    pub fn push(&mut self, payload: &Bytes) {
        if payload.len() <= COPY_BYTES_MAX {
            self.tail.extend_from_slice(payload);
        } else {
            if !self.tail.is_empty() {
                self.queued.push_back(self.tail.split().freeze());
            }
            self.queued.push_back(payload.clone());
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        while !(self.queued.is_empty() && self.tail.is_empty()) {
            let stream = Pin::new(&mut self.stream);
            let written = if self.queued.is_empty() {
                stream.poll_write(cx, &self.tail)
            } else {
                let parts = self.queued.iter().map(Bytes::as_ref);
                let parts = parts.chain([self.tail.as_ref()]).take(SLICES_MAX);
                let slices: SmallVec<[_; 32]> = parts.map(IoSlice::new).collect();
                stream.poll_write_vectored(cx, &slices)
            };
            let mut written = ready!(written).map_err(|e| Error::connection(&self.address, e))?;
            while let Some(part) = self.queued.pop_front_if(|part| part.len() <= written) {
                written -= part.len();
            }
            match self.queued.front_mut() {
                Some(part) => part.advance(written),
                None => self.tail.advance(written),
            }
        }
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        flushed.map_err(|cause| Error::connection(&self.address, cause))
    }

    /// Sends what is queued, and waits for a whole frame, which it gives with its length.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes>> {
        self.poll_bytes(cx, |length| 4 + u32::from_be_bytes(*length) as usize)
    }

    /// Sends what is queued, and waits until a frame has begun. It reads little of it.
    #[cfg(feature = "cli")]
    pub fn poll_frame_size(&mut self, cx: &mut Context<'_>) -> Poll<Result<usize>> {
        let _ = self.poll_flush(cx)?;
        loop {
            match self.inbox.first_chunk() {
                Some(length) => return Poll::Ready(Ok(u32::from_be_bytes(*length) as usize)),
                None => ready!(self.poll_read(cx, 1))?,
            }
        }
    }

    /// Lets go of the room that large frames needed, instead of keeping it for the next.
    #[cfg(feature = "cli")]
    pub fn shed_buffers(&mut self) {
        self.inbox = BytesMut::from(&self.inbox[..]);
        if self.tail.is_empty() {
            self.tail = BytesMut::new();
        }
    }

    /// Sends what is queued, and waits for `N` bytes.
    pub fn poll_exactly<const N: usize>(&mut self, cx: &mut Context<'_>) -> Poll<Result<[u8; N]>> {
        let bytes = ready!(self.poll_bytes::<N>(cx, |_| N))?;
        Poll::Ready(Ok(std::array::from_fn(|index| bytes[index])))
    }

    /// `frame_bytes` gives the full size from the first `N` bytes.
    fn poll_bytes<const N: usize>(
        &mut self,
        cx: &mut Context<'_>,
        frame_bytes: impl Fn(&[u8; N]) -> usize,
    ) -> Poll<Result<Bytes>> {
        // Reading goes on while a write is blocked: the peer may be waiting for just that.
        let _ = self.poll_flush(cx)?;
        loop {
            let size = self.inbox.first_chunk().map_or(N, &frame_bytes);
            if size <= self.inbox.len() {
                return Poll::Ready(Ok(self.inbox.split_to(size).freeze()));
            }
            if size > FRAME_BYTES_MAX {
                let problem = "is not a broker, or expects TLS: its reply makes no sense";
                return Poll::Ready(Err(Error::incompatible(&self.address, problem)));
            }
            ready!(self.poll_read(cx, size - self.inbox.len()))?;
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, missing_bytes: usize) -> Poll<Result<()>> {
        // A read that leaves room tells tokio that the socket is drained, which saves a syscall.
        // Past a large frame we read little, since what follows it will be copied to a new buffer.
        if self.inbox.capacity() - self.inbox.len() <= missing_bytes.max(self.read_bytes / 4) {
            let room = self.read_bytes.max(missing_bytes + READ_BYTES_MIN);
            self.inbox.reserve(room);
        }
        // A TLS session may hold some of the missing bytes already.
        if let Stream::Plain(tcp) = &self.stream {
            let mark = WakeMark::expecting(missing_bytes.min(WAKE_MARK_BYTES_MAX));
            mark.replace(std::mem::replace(&mut self.wake_mark, mark), tcp);
        }
        let read = ready!(pin!(self.stream.read_buf(&mut self.inbox)).poll(cx));
        if self.inbox.len() == self.inbox.capacity() {
            self.read_bytes = (self.read_bytes * 2).min(READ_AHEAD_BYTES_MAX);
        }
        Poll::Ready(match read {
            Ok(0) => Err(Error::connection(&self.address, "it closed the connection")),
            Ok(_) => Ok(()),
            Err(cause) => Err(Error::connection(&self.address, cause)),
        })
    }
}

/// A bad certificate stays bad, so it is not tried again.
fn failed_handshake(address: &str, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::InvalidData => Error::incompatible(
            address,
            format_args!(
                "failed the TLS handshake ({cause}): check the ca-file, and the names in its certificate"
            ),
        ),
        _ => Error::connection(address, format_args!("it may not use TLS ({cause})")),
    }
}
