//! Pipelined Produce requests.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BufMut;
use kafka_protocol::messages::ProduceRequest;

use super::{Connection, millis};
use crate::client::error::explain;
use crate::client::transport::{Flight, Parcel};
use crate::client::{ClientOptions, Result};
use crate::record::Offset;

/// The last version with fixed-size lengths.
const PLAIN_VERSION_MAX: i16 = 8;
/// The version that adds its partitions to the transaction, and still names topics.
const TRANSACTIONAL_VERSION: i16 = 12;
const ACKS_ALL: i16 = -1;

pub struct Produces {
    connection: Connection,
    version: i16,
    transactional_id: Option<String>,
    timeout_ms: i32,
    body: Body,
}

/// A request's fields. It is written here because the generated encoder would copy every batch.
#[derive(Default)]
struct Body {
    is_flexible: bool,
    fields: Vec<u8>,
    /// Where each batch belongs among the fields.
    gaps: Vec<usize>,
}

impl Body {
    fn put_length(&mut self, length: usize) {
        if !self.is_flexible {
            return self.fields.put_i32(length as i32);
        }
        let mut rest = length + 1;
        while rest >= 0x80 {
            self.fields.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.fields.put_u8(rest as u8);
    }

    fn put_string(&mut self, text: Option<&str>) {
        match (text, self.is_flexible) {
            (Some(text), true) => self.put_length(text.len()),
            (None, true) => self.fields.put_u8(0),
            (_, false) => self.fields.put_i16(text.map_or(-1, |it| it.len() as i16)),
        }
        self.fields.put_slice(text.unwrap_or_default().as_bytes());
    }

    /// Ends a structure, with no tagged fields.
    fn end(&mut self) {
        self.fields.put_bytes(0, self.is_flexible.into());
    }
}

impl Produces {
    pub async fn open(
        address: &str,
        options: &ClientOptions,
        transactional_id: Option<&str>,
    ) -> Result<Self> {
        let connection = Connection::open(address, options).await?;
        let version_max = transactional_id.map_or(PLAIN_VERSION_MAX, |_| TRANSACTIONAL_VERSION);
        let version = connection.version::<ProduceRequest>(version_max)?;
        Ok(Self {
            connection,
            version,
            transactional_id: transactional_id.map(Into::into),
            timeout_ms: millis(options.request_timeout),
            body: Body {
                is_flexible: version > PLAIN_VERSION_MAX,
                ..Body::default()
            },
        })
    }

    pub fn send(&mut self, flight: &mut Flight) -> Result<()> {
        flight.parcels.sort_unstable_by_key(|parcel| parcel.slot);
        self.write_fields(&flight.parcels);
        let Body { fields, gaps, .. } = &self.body;
        let batch_bytes: usize = flight.parcels.iter().map(|it| it.batch.len()).sum();
        self.connection
            .begin::<ProduceRequest>(self.version, fields.len() + batch_bytes)?;
        let (socket, mut written) = (&mut self.connection.socket, 0);
        for (parcel, &gap) in flight.parcels.iter().zip(gaps) {
            socket.tail().put_slice(&fields[written..gap]);
            socket.push(&parcel.batch);
            written = gap;
        }
        socket.tail().put_slice(&fields[written..]);
        Ok(())
    }

    fn write_fields(&mut self, parcels: &[Parcel]) {
        let (body, topics) = (
            &mut self.body,
            parcels.chunk_by(|a, b| a.slot.topic == b.slot.topic),
        );
        body.fields.clear();
        body.gaps.clear();
        body.put_string(self.transactional_id.as_deref());
        body.fields.put_i16(ACKS_ALL);
        body.fields.put_i32(self.timeout_ms);
        body.put_length(topics.clone().count());
        for parcels in topics {
            body.put_string(Some(&parcels[0].name.topic));
            body.put_length(parcels.len());
            for parcel in parcels {
                body.fields.put_i32(parcel.name.partition);
                body.put_length(parcel.batch.len());
                body.gaps.push(body.fields.len());
                body.end();
            }
            body.end();
        }
        body.end();
    }

    pub fn poll_landed(
        &mut self,
        cx: &mut Context<'_>,
        flights: &mut VecDeque<Flight>,
    ) -> Poll<Result<Flight>> {
        let response = ready!(
            self.connection
                .poll_response::<ProduceRequest>(cx, self.version)
        )?;
        let Some(mut flight) = flights.pop_front() else {
            return Poll::Ready(Err(self.connection.malformed("nothing was asked")));
        };
        flight.pause = Duration::from_millis(response.throttle_time_ms.max(0) as u64);
        for parcels in flight
            .parcels
            .chunk_by_mut(|a, b| a.slot.topic == b.slot.topic)
        {
            let name = &*parcels[0].name.topic;
            let topic = response
                .responses
                .iter()
                .find(|topic| topic.name.as_str() == name);
            for answer in topic.iter().flat_map(|topic| &topic.partition_responses) {
                if let Ok(index) =
                    parcels.binary_search_by_key(&answer.index, |it| it.name.partition)
                {
                    let parcel = &mut parcels[index];
                    let result = explain(
                        answer.error_code,
                        answer.error_message.as_ref(),
                        &parcel.name,
                    );
                    parcel.answer = Some(result.map(|()| Offset(answer.base_offset)));
                }
            }
        }
        Poll::Ready(Ok(flight))
    }
}
