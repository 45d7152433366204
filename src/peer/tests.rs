//! Real shards and sockets, with a stand-in for Raft, and handshakes fed arbitrary bytes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::num::NonZeroU16;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use super::handshake::{self, Card, MAGIC, Purpose, VERSION, Verdict};
use super::lane::Lane;
use super::secret::Secret;
use super::session::Message;
use super::station::{Traffic, shard_pairs};
use super::*;
use crate::replication::Frame;
use crate::runtime::{Budget, Condition, Env, Mailbox, mailbox, spawn_shard};

const PATIENCE: Duration = Duration::from_secs(60);
const CLUSTER: &str = "ours";

struct Words;

impl Protocol for Words {
    type Notice = String;
    type Request = String;
    type Reply = String;
}

thread_local! {
    static HERE: RefCell<Option<(Env, Rc<Recorder>)>> = const { RefCell::new(None) };
}

/// Sends what it is given, and reports what it receives, with the shard where that arrived.
struct Recorder {
    shard: usize,
    frames: mpsc::Sender<(usize, Bytes)>,
    outgoing: RefCell<Vec<Frame>>,
    changed: Condition,
}

impl Traffic for Recorder {
    fn peer_up(&self, _: i32, _: u64, _: usize) {}

    fn peer_down(&self, _: i32) {}

    fn receive(&self, _: i32, frame: Bytes) -> io::Result<()> {
        if frame == "bad" {
            return Err(io::Error::other("a bad frame"));
        }
        self.frames
            .send((self.shard, frame))
            .map_err(io::Error::other)
    }

    async fn outgoing(&self) -> Vec<Frame> {
        self.changed
            .until(|| !self.outgoing.borrow().is_empty())
            .await;
        self.outgoing.take()
    }
}

struct Node {
    id: i32,
    member: Member,
    peers: Peers<Words>,
    mailboxes: Arc<[Mailbox]>,
    frames: mpsc::Receiver<(usize, Bytes)>,
    events: mpsc::Receiver<String>,
}

impl Node {
    fn start(id: i32, shard_count: usize) -> Self {
        let (report, frames) = mpsc::channel();
        let (attached, all_attached) = mpsc::channel::<()>();
        let start_shard = |shard| {
            let ((mailbox, inbox), frames) = (mailbox().unwrap(), report.clone());
            let attached = attached.clone();
            let main = async move |runtime: crate::runtime::Shard| {
                let (outgoing, changed) = Default::default();
                let recorder = Rc::new(Recorder {
                    shard,
                    frames,
                    outgoing,
                    changed,
                });
                attach(&runtime, recorder.clone(), 16 << 20);
                HERE.set(Some((runtime.env, recorder)));
                drop(attached);
            };
            spawn_shard("test".into(), rustix::thread::sched_getcpu(), inbox, main).unwrap();
            mailbox
        };
        let mailboxes: Arc<[Mailbox]> = (0..shard_count).map(start_shard).collect();
        drop(attached);
        all_attached.recv().unwrap_err();
        let listener = Listener::bind("127.0.0.1:0".parse().unwrap(), None).unwrap();
        let (address, identity) = (listener.address().to_string(), card(id).identity);
        let member = Member {
            address,
            disk_id: identity.disk_id,
        };
        let (peers, news) = listener.start::<Words>(identity, mailboxes.clone());
        peers.join(CLUSTER.into());
        let (report, events) = mpsc::channel();
        let node = Self {
            id,
            member,
            peers,
            mailboxes,
            frames,
            events,
        };
        node.run(0, move || describe(news, report));
        node
    }

    fn run<F>(
        &self,
        shard: usize,
        task: impl FnOnce() -> F + Send + 'static,
    ) -> mpsc::Receiver<F::Output>
    where
        F: Future<Output: Send> + 'static,
    {
        let (report, output) = mpsc::channel();
        self.mailboxes[shard].post(move || {
            let (env, task) = (HERE.with_borrow(Clone::clone).unwrap().0, task());
            env.spawn(async move { drop(report.send(task.await)) });
        });
        output
    }

    fn dial(&self, other: &Node) {
        self.peers
            .set_members(BTreeMap::from([(other.id, other.member.clone())]));
    }

    fn send(&self, from_shard: usize, node: i32, shard: usize, parts: Vec<Bytes>) {
        self.run(from_shard, async move || {
            let recorder = HERE.with_borrow(Clone::clone).unwrap().1;
            recorder
                .outgoing
                .borrow_mut()
                .push(Frame { node, shard, parts });
            recorder.changed.notify();
        });
    }

