//! One partition that is being copied, and its stay in a lane.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use uuid::{Uuid, Version};

use super::Mirror;
use super::exposure::{Exposure, Terms};
use crate::client::{CopyPartition, Offset, TopicPartition, now_ms};
use crate::error::{ErrorCode, Refusal};

/// Failures that pass within this time, as a change of leader does, are not worth a word.
pub const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Unrouted,
    Seated,
    /// For good.
    Stopped,
}

pub struct Stream {
    pub name: TopicPartition,
    pub source_id: Uuid,
    pub copy: CopyPartition,
    /// This mirror made the copy, so what the source dropped before is no loss.
    pub is_new: Cell<bool>,
    pub standing: Cell<Standing>,
    /// The copy's committed end.
    pub copied: Cell<Option<Offset>>,
    pub copy_start: Cell<Offset>,
    pub source_end: Cell<Option<Offset>>,
    /// The source's start and end when it was first asked.
    pub goal: Cell<Option<[Offset; 2]>>,
    /// The source has shown that it agrees with the copy's end.
    pub is_joined: Cell<bool>,
    /// Since when the source has seemed to end before the copy.
    pub short_since: Cell<Option<Instant>>,
    pub exposure: RefCell<Exposure>,
    /// Since when it has been failing, and why it last did.
    trouble: RefCell<Option<(Instant, String)>>,
}

impl Stream {
    pub fn new(
        name: TopicPartition,
        source_id: Uuid,
        copy_id: Uuid,
        is_new: bool,
        terms: Terms,
    ) -> Self {
        Self {
            copy: CopyPartition {
                topic_id: copy_id,
                number: name.partition,
            },
            name,
            source_id,
            is_new: Cell::new(is_new),
            standing: Cell::new(Standing::Unrouted),
            copied: Cell::default(),
            source_end: Cell::default(),
            copy_start: Cell::default(),
            goal: Cell::default(),
            is_joined: Cell::new(false),
            short_since: Cell::default(),
            exposure: RefCell::new(Exposure::new(terms, topic_created_ms(copy_id))),
            trouble: RefCell::default(),
        }
    }

    pub fn lag(&self) -> u64 {
        let ends = self.source_end.get().zip(self.copied.get());
        ends.map_or(0, |(source, copy)| (source - copy).max(0) as u64)
    }

    pub fn is_stopped(&self) -> bool {
        self.standing.get() == Standing::Stopped
    }

    /// Whether the copy's offsets are known to mean what the source's do.
    pub fn is_sound(&self) -> bool {
        self.is_joined.get() && !self.is_stopped()
    }

    /// Whether it has got as far as the source was at first, or never will.
    pub fn is_finished(&self) -> bool {
        let is_met = |[start, end]: [Offset; 2]| {
            self.copy_start.get() >= start && self.copied.get() >= Some(end)
        };
        self.is_stopped() || (self.is_sound() && self.goal.get().is_some_and(is_met))
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stopped() || self.stall(GRACE).is_some()
    }

    /// Why it has been failing for longer than `patience`, if it has.
    pub fn stall(&self, patience: Duration) -> Option<String> {
        let trouble = self.trouble.borrow();
        let (since, cause) = trouble.as_ref().filter(|_| !self.is_stopped())?;
        (since.elapsed() > patience).then(|| format!("{}: {cause}", self.name))
    }

    pub fn note_failure(&self, cause: impl Display) {
        let since = self.trouble.take().map_or_else(Instant::now, |it| it.0);
        self.trouble.replace(Some((since, cause.to_string())));
    }

    /// With records still to copy, only storing some ends a spell of failures.
    pub fn note_joined(&self) {
        self.is_joined.set(true);
        if self.lag() == 0 {
            self.is_new.set(false);
            self.trouble.take();
        }
    }

    /// The source has answered a fetch that was sent at `asked_ms`, if only by leaving this out.
    pub fn note_answered(&self, asked_ms: i64) {
        if let Some((copied, end)) = self.copied.get().zip(self.source_end.get()) {
            self.exposure.borrow_mut().note_ends(copied, end, asked_ms);
        }
    }

    pub fn note_copied(&self, start: Offset, end: Offset) {
        self.copy_start.set(start);
        self.copied.set(Some(end));
        self.is_new.set(false);
        self.trouble.take();
    }
}

/// Answers that are still on their way when a stream leaves its seat no longer count.
pub struct Seat<'a> {
    mirror: &'a Mirror,
    pub stream: Rc<Stream>,
    /// The source's. Naming it in each fetch shows any change of leader, which may truncate.
    pub leader_epoch: i32,
    is_left: Cell<bool>,
}

impl<'a> Seat<'a> {
    pub fn new(mirror: &'a Mirror, stream: Rc<Stream>, leader_epoch: i32) -> Rc<Self> {
        stream.standing.set(Standing::Seated);
        Rc::new(Self {
            mirror,
            stream,
            leader_epoch,
            is_left: Cell::new(false),
        })
    }

    pub fn is_taken(&self) -> bool {
        !self.is_left.get() && !self.stream.is_stopped()
    }

    /// Hands the stream back, to be routed anew.
    pub fn leave(&self, cause: impl Display) {
        if self.is_taken() {
            self.is_left.set(true);
            self.stream.standing.set(Standing::Unrouted);
            self.stream.note_failure(cause);
            self.mirror.unrouted.notify_one();
        }
    }

    pub fn stop(&self, cause: impl Display) {
        if self.is_taken() {
            self.stream.standing.set(Standing::Stopped);
            let text = format_args!("no longer copied: {cause}");
            self.mirror.notices.warn(&self.stream.name, text);
        }
    }

    /// Warns if offsets that compaction has emptied may have held something that the copy needs.
    pub fn weigh_gap(&self, missing: Range<Offset>, source_end: Offset) {
        let mut exposure = self.stream.exposure.borrow_mut();
        if let Some(suspect) = exposure.judge(missing, source_end, now_ms()) {
            let (first, last) = (suspect.start, suspect.end + -1);
            let text = format_args!(
                "offsets {first} to {last} were compacted in the source, and may have waited longer \
                 than delete.retention.ms to be copied. If tombstones or transaction markers are \
                 gone, the copy keeps deleted keys or misreads transactions; delete it to start again"
            );
            self.mirror.notices.warn(&self.stream.name, text);
        }
    }

    /// Acts on a refusal by the copy's broker.
    pub fn refused(&self, refusal: Refusal) {
        match refusal.code {
            ErrorCode::PolicyViolation | ErrorCode::InvalidRecord => self.stop(refusal),
            _ => self.leave(refusal),
        }
    }
}

/// A lane that ends, in whatever way, hands back its streams.
impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.leave("its connections have closed");
    }
}

/// Unknown for the random ids of earlier releases.
fn topic_created_ms(id: Uuid) -> Option<i64> {
    (id.get_version() == Some(Version::SortRand)).then(|| (id.as_u128() >> 80) as i64)
}
