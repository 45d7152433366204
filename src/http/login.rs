//! Who makes an HTTP request: a user with a password (Basic), or the holder of a certificate.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::channel::oneshot;
use tokio::sync::{Mutex, Notify};

use super::Shards;
use crate::broker::{Authentication, Broker, Caller, Login};
use crate::runtime::from_any_shard;

/// What a connection tells each of its requests.
pub struct Visitor {
    pub address: SocketAddr,
    pub logged_in: Notify,
    authentication: Option<Authentication>,
    certified: Option<Login>,
    /// Saves the next request with the same claim its trip to a shard.
    latest: Mutex<Option<(Claim, Caller)>>,
}

/// An Authorization header, and the generation of the users at which it was made.
type Claim = (Option<HeaderValue>, u64);

impl Visitor {
    pub fn new(
        address: SocketAddr,
        authentication: Option<Authentication>,
        certified: Option<Login>,
    ) -> Self {
        Self {
            address,
            logged_in: Notify::new(),
            authentication,
            certified,
            latest: Mutex::default(),
        }
    }

    async fn caller(&self, shards: &Shards, authorization: Option<HeaderValue>) -> Option<Caller> {
        let Some(authentication) = &self.authentication else {
            return Some(Caller::unchecked(self.address));
        };
        let claim = (authorization, authentication.generation());
        let mut latest = self.latest.lock().await;
        if latest.as_ref().is_none_or(|(proved, _)| *proved != claim) {
            let caller = check(shards, self, claim.0.clone()).await?;
            *latest = Some((claim, caller));
            self.logged_in.notify_one();
        }
        latest.as_ref().map(|(_, caller)| caller.clone())
    }
}

/// Gives the handler an `Extension<Caller>`, or else answers 401.
pub async fn identify(State(shards): State<Shards>, mut request: Request, next: Next) -> Response {
    let visitor = request.extensions_mut().remove::<Arc<Visitor>>();
    let visitor = visitor.expect("every connection adds it");
    let authorization = request.headers_mut().remove(header::AUTHORIZATION);
    let Some(caller) = visitor.caller(&shards, authorization).await else {
        let headers = [
            (
                header::WWW_AUTHENTICATE,
                r#"Basic realm="Leat", charset="UTF-8""#,
            ),
            (header::CONTENT_TYPE, "application/json"),
        ];
        // In the form that clients of a schema registry read.
        let body =
            r#"{"error_code":401,"message":"the user name or the password is missing or wrong"}"#;
        return (StatusCode::UNAUTHORIZED, headers, body).into_response();
    };
    request.extensions_mut().insert(caller);
    next.run(request).await
}

async fn check(
    shards: &Shards,
    visitor: &Visitor,
    authorization: Option<HeaderValue>,
) -> Option<Caller> {
    let (address, certified) = (visitor.address, visitor.certified.clone());
    let identify = async move |broker: Rc<Broker>| {
        let login = match authorization {
            None => certified?,
            Some(value) => {
                let both = basic(&value)?;
                let (user, password) = both.split_once(':')?;
                let checked = broker.check_password(user, password, address).await;
                let complain = |_: &_| tracing::warn!("{address} failed to log in over HTTP");
                checked.inspect_err(complain).ok()?
            }
        };
        Some(broker.caller_for(&login, address))
    };
    // A check ends with its connection, so that those waiting are as few as the connections.
    let (_connection, closed) = oneshot::channel::<()>();
    let identified = shards.run(async move |broker| {
        tokio::select! {
            caller = identify(broker) => caller,
            _ = from_any_shard(closed) => None,
        }
    });
    identified.await
}

fn basic(authorization: &HeaderValue) -> Option<String> {
    let (scheme, encoded) = authorization.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok();
    String::from_utf8(decoded.filter(|_| scheme.eq_ignore_ascii_case("basic"))?).ok()
}
