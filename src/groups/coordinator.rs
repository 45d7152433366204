//! The way into the state machine: finds each event's group, and keeps timers and totals.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use super::group::{Change, Group, Membership, Progress};
use super::offsets::commit_results;
use super::settings::{GROUP_BYTES, NAME_BYTES_MAX};
use super::step::Step;
use super::store::write_record;
use super::{
    Authority, Claimant, ClassicDescription, Commit, Committed, ConsumerDescription,
    ConsumerHeartbeat, ConsumerReply, Deferred, Effects, Join, Name, Now, Partitions, Settings,
    Store, Summary, Sync, Ticket, TopicPartition, Transaction, migration,
};
use crate::cluster::Catalog;
use crate::error::{ErrorCode, Refusal};

/// About this many groups and offsets make a page of [`Coordinator::progress_after`].
const PAGE_ENTRIES: usize = 4096;

/// Serves a share of the groups. Call [`Self::advance`] before each request and whenever
/// [`Self::wake_at`] comes, and [`Self::take_effects`] afterwards.
pub struct Coordinator {
    store: Store,
    settings: Settings,
    /// The sum of every group's size. Nothing may add to it past `bytes_max`.
    bytes: usize,
    bytes_max: usize,
    now: Now,
    catalog: Arc<Catalog>,
    catalog_version: u64,
    random: fastrand::Rng,
    effects: Effects,
    /// Holds each group's `wake_at`.
    timers: BTreeSet<(Duration, Name)>,
    sweep_at: Duration,
    /// By producer id, the groups in which it may have staged offsets.
    staging: BTreeMap<i64, BTreeSet<Name>>,
}

/// What an event does if its group does not exist.
#[derive(Clone, Copy, PartialEq)]
enum Absent {
    Skip,
    /// The group comes to be only if the event writes a record.
    Create,
}

impl Coordinator {
    /// Takes over the groups in `store` as they are: nobody needs to rejoin, and every session
    /// starts afresh. `catalog` must be no older than any that the store's records were made under.
    pub fn new(
        store: Store,
        settings: Settings,
        bytes_max: usize,
        seed: u64,
        now: Now,
        catalog: Arc<Catalog>,
    ) -> Self {
        let mut coordinator = Self {
            bytes: store.groups.iter().map(|(name, it)| it.bytes(name)).sum(),
            bytes_max,
            sweep_at: now.monotonic + settings.sweep_interval(),
            store,
            settings,
            now,
            catalog,
            catalog_version: 0,
            random: fastrand::Rng::with_seed(seed),
            effects: Effects::default(),
            timers: BTreeSet::new(),
            staging: BTreeMap::new(),
        };
        for (name, group) in &coordinator.store.groups {
            for staged in group.offsets.pending.iter() {
                let groups = coordinator.staging.entry(staged.transaction.producer_id);
                groups.or_default().insert(name.clone());
            }
        }
        coordinator.step_all(|group, step| {
            group.start_timers(step);
            group.offsets.remove_deleted_topics(step);
        });
        coordinator
    }

    /// Brings the coordinator up to the present, acting on every deadline that has passed.
    pub fn advance(&mut self, now: Now, catalog: Arc<Catalog>) {
        self.now = now;
        if !Arc::ptr_eq(&self.catalog, &catalog) {
            let old = std::mem::replace(&mut self.catalog, catalog);
            self.catalog_version += 1;
            if old
                .topics()
                .any(|it| self.catalog.topic_by_id(it.id).is_none())
            {
                self.step_all(|group, step| group.offsets.remove_deleted_topics(step));
            }
        }
        while let Some((_, name)) = self.timers.first().filter(|(at, _)| *at <= now.monotonic) {
            let name = name.clone();
            self.cancel_timer(&name);
            self.step(&name, Absent::Skip, Group::expire);
        }
        if self.sweep_at <= now.monotonic {
            self.sweep_at = now.monotonic + self.settings.sweep_interval();
            self.sweep();
        }
    }

    /// When to call [`Self::advance`] next. `None` if there are no groups.
    pub fn wake_at(&self) -> Option<Duration> {
        let timer = self.timers.first().map_or(Duration::MAX, |(at, _)| *at);
        (!self.store.groups.is_empty()).then(|| timer.min(self.sweep_at))
    }

    /// How much of its memory the coordinator has used, in percent.
    pub fn fullness(&self) -> usize {
        self.bytes * 100 / self.bytes_max
    }

