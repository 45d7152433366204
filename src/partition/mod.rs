//! One partition: its offsets, its producers, their transactions, and the readers that wait for it.
//!
//! It belongs to one shard. Readers see applied entries only, so whatever they see is committed.

mod aborts;
mod age;
mod committed;
mod copy;
mod enrolment;
mod epochs;
mod lookup;
mod markers;
mod producers;
mod proposed;
mod salvage;
mod state;
mod transactions;
mod watchers;

use std::cell::{RefCell, RefMut};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

pub use age::AgeFinder;
pub use copy::{Tip, promoted};
pub use lookup::{Found, OffsetQuery};
pub use markers::ActiveProducer;
pub use salvage::StandIns;
pub use watchers::Bell;

use self::enrolment::Gates;
use self::producers::{Sent, TurnedAway, Verdict};
use self::proposed::Proposed;
use self::state::{Command, State};
use crate::error::{ErrorCode, Refusal};
use crate::metrics::Traffic;
pub use crate::record::Isolation;
use crate::record::{Aborted, HEADER_BYTES, Header, LeaderEpoch, Offset};
use crate::replication::{Host, Priority, Replica, Ticket};

use crate::storage::{Cursor, Log, Payload, Retention, StorageError, Store};

pub struct Partition {
    pub replica: Rc<Replica<State>>,
    /// Its topic's, once the broker has said so.
    pub traffic: Rc<Traffic>,
    store: Rc<Store>,
    proposed: RefCell<Proposed>,
    turned_away: RefCell<TurnedAway>,
    gates: RefCell<Gates>,
}

/// A batch whose answer holds once the ticket is committed.
pub struct Proposal {
    answer: Result<Offset, Refusal>,
    ticket: Ticket,
}

/// How much a read should take.
#[derive(Clone, Copy, Debug)]
pub struct Portion {
    /// Past this, a read of the disk may stop where that is cheap.
    pub min_bytes: usize,
    pub max_bytes: usize,
    /// Lets the first batch exceed `max_bytes`.
    pub at_least_one: bool,
}

