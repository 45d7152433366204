//! The schema registry's operations.
//!
//! Every broker replays the registry's log into memory, when it is first asked. Reads are answered
//! from there, and changes go to the log's leader. The shard only moves batches: whatever parses
//! or searches runs on a thread of its own.

mod cache;
mod following;
mod leading;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

pub use self::cache::SchemaCache;
use self::cache::Worker;
pub(super) use self::leading::{AskEnd, AskPiece, Write};
use super::Broker;
use super::access::Access;
use super::errand::Errand;
use crate::access::{Caller, Operation, Resource};
use crate::cluster::{Catalog, SCHEMA_GROUP};
use crate::error::{ErrorCode, Refusal};
use crate::partition::Partition;
use crate::schema::{Change, Code, Config, Document, Error, Mode, Outcome, Registry, SchemaId};
use crate::schema::{Selector, Showing, Submission, Version, referred_texts};

/// Long enough for an election, or for the changes ahead of this one.
const LEADER_PATIENCE: Duration = Duration::from_secs(5);
const LEADER_RETRY: Duration = Duration::from_millis(50);

type Result<T> = std::result::Result<T, Error>;

/// In use only on the shard that owns [`SCHEMA_GROUP`].
#[derive(Default)]
pub(super) struct Schemas {
    /// Missing if this broker holds no replica, or a damaged one.
    log: RefCell<Option<Rc<Partition>>>,
    /// Whoever moves the view on, or decides a change against it, holds this. Unlike a budget,
    /// it serves waiters strictly in order, so steady writers starve nobody.
    turn: Mutex<()>,
    worker: Worker,
}

impl Schemas {
    pub fn note_catalog(&self, catalog: &Arc<Catalog>) {
        self.worker.cache.note_catalog(catalog);
    }
}

/// The registry as one caller may see it.
pub struct SchemaAccess<'a> {
    registry: &'a Registry,
    access: Access<'a>,
}

impl Broker {
    pub async fn schema_cache(self: &Rc<Self>) -> Arc<SchemaCache> {
        let cache = async |broker: Rc<Self>| broker.schemas.worker.cache.clone();
        self.on_shard(self.shard_of(SCHEMA_GROUP), cache).await
    }

