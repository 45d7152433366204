//! Reading frames. Memory is reserved before a frame is read, so a spent budget stops reading.

use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{Either, Fuse, FusedFuture, LocalBoxFuture, select};

use super::patience::{GRACE, SILENCE_MAX, Transfer, hogging};
use crate::access::Direction;
use crate::broker::{Broker, Throttle};
use crate::runtime::{Lease, Socket};

/// Each connection's own buffer. Frames that fit are read into it, several at a time.
pub const BUFFER_BYTES: usize = 8 << 10;
/// What handling a request takes, beyond its bytes.
const REQUEST_OVERHEAD_BYTES: usize = 1 << 10;
const LENGTH_BYTES: usize = 4;
/// A producer that asks for no acknowledgements may hang up while its last requests are held back.
const THROTTLED_LINGER: Duration = Duration::from_secs(30);

/// Keep the lease for as long as anything holds on to the bytes.
pub struct Frame {
    pub bytes: Bytes,
    pub lease: Lease,
}

pub struct Inbound {
    broker: Rc<Broker>,
    pub(super) socket: Rc<Socket>,
    buffer: Vec<u8>,
    /// The bytes before this have been consumed.
    start: usize,
    /// Armed by the first call of `closed`, and kept for later ones.
    hang_up: Option<Fuse<LocalBoxFuture<'static, ()>>>,
}

impl Inbound {
    pub(super) fn new(broker: Rc<Broker>, socket: Rc<Socket>, unread: &[u8]) -> Self {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        buffer.extend_from_slice(unread);
        Self {
            broker,
            socket,
            buffer,
            start: 0,
            hang_up: None,
        }
    }

    pub(super) fn into_parts(mut self) -> (Rc<Socket>, Vec<u8>) {
        (self.socket, self.buffer.split_off(self.start))
    }

