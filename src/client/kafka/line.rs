//! A connection to one broker, for a caller that overlaps its requests or rations its memory.

use std::future::poll_fn;

use bytes::{BufMut, Bytes};
use kafka_protocol::protocol::Request;

use super::Connection;
use crate::client::private::{Postcard, not_leat, refused};
use crate::client::retry::within;
use crate::client::{Client, Protocol, Result};
use crate::kafka::private::{Private, VERSION};

/// Nothing is retried. After an error, drop it.
pub struct Line {
    client: Client,
    address: String,
    connection: Connection,
}

impl Client {
    pub(crate) async fn line(&self, address: &str) -> Result<Line> {
        let connection = self.patiently(address, self.open(address, Protocol::Kafka));
        Ok(Line {
            client: self.clone(),
            address: address.into(),
            connection: connection.await?,
        })
    }

    async fn patiently<T>(
        &self,
        address: &str,
        exchange: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let exchange = within(self.options().request_timeout, address, exchange);
        self.unless_dropped(address, exchange).await
    }
}

impl Line {
    /// The newest version of `R`, up to `version_max`, that both sides know.
    pub fn version<R: Request>(&self, version_max: i16) -> Result<i16> {
        self.connection.version::<R>(version_max)
    }

    /// Queues a request. It is written while a reply is awaited.
    pub fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<()> {
        self.connection.send(request, version, 0)
    }

    /// Waits until the next reply begins, and gives its size. The rest stays in the kernel.
    pub async fn reply_bytes(&mut self) -> Result<usize> {
        let size = poll_fn(|cx| self.connection.socket.poll_frame_size(cx));
        self.client.patiently(&self.address, size).await
    }

    /// The next reply. It is safe to cancel.
    pub async fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response> {
        let response = poll_fn(|cx| self.connection.poll_response::<R>(cx, version));
        let response = self.client.patiently(&self.address, response).await;
        self.connection.socket.shed_buffers();
        response
    }

    /// Queues a private request. The caller then [pushes](Self::push) exactly `trailing_bytes`.
    pub fn send_privately<R: Private>(&mut self, request: R, trailing_bytes: usize) -> Result<()> {
        self.version::<Postcard<R, 1>>(VERSION).map_err(not_leat)?;
        let request = Postcard::<R, 1>(request);
        self.connection.send(&request, VERSION, trailing_bytes)
    }

    /// Queues `head`, and then `body` from where it lies.
    pub fn push(&mut self, head: &[u8], body: &Bytes) {
        self.connection.socket.tail().put_slice(head);
        self.connection.socket.push(body);
    }

    pub async fn receive_privately<R: Private>(&mut self) -> Result<R::Answer> {
        let reply = self.receive::<Postcard<R, 1>>(VERSION).await?;
        reply.0.map_err(refused)
    }
}
