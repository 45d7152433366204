//! Runs a state machine on its Raft log: proposes its records, and keeps its timer.
//!
//! The log's machine holds only what is committed, and is what a checkpoint saves. The incumbent
//! starts as a copy of it when this replica comes to lead, and then runs ahead.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::Broker;
use super::replicas::AnyReplica;
use crate::cluster::{Catalog, Registration};
use crate::error::{ErrorCode, Refusal};
use crate::groups::Now;
use crate::groups::records::RecordStore;
use crate::replication::{Machine, Priority, Replica, Ticket};
use crate::runtime::{Clock, Condition};
use crate::storage::{Entry, GroupId, Log, Payload, StorageError};

const CATCH_UP_INTERVAL: Duration = Duration::from_millis(100);
const STATE_BYTES_MIN: usize = 512 << 10;

/// Tells a client to find the coordinator again and retry.
pub(super) const UNAVAILABLE: ErrorCode = ErrorCode::CoordinatorNotAvailable;

/// The live state machine that occupies a [`Seat`] for one term.
pub trait Incumbent: 'static {
    /// What the committed records build.
    type Store: Machine + Clone + Default;
    /// What goes with the incumbent but has no place in a pure state machine, such as waiters.
    type Aside: Default;

    /// Called before each request, and when [`Self::wake_at`] comes.
    fn advance(&mut self, now: Now, catalog: Arc<Catalog>);
    fn wake_at(&self) -> Option<Duration>;
    /// Sets the effects of the last event going. `propose` logs records, if it is given any, and
    /// yields what must be committed before their consequences may be shown.
    fn act(
        &mut self,
        aside: &mut Self::Aside,
        propose: impl FnOnce(Vec<u8>) -> Option<Ticket>,
    ) -> Option<()>;
}

/// What a seat needs of its broker, so that the simulation can stand in for one.
pub trait Surroundings {
    fn clock(&self) -> &Clock;
    fn catalog(&self) -> Arc<Catalog>;
    /// Whether the catalog is new enough for the leader of `term`.
    fn may_serve(&self, id: GroupId, term: u64) -> bool;
}

/// Surroundings that know how to set up an `I`.
pub trait Appoints<I: Incumbent>: Surroundings {
    fn take_over(&self, store: I::Store, now: Now) -> I;
}

/// One state machine's place on this broker.
pub struct Seat<I: Incumbent> {
    pub replica: Rc<Replica<I::Store>>,
    live: RefCell<Option<Live<I>>>,
    wake_at: Cell<Option<Duration>>,
    wake_is_sooner: Condition,
    has_acted: Condition,
}

struct Live<I: Incumbent> {
    term: u64,
    incumbent: I,
    aside: I::Aside,
}

/// The seats of one shard. One whose log is damaged is missing.
pub(super) type Seats = RefCell<BTreeMap<GroupId, Seated>>;

pub(super) struct Seated {
    pub seat: Rc<dyn AnySeat>,
    replica: AnyReplica,
    /// The last term that it led, and the last for which it caught up with the catalog.
    led_term: u64,
    prepared_term: u64,
}

pub trait AnySeat: Any {
    /// Has the seat notice at once that it has gained or lost the lead, or its log.
    fn rouse(&self);
}

impl<S: RecordStore> Machine for S {
    fn apply(&mut self, entry: &Entry) {
        if let Payload::Command(records) = &entry.payload {
            self.replay(records).expect("records of ours");
        }
    }

    fn snapshot(&self) -> Vec<u8> {
        self.to_records()
    }

    fn restore(&mut self, snapshot: &[u8]) {
        *self = S::default();
        self.replay(snapshot).expect("a snapshot of ours");
    }
}

/// The one of `logs` that holds `name`. The hash is part of the disk format.
pub(super) fn log_of(name: &str, logs: RangeInclusive<u64>) -> GroupId {
    let count = logs.end() - logs.start() + 1;
    GroupId(logs.start() + xxh3_64(name.as_bytes()) % count)
}

impl Broker {
    /// The limit on the state of each of `logs`, if together they may take `1 / divisor` of the budget.
    pub(super) fn seat_bytes_max(&self, logs: RangeInclusive<u64>, divisor: usize) -> usize {
        (self.budget_bytes() / divisor / logs.count()).max(STATE_BYTES_MIN)
    }

