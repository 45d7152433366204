//! Getting away from a broker that has hung or been cut off, long before a request times out.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::protocol::Request;
use tokio::time::{sleep, timeout};

use super::{Broker, Client, Error, Result, lock};

/// After this much silence, the cluster is asked whether a broker is still in it.
pub const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long one broker has a look-up to itself.
const HEAD_START: Duration = Duration::from_secs(1);

impl Client {
    /// Asks the known brokers in turn, without waiting long for any, and takes the first answer.
    /// The request must be one that changes nothing by being repeated.
    pub(super) async fn look_up<R: Request>(
        &self,
        request: &R,
        version_max: i16,
    ) -> Result<R::Response> {
        let mut untried = self.addresses_to_try().into_iter();
        let (mut asking, mut failure) = (FuturesUnordered::new(), None);
        loop {
            if let Some(address) = untried.next() {
                asking.push(
                    async move { (self.ask_at(&address, request, version_max).await, address) },
                );
            }
            match timeout(HEAD_START, asking.next()).await {
                Err(_) => {}
                Ok(None) => return Err(failure.expect("a client has at least one address")),
                Ok(Some((Err(error), _))) if error.is_transient() => {
                    failure = failure.or(Some(error))
                }
                Ok(Some((result, address))) => {
                    self.prefer(&address);
                    return result;
                }
            }
        }
    }

    pub(super) fn addresses_to_try(&self) -> Vec<String> {
        let mut addresses = lock(&self.0.addresses);
        if self.0.doubts_informant.swap(false, Relaxed) {
            addresses.rotate_left(1);
        }
        addresses.clone()
    }

    pub(super) fn prefer(&self, address: &str) {
        let mut addresses = lock(&self.0.addresses);
        let position = addresses.iter().position(|known| known == address);
        addresses.rotate_left(position.unwrap_or(0));
    }

    /// The broker that could not help may be the one that is cut off, so another is asked next.
    pub(super) fn doubt_informant(&self) {
        self.0.doubts_informant.store(true, Relaxed);
    }

    /// Yields once the cluster no longer lists the silent broker at `address`.
    pub(super) async fn until_dropped(&self, address: &str) -> Error {
        loop {
            if let Ok(cluster) = self.fetch_live_cluster().await
                && !cluster
                    .brokers
                    .iter()
                    .map(Broker::address)
                    .any(|listed| listed == address)
            {
                return Error::connection(address, "it is silent, and the cluster has lost it");
            }
            sleep(CHECK_INTERVAL).await;
        }
    }

    /// Gives up on an `exchange` with a broker that the cluster has lost.
    pub(super) async fn unless_dropped<T>(
        &self,
        address: &str,
        exchange: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let dropped = async {
            sleep(SUSPICIOUS_SILENCE).await;
            Box::pin(self.until_dropped(address)).await
        };
        tokio::select! {
            biased;
            result = exchange => result,
            error = dropped => Err(error),
        }
    }
}
