//! One connection between two shards. Each frame is a big-endian length and Raft's own encoding.
//!
//! All that is queued leaves in one vectored send, and one receive takes in many small frames.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use rustix::net::sockopt;

use super::wire::checked_length;
use crate::runtime::{Budget, Condition, Lease, Socket, skip_sent};

/// A frame is about a mebibyte, plus one batch or one state machine's snapshot.
const FRAME_BYTES_MAX: usize = 1 << 30;
const LENGTH_BYTES: usize = 4;
/// Frames that fit are copied out of this buffer. Larger ones go straight to their own memory.
const BUFFER_BYTES: usize = 16 << 10;
/// Votes and acknowledgements are small, and may use a reserve once records have filled a queue.
const SMALL_FRAME_BYTES_MAX: usize = 16 << 10;
const RESERVE_BYTES: usize = 256 << 10;
/// Heartbeats do not travel on lanes, so the kernel watches them.
const STALL_MAX: Duration = Duration::from_secs(20);

pub struct Lane {
    queue: RefCell<Vec<Bytes>>,
    /// The lengths of many frames share an allocation.
    lengths: RefCell<BytesMut>,
    /// Covers what is queued and what is being sent.
    unsent: RefCell<Lease>,
    reserve_bytes: Cell<usize>,
    claimed: Cell<bool>,
    closed: Cell<bool>,
    queued: Condition,
    closing: Condition,
}

impl Lane {
    pub fn new(budget: &Rc<Budget>) -> Self {
        Self {
            queue: RefCell::default(),
            lengths: RefCell::default(),
            unsent: RefCell::new(budget.take(0)),
            reserve_bytes: Cell::new(RESERVE_BYTES),
            claimed: Cell::new(false),
            closed: Cell::new(false),
            queued: Condition::default(),
            closing: Condition::default(),
        }
    }

    /// Queues a frame, or drops it, and Raft sends it again. A slow peer may use up the `budget`,
    /// but each of the `lane_count` lanes always gets its share, so it holds up no other.
    pub fn push(&self, parts: Vec<Bytes>, budget: &Budget, lane_count: usize) {
        let (bytes, mut unsent) = (parts.iter().map(Bytes::len).sum(), self.unsent.borrow_mut());
        let queued_bytes = unsent.amount();
        let fits = budget.available() > 0 || queued_bytes <= budget.limit() / lane_count;
        let mut lengths = self.lengths.borrow_mut();
        if bytes > FRAME_BYTES_MAX || !(fits || self.take_reserve(bytes)) {
            return;
        }
        unsent.resize(queued_bytes + LENGTH_BYTES + bytes);
        if lengths.capacity() < LENGTH_BYTES {
            lengths.reserve(256 * LENGTH_BYTES);
        }
        lengths.put_u32(bytes as u32);
        let mut queue = self.queue.borrow_mut();
        queue.push(lengths.split().freeze());
        queue.extend(parts);
        self.queued.notify();
    }

    fn take_reserve(&self, bytes: usize) -> bool {
        let left = self.reserve_bytes.get().checked_sub(LENGTH_BYTES + bytes);
        let left = left.filter(|_| bytes <= SMALL_FRAME_BYTES_MAX);
        left.map(|left| self.reserve_bytes.set(left)).is_some()
    }

    /// Whether this is the first connection to be offered for it.
    pub fn claim(&self) -> bool {
        !self.claimed.replace(true)
    }

    pub fn close(&self) {
        self.closed.set(true);
        self.closing.notify();
    }

    pub async fn until_closed(&self) {
        self.closing.until(|| self.closed.get()).await;
    }

    pub async fn write(&self, socket: &Socket) -> io::Result<Infallible> {
        let mut sending = Vec::new();
        loop {
            self.queued.until(|| !self.queue.borrow().is_empty()).await;
            std::mem::swap(&mut sending, &mut self.queue.borrow_mut());
            self.reserve_bytes.set(RESERVE_BYTES);
            let mut left = &mut sending[..];
            while !left.is_empty() {
                let sent_bytes = socket.send(left).await?;
                left = skip_sent(left, sent_bytes);
                let mut unsent = self.unsent.borrow_mut();
                let unsent_bytes = unsent.amount() - sent_bytes;
                unsent.resize(unsent_bytes);
            }
            sending.clear();
        }
    }
}

/// Hands over frame after frame, each in memory of its own, as Raft may keep parts of it for long.
pub async fn read(
    socket: &Socket,
    budget: &Rc<Budget>,
    deliver: impl Fn(Bytes) -> io::Result<()>,
) -> io::Result<Infallible> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    loop {
        let room = BUFFER_BYTES - buffer.len();
        buffer = socket.receive(buffer, room).await?;
        let mut unread = &buffer[..];
        while let Some((length, rest)) = unread.split_first_chunk::<LENGTH_BYTES>() {
            let length = checked_length(u32::from_be_bytes(*length), FRAME_BYTES_MAX)?;
            if let Some((frame, rest)) = rest.split_at_checked(length) {
                deliver(Bytes::copy_from_slice(frame))?;
                unread = rest;
            } else if LENGTH_BYTES + length > BUFFER_BYTES {
                let _lease = budget.acquire(length).await;
                deliver(read_rest(socket, rest, length).await?)?;
                unread = &[];
            } else {
                break;
            }
        }
        buffer.drain(..buffer.len() - unread.len());
    }
}

async fn read_rest(socket: &Socket, start: &[u8], length: usize) -> io::Result<Bytes> {
    let mut frame = Vec::new();
    frame.try_reserve_exact(length)?;
    frame.extend_from_slice(start);
    while let missing_bytes @ 1.. = length - frame.len() {
        frame = socket.receive_part(frame, missing_bytes).await?;
    }
    Ok(frame.into())
}

/// Has the kernel break a connection that the other end no longer takes bytes from.
pub fn watch_for_stalls(socket: impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_user_timeout(&socket, STALL_MAX.as_millis() as u32)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepintvl(&socket, STALL_MAX / 4)?;
    Ok(sockopt::set_tcp_keepidle(&socket, STALL_MAX / 2)?)
}
