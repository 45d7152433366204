//! Runs a group coordinator on its Raft log: proposes its records, and keeps its timer.
//!
//! The log's machine holds only what is committed, and is what a checkpoint saves. The live
//! coordinator starts as a copy of it when this replica comes to lead, and then runs ahead.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use slab::Slab;
use xxhash_rust::xxh3::xxh3_64;

use super::Broker;
use super::replicas::AnyReplica;
use crate::cluster::{COORDINATORS, Catalog};
use crate::error::ErrorCode;
use crate::groups::{self, Coordinator, Deferred, Eviction, Now, Store};
use crate::replication::{Machine, Priority, Replica, Ticket};
use crate::runtime::{Clock, Condition};
use crate::storage::{Entry, GroupId, Log, Payload, StorageError};

const COORDINATOR_COUNT: u64 = *COORDINATORS.end() - *COORDINATORS.start() + 1;
const CATCH_UP_INTERVAL: Duration = Duration::from_millis(100);

/// All coordinators together may hold this fraction of the memory budget, twice over.
const MEMORY_DIVISOR: usize = 16;
const STATE_BYTES_MIN: usize = 512 << 10;

/// Tells a client to find the coordinator again and retry, which is safe for every group request.
const UNAVAILABLE: ErrorCode = ErrorCode::CoordinatorNotAvailable;

/// The coordinators of one shard. One whose log is damaged is missing.
pub(super) type Coordinators = RefCell<BTreeMap<GroupId, Seated>>;

pub(super) struct Seated {
    pub seat: Rc<Seat>,
    /// The last term that it led, and the last for which it caught up with the catalog.
    led_term: u64,
    prepared_term: u64,
}

/// What a seat needs of its broker, so that the simulation can stand in for one.
pub trait Surroundings {
    fn clock(&self) -> &Clock;
    fn catalog(&self) -> Arc<Catalog>;
    /// Whether the catalog is new enough for the leader of `term`.
    fn may_serve(&self, id: GroupId, term: u64) -> bool;
    /// A live coordinator that takes over from `store`.
    fn coordinator(&self, store: Store, now: Now) -> Coordinator;
}

/// One coordinator's place on this broker.
pub struct Seat {
    replica: Rc<Replica<Store>>,
    live: RefCell<Option<Live>>,
    wake_at: Cell<Option<Duration>>,
    wake_is_sooner: Condition,
}

struct Live {
    term: u64,
    coordinator: Coordinator,
    warned_of_memory: bool,
    /// By ticket: where a reply goes, with what must be committed before it may be shown.
    parked: Slab<oneshot::Sender<(Deferred, Ticket)>>,
}

/// The hash is part of the disk format.
pub(super) fn coordinator_of(group: &str) -> GroupId {
    GroupId(COORDINATORS.start() + xxh3_64(group.as_bytes()) % COORDINATOR_COUNT)
}

impl Machine for Store {
    fn apply(&mut self, entry: &Entry) {
        if let Payload::Command(records) = &entry.payload {
            Store::apply(self, records).expect("records of ours");
        }
    }

    fn snapshot(&self) -> Vec<u8> {
        Store::snapshot(self)
    }

    fn restore(&mut self, snapshot: &[u8]) {
        *self = Store::default();
        Store::apply(self, snapshot).expect("a snapshot of ours");
    }
}

impl Broker {
    pub(super) fn open_coordinator(
        self: &Rc<Self>,
        log: Rc<Log>,
    ) -> Result<AnyReplica, StorageError> {
        let id = log.group;
        let replica = Replica::open(&self.host, log, Priority::Normal, Store::default())
            .inspect_err(|error| {
                tracing::error!("the consumer groups of coordinator {id} are offline: {error}")
            })?;
        let seat = Seat::new(replica.clone());
        self.spawn(seat.clone().keep_time(self.clone()));
        let seated = Seated {
            seat,
            led_term: 0,
            prepared_term: 0,
        };
        self.coordinators.borrow_mut().insert(id, seated);
        Ok(replica)
    }

    /// The seat, if this broker is the one to serve its groups.
    pub(super) fn seat(&self, id: GroupId) -> Result<Rc<Seat>, ErrorCode> {
        let seat = self
            .coordinators
            .borrow()
            .get(&id)
            .map(|it| it.seat.clone());
        let led = seat.and_then(|seat| Some((seat.replica.leading_term()?, seat)));
        match led {
            Some((term, seat)) if self.is_prepared(id, term) => Ok(seat),
            Some(_) => Err(ErrorCode::CoordinatorLoadInProgress),
            None => Err(ErrorCode::NotCoordinator),
        }
    }

    /// A new leader first catches up with the catalog. Under one older than its predecessor's,
    /// new topics would seem deleted, and would lose their offsets.
    pub(super) fn prepare_seat(self: &Rc<Self>, id: GroupId, term: u64) {
        let mut coordinators = self.coordinators.borrow_mut();
        let Some(seated) = coordinators.get_mut(&id).filter(|it| it.led_term != term) else {
            return;
        };
        seated.led_term = term;
        let (broker, seat) = (self.clone(), seated.seat.clone());
        if self.catalog().roster().members().len() == 1 {
            seated.prepared_term = term;
            return seat.rouse();
        }
        self.spawn(async move {
            while broker.catch_up().await.is_err() {
                if seat.replica.check_leading() != Ok(term) {
                    return;
                }
                broker.clock().sleep(CATCH_UP_INTERVAL).await;
            }
            if let Some(seated) = broker.coordinators.borrow_mut().get_mut(&id) {
                seated.prepared_term = seated.prepared_term.max(term);
            }
            seat.rouse();
            broker.report([id]).await;
        });
    }

