//! Produce: hands each partition's batch to the broker, and reports where it landed.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use smallvec::SmallVec;

use super::Session;
use super::api::Api;
use super::codec::{Call, Close, ProduceRequest, Writer};
use super::translate::resolve;
use crate::access::Direction;
use crate::broker::{Acks, Appended, Enrolment};
use crate::error::{ErrorCode, Refusal};
use crate::record::{Compression, Header};
use crate::runtime::Lease;

/// What a topic or partition in a request takes until it is answered, however small its batch.
pub(super) const ENTRY_BYTES: usize = 384;

pub(super) const API: Api = Api {
    key: ApiKey::Produce as i16,
    served: 3..=13,
    // Kafka's default `socket.request.max.bytes`.
    frame_bytes_max: 100 << 20,
    serve: |call, session| Box::pin(async move { submit(call, session, None)?.await }),
};

/// The batches are on their way when this returns; the future only waits for the reply.
/// `lease` is the memory of the request, which its batches hold until their fate is known.
pub(super) fn submit(
    call: &Call,
    session: &Session,
    mut lease: Option<Lease>,
) -> Result<impl Future<Output = Result<Vec<Bytes>, Close>> + use<>, Close> {
    let ProduceRequest {
        transactional_id,
        acks,
        timeout_ms,
        topics,
        partitions,
    } = ProduceRequest::decode(call)?;
    if let Some(lease) = &mut lease {
        lease.resize(lease.amount() + (topics.len() + partitions.len()) * ENTRY_BYTES);
    }
    let numbers: SmallVec<[i32; 4]> = partitions.iter().map(|(number, _)| *number).collect();
    let request_bytes = partitions.iter().map(|(_, batch)| batch.len()).sum();
    let throttle_ms = session.charge(Direction::Produce, request_bytes);

    let (broker, access, mut partitions) =
        (&session.broker, session.access(), partitions.into_iter());
    let level = if acks == -1 { Acks::All } else { Acks::Leader };
    let mut produce = broker.produce(level, numbers.len(), request_bytes);
    if let Some(id) = &transactional_id {
        // From this version on, a producer leaves it to the broker to add the partition (KIP-890).
        let enrolment = if call.version >= 12 {
            Enrolment::Add
        } else {
            Enrolment::Verify
        };
        produce.in_transaction(&access, id, enrolment);
    }
    for (topic, count) in &topics {
        let topic = match acks {
            -1..=1 => resolve(&access, topic),
            _ => Err(Refusal::new(
                ErrorCode::InvalidRequiredAcks,
                "acks must be 0, 1 or -1",
            )),
        };
        for (number, batch) in partitions.by_ref().take(*count) {
            match &topic {
                Err(refusal) => produce.refuse(refusal.clone()),
                Ok(_) if call.version < 7 && is_zstd(&batch) => produce.refuse(Refusal::new(
                    ErrorCode::UnsupportedCompressionType,
                    "zstd needs Produce v7 or later",
                )),
                Ok(topic) => produce.add(*topic, number, batch),
            }
        }
    }

    let (mut appended, reply_to) = (Box::pin(produce.submit()), call.reply_to());
    let (broker, limited) = (broker.clone(), acks != 0 && timeout_ms > 0);
    let deadline = broker.clock().now() + Duration::from_millis(timeout_ms.max(0) as u64);
    Ok(async move {
        let left = deadline.saturating_sub(broker.clock().now());
        let results = match limited {
            true => broker.clock().timeout(left, &mut appended).await,
            false => Some(appended.as_mut().await),
        };
        let results = results.unwrap_or_else(|| {
            broker.spawn(async move { drop((appended.await, lease)) });
            let cause = "the write may or may not be stored: timeout_ms has passed";
            vec![Err(Refusal::new(ErrorCode::RequestTimedOut, cause)); numbers.len()]
        });
        if acks == 0 {
            // Closing is the only way to make such a producer refresh its metadata.
            return match results.into_iter().find_map(Result::err) {
                None => Ok(Vec::new()),
                Some(refusal) => Err(Close::new(format!("an acks=0 write failed: {refusal}"))),
            };
        }
        let refusals = results.iter().filter_map(|result| result.as_ref().err());
        let message_bytes: usize = refusals.map(|refusal| refusal.message.len()).sum();
        let mut reply = reply_to.writer(64 * topics.len() + 40 * results.len() + message_bytes);
        let mut results = numbers.iter().zip(&results);
        reply.length(Some(topics.len()));
        for (topic, count) in &topics {
            reply.topic(topic);
            reply.length(Some(*count));
            for (number, result) in results.by_ref().take(*count) {
                write_partition(&mut reply, *number, result);
            }
            reply.end();
        }
        reply.i32(throttle_ms);
        reply.end();
        Ok(reply.finish())
    })
}

fn is_zstd(batch: &[u8]) -> bool {
    Header::parse(batch).is_some_and(|header| header.compression() == Some(Compression::Zstd))
}

fn write_partition(reply: &mut Writer, number: i32, result: &Result<Appended, Refusal>) {
    let (version, appended, refusal) =
        (reply.version(), result.as_ref().ok(), result.as_ref().err());
    reply.i32(number);
    reply.i16(refusal.map_or(0, |refusal| match refusal.code {
        // Clients this old do not know that a storage error is worth retrying.
        ErrorCode::KafkaStorageError if version < 4 => ErrorCode::NotLeaderOrFollower.code(),
        ErrorCode::TransactionAbortable if version < 11 => ErrorCode::InvalidTxnState.code(),
        code => code.code(),
    }));
    reply.i64(appended.map_or(-1, |appended| appended.base_offset.0));
    reply.i64(
        appended
            .and_then(|appended| appended.append_time_ms)
            .unwrap_or(-1),
    );
    if version >= 5 {
        reply.i64(appended.map_or(-1, |appended| appended.log_start.0));
    }
    if version >= 8 {
        let record_errors = 0;
        reply.length(Some(record_errors));
        reply.string(refusal.map(|refusal| &*refusal.message));
    }
    reply.end();
}
