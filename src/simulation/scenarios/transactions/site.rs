//! The real coordinators and partitions on each simulated broker, and the calls between them.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::join_all;

use super::{GROUP_LOG, NODES, Scene, TRANSACTION_LOG};
use crate::broker::coordinator::GroupSeat;
use crate::broker::seat::{AnySeat, Appoints, Incumbent, Seat, Surroundings};
use crate::broker::transaction_seat::{Reach, TransactionSeat, marker_for};
use crate::cluster::Catalog;
use crate::error::{ErrorCode, Refusal};
use crate::groups::{self, Authority, Commit, Now};
use crate::partition::Partition;
use crate::replication::{Priority, Replica, ReplicaId};
use crate::runtime::Clock;
use crate::simulation::cluster::{Broker, Plan};
use crate::storage::GroupId;
use crate::transactions::{self, Enrolment, Producer, TransactionalId, Verdict};

/// One process of a node.
pub struct Site {
    pub broker: Rc<Broker>,
    pub transactions: Rc<TransactionSeat>,
    pub groups: Rc<GroupSeat>,
    scene: Rc<Scene>,
}

/// Who writes, and how its writes come to be part of its transaction.
#[derive(Clone)]
pub struct Writer {
    pub id: TransactionalId,
    pub producer: Producer,
    pub enrolment: Enrolment,
}

impl Site {
    /// Call it in the broker's process.
    pub(super) async fn open(scene: Rc<Scene>, broker: Rc<Broker>) -> Rc<Self> {
        let site = Rc::new(Self {
            transactions: open_seat(&broker, TRANSACTION_LOG).await,
            groups: open_seat(&broker, GROUP_LOG).await,
            broker,
            scene,
        });
        site.spawn(site.transactions.clone().keep_time(site.clone()));
        site.spawn(site.transactions.clone().dispatch(site.clone()));
        site.spawn(site.groups.clone().keep_time(site.clone()));
        site
    }

    /// It may have been deposed without knowing.
    pub fn leads(&self, log: GroupId) -> bool {
        let term = match log {
            TRANSACTION_LOG => self.transactions.replica.leading_term(),
            GROUP_LOG => self.groups.replica.leading_term(),
            _ => (self.broker.partition(log)).and_then(|it| it.replica.leading_term()),
        };
        term.is_some() && self.broker.process.is_alive()
    }

    pub fn partition(&self, log: GroupId) -> Rc<Partition> {
        self.broker.partition(log).expect("it has led the log")
    }

    pub async fn produce(
        self: &Rc<Self>,
        writer: &Writer,
        log: GroupId,
        batch: Bytes,
    ) -> Result<(), ErrorCode> {
        let (partition, Producer { id, epoch }) = (self.partition(log), writer.producer);
        let header = crate::record::Header::parse(&batch).unwrap();
        let proposal = if partition.needs_enrolment(header) {
            let ((sender, proposal), holder) = (oneshot::channel(), partition.clone());
            let resume = move |verdict: Result<(), Refusal>| {
                let _ = sender.send(verdict.and_then(|()| holder.append(batch)));
            };
            if partition.hold(id, epoch, resume) {
                let verdict = self.enrol(writer, log).await.map(|it| it.1.epoch());
                partition.release(id, epoch, verdict.map_err(|it| Refusal::new(it, "")));
            }
            proposal.await.unwrap()
        } else {
            partition.append(batch)
        };
        let outcome = partition.outcome(proposal.map_err(|it| it.code)?).await;
        outcome.map(drop).map_err(|it| it.code)
    }

    pub async fn stage(
        self: &Rc<Self>,
        writer: &Writer,
        group: &str,
        commit: Commit,
    ) -> Result<(), ErrorCode> {
        let (stager, enrolled) = (
            (writer.producer.id, writer.enrolment),
            self.enrol(writer, GROUP_LOG),
        );
        let results = self.groups.stage(self, stager, enrolled, group, commit);
        results.await?[0]
    }

