//! The typed face of the sessions, for the tasks of any shard.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::registry::{News, NewsQueue, Registry};
use super::session::Message;
use super::wire::{decode, encode};
use super::{Identity, Member, Peer, PeerError, Protocol, dial};
use crate::runtime::from_any_shard;

pub struct Peers<P>(Arc<Registry>, PhantomData<fn(P)>);

impl<P> Clone for Peers<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<P: Protocol> Peers<P> {
    pub(super) fn new(registry: Arc<Registry>) -> Self {
        Self(registry, PhantomData)
    }

    /// Allows sessions with the brokers of this cluster. Every shard must be attached by now.
    pub fn join(&self, cluster_id: String) {
        self.0.join(cluster_id);
    }

    /// The brokers to dial. Others of the same cluster may still dial this one.
    pub fn set_members(&self, members: BTreeMap<i32, Member>) {
        self.0.set_members(members);
    }

    /// A broker that took this one for a member of its cluster before [`Self::join`].
    pub fn early_caller(&self) -> Option<i32> {
        self.0.early_caller()
    }

    pub fn live(&self, node: i32) -> Option<Peer> {
        self.0.session(node).map(|session| session.card.peer())
    }

    /// Notices arrive in order, and none is lost unless the session ends.
    pub fn notify(&self, node: i32, notice: &P::Notice) {
        if let Some(session) = self.0.session(node) {
            session.send(&Message::Notice(encode(notice)));
        }
    }

    pub fn broadcast(&self, notice: &P::Notice) {
        let message = Message::Notice(encode(notice));
        for session in self.0.sessions() {
            session.send(&message);
        }
    }

    /// Waits for as long as the session lasts.
    pub async fn call(&self, node: i32, request: &P::Request) -> Result<P::Reply, PeerError> {
        let down = || PeerError::Unreachable(format!("broker {node} is not connected"));
        let replied = self.0.session(node).ok_or_else(down)?.call(encode(request));
        let reply = from_any_shard(replied).await.map_err(|_| PeerError::Lost)?;
        decode(&reply).map_err(|_| PeerError::Lost)
    }

    /// Asks whoever listens at `address`, over a connection of its own. It needs no cluster.
    pub async fn visit(
        &self,
        address: &str,
        request: &P::Request,
    ) -> Result<(Identity, P::Reply), PeerError> {
        let (registry, address, request) = (self.0.clone(), address.to_owned(), encode(request));
        let visit = async move { dial::visit(&registry, &address, request).await };
        let visited = from_any_shard(self.0.thread.spawn(visit)).await;
        let (identity, reply) = visited.expect("the peer thread lives as long as the process")?;
        Ok((identity, decode(&reply).map_err(|_| PeerError::Lost)?))
    }
}

/// For each peer, `Up` and `Down` take turns, and its notices come between the two.
pub enum Event<P: Protocol> {
    Up(Peer),
    Down(i32),
    Notice {
        from: i32,
        notice: P::Notice,
    },
    /// A visitor holds the secret, but may belong to any cluster or none.
    Request {
        from: Identity,
        request: P::Request,
        reply: Replier<P>,
    },
}

/// If it is dropped unused, the caller gets [`PeerError::Lost`].
pub struct Replier<P>(oneshot::Sender<Bytes>, PhantomData<fn(P)>);

impl<P: Protocol> Replier<P> {
    pub fn send(self, reply: &P::Reply) {
        // The caller may have gone.
        let _ = self.0.send(encode(reply));
    }
}

pub struct Events<P>(NewsQueue, PhantomData<fn(P)>);

impl<P: Protocol> Events<P> {
    pub(super) fn new(queue: NewsQueue) -> Self {
        Self(queue, PhantomData)
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Event<P> {
        loop {
            let received = from_any_shard(self.0.recv()).await;
            let (news, _room) = received.expect("the peer thread lives as long as the process");
            let decoded = match news {
                News::Up(peer) => Ok(Event::Up(peer)),
                News::Down(node) => Ok(Event::Down(node)),
                News::Notice(from, bytes) => {
                    decode(&bytes).map(|notice| Event::Notice { from, notice })
                }
                News::Request(from, bytes, reply) => decode(&bytes).map(|request| Event::Request {
                    from,
                    request,
                    reply: Replier(reply, PhantomData),
                }),
            };
            match decoded {
                Ok(event) => return event,
                Err(error) => tracing::warn!("ignored a malformed message from a peer: {error}"),
            }
        }
    }
}
