//! Fetch: reads the session's partitions, and replies with their batches by reference.

use std::mem::take;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use super::Session;
use super::api::{Api, CONTROL_FRAME_BYTES_MAX};
use super::codec::{Call, Close, FetchRequest, Writer};
use super::fetch_session::FetchSession;
use super::translate::{isolation, resolve};
use crate::access::Direction;
use crate::broker::{Access, FetchLimits, Fetched, Isolation, Read, Reading, Target};
use crate::error::{ErrorCode, Refusal};
use crate::record::Offset;

pub(super) const API: Api = Api {
    key: ApiKey::Fetch as i16,
    served: 4..=18,
    frame_bytes_max: CONTROL_FRAME_BYTES_MAX,
    serve: |call, session| Box::pin(answer(call, session)),
};

/// Kafka's default `fetch.max.bytes`.
const REPLY_BYTES_MAX: i32 = 55 << 20;

async fn answer(call: &Call<'_>, connection: &Session) -> Result<Vec<Bytes>, Close> {
    let request = FetchRequest::decode(call)?;
    let quota_bytes = connection
        .throttle
        .fetch_bytes_max()
        .min(REPLY_BYTES_MAX as usize);
    let max_bytes = request.max_bytes.clamp(0, quota_bytes as i32);
    let limits = FetchLimits {
        min_bytes: request.min_bytes.clamp(0, max_bytes.max(1)) as usize,
        max_bytes: max_bytes as usize,
        max_wait: Duration::from_millis(request.max_wait_ms.max(0) as u64),
    };
    let read_committed = request.read_committed;
    let (budget, current) = (
        &connection.broker.memory().subscriptions,
        connection.fetch_session.take(),
    );
    let (mut session, lease) = match FetchSession::resume_within(budget, current, request) {
        Ok(resumed) => resumed,
        Err(error) => {
            let mut reply = start_reply(call, 0, error.code(), 0, 0);
            reply.length(Some(0));
            reply.end();
            return Ok(reply.finish());
        }
    };

    let results = read(connection, &mut session, limits, isolation(read_committed)).await;
    let batches = results
        .iter()
        .flat_map(|it| &it.1)
        .flat_map(|it| &it.batches);
    let throttle_ms = connection.charge(Direction::Consume, batches.map(Bytes::len).sum());
    let rows = news(&mut session, results);
    let mut reply = start_reply(call, throttle_ms, 0, session.id, rows.len());
    write_topics(&mut reply, &session, rows, read_committed);
    reply.end();
    connection
        .fetch_session
        .set(lease.map(|lease| (session, lease)));
    Ok(reply.finish())
}

/// The slots are the partitions' indexes in the session.
async fn read(
    connection: &Session,
    session: &mut FetchSession,
    limits: FetchLimits,
    isolation: Isolation,
) -> Vec<Reading> {
    let impatience = connection.impatience(session);
    let partitions = &session.partitions;
    let read_at = |access: &Access, index| {
        let ((topic, number), position) = partitions.get_index(index).expect("in range");
        let wanted = position.wanted;
        Ok(Read {
            target: Target::new(resolve(access, topic)?, *number, wanted.leader_epoch)?,
            offset: Offset(wanted.offset),
            max_bytes: wanted.max_bytes.max(0) as usize,
            isolation,
        })
    };
    let (broker, caller) = (&connection.broker, &connection.caller);
    let vigil = (session.id != 0).then_some(&mut session.vigil);
    broker
        .fetch(caller, vigil, partitions.len(), read_at, limits, impatience)
        .await
}

/// Keeps the results that tell the consumer something. In a new session, all do.
fn news(session: &mut FetchSession, mut readings: Vec<Reading>) -> Vec<Reading> {
    readings.retain(|(index, result)| {
        let fetched = result.as_ref().ok();
        let has_records = fetched.is_some_and(|fetched| !fetched.batches.is_empty());
        let bounds = fetched.map(bounds);
        let reported = std::mem::replace(&mut session.partitions[*index].reported, bounds);
        has_records || bounds.is_none() || bounds != reported
    });
    readings
}

fn bounds(fetched: &Fetched) -> [Offset; 3] {
    [
        fetched.log_start,
        fetched.last_stable,
        fetched.high_watermark,
    ]
}

fn start_reply(
    call: &Call,
    throttle_ms: i32,
    error_code: i16,
    session_id: i32,
    partitions: usize,
) -> Writer {
    let mut reply = call.reply_to().writer(64 + 48 * partitions);
    reply.i32(throttle_ms);
    if call.version >= 7 {
        reply.i16(error_code);
        reply.i32(session_id);
    }
    reply
}

fn write_topics(
    reply: &mut Writer,
    session: &FetchSession,
    mut rows: Vec<Reading>,
    committed: bool,
) {
    let key = |row: &Reading| session.partitions.get_index(row.0).expect("in range").0;
    let same_topic = |left: &Reading, right: &Reading| key(left).0 == key(right).0;
    reply.length(Some(rows.chunk_by(same_topic).count()));
    for topic_rows in rows.chunk_by_mut(same_topic) {
        reply.topic(&key(&topic_rows[0]).0);
        reply.length(Some(topic_rows.len()));
        for row in topic_rows {
            write_partition(reply, key(row).1, &mut row.1, committed);
        }
        reply.end();
    }
}

fn write_partition(
    reply: &mut Writer,
    number: i32,
    result: &mut Result<Fetched, Refusal>,
    read_committed: bool,
) {
    let version = reply.version();
    let (error_code, [log_start, last_stable, high_watermark], aborted, batches) = match result {
        Ok(fetched) => (
            0,
            bounds(fetched),
            take(&mut fetched.aborted),
            take(&mut fetched.batches),
        ),
        Err(refusal) => {
            let code = known_to_consumers(refusal.code, version).code();
            (code, [Offset(-1); 3], Vec::new(), Vec::new())
        }
    };
    reply.i32(number);
    reply.i16(error_code);
    reply.i64(high_watermark.0);
    reply.i64(last_stable.0);
    if version >= 5 {
        reply.i64(log_start.0);
    }
    reply.length(read_committed.then_some(aborted.len()));
    for transaction in aborted {
        reply.i64(transaction.producer_id);
        reply.i64(transaction.first_offset.0);
        reply.end();
    }
    if version >= 11 {
        let preferred_read_replica = -1;
        reply.i32(preferred_read_replica);
    }
    reply.records(batches);
    reply.end();
}

/// The Java consumer throws out of `poll` on an error that it does not expect. Any such error
/// becomes one that makes it refresh its metadata and try again.
fn known_to_consumers(code: ErrorCode, version: i16) -> ErrorCode {
    use ErrorCode::*;
    match code {
        KafkaStorageError if version >= 6 => code,
        OffsetOutOfRange
        | CorruptMessage
        | UnknownTopicOrPartition
        | UnknownTopicId
        | TopicAuthorizationFailed
        | FencedLeaderEpoch
        | UnknownLeaderEpoch
        | OffsetNotAvailable
        | UnknownServerError => code,
        _ => NotLeaderOrFollower,
    }
}
