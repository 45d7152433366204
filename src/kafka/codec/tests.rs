//! The hand-written codecs against the generated ones, and all decoders against hostile bytes.

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{self, RequestHeader, TopicName};
use kafka_protocol::protocol::{Encodable, Request};
use proptest::prelude::*;

use super::*;

const ID: Uuid = Uuid::from_u128(7);

fn frame<R: Request>(request: &R, version: i16) -> Bytes {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(42)
        .with_client_id(Some("tester".into()))
        .with_unknown_tagged_field(9, "new".into());
    let mut frame = Vec::new();
    header
        .encode(&mut frame, R::header_version(version))
        .unwrap();
    request.encode(&mut frame, version).unwrap();
    frame.into()
}

fn name() -> TopicName {
    TopicName("orders".into())
}

fn topic(version: i16) -> TopicRef {
    if version >= 13 {
        TopicRef::Id(ID)
    } else {
        TopicRef::Name(name().0)
    }
}

fn produce_frame(version: i16, partitions: i32) -> Bytes {
    let partition = |index| {
        PartitionProduceData::default()
            .with_index(index)
            .with_records(Some("batch".into()))
    };
    let topic = TopicProduceData::default()
        .with_name(name())
        .with_topic_id(ID)
        .with_partition_data((0..partitions).map(partition).collect());
    let request = messages::ProduceRequest::default().with_acks(-1);
    frame(&request.with_topic_data(vec![topic]), version)
}

fn fetch_frame(version: i16) -> Bytes {
    let partition = FetchPartition::default()
        .with_partition(3)
        .with_current_leader_epoch(4)
        .with_fetch_offset(5)
        .with_high_watermark(99)
        .with_partition_max_bytes(6);
    let topic = FetchTopic::default().with_topic(name()).with_topic_id(ID);
    let forgotten = ForgottenTopic::default()
        .with_topic(name())
        .with_topic_id(ID);
    let forgotten = (version >= 7).then(|| forgotten.with_partitions(vec![8]));
    let request = messages::FetchRequest::default()
        .with_max_wait_ms(500)
        .with_min_bytes(1)
        .with_max_bytes(1000)
        .with_isolation_level(1)
        .with_session_id(11)
        .with_session_epoch(12)
        .with_topics(vec![topic.with_partitions(vec![partition])])
        .with_forgotten_topics_data(forgotten.into_iter().collect());
    frame(&request, version)
}

fn sync_group_frame(members: usize, assignment_bytes: usize) -> Bytes {
    let assignment = SyncGroupRequestAssignment::default();
    let assignments = vec![assignment.with_assignment(vec![1; assignment_bytes].into()); members];
    frame(
        &messages::SyncGroupRequest::default().with_assignments(assignments),
        5,
    )
}

fn generated<R: Request>(frame: &Bytes) -> Result<R, Close> {
    decode(&Call::parse(frame)?)
}

fn decode_as_its_key_says(frame: &Bytes) -> Result<(), Close> {
    let call = Call::parse(frame)?;
    match call.key {
        ApiKey::Produce => ProduceRequest::decode(&call).map(drop),
        ApiKey::Fetch => FetchRequest::decode(&call).map(drop),
        ApiKey::Metadata => decode::<messages::MetadataRequest>(&call).map(drop),
        ApiKey::SyncGroup => decode::<messages::SyncGroupRequest>(&call).map(drop),
        _ => decode::<messages::CreateTopicsRequest>(&call).map(drop),
    }
}

#[test]
fn produce_decodes_in_every_version_without_copying_its_batches() {
    for version in 3..=13 {
        let frame = produce_frame(version, 2);
        let call = Call::parse(&frame).unwrap();
        let request = ProduceRequest::decode(&call).unwrap();
        assert_eq!((call.client_id().as_ref(), request.acks), ("tester", -1));
        assert_eq!(request.topics[..], [(topic(version), 2)]);
        assert_eq!(
            request.partitions[..],
            [(0, "batch".into()), (1, "batch".into())]
        );
        assert!(
            frame
                .as_ptr_range()
                .contains(&request.partitions[1].1.as_ptr())
        );
    }
}

