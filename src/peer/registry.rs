//! Which brokers there are, and which of them this one has a session with.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::handshake::{Card, Rejection};
use super::secret::Secret;
use super::session::Session;
use super::station::Shards;
use super::{Identity, Member, Peer, dial};
use crate::security::Certificates;

/// With this much waiting to be handled, control connections stop being read.
const UNREAD_BYTES_MAX: usize = 4 << 20;
const MESSAGE_OVERHEAD_BYTES: usize = 256;

/// An [`Event`](super::Event) before it is decoded.
pub enum News {
    Up(Peer),
    Down(i32),
    Notice(i32, Bytes),
    Request(Identity, Bytes, oneshot::Sender<Bytes>),
}

/// A message's place among those waiting to be handled.
pub type Room = Option<OwnedSemaphorePermit>;
pub type NewsQueue = mpsc::UnboundedReceiver<(News, Room)>;

pub struct Registry {
    pub secret: Secret,
    pub certificates: Option<Certificates>,
    pub shards: Shards,
    pub thread: Handle,
    state: Mutex<State>,
    news: mpsc::UnboundedSender<(News, Room)>,
    unread: Arc<Semaphore>,
}

struct State {
    card: Card,
    joined: bool,
    /// A broker that asked for a session before this one had a cluster.
    early_caller: Option<i32>,
    /// Each has a task that dials it, which ends when its token is dropped.
    members: BTreeMap<i32, (Member, Arc<()>)>,
    sessions: BTreeMap<i32, Arc<Session>>,
}

impl Registry {
    pub fn new(
        card: Card,
        secret: Secret,
        certificates: Option<Certificates>,
        shards: Shards,
        thread: Handle,
    ) -> (Arc<Self>, NewsQueue) {
        let (news, queue) = mpsc::unbounded_channel();
        let state = State {
            card,
            joined: false,
            early_caller: None,
            members: BTreeMap::new(),
            sessions: BTreeMap::new(),
        };
        let registry = Self {
            secret,
            certificates,
            shards,
            thread,
            state: Mutex::new(state),
            news,
            unread: Arc::new(Semaphore::new(UNREAD_BYTES_MAX)),
        };
        (Arc::new(registry), queue)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    pub fn card(&self) -> Card {
        self.state().card.clone()
    }

    pub fn join(&self, cluster_id: String) {
        let mut state = self.state();
        state.card.identity.cluster_id = Some(cluster_id);
        state.joined = true;
    }

    pub fn set_members(self: &Arc<Self>, mut members: BTreeMap<i32, Member>) {
        let mut state = self.state();
        members.remove(&state.card.identity.node_id);
        let unchanged = |node: &i32, known: &mut (Member, _)| members.get(node) == Some(&known.0);
        state.members.retain(unchanged);
        for (node, member) in members {
            state.members.entry(node).or_insert_with(|| {
                let (token, address) = (Arc::new(()), member.address.clone());
                let dial = dial::keep(self.clone(), node, address, Arc::downgrade(&token));
                self.thread.spawn(dial);
                (member, token)
            });
        }
    }

    pub fn early_caller(&self) -> Option<i32> {
        self.state().early_caller
    }

    pub fn lacks_session(&self, node: i32) -> bool {
        let state = self.state();
        state.joined && !state.sessions.contains_key(&node)
    }

    pub fn session(&self, node: i32) -> Option<Arc<Session>> {
        self.state().sessions.get(&node).cloned()
    }

    pub fn sessions(&self) -> Vec<Arc<Session>> {
        self.state().sessions.values().cloned().collect()
    }

    /// Makes `session` the one with its peer, if it may be. Both ends decide by the same rules.
    pub fn admit(&self, session: &Arc<Session>) -> Result<(), Rejection> {
        let (mut state, peer) = (self.state(), session.card.peer());
        if !state.joined {
            state.early_caller = Some(peer.node_id);
        }
        state.judge(session)?;
        if let Some(old) = state.sessions.insert(peer.node_id, session.clone()) {
            self.announce_end(&old, &io::Error::other("a new session replaces it"));
        }
        tracing::info!(
            broker = peer.node_id,
            "connected to broker {}",
            peer.node_id
        );
        self.shards.open(session);
        self.report(News::Up(peer), None);
        Ok(())
    }

    pub fn end(&self, session: &Session, cause: &io::Error) {
        let (mut state, node) = (self.state(), session.node_id());
        if state
            .sessions
            .get(&node)
            .is_some_and(|it| it.id == session.id)
        {
            state.sessions.remove(&node);
            self.announce_end(session, cause);
        }
    }

    fn announce_end(&self, session: &Session, cause: &io::Error) {
        let node = session.node_id();
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => {
                tracing::info!(broker = node, "broker {node} closed its connection")
            }
            _ => tracing::info!(
                broker = node,
                "lost the connection to broker {node}: {cause}"
            ),
        }
        session.close();
        self.shards.close(node);
        self.report(News::Down(node), None);
    }

    pub async fn room_for(&self, message: &[u8]) -> Room {
        let bytes = (message.len() + MESSAGE_OVERHEAD_BYTES).min(UNREAD_BYTES_MAX);
        let room = self.unread.clone().acquire_many_owned(bytes as u32);
        room.await.ok()
    }

    pub fn report(&self, news: News, room: Room) {
        // Nobody listens while the process is ending.
        let _ = self.news.send((news, room));
    }
}

impl State {
    fn judge(&self, new: &Session) -> Result<(), Rejection> {
        let (ours, theirs) = (&self.card.identity, &new.card.identity);
        let node = theirs.node_id;
        let taken = || {
            Err(Rejection::Because(format!(
                "a live broker has the id {node} already: give each broker its own --node-id"
            )))
        };
        // It may have joined since it sent its card.
        if !self.joined || theirs.cluster_id.is_none() {
            return Err(Rejection::NotNow);
        }
        if ours.cluster_id != theirs.cluster_id {
            return Err(Rejection::Because(
                "the two brokers belong to different clusters: check --data-dir and --peer-listen"
                    .into(),
            ));
        }
        if node == ours.node_id {
            return taken();
        }
        // Our list may be out of date, so it only settles a contest, and never shuts anyone out.
        let Some(old) = self.sessions.get(&node) else {
            return Ok(());
        };
        if old.card.boot_id == new.card.boot_id {
            // When both dial at once, the lower id's session stands.
            return match new.dialler <= old.dialler {
                true => Ok(()),
                false => Err(Rejection::NotNow),
            };
        }
        let listed = self.members.get(&node).map(|(member, _)| member.disk_id);
        let is_listed = |session: &Session| listed == Some(session.card.identity.disk_id);
        match is_listed(new) && !is_listed(old) {
            true => Ok(()),
            false => taken(),
        }
    }
}
