//! Pipelined appends, whose acknowledgements come coalesced and in any order.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use super::Connection;
use crate::client::transport::Flight;
use crate::client::{Error, Result};
use crate::error::ErrorCode;
use crate::native::{Ack, Append, ENTRIES_MAX, Reply, Request};

/// A frame's kind and id.
const FRAME_OVERHEAD_BYTES: usize = 2 + 4;
/// An append's handle and length.
const APPEND_OVERHEAD_BYTES: usize = 8 + 4;

pub struct Appends {
    connection: Connection,
    transactional_id: Option<String>,
    next_id: u32,
    /// What is left of the last frame of acknowledgements.
    acks: std::vec::IntoIter<Ack>,
}

impl Appends {
    pub fn new(connection: Connection, transactional_id: Option<&str>) -> Self {
        Self {
            connection,
            transactional_id: transactional_id.map(Into::into),
            next_id: 0,
            acks: Default::default(),
        }
    }

    /// The batches in a request fit in a frame if they total no more than this.
    pub fn request_bytes_max(&self) -> usize {
        let overhead = self.frame_overhead_bytes() + ENTRIES_MAX * APPEND_OVERHEAD_BYTES;
        self.connection.produce_bytes_max.saturating_sub(overhead)
    }

    fn frame_overhead_bytes(&self) -> usize {
        FRAME_OVERHEAD_BYTES + self.transactional_id.as_ref().map_or(0, |id| 2 + id.len())
    }

    pub fn send(&mut self, flight: &mut Flight) {
        let id = self.next_id;
        (flight.id, self.next_id) = (id, id.wrapping_add(1));
        let frame_bytes_max = self.connection.produce_bytes_max;
        if let [parcel] = &mut flight.parcels[..]
            && self.frame_overhead_bytes() + APPEND_OVERHEAD_BYTES + parcel.batch.len()
                > frame_bytes_max
        {
            // The broker would hang up on it. A ping stands in, so that the flight lands as usual.
            let bytes = parcel.batch.len();
            let cause = format!("a batch of {bytes} bytes exceeds the broker's {frame_bytes_max}");
            parcel.answer = Some(Err(Error::refused(ErrorCode::MessageTooLarge, cause)));
            return self.connection.send(&Request::Ping { id });
        }
        let appends = flight.parcels.iter().map(|parcel| Append {
            handle: parcel.handle,
            batch: parcel.batch.clone(),
        });
        let appends = appends.collect();
        self.connection.send(&match self.transactional_id.clone() {
            None => Request::Produce { id, appends },
            Some(transactional_id) => Request::ProduceInTransaction {
                id,
                transactional_id,
                appends,
            },
        });
    }

    pub fn poll_landed(
        &mut self,
        cx: &mut Context<'_>,
        flights: &mut VecDeque<Flight>,
    ) -> Poll<Result<Flight>> {
        let (id, outcomes) = loop {
            if let Some(ack) = self.acks.next() {
                break (ack.id, ack.outcomes);
            }
            match ready!(self.connection.poll_reply(cx))? {
                Reply::Acks(acks) => self.acks = acks.into_iter(),
                Reply::Pong { id } => break (id, Vec::new()),
                _ => return Poll::Ready(Err(self.connection.unexpected())),
            }
        };
        let position = flights.iter().position(|flight| flight.id == id);
        let Some(mut flight) = position.and_then(|position| flights.remove(position)) else {
            return Poll::Ready(Err(self.connection.unexpected()));
        };
        for (parcel, outcome) in flight.parcels.iter_mut().zip(outcomes) {
            parcel.answer = Some(
                outcome
                    .map(|stored| stored.base_offset)
                    .map_err(Error::from),
            );
        }
        Poll::Ready(Ok(flight))
    }
}
