//! All that is known of one transactional id, and the changes that the log makes to it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Producer, TransactionalId, Verdict};
use crate::error::ErrorCode;
use crate::storage::GroupId;

/// What an entry is taken to cost with its places in the indexes, and each log that it names.
pub(super) const ENTRY_BYTES: usize = 384;
pub(super) const LOG_BYTES: usize = 16;

/// Part of the disk format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The last epoch is never handed out. It is kept for fencing the one before it.
    pub producer: Producer,
    /// Who may not have heard of the last bump of the epoch, and may ask again to learn of it.
    pub previous: Option<Producer>,
    pub timeout_ms: i32,
    pub updated_at_ms: i64,
    /// When the latest transaction began, unless the producer has been initialised since.
    pub started_at_ms: Option<i64>,
    /// Whether the last one to be decided was committed, with the same proviso.
    pub was_commit: Option<bool>,
    /// How many have been decided.
    pub serial: u64,
    /// The logs of the open transaction. It may begin while the last one is ending, so that the
    /// two share their waits for the disk, but nobody may write to it until then.
    pub open: Option<BTreeSet<GroupId>>,
    /// A transaction that is decided, and whose logs may not all know.
    pub ending: Option<(Verdict, Vec<GroupId>)>,
}

/// A record of the log. This is the disk format: add variants only at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Change {
    Put(Entry),
    Enrol { logs: Vec<GroupId>, at_ms: i64 },
    Delivered,
    Forget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Empty,
    Ongoing,
    PrepareCommit,
    PrepareAbort,
    CompleteCommit,
    CompleteAbort,
}

/// A transactional id as tools see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub id: TransactionalId,
    pub producer: Producer,
    pub phase: Phase,
    pub timeout_ms: i32,
    pub started_at_ms: Option<i64>,
    pub logs: Vec<GroupId>,
}

impl Phase {
    /// Kafka's word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::PrepareCommit => "PrepareCommit",
            Self::PrepareAbort => "PrepareAbort",
            Self::CompleteCommit => "CompleteCommit",
            Self::CompleteAbort => "CompleteAbort",
        }
    }
}

impl Entry {
    pub fn new(producer: Producer) -> Self {
        Self {
            producer,
            previous: None,
            timeout_ms: 0,
            updated_at_ms: 0,
            started_at_ms: None,
            was_commit: None,
            serial: 0,
            open: None,
            ending: None,
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.producer.epoch == i16::MAX
    }

    pub fn check_holder(&self, caller: Producer) -> Result<(), ErrorCode> {
        if caller.id != self.producer.id {
            return Err(ErrorCode::InvalidProducerIdMapping);
        }
        if caller.epoch != self.producer.epoch || self.is_exhausted() {
            return Err(ErrorCode::ProducerFenced);
        }
        Ok(())
    }

    /// Whether `caller` holds the id, but for a bump of which the news may have been lost.
    pub fn has_just_bumped(&self, caller: Producer) -> bool {
        self.previous == Some(caller) && self.open.is_none()
    }

    pub fn bump_epoch(&mut self) {
        self.previous = Some(self.producer);
        self.producer.epoch = self.producer.epoch.saturating_add(1);
    }

    /// Ends the open transaction or, if there is none, an empty one.
    pub fn decide(&mut self, is_commit: bool, bumps_epoch: bool) {
        match bumps_epoch {
            true => self.bump_epoch(),
            false => self.previous = None,
        }
        self.serial += 1;
        self.was_commit = Some(is_commit);
        if let Some(logs) = self.open.take() {
            assert!(self.ending.is_none(), "transactions end one at a time");
            let verdict = Verdict {
                producer: self.producer,
                is_commit,
                bumps_epoch,
                serial: self.serial,
            };
            self.ending = Some((verdict, logs.into_iter().collect()));
        }
    }

    pub fn enrol(&mut self, logs: &[GroupId], at_ms: i64) {
        if self.open.is_none() {
            self.started_at_ms = Some(at_ms);
        }
        self.open.get_or_insert_default().extend(logs);
        self.updated_at_ms = at_ms;
    }

    /// When the open transaction is to be aborted, which it cannot be while another is ending.
    pub fn times_out_at_ms(&self) -> Option<i64> {
        let may_time_out = self.open.is_some() && self.ending.is_none();
        Some(self.started_at_ms.filter(|_| may_time_out)? + i64::from(self.timeout_ms))
    }

    pub fn idle_since_ms(&self) -> Option<i64> {
        (self.open.is_none() && self.ending.is_none()).then_some(self.updated_at_ms)
    }

    pub fn bytes(&self, id: &str) -> usize {
        let open = self.open.as_ref().map_or(0, BTreeSet::len);
        let ending = self.ending.as_ref().map_or(0, |(_, logs)| logs.len());
        ENTRY_BYTES + id.len() + (open + ending) * LOG_BYTES
    }

    pub fn status(&self, id: &TransactionalId) -> Status {
        let (phase, logs) = match (&self.open, &self.ending, self.was_commit) {
            (Some(logs), ..) => (Phase::Ongoing, logs.iter().copied().collect()),
            (_, Some((it, logs)), _) if it.is_commit => (Phase::PrepareCommit, logs.clone()),
            (_, Some((_, logs)), _) => (Phase::PrepareAbort, logs.clone()),
            (.., Some(true)) => (Phase::CompleteCommit, Vec::new()),
            (.., Some(false)) => (Phase::CompleteAbort, Vec::new()),
            (.., None) => (Phase::Empty, Vec::new()),
        };
        Status {
            id: id.clone(),
            producer: self.producer,
            phase,
            timeout_ms: self.timeout_ms,
            started_at_ms: self.started_at_ms,
            logs,
        }
    }
}
