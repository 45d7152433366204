//! A TCP connection whose receives and sends ride in the shard's ring.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use bytes::{Buf, Bytes};
use io_uring::opcode;
use io_uring::types::Fd;
use rustix::net::{SendFlags, Shutdown, send, shutdown};

use super::Tls;
use super::ring::Ring;
use super::syncing::Syncing;
use crate::sys::WakeMark;

/// Below this, pinning pages and waiting for their release costs more than a copy.
const ZERO_COPY_BYTES_MIN: usize = 64 << 10;
/// Pinned pages count against the memlock limit, which is often 8 MiB for the whole process.
const ZERO_COPY_BYTES_MAX: usize = 1 << 20;
/// The shard does the copying, and its other work waits meanwhile.
const COPIED_BYTES_MAX: usize = 1 << 20;
const COPIED_BYTES_MAX_WHILE_COMMITTING: usize = 256 << 10;
/// A higher mark saves no more CPU.
const WAKE_MARK_BYTES_MAX: usize = 128 << 10;
const SLICES_MAX: usize = libc::UIO_MAXIOV as usize;

// From linux/io_uring.h.
const RECVSEND_POLL_FIRST: u16 = 1 << 0;
const SEND_ZC_REPORT_USAGE: u16 = 1 << 3;
const NOTIF_USAGE_ZC_COPIED: i32 = 1 << 31;

/// When large replies use io_uring's zero-copy send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ZeroCopy {
    /// Until the kernel reports that it copied anyway, as it does on loopback.
    #[default]
    Auto,
    Always,
    Never,
}

pub struct Socket {
    ring: Rc<Ring>,
    syncing: Rc<Syncing>,
    fd: Rc<OwnedFd>,
    zero_copy: Rc<Cell<ZeroCopy>>,
    /// The last receive emptied the kernel's buffer, so the next should wait before it tries.
    drained: Cell<bool>,
    wake_mark: Cell<WakeMark>,
    is_shut: Cell<bool>,
    tls: Option<Box<Tls>>,
}

impl Socket {
    pub(super) fn new(
        ring: Rc<Ring>,
        syncing: Rc<Syncing>,
        fd: OwnedFd,
        zero_copy: ZeroCopy,
    ) -> Self {
        Self {
            ring,
            syncing,
            fd: Rc::new(fd),
            zero_copy: Rc::new(Cell::new(zero_copy)),
            drained: Cell::new(false),
            wake_mark: Cell::default(),
            is_shut: Cell::new(false),
            tls: None,
        }
    }

