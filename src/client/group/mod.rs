//! A consumer that shares topics with the rest of its group, in either of Kafka's group protocols.
//!
//! A background task keeps up the membership and does all of the waiting. It never takes a
//! partition away by itself: it asks, and the application agrees inside its next receive, when it
//! is known to have finished with the batch before.

mod admin;
mod classic;
mod commits;
mod incremental;
mod member;
mod range;

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::AbortHandle;

#[cfg(feature = "cli")]
pub(crate) use self::admin::Commit;
pub use self::admin::{GroupDescription, GroupMember, GroupSummary};
pub(super) use self::member::Credentials;
use self::member::{Event, Member};
use super::route::by_topic;
use super::{
    Batch, Client, Consumer, ConsumerOptions, Error, Offset, Result, Seek, TopicPartition, require,
};
use crate::error::ErrorCode;

/// How a group's members agree on who reads what.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupProtocol {
    /// Kafka's `classic` protocol, with the `range` assignor. Every member pauses for a rebalance.
    #[default]
    Classic,
    /// Kafka's `consumer` protocol (KIP-848): the broker assigns, and only what moves is paused.
    Consumer,
}

impl FromStr for GroupProtocol {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "classic" => Ok(Self::Classic),
            "consumer" => Ok(Self::Consumer),
            _ => Err(Error::Invalid(
                "the group protocols are classic and consumer".into(),
            )),
        }
    }
}

#[derive(Clone, Debug)]
pub struct GroupOptions {
    pub protocol: GroupProtocol,
    /// Where to begin in a partition for which the group has committed nothing.
    pub start: Seek,
    /// How often finished batches are committed; they also are on giving a partition up, and on
    /// closing. With `None`, only [`GroupConsumer::commit`] commits.
    pub auto_commit: Option<Duration>,
    /// A member that has not reached the coordinator for this long has lost its partitions. In the
    /// `consumer` protocol the broker's own setting decides that, so keep this no longer.
    pub session_timeout: Duration,
    /// How soon a rebalance is noticed. In the `consumer` protocol, the broker decides instead.
    pub heartbeat_interval: Duration,
    /// How long the group waits for this member to finish a batch and give up its partitions.
    pub rebalance_timeout: Duration,
}

impl Default for GroupOptions {
    fn default() -> Self {
        Self {
            protocol: GroupProtocol::Classic,
            start: Seek::Start,
            auto_commit: Some(Duration::from_secs(5)),
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(1),
            rebalance_timeout: Duration::from_secs(300),
        }
    }
}

/// A member of a consumer group. A batch counts as finished once the next is asked for, so after a
/// crash some records may be read again, but none is skipped.
///
/// End with [`close`](Self::close). Dropping it leaves the group without committing.
pub struct GroupConsumer {
    consumer: Consumer,
    member: Arc<Member>,
    events: mpsc::Receiver<Event>,
    membership: AbortHandle,
    /// The end of the batch that the application may still be working on.
    in_hand: Option<(TopicPartition, Offset)>,
    /// Where each partition began when it was assigned.
    starts: BTreeMap<TopicPartition, Offset>,
    /// Whether a batch has been received since offsets last went to a transaction.
    has_unsent: bool,
    /// Whether partitions were taken away while that was so.
    has_lost_unsent: bool,
}

impl Client {
    /// Starts joining `group`, to read `topics`, which must exist.
    pub async fn group_consumer(
        &self,
        group: &str,
        topics: &[&str],
        options: ConsumerOptions,
        group_options: GroupOptions,
    ) -> Result<GroupConsumer> {
        let GroupOptions {
            session_timeout,
            heartbeat_interval,
            rebalance_timeout,
            auto_commit,
            ..
        } = group_options;
        require(!group.is_empty(), "a group needs a name")?;
        require(
            !topics.is_empty(),
            "a group consumer needs at least one topic",
        )?;
        require(
            heartbeat_interval < session_timeout,
            "heartbeat_interval must be below session_timeout",
        )?;
        let mut periods = [session_timeout, heartbeat_interval, rebalance_timeout]
            .into_iter()
            .chain(auto_commit);
        require(
            periods.all(|period| super::PERIODS.contains(&period)),
            "a group's timeouts and intervals must be between a millisecond and a day",
        )?;
        for topic in topics {
            self.topic(topic).await?;
        }
        let topics = BTreeSet::from_iter(topics.iter().map(|&topic| Arc::from(topic)));
        let (sender, events) = mpsc::channel(1);
        let member = Arc::new(Member::new(
            self.clone(),
            group,
            topics,
            group_options,
            options.isolation,
            sender,
        ));
        Ok(GroupConsumer {
            consumer: self.consumer(options),
            membership: self.spawn(member.clone().run()),
            member,
            events,
            in_hand: None,
            starts: BTreeMap::new(),
            has_unsent: false,
            has_lost_unsent: false,
        })
    }
}

impl GroupConsumer {
    /// Waits for the next batch from this member's partitions, taking part in any rebalance
    /// meanwhile. Cancelling it loses nothing, and after an error, calling again carries on.
    pub async fn recv(&mut self) -> Result<Batch> {
        loop {
            if let Some(batch) = self.recv_or_rebalance().await? {
                return Ok(batch);
            }
        }
    }