    pub(super) fn open_seat<I: Incumbent>(
        self: &Rc<Self>,
        log: Rc<Log>,
    ) -> Result<Rc<Seat<I>>, StorageError>
    where
        Rc<Self>: Appoints<I>,
    {
        let id = log.group;
        let replica = Replica::open(&self.host, log, Priority::Normal, I::Store::default())?;
        let seat = Seat::<I>::new(replica.clone());
        self.spawn(seat.clone().keep_time(self.clone()));
        let seated = Seated {
            seat: seat.clone(),
            replica,
            led_term: 0,
            prepared_term: 0,
        };
        self.seats.borrow_mut().insert(id, seated);
        Ok(seat)
    }

    /// Runs `work` on the shard of log `id`, if this broker is the one to serve it.
    pub(super) async fn on_seat<I: Incumbent, T: Send + 'static>(
        self: &Rc<Self>,
        id: GroupId,
        work: impl AsyncFnOnce(Rc<Self>, Rc<Seat<I>>) -> Result<T, ErrorCode> + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let work = async move |broker: Rc<Self>| {
            let seat = broker.seat(id)?;
            work(broker, seat).await
        };
        self.on_shard(self.shard_of(id), work).await
    }

    /// The broker to which clients of log `id` must turn.
    pub(super) fn leader_of_seat(&self, id: GroupId) -> Result<Registration, Refusal> {
        let leader = self.directory().leader(id);
        let broker = leader.and_then(|it| self.live_broker(it));
        broker.ok_or_else(|| Refusal::new(UNAVAILABLE, "the coordinator has no leader"))
    }

    /// Those of `logs` that this broker leads. Clients ask every broker for its share of a list,
    /// so this fails while any has no leader: their list would lack its part.
    pub(super) fn led_here(
        &self,
        logs: impl Iterator<Item = u64>,
    ) -> Result<Vec<GroupId>, ErrorCode> {
        let mut own = Vec::new();
        for id in logs.map(GroupId) {
            let leader = self.directory().leader(id).ok_or(UNAVAILABLE)?;
            own.extend((leader == self.options.node_id).then_some(id));
        }
        Ok(own)
    }

    fn seat<I: Incumbent>(&self, id: GroupId) -> Result<Rc<Seat<I>>, ErrorCode> {
        let seats = self.seats.borrow();
        let seated = seats.get(&id).ok_or(ErrorCode::NotCoordinator)?;
        let term = seated.replica.leading_term();
        if !self.is_prepared(id, term.ok_or(ErrorCode::NotCoordinator)?) {
            return Err(ErrorCode::CoordinatorLoadInProgress);
        }
        let seat: Rc<dyn Any> = seated.seat.clone();
        seat.downcast().or(Err(ErrorCode::NotCoordinator))
    }

    /// A new leader first catches up with the catalog. Under one older than its predecessor's,
    /// new topics would seem deleted, and would lose their offsets.
    pub(super) fn prepare_seat(self: &Rc<Self>, id: GroupId, term: u64) {
        let mut seats = self.seats.borrow_mut();
        let Some(seated) = seats.get_mut(&id).filter(|it| it.led_term != term) else {
            return;
        };
        seated.led_term = term;
        let (broker, seat, replica) = (self.clone(), seated.seat.clone(), seated.replica.clone());
        if self.catalog().roster().members().len() == 1 {
            seated.prepared_term = term;
            return seat.rouse();
        }
        self.spawn(async move {
            while broker.catch_up().await.is_err() {
                if replica.check_leading() != Ok(term) {
                    return;
                }
                broker.clock().sleep(CATCH_UP_INTERVAL).await;
            }
            if let Some(seated) = broker.seats.borrow_mut().get_mut(&id) {
                seated.prepared_term = seated.prepared_term.max(term);
            }
            seat.rouse();
            broker.report([id]).await;
        });
    }

    /// Whether the leader of `term` may serve. Only a seat has anything to wait for, and not on a
    /// lone broker, whose catalog is always the newest.
    pub(super) fn is_prepared(&self, id: GroupId, term: u64) -> bool {
        let seats = self.seats.borrow();
        seats.get(&id).is_none_or(|it| it.prepared_term == term)
            || self.catalog().roster().members().len() == 1
    }
}

impl Surroundings for Rc<Broker> {
    fn clock(&self) -> &Clock {
        Broker::clock(self)
    }

    fn catalog(&self) -> Arc<Catalog> {
        Broker::catalog(self)
    }

    fn may_serve(&self, id: GroupId, term: u64) -> bool {
        self.is_prepared(id, term)
    }
}

impl<I: Incumbent> AnySeat for Seat<I> {
    fn rouse(&self) {
        self.wake_at.set(Some(Duration::ZERO));
        self.wake_is_sooner.notify();
    }
}

