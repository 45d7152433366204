//! Removing files that no log refers to, gently enough not to disturb commits.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use super::error::{Attempt, Result};
use super::state::Change;
use super::{DataDir, GroupId, Log, Store};
use crate::runtime::{Condition, Opening};

/// A file shrinks by this much at a time, since freeing blocks can keep the device busy.
const SHRINK_BYTES: u64 = 8 << 20;
const SHRINK_PAUSE: Duration = Duration::from_millis(1);

/// Files are removed one at a time, by a task that lasts while there are any.
#[derive(Default)]
pub struct Sweeper {
    queue: RefCell<VecDeque<Litter>>,
    running: Cell<bool>,
    /// The groups whose directories have yet to go.
    deleting: RefCell<BTreeSet<GroupId>>,
    deleted: Condition,
}

impl Sweeper {
    /// Waits until nothing of an earlier log could be mistaken for a new one's.
    pub async fn vacated(&self, group: GroupId) {
        self.deleted
            .until(|| !self.deleting.borrow().contains(&group))
            .await;
    }
}

enum Litter {
    Segment(GroupId, u32),
    Log(GroupId),
}

impl Store {
    /// Deletes a log. The decision must be durable elsewhere: after a crash the log, or
    /// some of its files, may be back, and it has to be deleted again.
    pub fn delete_log(self: &Rc<Self>, group: GroupId) {
        if !self.sweeper.deleting.borrow_mut().insert(group) {
            return;
        }
        let log = self.logs.borrow_mut().remove(&group);
        if let Some(log) = &log {
            self.stage(log, &Change::Delete);
            log.close("the partition has been deleted");
            log.cache.borrow_mut().invalidate();
        }
        let store = self.clone();
        self.env.spawn(async move {
            // A log that comes back must be whole: a change of shard count writes to it.
            store.journal.flushed().await;
            if let Some(log) = &log {
                log.changed.until(|| log.drafts.get() == 0).await;
                drop(log.lock().await);
            }
            store.discard([Litter::Log(group)]);
        });
    }

    /// The groups that have a directory, on any shard.
    pub fn groups_with_files(&self) -> Result<Vec<GroupId>> {
        let logs = self.dir.logs();
        let names = self.env.disk.list(&logs).trying_to("list", &logs)?;
        Ok(names
            .iter()
            .filter_map(|name| name.parse().ok().map(GroupId))
            .collect())
    }

    /// Removes segments once the change that dropped them is durable.
    pub(super) fn retire(self: &Rc<Self>, log: &Rc<Log>, segments: Vec<u32>) {
        if segments.is_empty() {
            return;
        }
        let (store, log) = (self.clone(), log.clone());
        self.env.spawn(async move {
            store.journal.flushed().await;
            // A deleted log's files go with its directory, and their names may be in use again.
            if store.has(&log) {
                store.discard(
                    segments
                        .into_iter()
                        .map(|id| Litter::Segment(log.group, id)),
                );
            }
        });
    }

    /// Removes the segments that a crash left: dropped ones, and drafts never adopted.
    pub(super) fn sweep_litter(
        self: Rc<Self>,
        logs: &[Rc<Log>],
    ) -> impl Future<Output = ()> + use<> {
        let as_recovered = |log: &Rc<Log>| {
            let state = log.state();
            let mut live: Vec<_> = state.segments.iter().map(|segment| segment.id).collect();
            live.sort_unstable();
            (state.next_segment > 0).then(|| (log.clone(), live, state.next_segment))
        };
        let logs: Vec<_> = logs.iter().filter_map(as_recovered).collect();
        async move {
            for (log, live, recovered_next) in logs {
                self.env.clock.next_turn().await;
                if log.check_open().is_err() {
                    continue;
                }
                let mut ids = self.list_segments(log.group).unwrap_or_default();
                let next = &mut log.state.borrow_mut().next_segment;
                let reused = recovered_next..*next;
                ids.retain(|id| !reused.contains(id) && live.binary_search(id).is_err());
                // No new segment may take the name of a file that is about to go.
                *next = ids
                    .iter()
                    .map(|id| id.saturating_add(1))
                    .fold(*next, u32::max);
                self.discard(ids.into_iter().map(|id| Litter::Segment(log.group, id)));
            }
        }
    }

    fn discard(self: &Rc<Self>, litter: impl IntoIterator<Item = Litter>) {
        let mut queue = self.sweeper.queue.borrow_mut();
        queue.extend(litter);
        if !queue.is_empty() && !self.sweeper.running.replace(true) {
            self.env.spawn(self.clone().sweep());
        }
    }

    async fn sweep(self: Rc<Self>) {
        let next = || self.sweeper.queue.borrow_mut().pop_front();
        while let Some(litter) = next() {
            report(match litter {
                Litter::Segment(group, segment) => self.remove_segment(group, segment).await,
                Litter::Log(group) => {
                    let removed = self.remove_log_dir(group).await;
                    self.sweeper.deleting.borrow_mut().remove(&group);
                    self.sweeper.deleted.notify();
                    removed
                }
            });
            self.env.clock.next_turn().await;
        }
        self.sweeper.running.set(false);
    }

    pub(super) fn list_segments(&self, group: GroupId) -> Result<Vec<u32>> {
        let dir = self.dir.log(group);
        let names = self.env.disk.list(&dir).trying_to("list", &dir)?;
        Ok(names
            .iter()
            .filter_map(|name| DataDir::segment_id(name))
            .collect())
    }

    async fn remove_log_dir(&self, group: GroupId) -> Result<()> {
        for segment in self.list_segments(group)? {
            report(self.remove_segment(group, segment).await);
        }
        let dir = self.dir.log(group);
        self.env
            .disk
            .remove_dir(&dir)
            .await
            .trying_to("remove", &dir)
    }

    async fn remove_segment(&self, group: GroupId, segment: u32) -> Result<()> {
        let (disk, path) = (&self.env.disk, self.dir.segment(group, segment));
        self.files.close(group, segment);
        let file = disk
            .open(&path, Opening::Existing)
            .await
            .trying_to("open", &path)?;
        let mut length = file.length().trying_to("examine", &path)?;
        while length > SHRINK_BYTES {
            length -= SHRINK_BYTES;
            file.truncate(length).await.trying_to("shrink", &path)?;
            self.env.clock.sleep(SHRINK_PAUSE).await;
        }
        // The last close of a removed file frees its blocks, which must not be this thread's job.
        drop(file);
        // A read that was under way may have opened it again.
        self.files.close(group, segment);
        disk.remove_file(&path).await.trying_to("remove", &path)?;
        let share = length as f64 / SHRINK_BYTES as f64;
        self.env.clock.sleep(SHRINK_PAUSE.mul_f64(share)).await;
        Ok(())
    }
}

/// What cannot be removed now is tried again at the next start.
pub(super) fn report(outcome: Result<()>) {
    match outcome {
        Err(error) if error.io_kind() != Some(ErrorKind::NotFound) => tracing::warn!("{error}"),
        _ => {}
    }
}