impl Portion {
    /// Or one larger batch.
    pub fn up_to(max_bytes: usize) -> Self {
        Self {
            min_bytes: 0,
            max_bytes,
            at_least_one: true,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Fetched {
    /// Slices of whole batches, in the buffers where they lie.
    pub batches: Vec<Bytes>,
    /// Where the next read starts.
    pub next_offset: Offset,
    /// Where it would have stopped, but for its size.
    pub readable_end: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub log_start: Offset,
    /// Only in a committed read: the aborted transactions among the batches, earliest first.
    pub aborted: Vec<Aborted>,
}

impl Partition {
    pub fn open(host: &Rc<Host>, log: Rc<Log>) -> Result<Self, StorageError> {
        let replica = Replica::open(host, log, Priority::Normal, State::default())?;
        replica
            .log
            .attach_outcomes(Rc::<Replica<State>>::downgrade(&replica));
        Ok(Self {
            replica,
            traffic: Rc::default(),
            store: host.store.clone(),
            proposed: RefCell::default(),
            turned_away: RefCell::default(),
            gates: RefCell::default(),
        })
    }

    /// Decides whether a checked batch may be appended now. Every refusal that a producer will
    /// retry must come from `decide`, or its batches could change places. `decide` is told
    /// whether the producer is new here.
    pub fn admit(
        &self,
        batch: &[u8],
        decide: impl FnOnce(bool) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let header = Header::parse(batch).expect("a checked batch");
        let (sent, proposed) = (Sent::new(header, Offset(0)), self.proposed.borrow());
        let committed = &self.replica.machine.borrow().applied.producers;
        match proposed.producers.is_newcomer(committed, sent) {
            true => self.turned_away.borrow_mut().screen(sent, decide(true)),
            false => decide(false),
        }
    }

    pub fn high_watermark(&self) -> Offset {
        self.replica.machine.borrow().applied.end
    }

    pub fn log_start(&self) -> Offset {
        self.replica
            .log
            .state()
            .start
            .max(self.replica.machine.borrow().applied.deleted_below)
    }

    /// Checks that this replica leads, in the epoch that the client believes in, if it names one.
    pub fn check_epoch(&self, believed: Option<LeaderEpoch>) -> Result<LeaderEpoch, Refusal> {
        let current = LeaderEpoch(self.replica.check_leading()? as i32);
        match believed {
            Some(epoch) if epoch < current => Err(Refusal::new(
                ErrorCode::FencedLeaderEpoch,
                "the leader epoch is out of date",
            )),
            Some(epoch) if epoch > current => Err(Refusal::new(
                ErrorCode::UnknownLeaderEpoch,
                "the leader epoch is not known yet",
            )),
            _ => Ok(current),
        }
    }

    /// Proposes a checked batch. An error means that it was not stored.
    /// A repeat of a recent batch is not stored again, and gets the original's offset.
    pub fn append(&self, batch: Bytes) -> Result<Proposal, Refusal> {
        let mut proposed = self.proposed()?;
        let header = Header::parse(&batch).expect("a checked batch");
        let verdict = proposed.judge(&self.replica.machine.borrow().applied, header);
        match verdict {
            Ok(Verdict::New) => {}
            Ok(Verdict::Repeat(offset)) => {
                return Ok(Proposal {
                    answer: Ok(offset),
                    ticket: self.replica.ticket(),
                });
            }
            Err(refusal) if self.replica.is_sole_voter() => return Err(refusal),
            // A newer leader may have the batches that seem to be missing, and this one too.
            Err(refusal) => {
                return Ok(Proposal {
                    answer: Err(refusal),
                    ticket: self.replica.propose(Payload::Blank)?,
                });
            }
        }
        // A copy of the header spares sharing the batch, which can take an allocation.
        let front: [u8; HEADER_BYTES] = *batch.first_chunk().expect("a checked batch");
        let (offset, ticket) = (proposed.end, self.replica.propose(Payload::Batch(batch))?);
        let header = Header::parse(&front).expect("a checked batch");
        proposed.note(&self.replica.machine.borrow().applied, header, None);
        self.count_append(header);
        Ok(Proposal {
            answer: Ok(offset),
            ticket,
        })
    }

    fn count_append(&self, header: Header) {
        let (bytes, records) = (header.size() as u64, header.record_count() as u64);
        self.traffic.produced_bytes.add(bytes);
        self.traffic.produced_records.add(records);
        self.store.counters.batch_bytes.observe(bytes);
        self.store.counters.batch_records.observe(records);
    }

    /// Waits for the offset at which the batch is durable.
    pub async fn outcome(&self, proposal: Proposal) -> Result<Offset, Refusal> {
        self.replica.committed(proposal.ticket).await?;
        proposal.answer
    }

    /// Reads from `offset` on.
    pub async fn read(&self, offset: Offset, portion: Portion) -> Result<Fetched, Refusal> {
        self.read_range(offset..self.high_watermark(), portion)
            .await
    }

    /// Has the disk start on a read from `offset` that is about to follow.
    pub fn prepare_read(&self, offset: Offset, isolation: Isolation, max_bytes: usize) {
        if (self.log_start()..self.end(isolation)).contains(&offset) {
            self.store
                .prepare_read(&self.replica.log, offset, max_bytes);
        }
    }

    async fn read_range(
        &self,
        Range { start: offset, end }: Range<Offset>,
        portion: Portion,
    ) -> Result<Fetched, Refusal> {
        let log = &self.replica.log;
        let (high_watermark, last_stable) = (self.high_watermark(), self.last_stable());
        let in_range = || match (self.log_start()..=high_watermark).contains(&offset) {
            true => Ok(()),
            false => Err(out_of_range(offset)),
        };
        in_range()?;
        let mut cursor = Cursor::new(offset..end, portion.max_bytes, portion.at_least_one);
        cursor.spare_bytes = portion.max_bytes.saturating_sub(portion.min_bytes);
        if !cursor.is_done() {
            self.store.read_cached(log, &mut cursor);
            match cursor.is_done() {
                true => self.store.counters.cache_hits.add(1),
                false => self.store.counters.cache_misses.add(1),
            }
        }
        if !cursor.is_done() {
            Box::pin(self.store.read(log, &mut cursor)).await?;
            // Retention may have overtaken the read.
            in_range()?;
        }
        Ok(Fetched {
            batches: cursor.batches,
            next_offset: cursor.offset,
            readable_end: end,
            high_watermark,
            last_stable,
            log_start: self.log_start(),
            aborted: Vec::new(),
        })
    }

    /// Rings `bell` for `slot` when the high watermark passes `offset`, or the partition goes away.
    pub fn watch(&self, offset: Offset, bell: &Arc<Bell>, slot: usize) {
        let mut state = self.replica.machine.borrow_mut();
        state.watchers.add(bell, slot);
        if state.applied.end > offset {
            state.watchers.raise();
        }
    }

    /// Hides the records below `offset` once the ticket is committed.
    pub fn delete_below(&self, offset: Offset) -> Result<Ticket, Refusal> {
        if !(Offset(0)..=self.high_watermark()).contains(&offset) {
            return Err(out_of_range(offset));
        }
        self.replica
            .propose(Command::DeleteBelow(offset).into_payload())
    }

    /// What may go, given the topic's limits and the records that users have deleted.
    pub fn retention(&self, before_ms: Option<i64>, keep_bytes: Option<u64>) -> Retention {
        Retention {
            below: self.replica.machine.borrow().applied.deleted_below,
            before_ms,
            keep_bytes,
        }
    }

    /// A transactional producer takes more memory, and counts twice.
    pub fn producer_count(&self) -> usize {
        let applied = &self.replica.machine.borrow().applied;
        applied.producers.count() + applied.transactions.transactor_count()
    }

    /// Forgets producers that have been silent for a day or, if `hasty`, for some minutes,
    /// unless they have a transaction open. Call it now and then.
    pub fn expire_producers(&self, now_ms: i64, hasty: bool) {
        self.proposed
            .borrow_mut()
            .retain_in_flight(self.high_watermark());
        let applied = &mut self.replica.machine.borrow_mut().applied;
        let (producers, transactions) = (&mut applied.producers, &mut applied.transactions);
        producers.expire(now_ms, hasty, |id| transactions.is_open(id));
        transactions.retain(|id| producers.contains(id));
    }

    /// Lets go of everyone who waits, after the log has been deleted.
    pub fn dismiss_waiters(&self) {
        self.replica.wake_waiters();
        self.replica.machine.borrow_mut().watchers.raise();
    }

    /// What has been proposed in this term, if this replica leads.
    fn proposed(&self) -> Result<RefMut<'_, Proposed>, Refusal> {
        let (term, mut proposed) = (self.replica.check_leading()?, self.proposed.borrow_mut());
        if proposed.term != term {
            *proposed = Proposed::new(term, &self.replica.machine.borrow().applied);
        }
        Ok(proposed)
    }
}

fn out_of_range(offset: Offset) -> Refusal {
    Refusal::new(
        ErrorCode::OffsetOutOfRange,
        format!("offset {offset} is outside the log"),
    )
}