    /// With a session, receives and sends are of the bytes inside it.
    pub fn with_tls(self, tls: Option<Box<Tls>>) -> Self {
        // The kernel would keep megabytes of a slow reader's records, which no budget counts.
        if tls.is_some() {
            self.zero_copy.set(ZeroCopy::Never);
        }
        Self { tls, ..self }
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Appends up to `limit` bytes to `buffer`. The end of the stream is an error.
    pub async fn receive(&self, buffer: Vec<u8>, limit: usize) -> io::Result<Vec<u8>> {
        match &self.tls {
            None => self.receive_raw(buffer, limit).await,
            Some(tls) => tls.receive(self, buffer, limit).await,
        }
    }

    /// Like [`Self::receive`], for the `missing_bytes` of a frame, which it waits for in large steps.
    pub async fn receive_part(&self, frame: Vec<u8>, missing_bytes: usize) -> io::Result<Vec<u8>> {
        // A TLS session may hold some of them already.
        if self.tls.is_none() {
            self.expect(missing_bytes.min(WAKE_MARK_BYTES_MAX));
        }
        let length = frame.len() + missing_bytes;
        let frame = self.receive(frame, missing_bytes).await?;
        if frame.len() == length {
            self.expect_nothing();
        }
        Ok(frame)
    }

    /// Lets a pending [`Self::receive_part`] end with whatever has come.
    pub fn expect_nothing(&self) {
        self.expect(0);
    }

    fn expect(&self, bytes: usize) {
        let mark = WakeMark::expecting(bytes);
        mark.replace(self.wake_mark.replace(mark), &self.fd);
    }

    /// Sends some leading bytes of `slices`, and says how many.
    pub async fn send(&self, slices: &[Bytes]) -> io::Result<usize> {
        match &self.tls {
            None => self.send_raw(slices).await,
            Some(tls) => tls.send(self, slices).await,
        }
    }

    pub(super) async fn receive_raw(
        &self,
        mut buffer: Vec<u8>,
        limit: usize,
    ) -> io::Result<Vec<u8>> {
        let room = &mut buffer.spare_capacity_mut()[..limit];
        let entry = opcode::Recv::new(self.raw(), room.as_mut_ptr().cast(), limit as u32);
        let entry = entry.ioprio(if self.drained.get() {
            RECVSEND_POLL_FIRST
        } else {
            0
        });
        // SAFETY: the vector's spare capacity is on the heap, and holds `limit` bytes.
        let (count, (_, mut buffer)) =
            unsafe { self.ring.start(entry.build(), (self.fd.clone(), buffer)) }.await;
        let count = count?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.drained.set(count < limit);
        // SAFETY: the kernel wrote that many bytes after the initialised ones.
        unsafe { buffer.set_len(buffer.len() + count) };
        Ok(buffer)
    }

    /// The bytes go from where they lie.
    pub(super) async fn send_raw(&self, slices: &[Bytes]) -> io::Result<usize> {
        if self.zero_copy.get() != ZeroCopy::Never
            && slices
                .iter()
                .take(SLICES_MAX)
                .map(Bytes::len)
                .sum::<usize>()
                >= ZERO_COPY_BYTES_MIN
        {
            let sent = self.send_zero_copy(slices).await;
            match sent.as_ref().err().and_then(io::Error::raw_os_error) {
                // No more pages may be pinned just now.
                Some(libc::ENOMEM | libc::ENOBUFS) => {}
                // This kernel cannot report whether it copied.
                Some(libc::EINVAL | libc::EOPNOTSUPP) => self.zero_copy.set(ZeroCopy::Never),
                _ => return sent,
            }
        }
        let bytes_max = match self.syncing.is_under_way() {
            true => COPIED_BYTES_MAX_WHILE_COMMITTING,
            false => COPIED_BYTES_MAX,
        };
        if let [only] = slices {
            let length = only.len().min(bytes_max) as u32;
            let entry = opcode::Send::new(self.raw(), only.as_ptr(), length);
            let entry = entry.flags(libc::MSG_NOSIGNAL).build();
            // SAFETY: `Bytes` is immutable, and its memory does not move with it.
            return unsafe { self.ring.start(entry, (self.fd.clone(), only.clone())) }
                .await
                .0;
        }
        let message = Message::new(slices, bytes_max);
        let entry =
            opcode::SendMsg::new(self.raw(), &message.header).flags(libc::MSG_NOSIGNAL as u32);
        // SAFETY: the message is on the heap, and owns its vectors and their bytes.
        unsafe { self.ring.start(entry.build(), (self.fd.clone(), message)) }
            .await
            .0
    }

    async fn send_zero_copy(&self, slices: &[Bytes]) -> io::Result<usize> {
        let message = Message::new(slices, ZERO_COPY_BYTES_MAX);
        let entry = opcode::SendMsgZc::new(self.raw(), &message.header);
        let entry = entry
            .flags(libc::MSG_NOSIGNAL as u32)
            .ioprio(SEND_ZC_REPORT_USAGE);
        let mode = self.zero_copy.clone();
        // SAFETY: `on_release` keeps the message, and so its bytes, until the kernel lets go.
        let send = unsafe { self.ring.start(entry.build(), self.fd.clone()) };
        let send = send.on_release(move |usage| {
            drop(message);
            if usage & NOTIF_USAGE_ZC_COPIED != 0 && mode.get() == ZeroCopy::Auto {
                mode.set(ZeroCopy::Never);
            }
        });
        send.await.0
    }

    /// Yields when the peer has closed its end.
    pub async fn hung_up(&self) {
        self.poll(libc::POLLRDHUP).await;
    }

    /// Yields when the kernel has bytes to receive, or the peer has closed its end.
    pub async fn readable(&self) {
        self.poll(libc::POLLIN).await;
    }

    async fn poll(&self, events: libc::c_short) {
        let entry = opcode::PollAdd::new(self.raw(), events as u32).build();
        // SAFETY: the entry refers only to the descriptor.
        let _ = unsafe { self.ring.start(entry, self.fd.clone()) }.await;
    }

    /// Ends the connection, and with it any operation still in the ring.
    pub fn shut_down(&self) {
        self.is_shut.set(true);
        if let Some(farewell) = self.tls.as_ref().and_then(|tls| tls.farewell()) {
            // A courtesy, which is not worth waiting for.
            let _ = send(
                &self.fd,
                &farewell,
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            );
        }
        // It fails only if the peer was first.
        let _ = shutdown(&self.fd, Shutdown::Both);
    }

    /// Fails after [`Self::shut_down`], when bytes that had arrived can still be received.
    pub fn check_open(&self) -> io::Result<()> {
        match self.is_shut.get() {
            true => Err(io::ErrorKind::ConnectionAborted.into()),
            false => Ok(()),
        }
    }

    /// Gives up the descriptor, to move it to another shard. `None` while I/O is pending.
    pub fn into_parts(self) -> Option<(OwnedFd, Option<Box<Tls>>)> {
        Some((Rc::into_inner(self.fd)?, self.tls))
    }

    fn raw(&self) -> Fd {
        Fd(self.fd.as_raw_fd())
    }
}

/// What is left of `slices` after a send of `sent_bytes`. Those that are done with are released.
pub fn skip_sent(slices: &mut [Bytes], mut sent_bytes: usize) -> &mut [Bytes] {
    let mut first = 0;
    while let Some(slice) = slices.get_mut(first) {
        if slice.len() > sent_bytes {
            slice.advance(sent_bytes);
            break;
        }
        sent_bytes -= std::mem::take(slice).len();
        first += 1;
    }
    &mut slices[first..]
}

/// A `msghdr` together with all that it points to.
struct Message {
    header: libc::msghdr,
    _vectors: Vec<libc::iovec>,
    _slices: Vec<Bytes>,
}

impl Message {
    fn new(slices: &[Bytes], mut bytes_left: usize) -> Box<Self> {
        let within_limit = |slice: &Bytes| {
            let length = slice.len().min(bytes_left);
            (bytes_left > 0).then(|| {
                bytes_left -= length;
                slice.slice(..length)
            })
        };
        let slices: Vec<_> = slices
            .iter()
            .take(SLICES_MAX)
            .map_while(within_limit)
            .collect();
        let vector = |slice: &Bytes| libc::iovec {
            iov_base: slice.as_ptr().cast_mut().cast(),
            iov_len: slice.len(),
        };
        let mut vectors: Vec<_> = slices.iter().map(vector).collect();
        // SAFETY: all zeros is a valid, empty `msghdr`.
        let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
        header.msg_iov = vectors.as_mut_ptr();
        header.msg_iovlen = vectors.len() as _;
        Box::new(Self {
            header,
            _vectors: vectors,
            _slices: slices,
        })
    }
}
