//! A blocking client for Leat's schema registry, or any other with Confluent's REST API.

use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{HeaderValue, Method, Request, header};

use super::Security;
use crate::schema::{self, Code, Config, Document, Mode, SchemaId, Selector, Version};

const REPLY_BYTES_MAX: u64 = 256 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(schema::Error),
    #[error("no answer from a schema registry at {url}: {cause}")]
    Unreachable { url: String, cause: String },
}

impl Error {
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(refusal) => Some(refusal.code),
            Self::Unreachable { .. } => None,
        }
    }
}

type Result<T> = std::result::Result<T, Error>;

/// Where a call takes an optional subject, `None` stands for the whole registry.
#[derive(Clone, Debug)]
pub struct Registry {
    url: String,
    agent: Agent,
    authorization: Option<HeaderValue>,
    timeout: Duration,
}

impl Registry {
    /// `url` may be a bare `HOST:PORT`. Nothing is sent until the first call.
    pub fn new(url: &str, timeout: Duration, security: &Security) -> super::Result<Self> {
        let url = security.url(url)?;
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .tls_config(security.https_config()?)
            .timeout_global(Some(timeout));
        Ok(Self {
            authorization: security.authorization(&url)?,
            url,
            agent: config.build().into(),
            timeout,
        })
    }

    pub fn subjects(&self, with_deleted: bool) -> Result<Vec<String>> {
        self.get(&format!("subjects?deleted={with_deleted}"))
    }

    pub fn versions(&self, subject: &str, with_deleted: bool) -> Result<Vec<Version>> {
        let subject = subject_path(subject);
        self.get(&format!("{subject}/versions?deleted={with_deleted}"))
    }

    pub fn version(&self, subject: &str, version: Selector, or_deleted: bool) -> Result<Document> {
        let subject = subject_path(subject);
        self.get(&format!(
            "{subject}/versions/{version}?deleted={or_deleted}"
        ))
    }

    pub fn schema(&self, id: SchemaId) -> Result<Document> {
        self.get(&format!("schemas/ids/{id}"))
    }

    /// In import mode, `schema` gives its own id, and may give its version.
    pub fn register(&self, subject: &str, schema: &Document, normalize: bool) -> Result<SchemaId> {
        let path = format!("{}/versions?normalize={normalize}", subject_path(subject));
        let reply = self.call(Method::POST, &path, Some(json!(schema)))?;
        self.part(reply, "id")
    }

    /// What breaks compatibility with one version or, without one, with all that the level names.
    pub fn incompatibilities(
        &self,
        subject: &str,
        version: Option<Selector>,
        schema: &Document,
    ) -> Result<Vec<String>> {
        let version = version.map(|it| format!("/{it}")).unwrap_or_default();
        let subject = subject_path(subject);
        let path = format!("compatibility/{subject}/versions{version}?verbose=true");
        let reply = self.call(Method::POST, &path, Some(json!(schema)))?;
        self.part(reply, "messages")
    }

    /// Only what has been deleted once can be deleted permanently.
    pub fn delete_subject(&self, subject: &str, permanent: bool) -> Result<Vec<Version>> {
        let path = format!("{}?permanent={permanent}", subject_path(subject));
        self.call(Method::DELETE, &path, None)
    }

    pub fn delete_version(
        &self,
        subject: &str,
        version: Selector,
        permanent: bool,
    ) -> Result<Version> {
        let subject = subject_path(subject);
        let path = format!("{subject}/versions/{version}?permanent={permanent}");
        self.call(Method::DELETE, &path, None)
    }

    /// Unless `inherited`, a subject without settings of its own is an error.
    pub fn config(&self, subject: Option<&str>, inherited: bool) -> Result<Config> {
        let path = scoped("config", subject);
        self.get(&format!("{path}?defaultToGlobal={inherited}"))
    }

    /// Changes the settings that `config` has.
    pub fn set_config(&self, subject: Option<&str>, config: Config) -> Result<()> {
        let body = json!({"compatibility": config.level, "normalize": config.normalize});
        self.change(Method::PUT, &scoped("config", subject), Some(body))
    }

    pub fn reset_config(&self, subject: Option<&str>) -> Result<()> {
        self.change(Method::DELETE, &scoped("config", subject), None)
    }

    /// Unless `inherited`, a subject without a mode of its own is an error.
    pub fn mode(&self, subject: Option<&str>, inherited: bool) -> Result<Mode> {
        let path = format!("{}?defaultToGlobal={inherited}", scoped("mode", subject));
        self.part(self.get(&path)?, "mode")
    }

    /// `force` allows import mode where there are schemas already.
    pub fn set_mode(&self, subject: Option<&str>, mode: Mode, force: bool) -> Result<()> {
        let path = format!("{}?force={force}", scoped("mode", subject));
        self.change(Method::PUT, &path, Some(json!({"mode": mode})))
    }

    pub fn reset_mode(&self, subject: Option<&str>) -> Result<()> {
        self.change(Method::DELETE, &scoped("mode", subject), None)
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, None)
    }

    fn change(&self, method: Method, path: &str, body: Option<Value>) -> Result<()> {
        self.call::<Value>(method, path, body).map(drop)
    }

    /// Waits out an election. A deletion whose outcome is unknown is not repeated, since a second
    /// deletion of the latest version would take another.
    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let deadline = Instant::now() + self.timeout;
        loop {
            let outcome = self.send(&method, path, &body);
            let may_retry = match outcome.as_ref().err().and_then(Error::code) {
                Some(Code::TIMED_OUT) => method != Method::DELETE,
                code => code == Some(Code::NO_LEADER),
            };
            if !may_retry || Instant::now() >= deadline {
                return outcome;
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn send<T: DeserializeOwned>(&self, method: &Method, path: &str, body: &str) -> Result<T> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.url))
            .header("content-type", "application/vnd.schemaregistry.v1+json")
            .body(body)
            .map_err(|error| self.unreachable(error))?;
        let login = self
            .authorization
            .clone()
            .map(|it| (header::AUTHORIZATION, it));
        request.headers_mut().extend(login);
        let mut reply = self.agent.run(request).map_err(|it| self.unreachable(it))?;
        let reading = reply.body_mut().with_config().limit(REPLY_BYTES_MAX);
        let text = reading.read_to_vec().map_err(|it| self.unreachable(it))?;
        match reply.status() {
            status if status.is_success() => {
                serde_json::from_slice(&text).map_err(|error| self.unreachable(error))
            }
            status => Err(match serde_json::from_slice(&text) {
                Ok(refusal) => Error::Refused(refusal),
                Err(_) => self.unreachable(format!("HTTP status {status}")),
            }),
        }
    }

    fn part<T: DeserializeOwned>(&self, reply: Value, name: &str) -> Result<T> {
        Deserialize::deserialize(&reply[name]).map_err(|error| self.unreachable(error))
    }

    fn unreachable(&self, cause: impl ToString) -> Error {
        Error::Unreachable {
            url: self.url.clone(),
            cause: cause.to_string(),
        }
    }
}

fn subject_path(subject: &str) -> String {
    scoped("subjects", Some(subject))
}

fn scoped(root: &str, subject: Option<&str>) -> String {
    match subject {
        Some(subject) => format!("{root}/{}", utf8_percent_encode(subject, NON_ALPHANUMERIC)),
        None => root.into(),
    }
}