    /// Whether the leader of `term` may serve. Only a coordinator has anything to wait for, and
    /// not on a lone broker, whose catalog is always the newest.
    pub(super) fn is_prepared(&self, id: GroupId, term: u64) -> bool {
        let coordinators = self.coordinators.borrow();
        coordinators
            .get(&id)
            .is_none_or(|it| it.prepared_term == term)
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

    fn coordinator(&self, store: Store, now: Now) -> Coordinator {
        let memory_bytes = self.options().shard_memory_bytes * self.shard_count();
        let share_bytes = memory_bytes / MEMORY_DIVISOR / COORDINATOR_COUNT as usize;
        let (settings, bytes_max) = (
            self.options().groups.clone(),
            share_bytes.max(STATE_BYTES_MIN),
        );
        Coordinator::new(
            store,
            settings,
            bytes_max,
            fastrand::u64(..),
            now,
            self.catalog(),
        )
    }
}

impl Seat {
    /// [`Self::keep_time`] must then be run.
    pub fn new(replica: Rc<Replica<Store>>) -> Rc<Self> {
        Rc::new(Self {
            replica,
            live: RefCell::default(),
            // At once, so that the sessions of members that never return begin to run.
            wake_at: Cell::new(Some(Duration::ZERO)),
            wake_is_sooner: Condition::default(),
        })
    }

    /// Has the seat notice at once that it has gained or lost the lead, or its log.
    pub fn rouse(&self) {
        self.wake_at.set(Some(Duration::ZERO));
        self.wake_is_sooner.notify();
    }

    /// Serves a request that the coordinator answers at once.
    pub async fn ask<T>(
        &self,
        broker: &impl Surroundings,
        request: impl FnOnce(&mut Coordinator) -> T,
    ) -> Result<T, ErrorCode> {
        let reply = self.run(broker, |live| request(&mut live.coordinator))?;
        self.once_durable(reply, self.replica.ticket()).await
    }

    /// Serves a request whose reply may have to wait for other members.
    pub async fn park(
        &self,
        broker: &impl Surroundings,
        request: impl FnOnce(&mut Coordinator, groups::Ticket),
    ) -> Result<Deferred, ErrorCode> {
        let (sender, receiver) = oneshot::channel();
        self.run(broker, |live| {
            let ticket = groups::Ticket(live.parked.insert(sender));
            request(&mut live.coordinator, ticket);
        })?;
        let (reply, decided) = receiver.await.or(Err(UNAVAILABLE))?;
        self.once_durable(reply, decided).await
    }

    async fn once_durable<T>(&self, reply: T, decided: Ticket) -> Result<T, ErrorCode> {
        let committed = self.replica.committed(decided).await;
        committed.map(|()| reply).or(Err(UNAVAILABLE))
    }

    /// Runs an event on the live coordinator, and sets its effects going. Any failure drops the
    /// live state, which the log may no longer match, and with it the parked requests.
    fn run<T>(
        &self,
        broker: &impl Surroundings,
        event: impl FnOnce(&mut Live) -> T,
    ) -> Result<T, ErrorCode> {
        let mut slot = self.live.borrow_mut();
        let outcome = self.run_in(&mut slot, broker, event);
        if outcome.is_none() {
            *slot = None;
        }
        let wake_at = slot.as_ref().and_then(|live| live.coordinator.wake_at());
        let before = self.wake_at.replace(wake_at);
        if wake_at.is_some_and(|at| before.is_none_or(|before| at < before)) {
            self.wake_is_sooner.notify();
        }
        outcome.ok_or(UNAVAILABLE)
    }

    fn run_in<T>(
        &self,
        slot: &mut Option<Live>,
        broker: &impl Surroundings,
        event: impl FnOnce(&mut Live) -> T,
    ) -> Option<T> {
        let term = self.replica.check_leading().ok()?;
        broker
            .may_serve(self.replica.log.group, term)
            .then_some(())?;
        let now = Now {
            monotonic: broker.clock().now(),
            unix_ms: broker.clock().unix_ms(),
        };
        slot.take_if(|live| live.term != term);
        let live = slot.get_or_insert_with(|| Live {
            term,
            coordinator: broker.coordinator(self.replica.machine.borrow().clone(), now),
            warned_of_memory: false,
            parked: Slab::new(),
        });
        live.coordinator.advance(now, broker.catalog());
        let outcome = event(live);

        let effects = live.coordinator.take_effects();
        if !effects.records.is_empty() {
            self.replica
                .propose(Payload::Command(effects.records.into()))
                .ok()?;
        }
        for (ticket, reply) in effects.replies {
            // The client may have hung up.
            let _ = live
                .parked
                .remove(ticket.0)
                .send((reply, self.replica.ticket()));
        }
        live.report(effects.evictions);
        Some(outcome)
    }

    /// Wakes the coordinator for its deadlines. One without groups has none, and costs no timer.
    pub async fn keep_time(self: Rc<Self>, broker: impl Surroundings) {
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
                let _ = self.run(&broker, |_| ());
                if self.replica.log.check_open().is_err() {
                    return;
                }
            }
        }
    }
}

impl Live {
    fn report(&mut self, evictions: Vec<Eviction>) {
        for Eviction {
            group,
            member_id,
            cause,
        } in evictions
        {
            tracing::info!("dropped member {member_id:?} from group {group:?}: {cause}");
        }
        let fullness = self.coordinator.fullness();
        if fullness >= 90 && !std::mem::replace(&mut self.warned_of_memory, true) {
            tracing::warn!(
                "a group coordinator has nearly used up its memory, and will then refuse new \
                 members and offsets: delete unused groups, or raise --memory"
            );
        }
        self.warned_of_memory &= fullness >= 80;
    }
}
