//! Changing the catalog: commands go to the metadata group's leader, which is the controller.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::talk::{Reply, Request};
use crate::access::{Caller, Operation, Resource};
use crate::broker::Broker;
use crate::cluster::{Catalog, Change, Command, Outcome, Registration};
use crate::error::{ErrorCode, Refusal};
use crate::replication::Machine;
use crate::storage::{Entry, Payload};

/// A restart forfeits what is left of a block.
const PRODUCER_ID_BLOCK: i64 = 1000;
/// Long enough for an election.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// How long a change that has been sent may take to come back.
const OUTCOME_PATIENCE: Duration = Duration::from_secs(30);

type Outcomes = Vec<Result<Outcome, Refusal>>;

/// Each entry is an `Option<Command>`. `None` changes nothing, and proves that its leader led.
#[derive(Default)]
pub(super) struct CatalogMachine {
    pub catalog: Arc<Catalog>,
    /// Collected while a proposer is waiting for them.
    outcomes: Option<Outcomes>,
}

impl Machine for CatalogMachine {
    fn apply(&mut self, entry: &Entry) {
        if let Payload::Command(command) = &entry.payload
            && let Some(command) = postcard::from_bytes(command).expect("a command of ours")
        {
            let outcome = Arc::make_mut(&mut self.catalog).apply(command);
            if let Some(outcomes) = &mut self.outcomes {
                outcomes.push(outcome);
            }
        }
    }

    fn snapshot(&self) -> Vec<u8> {
        self.catalog.encode()
    }

    fn restore(&mut self, snapshot: &[u8]) {
        self.catalog = Arc::new(Catalog::decode(snapshot).expect("a snapshot of ours"));
    }
}

/// The catalog in the metadata's log, at rest.
pub fn stored_catalog(log: &crate::storage::Log) -> Catalog {
    Arc::unwrap_or_clone(crate::replication::replay::<CatalogMachine>(log).catalog)
}

impl Broker {
    /// On return the changes are durable, and every shard of this broker has acted on them.
    pub(in crate::broker) async fn change_metadata(
        self: &Rc<Self>,
        commands: Vec<Command>,
    ) -> Outcomes {
        let count = commands.len();
        let outcomes = self.in_control(async |broker| broker.submit(commands).await);
        outcomes
            .await
            .unwrap_or_else(|refusal| vec![Err(refusal); count])
    }

    pub(in crate::broker) async fn change(
        self: &Rc<Self>,
        command: Command,
    ) -> Result<Outcome, Refusal> {
        self.change_metadata(vec![command]).await.remove(0)
    }

    /// On return this broker's catalog holds every change that was made before the call.
    pub async fn catch_up(self: &Rc<Self>) -> Result<(), Refusal> {
        self.in_control(async |broker| broker.submit(Vec::new()).await.map(drop))
            .await
    }

    /// An id for a producer without transactions. Whoever may write some topic can have one.
    pub async fn idempotent_producer_id(self: &Rc<Self>, caller: &Caller) -> Result<i64, Refusal> {
        if !self.catalog().acls().allows_some_write(caller) {
            self.authorize(caller, Operation::IdempotentWrite, Resource::Cluster)?;
        }
        let cause = "the cluster has no controller to give out producer ids";
        let id = self.new_producer_id().await;
        id.or(Err(Refusal::new(
            ErrorCode::CoordinatorLoadInProgress,
            cause,
        )))
    }

    /// An id that no producer has ever been given.
    pub(in crate::broker) async fn new_producer_id(self: &Rc<Self>) -> Result<i64, Refusal> {
        let next = async |broker: Rc<Self>| loop {
            if let Some(id) = broker.control().producer_ids.borrow_mut().next() {
                return Ok(id);
            }
            let count = PRODUCER_ID_BLOCK;
            if let Outcome::ProducerIds(ids) =
                broker.change(Command::ReserveProducerIds { count }).await?
            {
                broker.control().producer_ids.replace(ids);
            }
        };
        self.in_control(next).await
    }