    /// As [`recv`](Self::recv), but gives `None` whenever the [`assignment`](Self::assignment) has
    /// changed, for applications that keep state by partition.
    pub async fn recv_or_rebalance(&mut self) -> Result<Option<Batch>> {
        self.finish_batch();
        tokio::select! {
            biased;
            event = self.events.recv() => self.apply(event.ok_or(Error::Stopped)?).map(|()| None),
            batch = self.consumer.recv() => Ok(Some(self.hand_over(batch?))),
        }
    }

    /// The next batch, if one has arrived already.
    pub fn try_recv(&mut self) -> Result<Option<Batch>> {
        self.finish_batch();
        while let Ok(event) = self.events.try_recv() {
            self.apply(event)?;
        }
        Ok(self.consumer.try_recv()?.map(|batch| self.hand_over(batch)))
    }

    fn hand_over(&mut self, batch: Batch) -> Batch {
        self.in_hand = Some((batch.name().clone(), batch.next_offset()));
        self.has_unsent = true;
        batch
    }

    fn finish_batch(&mut self) {
        if let Some((name, offset)) = self.in_hand.take() {
            self.member.mark_finished(&name, offset);
        }
    }

    fn apply(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Assign(positions) => {
                for (name, offset) in positions {
                    self.starts.insert(name.clone(), offset);
                    self.consumer.set_position(name, offset);
                }
            }
            Event::Revoke { partitions, done } => {
                for name in partitions {
                    self.consumer.unassign(&name.topic, name.partition);
                    self.starts.remove(&name);
                }
                self.has_lost_unsent |= self.has_unsent;
                let _ = done.send(());
            }
            Event::Failed(error) => return Err(error),
        }
        Ok(())
    }

    /// This member's partitions as of the last receive, each with the next offset to be returned.
    pub fn assignment(&self) -> impl Iterator<Item = (&TopicPartition, Offset)> {
        self.consumer.assignment()
    }

    /// Reads on from `offset`, which is also what the next commit will record. Use it to stop
    /// partway through a batch.
    pub fn seek(&mut self, topic: &str, partition: i32, offset: Offset) -> Result<()> {
        let name = TopicPartition::new(topic, partition);
        let is_ours = self.consumer.position(topic, partition).is_some();
        require(is_ours, &format!("{name} is not assigned to this member"))?;
        require(offset >= Offset(0), "offsets start at 0")?;
        // An automatic commit on another thread must never see the end of a batch that is cut short.
        self.in_hand.take_if(|(held, _)| *held == name);
        self.finish_batch();
        self.member.mark_finished(&name, offset);
        self.consumer.set_position(name, offset);
        Ok(())
    }

    /// Commits everything received so far, and waits until that is durable. It fails if the group
    /// has given this member's partitions to another.
    pub async fn commit(&mut self) -> Result<()> {
        self.finish_batch();
        self.member.commit().await
    }

    /// Goes back to what the group has committed, as is needed after aborting a transaction.
    pub async fn rewind(&mut self) -> Result<()> {
        let mut positions = self.starts.clone();
        for (topic, indexes) in by_topic(self.starts.keys()) {
            let committed = self.member.committed(&topic, &indexes).await?.into_iter();
            positions.extend(
                committed.map(|(index, at)| (TopicPartition::new(topic.clone(), index), at)),
            );
        }
        for (name, offset) in positions {
            self.seek(&name.topic, name.partition, offset)?;
        }
        (self.has_unsent, self.has_lost_unsent) = (false, false);
        Ok(())
    }

    pub(super) fn group(&self) -> &str {
        &self.member.group
    }

    /// Who this member is and how far it has read, for a transaction to commit.
    pub(super) fn take_received(
        &mut self,
    ) -> Result<(Credentials, BTreeMap<TopicPartition, Offset>)> {
        require(
            self.member.options.auto_commit.is_none(),
            "a consumer whose offsets go into transactions needs auto_commit set to None",
        )?;
        if self.has_lost_unsent {
            let cause = "the group has rebalanced, and another member may read these records \
                         again: abort the transaction, and rewind";
            return Err(Error::refused(ErrorCode::RebalanceInProgress, cause.into()));
        }
        self.has_unsent = false;
        let positions = self
            .assignment()
            .map(|(name, offset)| (name.clone(), offset));
        Ok((self.member.credentials(), positions.collect()))
    }

    /// Leaves the group, so that the others take over at once. With automatic commits, it first
    /// commits everything received so far.
    pub async fn close(mut self) -> Result<()> {
        let committed = match self.member.options.auto_commit {
            Some(_) => self.commit().await,
            None => Ok(()),
        };
        self.membership.abort();
        committed.and(self.member.leave().await)
    }
}

impl Drop for GroupConsumer {
    fn drop(&mut self) {
        self.membership.abort();
        let member = self.member.clone();
        self.member
            .client
            .spawn(async move { _ = member.leave().await });
    }
}
