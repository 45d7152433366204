//! Seats a group coordinator on its Raft log.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use slab::Slab;

use super::Broker;
use super::seat::{Appoints, Incumbent, Seat, UNAVAILABLE, log_of};
use crate::cluster::{COORDINATORS, Catalog};
use crate::error::ErrorCode;
use crate::groups::{
    self, Authority, Commit, Coordinator, Deferred, Eviction, Now, Store, Transaction,
};
use crate::replication::Ticket;
use crate::storage::GroupId;
use crate::transactions::{Enrolment, Verdict};

/// All coordinators together may hold this fraction of the memory budget, twice over.
const MEMORY_DIVISOR: usize = 16;

pub type GroupSeat = Seat<Coordinator>;

#[derive(Default)]
pub struct Aside {
    warned_of_memory: bool,
    /// By ticket: where a reply goes, with what must be committed before it may be shown.
    parked: Slab<oneshot::Sender<(Deferred, Ticket)>>,
    /// For each transactional commit that awaits its enrolment: the producer id, and the highest
    /// serial of those that it has ended meanwhile.
    enrolling: Vec<Rc<(i64, Cell<u64>)>>,
}

pub(super) fn coordinator_of(group: &str) -> GroupId {
    log_of(group, COORDINATORS)
}

impl Appoints<Coordinator> for Rc<Broker> {
    fn take_over(&self, store: Store, now: Now) -> Coordinator {
        let settings = self.options().groups.clone();
        let bytes_max = self.seat_bytes_max(COORDINATORS, MEMORY_DIVISOR);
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

impl Incumbent for Coordinator {
    type Store = Store;
    type Aside = Aside;

    fn advance(&mut self, now: Now, catalog: Arc<Catalog>) {
        Coordinator::advance(self, now, catalog);
    }

    fn wake_at(&self) -> Option<Duration> {
        Coordinator::wake_at(self)
    }

    fn act(
        &mut self,
        aside: &mut Aside,
        propose: impl FnOnce(Vec<u8>) -> Option<Ticket>,
    ) -> Option<()> {
        let effects = self.take_effects();
        let decided = propose(effects.records)?;
        for (ticket, reply) in effects.replies {
            // The client may have hung up.
            let _ = aside.parked.remove(ticket.0).send((reply, decided));
        }
        aside.report(effects.evictions, self.fullness());
        Some(())
    }
}

impl GroupSeat {
    /// Serves a request whose reply may have to wait for other members.
    pub async fn park(
        &self,
        broker: &impl Appoints<Coordinator>,
        request: impl FnOnce(&mut Coordinator, groups::Ticket),
    ) -> Result<Deferred, ErrorCode> {
        let (sender, receiver) = oneshot::channel();
        self.run(broker, |coordinator, aside| {
            request(coordinator, groups::Ticket(aside.parked.insert(sender)));
        })?;
        let (reply, decided) = receiver.await.or(Err(UNAVAILABLE))?;
        self.once_durable(reply, decided).await
    }

    /// Stages offsets in the transaction that `enrolled` names, unless its verdict comes first:
    /// nothing would ever end them then.
    pub async fn stage(
        &self,
        broker: &impl Appoints<Coordinator>,
        (producer_id, enrolment): (i64, Enrolment),
        enrolled: impl Future<Output = Result<(u64, Authority), ErrorCode>>,
        group: &str,
        commit: Commit,
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        let ended = Rc::new((producer_id, Cell::new(0)));
        self.run(broker, |_, aside| {
            aside.enrolling.retain(|it| Rc::strong_count(it) > 1);
            aside.enrolling.push(ended.clone());
        })?;
        let (serial, authority) = enrolled.await?;
        let transaction = Transaction {
            producer_id,
            serial,
        };
        self.ask(broker, |coordinator| {
            let has_kept_the_lead = Rc::strong_count(&ended) > 1;
            // Where transactions share an epoch, a slow answer may be about the next one.
            let first_overtaking = match enrolment {
                Enrolment::Add => serial,
                Enrolment::Verify => 1,
            };
            if !has_kept_the_lead || ended.1.get() >= first_overtaking {
                return Err(ErrorCode::CoordinatorLoadInProgress);
            }
            coordinator.stage(group, commit, transaction, authority)
        })
        .await?
    }

    /// Commits or discards what a transaction has staged, durably.
    pub async fn conclude(
        &self,
        broker: &impl Appoints<Coordinator>,
        verdict: Verdict,
        authority: Authority,
    ) -> Result<(), ErrorCode> {
        let transaction = Transaction {
            producer_id: verdict.producer.id,
            serial: verdict.serial,
        };
        self.run(broker, |coordinator, aside| {
            for (producer_id, ended) in aside.enrolling.iter().map(Rc::as_ref) {
                if *producer_id == transaction.producer_id {
                    ended.set(ended.get().max(transaction.serial));
                }
            }
            coordinator.conclude(transaction, verdict.is_commit, authority);
        })?;
        self.once_durable((), self.replica.ticket()).await
    }
}

impl Aside {
    fn report(&mut self, evictions: Vec<Eviction>, fullness: usize) {
        for Eviction {
            group,
            member_id,
            cause,
        } in evictions
        {
            tracing::info!(
                group = &*group,
                "dropped member {member_id:?} from group {group:?}: {cause}"
            );
        }
        if fullness >= 90 && !std::mem::replace(&mut self.warned_of_memory, true) {
            tracing::warn!(
                "a group coordinator has nearly used up its memory, and will then refuse new \
                 members and offsets: delete unused groups, or raise --memory"
            );
        }
        self.warned_of_memory &= fullness >= 80;
    }
}
