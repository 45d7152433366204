//! A shard's end of every session: its lanes, and the way between them and its Raft groups.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::num::NonZeroU16;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::lane::{self, Lane};
use super::session::Session;
use super::wire::invalid;
use crate::replication::{Frame, Host};
use crate::runtime::{Budget, Mailbox, Shard, Socket, Tls, ZeroCopy};
use crate::security::Stream;

thread_local! {
    static STATION: OnceCell<Rc<Station>> = const { OnceCell::new() };
}

/// What a shard's lanes serve: its [`Host`], except in tests.
pub trait Traffic: 'static {
    fn peer_up(&self, node: i32, boot_id: u64, shard_count: usize);
    fn peer_down(&self, node: i32);
    /// An error ends the session.
    fn receive(&self, node: i32, frame: Bytes) -> io::Result<()>;
    fn outgoing(&self) -> impl Future<Output = Vec<Frame>>
    where
        Self: Sized;
}

impl Traffic for Host {
    fn peer_up(&self, node: i32, boot_id: u64, shard_count: usize) {
        Host::peer_up(self, node, boot_id, shard_count);
    }

    fn peer_down(&self, node: i32) {
        Host::peer_down(self, node);
    }

    fn receive(&self, node: i32, frame: Bytes) -> io::Result<()> {
        Host::receive(self, node, frame).map_err(invalid)
    }

    fn outgoing(&self) -> impl Future<Output = Vec<Frame>> {
        Host::outgoing(self)
    }
}

struct Station {
    runtime: Shard,
    traffic: Rc<dyn Traffic>,
    /// For frames that are being read, and for those that wait to be sent.
    inbound: Rc<Budget>,
    outbound: Rc<Budget>,
    /// By the peer's node id and shard. A lane queues frames even before it is connected.
    lanes: RefCell<FxHashMap<(i32, usize), Rc<Lane>>>,
}

/// Carries this shard's `traffic` from now on. `memory_bytes` is for the frames on their way.
pub fn attach(runtime: &Shard, traffic: Rc<impl Traffic>, memory_bytes: usize) {
    let station = Rc::new(Station {
        runtime: runtime.clone(),
        traffic: traffic.clone(),
        inbound: Budget::new(memory_bytes),
        outbound: Budget::new(memory_bytes),
        lanes: RefCell::default(),
    });
    STATION.with(|cell| assert!(cell.set(station.clone()).is_ok(), "attached twice"));
    runtime.env.spawn(async move {
        loop {
            let frames = traffic.outgoing().await;
            frames.into_iter().for_each(|frame| station.send(frame));
        }
    });
}

impl Station {
    fn send(&self, Frame { node, shard, parts }: Frame) {
        let lanes = self.lanes.borrow();
        if let Some(lane) = lanes.get(&(node, shard)) {
            lane.push(parts, &self.outbound, lanes.len());
        }
    }

    fn open(&self, session: &Session, their_shards: impl Iterator<Item = u16>) {
        let (node, card) = (session.node_id(), &session.card);
        let lanes = their_shards.map(|shard| {
            let lane = Lane::new(&self.outbound);
            ((node, shard.into()), Rc::new(lane))
        });
        self.lanes.borrow_mut().extend(lanes);
        let shard_count = card.shard_count.get().into();
        self.traffic.peer_up(node, card.boot_id, shard_count);
    }

    fn close(&self, node: i32) {
        let mut lanes = self.lanes.take();
        let closing = lanes.extract_if(|key, _| key.0 == node);
        closing.for_each(|(_, lane)| lane.close());
        self.lanes.replace(lanes);
        self.traffic.peer_down(node);
    }

    async fn run_lane(self: Rc<Self>, session: Arc<Session>, lane: Rc<Lane>, socket: Socket) {
        let deliver = |frame| self.traffic.receive(session.node_id(), frame);
        // Closing comes first, so that no frame of one session turns up in the next.
        tokio::select! {
            biased;
            () = lane.until_closed() => {}
            Err(cause) = lane.write(&socket) => session.fail(cause),
            Err(cause) = lane::read(&socket, &self.inbound, deliver) => session.fail(cause),
        }
        socket.shut_down();
    }
}

/// The peer thread's way to the stations. Each hears of events in the order of these calls.
pub struct Shards(pub Arc<[Mailbox]>);

impl Shards {
    pub fn open(&self, session: &Arc<Session>) {
        let shard_count = self.0.len();
        for ours in 0..shard_count {
            let session = session.clone();
            self.post(ours, move |station| {
                let theirs = partners(ours, shard_count, session.card.shard_count);
                station.open(&session, theirs);
            });
        }
    }

    pub fn close(&self, node: i32) {
        for shard in 0..self.0.len() {
            self.post(shard, move |station| station.close(node));
        }
    }

    /// Hands a lane's connection to its shard. One that fits no lane is closed.
    pub fn connect(
        &self,
        session: &Arc<Session>,
        ours: u16,
        theirs: u16,
        stream: Stream,
    ) -> io::Result<()> {
        let (session, (stream, tls)) = (session.clone(), stream.into_parts()?);
        lane::watch_for_stalls(&stream)?;
        if !session.is_closed() {
            self.post(ours.into(), move |station| {
                let key = (session.node_id(), theirs.into());
                let lane = station.lanes.borrow().get(&key).cloned();
                if let Some(lane) = lane.filter(|lane| lane.claim()) {
                    // Pinned pages are scarce, and are left to the replies to consumers.
                    let socket = station.runtime.socket(stream.into(), ZeroCopy::Never);
                    let socket = socket.with_tls(tls.map(Tls::new));
                    let run = station.clone().run_lane(session, lane, socket);
                    station.runtime.env.spawn(run);
                }
            });
        }
        Ok(())
    }

    fn post(&self, shard: usize, job: impl FnOnce(&Rc<Station>) + Send + 'static) {
        if let Some(mailbox) = self.0.get(shard) {
            mailbox.post(|| STATION.with(|it| job(it.get().expect("attached before joining"))));
        }
    }
}

/// The peer's shards that can have a group in common with our `shard`. A group's shard is its id
/// modulo the count, so two shards can if they agree modulo the counts' greatest common divisor.
fn partners(shard: usize, our_count: usize, their_count: NonZeroU16) -> impl Iterator<Item = u16> {
    let (mut divisor, mut rest) = (our_count, usize::from(their_count.get()));
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    ((shard % divisor) as u16..their_count.get()).step_by(divisor)
}

/// A session's lanes, as pairs of our shard and theirs.
pub fn shard_pairs(
    our_count: NonZeroU16,
    their_count: NonZeroU16,
) -> impl Iterator<Item = (u16, u16)> {
    (0..our_count.get()).flat_map(move |ours| {
        partners(ours.into(), our_count.get().into(), their_count).map(move |theirs| (ours, theirs))
    })
}
