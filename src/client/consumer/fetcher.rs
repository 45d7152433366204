//! The tasks that read ahead for a consumer: one feed for each connection, and one that routes
//! partitions to feeds and takes them back when a feed fails.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::mpsc::Sender;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::{ConsumerOptions, OutOfRange};
use crate::client::metadata::no_such_partition;
use crate::client::retry::{Alarm, Backoff};
use crate::client::route::{Endpoint, Location};
use crate::client::transport::{Chunk, Cursor, Source};
use crate::client::{Client, Error, OffsetAt, Result};
use crate::error::ErrorCode;

pub struct Fetcher {
    pub client: Client,
    pub options: ConsumerOptions,
    pub arrivals: Sender<Result<Vec<Chunk>>>,
}

/// What a feed leaves when it ends.
struct Ended {
    cursors: Vec<Cursor>,
    error: Error,
    had_worked: bool,
}

impl Fetcher {
    /// Reads until it is aborted. Errors reach the consumer only when retrying has not helped.
    pub async fn run(self, mut unrouted: Vec<Cursor>) {
        let this = Arc::new(self);
        let (mut feeds, mut backoff) = (JoinSet::new(), Backoff::default());
        let mut route_at = None;
        loop {
            let routing = async {
                if let Some(time) = route_at {
                    sleep_until(time).await;
                }
            };
            let failure = tokio::select! {
                () = routing, if !unrouted.is_empty() => {
                    let (routed, failure) = this.route(&mut unrouted).await;
                    for (endpoint, cursors) in routed {
                        for cursors in cursors.chunks(Source::CURSORS_MAX) {
                            feeds.spawn(this.clone().feed(endpoint.clone(), cursors.to_vec()));
                        }
                    }
                    failure
                }
                Some(Ok(ended)) = feeds.join_next() => {
                    if ended.had_worked {
                        backoff = Backoff::default();
                    }
                    unrouted.extend(ended.cursors);
                    Some(ended.error).filter(|error| error.code() != Some(ErrorCode::OffsetOutOfRange))
                }
                else => std::future::pending().await,
            };
            let limit = this.client.options().request_timeout;
            if let Some(Err(error)) = failure.map(|error| backoff.tolerate(error, limit)) {
                let _ = this.arrivals.send(Err(error)).await;
            }
            route_at = Some(Instant::now() + backoff.next_pause());
        }
    }

    /// Takes the cursors that can be read now, and says why any others cannot.
    async fn route(
        &self,
        unrouted: &mut Vec<Cursor>,
    ) -> (BTreeMap<Endpoint, Vec<Cursor>>, Option<Error>) {
        let (mut routed, mut failure) = (BTreeMap::<_, Vec<_>>::new(), None);
        let mut cursors = std::mem::take(unrouted);
        cursors.sort_by(|a, b| a.name.cmp(&b.name));
        for cursors in cursors.chunk_by_mut(|a, b| a.name.topic == b.name.topic) {
            let topic = cursors[0].name.topic.clone();
            let locations = self.client.locate(&topic, false).await;
            for cursor in cursors {
                match self.prepare(cursor, &locations).await {
                    Ok(endpoint) => routed.entry(endpoint).or_default().push(cursor.clone()),
                    Err(error) => {
                        unrouted.push(cursor.clone());
                        failure = failure.or(Some(error));
                    }
                }
            }
        }
        (routed, failure)
    }

    async fn prepare(
        &self,
        cursor: &mut Cursor,
        locations: &Result<Vec<Result<Location>>>,
    ) -> Result<Endpoint> {
        let (name, locations) = (&cursor.name, locations.as_ref().map_err(Error::clone)?);
        let missing = || no_such_partition(&name.topic, name.partition, locations.len());
        let location = locations
            .get(name.partition as usize)
            .ok_or_else(missing)?
            .clone()?;
        cursor.handle = location.handle;
        if cursor.out_of_range {
            self.reset(cursor).await?;
        }
        Ok(location.endpoint)
    }

    async fn reset(&self, cursor: &mut Cursor) -> Result<()> {
        let Cursor { name, offset, .. } = &*cursor;
        let problem = format!("offset {offset} is outside {name}");
        let at = match self.options.out_of_range {
            OutOfRange::Start => OffsetAt::Start,
            OutOfRange::End => OffsetAt::end_for(self.options.isolation),
            OutOfRange::Fail => return Err(Error::refused(ErrorCode::OffsetOutOfRange, problem)),
        };
        let found = self
            .client
            .fetch_offsets(&name.topic, &[name.partition], at)
            .await?;
        if let [Some(found)] = found[..] {
            tracing::warn!("{problem}; reading from {} instead", found.offset);
            (cursor.offset, cursor.out_of_range) = (found.offset, false);
        }
        Ok(())
    }

    async fn feed(self: Arc<Self>, endpoint: Endpoint, mut cursors: Vec<Cursor>) -> Ended {
        let mut had_worked = false;
        let Err(error) = self.read(&endpoint, &mut cursors, &mut had_worked).await;
        Ended {
            cursors,
            error,
            had_worked,
        }
    }

    async fn read(
        &self,
        endpoint: &Endpoint,
        cursors: &mut [Cursor],
        had_worked: &mut bool,
    ) -> Result<std::convert::Infallible> {
        let (client, address) = (&self.client, &endpoint.address);
        let opening = Source::open(client, endpoint, cursors, &self.options);
        let mut source = client.unless_dropped(address, opening).await?;
        let mut alarm = Alarm::default();
        let limit = self.client.options().request_timeout;
        loop {
            let mut chunks = Vec::new();
            let read = alarm.within(limit, address, source.read(cursors, &mut chunks));
            let read = client.unless_dropped(address, read).await;
            if !chunks.is_empty() {
                self.arrivals
                    .send(Ok(chunks))
                    .await
                    .map_err(|_| Error::Stopped)?;
            }
            read?;
            *had_worked = true;
        }
    }
}