impl<I: Incumbent> Seat<I> {
    /// [`Self::keep_time`] must then be run.
    pub fn new(replica: Rc<Replica<I::Store>>) -> Rc<Self> {
        Rc::new(Self {
            replica,
            live: RefCell::default(),
            // At once, so that the deadlines of clients that never return begin to run.
            wake_at: Cell::new(Some(Duration::ZERO)),
            wake_is_sooner: Condition::default(),
            has_acted: Condition::default(),
        })
    }

    /// Serves a request. The reply is held until all that was decided before it is durable.
    pub async fn ask<T>(
        &self,
        broker: &impl Appoints<I>,
        request: impl FnOnce(&mut I) -> T,
    ) -> Result<T, ErrorCode> {
        let reply = self.run(broker, |incumbent, _| request(incumbent))?;
        self.once_durable(reply, self.replica.ticket()).await
    }

    /// Like [`Self::ask`], for a request that records nothing and whose reply must not be stale.
    pub async fn ask_current<T>(
        &self,
        broker: &impl Appoints<I>,
        request: impl FnOnce(&mut I) -> T,
    ) -> Result<T, ErrorCode> {
        self.replica.confirm_lead().await.or(Err(UNAVAILABLE))?;
        self.ask(broker, request).await
    }

    pub async fn once_durable<T>(&self, reply: T, decided: Ticket) -> Result<T, ErrorCode> {
        let committed = self.replica.committed(decided).await;
        committed.map(|()| reply).or(Err(UNAVAILABLE))
    }

    /// Runs an event on the incumbent, and sets its effects going. Any failure drops the live
    /// state, which the log may no longer match, and with it whatever was kept aside.
    pub fn run<T>(
        &self,
        broker: &impl Appoints<I>,
        event: impl FnOnce(&mut I, &mut I::Aside) -> T,
    ) -> Result<T, ErrorCode> {
        let mut slot = self.live.borrow_mut();
        let outcome = self.run_in(&mut slot, broker, event);
        if outcome.is_none() {
            *slot = None;
        }
        let wake_at = slot.as_ref().and_then(|live| live.incumbent.wake_at());
        let before = self.wake_at.replace(wake_at);
        if wake_at.is_some_and(|at| before.is_none_or(|before| at < before)) {
            self.wake_is_sooner.notify();
        }
        self.has_acted.notify();
        outcome.ok_or(UNAVAILABLE)
    }

    fn run_in<T>(
        &self,
        slot: &mut Option<Live<I>>,
        broker: &impl Appoints<I>,
        event: impl FnOnce(&mut I, &mut I::Aside) -> T,
    ) -> Option<T> {
        let replica = &self.replica;
        let term = replica.check_leading().ok()?;
        broker.may_serve(replica.log.group, term).then_some(())?;
        let now = Now {
            monotonic: broker.clock().now(),
            unix_ms: broker.clock().unix_ms(),
        };
        slot.take_if(|live| live.term != term);
        let live = slot.get_or_insert_with(|| Live {
            term,
            incumbent: broker.take_over(replica.machine.borrow().clone(), now),
            aside: I::Aside::default(),
        });
        live.incumbent.advance(now, broker.catalog());
        let outcome = event(&mut live.incumbent, &mut live.aside);
        let propose = |records: Vec<u8>| match records.is_empty() {
            true => Some(replica.ticket()),
            false => replica.propose(Payload::Command(records.into())).ok(),
        };
        live.incumbent.act(&mut live.aside, propose)?;
        Some(outcome)
    }

    /// Waits for `find` to find something in what is kept aside. Yields `None` once the log closes.
    pub async fn watch<T>(&self, mut find: impl FnMut(&mut I::Aside) -> Option<T>) -> Option<T> {
        let attempt = || match self.replica.log.check_open() {
            Ok(()) => find(&mut self.live.borrow_mut().as_mut()?.aside).map(Some),
            Err(_) => Some(None),
        };
        self.has_acted.until_some(attempt).await
    }

    /// Wakes the incumbent for its deadlines. One that has none costs no timer.
    pub async fn keep_time(self: Rc<Self>, broker: impl Appoints<I>) {
        let clock = broker.clock();
        loop {
            let at = self.wake_is_sooner.until_some(|| self.wake_at.get()).await;
            let sooner = self
                .wake_is_sooner
                .until(|| self.wake_at.get().is_some_and(|new| new < at));
            if clock
                .timeout(at.saturating_sub(clock.now()), sooner)
                .await
                .is_none()
            {
                // A failure has nobody to be reported to, and has cleared the deadline.
                let _ = self.run(&broker, |_, _| ());
                if self.replica.log.check_open().is_err() {
                    return;
                }
            }
        }
    }
}