    pub fn take_effects(&mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }

    pub fn join(&mut self, name: &str, ticket: Ticket, mut join: Join) {
        let absent = if join.member_id.is_empty() {
            Absent::Create
        } else {
            Absent::Skip
        };
        let unknown = join.refused(ErrorCode::UnknownMemberId);
        let result = match check_name(name).and_then(|()| join.validate(&self.settings)) {
            Err(code) => Some(Err(join.refused(code))),
            Ok(()) => self.step(name, absent, |group, step| {
                migration::downgrade_if_empty(group, step);
                match &mut group.membership {
                    Membership::Classic(classic) => classic.join(step, ticket, join),
                    Membership::Consumer(consumer) => {
                        let joined = consumer.guest_join(step, join)?;
                        step.reply(ticket, Deferred::Join(Ok(joined)));
                        migration::downgrade_if_all_classic(group, step);
                        Ok(())
                    }
                }
            }),
        };
        if let Err(refused) = result.unwrap_or(Err(unknown)) {
            self.effects
                .replies
                .push((ticket, Deferred::Join(Err(refused))));
        }
    }

    pub fn sync(&mut self, name: &str, ticket: Ticket, sync: Sync) {
        let result = self.step_as_member(name, |group, step| match &mut group.membership {
            Membership::Classic(classic) => classic.sync(step, ticket, sync),
            Membership::Consumer(consumer) => {
                let synced = consumer.guest_sync(step, &sync)?;
                step.reply(ticket, Deferred::Sync(Ok(synced)));
                Ok(())
            }
        });
        if let Err(code) = result {
            self.effects
                .replies
                .push((ticket, Deferred::Sync(Err(code))));
        }
    }

    pub fn heartbeat(&mut self, name: &str, caller: &Claimant) -> Result<(), ErrorCode> {
        self.step_as_member(name, |group, step| match &mut group.membership {
            Membership::Classic(classic) => classic.heartbeat(step, caller),
            Membership::Consumer(consumer) => consumer.guest_heartbeat(step, caller),
        })
    }

    pub fn leave(
        &mut self,
        name: &str,
        leavers: &[Claimant],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        check_name(name)?;
        let results = self.step(name, Absent::Skip, |group, step| {
            let results = match &mut group.membership {
                Membership::Classic(classic) => classic.leave(step, leavers),
                Membership::Consumer(consumer) => consumer.leave(step, leavers),
            };
            migration::downgrade_if_all_classic(group, step);
            results
        });
        Ok(results.unwrap_or_else(|| vec![Err(ErrorCode::UnknownMemberId); leavers.len()]))
    }

    pub fn consumer_heartbeat(
        &mut self,
        name: &str,
        beat: ConsumerHeartbeat,
    ) -> Result<ConsumerReply, Refusal> {
        if check_name(name).is_err() {
            let why = format!("the group id is empty or over {NAME_BYTES_MAX} bytes");
            return Err(Refusal::new(ErrorCode::InvalidRequest, why));
        }
        beat.validate()?;
        let absent = if beat.is_join() {
            Absent::Create
        } else {
            Absent::Skip
        };
        let reply = self.step(name, absent, |group, step| {
            if beat.is_join() && matches!(group.membership, Membership::Classic(_)) {
                // Room is checked first, so that a full coordinator gains no empty group.
                let admitted = beat.check_room_as_newcomer(step);
                if let Err(refusal) = admitted.and_then(|()| migration::upgrade(group, step)) {
                    return Some(Err(refusal));
                }
            }
            let Membership::Consumer(consumer) = &mut group.membership else {
                return None;
            };
            let reply = consumer.heartbeat(step, beat);
            migration::downgrade_if_all_classic(group, step);
            Some(reply)
        });
        reply.flatten().unwrap_or_else(|| {
            let why = "no group of the consumer protocol has this id";
            Err(Refusal::new(ErrorCode::GroupIdNotFound, why))
        })
    }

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

    /// Deletes an empty group with its offsets.
    pub fn delete(&mut self, name: &str) -> Result<(), ErrorCode> {
        let group = self.store.groups.get(name);
        if !group.ok_or(ErrorCode::GroupIdNotFound)?.is_empty() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        self.remove(name);
        Ok(())
    }

    pub fn list(&self) -> Vec<Summary> {
        let groups = self.store.groups.iter();
        groups.map(|(name, group)| group.summary(name)).collect()
    }

