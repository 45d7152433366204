//! A producer's slow path: finds the leaders of stalled partitions, gives up on old batches, and
//! notices new partitions.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::InitProducerIdRequest;
use tokio::time::sleep;

use super::queue::Identity;
use super::{Shared, lane};
use crate::client::error::explain;
use crate::client::retry::Backoff;
use crate::client::route::Location;
use crate::client::{Client, Result, lock};

const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
/// After this long without a stall, the next one is news and is repaired at once.
const CALM: Duration = Duration::from_secs(1);

/// Ends the producer's deliveries if the runtime drops its tasks.
pub struct Supervisor(pub Arc<Shared>);

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.0.settle(|buffer, finished| buffer.stop(finished));
    }
}

impl Supervisor {
    /// Neither job waits for the other: a deleted topic stays stalled for good.
    pub async fn run(self) {
        tokio::select! {
            () = self.repair_until_done() => {}
            never = self.keep_refreshing() => match never {},
        }
    }

    async fn repair_until_done(&self) {
        let shared = &self.0;
        let (mut backoff, mut repaired_at) = (Backoff::default(), Instant::now());
        while !lock(&shared.buffer).is_done() {
            if lock(&shared.buffer).stalled_topics().is_empty() {
                shared.attention.notified().await;
                continue;
            }
            if repaired_at.elapsed() > CALM {
                backoff = Backoff::default();
            }
            sleep(backoff.next_pause()).await;
            self.repair().await;
            repaired_at = Instant::now();
        }
    }

    async fn repair(&self) {
        let shared = &self.0;
        let stalled = lock(&shared.buffer).stalled_topics();
        for name in stalled {
            let located = async {
                if lock(&shared.buffer).is_out_of_epochs() {
                    let identity = new_identity(&shared.client).await?;
                    lock(&shared.buffer).set_identity(identity);
                }
                shared
                    .client
                    .locate(&name, shared.options.create_topics)
                    .await
            };
            match located.await {
                Ok(locations) => _ = shared.adopt(&name, locations),
                Err(error) => {
                    shared.settle(|buffer, finished| buffer.expire(&name, &error, finished))
                }
            }
        }
    }

    /// Best effort: a failure that matters also fails a request, and is handled there.
    async fn keep_refreshing(&self) -> Infallible {
        loop {
            sleep(REFRESH_INTERVAL).await;
            let names = lock(&self.0.buffer).topic_names();
            for name in names {
                if let Err(error) = self.0.look_up(&name).await {
                    tracing::debug!(%error, "cannot refresh topic {name:?}");
                }
            }
        }
    }
}

impl Shared {
    /// Learns a topic's partitions and size limit, and returns its index in the buffer.
    pub(super) async fn look_up(self: &Arc<Self>, name: &str) -> Result<usize> {
        let locations = self.client.locate(name, self.options.create_topics).await?;
        // Those who may write to a topic are not always allowed to read its settings.
        let limit = self
            .client
            .fetch_settings(name, Some("max.message.bytes"))
            .await;
        let limit = limit.and_then(|settings| settings).ok();
        let limit = limit.and_then(|mut settings| settings.pop()?.value?.parse().ok());
        let topic = self.adopt(name, locations);
        if let Some(limit) = limit {
            lock(&self.buffer).set_message_bytes_max(topic, limit);
        }
        Ok(topic)
    }

    fn adopt(self: &Arc<Self>, name: &str, locations: Vec<Result<Location>>) -> usize {
        let (topic, new_lanes) = self.settle(|buffer, finished| {
            (
                buffer.route(name, locations, finished),
                buffer.start_lanes(),
            )
        });
        for (id, endpoint) in new_lanes {
            self.client.spawn(lane::run(self.clone(), id, endpoint));
        }
        topic
    }
}

pub async fn new_identity(client: &Client) -> Result<Identity> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let response = client.ask_any(&request, 4).await?;
    explain(response.error_code, None, "producing").inspect_err(|_| client.doubt_informant())?;
    Ok(Identity {
        producer_id: response.producer_id.0,
        epoch: response.producer_epoch,
        is_transactional: false,
    })
}
