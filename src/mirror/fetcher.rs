//! Reading a lane's partitions from their leader in the source.
//!
//! Topics are named by id where the source allows, so that a namesake is never read.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};
use tokio::sync::SemaphorePermit;
use uuid::Uuid;

use super::cursor::{Cursor, Load};
use super::stream::{Seat, Stream};
use super::{IN_FLIGHT_BYTES_MAX, Mirror};
use crate::client::{Line, Offset, Result, check, millis, now_ms, topic_name};

const FIRST_VERSION_WITH_IDS: i16 = 13;
const LIST_OFFSETS_VERSION_MAX: i16 = 7;
const WAIT_MAX: Duration = Duration::from_millis(250);
pub const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;

/// A topic's id or else its name, and a partition.
type Key = (Uuid, String, i32);

/// What one fetch gave, and the memory that it holds until it is stored.
pub struct Cargo<'a> {
    pub loads: Vec<(Rc<Seat<'a>>, Load)>,
    pub memory: SemaphorePermit<'a>,
}

pub struct Fetcher<'a> {
    mirror: &'a Mirror,
    line: Line,
    version: i16,
    reading: BTreeMap<Key, (Rc<Seat<'a>>, Cursor)>,
    session_id: i32,
    /// At 0, the next request starts a session, and names every partition.
    session_epoch: i32,
    /// The partitions whose offsets have changed since the last request.
    moved: Vec<Key>,
}

impl<'a> Fetcher<'a> {
    pub async fn open(mirror: &'a Mirror, address: &str) -> Result<Self> {
        let line = mirror.source.line(address).await?;
        Ok(Self {
            mirror,
            version: line.version::<FetchRequest>(FIRST_VERSION_WITH_IDS)?,
            line,
            reading: BTreeMap::new(),
            session_id: 0,
            session_epoch: 0,
            moved: Vec::new(),
        })
    }

    pub fn add(&mut self, seat: Rc<Seat<'a>>, cursor: Cursor) {
        self.reading.insert(self.key(&seat.stream), (seat, cursor));
        self.session_epoch = 0;
    }

    /// Forgets the streams that have left, and says whether any remain.
    pub fn tidy(&mut self) -> bool {
        let count = self.reading.len();
        self.reading.retain(|_, (seat, _)| seat.is_taken());
        if self.reading.len() < count {
            self.session_epoch = 0;
        }
        !self.reading.is_empty()
    }

