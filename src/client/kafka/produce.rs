//! Pipelined Produce requests.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use bytes::BufMut;
use kafka_protocol::messages::ProduceRequest;

use super::{Connection, millis};
use crate::client::error::explain;
use crate::client::transport::{Flight, Parcel};
use crate::client::{ClientOptions, Result};
use crate::record::Offset;

/// Versions 3 to 8 share one layout with fixed-size lengths. It is written out here because the
/// generated encoder would copy every batch.
const VERSION_MAX: i16 = 8;
const NO_TRANSACTION: i16 = -1;
const ACKS_ALL: i16 = -1;

pub struct Produces {
    connection: Connection,
    version: i16,
    timeout_ms: i32,
}

impl Produces {
    pub async fn open(address: &str, options: &ClientOptions) -> Result<Self> {
        let connection = Connection::open(address, &options.client_id).await?;
        Ok(Self {
            version: connection.version::<ProduceRequest>(VERSION_MAX)?,
            connection,
            timeout_ms: millis(options.request_timeout),
        })
    }

    pub fn send(&mut self, flight: &mut Flight) -> Result<()> {
        flight.parcels.sort_unstable_by_key(|parcel| parcel.slot);
        let topics = flight.parcels.chunk_by(|a, b| a.slot.topic == b.slot.topic);
        let topic_bytes = |parcels: &[Parcel]| {
            let partitions = parcels.iter().map(|parcel| 4 + 4 + parcel.batch.len());
            2 + parcels[0].name.topic.len() + 4 + partitions.sum::<usize>()
        };
        let body_bytes = 2 + 2 + 4 + 4 + topics.clone().map(topic_bytes).sum::<usize>();
        self.connection
            .begin::<ProduceRequest>(self.version, body_bytes)?;

        let socket = &mut self.connection.socket;
        socket.tail().put_i16(NO_TRANSACTION);
        socket.tail().put_i16(ACKS_ALL);
        socket.tail().put_i32(self.timeout_ms);
        socket.tail().put_i32(topics.clone().count() as i32);
        for parcels in topics {
            let topic = parcels[0].name.topic.as_bytes();
            socket.tail().put_i16(topic.len() as i16);
            socket.tail().put_slice(topic);
            socket.tail().put_i32(parcels.len() as i32);
            for parcel in parcels {
                socket.tail().put_i32(parcel.name.partition);
                socket.tail().put_i32(parcel.batch.len() as i32);
                socket.push(&parcel.batch);
            }
        }
        Ok(())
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