    fn call(&self, node: i32, request: &'static str) -> Result<String, PeerError> {
        let peers = self.peers.clone();
        let reply = self.run(0, async move || peers.call(node, &request.into()).await);
        reply.recv_timeout(PATIENCE).unwrap()
    }

    #[track_caller]
    fn expect(&self, event: &str) {
        assert_eq!(self.events.recv_timeout(PATIENCE).unwrap(), event);
    }

    /// Asks for a session by hand, and then says nothing.
    fn approach(&self, card: &Card) -> (Verdict, TcpStream) {
        block_on(async {
            let mut stream = tokio::net::TcpStream::connect(&self.member.address)
                .await
                .unwrap();
            let (secret, purpose) = (Secret::default(), Purpose::Session(Uuid::new_v4()));
            handshake::as_dialler(&mut stream, &secret, card, purpose)
                .await
                .unwrap();
            let verdict = handshake::read_verdict(&mut stream).await.unwrap();
            (verdict, stream.into_std().unwrap())
        })
    }
}

async fn describe(mut news: Events<Words>, report: mpsc::Sender<String>) {
    loop {
        let _ = match news.next().await {
            Event::Up(peer) => report.send(format!("up {}", peer.node_id)),
            Event::Down(node) => report.send(format!("down {node}")),
            Event::Notice { from, notice } => report.send(format!("{from}: {notice}")),
            Event::Request { request, .. } if request == "ignore me" => continue,
            Event::Request {
                from,
                request,
                reply,
            } => {
                reply.send(&format!("{request}, {}", from.node_id));
                continue;
            }
        };
    }
}

