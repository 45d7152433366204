//! A connection that speaks Leat's native protocol, served by the shard that it asks for.

mod produce;
mod subscribe;

use std::fmt::Display;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};

pub use self::produce::Appends;
pub use self::subscribe::Subscriptions;
use super::security::Carrier;
use super::socket::{COPY_BYTES_MAX, Socket};
use super::{ClientOptions, Error, Mechanism, Result};
use crate::native::{
    ANY_SHARD, Encoder, Hello, LENGTH_BYTES, LoginReply, LoginRequest, Placement, Reply, Request,
    VERSION, VERSION_MIN, Welcome,
};

pub struct Connection {
    socket: Socket,
    encoder: Encoder,
    produce_bytes_max: usize,
    /// A broker that speaks only the first version has none.
    has_transactions: bool,
}

impl Connection {
    pub async fn open(address: &str, shard: Option<u16>, options: &ClientOptions) -> Result<Self> {
        let mut socket = Socket::connect(address, &options.security).await?;
        socket
            .tail()
            .extend_from_slice(&Hello::new(shard.unwrap_or(ANY_SHARD)).encode());
        let greeting = poll_fn(|cx| socket.poll_exactly::<{ Welcome::BYTES }>(cx)).await?;
        let welcome = Welcome::decode(&greeting).map_err(|cause| malformed(address, cause))?;
        if !(VERSION_MIN..=VERSION).contains(&welcome.version) {
            let problem = format_args!(
                "speaks version {} of the native protocol and this client version {VERSION}: \
                 upgrade, or use Kafka's protocol",
                welcome.version
            );
            return Err(Error::incompatible(address, problem));
        }
        let mut connection = Self {
            socket,
            encoder: Encoder::copying_below(COPY_BYTES_MAX),
            produce_bytes_max: welcome.produce_bytes_max as usize,
            has_transactions: welcome.version >= 2,
        };
        if let Some(credentials) = &options.security.credentials {
            credentials.log_in(&mut connection, address).await?;
        }
        if welcome.version >= 2 {
            let client_id = options.client_id.clone();
            connection.send(&Request::Identify { client_id });
        }
        Ok(connection)
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Queues a request. The next poll writes it.
    pub fn send(&mut self, request: &Request) {
        request.encode(&mut self.encoder);
        self.queue_encoded();
    }

    fn queue_encoded(&mut self) {
        self.encoder
            .take()
            .iter()
            .for_each(|slice| self.socket.push(slice));
    }

    pub fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Reply>> {
        let mut frame = ready!(self.socket.poll_frame(cx))?;
        frame.advance(LENGTH_BYTES);
        let address = self.socket.address();
        Poll::Ready(match Reply::decode(frame) {
            Ok(Reply::Goodbye(why)) => Err(Error::incompatible(address, format!("hung up: {why}"))),
            reply => reply.map_err(|cause| malformed(address, cause)),
        })
    }

    /// Where the broker keeps each of a topic's partitions, indexed by partition.
    pub async fn resolve(&mut self, topic: &str) -> Result<Vec<Placement>> {
        let topic = topic.to_owned();
        self.send(&Request::Resolve { id: 0, topic });
        match poll_fn(|cx| self.poll_reply(cx)).await? {
            Reply::Resolved { outcome, .. } => Ok(outcome?.partitions),
            _ => Err(self.unexpected()),
        }
    }

    /// Exchanges one of Kafka's group requests for its response, both without their lengths.
    pub async fn ask_group(&mut self, request: Bytes) -> Result<Bytes> {
        self.send(&Request::Group { id: 0, request });
        match poll_fn(|cx| self.poll_reply(cx)).await? {
            Reply::Group { response, .. } => Ok(response),
            _ => Err(self.unexpected()),
        }
    }

    fn unexpected(&self) -> Error {
        malformed(self.socket.address(), "it answers nothing that was asked")
    }
}

impl Carrier for Connection {
    async fn exchange(&mut self, mechanism: Mechanism, token: Bytes) -> Result<Bytes> {
        let mechanism = mechanism.name().into();
        LoginRequest { mechanism, token }.encode(&mut self.encoder);
        self.queue_encoded();
        let frame = poll_fn(|cx| self.socket.poll_frame(cx)).await?;
        let reply = LoginReply::decode(frame.slice(LENGTH_BYTES..));
        Ok(reply
            .map_err(|cause| malformed(self.socket.address(), cause))?
            .0?)
    }
}

fn malformed(address: &str, cause: impl Display) -> Error {
    let problem = format_args!("sent a reply that is not valid in the native protocol: {cause}");
    Error::incompatible(address, problem)
}
