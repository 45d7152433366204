//! The requests about committed offsets, in transactions and outside them.

use std::collections::BTreeMap;

use super::{Absent, Coordinator, check_name};
use crate::error::ErrorCode;
use crate::groups::group::{Change, Membership};
use crate::groups::offsets::commit_results;
use crate::groups::records::write_record;
use crate::groups::settings::NAME_BYTES_MAX;
use crate::groups::{
    Authority, Claimant, Commit, Committed, Partitions, TopicPartition, Transaction,
};

impl Coordinator {
    /// Returns a result for each offset, in order.
    pub fn commit(&mut self, name: &str, commit: Commit) -> Vec<Result<(), ErrorCode>> {
        self.commit_within(name, commit, None)
    }

    /// Like [`Self::commit`], but the offsets wait for [`Self::conclude`].
    pub fn stage(
        &mut self,
        name: &str,
        commit: Commit,
        transaction: Transaction,
        authority: Authority,
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        // A deposed coordinator may vouch for a transaction that its successor has ended.
        if self.store.terms.get(&authority.log) > Some(&authority.term) {
            return Err(ErrorCode::CoordinatorLoadInProgress);
        }
        let results = self.commit_within(name, commit, Some(transaction));
        if results.iter().any(Result::is_ok) {
            let groups = self.staging.entry(transaction.producer_id);
            groups.or_default().insert(name.into());
        }
        Ok(results)
    }

    /// Commits or discards what `transaction` has staged, in every group. It is safe to repeat.
    pub fn conclude(&mut self, transaction: Transaction, is_commit: bool, authority: Authority) {
        if self.store.terms.get(&authority.log) < Some(&authority.term) {
            self.store.terms.insert(authority.log, authority.term);
            write_record(&mut self.effects.records, "", &Change::Heard(authority));
        }
        let producer_id = transaction.producer_id;
        let mut names = self.staging.remove(&producer_id).unwrap_or_default();
        names.retain(|name| {
            let has_more = self.step(name, Absent::Skip, |group, step| {
                group.offsets.conclude(step, transaction, is_commit);
                let mut left = group.offsets.pending.iter();
                left.any(|it| it.transaction.producer_id == producer_id)
            });
            has_more == Some(true)
        });
        if !names.is_empty() {
            self.staging.insert(producer_id, names);
        }
    }

    /// The partitions for which a transaction has staged an offset.
    pub fn unstable(&self, name: &str) -> Partitions {
        let group = self.store.groups.get(name).into_iter();
        let staged = group.flat_map(|it| it.offsets.pending.iter());
        staged.map(|it| it.at).collect()
    }

    fn commit_within(
        &mut self,
        name: &str,
        commit: Commit,
        within: Option<Transaction>,
    ) -> Vec<Result<(), ErrorCode>> {
        let refusal = if name.len() > NAME_BYTES_MAX {
            ErrorCode::InvalidGroupId
        } else if commit.caller.epoch < 0 || self.store.groups.contains_key(name) {
            let results = self.step(name, Absent::Create, |group, step| {
                group.commit(step, commit, within)
            });
            return results.expect("the group is created");
        } else if commit.knows_member_epochs {
            ErrorCode::GroupIdNotFound
        } else {
            ErrorCode::IllegalGeneration
        };
        commit_results(&self.catalog, &commit, Err(refusal))
    }

    /// The group's offsets, sorted: all of them, or those that it has for `partitions`.
    pub fn offsets(
        &self,
        name: &str,
        caller: Option<&Claimant>,
        partitions: Option<&[TopicPartition]>,
    ) -> Result<BTreeMap<TopicPartition, Committed>, ErrorCode> {
        let Some(group) = self.store.groups.get(name) else {
            return Ok(BTreeMap::new());
        };
        if let (Membership::Consumer(consumer), Some(caller)) = (&group.membership, caller) {
            consumer.admit_offset_fetch(caller)?;
        }
        let committed = &group.offsets.committed;
        let Some(partitions) = partitions else {
            return Ok(committed.clone());
        };
        let found = partitions
            .iter()
            .filter_map(|at| Some((*at, committed.get(at)?.clone())));
        Ok(found.collect())
    }

    pub fn delete_offsets(
        &mut self,
        name: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        check_name(name)?;
        let results = self.step(name, Absent::Skip, |group, step| {
            group.delete_offsets(step, partitions)
        });
        results.unwrap_or(Err(ErrorCode::GroupIdNotFound))
    }
}
