//! A client's connection as both protocols see it: frames in, slices out, within the budget.

mod inbound;
mod lobby;
mod outbound;
mod patience;

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;

pub use inbound::{BUFFER_BYTES, Frame, Inbound};
pub use lobby::{Lobby, Ticket};
pub use outbound::Outbound;
pub use patience::hogging;

use crate::broker::{Admission, Broker, Caller, Login, Origin};
use crate::runtime::{Charge, Socket, Tls};

/// A connection that belongs to no shard yet.
pub struct Accepted {
    pub fd: OwnedFd,
    pub tls: Option<Box<Tls>>,
    /// Whom its certificate names.
    pub certified: Option<Login>,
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
    pub certified: Option<Login>,
    /// Once it has logged in.
    pub admission: Option<Admission>,
    place: Charge,
}

impl Link {
    pub fn new(
        broker: &Rc<Broker>,
        Accepted {
            fd,
            tls,
            certified,
            peer,
            unread,
            place,
        }: Accepted,
    ) -> Self {
        let socket = broker.runtime().socket(fd, broker.options().zero_copy);
        let socket = Rc::new(socket.with_tls(tls));
        let inbound = Inbound::new(broker.clone(), socket.clone(), &unread);
        Self {
            inbound,
            outbound: Outbound::new(broker.clone(), socket),
            peer,
            certified,
            admission: None,
            place,
        }
    }

    pub fn origin(&self) -> Origin {
        Origin {
            address: self.peer,
            is_encrypted: self.inbound.socket.is_encrypted(),
        }
    }

    /// From here on the connection lasts only as long as `login` stands.
    pub fn admit(&mut self, broker: &Rc<Broker>, login: Login) -> Caller {
        let caller = broker.caller_for(&login, self.peer);
        self.admission = Some(broker.watch_login(login, self.inbound.socket.clone()));
        caller
    }

    /// Frees the connection to move to another shard. Nothing may be in progress on it.
    pub fn detach(self) -> Option<Accepted> {
        drop(self.outbound);
        let (socket, unread) = self.inbound.into_parts();
        let (fd, tls) = Rc::into_inner(socket).and_then(Socket::into_parts)?;
        Some(Accepted {
            fd,
            tls,
            certified: self.certified,
            peer: self.peer,
            unread,
            place: self.place,
        })
    }
}
