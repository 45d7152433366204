//! The metadata group, and carrying its decisions to every shard.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use futures::channel::oneshot;

use super::Broker;
use crate::cluster::{Catalog, Command, FIRST_PARTITION_GROUP, Outcome};
use crate::error::Refusal;
use crate::replication::{Machine, Priority, Replica};
use crate::runtime::Budget;
use crate::storage::{Entry, GroupId, Payload};

const METADATA_GROUP: GroupId = GroupId(0);
/// A restart forfeits what is left of a block.
const PRODUCER_ID_BLOCK: i64 = 1000;

type Outcomes = Vec<Result<Outcome, Refusal>>;

pub(super) struct Metadata {
    replica: Rc<Replica<CatalogMachine>>,
    /// One change at a time, so that shards hear of them in order.
    changing: Rc<Budget>,
    producer_ids: RefCell<Range<i64>>,
}

#[derive(Default)]
struct CatalogMachine {
    catalog: Catalog,
    /// Collected while a change is waiting for them.
    outcomes: Option<Outcomes>,
}

impl Machine for CatalogMachine {
    fn apply(&mut self, entry: &Entry) {
        if let Payload::Command(command) = &entry.payload {
            let outcome = self
                .catalog
                .apply(postcard::from_bytes(command).expect("a command of ours"));
            if let Some(outcomes) = &mut self.outcomes {
                outcomes.push(outcome);
            }
        }
    }

    fn snapshot(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.catalog).expect("writing to memory")
    }

    fn restore(&mut self, snapshot: &[u8]) {
        self.catalog = postcard::from_bytes(snapshot).expect("a snapshot of ours");
    }
}

impl Broker {
    /// Loads the catalog and opens every shard's partitions. Call it once, on the first shard.
    /// `cluster_id` is used if the cluster is new.
    pub async fn start(self: &Rc<Self>, cluster_id: String) -> Result<(), Refusal> {
        let log = self.log_of(METADATA_GROUP).await;
        let replica = Replica::open(
            &self.host,
            log,
            Priority::Essential,
            CatalogMachine::default(),
        )?;
        replica.until_leading().await?;
        let catalog = Arc::new(replica.machine.borrow().catalog.clone());
        self.metadata.get_or_init(|| Metadata {
            replica,
            changing: Budget::new(1),
            producer_ids: RefCell::default(),
        });

        let founded = catalog.cluster_id().is_some();
        let loaded = self.on_every_shard(async move |broker| broker.load(catalog).await);
        loaded.await.into_iter().collect::<Result<(), _>>()?;
        if !founded {
            self.change_metadata(vec![Command::Found { cluster_id }])
                .await
                .remove(0)?;
        }
        Ok(())
    }

    async fn load(self: &Rc<Self>, catalog: Arc<Catalog>) -> Result<(), Refusal> {
        // Finish the deletions that a crash interrupted.
        let mut strays: BTreeSet<_> = [self.store().groups(), self.store().groups_with_files()?]
            .concat()
            .into_iter()
            .collect();
        catalog
            .topics()
            .flat_map(|topic| &topic.partitions)
            .for_each(|group| _ = strays.remove(group));
        self.delete_partitions(strays.range(FIRST_PARTITION_GROUP..).copied());

        self.open_partitions(&catalog.topics().cloned().collect::<Vec<_>>())
            .await;
        self.catalog.replace(catalog);
        self.open_coordinators().await;
        self.spawn(self.clone().keep_house());
        Ok(())
    }

    /// On return the changes are durable, their partitions can serve, and every shard knows.
    pub async fn change_metadata(self: &Rc<Self>, commands: Vec<Command>) -> Outcomes {
        let change = move |broker: Rc<Self>| {
            // A task of its own, so that a client's hanging up cannot leave a change half done.
            let (reply, outcomes) = oneshot::channel();
            broker
                .clone()
                .spawn(async move { drop(reply.send(broker.change_here(commands).await)) });
            outcomes
        };
        self.on_shard(self.shard_of(METADATA_GROUP), change)
            .await
            .expect("a shard dropped a task")
    }

    /// An id that no producer has ever been given.
    pub async fn new_producer_id(self: &Rc<Self>) -> Result<i64, Refusal> {
        let next = async |broker: Rc<Self>| loop {
            if let Some(id) = broker.metadata().producer_ids.borrow_mut().next() {
                return Ok(id);
            }
            let reserve = Command::ReserveProducerIds {
                count: PRODUCER_ID_BLOCK,
            };
            if let Outcome::ProducerIds(ids) =
                broker.change_metadata(vec![reserve]).await.remove(0)?
            {
                broker.metadata().producer_ids.replace(ids);
            }
        };
        self.on_shard(self.shard_of(METADATA_GROUP), next).await
    }

    fn metadata(&self) -> &Metadata {
        self.metadata.get().expect("the metadata group's shard")
    }

    async fn change_here(self: &Rc<Self>, commands: Vec<Command>) -> Outcomes {
        let _changing = self.metadata().changing.acquire(1).await;
        let outcomes = self.commit_commands(&commands).await;
        let outcomes = outcomes
            .unwrap_or_else(|refusal| commands.iter().map(|_| Err(refusal.clone())).collect());

        let (mut changed, mut deleted) = (Vec::new(), Vec::new());
        for outcome in outcomes.iter().flatten() {
            match outcome {
                Outcome::Topic(topic) => changed.push(topic.clone()),
                Outcome::Deleted(topic) => deleted.extend_from_slice(&topic.partitions),
                _ => {}
            }
        }
        // Partitions are ready before any client can learn of them.
        self.on_every_shard(async move |broker| broker.open_partitions(&changed).await)
            .await;
        let catalog = Arc::new(self.metadata().replica.machine.borrow().catalog.clone());
        self.on_every_shard(async move |broker| {
            broker.catalog.replace(catalog);
            broker.delete_partitions(deleted.into_iter());
        })
        .await;
        outcomes
    }

    async fn commit_commands(&self, commands: &[Command]) -> Result<Outcomes, Refusal> {
        let replica = &self.metadata().replica;
        replica.machine.borrow_mut().outcomes = Some(Vec::new());
        for command in commands {
            replica.propose(Payload::Command(
                postcard::to_stdvec(command)
                    .expect("writing to memory")
                    .into(),
            ))?;
        }
        replica.committed(replica.ticket()).await?;
        Ok(replica
            .machine
            .borrow_mut()
            .outcomes
            .take()
            .expect("set above"))
    }
}
