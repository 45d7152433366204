//! One pass over a log: the survey, the rewriting, and the swaps.

use std::ops::Range;
use std::rc::Rc;

use futures::TryStreamExt;

use super::keys::Keys;
use super::markers::Markers;
use super::pace::Pace;
use super::sieve::{Sieve, Workbench};
use super::{Cleaned, Compaction, Setback};
use crate::error::Refusal;
use crate::record::{self, AbortFilter, Offset};
use crate::storage::run::Run;
use crate::storage::segment::Segment;
use crate::storage::state::Change;
use crate::storage::{Draft, Log, StorageError, Store};

/// Reads and writes are no larger, so that neither keeps the shard or the disk for long.
const IO_BYTES_MAX: usize = 1 << 20;
/// How many buffers of that size a pass may hold: reads, scratch, output and its aligned copy.
const BUFFERS: usize = 8;

/// Why a pass ended early. The swaps that it has made stand.
pub enum Halt {
    /// Retention, a snapshot, damage or deletion took a segment that it was working on.
    Overtaken,
    Failed(StorageError),
}

impl From<StorageError> for Halt {
    fn from(error: StorageError) -> Self {
        Self::Failed(error)
    }
}

impl From<Refusal> for Halt {
    fn from(cause: Refusal) -> Self {
        Self::Failed(StorageError::Unusable(cause.to_string()))
    }
}

type Result<T> = std::result::Result<T, Halt>;

pub struct Pass<'a> {
    store: &'a Rc<Store>,
    log: &'a Rc<Log>,
    policy: Compaction,
    io_bytes: usize,
    sieve: Sieve,
    bench: Workbench<'a>,
    /// The batch that ends here stays even if it is empty, so that a reader gets this far.
    final_end: Offset,
    /// A repair may bring back records that the pass believes gone.
    harm_count: u32,
}

impl<'a> Pass<'a> {
    pub fn new(
        store: &'a Rc<Store>,
        log: &'a Rc<Log>,
        policy: Compaction,
        memory_bytes: usize,
    ) -> Self {
        let (state, clock) = (log.state(), &store.env.clock);
        let io_bytes = (memory_bytes / 4 / BUFFERS).min(IO_BYTES_MAX);
        let start = state.cleaned.below.max(state.segments[0].start);
        let secret = [store.checkpoints.secret(), log.group.0];
        let keys = Keys::new(secret, start, memory_bytes - BUFFERS * io_bytes);
        let horizon_ms = policy.tombstone_horizon_ms(clock.unix_ms());
        let tombstones_below = state.cleaned.tombstones_as_of(horizon_ms);
        let markers = Markers::new(clock.unix_ms(), policy.tombstone_life_ms);
        Self {
            store,
            log,
            policy,
            io_bytes,
            sieve: Sieve::new(keys, start, tombstones_below, markers),
            bench: Workbench {
                pace: Pace::new(clock),
                scratch: Vec::new(),
                out: Vec::new(),
            },
            final_end: start,
            harm_count: log.harm_count(),
        }
    }

    pub async fn run(mut self, segments: &[Segment]) -> Result<()> {
        for segment in segments {
            if segment.end <= self.sieve.surveyed.start || self.has_expired(segment) {
                continue;
            }
            let surveyed = self.survey(segment).await;
            if !surveyed.map_err(|halt| self.explain(halt, segment))? {
                break;
            }
        }
        let surveyed = &self.sieve.surveyed;
        if !surveyed.is_empty() || self.sieve.tombstones_below > self.log.state().start {
            let count = segments.partition_point(|segment| segment.start < surveyed.end);
            self.rewrite(&segments[..count]).await?;
        }
        Ok(())
    }

