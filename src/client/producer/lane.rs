//! The task behind one of a producer's connections: ships batches and settles their answers.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures::future::BoxFuture;

use super::Shared;
use super::batch::Unsealed;
use super::buffer::{LaneId, Turn};
use super::pacer::Pacer;
use crate::client::failover::SUSPICIOUS_SILENCE;
use crate::client::retry::{Alarm, silence};
use crate::client::route::Endpoint;
use crate::client::transport::{Flight, Parcel, Sink};
use crate::client::{Error, Result, lock};

struct Lane {
    shared: Arc<Shared>,
    id: LaneId,
    endpoint: Endpoint,
    pacer: Pacer,
    /// Oldest first.
    flights: VecDeque<Flight>,
    /// When the oldest flight got its turn. A broker that holds a producer to a quota answers
    /// slowly, and is not silent for it.
    advanced_at: Instant,
    unsealed: Vec<Unsealed>,
    /// Emptied lists from landed flights, to spare an allocation for each request.
    spare: Vec<Vec<Parcel>>,
    alarm: Alarm,
    /// Asks after the broker while the oldest flight is suspiciously late.
    inquiry: Option<BoxFuture<'static, Error>>,
}

pub async fn run(shared: Arc<Shared>, id: LaneId, endpoint: Endpoint) {
    let mut lane = Lane {
        pacer: Pacer::new(
            shared.options.batching,
            shared.options.requests_in_flight_max,
        ),
        shared,
        id,
        endpoint,
        flights: VecDeque::new(),
        advanced_at: Instant::now(),
        unsealed: Vec::new(),
        spare: Vec::new(),
        alarm: Alarm::default(),
        inquiry: None,
    };
    if let Err(error) = lane.serve().await {
        tracing::debug!(%error, "a producer lost its connection");
        let parcels = lane.flights.into_iter().flat_map(|flight| flight.parcels);
        lane.shared
            .settle(|buffer, finished| buffer.fail_lane(id, &error, parcels, finished));
    }
}

impl Lane {
    async fn serve(&mut self) -> Result<()> {
        let (client, endpoint) = (&self.shared.client, &self.endpoint);
        let opening = Sink::open(client, endpoint, self.shared.transactional_id.as_deref());
        let mut sink = client.unless_dropped(&endpoint.address, opening).await?;
        lock(&self.shared.buffer).limit_requests(self.id, sink.request_bytes_max());
        poll_fn(|cx| self.poll(cx, &mut sink)).await
    }

    fn poll(&mut self, cx: &mut Context<'_>, sink: &mut Sink) -> Poll<Result<()>> {
        let request_timeout = self.shared.client.options().request_timeout;
        loop {
            // Every answer at hand is taken first, so that what they set free can share a request.
            while let Poll::Ready(flight) = sink.poll_landed(cx, &mut self.flights)? {
                self.land(flight);
            }
            let now = Instant::now();
            let due = match self.next_turn(cx, now) {
                Turn::Send => {
                    self.launch(sink, now)?;
                    continue;
                }
                Turn::Wait { due } => due,
                Turn::Stop => return Poll::Ready(Ok(())),
            };
            let oldest = self.flights.front();
            let awaited_since = oldest.map(|flight| flight.sent_at.max(self.advanced_at));
            let overdue = awaited_since.and_then(|time| time.checked_add(request_timeout));
            if overdue.is_some_and(|overdue| overdue <= now) {
                return Poll::Ready(Err(silence(&self.endpoint.address, request_timeout)));
            }
            let suspicious = oldest.map(|flight| flight.sent_at + SUSPICIOUS_SILENCE);
            if suspicious.is_some_and(|time| time <= now)
                && let Poll::Ready(error) = self.inquire(cx)
            {
                return Poll::Ready(Err(error));
            }
            let suspicious = suspicious.filter(|time| *time > now);
            match due.into_iter().chain(overdue).chain(suspicious).min() {
                Some(deadline) if self.alarm.poll(cx, deadline).is_ready() => {}
                _ => return Poll::Pending,
            }
        }
    }

    fn inquire(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let inquiry = self.inquiry.get_or_insert_with(|| {
            let (client, address) = (self.shared.client.clone(), self.endpoint.address.clone());
            Box::pin(async move { client.until_dropped(&address).await })
        });
        inquiry.as_mut().poll(cx)
    }

    fn next_turn(&mut self, cx: &Context<'_>, now: Instant) -> Turn {
        let due = |backlog| self.pacer.due(backlog, self.flights.len());
        lock(&self.shared.buffer).next_turn(self.id, now, due, cx.waker(), &mut self.unsealed)
    }

    /// Compression and checksums happen here, outside the lock that senders need.
    fn launch(&mut self, sink: &mut Sink, now: Instant) -> Result<()> {
        let compression = self.shared.options.compression;
        let mut parcels = self.spare.pop().unwrap_or_default();
        parcels.extend(self.unsealed.drain(..).map(|batch| batch.seal(compression)));
        let mut flight = Flight::new(parcels, now);
        let sent = sink.send(&mut flight);
        self.flights.push_back(flight);
        sent
    }

    fn land(&mut self, mut flight: Flight) {
        let now = Instant::now();
        self.inquiry = None;
        if (self.flights.front()).is_none_or(|next| flight.sent_at <= next.sent_at) {
            self.advanced_at = now + flight.pause;
        }
        self.pacer.observe(now - flight.sent_at);
        let parcels = flight.parcels.drain(..);
        self.shared
            .settle(|buffer, finished| buffer.land(parcels, now, finished));
        self.spare.push(flight.parcels);
    }
}
