//! A TCP connection on tokio, with or without TLS.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, TlsStream};

/// How much rustls may encrypt ahead, which is also the most that one system call writes.
const UNSENT_BYTES_MAX: usize = 256 << 10;

/// What is written over TLS may stay here until it is flushed.
pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<BufReader<TcpStream>>>),
}

impl Stream {
    /// Checks that the server's certificate is for the host in `address`. Without
    /// `read_ahead_bytes`, rustls reads 4 KiB at a time.
    pub async fn connect_tls(
        tcp: TcpStream,
        address: &str,
        config: Arc<ClientConfig>,
        read_ahead_bytes: usize,
    ) -> io::Result<Self> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?;
        let tcp = reading_ahead(tcp, read_ahead_bytes);
        let mut tls = TlsConnector::from(config).connect(name, tcp).await?;
        tls.get_mut().1.set_buffer_limit(Some(UNSENT_BYTES_MAX));
        Ok(Self::Tls(Box::new(tls.into())))
    }

    pub fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(tcp) => tcp,
            Self::Tls(tls) => tls.get_ref().0.get_ref(),
        }
    }
}

#[cfg(feature = "server")]
impl Stream {
    /// The first byte that a TLS client sends. No frame of any protocol here is long enough for
    /// its length to start with it.
    pub const TLS_START: u8 = 0x16;

    pub async fn accept_tls(tcp: TcpStream, config: Arc<rustls::ServerConfig>) -> io::Result<Self> {
        let acceptor = tokio_rustls::TlsAcceptor::from(config);
        let tls = acceptor.accept(reading_ahead(tcp, 0)).await?;
        Ok(Self::Tls(Box::new(tls.into())))
    }

    /// Whether the client has begun with TLS. It consumes nothing.
    pub async fn offers_tls(tcp: &TcpStream) -> io::Result<bool> {
        let mut first = [0];
        match tcp.peek(&mut first).await? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(first == [Self::TLS_START]),
        }
    }

    pub fn tls(&self) -> Option<&rustls::CommonState> {
        match self {
            Self::Plain(_) => None,
            Self::Tls(tls) => Some(tls.get_ref().1),
        }
    }

    /// Takes it off tokio, for a shard to go on with. It must have no read-ahead.
    pub fn into_parts(self) -> io::Result<(std::net::TcpStream, Option<Box<rustls::Connection>>)> {
        let (tcp, tls) = match self {
            Self::Plain(tcp) => (tcp, None),
            Self::Tls(tls) => {
                let (reader, session) = match *tls {
                    TlsStream::Client(tls) => {
                        let (reader, session) = tls.into_inner();
                        (reader, session.into())
                    }
                    TlsStream::Server(tls) => {
                        let (reader, session) = tls.into_inner();
                        (reader, session.into())
                    }
                };
                assert!(reader.buffer().is_empty(), "bytes were read ahead");
                (reader.into_inner(), Some(Box::new(session)))
            }
        };
        let tcp = tcp.into_std()?;
        tcp.set_nonblocking(false)?;
        Ok((tcp, tls))
    }
}

/// tokio allows no empty buffer, and bypasses one that is no larger than the read.
fn reading_ahead(tcp: TcpStream, bytes: usize) -> BufReader<TcpStream> {
    BufReader::with_capacity(bytes.max(1), tcp)
}

macro_rules! either {
    ($stream:expr, $method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Stream::Plain(tcp) => Pin::new(tcp).$method($($argument),*),
            Stream::Tls(tls) => Pin::new(tls).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        either!(self, poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        either!(self, poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(self, poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self, poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self, poll_shutdown(cx))
    }
}
