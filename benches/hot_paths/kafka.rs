//! Decoding Kafka's Produce and Fetch requests, header included.

use bytes::Bytes;
use criterion::Criterion;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{self, RequestHeader, TopicName};
use kafka_protocol::protocol::{Encodable, Request};
use leat::kafka::codec::{Call, FetchRequest, ProduceRequest};
use leat::record::Compression;

use crate::record::{build, values};

/// The last version in which both calls name their topics.
const VERSION: i16 = 12;

pub fn benchmarks(criterion: &mut Criterion) {
    let (batch, name) = (
        build(&values(1, 100), Compression::None),
        TopicName("orders".into()),
    );
    for count in [1, 64] {
        let partition = PartitionProduceData::default().with_records(Some(batch.clone()));
        let topic = TopicProduceData::default().with_name(name.clone());
        let topics = vec![topic.with_partition_data(vec![partition; count])];
        let produce = frame(&messages::ProduceRequest::default().with_topic_data(topics));
        criterion.bench_function(&format!("kafka/decode_produce/{count}"), |bencher| {
            bencher.iter(|| ProduceRequest::decode(&Call::parse(&produce).unwrap()).unwrap());
        });

        let topic = FetchTopic::default().with_topic(name.clone());
        let topics = vec![topic.with_partitions(vec![FetchPartition::default(); count])];
        let fetch = frame(&messages::FetchRequest::default().with_topics(topics));
        criterion.bench_function(&format!("kafka/decode_fetch/{count}"), |bencher| {
            bencher.iter(|| FetchRequest::decode(&Call::parse(&fetch).unwrap()).unwrap());
        });
    }
}

fn frame<R: Request>(request: &R) -> Bytes {
    let header = RequestHeader::default().with_request_api_key(R::KEY);
    let header = header.with_request_api_version(VERSION);
    let mut frame = Vec::new();
    header
        .encode(&mut frame, R::header_version(VERSION))
        .unwrap();
    request.encode(&mut frame, VERSION).unwrap();
    frame.into()
}
