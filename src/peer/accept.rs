//! The connections that other brokers open. Until it has proved itself, each costs little
//! memory for a few seconds.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::PeerError;
use super::dial::VISIT_TIME_MAX;
use super::handshake::{self, Card, Purpose, Rejection, TIME_MAX};
use super::registry::{News, Registry};
use super::session::Session;
use super::wire::{self, MESSAGE_BYTES_MAX};
use crate::security::Stream;

/// Beyond this the oldest is dropped, so that silent connections cannot keep a broker out.
pub const HANDSHAKES_MAX: usize = 64;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub async fn serve(registry: Arc<Registry>, listener: TcpListener) {
    let mut handshakes: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                handshakes.retain(|handshake| !handshake.is_finished());
                if handshakes.len() == HANDSHAKES_MAX {
                    handshakes.drain(..1).for_each(|oldest| oldest.abort());
                }
                handshakes.push_back(tokio::spawn(receive(registry.clone(), stream)));
                tokio::task::yield_now().await;
            }
            Err(error) => {
                complain(format_args!("cannot accept a peer's connection: {error}"));
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    }
}

async fn receive(registry: Arc<Registry>, stream: TcpStream) {
    let (Ok(address), Ok(())) = (stream.peer_addr(), stream.set_nodelay(true)) else {
        return;
    };
    let greeted = wire::within(TIME_MAX, greet(&registry, stream)).await;
    // A task of its own, as only handshakes may be dropped to make room.
    tokio::spawn(async move {
        let served = async { serve_purpose(registry, greeted?).await };
        if let Err(PeerError::Refused(why)) = served.await {
            complain(format_args!("refused a broker at {}: {why}", address.ip()));
        }
    });
}

async fn greet(registry: &Registry, tcp: TcpStream) -> Result<(Stream, Card, Purpose), PeerError> {
    let refuse = |why: &str| Err(PeerError::Refused(why.into()));
    let mut stream = match (Stream::offers_tls(&tcp).await?, &registry.certificates) {
        (true, Some(it)) => Stream::accept_tls(tcp, it.for_accepting()).await?,
        (true, None) => return refuse("it uses TLS, and this broker has no --tls-cert-file"),
        (false, Some(it)) if it.for_dialling_peers().is_some() => {
            return refuse("it does not use TLS: give it --tls-peer-ca-file too");
        }
        (false, _) => Stream::Plain(tcp),
    };
    let ours = registry.card();
    let (card, purpose) = handshake::as_acceptor(&mut stream, &registry.secret, &ours).await?;
    Ok((stream, card, purpose))
}

async fn serve_purpose(
    registry: Arc<Registry>,
    (mut stream, card, purpose): (Stream, Card, Purpose),
) -> Result<(), PeerError> {
    let node = card.identity.node_id;
    match purpose {
        Purpose::Visit => wire::within(VISIT_TIME_MAX, answer(&registry, stream, card)).await?,
        Purpose::Session(id) => {
            let (session, orders) = Session::new(id, card, node);
            let verdict = registry.admit(&session);
            // If this fails, so will the session's first read.
            let _ = wire::write(&mut stream, &wire::encode(&verdict)).await;
            match verdict {
                Ok(()) => session.run(registry, stream, orders).await,
                Err(Rejection::NotNow) => {}
                Err(Rejection::Because(why)) => return Err(PeerError::Refused(why)),
            }
        }
        Purpose::Lane {
            session,
            dialler_shard: theirs,
            acceptor_shard: ours,
        } => {
            if let Some(session) = registry.session(node).filter(|it| it.id == session) {
                registry.shards.connect(&session, ours, theirs, stream)?;
            }
        }
    }
    Ok(())
}

async fn answer(registry: &Registry, mut stream: Stream, card: Card) -> io::Result<()> {
    let request = wire::read(&mut stream, MESSAGE_BYTES_MAX).await?;
    let (room, (reply, replied)) = (registry.room_for(&request).await, oneshot::channel());
    registry.report(News::Request(card.identity, request, reply), room);
    wire::write(&mut stream, &replied.await.map_err(io::Error::other)?).await
}

fn complain(complaint: impl std::fmt::Display) {
    thread_local! {
        static LAST: std::cell::Cell<Option<Instant>> = const { std::cell::Cell::new(None) };
    }
    if LAST
        .get()
        .is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL)
    {
        LAST.set(Some(Instant::now()));
        tracing::warn!("{complaint}");
    }
}
