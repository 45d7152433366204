//! The partitions that a consumer is reading, kept between fetches so that it names only changes.
//!
//! A session lives and dies with its connection. A consumer that reconnects is told that its
//! session is gone and starts another, as it does when Kafka evicts one.

use std::collections::HashMap;
use std::rc::Rc;

use indexmap::IndexMap;
use kafka_protocol::protocol::StrBytes;

use super::codec::{FetchRequest, TopicRef, Wanted};
use crate::broker::Vigil;
use crate::cluster::Topic;
use crate::error::ErrorCode;
use crate::record::Offset;
use crate::runtime::{Budget, Lease};

/// Bounds what a connection can make the broker remember. Wider fetches get no session.
const SESSION_PARTITIONS_MAX: usize = 10_000;
/// What a partition takes in a session, and a topic's name beyond its bytes.
const POSITION_BYTES: usize = 152;
const NAME_BYTES: usize = 96;

#[derive(Debug, Default)]
pub(super) struct FetchSession {
    /// 0 if this serves one fetch and is then dropped.
    pub id: i32,
    next_epoch: i32,
    by_id: bool,
    read_committed: bool,
    pub partitions: IndexMap<(TopicRef, i32), Position>,
    pub vigil: Vigil,
    /// One copy of each topic's name, which keeps no request's frame in memory, and how many
    /// partitions share it.
    names: HashMap<StrBytes, usize>,
}

#[derive(Debug, Default)]
pub(super) struct Position {
    pub wanted: Wanted,
    /// The log start, last stable offset and high watermark that the consumer knows. A partition
    /// for which they still hold, and which has no records, is left out of the reply.
    pub reported: Option<[Offset; 3]>,
}

impl FetchSession {
    /// The session that the request asks for, brought up to date with it. On an error the
    /// consumer starts afresh, so `current` is dropped.
    fn resume(current: Option<Self>, request: FetchRequest) -> Result<Self, ErrorCode> {
        let mut session = match request.session_epoch {
            0 if request.partitions.len() <= SESSION_PARTITIONS_MAX => Self {
                id: fastrand::i32(1..),
                by_id: request.by_id,
                ..Self::default()
            },
            0 | -1 => Self::default(),
            epoch => match current.filter(|session| session.id == request.session_id) {
                None => return Err(ErrorCode::FetchSessionIdNotFound),
                Some(session) if session.next_epoch != epoch => {
                    return Err(ErrorCode::InvalidFetchSessionEpoch);
                }
                Some(session) if session.by_id != request.by_id => {
                    return Err(ErrorCode::FetchSessionTopicIdError);
                }
                Some(session) => session,
            },
        };
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        if std::mem::replace(&mut session.read_committed, request.read_committed)
            != request.read_committed
        {
            session.vigil.stir_all();
        }
        if session.partitions.is_empty() {
            session.partitions.reserve(request.partitions.len());
        }
        for (key, wanted) in request.partitions {
            let known = session.partitions.get_index_of(&key);
            let index = known.unwrap_or_else(|| session.add(key));
            session.vigil.stir(index);
            session.partitions[index].wanted = wanted;
        }
        if request.session_epoch > 0 {
            request.forgotten.iter().for_each(|key| session.forget(key));
        }
        if session.id != 0 && session.partitions.len() > SESSION_PARTITIONS_MAX {
            return Err(ErrorCode::FetchSessionIdNotFound);
        }
        Ok(session)
    }

    /// Gives the new partition's index.
    fn add(&mut self, (mut topic, number): (TopicRef, i32)) -> usize {
        if let (TopicRef::Name(name), true) = (&mut topic, self.id != 0) {
            let copy = || StrBytes::from_string(name.to_string());
            let known = self.names.get_key_value(&*name);
            *name = known.map_or_else(copy, |(known, _)| known.clone());
            *self.names.entry(name.clone()).or_default() += 1;
        }
        let position = Position::default();
        self.partitions.insert_full((topic, number), position).0
    }

    pub fn has(&self, topic: &Topic, number: i32) -> bool {
        let name = StrBytes::from_string(topic.name.clone());
        [TopicRef::Id(topic.id), TopicRef::Name(name)]
            .into_iter()
            .any(|topic| self.partitions.contains_key(&(topic, number)))
    }