    /// The next few groups in order of name, or none after the last.
    pub fn progress_after(&self, name: Option<&str>) -> Vec<Progress> {
        let start = name.map_or(Bound::Unbounded, Bound::Excluded);
        let (mut page, mut entries) = (Vec::new(), 0);
        for (name, group) in self.store.groups.range::<str, _>((start, Bound::Unbounded)) {
            page.push(group.progress(name));
            entries += 1 + group.offsets.committed.len();
            if entries >= PAGE_ENTRIES {
                break;
            }
        }
        page
    }

    pub fn describe_classic(&self, name: &str) -> Option<ClassicDescription> {
        match &self.store.groups.get(name)?.membership {
            Membership::Classic(classic) => Some(classic.describe()),
            Membership::Consumer(_) => None,
        }
    }

    pub fn describe_consumer(&self, name: &str) -> Option<ConsumerDescription> {
        match &self.store.groups.get(name)?.membership {
            Membership::Consumer(consumer) => Some(consumer.describe()),
            Membership::Classic(_) => None,
        }
    }

    #[cfg(test)]
    pub(super) fn state(&self) -> (&Store, usize) {
        (&self.store, self.bytes)
    }

    /// Expires offsets, and deletes the groups that are left with nothing.
    fn sweep(&mut self) {
        self.step_all(Group::expire_offsets);
        let abandoned = self.store.groups.iter().filter(|(_, it)| it.is_abandoned());
        for name in abandoned.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.remove(&name);
        }
    }

    fn remove(&mut self, name: &str) {
        self.cancel_timer(name);
        let group = self.store.groups.remove(name).expect("the group exists");
        self.bytes -= group.bytes(name);
        write_record(&mut self.effects.records, name, &Change::Delete);
    }

    fn cancel_timer(&mut self, name: &str) {
        if let Some(at) = self
            .store
            .groups
            .get_mut(name)
            .and_then(|it| it.wake_at.take())
        {
            self.timers.remove(&(at, name.into()));
        }
    }

    fn step_all(&mut self, event: impl Fn(&mut Group, &mut Step)) {
        for name in self.store.groups.keys().cloned().collect::<Vec<_>>() {
            self.step(&name, Absent::Skip, &event);
        }
    }

    fn step_as_member(
        &mut self,
        name: &str,
        event: impl FnOnce(&mut Group, &mut Step) -> Result<(), ErrorCode>,
    ) -> Result<(), ErrorCode> {
        check_name(name)?;
        let result = self.step(name, Absent::Skip, event);
        result.unwrap_or(Err(ErrorCode::UnknownMemberId))
    }

    /// Runs an event on its group. Returns `None` if it was skipped for want of one.
    fn step<T>(
        &mut self,
        name: &str,
        absent: Absent,
        event: impl FnOnce(&mut Group, &mut Step) -> T,
    ) -> Option<T> {
        let mut created = None;
        let mut room_bytes = self.bytes_max.saturating_sub(self.bytes);
        let (group, bytes_before) = match self.store.groups.get_mut(name) {
            Some(group) => {
                let bytes = group.bytes(name);
                (group, bytes)
            }
            None if absent == Absent::Skip => return None,
            None => {
                room_bytes = room_bytes.saturating_sub(GROUP_BYTES + name.len());
                (created.insert(Group::default()), 0)
            }
        };
        let records_before = self.effects.records.len();
        let mut step = Step {
            group: name,
            now: self.now,
            settings: &self.settings,
            catalog: &self.catalog,
            catalog_version: self.catalog_version,
            room_bytes,
            random: &mut self.random,
            effects: &mut self.effects,
            wake_at: group.wake_at,
        };
        let result = event(group, &mut step);
        if step.wake_at != group.wake_at {
            if let Some(at) = std::mem::replace(&mut group.wake_at, step.wake_at) {
                self.timers.remove(&(at, name.into()));
            }
            self.timers
                .extend(group.wake_at.map(|at| (at, name.into())));
        }
        let bytes_after = group.bytes(name);
        if self.effects.records.len() > records_before {
            self.bytes = self.bytes + bytes_after - bytes_before;
            self.store
                .groups
                .extend(created.map(|group| (name.into(), group)));
        }
        Some(result)
    }
}

/// Only offsets may be kept under the empty name, as old clients do.
fn check_name(name: &str) -> Result<(), ErrorCode> {
    if name.is_empty() || name.len() > NAME_BYTES_MAX {
        return Err(ErrorCode::InvalidGroupId);
    }
    Ok(())
}
