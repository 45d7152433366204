//! Segments written on the side, which a log then adopts in one journalled step.
//!
//! Until then nothing refers to their files, so a crash leaves only litter for the sweep.

use std::rc::Rc;

use super::entry::Vote;
use super::error::Result;
use super::segment::{ChunkBuilder, Segment};
use super::state::{Change, Snapshot};
use super::{Log, Rolling, Store, WriteLock};
use crate::record::{self, Offset};

pub struct Draft {
    store: Rc<Store>,
    log: Rc<Log>,
    start: Offset,
    segments: Vec<Segment>,
    /// The ids of the files made, which are removed unless the log adopts them.
    files: Vec<u32>,
}

impl Draft {
    pub(super) fn new(store: &Rc<Store>, log: &Rc<Log>, start: Offset) -> Self {
        log.drafts.update(|count| count + 1);
        Self {
            store: store.clone(),
            log: log.clone(),
            start,
            segments: Vec::new(),
            files: Vec::new(),
        }
    }

    /// The next batch must not start below this.
    pub fn end(&self) -> Offset {
        self.segments.last().map_or(self.start, |last| last.end)
    }

    /// Durably adds slices of whole, stamped batches. A full disk is an error, not a wait.
    pub async fn append(&mut self, slices: &[impl AsRef<[u8]>]) -> Result<()> {
        let (store, log) = (self.store.clone(), self.log.clone());
        let batches: Vec<_> = slices
            .iter()
            .flat_map(|slice| record::batches(slice.as_ref()))
            .map(|it| it.1)
            .collect();
        // How long the writing takes says nothing of the records' age.
        let rolling = Rolling {
            age_ms: i64::MAX,
            ..log.rolling.get()
        };
        let mut rest = &batches[..];
        while let Some(first) = rest.first() {
            let segment = store.segment_for(rolling, &self.segments, self.end(), first.len());
            let segment = segment.unwrap_or_else(|| {
                let segment = store.new_segment(&log, self.end());
                self.files.push(segment.id);
                segment
            });
            let (room, mut count, mut bytes) = (store.chunk_room(&log, &segment), 1, first.len());
            while let Some(next) = rest.get(count).filter(|next| bytes + next.len() <= room) {
                (count, bytes) = (count + 1, bytes + next.len());
            }
            let _in_flight = store.chunks_in_flight.acquire(bytes).await;
            let mut builder = ChunkBuilder::new(
                log.group,
                &segment,
                &store.limits,
                bytes,
                store.env.clock.unix_ms(),
            );
            rest[..count]
                .iter()
                .for_each(|batch| builder.push(batch, |_| ()));
            let built = builder.finish(&store.cold_cache.meter);
            let file = store.file_with_room(&log, &built).await?;
            store.write_to(&file, &log, &built).await?;
            Segment::extend(&mut self.segments, built.chunk);
            rest = &rest[count..];
        }
        Ok(())
    }

    pub(super) fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    /// Closes the segments, gives them the age of those that they replace, and frees the space
    /// allocated past their ends.
    pub(super) async fn seal(&mut self, replaced: &[Segment]) -> Result<()> {
        for segment in &mut self.segments {
            let overlaps = |old: &&Segment| old.start < segment.end && segment.start < old.end;
            let times = replaced
                .iter()
                .filter(overlaps)
                .map(|old| (old.created_ms, old.written_ms));
            let times = times.reduce(|(created_ms, _), (_, written_ms)| (created_ms, written_ms));
            (segment.created_ms, segment.written_ms) = times.expect("a source for its batches");
            segment.sealed = true;
            let file = self.store.files.get(self.log.group, segment.id).await?;
            file.cut_to(segment.bytes).await?;
        }
        Ok(())
    }

    pub(super) fn into_segments(mut self) -> Vec<Segment> {
        self.files
            .retain(|id| self.segments.iter().all(|segment| segment.id != *id));
        std::mem::take(&mut self.segments)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.store
            .retire(&self.log, std::mem::take(&mut self.files));
        self.log.drafts.update(|count| count - 1);
        self.log.changed.notify();
    }
}

impl Store {
    /// Starts to catch up with a peer: the draft takes its batches after those applied here.
    pub async fn draft_after_applied(self: &Rc<Self>, log: &Rc<Log>) -> Result<Draft> {
        let lock = log.lock().await;
        let applied_end = log.applied_end();
        self.place_applied(&lock).await?;
        Ok(Draft::new(self, log, applied_end))
    }

    /// Starts a copy of a peer's log that keeps none of the records here.
    pub fn draft_from_scratch(self: &Rc<Self>, log: &Rc<Log>) -> Draft {
        Draft::new(self, log, Offset(0))
    }

    /// Replaces the log with `snapshot`, whose records `draft` completes.
    pub fn install(
        self: &Rc<Self>,
        lock: &WriteLock,
        vote: Vote,
        snapshot: Snapshot,
        draft: Draft,
    ) {
        let (log, index, keep_below) = (lock.log(), snapshot.last.index, draft.start);
        assert!(
            draft.end() <= snapshot.end,
            "records from after the snapshot"
        );
        let segments = draft.into_segments();
        // Entries after the snapshot are saved later, if at all.
        let vote = Vote {
            commit_index: index,
            ..vote
        };
        self.record(
            log,
            Change::Install {
                vote,
                snapshot,
                keep_below,
                segments,
            },
        );
        log.set_applied(index);
    }
}
