//! The Produce request, versions 3 to 13. One batch for one partition decodes with no allocation.

use bytes::Bytes;
use smallvec::SmallVec;

use super::{Call, Close, TopicRef};

#[derive(Debug, PartialEq)]
pub struct ProduceRequest {
    pub transactional_id: Option<String>,
    pub acks: i16,
    pub timeout_ms: i32,
    /// Each topic, and how many of `partitions` in turn are its own.
    pub topics: SmallVec<[(TopicRef, usize); 1]>,
    /// Each partition's number and batch.
    pub partitions: SmallVec<[(i32, Bytes); 1]>,
}

impl ProduceRequest {
    pub fn decode(call: &Call) -> Result<Self, Close> {
        let mut body = call.body();
        let transactional_id = body.string()?.map(|id| String::from_utf8(id.into()));
        let transactional_id = (transactional_id.transpose())
            .map_err(|_| Close::new("a transactional id is not UTF-8"))?;
        let (acks, timeout_ms) = (body.i16()?, body.i32()?);
        let (mut topics, mut partitions) = (SmallVec::new(), SmallVec::new());
        for _ in 0..body.count(3)? {
            let topic = body.topic(call.version >= 13)?;
            let count = body.count(6)?;
            topics.push((topic, count));
            partitions.reserve(count);
            for _ in 0..count {
                partitions.push((body.i32()?, body.bytes()?));
                body.skip_tags()?;
            }
            body.skip_tags()?;
        }
        body.skip_tags()?;
        Ok(Self {
            transactional_id,
            acks,
            timeout_ms,
            topics,
            partitions,
        })
    }
}
