//! The listening socket: claimed at once, and opened only when the broker is ready.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{ServeError, Settings};
use crate::peer;

const BACKLOG: i32 = 4096;

pub fn check_exposure(settings: &Settings) -> Result<(), ServeError> {
    let address = settings.listen;
    if address.ip().to_canonical().is_loopback() || settings.allow_anonymous {
        return Ok(());
    }
    Err(ServeError::new(format!(
        "anyone who can reach {address} could read and write every topic: listen on loopback, or accept that with --allow-anonymous"
    )))
}

pub fn bind_for_peers(settings: &Settings) -> Result<Option<peer::Listener>, ServeError> {
    let secret_file = settings.cluster_secret_file.as_deref();
    match settings.peer_listen {
        Some(address) => peer::Listener::bind(address, secret_file)
            .map(Some)
            .map_err(ServeError::new),
        None if settings.seeds.is_empty()
            && secret_file.is_none()
            && settings.peer_advertise.is_none() =>
        {
            Ok(None)
        }
        None => Err(ServeError::new(
            "--seeds, --peer-advertise and --cluster-secret-file are for a broker with peers: give --peer-listen too",
        )),
    }
}

/// The address that others are told to use. A wildcard is none, so the host's name stands in.
pub fn advertised(bound: SocketAddr, chosen: Option<(String, u16)>) -> (String, u16) {
    let host = match bound.ip() {
        ip if ip.is_unspecified() => rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned(),
        ip => ip.to_string(),
    };
    chosen.unwrap_or((host, bound.port()))
}

pub struct Listener {
    fd: OwnedFd,
    address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self, ServeError> {
        let bind = || {
            let family = if address.is_ipv4() {
                AddressFamily::INET
            } else {
                AddressFamily::INET6
            };
            let fd = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
            sockopt::set_socket_reuseaddr(&fd, true)?;
            // Accepted sockets inherit these two.
            sockopt::set_tcp_nodelay(&fd, true)?;
            sockopt::set_socket_keepalive(&fd, true)?;
            net::bind(&fd, &address)?;
            Ok(Self {
                address: net::getsockname(&fd)?.try_into()?,
                fd,
            })
        };
        bind().map_err(|error: rustix::io::Errno| cannot_listen(address, error.into()))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn listen(self) -> Result<TcpListener, ServeError> {
        net::listen(&self.fd, BACKLOG)
            .map_err(|error| cannot_listen(self.address, error.into()))?;
        Ok(self.fd.into())
    }
}

fn cannot_listen(address: SocketAddr, error: io::Error) -> ServeError {
    ServeError::new(match error.kind() {
        io::ErrorKind::AddrInUse => {
            format!("{address} is in use: stop what listens there, or give another --listen")
        }
        _ => format!("cannot listen on {address} ({error}): give another --listen"),
    })
}