    /// Runs `read` off the shards, on a registry that has every change acknowledged so far.
    pub async fn read_schemas<T: Send + 'static>(
        self: &Rc<Self>,
        caller: Caller,
        read: impl FnOnce(SchemaAccess) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let on_owner = async move |broker: Rc<Self>| {
            broker.follow_schemas(true).await?;
            let job = move |cache: &SchemaCache| cache.read(&caller, read);
            broker.schemas.worker.run(job).await
        };
        self.on_shard(self.shard_of(SCHEMA_GROUP), on_owner).await
    }

    pub async fn change_schemas(
        self: &Rc<Self>,
        caller: &Caller,
        change: Change,
    ) -> Result<Outcome> {
        let require = |operation, resource| self.authorize(caller, operation, resource);
        let scope = change
            .subject()
            .map_or(Resource::Cluster, Resource::Subject);
        match &change {
            Change::Register(submission) => {
                require(Operation::Write, scope)?;
                for reference in &submission.references {
                    require(Operation::Describe, Resource::Subject(&reference.subject))?;
                }
            }
            Change::Delete { .. } => require(Operation::Delete, scope)?,
            // Ids belong to the whole registry, so choosing them is not a subject's own affair.
            Change::SetMode {
                mode: Some(Mode::Import),
                ..
            } => require(Operation::AlterConfigs, Resource::Cluster)?,
            Change::Configure { .. } | Change::SetMode { .. } => {
                require(Operation::AlterConfigs, scope)?;
            }
        }
        self.ask_registry(Write(change)).await?
    }

    async fn ask_registry<E: Errand + Clone>(
        self: &Rc<Self>,
        errand: E,
    ) -> std::result::Result<E::Output, Refusal> {
        let deadline = self.clock().now() + LEADER_PATIENCE;
        loop {
            match self.ask_leader(SCHEMA_GROUP, errand.clone()).await {
                Err(refusal)
                    if refusal.code == ErrorCode::NotLeaderOrFollower
                        && self.clock().now() < deadline =>
                {
                    self.clock().sleep(LEADER_RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }
}

impl<'a> SchemaAccess<'a> {
    /// The caller must be allowed to describe some subject that holds it.
    pub fn schema(&self, id: SchemaId) -> Result<Document> {
        let document = self.registry.schema(id)?;
        let is_allowed = self.holders(id, Showing::All).next().is_some();
        is_allowed.then_some(document).ok_or_else(|| {
            let cause = "not authorized: no ACL allows Describe on a subject that has the schema";
            Error::new(Code::FORBIDDEN, cause)
        })
    }

    pub fn holders(&self, id: SchemaId, showing: Showing) -> impl Iterator<Item = (&str, Version)> {
        (self.registry.holders(id, showing)).filter(|it| self.may_describe(it.0))
    }

    pub fn subjects(&self, prefix: &str, showing: Showing) -> impl Iterator<Item = &str> {
        (self.registry.subjects(prefix, showing)).filter(|it| self.may_describe(it))
    }

    pub fn versions(&self, subject: &str, showing: Showing) -> Result<Vec<Version>> {
        self.describing(subject)?.versions(subject, showing)
    }

    pub fn version(&self, subject: &str, selector: Selector, showing: Showing) -> Result<Document> {
        (self.describing(subject)?).version(subject, selector, showing)
    }

    pub fn referenced_by(&self, subject: &str, selector: Selector) -> Result<Vec<SchemaId>> {
        self.describing(subject)?.referenced_by(subject, selector)
    }

    /// Spells out the types that a schema refers to, directly or not. Each takes its own right.
    pub fn resolve(&self, document: Document) -> Result<Document> {
        referred_texts(&document.references, |it| {
            self.version(&it.subject, Selector::Exactly(it.version), Showing::All)
        })?;
        self.registry.resolve(document)
    }

    pub fn look_up(&self, submission: &Submission, showing: Showing) -> Result<Document> {
        self.trying(submission)?.look_up(submission, showing)
    }

    pub fn incompatibilities(
        &self,
        submission: &Submission,
        against: Option<Selector>,
    ) -> Result<Vec<String>> {
        (self.trying(submission)?).incompatibilities(submission, against)
    }

    pub fn config(&self, subject: Option<&str>, inherited: bool) -> Result<Config> {
        self.inspecting(subject)?.config(subject, inherited)
    }

    pub fn mode(&self, subject: Option<&str>, inherited: bool) -> Result<Mode> {
        self.inspecting(subject)?.mode(subject, inherited)
    }

    fn may_describe(&self, subject: &str) -> bool {
        self.access
            .allows(Operation::Describe, Resource::Subject(subject))
    }

    fn describing(&self, subject: &str) -> Result<&'a Registry> {
        self.with_right(Operation::Describe, Resource::Subject(subject))
    }

    fn trying(&self, submission: &Submission) -> Result<&'a Registry> {
        for reference in &submission.references {
            self.describing(&reference.subject)?;
        }
        self.describing(&submission.subject)
    }

    fn inspecting(&self, subject: Option<&str>) -> Result<&'a Registry> {
        let scope = subject.map_or(Resource::Cluster, Resource::Subject);
        self.with_right(Operation::DescribeConfigs, scope)
    }

    fn with_right(&self, operation: Operation, resource: Resource) -> Result<&'a Registry> {
        self.access.require(operation, resource)?;
        Ok(self.registry)
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { code, message }: Refusal) -> Self {
        let code = match code {
            ErrorCode::TopicAuthorizationFailed | ErrorCode::ClusterAuthorizationFailed => {
                return Self::new(Code::FORBIDDEN, message);
            }
            ErrorCode::NotLeaderOrFollower => Code::NO_LEADER,
            ErrorCode::RequestTimedOut => Code::TIMED_OUT,
            _ => Code::STORE_FAILED,
        };
        Self::new(
            code,
            format!("the schema registry is unavailable: {message}"),
        )
    }
}
