//! The broker's end of the native protocol, driven frame by frame.

mod bad_clients;
mod requests;
mod subscriptions;

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use leat::client::{Client, NewTopic};
use leat::error::{ErrorCode, Refusal};
use leat::native::*;
use leat::record::{self, BatchBuilder, Compression, Offset, RecordHeader, Sequence};

use crate::broker::Broker;

const TOPIC: &str = "t";
/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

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

    /// Appends `count` copies of `batch` to an empty partition.
    fn fill(&mut self, handle: Handle, batch: &Bytes, count: i64) {
        for offset in 0..count {
            assert_eq!(self.produce(&[(handle, batch)]), [Ok(offset)]);
        }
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
