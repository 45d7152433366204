//! The listening socket: claimed at once, and opened only when the broker is ready.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{ServeError, Settings};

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

    /// The address that clients are told to use. A wildcard is none, so the host's name stands in.
    pub fn advertised(&self, chosen: Option<(String, u16)>) -> (String, u16) {
        let host = match self.address.ip() {
            ip if ip.is_unspecified() => rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
            ip => ip.to_string(),
        };
        chosen.unwrap_or((host, self.address.port()))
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
