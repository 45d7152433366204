//! Committed offsets: who may commit them, and when they are deleted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::group::{Change, Group, Membership};
use super::settings::{ENTRY_BYTES, OFFSET_METADATA_BYTES_MAX};
use super::step::Step;
use super::{Caller, TopicPartition};
use crate::cluster::Catalog;
use crate::error::ErrorCode;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    /// Whatever the client said: Kafka does not hold it to the partition's range.
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Box<str>,
    pub committed_at_ms: i64,
    /// Old clients may ask for a retention of their own.
    pub expires_at_ms: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub caller: Caller,
    /// Whether the request's version knows of member epochs and their errors.
    pub knows_member_epochs: bool,
    pub offsets: Vec<(TopicPartition, Committed)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum OffsetChange {
    Put(Vec<(TopicPartition, Committed)>),
    Remove(Vec<TopicPartition>),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Offsets {
    pub committed: BTreeMap<TopicPartition, Committed>,
    metadata_bytes: usize,
}

impl Offsets {
    pub fn apply(&mut self, change: &OffsetChange) {
        let metadata_bytes = |old: Option<Committed>| old.map_or(0, |old| old.metadata.len());
        match change {
            OffsetChange::Put(offsets) => {
                for (partition, new) in offsets {
                    let old = self.committed.insert(*partition, new.clone());
                    self.metadata_bytes += new.metadata.len();
                    self.metadata_bytes -= metadata_bytes(old);
                }
            }
            OffsetChange::Remove(partitions) => {
                for partition in partitions {
                    self.metadata_bytes -= metadata_bytes(self.committed.remove(partition));
                }
            }
        }
    }

    pub fn snapshot(&self) -> OffsetChange {
        OffsetChange::Put(self.committed.clone().into_iter().collect())
    }

    pub fn bytes(&self) -> usize {
        self.committed.len() * ENTRY_BYTES + self.metadata_bytes
    }

    fn record(&mut self, step: &mut Step, change: OffsetChange) {
        self.apply(&change);
        step.log(&Change::Offsets(change));
    }

    /// By how much storing `new` would raise [`Self::bytes`].
    fn growth_bytes(&self, partition: &TopicPartition, new: &Committed) -> usize {
        match self.committed.get(partition) {
            Some(old) => new.metadata.len().saturating_sub(old.metadata.len()),
            None => new.metadata.len() + ENTRY_BYTES,
        }
    }

    fn remove_where(
        &mut self,
        step: &mut Step,
        doomed: impl Fn(&TopicPartition, &Committed) -> bool,
    ) {
        let entries = self.committed.iter();
        let partitions: Vec<_> = entries
            .filter_map(|(partition, committed)| doomed(partition, committed).then_some(*partition))
            .collect();
        if !partitions.is_empty() {
            self.record(step, OffsetChange::Remove(partitions));
        }
    }

    pub fn remove_deleted_topics(&mut self, step: &mut Step) {
        let catalog = step.catalog;
        self.remove_where(step, |partition, _| !exists(catalog, partition));
    }
}

pub(super) fn exists(catalog: &Catalog, at: &TopicPartition) -> bool {
    let topic = catalog.topic_by_id(at.topic);
    let index = usize::try_from(at.partition).ok();
    topic
        .zip(index)
        .is_some_and(|(topic, index)| index < topic.partitions.len())
}

/// The answer for each partition of a commit that gets `verdict` as a whole.
pub(super) fn commit_results(
    catalog: &Catalog,
    commit: &Commit,
    verdict: Result<(), ErrorCode>,
) -> Vec<Result<(), ErrorCode>> {
    let result = |(partition, committed): &(TopicPartition, Committed)| {
        if !exists(catalog, partition) {
            return Err(ErrorCode::UnknownTopicOrPartition);
        }
        verdict?;
        if committed.metadata.len() > OFFSET_METADATA_BYTES_MAX {
            return Err(ErrorCode::OffsetMetadataTooLarge);
        }
        Ok(())
    };
    commit.offsets.iter().map(result).collect()
}

impl Group {
    pub(super) fn commit(&mut self, step: &mut Step, commit: Commit) -> Vec<Result<(), ErrorCode>> {
        let verdict = self.admit_commit(step, &commit);
        let results = commit_results(step.catalog, &commit, verdict);
        let mut accepted = results.iter().map(Result::is_ok);
        let mut offsets = commit.offsets;
        offsets.retain(|_| accepted.next() == Some(true));
        if !offsets.is_empty() {
            self.offsets.record(step, OffsetChange::Put(offsets));
        }
        results
    }

    fn admit_commit(&mut self, step: &mut Step, commit: &Commit) -> Result<(), ErrorCode> {
        // Tools, and consumers that assign partitions themselves, commit to a group nobody is in.
        if commit.caller.epoch >= 0 || !self.is_empty() {
            match &mut self.membership {
                Membership::Classic(group) => group.admit_commit(step, &commit.caller)?,
                Membership::Consumer(group) => group.admit_commit(step.catalog, commit)?,
            }
        }
        // A full coordinator still takes commits that need no more room, so consumers carry on.
        let growth = |(partition, new): &(_, _)| self.offsets.growth_bytes(partition, new);
        if commit.offsets.iter().map(growth).sum::<usize>() > step.room_bytes {
            return Err(ErrorCode::InvalidCommitOffsetSize);
        }
        Ok(())
    }

    pub(super) fn delete_offsets(
        &mut self,
        step: &mut Step,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        let subscribed = self.subscribed_topics(step);
        let subscribed = subscribed.ok_or(ErrorCode::NonEmptyGroup)?;
        let mut doomed = Vec::new();
        let judge = |partition: &TopicPartition| {
            if !exists(step.catalog, partition) {
                return Err(ErrorCode::UnknownTopicOrPartition);
            }
            if subscribed.binary_search(&partition.topic).is_ok() {
                return Err(ErrorCode::GroupSubscribedToTopic);
            }
            if self.offsets.committed.contains_key(partition) {
                doomed.push(*partition);
            }
            Ok(())
        };
        let results = partitions.iter().map(judge).collect();
        if !doomed.is_empty() {
            self.offsets.record(step, OffsetChange::Remove(doomed));
        }
        Ok(results)
    }

    /// An offset lives while a member subscribes to its topic, and otherwise for the retention
    /// time from its commit or from when the group became empty, whichever is later.
    pub(super) fn expire_offsets(&mut self, step: &mut Step) {
        let Some(subscribed) = self.subscribed_topics(step) else {
            return;
        };
        let emptied_at_ms = self.emptied_at_ms().filter(|_| self.is_empty());
        let retention_ms = step.settings.offset_retention.as_millis();
        let retention_ms = i64::try_from(retention_ms).unwrap_or(i64::MAX);
        let now_ms = step.now.unix_ms;
        self.offsets.remove_where(step, |partition, committed| {
            let idle_since_ms = committed.committed_at_ms.max(emptied_at_ms.unwrap_or(0));
            let by_default_ms = idle_since_ms.saturating_add(retention_ms);
            committed.expires_at_ms.unwrap_or(by_default_ms) <= now_ms
                && subscribed.binary_search(&partition.topic).is_err()
        });
    }
}
