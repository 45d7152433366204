//! What the registry's handlers share: reading a request, and shaping a reply.

use std::collections::HashMap;
use std::rc::Rc;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::access::Caller;
use crate::broker::{Broker, SchemaAccess};
use crate::http::Shards;
use crate::http::limits::BODY_BYTES_MAX;
use crate::schema::{Change, Code, Document, Error, Outcome, Showing};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";

/// Work goes on after its client has hung up, so it holds a share of this until it ends.
static WORK_ROOM: Semaphore = Semaphore::const_new(4 * BODY_BYTES_MAX);
const WORK_BYTES_MIN: usize = 16 << 10;

pub type Answer = Result<Response, Error>;

pub fn reply(body: impl Serialize) -> Answer {
    reply_with_text(serde_json::to_string(&body).expect("writing to memory"))
}

pub fn reply_with_text(json: String) -> Answer {
    Ok(([(CONTENT_TYPE, MEDIA_TYPE)], json).into_response())
}

pub fn show(outcome: Outcome) -> Answer {
    reply(match outcome {
        Outcome::Registered(id) => json!({"id": id}),
        Outcome::Deleted(versions) => json!(versions),
        Outcome::FormerConfig(config) => without_nulls(json!(config)),
        Outcome::FormerMode(mode) => json!({"mode": mode}),
    })
}

pub fn without_nulls(mut value: Value) -> Value {
    if let Some(object) = value.as_object_mut() {
        object.retain(|_, it| !it.is_null());
    }
    value
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.code.status());
        (
            status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            reply(self),
        )
            .into_response()
    }
}

/// Who asks, and with which options.
pub struct Call {
    pub shards: Shards,
    pub caller: Caller,
    pub options: Options,
    body_bytes: usize,
}

impl FromRequestParts<Shards> for Call {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, shards: &Shards) -> Result<Self, Error> {
        let Query(options) = Query::try_from_uri(&parts.uri).map_err(bad_request)?;
        let body_bytes = match parts.headers.get(CONTENT_LENGTH) {
            _ if parts.headers.contains_key(TRANSFER_ENCODING) => Some(BODY_BYTES_MAX),
            stated => stated.and_then(|it| it.to_str().ok()?.parse().ok()),
        };
        Ok(Self {
            body_bytes: body_bytes.unwrap_or(0),
            shards: shards.clone(),
            caller: parts.extensions.remove().expect("a route behind the login"),
            options: Options(options),
        })
    }
}

impl Call {
    /// `read` runs on the registry's thread, so a long reply holds up no look-up by id.
    pub async fn read(
        self,
        read: impl FnOnce(SchemaAccess, Options) -> Answer + Send + 'static,
    ) -> Answer {
        let (room, caller, options) = (self.room().await, self.caller, self.options);
        let read = move |access: SchemaAccess| read(access, options);
        let work = async move |broker: Rc<Broker>| (broker.read_schemas(caller, read).await, room);
        self.shards.run(work).await.0
    }

    pub async fn change(self, change: Change) -> Result<Outcome, Error> {
        let (room, caller) = (self.room().await, self.caller);
        let work =
            async move |broker: Rc<Broker>| (broker.change_schemas(&caller, change).await, room);
        self.shards.run(work).await.0
    }

    async fn room(&self) -> SemaphorePermit<'static> {
        let bytes = self.body_bytes.clamp(WORK_BYTES_MIN, BODY_BYTES_MAX);
        let room = WORK_ROOM.acquire_many(bytes as u32).await;
        room.expect("it is never closed")
    }
}

/// The query string.
pub struct Options(HashMap<String, String>);

impl Options {
    /// Python's client spells it `True`.
    pub fn has(&self, flag: &str) -> bool {
        (self.0.get(flag)).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn showing(&self) -> Showing {
        match self.has("deleted") {
            _ if self.has("deletedOnly") || self.has("deleted_only") => Showing::Deleted,
            true => Showing::All,
            false => Showing::Live,
        }
    }

    /// `:*:` stands for every context, and there is only one.
    pub fn prefix(&self) -> &str {
        let prefix = self.0.get("subjectPrefix").map_or("", String::as_str);
        prefix.strip_prefix(":*:").unwrap_or(prefix)
    }

    pub fn wants_resolved(&self) -> bool {
        (self.0.get("format")).is_some_and(|it| it.eq_ignore_ascii_case("resolved"))
    }

    pub fn format(&self, access: &SchemaAccess, document: Document) -> Result<Document, Error> {
        match self.wants_resolved() {
            true => access.resolve(document),
            false => Ok(document),
        }
    }

    /// The items that `offset` and `limit` choose. A limit below 1 is none.
    pub fn page<T>(
        &self,
        items: impl IntoIterator<Item = T>,
    ) -> Result<impl Iterator<Item = T>, Error> {
        let number = |name: &str| match self.0.get(name).map(|text| text.parse::<i64>()) {
            None | Some(Ok(..=0)) => Ok(None),
            Some(Ok(count)) => Ok(Some(count as usize)),
            Some(Err(_)) => Err(bad_request(format!("{name} must be a whole number"))),
        };
        let items = items.into_iter().skip(number("offset")?.unwrap_or(0));
        Ok(items.take(number("limit")?.unwrap_or(usize::MAX)))
    }

    pub fn reply_with_page(&self, items: impl IntoIterator<Item: Serialize>) -> Answer {
        reply(Vec::from_iter(self.page(items)?))
    }
}

/// A JSON body, under any of the media types that the registry's clients use.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Shards> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, shards: &Shards) -> Result<Self, Error> {
        let stated = request.headers().get(CONTENT_TYPE);
        let stated = stated.and_then(|it| it.to_str().ok()?.split(';').next());
        // A web page can post any other kind to this port without the browser asking first.
        let is_json = stated
            .map(|it| it.trim().to_ascii_lowercase())
            .is_some_and(|it| {
                it.starts_with("application/")
                    && (it.ends_with("json") || it.ends_with("octet-stream"))
            });
        if !is_json {
            let cause = format!("send the header Content-Type: {MEDIA_TYPE}");
            return Err(Error::new(Code::WRONG_MEDIA_TYPE, cause));
        }
        let bytes = Bytes::from_request(request, shards).await;
        let bytes =
            bytes.map_err(|it| Error::new(Code(it.status().as_u16().into()), it.body_text()))?;
        let body = serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes));
        body.map(Self).map_err(bad_request)
    }
}

fn bad_request(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Code::BAD_REQUEST,
        format!("the request is malformed: {cause}"),
    )
}

/// Whether it says nothing, as some clients' unset fields do.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(object) => object.values().all(is_empty),
        _ => false,
    }
}