    /// False if the survey cannot go past this segment.
    async fn survey(&mut self, segment: &Segment) -> Result<bool> {
        let (start, now_ms) = (self.sieve.surveyed.start, self.store.env.clock.unix_ms());
        let (store, log) = (self.store, self.log);
        let scan = store.scan(log, segment, self.io_bytes, |offsets| offsets.end > start);
        let mut reads = scan.await?;
        while let Some(runs) = reads.try_next().await? {
            let mut aborts = self.aborts_in(&runs)?;
            for batch in runs.iter().flat_map(|run| record::batches(&run.batches)) {
                let header = batch.0;
                let is_aborted = aborts.is_aborted(header, batch.1);
                if header.end_offset() <= start {
                    continue;
                }
                let timestamp = segment.time_of(header.max_timestamp());
                if self.policy.is_too_young(timestamp, now_ms) {
                    let at_ms = now_ms;
                    log.setback.set(Setback::TooYoung { timestamp, at_ms });
                    return Ok(false);
                }
                if !self
                    .sieve
                    .survey(batch, is_aborted, &mut self.bench)
                    .await?
                {
                    tracing::debug!("log {}: the keys did not fit in one pass", log.group);
                    return Ok(false);
                }
                self.breathe(header.size()).await;
            }
        }
        Ok(true)
    }

    fn aborts_in(&self, runs: &[Run]) -> Result<AbortFilter> {
        let Some((first, last)) = runs.first().zip(runs.last()) else {
            return Ok(AbortFilter::default());
        };
        // A snapshot may have replaced what was known.
        let outcomes = self
            .log
            .outcomes()
            .filter(|it| it.known_below() >= last.end);
        let aborted = outcomes
            .ok_or(Halt::Overtaken)?
            .aborted(first.start..last.end);
        Ok(AbortFilter::new(aborted))
    }

    /// Sifts `segments` in order, and then records how far the log is clean.
    async fn rewrite(&mut self, mut segments: &[Segment]) -> Result<()> {
        let Some(last) = segments.last() else {
            return Ok(());
        };
        self.final_end = last.end;
        while let Some(first) = segments.first() {
            let stands_alone = !self.merges(&segments[..1], first.bytes, segments.get(1));
            let (mut draft, mut count) = (None, 1);
            if !self.has_expired(first) && (!stands_alone || self.would_change(first).await?) {
                let draft = draft.insert(Draft::new(self.store, self.log, first.start));
                self.copy(first, draft).await?;
                while self.merges(&segments[..count], draft.bytes(), segments.get(count)) {
                    self.copy(&segments[count], draft).await?;
                    count += 1;
                }
                self.flush(draft).await?;
                draft.seal(&segments[..count]).await?;
            }
            let inputs;
            (inputs, segments) = segments.split_at(count);
            if draft.is_some() || segments.is_empty() {
                self.swap(inputs, draft, segments.is_empty()).await?;
            }
        }
        Ok(())
    }

    /// Whether `next` should join `inputs`, of which `bytes` are left.
    fn merges(&self, inputs: &[Segment], bytes: u64, next: Option<&Segment>) -> bool {
        let rolling = self.log.rolling.get();
        next.is_some_and(|next| {
            let span_ms = next.written_ms.saturating_sub(inputs[0].created_ms);
            bytes < rolling.bytes / 2
                && !(self.policy.expires_by_age && span_ms > rolling.age_ms)
                // Short of space, each swap has to make room for the next.
                && self.store.spare_bytes() > next.bytes
        })
    }

    /// Reads no further than the first change, which spares writing a segment that has none.
    async fn would_change(&mut self, segment: &Segment) -> Result<bool> {
        if let Some(survivors) = self.sieve.survivors(segment.start..segment.end) {
            return Ok(survivors < segment.end - segment.start);
        }
        let markers = self.sieve.markers.clone();
        let changed = self.sift(segment, None).await;
        if matches!(changed, Ok(true)) {
            // The segment is about to be sifted again.
            self.sieve.markers = markers;
        }
        self.bench.out.clear();
        changed.map_err(|halt| self.explain(halt, segment))
    }

    async fn copy(&mut self, segment: &Segment, draft: &mut Draft) -> Result<()> {
        let changed = self.sift(segment, Some(draft)).await;
        changed
            .map(drop)
            .map_err(|halt| self.explain(halt, segment))
    }

