//! How a native connection begins, on the shard that will serve it: the welcome, then the login.

use std::io;

use bytes::Bytes;

use super::{PRODUCE_BYTES_MAX, violation};
use crate::broker::{Broker, Exchange, Login};
use crate::error::{ErrorCode, Refusal};
use crate::link::{Inbound, Link};
use crate::native::login::LOGIN;
use crate::native::{Encoder, Hello, LoginReply, LoginRequest, MAGIC, Reply, VERSION, Welcome};

/// The greeting of a new connection, left unread, or `None` if it speaks another protocol.
pub async fn peek_hello(inbound: &mut Inbound) -> io::Result<Option<Hello>> {
    if inbound.peek().await? != MAGIC {
        return Ok(None);
    }
    Ok(Hello::decode(&inbound.peek().await?).ok())
}

/// Answers the greeting that [`peek_hello`] showed.
pub async fn welcome(broker: &Broker, link: &mut Link, hello: Hello) -> io::Result<()> {
    link.inbound.skip(Hello::BYTES);
    let version = hello.common_version();
    let produce_bytes_max = PRODUCE_BYTES_MAX.min(broker.memory().request_bytes_max());
    let welcome = Welcome {
        version: version.unwrap_or(VERSION),
        shard: broker.shard() as u16,
        shard_count: broker.shard_count() as u16,
        produce_bytes_max: produce_bytes_max as u32,
    };
    let welcome = welcome.encode().to_vec();
    link.outbound.send(vec![welcome.into()]).await?;
    version.map(drop).ok_or_else(|| {
        let (oldest, newest) = (hello.version_min, hello.version_max);
        violation(format_args!(
            "it speaks versions {oldest} to {newest} of the native protocol, and not {VERSION}"
        ))
    })
}

/// Reads no frame past the login. A client with a certificate need not send one.
pub async fn log_in(broker: &Broker, link: &mut Link) -> io::Result<Login> {
    if link.inbound.peek_kind().await? as u16 != LOGIN {
        if let Some(login) = &link.certified {
            return Ok(login.clone());
        }
        let cause = "this broker serves only clients that have logged in";
        let why = Refusal::new(ErrorCode::SaslAuthenticationFailed, cause);
        send(link, |out| Reply::Goodbye(why).encode(out)).await?;
        return Err(violation("it did not log in"));
    }
    let mut request = read(link).await?;
    let mut exchange = match Exchange::begin(&request.mechanism, link.origin()) {
        Ok(exchange) => exchange,
        Err(refusal) => {
            reply(link, Err(refusal.clone())).await?;
            return Err(violation(refusal));
        }
    };
    loop {
        let step = exchange.step(broker, &request.token).await;
        reply(link, step.clone().map(|(token, _)| token.into())).await?;
        match step.map_err(|it| exchange.failure(broker, &it))? {
            (_, Some(login)) => return Ok(login),
            (_, None) => request = read(link).await?,
        }
    }
}

async fn read(link: &mut Link) -> io::Result<LoginRequest> {
    let frame = link.inbound.small_frame(Exchange::FRAME_BYTES_MAX).await?;
    LoginRequest::decode(frame).map_err(violation)
}

async fn reply(link: &Link, outcome: Result<Bytes, Refusal>) -> io::Result<()> {
    send(link, |out| LoginReply(outcome).encode(out)).await
}

async fn send(link: &Link, encode: impl FnOnce(&mut Encoder)) -> io::Result<()> {
    let mut out = Encoder::new();
    encode(&mut out);
    link.outbound.send(out.take()).await
}
