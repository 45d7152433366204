//! What the two group protocols share: reaching the coordinator, and taking and giving up
//! partitions in step with the application.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use kafka_protocol::messages::GroupId;
use kafka_protocol::protocol::StrBytes;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::commits::Progress;
use super::{GroupOptions, GroupProtocol, classic, incremental};
use crate::client::coordinator::Coordinator;
use crate::client::error::explain;
use crate::client::kafka::text;
use crate::client::retry::{Backoff, retry};
use crate::client::{Client, Error, Isolation, Offset, Result, TopicPartition, lock};
use crate::error::ErrorCode;

pub type Partitions = BTreeSet<TopicPartition>;

/// What the membership asks of the application.
pub enum Event {
    Assign(Vec<(TopicPartition, Offset)>),
    Revoke {
        partitions: Partitions,
        done: oneshot::Sender<()>,
    },
    Failed(Error),
}

/// Who we are to the coordinator. It is left alone until the application has let go of the
/// partitions that came with it, so that a late commit is fenced rather than believed.
#[derive(Clone, Default)]
pub struct Credentials {
    /// Empty while we are not a member.
    pub id: StrBytes,
    /// The generation, in the classic protocol.
    pub epoch: i32,
}

pub struct Member {
    pub client: Client,
    pub group: GroupId,
    pub topics: BTreeSet<Arc<str>>,
    pub options: GroupOptions,
    pub isolation: Isolation,
    pub credentials: Mutex<Credentials>,
    pub owned: Mutex<BTreeMap<TopicPartition, Progress>>,
    /// Commits take turns, or an older one could overwrite a newer.
    pub commit_turn: tokio::sync::Mutex<()>,
    pub coordinator: Coordinator,
    events: mpsc::Sender<Event>,
}

impl Member {
    pub fn new(
        client: Client,
        group: &str,
        topics: BTreeSet<Arc<str>>,
        options: GroupOptions,
        isolation: Isolation,
        events: mpsc::Sender<Event>,
    ) -> Self {
        Self {
            coordinator: Coordinator::of_group(&client, group, client.protocol()),
            client,
            group: GroupId(text(group)),
            topics,
            options,
            isolation,
            credentials: Mutex::default(),
            owned: Mutex::default(),
            commit_turn: Default::default(),
            events,
        }
    }

    /// Stays in the group, joining again whenever that fails, until it is aborted.
    pub async fn run(self: Arc<Self>) {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = tokio::select! {
                ended = self.take_part() => ended,
                never = self.commit_regularly() => match never {},
            };
            if self.revoke(self.partitions()).await {
                lock(&self.owned).clear();
                backoff = Backoff::default();
            }
            match error.code() {
                Some(ErrorCode::UnknownMemberId) => {
                    *lock(&self.credentials) = Credentials::default()
                }
                Some(ErrorCode::IllegalGeneration | ErrorCode::FencedMemberEpoch) => {}
                _ => _ = self.events.send(Event::Failed(error)).await,
            }
            sleep(backoff.next_pause()).await;
        }
    }

    async fn take_part(&self) -> Result<Infallible> {
        match self.options.protocol {
            GroupProtocol::Classic => classic::take_part(self).await,
            GroupProtocol::Consumer => incremental::take_part(self).await,
        }
    }

    /// Does nothing if we have left already.
    pub async fn leave(&self) -> Result<()> {
        let Credentials { id, .. } = std::mem::take(&mut *lock(&self.credentials));
        let left = match self.options.protocol {
            _ if id.is_empty() => Ok(()),
            GroupProtocol::Classic => classic::leave(self, id).await,
            GroupProtocol::Consumer => incremental::leave(self, id).await,
        };
        left.or_else(|error| {
            if error.code() == Some(ErrorCode::UnknownMemberId) {
                Ok(())
            } else {
                Err(error)
            }
        })
    }

    pub fn credentials(&self) -> Credentials {
        lock(&self.credentials).clone()
    }

    pub fn partitions(&self) -> Partitions {
        lock(&self.owned).keys().cloned().collect()
    }

    /// Gives up and takes partitions until we have just those in `target`.
    pub async fn move_to(&self, target: &Partitions) -> Result<()> {
        let current = self.partitions();
        if self.revoke(&current - target).await {
            self.commit_if_automatic().await;
            lock(&self.owned).retain(|name, _| target.contains(name));
        }
        let gained = self.starting_points(&(target - &current)).await?;
        if !gained.is_empty() {
            let positions = gained
                .iter()
                .map(|(name, progress)| (name.clone(), progress.finished));
            let event = Event::Assign(positions.collect());
            lock(&self.owned).extend(gained);
            let _ = self.events.send(event).await;
        }
        Ok(())
    }

    /// Waits until the application has stopped reading these partitions. Says if there were any.
    async fn revoke(&self, partitions: Partitions) -> bool {
        if partitions.is_empty() {
            return false;
        }
        let (done, agreed) = oneshot::channel();
        let _ = self.events.send(Event::Revoke { partitions, done }).await;
        let _ = agreed.await;
        true
    }

    /// Retries a heartbeat for as long as the session lasts, which began anew at `renewed_at`.
    pub async fn renew<T, F>(
        &self,
        renewed_at: &mut Instant,
        attempt: impl FnMut() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (limit, sent_at) = (self.options.session_timeout, Instant::now());
        let answer = timeout_at(*renewed_at + limit, retry(limit, attempt)).await;
        *renewed_at = sent_at;
        answer.unwrap_or_else(|_| {
            let cause = format!(
                "the coordinator of group {:?} is not answering",
                self.group.as_str()
            );
            Err(Error::refused(ErrorCode::CoordinatorNotAvailable, cause).timed_out(limit))
        })
    }

    pub fn check(&self, code: i16, message: Option<&StrBytes>) -> Result<()> {
        explain(code, message, &self.coordinator)
    }
}
