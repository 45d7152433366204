//! Seats a transaction coordinator on its Raft log, and carries its verdicts to the other logs.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use rustc_hash::FxHashMap;

use super::seat::{Appoints, Incumbent, Seat, UNAVAILABLE};
use crate::cluster::Catalog;
use crate::error::ErrorCode;
use crate::groups::{Authority, Now};
use crate::record::Marker;
use crate::replication::Ticket;
use crate::storage::GroupId;
use crate::transactions::{
    Coordinator, Delivery, Enrolment, Halt, Producer, Store, TransactionalId, Verdict,
};

/// How long a request waits for the last transaction's markers before its client must ask again.
const MARKER_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_DELAY_MIN: Duration = Duration::from_millis(5);
const RETRY_DELAY_MAX: Duration = Duration::from_millis(250);

pub type TransactionSeat = Seat<Coordinator>;

/// What a transaction coordinator needs of the rest of the cluster.
pub trait Reach: Appoints<Coordinator> + Clone + 'static {
    fn spawn(&self, task: impl Future<Output = ()> + 'static);
    async fn fresh_producer_id(&self) -> Option<i64>;
    /// Tries once to make a verdict durable in `logs`, and yields those that must be tried again.
    async fn deliver(
        &self,
        verdict: Verdict,
        authority: Authority,
        logs: Vec<GroupId>,
    ) -> Vec<GroupId>;
}

#[derive(Default)]
pub struct Aside {
    /// Each with what must be committed before it may leave.
    deliveries: VecDeque<(Delivery, Ticket)>,
    /// The requests that wait for an id's markers.
    waiters: FxHashMap<TransactionalId, Vec<oneshot::Sender<()>>>,
}

/// A verdict as partitions take it.
pub fn marker_for(verdict: Verdict, authority: Authority) -> Marker {
    Marker {
        producer_id: verdict.producer.id,
        epoch: verdict.producer.epoch,
        is_commit: verdict.is_commit,
        coordinator_epoch: authority.epoch(),
        bumps_epoch: verdict.bumps_epoch,
        serial: verdict.serial,
    }
}

impl Incumbent for Coordinator {
    type Store = Store;
    type Aside = Aside;

    fn advance(&mut self, now: Now, _: Arc<Catalog>) {
        Coordinator::advance(self, now);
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
        let deliveries = effects.deliveries.into_iter();
        aside.deliveries.extend(deliveries.map(|it| (it, decided)));
        for id in effects.settled {
            aside.waiters.remove(&id);
        }
        for id in effects.timed_out {
            tracing::info!("aborted the transaction of {id:?}, which outlasted its timeout");
        }
        Some(())
    }
}

impl TransactionSeat {
    /// Serves a producer's request, repeating it once what it halted for has come.
    pub async fn serve<T>(
        &self,
        broker: &impl Reach,
        id: &TransactionalId,
        request: impl Fn(&mut Coordinator) -> Result<T, Halt>,
    ) -> Result<T, ErrorCode> {
        let (clock, mut producer_id) = (broker.clock(), None);
        let deadline = clock.now() + MARKER_PATIENCE;
        let reply = loop {
            let (outcome, settled) = self.run(broker, |coordinator, aside| {
                if let Some(producer_id) = producer_id.take() {
                    coordinator.supply(producer_id);
                }
                let outcome = request(coordinator);
                let waits = matches!(outcome, Err(Halt::AwaitsMarkers));
                (outcome, waits.then(|| aside.wait_for(id)))
            })?;
            match (outcome, settled) {
                (Ok(reply), _) => break Ok(reply),
                (Err(Halt::Refused(code)), _) => break Err(code),
                (_, Some(settled)) => {
                    let patience = deadline.saturating_sub(clock.now());
                    if clock.timeout(patience, settled).await.is_none() {
                        break Err(ErrorCode::ConcurrentTransactions);
                    }
                }
                (_, None) => {
                    producer_id = Some(broker.fresh_producer_id().await.ok_or(UNAVAILABLE)?)
                }
            }
        };
        self.once_durable(reply, self.replica.ticket()).await?
    }

    /// Yields the serial of the transaction that `logs` are part of, and who vouches for that.
    pub async fn enrol(
        &self,
        broker: &impl Reach,
        id: &TransactionalId,
        producer: Producer,
        logs: &[GroupId],
        enrolment: Enrolment,
    ) -> Result<(u64, Authority), ErrorCode> {
        let enrol =
            |it: &mut Coordinator| Ok((it.enrol(id, producer, logs, enrolment)?, self.authority()));
        self.serve(broker, id, enrol).await
    }

    /// Sends each verdict on its way, for as long as the log is open.
    pub async fn dispatch(self: Rc<Self>, broker: impl Reach) {
        while let Some((delivery, decided)) = self.watch(|it| it.deliveries.pop_front()).await {
            broker.spawn(self.clone().carry(broker.clone(), delivery, decided));
        }
    }

    /// Gives up only with the lead, and the next leader then starts again.
    async fn carry(self: Rc<Self>, broker: impl Reach, delivery: Delivery, decided: Ticket) {
        if self.replica.committed(decided).await.is_err() {
            return;
        }
        let (mut logs, mut delay) = (delivery.logs, RETRY_DELAY_MIN);
        while self.replica.check_leading() == Ok(decided.term()) {
            logs = broker
                .deliver(delivery.verdict, self.authority(), logs)
                .await;
            if logs.is_empty() {
                let _ = self.run(&broker, |it, _| {
                    it.delivered(&delivery.id, delivery.verdict)
                });
                return;
            }
            broker.clock().sleep(delay).await;
            delay = RETRY_DELAY_MAX.min(delay * 2);
        }
    }

    fn authority(&self) -> Authority {
        Authority {
            log: self.replica.log.group.0,
            term: self.replica.ticket().term(),
        }
    }
}

impl Aside {
    /// Ends when its sender is dropped: the id has settled, or the lead is lost.
    fn wait_for(&mut self, id: &TransactionalId) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let waiters = self.waiters.entry(id.clone()).or_default();
        waiters.retain(|it| !it.is_canceled());
        waiters.push(sender);
        receiver
    }
}
