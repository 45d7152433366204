//! Sending replies from the buffers where their parts lie.

use std::io;
use std::rc::Rc;

use bytes::Bytes;

use super::patience::Transfer;
use crate::broker::Broker;
use crate::runtime::{Socket, skip_sent};

pub struct Outbound {
    broker: Rc<Broker>,
    socket: Rc<Socket>,
}

impl Outbound {
    pub(super) fn new(broker: Rc<Broker>, socket: Rc<Socket>) -> Self {
        Self { broker, socket }
    }

    /// Sends all of `slices`, one call at a time. They count against the budget meanwhile.
    pub async fn send(&self, slices: Vec<Bytes>) -> io::Result<()> {
        self.send_holding(slices, || false).await
    }

    /// Like `send`, for a connection whose requests may keep their memory until it returns.
    pub async fn send_holding(
        &self,
        mut slices: Vec<Bytes>,
        holds_requests: impl Fn() -> bool,
    ) -> io::Result<()> {
        let in_the_way = || {
            self.broker.replies_are_in_the_way()
                || (holds_requests() && self.broker.memory().requests_are_waiting())
        };
        let total_bytes = slices.iter().map(Bytes::len).sum();
        let _lease = self.broker.memory().replies.take(total_bytes);
        let (transfer, mut sent_bytes, mut left) =
            (Transfer::start(self.broker.clock()), 0, &mut slices[..]);
        while sent_bytes < total_bytes {
            let send = self.socket.send(left);
            let count = transfer.step(sent_bytes, in_the_way, send).await?;
            sent_bytes += count;
            left = skip_sent(left, count);
        }
        Ok(())
    }

    /// Ends the connection. Call this when done with it: pending I/O would keep it open.
    pub fn shut_down(&self) {
        self.socket.shut_down();
    }
}
