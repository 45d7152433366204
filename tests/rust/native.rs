//! The broker's end of the native protocol, driven frame by frame.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest, TopicName};
use leat::client::{Client, Destination, NewTopic};
use leat::error::{ErrorCode, Refusal};
use leat::native::*;
use leat::record::{self, BatchBuilder, Compression, Offset, RecordHeader, Sequence};

use crate::broker::Broker;

const TOPIC: &str = "t";
/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);
/// What the broker fills in: the base offset, the length beside it, and the leader epoch.
const STAMP_BYTES: usize = 16;

struct Peer {
    socket: TcpStream,
    welcome: Welcome,
    received: BytesMut,
}

impl Peer {
    fn connect(broker: &Broker, hello: Hello) -> Self {
        let mut socket = TcpStream::connect(&broker.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.write_all(&hello.encode()).unwrap();
        let mut greeting = [0; Welcome::BYTES];
        socket.read_exact(&mut greeting).unwrap();
        Self {
            socket,
            welcome: Welcome::decode(&greeting).unwrap(),
            received: BytesMut::new(),
        }
    }

    fn send(&mut self, requests: &[Request]) {
        self.socket.write_all(&wire(requests)).unwrap();
    }

    /// `None` once the broker has hung up.
    fn receive(&mut self) -> Option<Reply> {
        let mut block = [0; 64 << 10];
        loop {
            if let Some(frame) = split_frame(&mut self.received) {
                return Some(Reply::decode(frame).unwrap());
            }
            match self.socket.read(&mut block) {
                Ok(0) => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return None,
                length => self.received.extend_from_slice(&block[..length.unwrap()]),
            }
        }
    }

    fn resolve(&mut self, topic: &str) -> Result<Vec<Placement>, Refusal> {
        let topic = topic.into();
        self.send(&[Request::Resolve { id: 7, topic }]);
        match self.receive() {
            Some(Reply::Resolved { id: 7, outcome }) => Ok(outcome?.partitions),
            other => panic!("{other:?}"),
        }
    }

    fn acks(&mut self) -> Vec<Ack> {
        match self.receive() {
            Some(Reply::Acks(acks)) => acks,
            other => panic!("{other:?}"),
        }
    }

    fn produce(&mut self, appends: &[(Handle, &Bytes)]) -> Vec<Result<i64, ErrorCode>> {
        self.send(&[produce(0, appends)]);
        let brief = |outcome: Result<Stored, Refusal>| {
            outcome.map(|it| it.base_offset.0).map_err(|it| it.code)
        };
        self.acks()
            .remove(0)
            .outcomes
            .into_iter()
            .map(brief)
            .collect()
    }

    fn pushes(&mut self) -> Vec<Push> {
        match self.receive() {
            Some(Reply::Pushes(pushes)) => pushes,
            other => panic!("{other:?}"),
        }
    }

    /// Each push of the next frame, as its subscription and its next offset.
    fn progress(&mut self) -> Vec<(u32, Result<i64, ErrorCode>)> {
        let brief =
            |Push { id, outcome }| (id, outcome.map(|it| it.next_offset.0).map_err(|it| it.code));
        self.pushes().into_iter().map(brief).collect()
    }

    /// A push that was due when the first ping arrived would come before the second pong.
    fn assert_nothing_is_due(&mut self) {
        for id in 0..2 {
            self.send(&[Request::Ping { id }]);
            assert_eq!(self.receive(), Some(Reply::Pong { id }));
        }
    }
}

/// A broker with a topic of four partitions, and a connection to the shard of partitions 0 and 2.
struct Scene {
    broker: Broker,
    client: Client,
    peer: Peer,
    handles: Vec<Handle>,
}

impl Scene {
    async fn new() -> Self {
        let broker = Broker::start();
        let client = Client::connect(&broker.address, Default::default())
            .await
            .unwrap();
        client.create_topic(&NewTopic::new(TOPIC, 4)).await.unwrap();
        let places = Peer::connect(&broker, Hello::new(ANY_SHARD))
            .resolve(TOPIC)
            .unwrap();
        assert_ne!(places[0].shard, places[1].shard);
        Self {
            peer: Peer::connect(&broker, Hello::new(places[0].shard)),
            handles: places.iter().map(|place| place.handle).collect(),
            broker,
            client,
        }
    }

