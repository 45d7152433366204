//! Logging in over Kafka's protocol: SaslHandshake, and the exchange that follows it.
//!
//! Until a connection has logged in it gets no further than this file, apart from ApiVersions.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};

use super::Session;
use super::api::Handler;
use super::codec::{Call, Close, decode};
use super::translate::{error_code, error_message, text};
use crate::broker::{Admission, Broker, Caller, Exchange, Login, Origin};
use crate::error::{ErrorCode, Refusal};
use crate::link::{Inbound, Link, Outbound};

/// A client that is too new asks twice.
const API_VERSIONS_MAX: usize = 4;

/// Reads no request past the login. A client with a certificate need not send one.
pub async fn log_in(broker: &Rc<Broker>, link: &mut Link) -> io::Result<Login> {
    let session = Session::new(broker.clone(), Caller::stranger(link.peer));
    for _ in 0..=API_VERSIONS_MAX {
        match next_api(&mut link.inbound).await? {
            Some(ApiKey::ApiVersions) => {
                let reply = session.answer(small_frame(&mut link.inbound).await?).await;
                link.outbound.send(reply?).await?;
            }
            Some(ApiKey::SaslHandshake) => {
                let handshake = small_frame(&mut link.inbound).await?;
                let mut conversation = Conversation {
                    broker,
                    origin: link.origin(),
                    inbound: &mut link.inbound,
                    outbound: &link.outbound,
                    admission: None,
                };
                return conversation.run(&handshake).await;
            }
            _ => break,
        }
    }
    let login = link.certified.clone();
    login.ok_or_else(|| violation("it did not log in: give the client a user and a password"))
}

pub(super) struct Conversation<'a> {
    pub broker: &'a Broker,
    pub origin: Origin,
    pub inbound: &'a mut Inbound,
    pub outbound: &'a Outbound,
    /// Of a connection that is logging in again, which must stay the same user.
    pub admission: Option<&'a Admission>,
}

impl Conversation<'_> {
    pub async fn run(&mut self, handshake: &Bytes) -> io::Result<Login> {
        let call = Call::parse(handshake)?;
        let request: SaslHandshakeRequest = decode_served(&call)?;
        let exchange = Exchange::begin(&request.mechanism, self.origin);
        let mechanisms = self.origin.mechanisms().map(|it| text(it.name()));
        let response = SaslHandshakeResponse::default()
            .with_error_code(error_code(&exchange))
            .with_mechanisms(mechanisms.collect());
        let reply = call.reply_to().encode(&response)?;
        self.outbound.send(reply).await?;
        let mut exchange = exchange.map_err(violation)?;
        loop {
            let login = match call.version {
                0 => self.bare_step(&mut exchange).await?,
                _ => self.framed_step(&mut exchange).await?,
            };
            if let Some(login) = login {
                return Ok(login);
            }
        }
    }

    /// After version 0, a token has a length and no header, and a failure has no reply.
    async fn bare_step(&mut self, exchange: &mut Exchange) -> io::Result<Option<Login>> {
        let token = small_frame(self.inbound).await?;
        let step = self.step(exchange, &token).await;
        let (token, login) = step.map_err(|it| exchange.failure(self.broker, &it))?;
        let length = (token.len() as u32).to_be_bytes();
        let reply = [&length, token.as_bytes()].concat();
        self.outbound.send(vec![reply.into()]).await?;
        Ok(login)
    }

    async fn framed_step(&mut self, exchange: &mut Exchange) -> io::Result<Option<Login>> {
        if next_api(self.inbound).await? != Some(ApiKey::SaslAuthenticate) {
            return Err(violation(
                "it sent another request in the middle of a login",
            ));
        }
        let frame = small_frame(self.inbound).await?;
        let call = Call::parse(&frame)?;
        let request: SaslAuthenticateRequest = decode_served(&call)?;
        let step = self.step(exchange, &request.auth_bytes).await;
        let token = step.as_ref().map(|(token, _)| token.clone());
        let response = SaslAuthenticateResponse::default()
            .with_error_code(error_code(&step))
            .with_error_message(error_message(&step))
            .with_auth_bytes(token.unwrap_or_default().into());
        let reply = call.reply_to().encode(&response)?;
        self.outbound.send(reply).await?;
        let (_, login) = step.map_err(|it| exchange.failure(self.broker, &it))?;
        Ok(login)
    }

    async fn step(
        &self,
        exchange: &mut Exchange,
        token: &[u8],
    ) -> Result<(String, Option<Login>), Refusal> {
        let (token, login) = exchange.step(self.broker, token).await?;
        if let Some((admission, login)) = self.admission.zip(login.as_ref())
            && !admission.is_for(login)
        {
            let cause = "a connection cannot change its user";
            return Err(Refusal::new(ErrorCode::SaslAuthenticationFailed, cause));
        }
        Ok((token, login))
    }
}

async fn next_api(inbound: &mut Inbound) -> io::Result<Option<ApiKey>> {
    Ok(ApiKey::try_from(inbound.peek_kind().await?).ok())
}

async fn small_frame(inbound: &mut Inbound) -> io::Result<Bytes> {
    inbound.small_frame(Exchange::FRAME_BYTES_MAX).await
}

fn decode_served<R: Handler>(call: &Call) -> Result<R, Close> {
    let (key, version) = (call.key, call.version);
    match R::SERVED.contains(&version) {
        true => decode(call),
        false => Err(Close::new(format!("{key:?} v{version} is not served"))),
    }
}

fn violation(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}

/// Reached only on a broker without authentication, and answered as on Kafka's plain listeners.
impl Handler for SaslHandshakeRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;
    const FRAME_BYTES_MAX: usize = Exchange::FRAME_BYTES_MAX;

    async fn answer(self, _: &Call<'_>, _: &Session) -> SaslHandshakeResponse {
        SaslHandshakeResponse::default().with_error_code(ErrorCode::IllegalSaslState.code())
    }
}

/// Reached only outside an exchange.
impl Handler for SaslAuthenticateRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FRAME_BYTES_MAX: usize = Exchange::FRAME_BYTES_MAX;

    async fn answer(self, _: &Call<'_>, _: &Session) -> SaslAuthenticateResponse {
        SaslAuthenticateResponse::default()
            .with_error_code(ErrorCode::IllegalSaslState.code())
            .with_error_message(Some("no login is under way".into()))
    }
}
