//! Accepting HTTP connections: a bounded number, each for a bounded time.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::limits::REQUEST_TIME_MAX;
use super::login::Visitor;
use crate::broker::{Authentication, Login};
use crate::link::{Lobby, Ticket};
use crate::security::{Certificates, Stream, certified_name};

/// More wait in the kernel's backlog.
pub const CONNECTIONS_MAX: usize = 256;
const HEAD_BYTES_MAX: usize = 16 << 10;
/// For a request's line and headers, and so also for the silence between requests.
const HEAD_TIME_MAX: Duration = Duration::from_secs(10);
/// After this a connection may finish the request that it is in. That is what ends one whose
/// client never reads its reply.
const CONNECTION_AGE_MAX: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Terms {
    pub connections_max: usize,
    pub authentication: Option<Authentication>,
    /// With them, every client must use TLS.
    pub certificates: Option<Certificates>,
}

pub async fn accept(listener: TcpListener, router: Router, terms: Terms) {
    let (places, lobby) = (
        Arc::new(Semaphore::new(terms.connections_max)),
        Lobby::default(),
    );
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                if places.available_permits() == 0 {
                    lobby.evict();
                }
                let place = places.clone().acquire_owned().await;
                let (router, terms, ticket) =
                    (router.clone(), terms.clone(), lobby.enter(peer.ip()));
                tokio::spawn(async move {
                    // How a connection ends is the client's affair.
                    let _ = receive(stream, peer, router, terms, ticket).await;
                    drop(place);
                });
                // Lets it start, and leave the lobby if it has nothing to prove.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tracing::warn!("cannot accept an HTTP connection: {error}");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// A connection keeps its ticket until one of its requests has logged in, if that is required.
async fn receive(
    tcp: TcpStream,
    address: SocketAddr,
    router: Router,
    terms: Terms,
    mut ticket: Ticket,
) -> io::Result<()> {
    let stream = match &terms.certificates {
        None => Stream::Plain(tcp),
        Some(it) => {
            ticket
                .on_tokio(Stream::accept_tls(tcp, it.for_accepting()))
                .await?
        }
    };
    let name = stream.tls().and_then(certified_name);
    let (certified, requires_login) = (
        name.as_deref().and_then(Login::certified),
        terms.authentication.is_some(),
    );
    let visitor = Arc::new(Visitor::new(address, terms.authentication, certified));
    let mut serving = pin!(serve(stream, visitor.clone(), router));
    if requires_login {
        let logging_in = async {
            tokio::select! {
                () = &mut serving => Err(io::ErrorKind::UnexpectedEof.into()),
                () = visitor.logged_in.notified() => Ok(()),
            }
        };
        ticket.on_tokio(logging_in).await?;
    }
    drop(ticket);
    serving.await;
    Ok(())
}

/// hyper answers a malformed request itself.
async fn serve(stream: Stream, visitor: Arc<Visitor>, router: Router) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request
            .extensions_mut()
            .insert(ConnectInfo(visitor.address));
        request.extensions_mut().insert(visitor.clone());
        router.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME_MAX)
        .max_buf_size(HEAD_BYTES_MAX)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    if timeout(CONNECTION_AGE_MAX, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(REQUEST_TIME_MAX, connection).await;
    }
}