    /// Writes what stays of `segment` to `draft`. With none, stops to say if anything would go.
    async fn sift(&mut self, segment: &Segment, mut draft: Option<&mut Draft>) -> Result<bool> {
        let (store, log, final_end) = (self.store, self.log, self.final_end);
        let is_wanted = |offsets: Range<Offset>| {
            draft.is_none() || offsets.end == final_end || self.sieve.survivors(offsets) != Some(0)
        };
        let mut reads = store.scan(log, segment, self.io_bytes, is_wanted).await?;
        while let Some(runs) = reads.try_next().await? {
            for batch in runs.iter().flat_map(|run| record::batches(&run.batches)) {
                let is_final = batch.0.end_offset() == final_end;
                let changed = self.sieve.sift(batch, is_final, &mut self.bench).await?;
                match &mut draft {
                    None if changed => return Ok(true),
                    None => self.bench.out.clear(),
                    Some(draft) if self.bench.out.len() >= self.io_bytes * 3 / 4 => {
                        self.flush(draft).await?;
                    }
                    Some(_) => {}
                }
                self.breathe(batch.1.len()).await;
            }
        }
        Ok(false)
    }

    async fn flush(&mut self, draft: &mut Draft) -> Result<()> {
        let out = &mut self.bench.out;
        if self.store.spare_bytes() < out.len() as u64 {
            let cause = "the disk has no room for the segment being rewritten";
            return Err(StorageError::Unusable(cause.into()).into());
        }
        draft.append(&[&out[..]]).await?;
        out.clear();
        out.shrink_to(2 * self.io_bytes);
        Ok(())
    }

    /// Puts `draft`, if there is one, in the place of `inputs`.
    async fn swap(&self, inputs: &[Segment], draft: Option<Draft>, is_last: bool) -> Result<()> {
        let _lock = self.log.lock().await;
        if self.log.harm_count() != self.harm_count
            || !inputs.iter().all(|input| self.is_live(input))
        {
            return Err(Halt::Overtaken);
        }
        let mut cleaned = self.log.state().cleaned.clone();
        cleaned.note_purged(self.sieve.tombstones_below);
        cleaned.note_purged(self.sieve.markers.purged_below);
        if is_last {
            self.advance(&mut cleaned);
        }
        let replaced = inputs.iter().filter(|_| draft.is_some());
        let change = Change::Compact {
            replaced: replaced.map(|input| input.id).collect(),
            end: inputs.last().expect("an input").end,
            segments: draft.map_or(Vec::new(), Draft::into_segments),
            cleaned,
        };
        self.store.record(self.log, change);
        Ok(())
    }

    fn advance(&self, cleaned: &mut Cleaned) {
        cleaned.below = self.sieve.surveyed.end;
        cleaned.forget_tombstones_below(self.sieve.tombstones_below);
        if self.sieve.saw_tombstone || self.sieve.markers.need_a_pass {
            cleaned.note_tombstones(self.store.env.clock.unix_ms());
        }
    }

    /// Called between batches, with the size of the last.
    async fn breathe(&mut self, batch_bytes: usize) {
        if self.bench.pace.spend(2 * batch_bytes) {
            // One huge batch must not hold on to its memory.
            self.bench.scratch.clear();
            self.bench.scratch.shrink_to(2 * self.io_bytes);
            self.bench.pace.pause().await;
        }
    }

    fn has_expired(&self, segment: &Segment) -> bool {
        segment.end <= self.log.state().start
    }

    fn is_live(&self, segment: &Segment) -> bool {
        let segments = &self.log.state().segments;
        let found = segments.binary_search_by_key(&segment.end, |it| it.end);
        self.log.check_open().is_ok() && found.is_ok_and(|at| segments[at].id == segment.id)
    }

    /// A failure to read a segment that has since been removed means nothing.
    fn explain(&self, halt: Halt, segment: &Segment) -> Halt {
        if !self.is_live(segment) {
            return Halt::Overtaken;
        }
        if let Halt::Failed(damage @ StorageError::Damaged { .. }) = &halt {
            self.log.note_damage(segment, damage);
        }
        halt
    }
}