#[test]
fn fetch_decodes_in_every_version() {
    for version in 4..=18 {
        let leader_epoch = if version >= 9 { 4 } else { -1 };
        let wanted = Wanted {
            leader_epoch,
            offset: 5,
            max_bytes: 6,
        };
        let (session_id, session_epoch) = if version >= 7 { (11, 12) } else { (0, -1) };
        let expected = FetchRequest {
            max_wait_ms: 500,
            min_bytes: 1,
            max_bytes: 1000,
            read_committed: true,
            by_id: version >= 13,
            session_id,
            session_epoch,
            partitions: vec![((topic(version), 3), wanted)],
            forgotten: Vec::from_iter((version >= 7).then(|| (topic(version), 8))),
        };
        let frame = fetch_frame(version);
        assert_eq!(
            FetchRequest::decode(&Call::parse(&frame).unwrap()),
            Ok(expected)
        );
    }
}

#[test]
fn a_request_cut_short_anywhere_is_refused() {
    let frames = [
        produce_frame(3, 2),
        produce_frame(13, 2),
        fetch_frame(4),
        fetch_frame(18),
    ];
    for frame in frames.into_iter().chain([sync_group_frame(2, 3)]) {
        for length in 0..frame.len() {
            assert!(
                decode_as_its_key_says(&frame.slice(..length)).is_err(),
                "{length}"
            );
        }
    }
}

#[test]
fn lists_are_bounded_singly_and_in_total_but_byte_strings_are_not() {
    let sync_group = |members, bytes| decode_as_its_key_says(&sync_group_frame(members, bytes));
    assert_eq!(sync_group(LIST_ITEMS_MAX, 0), Ok(()));
    assert!(sync_group(LIST_ITEMS_MAX + 1, 0).is_err());
    assert_eq!(sync_group(2, 10 * LIST_ITEMS_MAX), Ok(()));
    assert!(decode_as_its_key_says(&produce_frame(9, 2 * LIST_ITEMS_MAX as i32)).is_err());

    let nested = |topics| {
        let topic = messages::offset_fetch_request::OffsetFetchRequestTopic::default();
        let topics = vec![topic.with_partition_indexes(vec![0; LIST_ITEMS_MAX]); topics];
        let request = messages::OffsetFetchRequest::default().with_topics(Some(topics));
        generated::<messages::OffsetFetchRequest>(&frame(&request, 7))
    };
    assert!(nested(7).is_ok() && nested(8).is_err());
}

#[test]
fn a_reply_holds_its_records_by_reference() {
    let (frame, records) = (fetch_frame(12), Bytes::from(vec![7; 200]));
    let mut writer = Call::parse(&frame).unwrap().reply_to().writer(0);
    writer.records(vec![records.slice(..150), records.slice(150..)]);
    writer.end();
    let parts = writer.finish();
    assert_eq!(parts[0][..], [0, 0, 0, 208, 0, 0, 0, 42, 0, 0xc9, 1]);
    assert_eq!(parts[1].as_ptr(), records.as_ptr());
    assert_eq!(parts[2].as_ptr(), records[150..].as_ptr());
    assert_eq!(parts[3..], [Bytes::from_static(&[0])]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn no_bytes_panic_a_decoder(
        key in prop::sample::select(&[0u8, 1, 3, 14, 19][..]),
        version in 0..20u8,
        body in prop::collection::vec(prop_oneof![0..4u8, 0..4u8, any::<u8>()], 0..120),
    ) {
        let frame = [&[0, key, 0, version, 0, 0, 0, 1, 0, 0], &body[..]].concat();
        let _ = decode_as_its_key_says(&frame.into());
    }

    #[test]
    fn a_damaged_produce_request_that_both_decoders_accept_means_the_same_to_both(
        version in 3..=13i16,
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..3),
    ) {
        let mut frame = produce_frame(version, 3).to_vec();
        for (position, byte) in damage {
            *position.get_mut(&mut frame[4..]) = byte;
        }
        let frame = Bytes::from(frame);
        let ours = Call::parse(&frame).and_then(|call| ProduceRequest::decode(&call));
        if let (Ok(ours), Ok(theirs)) = (ours, generated::<messages::ProduceRequest>(&frame)) {
            let theirs = theirs.topic_data.into_iter().flat_map(|topic| topic.partition_data);
            let theirs = theirs.map(|data| (data.index, data.records.unwrap_or_default()));
            prop_assert_eq!(ours.partitions.to_vec(), theirs.collect::<Vec<_>>());
        }
    }
}
