//! The Produce and Fetch decoders read a request as the `kafka-protocol` crate's do.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{self, RequestHeader, TopicName};
use kafka_protocol::protocol::Request;
use uuid::Uuid;

use super::Parser;
use crate::cluster::TOPIC_NAME_BYTES_MAX;
use crate::kafka::codec::{self, Call, FetchRequest, ProduceRequest, TopicRef, Wanted};

pub const PARSERS: &[Parser] = &[
    Parser {
        check: |input| compare(input, PRODUCE_VERSIONS, ProduceRequest::decode, as_produce),
        seeds: produce_seeds,
    },
    Parser {
        check: |input| compare(input, FETCH_VERSIONS, FetchRequest::decode, as_fetch),
        seeds: fetch_seeds,
    },
];

const PRODUCE_VERSIONS: RangeInclusive<i16> = 3..=13;
const FETCH_VERSIONS: RangeInclusive<i16> = 4..=18;

/// The two forgive different faults, so they are compared on frames that the crate would write.
fn compare<Theirs: Request, Ours: PartialEq + std::fmt::Debug>(
    input: &[u8],
    versions: RangeInclusive<i16>,
    decode: fn(&Call) -> Result<Ours, codec::Close>,
    translate: fn(Theirs, i16) -> Option<Ours>,
) -> bool {
    let frame = Bytes::copy_from_slice(input);
    let is_served = |it: &Call| it.key as i16 == Theirs::KEY && versions.contains(&it.version);
    let Some(call) = Call::parse(&frame).ok().filter(is_served) else {
        return false;
    };
    let (ours, mut written) = (decode(&call), Vec::new());
    let Ok(theirs) = codec::decode::<Theirs>(&call) else {
        return false;
    };
    if theirs.encode(&mut written, call.version).is_err() || call.body().into_rest() != written {
        return false;
    }
    assert_eq!(ours.ok(), translate(theirs, call.version));
    true
}

fn topic(name: &TopicName, id: Uuid, version: i16) -> Option<TopicRef> {
    match version {
        13.. => Some(TopicRef::Id(id)),
        _ => (name.len() <= TOPIC_NAME_BYTES_MAX).then(|| TopicRef::Name(name.0.clone())),
    }
}

fn as_produce(theirs: messages::ProduceRequest, version: i16) -> Option<ProduceRequest> {
    let mut ours = ProduceRequest {
        transactional_id: theirs.transactional_id.map(|id| id.0.to_string()),
        acks: theirs.acks,
        timeout_ms: theirs.timeout_ms,
        topics: Default::default(),
        partitions: Default::default(),
    };
    for data in theirs.topic_data {
        let topic = topic(&data.name, data.topic_id, version)?;
        ours.topics.push((topic, data.partition_data.len()));
        let batch = |it: PartitionProduceData| (it.index, it.records.unwrap_or_default());
        ours.partitions
            .extend(data.partition_data.into_iter().map(batch));
    }
    Some(ours)
}

fn as_fetch(theirs: messages::FetchRequest, version: i16) -> Option<FetchRequest> {
    let mut ours = FetchRequest {
        max_wait_ms: theirs.max_wait_ms,
        min_bytes: theirs.min_bytes,
        max_bytes: theirs.max_bytes,
        read_committed: theirs.isolation_level == 1,
        by_id: version >= 13,
        session_id: theirs.session_id,
        session_epoch: theirs.session_epoch,
        ..FetchRequest::default()
    };
    for asked in theirs.topics {
        let topic = topic(&asked.topic, asked.topic_id, version)?;
        for it in asked.partitions {
            let wanted = Wanted {
                leader_epoch: it.current_leader_epoch,
                offset: it.fetch_offset,
                max_bytes: it.partition_max_bytes,
            };
            ours.partitions
                .push(((topic.clone(), it.partition), wanted));
        }
    }
    for forgotten in theirs.forgotten_topics_data {
        let topic = topic(&forgotten.topic, forgotten.topic_id, version)?;
        let partitions = forgotten.partitions.into_iter();
        ours.forgotten
            .extend(partitions.map(|it| (topic.clone(), it)));
    }
    Some(ours)
}

fn frame<R: Request>(request: &R, version: i16) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version);
    let mut frame = Vec::new();
    kafka_protocol::protocol::encode_request_header_into_buffer(&mut frame, &header).unwrap();
    request.encode(&mut frame, version).unwrap();
    frame
}

fn produce_seeds() -> Vec<Vec<u8>> {
    let partition = PartitionProduceData::default().with_records(Some("batch".into()));
    let topic = TopicProduceData::default().with_partition_data(vec![partition; 2]);
    let request = messages::ProduceRequest::default().with_topic_data(vec![topic; 2]);
    PRODUCE_VERSIONS.map(|it| frame(&request, it)).collect()
}

fn fetch_seeds() -> Vec<Vec<u8>> {
    let seed = |version| {
        let topic = FetchTopic::default().with_partitions(vec![FetchPartition::default(); 2]);
        let forgotten = ForgottenTopic::default().with_partitions(vec![8]);
        let request = messages::FetchRequest::default()
            .with_topics(vec![topic])
            .with_forgotten_topics_data(vec![forgotten; usize::from(version >= 7)]);
        frame(&request, version)
    };
    FETCH_VERSIONS.map(seed).collect()
}
