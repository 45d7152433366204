//! Greetings, appends and group requests.

use bytes::Buf;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest, TopicName};
use leat::client::Destination;

use super::*;

/// What the broker fills in: the base offset, the length beside it, and the leader epoch.
const STAMP_BYTES: usize = 16;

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
    assert_eq!(flexible.welcome.version, 2);
    flexible.assert_nothing_is_due();
    let mut too_new = Peer::connect(&broker, offer(3));
    assert_eq!((too_new.welcome.version, too_new.receive()), (2, None));
    let older = Hello {
        version_max: 1,
        ..offer(1)
    };
    assert_eq!(Peer::connect(&broker, older).welcome.version, 1);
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
        ((handles[2], &cut), Err(ErrorCode::InvalidRecord)),
        ((handles[1], &good), Err(ErrorCode::InvalidRequest)),
        ((handles[3], &good), Ok(0)),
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
