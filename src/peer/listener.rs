//! Claiming the peer port, and starting the thread that serves it.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};
use uuid::Uuid;

use super::handshake::Card;
use super::registry::Registry;
use super::secret::Secret;
use super::station::Shards;
use super::{Events, Identity, Peers, Protocol, accept};
use crate::runtime::Mailbox;
use crate::security::Certificates;

/// One line: the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(super) String);

pub struct Listener {
    socket: tokio::net::TcpListener,
    address: SocketAddr,
    secret: Secret,
    certificates: Option<Certificates>,
    runtime: Runtime,
}

impl Listener {
    /// Whether [`Self::bind`] would accept these, were the port free.
    pub fn check(address: SocketAddr, secret_file: Option<&Path>) -> Result<(), SetupError> {
        secret_for(address, secret_file).map(drop)
    }

    pub fn bind(address: SocketAddr, secret_file: Option<&Path>) -> Result<Self, SetupError> {
        let secret = secret_for(address, secret_file)?;
        Self::open(address, secret).map_err(|error| {
            SetupError(match error.kind() {
                ErrorKind::AddrInUse => format!(
                    "{address} is in use: stop what listens there, or give another --peer-listen"
                ),
                _ => format!("cannot listen on {address} ({error}): give another --peer-listen"),
            })
        })
    }

    fn open(address: SocketAddr, secret: Secret) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let socket = TcpListener::bind(address)?;
        socket.set_nonblocking(true)?;
        let _inside = runtime.enter();
        Ok(Self {
            address: socket.local_addr()?,
            socket: tokio::net::TcpListener::from_std(socket)?,
            secret,
            certificates: None,
            runtime,
        })
    }

    /// With certificates it accepts TLS. It insists on TLS if they can vouch for other brokers.
    pub fn with_tls(self, certificates: Option<Certificates>) -> Self {
        Self {
            certificates,
            ..self
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves visits from now on, and sessions after [`Peers::join`], for the life of the process.
    pub fn start<P: Protocol>(
        self,
        identity: Identity,
        mailboxes: Arc<[Mailbox]>,
    ) -> (Peers<P>, Events<P>) {
        let shard_count = u16::try_from(mailboxes.len())
            .ok()
            .and_then(NonZeroU16::new);
        let card = Card {
            identity,
            boot_id: Uuid::new_v4().as_u64_pair().1,
            shard_count: shard_count.expect("a broker has 1 to 65,535 shards"),
        };
        let thread = self.runtime.handle().clone();
        let (registry, news) = Registry::new(
            card,
            self.secret,
            self.certificates,
            Shards(mailboxes),
            thread,
        );
        let serve = accept::serve(registry.clone(), self.socket);
        let thread = std::thread::Builder::new().name("peers".into());
        let started = thread.spawn(move || self.runtime.block_on(serve));
        started.expect("cannot start a thread");
        (Peers::new(registry), Events::new(news))
    }
}

fn secret_for(address: SocketAddr, secret_file: Option<&Path>) -> Result<Secret, SetupError> {
    match secret_file {
        Some(path) => Secret::read(path),
        None if address.ip().to_canonical().is_loopback() => Ok(Secret::default()),
        None => Err(SetupError(format!(
            "anyone who can reach {address} could pose as a broker: give every broker the same --cluster-secret-file"
        ))),
    }
}