fn card(node_id: i32) -> Card {
    let (disk_id, cluster_id) = (Uuid::new_v4(), Some(CLUSTER.into()));
    Card {
        identity: Identity {
            node_id,
            disk_id,
            cluster_id,
        },
        boot_id: disk_id.as_u64_pair().1,
        shard_count: NonZeroU16::MIN,
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build().unwrap().block_on(future)
}

fn pair(shards_of_one: usize, shards_of_two: usize) -> (Node, Node) {
    let (one, two) = (Node::start(1, shards_of_one), Node::start(2, shards_of_two));
    one.dial(&two);
    one.expect("up 2");
    two.expect("up 1");
    (one, two)
}

#[test]
fn frames_of_every_size_reach_the_right_shard_whole_and_in_order() {
    let (one, two) = pair(2, 3);
    let sizes = [0, 1, 16_379, 16_380, 16_381, 5, 3 << 20, 70_000, 9];
    let frames = sizes.map(|size| Bytes::from_iter((0..size).map(|at| (at % 251) as u8)));
    for group in 0..6 {
        for (from, to) in [(&one, &two), (&two, &one)] {
            let (source, target) = (group % from.mailboxes.len(), group % to.mailboxes.len());
            for frame in &frames {
                let middle = frame.len() / 2;
                from.send(
                    source,
                    to.id,
                    target,
                    vec![frame.slice(..middle), frame.slice(middle..)],
                );
            }
            for frame in &frames {
                assert!(to.frames.recv_timeout(PATIENCE).unwrap() == (target, frame.clone()));
            }
        }
    }
}

#[test]
fn notices_calls_and_visits_are_heard_and_answered() {
    let (one, two) = pair(1, 1);
    two.peers.broadcast(&"first".into());
    two.peers.notify(1, &"second".into());
    one.expect("2: first");
    one.expect("2: second");
    assert_eq!(two.call(1, "hello").unwrap(), "hello, 2");
    assert_eq!(two.call(1, "ignore me"), Err(PeerError::Lost));
    assert!(matches!(
        two.call(3, "hello"),
        Err(PeerError::Unreachable(_))
    ));

    let (peers, address) = (one.peers.clone(), two.member.address.clone());
    let visit = one.run(0, async move || peers.visit(&address, &"hi".into()).await);
    let (identity, reply) = visit.recv_timeout(PATIENCE).unwrap().unwrap();
    assert_eq!((identity.disk_id, &*reply), (two.member.disk_id, "hi, 1"));
}

#[test]
fn a_bad_frame_ends_the_session_and_the_next_one_works() {
    let (one, two) = pair(1, 1);
    one.send(0, 2, 0, vec!["bad".into()]);
    for (node, other) in [(&one, 2), (&two, 1)] {
        node.expect(&format!("down {other}"));
        node.expect(&format!("up {other}"));
    }
    one.send(0, 2, 0, vec!["good".into()]);
    assert_eq!(two.frames.recv_timeout(PATIENCE).unwrap().1, "good");
}

#[test]
fn brokers_that_dial_each_other_settle_on_one_session() {
    let (one, two) = (Node::start(1, 1), Node::start(2, 1));
    two.dial(&one);
    one.dial(&two);
    for node in [&one, &two] {
        let quiet = || node.events.recv_timeout(Duration::from_secs(3)).ok();
        let events: Vec<_> = std::iter::from_fn(quiet).take(8).collect();
        assert!(events.len() < 8 && events.len() % 2 == 1, "{events:?}");
    }
    assert_eq!(one.call(2, "hello").unwrap(), "hello, 1");
}

#[test]
fn a_peer_that_falls_silent_is_down_and_calls_to_it_fail() {
    let node = Node::start(1, 1);
    let (verdict, _open) = node.approach(&card(2));
    assert_eq!(verdict, Ok(()));
    node.expect("up 2");
    assert!(node.call(2, "hello").is_err());
    node.expect("down 2");
    assert_eq!(node.peers.live(2), None);
}

#[test]
fn another_cluster_or_a_taken_id_gets_no_session() {
    let (one, _two) = pair(1, 1);
    let mut foreign = card(3);
    foreign.identity.cluster_id = Some("theirs".into());
    for (card, cause) in [
        (foreign, "different clusters"),
        (card(1), "id 1"),
        (card(2), "id 2"),
    ] {
        let verdict = format!("{:?}", one.approach(&card).0);
        assert!(verdict.contains(cause), "{verdict}");
    }
    let mut joining = card(4);
    joining.identity.cluster_id = None;
    assert_eq!(one.approach(&joining).0, Err(handshake::Rejection::NotNow));
    assert_eq!(one.call(2, "hello").unwrap(), "hello, 1");
}

#[test]
fn the_listed_disk_takes_its_id_from_one_that_was_replaced() {
    let (one, two) = (Node::start(1, 1), Node::start(2, 1));
    let _replaced = one.approach(&card(2));
    one.expect("up 2");
    one.dial(&two);
    two.dial(&one);
    one.expect("down 2");
    one.expect("up 2");
    two.expect("up 1");
}

#[test]
fn silent_and_garbled_connections_are_closed_and_keep_no_broker_out() {
    let (one, two) = (Node::start(1, 1), Node::start(2, 1));
    let connect = || TcpStream::connect(&two.member.address).unwrap();
    let mut strangers: Vec<_> = (0..accept::HANDSHAKES_MAX + 10)
        .map(|_| connect())
        .collect();
    strangers.push(connect());
    strangers
        .last()
        .unwrap()
        .write_all(b"GET / HTTP/1.1\r\n")
        .unwrap();
    one.dial(&two);
    two.expect("up 1");
    for mut stranger in strangers {
        stranger.set_read_timeout(Some(PATIENCE)).unwrap();
        let read = stranger.read(&mut [0]).map_err(|error| error.kind());
        assert!(
            matches!(read, Ok(0) | Err(io::ErrorKind::ConnectionReset)),
            "{read:?}"
        );
    }
}

#[test]
fn a_stuck_lane_stays_bounded_and_leaves_room_for_votes_and_for_other_lanes() {
    let (budget, records) = (Budget::new(4 << 20), Bytes::from(vec![0; 1 << 20]));
    let (stuck, other) = (Lane::new(&budget), Lane::new(&budget));
    let takes = |lane: &Lane, frame: Bytes| {
        let before = budget.used();
        lane.push(vec![frame], &budget, 2);
        budget.used() > before
    };
    assert_eq!(
        (0..100).filter(|_| takes(&stuck, records.clone())).count(),
        4
    );
    assert!(takes(&stuck, "a vote".into()));
    assert!((0..100_000).any(|_| !takes(&stuck, "a vote".into())));
    assert!(takes(&other, records));
}

#[test]
fn a_handshake_succeeds_only_between_holders_of_one_secret() {
    for (dialler, acceptor) in [("a", "a"), ("", ""), ("a", "b"), ("", "a"), ("a", "")] {
        let (mut left, mut right) = tokio::io::duplex(1024);
        let (one, two) = (card(1), card(2));
        let secrets = [dialler, acceptor].map(|text| Secret(text.into()));
        let (dialled, accepted) = block_on(futures::future::join(
            handshake::as_dialler(&mut left, &secrets[0], &one, Purpose::Visit),
            handshake::as_acceptor(&mut right, &secrets[1], &two),
        ));
        if dialler == acceptor {
            assert_eq!((dialled, accepted), (Ok(two), Ok((one, Purpose::Visit))));
        } else {
            assert!(matches!(dialled, Err(PeerError::Refused(_))));
            assert!(matches!(accepted, Err(PeerError::Refused(_))));
        }
    }
}

#[test]
fn a_secret_is_needed_off_loopback_and_reads_alike_from_any_editor() {
    let refusal = Listener::bind("0.0.0.0:0".parse().unwrap(), None)
        .err()
        .unwrap();
    assert!(refusal.to_string().contains("--cluster-secret-file"));
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |text: &str| {
        std::fs::write(&file, text).unwrap();
        Secret::read(file.path()).map(|secret| secret.0).ok()
    };
    let clean = "0123456789abcdef";
    for saved in [
        clean,
        "0123456789abcdef\n",
        "\u{feff}0123456789abcdef\r\n\r\n",
    ] {
        assert_eq!(read(saved), Some(clean.into()));
    }
    assert_eq!(
        [read(""), read("too short\n"), read(&"x".repeat(5000))],
        [None, None, None]
    );
}

proptest! {
    #[test]
    fn lanes_are_exactly_the_pairs_of_shards_that_share_a_group(ours in 1..40u16, theirs in 1..40u16) {
        let lanes: Vec<_> = shard_pairs(ours.try_into()?, theirs.try_into()?).collect();
        let shared: BTreeSet<_> = (0..ours * theirs).map(|id| (id % ours, id % theirs)).collect();
        prop_assert_eq!(lanes, Vec::from_iter(shared));
    }

    #[test]
    fn no_bytes_pass_a_handshake_without_the_secret(
        flips in vec((any::<prop::sample::Index>(), any::<u8>()), 0..3),
        proof in prop_oneof![vec(any::<u8>(), 0..40), vec(0..2u8, 32..=33)],
    ) {
        let greeting = wire::encode(&(Uuid::nil(), card(1), Purpose::Visit));
        let (secret, ours) = (Secret("secret".into()), card(2));
        block_on(async {
            let mut sent = Vec::new();
            wire::write(&mut sent, &[MAGIC, &[VERSION], &greeting].concat()).await.unwrap();
            wire::write(&mut sent, &proof).await.unwrap();
            for (at, byte) in flips {
                *at.get_mut(&mut sent) = byte;
            }
            let stream = || tokio::io::join(&sent[..], tokio::io::sink());
            assert!(handshake::as_acceptor(&mut stream(), &secret, &ours).await.is_err());
            assert!(handshake::as_dialler(&mut stream(), &secret, &ours, Purpose::Visit).await.is_err());
        });
    }
}

/// Holding the secret is no licence to bring a broker down.
#[test]
fn no_bytes_in_a_session_or_on_a_lane_stop_a_broker() {
    let (one, two) = pair(2, 1);
    let frame = prop_oneof![
        vec(any::<u8>(), 0..24),
        vec(0..5u8, 0..12),
        any::<u64>().prop_map(|number| wire::encode(&Message::Reply(number, None)).into()),
    ];
    let nodes = std::cell::Cell::new(10);
    let config = ProptestConfig::with_cases(64);
    proptest!(config, |(frames in vec(frame, 1..4), tail in vec(any::<u8>(), 0..8), shards: (u8, u8), count in 1..5u16)| {
        let shard_count = count.try_into()?;
        let card = Card { shard_count, ..card(nodes.replace(nodes.get() + 1)) };
        let session = Uuid::new_v4();
        let (dialler_shard, acceptor_shard) = (u16::from(shards.0 % 5), u16::from(shards.1 % 3));
        let lane = Purpose::Lane { session, dialler_shard, acceptor_shard };
        block_on(async {
            let mut streams = Vec::new();
            for purpose in [Purpose::Session(session), lane, Purpose::Visit] {
                let mut stream = tokio::net::TcpStream::connect(&one.member.address).await.unwrap();
                handshake::as_dialler(&mut stream, &Secret::default(), &card, purpose).await.unwrap();
                streams.push(stream);
            }
            for stream in streams.iter_mut().rev() {
                for frame in &frames {
                    let _ = wire::write(stream, frame).await;
                }
                let _ = stream.write_all(&tail).await;
            }
        });
        prop_assert_eq!(two.call(1, "hello")?, "hello, 2");
    });
    two.send(0, 1, 1, vec!["still there".into()]);
    let frames = || one.frames.recv_timeout(PATIENCE).ok();
    assert!(std::iter::from_fn(frames).any(|(_, frame)| frame == "still there"));
}
