//! A client's connection as both protocols see it: frames in, slices out, within the budget.

mod inbound;
mod outbound;
mod patience;

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;

pub use inbound::{BUFFER_BYTES, Frame, Inbound};
pub use outbound::Outbound;
pub use patience::hogging;

use crate::broker::Broker;
use crate::runtime::{Charge, Socket};

/// A connection that belongs to no shard yet.
pub struct Accepted {
    pub fd: OwnedFd,
    pub peer: SocketAddr,
    /// Bytes that were read before it moved.
    pub unread: Vec<u8>,
    /// Its place among the connections allowed.
    pub place: Charge,
}

pub struct Link {
    pub inbound: Inbound,
    pub outbound: Outbound,
    pub peer: SocketAddr,
    place: Charge,
}

impl Link {
    pub fn new(
        broker: &Rc<Broker>,
        Accepted {
            fd,
            peer,
            unread,
            place,
        }: Accepted,
    ) -> Self {
        let socket = Rc::new(broker.runtime().socket(fd, broker.options().zero_copy));
        let inbound = Inbound::new(broker.clone(), socket.clone(), &unread);
        Self {
            inbound,
            outbound: Outbound::new(broker.clone(), socket),
            peer,
            place,
        }
    }

    /// Frees the connection to move to another shard. Nothing may be in progress on it.
    pub fn detach(self) -> Option<Accepted> {
        drop(self.outbound);
        let (socket, unread) = self.inbound.into_parts();
        let fd = Rc::into_inner(socket).and_then(Socket::into_fd)?;
        Some(Accepted {
            fd,
            peer: self.peer,
            unread,
            place: self.place,
        })
    }
}