    fn forget(&mut self, key: &(TopicRef, i32)) {
        let Some((index, ..)) = self.partitions.swap_remove_full(key) else {
            return;
        };
        self.vigil.stir(index);
        if let TopicRef::Name(name) = &key.0
            && let Some(count) = self.names.get_mut(name)
        {
            *count -= 1;
            if *count == 0 {
                self.names.remove(name);
            }
        }
    }

    /// Like `resume`, and reserves the session's memory. Without that, a new session is declined
    /// and an old one is lost.
    pub fn resume_within(
        budget: &Rc<Budget>,
        current: Option<(Self, Lease)>,
        request: FetchRequest,
    ) -> Result<(Self, Option<Lease>), ErrorCode> {
        let is_incremental = request.session_epoch > 0;
        let mut session = Self::resume(current.map(|(session, _)| session), request)?;
        let lease = (session.id != 0).then(|| session.reserve(budget)).flatten();
        match lease {
            None if is_incremental => return Err(ErrorCode::FetchSessionIdNotFound),
            None => session.id = 0,
            Some(_) => {}
        }
        Ok((session, lease))
    }

    /// Reserves the memory to keep this session between fetches. Sessions only save traffic, so
    /// they leave half of the budget to others.
    fn reserve(&self, budget: &Rc<Budget>) -> Option<Lease> {
        let names_bytes: usize = self.names.keys().map(|it| NAME_BYTES + it.len()).sum();
        let bytes = self.partitions.capacity() * POSITION_BYTES + names_bytes;
        (budget.used() + bytes <= budget.limit() / 2).then(|| budget.take(bytes))
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn request(session_id: i32, session_epoch: i32, partitions: Range<i32>) -> FetchRequest {
        let wanted = Wanted {
            offset: session_epoch.into(),
            ..Wanted::default()
        };
        let partitions = partitions.map(|number| (key(number), wanted)).collect();
        FetchRequest {
            session_id,
            session_epoch,
            partitions,
            ..FetchRequest::default()
        }
    }

    fn key(number: i32) -> (TopicRef, i32) {
        (TopicRef::Name("orders".into()), number)
    }

    fn open(partitions: Range<i32>) -> FetchSession {
        FetchSession::resume(None, request(0, 0, partitions)).unwrap()
    }

    #[test]
    fn an_incremental_request_adds_moves_and_forgets_partitions() {
        let session = open(0..3);
        let next = FetchRequest {
            forgotten: vec![key(0)],
            ..request(session.id, 1, 2..4)
        };
        let session = FetchSession::resume(Some(session), next).unwrap();
        let offset = |number| Some(session.partitions.get(&key(number))?.wanted.offset);
        assert_eq!([0, 1, 2, 3].map(offset), [None, Some(0), Some(1), Some(1)]);
    }

    #[test]
    fn a_name_is_kept_until_its_last_partition_is_forgotten() {
        let mut session = open(0..2);
        for (number, name_count) in [(0, 1), (0, 1), (1, 0)] {
            session.forget(&key(number));
            assert_eq!(session.names.len(), name_count);
        }
    }

    #[test]
    fn a_request_that_does_not_follow_on_is_refused() {
        for (id_flip, epoch, by_id, error) in [
            (1, 1, false, ErrorCode::FetchSessionIdNotFound),
            (0, 2, false, ErrorCode::InvalidFetchSessionEpoch),
            (0, 1, true, ErrorCode::FetchSessionTopicIdError),
        ] {
            let session = open(0..1);
            let next = FetchRequest {
                by_id,
                ..request(session.id ^ id_flip, epoch, 0..0)
            };
            assert_eq!(
                FetchSession::resume(Some(session), next).unwrap_err(),
                error
            );
        }
    }

    #[test]
    fn the_epoch_wraps_to_one() {
        let session = FetchSession {
            next_epoch: i32::MAX,
            ..open(0..1)
        };
        let next = request(session.id, i32::MAX, 0..0);
        assert_eq!(
            FetchSession::resume(Some(session), next)
                .unwrap()
                .next_epoch,
            1
        );
    }

    #[test]
    fn a_session_never_outgrows_its_limit() {
        let limit = SESSION_PARTITIONS_MAX as i32;
        assert_eq!(open(0..limit + 1).id, 0);
        let full = open(0..limit);
        assert_ne!(full.id, 0);
        let next = request(full.id, 1, limit..limit + 1);
        assert!(FetchSession::resume(Some(full), next).is_err());
    }
}
