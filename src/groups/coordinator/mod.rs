//! The way into the state machine: finds each event's group, and keeps timers and totals.
//!
//! `members` takes the requests of a group's members, and `offsets` those about its offsets.

mod members;
mod offsets;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use super::group::{Change, Group, Membership, Progress};
use super::records::write_record;
use super::settings::{GROUP_BYTES, NAME_BYTES_MAX};
use super::step::Step;
use super::{
    ClassicDescription, ConsumerDescription, Effects, Name, Now, Settings, Store, Summary,
};
use crate::cluster::Catalog;
use crate::error::ErrorCode;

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
            if self.catalog.deleted_since(&old).next().is_some() {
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