    /// The next `N` bytes, without consuming them. If this is cancelled, close the connection.
    pub async fn peek<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.fill(N).await?;
        Ok(*self.buffer[self.start..]
            .first_chunk()
            .expect("just filled"))
    }

    /// The two bytes that the next frame starts with.
    pub async fn peek_kind(&mut self) -> io::Result<i16> {
        let [.., high, low] = self.peek::<{ LENGTH_BYTES + 2 }>().await?;
        Ok(i16::from_be_bytes([high, low]))
    }

    /// For a client that has not logged in, which may hold none of the budget that users share.
    pub async fn small_frame(&mut self, bytes_max: usize) -> io::Result<Bytes> {
        let length = u32::from_be_bytes(self.peek().await?) as usize;
        if length > bytes_max.min(BUFFER_BYTES) {
            let cause = format!("a request of {length} bytes is too large before a login");
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        self.skip(LENGTH_BYTES);
        self.fill(length).await?;
        Ok(self.take(length))
    }

    fn take(&mut self, length: usize) -> Bytes {
        let bytes = Bytes::copy_from_slice(&self.buffer[self.start..][..length]);
        self.skip(length);
        bytes
    }

    /// Consumes bytes that `peek` has shown.
    pub fn skip(&mut self, count: usize) {
        self.start += count;
    }

    /// The next frame, without its big-endian length. `bytes_max` gives the limit for the two
    /// bytes that a frame starts with, or `None` if they are unknown.
    pub async fn frame(
        &mut self,
        bytes_max: impl FnOnce(i16) -> Option<usize>,
    ) -> io::Result<Frame> {
        let refuse = |why: String| Err(io::Error::new(io::ErrorKind::InvalidData, why));
        let length = i32::from_be_bytes(self.peek().await?);
        let request_bytes_max = self.broker.memory().request_bytes_max();
        let Some(length) = usize::try_from(length)
            .ok()
            .filter(|length| (2..=request_bytes_max).contains(length))
        else {
            return refuse(format!(
                "a request claims {length} bytes, and the memory budget allows {request_bytes_max}"
            ));
        };
        let kind = self.peek_kind().await?;
        match bytes_max(kind) {
            None => return refuse(format!("requests of kind {kind} are not served")),
            Some(limit) if length > limit => {
                return refuse(format!(
                    "a request of kind {kind} has {length} bytes, over the limit of {limit}"
                ));
            }
            Some(_) => self.skip(LENGTH_BYTES),
        }
        // A claim costs nothing until a good part of a buffer has really arrived.
        self.fill(length.min(BUFFER_BYTES / 2)).await?;
        if length > BUFFER_BYTES {
            return self.large_frame(length).await;
        }
        self.fill(length).await?;
        let lease = self
            .broker
            .memory()
            .small_requests
            .acquire(length + REQUEST_OVERHEAD_BYTES)
            .await;
        // What a user sent before losing its login must not be acted on afterwards.
        self.socket.check_open()?;
        let bytes = self.take(length);
        Ok(Frame { bytes, lease })
    }

    /// Leaves the next frame unread while its client is over the quota that `direction_of` gives
    /// for the frame's first two bytes. So a throttled client holds no memory.
    pub async fn await_quota(
        &mut self,
        throttle: &Throttle,
        direction_of: fn(i16) -> Option<Direction>,
    ) -> io::Result<()> {
        let Some(direction) = direction_of(self.peek_kind().await?) else {
            return Ok(());
        };
        let broker = self.broker.clone();
        let gone = async {
            self.closed().await;
            broker.clock().sleep(THROTTLED_LINGER).await;
        };
        match select(pin!(throttle.wait(direction)), pin!(gone)).await {
            Either::Left(_) => Ok(()),
            Either::Right(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Yields when the request that holds `lease` is no longer worth waiting for: its client has
    /// gone, or it keeps much memory from others. A request that is merely slow gets a moment
    /// to finish, so that those behind it are still read. It is safe to cancel.
    pub async fn abandoned(&mut self, lease: &Lease) -> io::Error {
        let broker = self.broker.clone();
        let clock = broker.clock();
        let gone = async {
            self.closed().await;
            clock.sleep(GRACE).await;
            io::ErrorKind::UnexpectedEof.into()
        };
        select(pin!(gone), pin!(hogging(clock, lease)))
            .await
            .factor_first()
            .0
    }

    /// Yields when there is more to read, or the client hangs up. It is safe to cancel.
    pub async fn has_more(&self) {
        if self.buffer.len() == self.start {
            self.socket.readable().await;
        }
    }

    /// Yields when the client hangs up, even with requests unread. It is safe to cancel.
    pub async fn closed(&mut self) {
        let socket = &self.socket;
        let watch = || {
            let socket = socket.clone();
            async move { socket.hung_up().await }.boxed_local().fuse()
        };
        let watch = self.hang_up.get_or_insert_with(watch);
        if !watch.is_terminated() {
            watch.await;
        }
    }

    async fn fill(&mut self, count: usize) -> io::Result<()> {
        while self.buffer.len() - self.start < count {
            let mut buffer = std::mem::take(&mut self.buffer);
            buffer.drain(..std::mem::take(&mut self.start));
            let room = BUFFER_BYTES - buffer.len();
            let received = self
                .broker
                .clock()
                .timeout(SILENCE_MAX, self.socket.receive(buffer, room));
            self.buffer = received.await.ok_or(io::ErrorKind::TimedOut)??;
        }
        Ok(())
    }

    /// Soon settles for less than a large step, so that a trickle is not taken for silence.
    async fn receive_part(&self, frame: Vec<u8>, missing_bytes: usize) -> io::Result<Vec<u8>> {
        let mut receive = pin!(self.socket.receive_part(frame, missing_bytes));
        if let Some(outcome) = self.broker.clock().timeout(GRACE / 4, &mut receive).await {
            return outcome;
        }
        self.socket.expect_nothing();
        receive.await
    }

    /// The rest of the frame goes from the socket straight to its own memory.
    async fn large_frame(&mut self, length: usize) -> io::Result<Frame> {
        let budget = &self.broker.memory().large_requests;
        let lease = budget.acquire(length + REQUEST_OVERHEAD_BYTES).await;
        let mut bytes = Vec::with_capacity(length);
        bytes.extend_from_slice(&self.buffer[self.start..]);
        self.start = self.buffer.len();
        let transfer = Transfer::start(self.broker.clock());
        while bytes.len() < length {
            let received = bytes.len();
            let receive = self.receive_part(bytes, length - received);
            bytes = transfer
                .step(received, || budget.is_contended(), receive)
                .await?;
        }
        // Decoding makes a lease grow, so wide requests take their turns.
        lease.settled().await;
        self.socket.check_open()?;
        Ok(Frame {
            bytes: bytes.into(),
            lease,
        })
    }
}
