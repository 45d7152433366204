//! Resuming a log whose replay stopped at a damaged commit, with the changes that came after it.

use std::ops::Range;

use super::{Diagnosis, Origin};
use crate::record::{self, Offset};
use crate::storage::error::{Result, StorageError};
use crate::storage::inspect::Loss;
use crate::storage::journal;
use crate::storage::segment::{Chunk, Segment};
use crate::storage::state::{Change, LogState};
use crate::storage::{Entry, Log, Payload, Store};

/// Far more than one commit can have appended. Skipping them means that no offset which a
/// consumer has seen is given to another record.
const OFFSETS_SKIPPED: i64 = 1_000_000_000;

impl Store {
    pub(super) async fn resume_journal(
        &self,
        log: &Log,
        origin: &Origin,
        diagnosis: &mut Diagnosis,
    ) -> Result<()> {
        let mut state = log.state().clone();
        let Some(damage) = state.damage.take() else {
            return Ok(());
        };
        let (dir, preamble) = (self.checkpoints.dir(), self.checkpoints.preamble());
        let history = journal::history(&*self.env.disk, dir, preamble, log.group).await?;
        let (mut gaps, mut is_end_lost) = (Vec::new(), true);
        for (version, change) in history.changes {
            if version <= state.version {
                continue;
            }
            is_end_lost |= version > state.version + 1;
            state.version = version;
            match &change {
                Change::Append {
                    first_index,
                    entries,
                    ..
                } => {
                    // A change of vote alone says nothing of the offsets.
                    let Some(first) = entries.first() else {
                        continue;
                    };
                    gaps.push(state.end..first.offset);
                    fill_entries(&mut state, *first_index, first.offset);
                    is_end_lost = false;
                }
                Change::Place {
                    chunk,
                    through_index,
                } => {
                    gaps.push(state.end..chunk.end);
                    fill_entries(&mut state, through_index + 1, chunk.end);
                    diagnosis.unsound.extend(fill_chunks(&mut state, chunk));
                }
                // An earlier pass was lost, whose segments this one replaces.
                Change::Compact { .. } if !state.can_apply(&change) => continue,
                _ => {}
            }
            state.apply(change);
        }
        if origin.has_offsets && (is_end_lost || history.last_version > state.version) {
            diagnosis.is_end_lost = true;
            let (index, end) = (state.last_index() + 2, state.end + OFFSETS_SKIPPED);
            gaps.push(state.end..end);
            fill_entries(&mut state, index, end);
        }
        state.version = state.version.max(history.last_version);
        // The lost commit may have begun a term.
        state.vote.term += 1;
        if state.membership.voters.is_empty() {
            (state.id, state.membership.voters) = (origin.id, vec![origin.id]);
        }
        // What a checkpoint had placed by then is judged by its segment.
        let placed_end = state.segments.last().map_or(state.start, |last| last.end);
        gaps.iter_mut()
            .for_each(|gap| gap.start = gap.start.max(placed_end));
        gaps.retain(|gap| !gap.is_empty());
        if gaps.is_empty() {
            gaps.push(state.end..state.end);
        }
        let loss = |offsets: Range<Offset>| Loss {
            offsets,
            cause: StorageError::Closed(damage.as_str().into()),
        };
        diagnosis.losses.extend(gaps.into_iter().map(loss));
        log.reopen(state);
        Ok(())
    }
}

/// Stands in for the lost entries below `index`, which ended at `offset`.
fn fill_entries(state: &mut LogState, index: u64, offset: Offset) {
    let term = state
        .term(state.last_index())
        .expect("the last entry")
        .max(1);
    let mut batches = record::placeholders(state.end..offset);
    while state.last_index() + 1 < index {
        let entry = Entry {
            term,
            offset: state.end,
            payload: batches.next().map_or(Payload::Blank, Payload::Batch),
        };
        state.end = entry.end_offset();
        state.entries.push_back(entry);
    }
}

/// Stretches the segments over any lost chunks before `next`, which are still in their files.
/// Returns the id of the segment whose index then has a hole.
fn fill_chunks(state: &mut LogState, next: &Chunk) -> Option<u32> {
    let known_end = state.segments.last().map_or(state.start, |last| last.end);
    let continues = state
        .segments
        .last()
        .is_some_and(|it| it.id == next.segment);
    if known_end >= next.start && (continues || next.positions.start == 0) {
        return None;
    }
    let is_opened_unseen = !continues && next.positions.start > 0;
    if is_opened_unseen || state.segments.is_empty() {
        let id = next.segment.saturating_sub((!is_opened_unseen).into());
        let segment = Segment::empty(id, known_end, next.written_ms);
        state.segments.push(segment);
    }
    let last = state.segments.last_mut().expect("just ensured");
    last.end = next.start;
    last.bytes = match last.id == next.segment {
        true => next.positions.start,
        // Its file ends where it ends.
        false => u64::from(u32::MAX) << 16,
    };
    Some(last.id)
}
