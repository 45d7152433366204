//! A connection that speaks Kafka's protocol: version negotiation, framing and typed calls.

mod fetch;
#[cfg(feature = "cli")]
mod line;
mod login;
mod produce;

use std::fmt::Display;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

pub use self::fetch::Fetches;
#[cfg(feature = "cli")]
pub use self::line::Line;
pub use self::produce::Produces;
use super::socket::Socket;
use super::{ClientOptions, Error, Result, check, native};

const LENGTH_BYTES: usize = 4;

pub struct Connection {
    socket: Socket,
    /// Carries the calls instead of `socket`, for a group's member that uses the native protocol.
    tunnel: Option<native::Connection>,
    client_id: StrBytes,
    versions: Vec<ApiVersion>,
    /// Replies come in the order of requests, so two counters match them up.
    requests_sent: i32,
    replies_read: i32,
}

impl Connection {
    pub async fn open(address: &str, options: &ClientOptions) -> Result<Self> {
        let mut connection = Self {
            socket: Socket::connect(address, &options.security).await?,
            tunnel: None,
            client_id: text(&options.client_id),
            versions: Vec::new(),
            requests_sent: 0,
            replies_read: 0,
        };
        let request = ApiVersionsRequest::default()
            .with_client_software_name("leat".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let response = connection.call_at(&request, 3).await?;
        check(response.error_code)?;
        connection.versions = response.api_keys;
        if let Some(credentials) = &options.security.credentials {
            connection.begin_login(credentials.mechanism).await?;
            credentials.log_in(&mut connection, address).await?;
        }
        Ok(connection)
    }

    /// Sends all later calls, which must be a group's, inside native frames.
    pub async fn tunnel(&mut self, options: &ClientOptions) -> Result<()> {
        self.tunnel = Some(native::Connection::open(self.socket.address(), None, options).await?);
        Ok(())
    }

    pub fn is_stale(&self) -> bool {
        self.tunnel
            .as_ref()
            .map_or(&self.socket, native::Connection::socket)
            .is_stale()
    }

    /// The newest version of `R`, up to `version_max`, that both sides know.
    fn version<R: Request>(&self, version_max: i16) -> Result<i16> {
        let offered = self.versions.iter().find(|api| api.api_key == R::KEY);
        let version = offered.and_then(|api| {
            let version = api.max_version.min(R::VERSIONS.max).min(version_max);
            (version >= api.min_version.max(R::VERSIONS.min)).then_some(version)
        });
        version.ok_or_else(|| self.unsupported::<R>("no version in common"))
    }

    fn unsupported<R: Request>(&self, cause: impl Display) -> Error {
        let api = ApiKey::try_from(R::KEY).map_or(R::KEY.to_string(), |api| format!("{api:?}"));
        let problem = format_args!("does not support this {api} request ({cause})");
        Error::incompatible(self.socket.address(), problem)
    }

    /// One request and its response. After an error or a cancellation, drop the connection.
    pub async fn call<R: Request>(&mut self, request: &R, version_max: i16) -> Result<R::Response> {
        self.call_at(request, self.version::<R>(version_max)?).await
    }

    async fn call_at<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        self.send(request, version, 0)?;
        let Some(tunnel) = &mut self.tunnel else {
            return poll_fn(|cx| self.poll_response::<R>(cx, version)).await;
        };
        let request = self.socket.tail().split().freeze().slice(LENGTH_BYTES..);
        let response = tunnel.ask_group(request).await?;
        self.read_response::<R>(response, version)
    }

    /// Queues a request, whose frame goes on for `trailing_bytes`.
    fn send<R: Request>(&mut self, request: &R, version: i16, trailing_bytes: usize) -> Result<()> {
        let body_bytes = request.compute_size(version);
        let body_bytes = body_bytes.map_err(|cause| self.unsupported::<R>(cause))?;
        self.begin::<R>(version, body_bytes + trailing_bytes)?;
        let encoded = request.encode(self.socket.tail(), version);
        encoded.map_err(|cause| self.unsupported::<R>(cause))
    }

    /// Queues all of a request that comes before its body.
    fn begin<R: Request>(&mut self, version: i16, body_bytes: usize) -> Result<()> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.requests_sent)
            .with_client_id(Some(self.client_id.clone()));
        self.requests_sent = self.requests_sent.wrapping_add(1);
        let (version, tail) = (R::header_version(version), self.socket.tail());
        let encoded = header.compute_size(version).and_then(|header_bytes| {
            tail.put_i32((header_bytes + body_bytes).try_into()?);
            header.encode(tail, version)
        });
        encoded.map_err(|cause| self.unsupported::<R>(cause))
    }

    fn poll_response<R: Request>(
        &mut self,
        cx: &mut Context<'_>,
        version: i16,
    ) -> Poll<Result<R::Response>> {
        let mut frame = ready!(self.socket.poll_frame(cx))?;
        frame.advance(LENGTH_BYTES);
        Poll::Ready(self.read_response::<R>(frame, version))
    }

    fn read_response<R: Request>(&mut self, mut frame: Bytes, version: i16) -> Result<R::Response> {
        let header: ResponseHeader =
            self.decode(&mut frame, R::Response::header_version(version))?;
        if header.correlation_id != self.replies_read {
            return Err(self.malformed("it answers another request"));
        }
        self.replies_read = self.replies_read.wrapping_add(1);
        self.decode(&mut frame, version)
    }

    fn decode<T: Decodable>(&self, frame: &mut Bytes, version: i16) -> Result<T> {
        T::decode(frame, version).map_err(|cause| self.malformed(cause))
    }

    fn malformed(&self, cause: impl Display) -> Error {
        let problem = format_args!("sent a reply that is not valid in Kafka's protocol: {cause}");
        Error::incompatible(self.socket.address(), problem)
    }
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}
