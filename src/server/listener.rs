//! The listening socket: claimed at once, and opened only when the broker is ready.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{ServeError, Settings, exposure};
use crate::peer;

const BACKLOG: i32 = 4096;
const HTTP_PORT: u16 = 8081;

#[derive(Clone, Copy, Debug)]
pub enum HttpListen {
    /// The usual port on loopback, unless another program has it, such as a second broker.
    IfFree,
    At(SocketAddr),
    Off,
}

/// Whether the settings are safe and agree with each other. It claims no port.
pub fn check_settings(settings: &Settings) -> Result<(), ServeError> {
    exposure::check(settings)?;
    check_peers(settings)
}

fn check_peers(settings: &Settings) -> Result<(), ServeError> {
    let secret_file = settings.cluster_secret_file.as_deref();
    match settings.peer_listen {
        Some(address) => peer::Listener::check(address, secret_file).map_err(ServeError::new),
        None if settings.seeds.is_empty()
            && secret_file.is_none()
            && settings.peer_advertise.is_none() =>
        {
            Ok(())
        }
        None => Err(ServeError::new(
            "--seeds, --peer-advertise and --cluster-secret-file are for a broker with peers: give --peer-listen too",
        )),
    }
}

pub fn bind_for_peers(settings: &Settings) -> Result<Option<peer::Listener>, ServeError> {
    let Some(address) = settings.peer_listen else {
        return Ok(None);
    };
    let listener = peer::Listener::bind(address, settings.cluster_secret_file.as_deref());
    let listener = listener.map_err(ServeError::new)?;
    Ok(Some(listener.with_tls(settings.certificates.clone())))
}

/// It listens at once, so that probes are answered while the broker recovers.
pub fn bind_for_http(choice: HttpListen) -> Result<Option<(SocketAddr, TcpListener)>, ServeError> {
    let open = |address| {
        let listener = Listener::bind(address, "--http-listen")?;
        Ok((listener.address(), listener.listen()?))
    };
    match choice {
        HttpListen::Off => Ok(None),
        HttpListen::At(address) => open(address).map(Some),
        HttpListen::IfFree => Ok(open((Ipv4Addr::LOCALHOST, HTTP_PORT).into())
            .inspect_err(|error| tracing::warn!("this broker serves no HTTP, since {error}"))
            .ok()),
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
    /// The flag that chose the address.
    flag: &'static str,
}

impl Listener {
    pub fn bind(address: SocketAddr, flag: &'static str) -> Result<Self, ServeError> {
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
                flag,
            })
        };
        bind().map_err(|error: rustix::io::Errno| cannot_listen(address, flag, error.into()))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn listen(self) -> Result<TcpListener, ServeError> {
        net::listen(&self.fd, BACKLOG)
            .map_err(|error| cannot_listen(self.address, self.flag, error.into()))?;
        Ok(self.fd.into())
    }
}

fn cannot_listen(address: SocketAddr, flag: &str, error: io::Error) -> ServeError {
    ServeError::new(match error.kind() {
        io::ErrorKind::AddrInUse => {
            format!("{address} is in use: stop what listens there, or give another {flag}")
        }
        _ => format!("cannot listen on {address} ({error}): give another {flag}"),
    })
}
