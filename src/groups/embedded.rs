//! The subscriptions and assignments that consumers embed in the classic protocol.
//!
//! A classic group passes these through untouched. They are read only to protect offsets in use,
//! and to let classic members take part in a group that the broker assigns.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as AssignedTopic;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, Message, StrBytes};

use super::{Name, Partitions, TopicPartition};
use crate::cluster::Catalog;

pub const CONSUMER_PROTOCOL_TYPE: &str = "consumer";

/// What a classic consumer says when it joins.
pub struct Declared {
    pub topics: Vec<Name>,
    pub owned: Partitions,
    pub rack_id: Option<Name>,
}

/// Later versions only add fields at the end, so any prefix of them can be read.
fn decode<T: Decodable + Message>(bytes: &Bytes, version_max: i16) -> Option<T> {
    let mut bytes = bytes.clone();
    let version = bytes.try_get_i16().ok()?;
    T::decode(&mut bytes, version.min(version_max).min(T::VERSIONS.max)).ok()
}

fn resolve<'a>(
    catalog: &Catalog,
    topics: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>,
) -> Partitions {
    let known = topics.filter_map(|(name, indexes)| Some((catalog.topic(name)?.id, indexes)));
    known
        .flat_map(|(topic, indexes)| {
            let at = move |&partition| TopicPartition { topic, partition };
            indexes.iter().map(at)
        })
        .collect()
}

/// Reads the topics alone, since some clients write the later fields wrongly.
pub fn subscribed_topics(metadata: &Bytes) -> Option<Vec<StrBytes>> {
    decode::<ConsumerProtocolSubscription>(metadata, 0).map(|subscription| subscription.topics)
}

pub fn read_subscription(catalog: &Catalog, metadata: &Bytes) -> Option<Declared> {
    let subscription: ConsumerProtocolSubscription = decode(metadata, i16::MAX)?;
    let owned = subscription.owned_partitions.iter();
    let name = |text: &StrBytes| Name::from(text.as_str());
    Some(Declared {
        topics: subscription.topics.iter().map(name).collect(),
        owned: resolve(catalog, owned.map(|it| (&it.topic, &it.partitions))),
        rack_id: subscription.rack_id.as_ref().map(name),
    })
}

/// `None` if the assignment is malformed, or carries the private data of a custom assignor.
pub fn read_assignment(catalog: &Catalog, assignment: &Bytes) -> Option<Partitions> {
    if assignment.is_empty() {
        return Some(Partitions::new());
    }
    let assignment: ConsumerProtocolAssignment = decode(assignment, i16::MAX)?;
    if assignment.user_data.is_some_and(|data| !data.is_empty()) {
        return None;
    }
    let topics = assignment.assigned_partitions.iter();
    Some(resolve(
        catalog,
        topics.map(|it| (&it.topic, &it.partitions)),
    ))
}

/// Every version of an assignment has the same fields, so all clients read version 0.
pub fn write_assignment(
    catalog: &Catalog,
    partitions: impl Iterator<Item = TopicPartition>,
) -> Bytes {
    let topics = TopicPartition::by_topic(partitions).into_iter();
    let topics = topics.filter_map(|(id, indexes)| {
        let name = StrBytes::from_string(catalog.topic_by_id(id)?.name.clone());
        let topic = AssignedTopic::default().with_topic(TopicName(name));
        Some(topic.with_partitions(indexes))
    });
    let assignment =
        ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    let encoded = assignment.encode(&mut bytes, 0);
    encoded.expect("topic names are short enough to encode");
    bytes.freeze()
}
