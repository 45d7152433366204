//! TLS handshakes with clients. They take a thread of their own, as signing would stall a shard.

use std::io::{self, ErrorKind};
use std::net::TcpStream;

use tokio::io::AsyncWriteExt;
use tokio::runtime::{Builder, Handle};

use crate::broker::Login;
use crate::link::Ticket;
use crate::runtime::Tls;
use crate::security::{Certificates, Stream, certified_name};

pub struct Door {
    certificates: Certificates,
    thread: Handle,
}

/// A connection whose handshake, if it needs one, is done.
pub struct Entered {
    pub stream: TcpStream,
    pub tls: Option<Box<Tls>>,
    pub certified: Option<Login>,
}

impl Door {
    pub fn start(certificates: Certificates) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let thread = runtime.handle().clone();
        let serve = move || runtime.block_on(std::future::pending::<()>());
        let builder = std::thread::Builder::new().name("handshakes".into());
        builder.spawn(serve)?;
        Ok(Self {
            certificates,
            thread,
        })
    }

    pub fn open(
        &self,
        stream: TcpStream,
        mut ticket: Ticket,
        then: impl FnOnce(io::Result<Entered>, Ticket) + Send + 'static,
    ) {
        let certificates = self.certificates.clone();
        self.thread.spawn(async move {
            let entered = ticket.on_tokio(handshake(stream, &certificates)).await;
            then(entered, ticket);
        });
    }
}

async fn handshake(stream: TcpStream, certificates: &Certificates) -> io::Result<Entered> {
    stream.set_nonblocking(true)?;
    let tcp = tokio::net::TcpStream::from_std(stream)?;
    let is_tls = Stream::offers_tls(&tcp).await?;
    let mut stream = Stream::accept_tls(tcp, certificates.for_accepting())
        .await
        .map_err(|error| match (error.kind(), is_tls) {
            (ErrorKind::InvalidData, true) => invalid(format!("its TLS handshake failed: {error}")),
            (ErrorKind::InvalidData, false) => invalid("it does not use TLS: turn that on for it"),
            _ => error,
        })?;
    stream.flush().await?;
    let name = stream.tls().and_then(certified_name);
    let (stream, session) = stream.into_parts()?;
    Ok(Entered {
        stream,
        tls: session.map(Tls::new),
        certified: name.as_deref().and_then(Login::certified),
    })
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.into())
}
