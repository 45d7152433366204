//! Small conversions that several handlers share.

use std::hash::Hash;

use indexmap::IndexMap;
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::codec::TopicRef;
use crate::broker::{Access, Isolation, Permitted, Resource, Right};
use crate::cluster::{Catalog, NodeId, Topic};
use crate::error::{ErrorCode, Refusal};
use crate::storage::GroupId;

pub fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub fn topic_name(topic: &Topic) -> TopicName {
    TopicName(text(&topic.name))
}

pub fn error_code<T>(result: &Result<T, Refusal>) -> i16 {
    result
        .as_ref()
        .err()
        .map_or(0, |refusal| refusal.code.code())
}

pub fn error_message<T>(result: &Result<T, Refusal>) -> Option<StrBytes> {
    result.as_ref().err().map(|refusal| text(&*refusal.message))
}

pub fn invalid_request(cause: &'static str) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, cause)
}

/// The ACL operations that a client may carry out, a bit for each, if it asked for them.
pub fn operation_bits(asked: bool, access: &Access, resource: Resource) -> i32 {
    match asked {
        true => access.operations(resource).0.into(),
        false => i32::MIN,
    }
}

pub fn isolation(read_committed: bool) -> Isolation {
    match read_committed {
        true => Isolation::ReadCommitted,
        false => Isolation::ReadUncommitted,
    }
}

pub fn resolve<'a, R: Right>(
    access: &'a Access,
    topic: &TopicRef,
) -> Result<Permitted<'a, R>, Refusal> {
    match topic {
        TopicRef::Name(name) => access.topic(name),
        TopicRef::Id(id) => access.topic_by_id(*id),
    }
}

pub fn group_of(catalog: &Catalog, topic: &str, partition: i32) -> Result<GroupId, Refusal> {
    catalog.require(topic)?.group(partition)
}

pub fn broker_ids(nodes: impl Iterator<Item = NodeId>) -> Vec<BrokerId> {
    nodes.map(BrokerId).collect()
}

/// Each key once, in order, with its item, or with Kafka's refusal if the key was repeated.
pub fn once_each<K: Hash + Eq, T>(
    items: impl IntoIterator<Item = (K, T)>,
) -> (Vec<K>, Vec<Result<T, Refusal>>) {
    let mut distinct = IndexMap::new();
    for (key, item) in items {
        let repeated = |slot: &mut _| *slot = Err(invalid_request("named twice in one request"));
        distinct.entry(key).and_modify(repeated).or_insert(Ok(item));
    }
    distinct.into_iter().unzip()
}