    /// The [`EARLIEST`] or [`LATEST`] offset of each seat's partition.
    pub async fn find_offsets(
        &mut self,
        seats: &[Rc<Seat<'a>>],
        which: i64,
    ) -> Result<Vec<Option<Offset>>> {
        let same_topic = |a: &Rc<Seat>, b: &Rc<Seat>| a.stream.name.topic == b.stream.name.topic;
        let topics = seats.chunk_by(same_topic).map(|seats| {
            let partitions = seats.iter().map(|seat| {
                ListOffsetsPartition::default()
                    .with_partition_index(seat.stream.name.partition)
                    .with_timestamp(which)
            });
            ListOffsetsTopic::default()
                .with_name(topic_name(&seats[0].stream.name.topic))
                .with_partitions(partitions.collect())
        });
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(topics.collect());
        let version = (self.line).version::<ListOffsetsRequest>(LIST_OFFSETS_VERSION_MAX)?;
        self.line.send(&request, version)?;
        let response = self.line.receive::<ListOffsetsRequest>(version).await?;
        let answers = response.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(|it| ((topic.name.as_str(), it.partition_index), it))
        });
        let answers: BTreeMap<_, _> = answers.collect();
        let offsets = seats.iter().map(|seat| {
            let name = &seat.stream.name;
            let answer = answers.get(&(&*name.topic, name.partition))?;
            is_sound(seat, answer.error_code).then_some(Offset(answer.offset))
        });
        Ok(offsets.collect())
    }

    /// Waits a moment for up to `bytes_max` of batches, or for one that is larger.
    pub async fn fetch(&mut self, bytes_max: usize) -> Result<Cargo<'a>> {
        let (request, asked_ms) = (self.request(bytes_max as i32), now_ms());
        self.line.send(&request, self.version)?;
        // Asking for memory only now keeps idle lanes from holding any.
        let bytes = self.line.reply_bytes().await?.min(IN_FLIGHT_BYTES_MAX);
        let memory = self.mirror.in_flight.acquire_many(bytes as u32).await;
        let response = self.line.receive::<FetchRequest>(self.version).await?;
        check(response.error_code)?;
        self.session_id = response.session_id;
        self.session_epoch = match response.session_id {
            0 => 0,
            _ => self.session_epoch.checked_add(1).unwrap_or(1),
        };
        let mut loads = Vec::new();
        for topic in response.responses {
            let mut key = (topic.topic_id, topic.topic.to_string(), 0);
            for answer in topic.partitions {
                key.2 = answer.partition_index;
                if let Some((seat, cursor)) = self.reading.get_mut(&key) {
                    let before = cursor.fetch_at;
                    loads.extend(take(seat, cursor, answer).map(|load| (seat.clone(), load)));
                    self.moved
                        .extend((cursor.fetch_at != before).then(|| key.clone()));
                }
            }
        }
        // Only now, so that a gap is judged by what was known before it.
        let seats = self.reading.values().map(|(seat, _)| seat);
        (seats.filter(|it| it.is_taken())).for_each(|it| it.stream.note_answered(asked_ms));
        let memory = memory.expect("it is never closed");
        Ok(Cargo { loads, memory })
    }

    fn request(&mut self, bytes_max: i32) -> FetchRequest {
        let mut keys = std::mem::take(&mut self.moved);
        if self.session_epoch == 0 {
            // Without a session the source fills its reply in our order, so who goes first varies.
            let served = keys.pop();
            keys = self.reading.keys().cloned().collect();
            let first = keys.partition_point(|key| Some(key) <= served.as_ref());
            keys.rotate_left(first);
        }
        let topics = keys.chunk_by(|a, b| (a.0, &a.1) == (b.0, &b.1));
        let topics = topics.map(|keys| {
            let partitions = keys.iter().map(|key| {
                let (seat, cursor) = &self.reading[key];
                FetchPartition::default()
                    .with_partition(key.2)
                    .with_current_leader_epoch(seat.leader_epoch)
                    .with_fetch_offset(cursor.fetch_at.0)
                    .with_partition_max_bytes(bytes_max)
            });
            FetchTopic::default()
                .with_topic_id(keys[0].0)
                .with_topic(topic_name(&keys[0].1))
                .with_partitions(partitions.collect())
        });
        FetchRequest::default()
            .with_max_wait_ms(millis(WAIT_MAX.min(self.mirror.options.patience / 2)))
            .with_min_bytes(1)
            .with_max_bytes(bytes_max)
            .with_session_id(self.session_id)
            .with_session_epoch(self.session_epoch)
            .with_topics(topics.collect())
    }

    fn key(&self, stream: &Stream) -> Key {
        let name = &stream.name;
        match self.version >= FIRST_VERSION_WITH_IDS {
            true => (stream.source_id, String::new(), name.partition),
            false => (Uuid::nil(), name.topic.to_string(), name.partition),
        }
    }
}

/// Hands the stream back if the source has answered with an error.
fn is_sound(seat: &Seat, error_code: i16) -> bool {
    let outcome = check(error_code);
    (outcome.map_err(|cause| seat.leave(format_args!("in the source, {cause}")))).is_ok()
}

fn take(seat: &Seat, cursor: &mut Cursor, answer: PartitionData) -> Option<Load> {
    if !is_sound(seat, answer.error_code) {
        return None;
    }
    let (stream, end) = (&seat.stream, Offset(answer.high_watermark));
    let (source, was_joined) = (Offset(answer.log_start_offset)..end, cursor.is_joined());
    let load = cursor.take(answer.records.unwrap_or_default(), source);
    let load = load.map_err(|cause| seat.stop(cause)).ok()?;
    stream.source_end.set(Some(end));
    if let Some(missing) = load.as_ref().and_then(|it| it.missing.clone()) {
        seat.weigh_gap(missing, end);
    }
    if cursor.is_joined() && !was_joined {
        stream.note_joined();
    }
    load
}
