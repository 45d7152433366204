//! The Fetch request, versions 4 to 18.

use super::{Call, Close, TopicRef};

#[derive(Debug, Default, PartialEq)]
pub struct FetchRequest {
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub read_committed: bool,
    pub by_id: bool,
    pub session_id: i32,
    /// 0 asks for a new session, and -1 for none.
    pub session_epoch: i32,
    pub partitions: Vec<((TopicRef, i32), Wanted)>,
    /// Partitions to drop from the session.
    pub forgotten: Vec<(TopicRef, i32)>,
}

/// What a consumer wants from one partition.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wanted {
    /// -1 if the consumer does not know it.
    pub leader_epoch: i32,
    pub offset: i64,
    pub max_bytes: i32,
}

impl FetchRequest {
    pub fn decode(call: &Call) -> Result<Self, Close> {
        let (mut body, version) = (call.body(), call.version);
        if version <= 14 {
            let _replica_id = body.i32()?;
        }
        let mut request = Self {
            max_wait_ms: body.i32()?,
            min_bytes: body.i32()?,
            max_bytes: body.i32()?,
            read_committed: body.i8()? == 1,
            by_id: version >= 13,
            session_id: if version >= 7 { body.i32()? } else { 0 },
            session_epoch: if version >= 7 { body.i32()? } else { -1 },
            ..Self::default()
        };
        for _ in 0..body.count(3)? {
            let topic = body.topic(request.by_id)?;
            let count = body.count(16)?;
            request.partitions.reserve(count);
            for _ in 0..count {
                let partition = body.i32()?;
                let leader_epoch = if version >= 9 { body.i32()? } else { -1 };
                let offset = body.i64()?;
                // Only followers use the last fetched epoch and the log start offset.
                body.take(if version >= 12 { 4 } else { 0 })?;
                body.take(if version >= 5 { 8 } else { 0 })?;
                let wanted = Wanted {
                    leader_epoch,
                    offset,
                    max_bytes: body.i32()?,
                };
                request
                    .partitions
                    .push(((topic.clone(), partition), wanted));
                body.skip_tags()?;
            }
            body.skip_tags()?;
        }
        if version >= 7 {
            for _ in 0..body.count(3)? {
                let topic = body.topic(request.by_id)?;
                for _ in 0..body.count(4)? {
                    request.forgotten.push((topic.clone(), body.i32()?));
                }
                body.skip_tags()?;
            }
        }
        if version >= 11 {
            let _rack = body.string()?;
        }
        body.skip_tags()?;
        Ok(request)
    }
}