    async fn submit(&self, commands: Vec<Command>) -> Result<Outcomes, Refusal> {
        let (control, clock) = (self.control(), self.clock());
        let deadline = clock.now() + CONTROLLER_PATIENCE;
        let (index, outcomes) = loop {
            let decided = match control.replica().leader() {
                Some(leader) if leader != self.options.node_id => {
                    self.forward(leader, &commands).await
                }
                _ => self.decide(&commands).await,
            };
            match decided {
                Err(refusal)
                    if refusal.code == ErrorCode::NotController && clock.now() < deadline =>
                {
                    clock.sleep(RETRY_INTERVAL).await;
                }
                decided => break decided?,
            }
        };
        let published = control
            .changed
            .until(|| control.published_index.get() >= index);
        clock
            .timeout(OUTCOME_PATIENCE, published)
            .await
            .ok_or_else(outcome_unknown)?;
        Ok(outcomes)
    }

    async fn forward(&self, leader: i32, commands: &[Command]) -> Result<(u64, Outcomes), Refusal> {
        match self
            .call(
                leader,
                &Request::Change(commands.to_vec()),
                OUTCOME_PATIENCE,
            )
            .await
        {
            Ok(Reply::Changed { index, outcomes }) => Ok((index, outcomes)),
            other => Err(Reply::refusal(other)),
        }
    }

    /// Commits the commands if this broker is the controller, and gives the last one's index.
    pub(super) async fn decide(&self, commands: &[Command]) -> Result<(u64, Outcomes), Refusal> {
        let _proposing = self.control().proposing.acquire(1).await;
        let replica = self.control().replica.get().ok_or_else(no_controller)?;
        replica.log.check_open()?;
        replica.leading_term().ok_or_else(no_controller)?;
        for command in commands {
            if let Command::Roster(Change::Register(registration)) = command {
                self.check_namesake(registration)?;
            }
        }
        let proof = (commands.is_empty() && !replica.is_sole_voter()).then_some(None);
        for entry in commands.iter().map(Some).chain(proof) {
            let entry = postcard::to_stdvec(&entry).expect("writing to memory");
            // Only the first can fail, as nothing else runs in between.
            replica
                .propose(Payload::Command(entry.into()))
                .or(Err(no_controller()))?;
        }
        replica.machine.borrow_mut().outcomes = Some(Vec::new());
        let ticket = replica.ticket();
        let committed = replica.committed(ticket).await;
        let mut outcomes = replica
            .machine
            .borrow_mut()
            .outcomes
            .take()
            .expect("set above");
        // A later leader's entries may have been applied too.
        outcomes.truncate(commands.len());
        committed.map(|()| (ticket.index(), outcomes))
    }

    /// Another disk may take over a broker's id only while that broker is down.
    fn check_namesake(&self, applicant: &Registration) -> Result<(), Refusal> {
        let (control, node) = (self.control(), applicant.node_id);
        let live_disk = match node == self.options.node_id {
            true => Some(control.registration.disk_id),
            false => control
                .peers
                .as_ref()
                .and_then(|it| Some(it.live(node)?.disk_id)),
        };
        let catalog = control.replica().machine.borrow().catalog.clone();
        let listed = catalog.roster().members().get(&node);
        let listed_disk = listed.map(|it| it.registration.disk_id);
        if live_disk.is_some() && live_disk == listed_disk && live_disk != Some(applicant.disk_id) {
            return Err(id_taken(node));
        }
        Ok(())
    }
}

pub(super) fn id_taken(node: i32) -> Refusal {
    let cause =
        format!("a live broker has the id {node} already: give each broker its own --node-id");
    Refusal::new(ErrorCode::DuplicateBrokerRegistration, cause)
}

/// Nothing was changed.
pub(super) fn no_controller() -> Refusal {
    let cause = "the cluster has no controller: a majority of its brokers must be up";
    Refusal::new(ErrorCode::NotController, cause)
}

pub(super) fn outcome_unknown() -> Refusal {
    let cause = "the controller did not answer, so the change may or may not have been made";
    Refusal::new(ErrorCode::RequestTimedOut, cause)
}
