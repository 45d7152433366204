//! The connections that this broker opens.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio::time::sleep;
use uuid::Uuid;

use super::handshake::{self, Card, Purpose, Rejection, TIME_MAX};
use super::registry::Registry;
use super::session::Session;
use super::station::shard_pairs;
use super::wire::{self, MESSAGE_BYTES_MAX};
use super::{Identity, PeerError};
use crate::security::Stream;

const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(1);
const LANES_AT_ONCE: usize = 8;
pub const VISIT_TIME_MAX: Duration = Duration::from_secs(30);

/// Dials `node` whenever there is no session with it, for as long as it is `wanted`.
pub async fn keep(registry: Arc<Registry>, node: i32, address: String, wanted: Weak<()>) {
    let (mut pause, mut complaint) = (PAUSE_MIN, None);
    // Both brokers dial. The one whose session would give way lets the other go first.
    let gives_way = registry.card().identity.node_id > node;
    while wanted.strong_count() > 0 {
        if gives_way && registry.lacks_session(node) {
            sleep(PAUSE_MIN * 2).await;
        }
        if registry.lacks_session(node) {
            match open_session(&registry, node, &address).await {
                Err(error) if complaint.as_ref() != Some(&error) => {
                    tracing::warn!(
                        broker = node,
                        "cannot connect to broker {node} at {address}: {error}"
                    );
                    complaint = Some(error);
                }
                _ => {}
            }
        }
        if let Some(session) = registry.session(node) {
            session.ended().await;
            (pause, complaint) = (PAUSE_MIN, None);
        }
        sleep(pause).await;
        if registry.lacks_session(node) {
            pause = (pause * 2).min(PAUSE_MAX);
        }
    }
}

async fn open_session(registry: &Arc<Registry>, node: i32, address: &str) -> Result<(), PeerError> {
    let id = Uuid::new_v4();
    let (mut stream, card) = connect(registry, address, address, Purpose::Session(id)).await?;
    let (answered, resolved) = (card.identity.node_id, stream.tcp().peer_addr()?);
    let verdict = wire::within(TIME_MAX, handshake::read_verdict(&mut stream)).await?;
    let (session, orders) = Session::new(id, card, registry.card().identity.node_id);
    match verdict.and_then(|()| registry.admit(&session)) {
        Ok(()) => {}
        Err(Rejection::NotNow) => return Ok(()),
        Err(Rejection::Because(why)) => return Err(PeerError::Refused(why)),
    }
    tokio::spawn(session.clone().run(registry.clone(), stream, orders));
    if let Err(error) = open_lanes(registry, &session, address, resolved).await {
        session.fail(std::io::Error::other(error));
    }
    match answered == node {
        true => Ok(()),
        false => Err(PeerError::Refused(format!(
            "broker {answered} listens there"
        ))),
    }
}

async fn open_lanes(
    registry: &Registry,
    session: &Arc<Session>,
    address: &str,
    resolved: SocketAddr,
) -> Result<(), PeerError> {
    let pairs = shard_pairs(registry.card().shard_count, session.card.shard_count);
    let open = |(ours, theirs)| async move {
        let purpose = Purpose::Lane {
            session: session.id,
            dialler_shard: ours,
            acceptor_shard: theirs,
        };
        let (stream, _) = connect(registry, address, resolved, purpose).await?;
        Ok(registry.shards.connect(session, ours, theirs, stream)?)
    };
    let pairs = stream::iter(pairs).map(Ok);
    pairs.try_for_each_concurrent(LANES_AT_ONCE, open).await
}

pub async fn visit(
    registry: &Registry,
    address: &str,
    request: Bytes,
) -> Result<(Identity, Bytes), PeerError> {
    let (mut stream, card) = connect(registry, address, address, Purpose::Visit).await?;
    let exchange = async {
        wire::write(&mut stream, &request).await?;
        wire::read(&mut stream, MESSAGE_BYTES_MAX).await
    };
    let reply = wire::within(VISIT_TIME_MAX, exchange).await;
    Ok((card.identity, reply.map_err(|_| PeerError::Lost)?))
}

/// Connects to `target`, which must have a certificate for `address` if peers use TLS.
async fn connect(
    registry: &Registry,
    address: &str,
    target: impl ToSocketAddrs,
    purpose: Purpose,
) -> Result<(Stream, Card), PeerError> {
    let connect = async {
        let tcp = TcpStream::connect(target).await?;
        tcp.set_nodelay(true)?;
        let mut stream = match registry
            .certificates
            .as_ref()
            .and_then(|it| it.for_dialling_peers())
        {
            Some(config) => Stream::connect_tls(tcp, address, config, 0).await?,
            None => Stream::Plain(tcp),
        };
        let ours = registry.card();
        let theirs = handshake::as_dialler(&mut stream, &registry.secret, &ours, purpose).await?;
        Ok((stream, theirs))
    };
    wire::within(TIME_MAX, connect).await
}