    fn another_peer(&self) -> Peer {
        Peer::connect(&self.broker, Hello::new(self.peer.welcome.shard))
    }
}

fn wire(requests: &[Request]) -> Vec<u8> {
    let mut encoder = Encoder::new();
    requests
        .iter()
        .for_each(|request| request.encode(&mut encoder));
    encoder.take().concat()
}

fn produce(id: u32, appends: &[(Handle, &Bytes)]) -> Request {
    let append = |&(handle, batch): &(Handle, &Bytes)| Append {
        handle,
        batch: batch.clone(),
    };
    Request::Produce {
        id,
        appends: appends.iter().map(append).collect(),
    }
}

fn subscribe(id: u32, handle: Handle, offset: i64) -> Request {
    let (offset, push_bytes_max) = (Offset(offset), 1 << 20);
    Request::Subscribe(vec![Subscription {
        id,
        handle,
        offset,
        push_bytes_max,
    }])
}

fn credit(bytes: usize) -> Request {
    Request::Credit {
        bytes: bytes as u32,
    }
}

fn batch_of(value_bytes: usize, codec: Compression) -> Bytes {
    let mut builder = BatchBuilder::new();
    let headers = [RecordHeader {
        name: b"name",
        value: None,
    }];
    builder.push(
        record::NO_TIMESTAMP,
        None,
        Some(&vec![7; value_bytes]),
        &headers,
    );
    builder.finish(codec, Sequence::NONE)
}

fn small_batch() -> Bytes {
    batch_of(100, Compression::None)
}

#[test]
fn a_connection_is_served_by_the_shard_that_it_names() {
    let broker = Broker::start();
    for shard in [0, 0, 1, 1] {
        let mut peer = Peer::connect(&broker, Hello::new(shard));
        assert_eq!((peer.welcome.shard, peer.welcome.shard_count), (shard, 2));
        peer.assert_nothing_is_due();
    }
    assert!(Peer::connect(&broker, Hello::new(2)).welcome.shard < 2);
}

#[test]
fn a_newer_client_is_met_at_our_version_or_told_it_before_we_hang_up() {
    let broker = Broker::start();
    let offer = |version_min| Hello {
        version_min,
        version_max: 9,
        shard: 0,
    };
    let mut flexible = Peer::connect(&broker, offer(1));
    assert_eq!(flexible.welcome.version, 1);
    flexible.assert_nothing_is_due();
    let mut too_new = Peer::connect(&broker, offer(2));
    assert_eq!((too_new.welcome.version, too_new.receive()), (1, None));
}

#[tokio::test]
async fn batches_cross_between_the_protocols_byte_for_byte() {
    let Scene {
        broker: _broker,
        client,
        mut peer,
        handles,
    } = Scene::new().await;
    let name = TopicName(TOPIC.into());
    let mut sent = Vec::new();
    for codec in Compression::ALL {
        let batch = batch_of(50_000, codec);
        assert_eq!(
            peer.produce(&[(handles[0], &batch)]),
            [Ok(sent.len() as i64)]
        );
        let partition = PartitionProduceData::default().with_records(Some(batch.clone()));
        let topic = TopicProduceData::default().with_name(name.clone());
        let topic = topic.with_partition_data(vec![partition]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_topic_data(vec![topic]);
        client
            .request_up_to(Destination::Any, &request, 12)
            .await
            .unwrap();
        sent.extend([batch.slice(STAMP_BYTES..), batch.slice(STAMP_BYTES..)]);
    }

    let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default()
        .with_topic(name)
        .with_partitions(vec![partition]);
    let request = FetchRequest::default().with_topics(vec![topic]);
    let response = client
        .request_up_to(Destination::Any, &request, 12)
        .await
        .unwrap();
    let fetched = response.responses[0].partitions[0].records.clone().unwrap();
    let stored = record::batches(&fetched).map(|(_, batch)| &batch[STAMP_BYTES..]);
    assert!(stored.eq(&sent));

    peer.send(&[subscribe(0, handles[0], 0), credit(1 << 20)]);
    assert!(peer.pushes().remove(0).outcome.unwrap().batches == [fetched]);
}

#[tokio::test]
async fn each_append_has_its_own_outcome_on_whichever_shard() {
    let mut scene = Scene::new().await;
    let (good, handles) = (small_batch(), &scene.handles);
    let cut = good.slice(..70);
    let unknown = Err(ErrorCode::UnknownTopicOrPartition);
    let (appends, expected): (Vec<_>, Vec<_>) = [
        ((handles[0], &good), Ok(0)),
        ((handles[1], &good), Ok(0)),
        ((handles[1], &cut), Err(ErrorCode::InvalidRecord)),
        ((handles[1], &good), Ok(1)),
        // The broker's own logs have handles like these.
        ((Handle(0), &good), unknown),
        ((Handle(1), &good), unknown),
        ((Handle(u64::MAX), &good), unknown),
    ]
    .into_iter()
    .unzip();
    assert_eq!(scene.peer.produce(&appends), expected);
    assert_eq!(scene.peer.produce(&[]), []);
}

#[tokio::test]
async fn pipelined_appends_keep_their_order_share_frames_and_survive_a_kill() {
    let mut scene = Scene::new().await;
    let (count, batch, handles) = (3000, small_batch(), &scene.handles);
    let request = |id: u32| produce(id, &[(handles[id as usize % 2], &batch)]);
    scene.peer.send(&Vec::from_iter((0..count).map(request)));
    let (mut acks, mut frame_count) = (Vec::new(), 0);
    while acks.len() < count as usize {
        acks.extend(scene.peer.acks());
        frame_count += 1;
    }
    assert!(frame_count < count);
    acks.sort_by_key(|ack| ack.id);
    for (id, ack) in (0..).zip(acks) {
        let offset = ack.outcomes[0].as_ref().unwrap().base_offset;
        assert_eq!((ack.id, offset), (id, Offset(i64::from(id / 2))));
    }

    scene.broker.kill();
    scene.broker.restart();
    let appends = [(handles[0], &batch), (handles[1], &batch)];
    assert_eq!(scene.another_peer().produce(&appends), [Ok(1500), Ok(1500)]);
}

#[tokio::test]
async fn pushes_stop_at_the_credit_and_an_overdraft_must_be_repaid() {
    let mut scene = Scene::new().await;
    let (peer, batch, handle) = (&mut scene.peer, small_batch(), scene.handles[0]);
    peer.produce(&[(handle, &batch); 9]);
    peer.send(&[subscribe(5, handle, 1)]);
    peer.assert_nothing_is_due();
    peer.send(&[credit(3 * batch.len())]);
    assert_eq!(peer.progress(), [(5, Ok(4))]);
    peer.assert_nothing_is_due();
    peer.send(&[credit(1)]);
    assert_eq!(peer.progress(), [(5, Ok(5))]);
    peer.send(&[credit(batch.len() - 1)]);
    peer.assert_nothing_is_due();
    peer.send(&[credit(1)]);
    assert_eq!(peer.progress(), [(5, Ok(6))]);
}

#[tokio::test]
async fn subscriptions_take_turns_when_credit_is_short() {
    let mut scene = Scene::new().await;
    let (peer, batch) = (&mut scene.peer, small_batch());
    for (id, &handle) in (0..).zip(&scene.handles) {
        peer.produce(&[(handle, &batch); 3]);
        peer.send(&[subscribe(id, handle, 0)]);
    }
    for turn in 0..12 {
        peer.send(&[credit(batch.len())]);
        assert_eq!(peer.progress(), [(turn % 4, Ok(i64::from(turn / 4 + 1)))]);
    }
}

#[tokio::test]
async fn a_subscription_follows_the_tail_until_it_is_replaced_or_dropped() {
    let mut scene = Scene::new().await;
    let (mut writer, batch) = (scene.another_peer(), small_batch());
    let peer = &mut scene.peer;
    peer.send(&[credit(1 << 20)]);
    for &handle in &scene.handles {
        peer.send(&[subscribe(1, handle, 0)]);
        for end in 1..3 {
            peer.assert_nothing_is_due();
            writer.produce(&[(handle, &batch)]);
            assert_eq!(peer.progress(), [(1, Ok(end))]);
        }
    }
    peer.send(&[Request::Unsubscribe(vec![1, 99])]);
    peer.assert_nothing_is_due();
    for &handle in &scene.handles {
        writer.produce(&[(handle, &batch)]);
    }
    peer.assert_nothing_is_due();
}

#[tokio::test]
async fn an_error_ends_one_subscription_and_a_deleted_topics_handles_stay_dead() {
    let mut scene = Scene::new().await;
    let (peer, handle) = (&mut scene.peer, scene.handles[0]);
    let unknown = Err(ErrorCode::UnknownTopicOrPartition);
    peer.send(&[subscribe(0, handle, 0), credit(1 << 20)]);
    for (request, expected) in [
        (subscribe(1, handle, 1), Err(ErrorCode::OffsetOutOfRange)),
        (
            subscribe(1, handle, i64::MIN),
            Err(ErrorCode::OffsetOutOfRange),
        ),
        (subscribe(1, Handle(0), 0), unknown),
    ] {
        peer.send(&[request]);
        assert_eq!(peer.progress(), [(1, expected)]);
    }
    scene.client.delete_topic(TOPIC).await.unwrap();
    assert_eq!(peer.progress(), [(0, unknown)]);
    assert!(peer.resolve(TOPIC).is_err());
    scene
        .client
        .create_topic(&NewTopic::new(TOPIC, 4))
        .await
        .unwrap();
    assert_eq!(peer.produce(&[(handle, &small_batch())]), [unknown]);
}

#[tokio::test]
async fn a_join_that_is_waiting_holds_up_no_other_request() {
    // JoinGroup v0 for a new member of "g", with a session of a minute and the protocol "p".
    const JOIN: &[u8] =
        b"\0\x0b\0\0\0\0\0\x2a\0\x01c\0\x01g\0\0\xea\x60\0\0\0\x01x\0\0\0\x01\0\x01p\0\0\0\0";
    let join = |id| Request::Group {
        id,
        request: Bytes::from_static(JOIN),
    };
    let mut scene = Scene::new().await;
    scene.peer.send(&[join(1)]);
    let Some(Reply::Group {
        id: 1,
        mut response,
    }) = scene.peer.receive()
    else {
        panic!("the first member was not answered");
    };
    let (correlation_id, error_code) = (response.get_i32(), response.get_i16());
    assert_eq!((correlation_id, error_code), (42, 0));
    // The second member waits for the first to join again, which it never does.
    scene.peer.send(&[join(2)]);
    assert_eq!(
        scene.peer.produce(&[(scene.handles[0], &small_batch())]),
        [Ok(0)]
    );
}

#[tokio::test]
async fn a_bad_frame_ends_its_own_connection_after_the_earlier_frames_are_acknowledged() {
    let mut scene = Scene::new().await;
    let (batch, handle) = (small_batch(), scene.handles[0]);
    let group = |request| {
        wire(&[Request::Group {
            id: 0,
            request: Bytes::from_static(request),
        }])
    };
    let too_many = Vec::from_iter((0..=ENTRIES_MAX as u32).map(|id| subscribe(id, handle, 0)));
    let cases: [(&[u8], &str); 10] = [
        (b"\0\0\0\0", "claims 0 bytes"),
        (b"\x7f\xff\xff\xff", "claims 2147483647 bytes"),
        (b"\0\x20\0\0\0\x07", "over the limit"),
        (b"\0\0\0\x02\0\x81", "kind 129"),
        (b"\0\0\0\x03\0\x07\0", "middle of a field"),
        (b"\0\0\0\x07\0\x07\0\0\0\0\0", "after its last field"),
        (b"\0\0\0\x09\0\x01\0\0\0\0\0\x01\xff", "UTF-8"),
        (
            &group(b"\0\x03\0\0\0\0\0\0\xff\xff\0\0\0\0"),
            "no consumer group request",
        ),
        (&group(b"\0\x0c\0\x63\0\0\0\0\xff\xff\0"), "v99"),
        (&wire(&too_many), "at most 16384 subscriptions"),
    ];
    for (offset, (bad, cause)) in (0..).step_by(2).zip(cases) {
        let mut rogue = scene.another_peer();
        let good = wire(&[produce(0, &[(handle, &batch)])]);
        rogue.socket.write_all(&[&good, bad].concat()).unwrap();
        assert!(rogue.acks()[0].outcomes[0].is_ok(), "{cause}");
        match rogue.receive() {
            Some(Reply::Goodbye(why)) => assert!(why.message.contains(cause), "{why}"),
            other => panic!("{cause}: {other:?}"),
        }
        assert_eq!(rogue.receive(), None);
        assert_eq!(scene.peer.produce(&[(handle, &batch)]), [Ok(offset + 1)]);
    }
}

#[tokio::test]
async fn subscriptions_beyond_the_budget_are_refused_and_leave_room_for_modest_clients() {
    let mut scene = Scene::new().await;
    let (batch, handle) = (small_batch(), scene.handles[0]);
    let greed = Vec::from_iter((0..ENTRIES_MAX as u32).map(|id| subscribe(id, handle, 0)));
    let mut admitted = Vec::new();
    let refusal = loop {
        let mut peer = scene.another_peer();
        // The broker may hang up before it has read them all.
        let _ = peer
            .socket
            .write_all(&[wire(&greed), wire(&[Request::Ping { id: 0 }])].concat());
        match peer.receive() {
            Some(Reply::Pong { .. }) if admitted.len() < 9 => admitted.push(peer),
            other => break other,
        }
    };
    assert_eq!(admitted.len(), 2);
    assert!(matches!(refusal, Some(Reply::Goodbye(_)) | None));
    scene.peer.produce(&[(handle, &batch)]);
    scene.peer.send(&[subscribe(0, handle, 0), credit(1)]);
    assert_eq!(scene.peer.progress(), [(0, Ok(1))]);
}

#[tokio::test]
async fn clients_that_stall_or_never_read_hold_up_nobody_and_stay_within_the_budget() {
    let mut scene = Scene::new().await;
    let (large, handle) = (batch_of(1_000_000, Compression::None), scene.handles[0]);
    for _ in 0..20 {
        scene.peer.produce(&[(handle, &large)]);
    }
    let stalled = wire(&[produce(0, &[(handle, &large)])])[..10_000].to_vec();
    let mut deaf = Vec::from_iter((0..20).map(|id| subscribe(id, handle, 0)));
    deaf.push(credit(u32::MAX as usize));
    deaf.extend((0..200).map(|id| produce(id, &[(scene.handles[2], &small_batch())])));
    let rogues = [stalled, wire(&deaf)].map(|bytes| {
        let start = |_| {
            let mut rogue = scene.another_peer();
            rogue.socket.write_all(&bytes).unwrap();
            rogue
        };
        Vec::from_iter((0..30).map(start))
    });

    assert_eq!(scene.peer.produce(&[(handle, &large)]), [Ok(20)]);
    scene.peer.send(&[subscribe(0, handle, 20), credit(1)]);
    assert_eq!(scene.peer.progress(), [(0, Ok(21))]);
    assert!(scene.broker.peak_memory_bytes() < 256 << 20);
    drop(rogues);
}
