//! Replies on their way out. Whatever gathers during one send goes in the next.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;

use crate::broker::Broker;
use crate::link::Outbound;
use crate::native::{Encoder, Reply};
use crate::runtime::{Condition, Lease};

/// No request is read while more than this is waiting behind the send in progress.
const WAITING_BYTES_MAX: usize = 64 << 10;

pub struct Outbox {
    waiting: RefCell<Encoder>,
    /// Covers `waiting`. The link accounts for the send in progress.
    lease: RefCell<Lease>,
    is_sending: Cell<bool>,
    added: Condition,
    progressed: Condition,
}

impl Outbox {
    pub fn new(broker: &Broker) -> Self {
        Self {
            waiting: RefCell::default(),
            lease: RefCell::new(broker.memory().replies.take(0)),
            is_sending: Cell::new(false),
            added: Condition::default(),
            progressed: Condition::default(),
        }
    }

    pub fn add(&self, reply: &Reply) {
        let mut waiting = self.waiting.borrow_mut();
        reply.encode(&mut waiting);
        self.lease.borrow_mut().resize(waiting.len());
        self.added.notify();
    }

    pub async fn room(&self) {
        let has_room = || self.waiting.borrow().len() <= WAITING_BYTES_MAX;
        self.progressed.until(has_room).await;
    }

    /// Waits until the socket has taken everything.
    pub async fn sent(&self) {
        let is_idle = || !self.is_sending.get() && self.waiting.borrow().is_empty();
        self.progressed.until(is_idle).await;
    }

    pub async fn send_all(&self, outbound: &Outbound) -> io::Result<Infallible> {
        loop {
            self.added.until(|| !self.waiting.borrow().is_empty()).await;
            let slices = self.waiting.take().take();
            self.lease.borrow_mut().resize(0);
            self.is_sending.set(true);
            self.progressed.notify();
            outbound.send(slices).await?;
            self.is_sending.set(false);
            self.progressed.notify();
        }
    }
}
