//! Sends single Kafka requests to the right broker, over pooled connections.
//!
//! A call has a connection to itself, so a slow one (a group's join) holds up no other, and a
//! cancelled one leaves nothing half read.

use std::time::Duration;

use kafka_protocol::protocol::Request;

use super::coordinator::Coordinator;
use super::kafka::Connection;
use super::retry::{retry, within};
use super::{Client, Error, Protocol, Result, lock};
use crate::error::ErrorCode;

const IDLE_CONNECTIONS_MAX: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum Destination<'a> {
    Any,
    /// The broker with this id.
    Broker(i32),
    /// The coordinator of this consumer group.
    Coordinator(&'a str),
}

impl Client {
    /// Sends any Kafka request, at the newest version that both sides know.
    ///
    /// It is sent again if the connection fails. Error codes inside the response are left to the
    /// caller: see [`check`](super::check).
    pub async fn request<R: Request>(
        &self,
        to: Destination<'_>,
        request: &R,
    ) -> Result<R::Response> {
        self.request_up_to(to, request, i16::MAX).await
    }

    /// As [`request`](Self::request), for a request whose fields suit no version past `version_max`.
    pub async fn request_up_to<R: Request>(
        &self,
        to: Destination<'_>,
        request: &R,
        version_max: i16,
    ) -> Result<R::Response> {
        self.retry(|| self.ask(to, request, version_max)).await
    }

    pub(super) async fn retry<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        retry(self.options().request_timeout, attempt).await
    }

    /// As [`retry`](Self::retry), but believes at once that a topic does not exist.
    pub(super) async fn retry_unless_missing<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        // The outer result is retried, and the inner one is not.
        self.retry(|| async {
            match attempt().await {
                Err(error) if error.code() != Some(ErrorCode::UnknownTopicOrPartition) => {
                    Err(error)
                }
                outcome => Ok(outcome),
            }
        })
        .await?
    }

    /// One attempt at a request.
    pub(super) async fn ask<R: Request>(
        &self,
        to: Destination<'_>,
        request: &R,
        version_max: i16,
    ) -> Result<R::Response> {
        let address = match to {
            Destination::Any => return self.ask_any(request, version_max).await,
            Destination::Broker(id) => self.fetch_cluster().await?.address_of(id)?,
            Destination::Coordinator(group) => self.find_coordinator(group).await?,
        };
        self.ask_listed(&address, request, version_max).await
    }

    /// For an address that the cluster gave.
    pub(super) async fn ask_listed<R: Request>(
        &self,
        address: &str,
        request: &R,
        version_max: i16,
    ) -> Result<R::Response> {
        self.unless_dropped(address, self.ask_at(address, request, version_max))
            .await
    }

    /// Tries each known broker, starting with the one that last answered.
    pub(super) async fn ask_any<R: Request>(
        &self,
        request: &R,
        version_max: i16,
    ) -> Result<R::Response> {
        let addresses = self.addresses_to_try();
        let mut failure = None;
        for address in &addresses {
            match self.ask_at(address, request, version_max).await {
                Err(error) if error.is_transient() => failure = failure.or(Some(error)),
                result => {
                    self.prefer(address);
                    return result;
                }
            }
        }
        Err(failure.expect("a client has at least one address"))
    }

    pub(super) async fn ask_at<R: Request>(
        &self,
        address: &str,
        request: &R,
        version_max: i16,
    ) -> Result<R::Response> {
        self.ask_over(
            Protocol::Kafka,
            address,
            request,
            version_max,
            Duration::ZERO,
        )
        .await
    }

    /// Only a group's requests can go over the native protocol. `wait` is how long the broker may
    /// hold this request on purpose.
    pub(super) async fn ask_over<R: Request>(
        &self,
        protocol: Protocol,
        address: &str,
        request: &R,
        version_max: i16,
        wait: Duration,
    ) -> Result<R::Response> {
        within(self.options().request_timeout + wait, address, async {
            let pool = (address.to_owned(), protocol);
            let mut connection = match self.take_idle(&pool) {
                Some(connection) => connection,
                None => self.open(address, protocol).await?,
            };
            let response = connection.call(request, version_max).await?;
            let mut idle = lock(&self.0.idle);
            let idle = idle.entry(pool).or_default();
            if idle.len() < IDLE_CONNECTIONS_MAX {
                idle.push(connection);
            }
            Ok(response)
        })
        .await
    }

    pub(super) async fn open(&self, address: &str, protocol: Protocol) -> Result<Connection> {
        let mut connection = Connection::open(address, self.options()).await?;
        if protocol == Protocol::Native {
            connection.tunnel(self.options()).await?;
        }
        Ok(connection)
    }

    fn take_idle(&self, pool: &(String, Protocol)) -> Option<Connection> {
        let mut idle = lock(&self.0.idle);
        let idle = idle.get_mut(pool)?;
        idle.retain(|connection| !connection.is_stale());
        idle.pop()
    }

    pub(super) async fn find_coordinator(&self, group: &str) -> Result<String> {
        Coordinator::of_group(self, group, Protocol::Kafka)
            .find()
            .await
    }
}

pub(super) fn no_such_broker(id: i32) -> Error {
    let message = format!("broker {id} is not in the cluster now");
    Error::refused(ErrorCode::LeaderNotAvailable, message)
}
