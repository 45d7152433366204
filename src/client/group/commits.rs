//! Reading and writing a group's committed offsets.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetFetchRequest, OffsetFetchResponse,
};
use tokio::time::sleep;

use super::member::{Member, Partitions};
use crate::client::error::explain;
use crate::client::kafka::topic_name;
use crate::client::route::by_topic;
use crate::client::{Error, Offset, Result, TopicPartition, lock};
use crate::error::ErrorCode;

pub struct Progress {
    /// The application is done with every record before this offset.
    pub finished: Offset,
    committed: Option<Offset>,
}

impl Member {
    pub fn mark_finished(&self, name: &TopicPartition, offset: Offset) {
        if let Some(progress) = lock(&self.owned).get_mut(name) {
            progress.finished = offset;
        }
    }

    /// Where to begin in partitions that we have just been given.
    pub async fn starting_points(
        &self,
        partitions: &Partitions,
    ) -> Result<Vec<(TopicPartition, Progress)>> {
        let mut points = Vec::new();
        for (topic, indexes) in by_topic(partitions) {
            let mut committed = self.committed(&topic, &indexes).await?;
            let (resumed, fresh): (Vec<_>, Vec<_>) = indexes
                .iter()
                .partition(|index| committed.contains_key(index));
            let starts = self
                .client
                .seek(&topic, &fresh, self.options.start, self.isolation)
                .await?;
            let resumed = resumed.into_iter().filter_map(|index| {
                let offset = committed.remove(&index)?;
                Some((index, offset, Some(offset)))
            });
            let fresh = fresh
                .into_iter()
                .zip(starts)
                .map(|(index, start)| (index, start, None));
            points.extend(resumed.chain(fresh).map(|(index, finished, committed)| {
                (
                    TopicPartition::new(topic.clone(), index),
                    Progress {
                        finished,
                        committed,
                    },
                )
            }));
        }
        Ok(points)
    }

    /// Waits for any transaction that has sent offsets for these partitions.
    pub async fn committed(&self, topic: &str, indexes: &[i32]) -> Result<BTreeMap<i32, Offset>> {
        self.client
            .retry(|| self.fetch_committed(topic, indexes))
            .await
    }

    async fn fetch_committed(&self, topic: &str, indexes: &[i32]) -> Result<BTreeMap<i32, Offset>> {
        let wanted = OffsetFetchRequestTopic::default()
            .with_name(topic_name(topic))
            .with_partition_indexes(indexes.to_vec());
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(Some(vec![wanted]))
            .with_require_stable(true);
        let read = |response: OffsetFetchResponse| {
            self.check(response.error_code, None)?;
            let mut committed = BTreeMap::new();
            for answer in response.topics.iter().flat_map(|topic| &topic.partitions) {
                explain(
                    answer.error_code,
                    None,
                    TopicPartition::new(topic, answer.partition_index),
                )?;
                if answer.committed_offset >= 0 {
                    committed.insert(answer.partition_index, Offset(answer.committed_offset));
                }
            }
            Ok(committed)
        };
        self.coordinator
            .ask(&request, 7, Duration::ZERO, read)
            .await
    }

    /// Commits the partitions that have moved since their last commit.
    pub async fn commit(&self) -> Result<()> {
        let _turn = self.commit_turn.lock().await;
        self.client.retry(|| self.try_commit()).await
    }

    async fn try_commit(&self) -> Result<()> {
        let moved: BTreeMap<_, _> = lock(&self.owned)
            .iter()
            .filter(|(_, progress)| progress.committed != Some(progress.finished))
            .map(|(name, progress)| (name.clone(), progress.finished))
            .collect();
        if moved.is_empty() {
            return Ok(());
        }
        let credentials = self.credentials();
        let request = commit_request(self.group.clone(), &moved)
            .with_member_id(credentials.id)
            .with_generation_id_or_member_epoch(credentials.epoch);
        self.coordinator
            .ask(&request, 9, Duration::ZERO, |response| {
                let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
                answers.try_for_each(|answer| self.check(answer.error_code, None))
            })
            .await
            .map_err(explain_commit_failure)?;
        let mut owned = lock(&self.owned);
        for (name, offset) in moved {
            owned
                .entry(name)
                .and_modify(|progress| progress.committed = Some(offset));
        }
        Ok(())
    }

    /// A failure only means that more will be read again, and the next commit may well succeed.
    pub async fn commit_if_automatic(&self) {
        if self.options.auto_commit.is_some()
            && let Err(error) = self.commit().await
        {
            tracing::warn!(%error, "an automatic commit failed");
        }
    }

    pub async fn commit_regularly(&self) -> Infallible {
        let Some(interval) = self.options.auto_commit else {
            return std::future::pending().await;
        };
        loop {
            sleep(interval).await;
            self.commit_if_automatic().await;
        }
    }
}

/// A commit as from outside the group, until a member adds its id and epoch.
pub fn commit_request(
    group: GroupId,
    offsets: &BTreeMap<TopicPartition, Offset>,
) -> OffsetCommitRequest {
    let topics = by_topic(offsets.keys())
        .into_iter()
        .map(|(topic, indexes)| {
            let partitions = indexes.into_iter().map(|index| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(index)
                    .with_committed_offset(offsets[&TopicPartition::new(topic.clone(), index)].0)
            });
            OffsetCommitRequestTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic_name(&topic))
        });
    OffsetCommitRequest::default()
        .with_group_id(group)
        .with_topics(topics.collect())
}

fn explain_commit_failure(error: Error) -> Error {
    match error.code() {
        Some(code @ (ErrorCode::UnknownMemberId | ErrorCode::IllegalGeneration)) => {
            let cause = "cannot commit: the group has gone on without this member, which was silent \
                or busy for too long, and others will read those records again";
            Error::refused(code, cause.into())
        }
        _ => error,
    }
}
