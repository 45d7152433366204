//! Committed offsets: who may commit them, and when they are deleted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::group::{Change, Group, Membership};
use super::pending::{Pending, Staged, staged_bytes};
use super::settings::{ENTRY_BYTES, OFFSET_METADATA_BYTES_MAX};
use super::step::Step;
use super::{Claimant, TopicPartition, Transaction};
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

impl Committed {
    pub fn new(offset: i64, leader_epoch: i32, metadata: Option<&str>, now_ms: i64) -> Self {
        Self {
            offset,
            leader_epoch,
            metadata: metadata.unwrap_or("").into(),
            committed_at_ms: now_ms,
            expires_at_ms: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub caller: Claimant,
    /// Whether the request's version knows of member epochs and their errors.
    pub knows_member_epochs: bool,
    pub offsets: Vec<(TopicPartition, Committed)>,
}

/// Part of the disk format: add variants only at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum OffsetChange {
    Put(Vec<(TopicPartition, Committed)>),
    Remove(Vec<TopicPartition>),
    Stage(Vec<Staged>),
    Conclude {
        transaction: Transaction,
        is_commit: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub(super) struct Offsets {
    pub committed: BTreeMap<TopicPartition, Committed>,
    metadata_bytes: usize,
    pub pending: Pending,
}

impl Offsets {
    pub fn apply(&mut self, change: &OffsetChange) {
        match change {
            OffsetChange::Put(offsets) => {
                for (partition, new) in offsets {
                    self.pending.supersede(partition);
                    self.replace(*partition, Some(new.clone()));
                }
            }
            OffsetChange::Remove(partitions) => {
                for partition in partitions {
                    self.pending.remove(partition);
                    self.replace(*partition, None);
                }
            }
            OffsetChange::Stage(offsets) => {
                offsets.iter().for_each(|it| self.pending.stage(it.clone()));
            }
            &OffsetChange::Conclude {
                transaction,
                is_commit,
            } => {
                for (partition, new) in self.pending.conclude(transaction, is_commit) {
                    self.replace(partition, Some(new));
                }
            }
        }
    }

    fn replace(&mut self, partition: TopicPartition, new: Option<Committed>) {
        self.metadata_bytes += new.as_ref().map_or(0, |it| it.metadata.len());
        let old = match new {
            Some(new) => self.committed.insert(partition, new),
            None => self.committed.remove(&partition),
        };
        self.metadata_bytes -= old.map_or(0, |it| it.metadata.len());
    }

    pub fn snapshot(&self, write: &mut impl FnMut(OffsetChange)) {
        write(OffsetChange::Put(
            self.committed.clone().into_iter().collect(),
        ));
        if !self.pending.is_empty() {
            write(OffsetChange::Stage(self.pending.iter().cloned().collect()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.committed.len() * ENTRY_BYTES + self.metadata_bytes + self.pending.bytes()
    }

    pub fn conclude(&mut self, step: &mut Step, transaction: Transaction, is_commit: bool) {
        if self.pending.iter().any(|it| it.transaction == transaction) {
            self.record(
                step,
                OffsetChange::Conclude {
                    transaction,
                    is_commit,
                },
            );
        }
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

    fn remove(&mut self, step: &mut Step, partitions: Vec<TopicPartition>) {
        if !partitions.is_empty() {
            self.record(step, OffsetChange::Remove(partitions));
        }
    }

    pub fn remove_deleted_topics(&mut self, step: &mut Step) {
        let staged = self.pending.iter().map(|it| it.at);
        let partitions = self.committed.keys().copied().chain(staged);
        let deleted: BTreeSet<_> = partitions.filter(|at| !exists(step.catalog, at)).collect();
        self.remove(step, deleted.into_iter().collect());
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

fn check_room(step: &Step, bytes: usize) -> Result<(), ErrorCode> {
    match bytes <= step.room_bytes {
        true => Ok(()),
        false => Err(ErrorCode::InvalidCommitOffsetSize),
    }
}

impl Group {
    /// Within a transaction the offsets are only staged.
    pub(super) fn commit(
        &mut self,
        step: &mut Step,
        commit: Commit,
        within: Option<Transaction>,
    ) -> Vec<Result<(), ErrorCode>> {
        let verdict = match within {
            None => self.admit_commit(step, &commit),
            Some(_) => self.admit_staging(step, &commit),
        };
        let results = commit_results(step.catalog, &commit, verdict);
        let mut accepted = results.iter().map(Result::is_ok);
        let mut offsets = commit.offsets;
        offsets.retain(|_| accepted.next() == Some(true));
        if offsets.is_empty() {
            return results;
        }
        let change = match within {
            None => OffsetChange::Put(offsets),
            Some(transaction) => {
                let staged = offsets.into_iter().map(|(at, offset)| Staged {
                    at,
                    transaction,
                    offset: Some(offset),
                });
                OffsetChange::Stage(staged.collect())
            }
        };
        self.offsets.record(step, change);
        results
    }

    fn admit_commit(&mut self, step: &mut Step, commit: &Commit) -> Result<(), ErrorCode> {
        // Tools, and consumers that assign partitions themselves, commit to a group nobody is in.
        if commit.caller.epoch >= 0 || !self.is_empty() {
            self.admit_member(step, commit)?;
        }
        // A full coordinator still takes commits that need no more room, so consumers carry on.
        let growth = |(partition, new): &(_, _)| self.offsets.growth_bytes(partition, new);
        check_room(step, commit.offsets.iter().map(growth).sum())
    }

    fn admit_staging(&mut self, step: &mut Step, commit: &Commit) -> Result<(), ErrorCode> {
        // A producer need not say for which member it commits, and old ones cannot.
        let caller = &commit.caller;
        let is_nameless = caller.member_id.is_empty() && caller.instance_id.is_none();
        if caller.epoch >= 0 || !(is_nameless || self.is_empty()) {
            match self.admit_member(step, commit) {
                Ok(()) | Err(ErrorCode::RebalanceInProgress) => {}
                Err(code) => return Err(code),
            }
        }
        let sizes = commit.offsets.iter().map(|(_, it)| staged_bytes(Some(it)));
        check_room(step, sizes.sum())
    }

    fn admit_member(&mut self, step: &mut Step, commit: &Commit) -> Result<(), ErrorCode> {
        match &mut self.membership {
            Membership::Classic(group) => group.admit_commit(step, &commit.caller),
            Membership::Consumer(group) => group.admit_commit(step.catalog, commit),
        }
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
            let Offsets {
                committed, pending, ..
            } = &self.offsets;
            if committed.contains_key(partition) || pending.contains(partition) {
                doomed.push(*partition);
            }
            Ok(())
        };
        let results = partitions.iter().map(judge).collect();
        self.offsets.remove(step, doomed);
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
        let expired = self
            .offsets
            .committed
            .iter()
            .filter(|(partition, committed)| {
                let idle_since_ms = committed.committed_at_ms.max(emptied_at_ms.unwrap_or(0));
                let by_default_ms = idle_since_ms.saturating_add(retention_ms);
                committed.expires_at_ms.unwrap_or(by_default_ms) <= now_ms
                    && subscribed.binary_search(&partition.topic).is_err()
                    && !self.offsets.pending.contains(partition)
            });
        let expired = expired.map(|(partition, _)| *partition).collect();
        self.offsets.remove(step, expired);
    }
}