    pub async fn enrol_here(
        self: &Rc<Self>,
        writer: &Writer,
        log: GroupId,
    ) -> Result<(u64, Authority), ErrorCode> {
        let (seat, logs) = (&self.transactions, [log]);
        seat.enrol(self, &writer.id, writer.producer, &logs, writer.enrolment)
            .await
    }

    async fn enrol(&self, writer: &Writer, log: GroupId) -> Result<(u64, Authority), ErrorCode> {
        let writer = writer.clone();
        let enrol = async move |site: Rc<Self>| site.enrol_here(&writer, log).await;
        self.call(TRANSACTION_LOG, enrol).await
    }

    async fn call<T: 'static>(
        &self,
        log: GroupId,
        work: impl AsyncFnOnce(Rc<Self>) -> Result<T, ErrorCode> + 'static,
    ) -> Result<T, ErrorCode> {
        let delay = self.scene.delay();
        self.scene
            .call(Some(self.broker.id), log, delay, work)
            .await
    }

    async fn conclude(
        self: Rc<Self>,
        log: GroupId,
        verdict: Verdict,
        authority: Authority,
    ) -> Result<(), ErrorCode> {
        if log == GROUP_LOG {
            return self.groups.conclude(&self, verdict, authority).await;
        }
        let (partition, marker) = (self.partition(log), marker_for(verdict, authority));
        let proposal = partition.end_transaction(marker, self.clock().unix_ms());
        let outcome = partition.outcome(proposal.map_err(|it| it.code)?).await;
        outcome.map(drop).map_err(|it| it.code)
    }
}

/// Opens a log that has a replica on every node, and rouses its seat as a broker would.
async fn open_seat<I: Incumbent>(broker: &Broker, group: GroupId) -> Rc<Seat<I>> {
    let id = ReplicaId::new(1, broker.id);
    let founding = Plan::new(&NODES).founding_for(id);
    let log = broker.shards.log_for(group, id, &founding).await;
    let host = broker.shards.host(group);
    let replica = Replica::open(host, log, Priority::Normal, I::Store::default()).unwrap();
    let seat = Seat::<I>::new(replica.clone());
    let roused = seat.clone();
    broker.process.spawn(async move {
        loop {
            let term = replica.leading_term();
            replica.until(|| replica.leading_term() != term).await;
            roused.rouse();
        }
    });
    seat
}

impl Surroundings for Rc<Site> {
    fn clock(&self) -> &Clock {
        &self.scene.world.clock
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.scene.catalog.clone()
    }

    fn may_serve(&self, _: GroupId, _: u64) -> bool {
        true
    }
}

impl Appoints<groups::Coordinator> for Rc<Site> {
    fn take_over(&self, store: groups::Store, now: Now) -> groups::Coordinator {
        let settings = groups::Settings::default();
        groups::Coordinator::new(store, settings, usize::MAX, 0, now, self.catalog())
    }
}

impl Appoints<transactions::Coordinator> for Rc<Site> {
    fn take_over(&self, store: transactions::Store, now: Now) -> transactions::Coordinator {
        let coordinator = transactions::Coordinator::new(store, usize::MAX, now);
        for status in coordinator.list() {
            let event = format!("a new coordinator found {}", status.phase.name());
            self.scene.world.reach(&event);
        }
        coordinator
    }
}

impl Reach for Rc<Site> {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.broker.process.spawn(task);
    }

    async fn fresh_producer_id(&self) -> Option<i64> {
        self.scene.world.pause(Duration::from_millis(2)).await;
        Some(self.scene.next_number() as i64)
    }

    async fn deliver(
        &self,
        verdict: Verdict,
        authority: Authority,
        logs: Vec<GroupId>,
    ) -> Vec<GroupId> {
        let tell = async |log| {
            let conclude = move |site: Rc<Site>| site.conclude(log, verdict, authority);
            self.call(log, conclude).await.err()?;
            self.scene.world.reach("a verdict had to be sent again");
            (!self.scene.gives_up_on_verdicts).then_some(log)
        };
        let failed = join_all(logs.into_iter().map(tell)).await;
        failed.into_iter().flatten().collect()
    }
}
