//! A lone broker's partitions with their clients, through one process after another.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join, join_all};

use crate::error::Refusal;
use crate::partition::Partition;
use crate::record::Offset;
use crate::simulation::clients::{self, Producer};
use crate::simulation::{Ledger, Node, Shards, World};
use crate::storage::{GroupId, StorageError};

const PARTITIONS: usize = 3;

pub struct Lone {
    pub node: Rc<Node>,
    pub shard_count: Cell<usize>,
    /// Stands for the catalog, which is durable before logs are created or deleted.
    catalog: RefCell<Vec<Clients>>,
    next_group: Cell<u64>,
}

#[derive(Clone)]
pub struct Clients {
    pub ledger: Rc<Ledger>,
    pub producers: [Rc<Producer>; 3],
}

/// A partition in one process. An error says why it is offline.
pub struct Served {
    pub clients: Clients,
    pub partition: Result<Partition, Refusal>,
}

impl Lone {
    pub fn new(world: &Rc<World>) -> Rc<Self> {
        let lone = Rc::new(Self {
            node: Node::new(world),
            shard_count: Cell::new(world.size(1..=2)),
            catalog: RefCell::default(),
            next_group: Cell::new(1024),
        });
        (0..PARTITIONS).for_each(|_| _ = lone.add_partition());
        lone
    }

    /// Runs `work` in the current process, and then cuts the power.
    pub async fn life<T: 'static>(
        self: &Rc<Self>,
        work: impl AsyncFnOnce(Rc<Self>) -> T + 'static,
    ) -> T {
        let (lone, node) = (self.clone(), self.node.clone());
        let outcome = self.node.process().run(async move {
            let outcome = work(lone).await;
            node.cut_power();
            outcome
        });
        outcome.await.expect("the broker stopped")
    }

    /// Boots, finishes interrupted deletions, and opens every partition.
    pub async fn start(&self) -> Result<(Shards, Vec<Served>), StorageError> {
        let shards = self.node.boot(self.shard_count.get()).await?;
        let catalog = self.catalog.borrow().clone();
        let mut groups = shards.0[0].store.groups_with_files()?;
        groups.extend(shards.0.iter().flat_map(|host| host.store.groups()));
        groups.retain(|group| catalog.iter().all(|it| it.ledger.group != *group));
        for group in groups {
            shards.host(group).store.delete_log(group);
        }
        // They stay in `served` even if they go offline, since checkpoints ask for their state.
        let served = join_all(catalog.into_iter().map(|it| Served::open(&shards, it))).await;
        Ok((shards, served))
    }

    /// Keeps a partition busy for some rounds of each client, or until it goes offline.
    pub async fn exercise(
        &self,
        shards: &Shards,
        served: &Served,
        rounds: usize,
    ) -> Result<(), Refusal> {
        let (world, ledger) = (&self.node.world, &served.clients.ledger);
        let (partition, store) = (served.ready().await?, &shards.host(ledger.group).store);
        let produce = served.clients.producers.iter().map(async |producer| {
            for _ in 0..rounds {
                world.pause(Duration::from_millis(8)).await;
                if let Some(_promise) = store.reserve_space(8 << 10) {
                    producer.produce(partition).await?;
                }
            }
            Ok(())
        });
        let consume = async {
            for _ in 0..rounds {
                world.pause(Duration::from_millis(8)).await;
                clients::consume(ledger, partition).await?;
            }
            Ok(())
        };
        let tidy = async {
            for _ in 0..rounds / 4 {
                world.pause(Duration::from_millis(30)).await;
                match world.one_in(4) {
                    true => clients::delete_records(ledger, partition).await?,
                    false => clients::expire(ledger, partition, store).await?,
                }
            }
            Ok(())
        };
        let (produced, (consumed, tidied)) = join(join_all(produce), join(consume, tidy)).await;
        produced.into_iter().chain([consumed, tidied]).collect()
    }

    /// Deletes a partition, whatever it is doing, and opens a new one.
    pub async fn replace(&self, shards: &Shards, served: &Served) -> Served {
        let ledger = &served.clients.ledger;
        let is_other = |it: &Clients| it.ledger.group != ledger.group;
        self.catalog.borrow_mut().retain(is_other);
        ledger.release_below(Offset(i64::MAX));
        shards.host(ledger.group).store.delete_log(ledger.group);
        served.partition.iter().for_each(Partition::dismiss_waiters);
        Served::open(shards, self.add_partition()).await
    }

    fn add_partition(&self) -> Clients {
        let group = GroupId(self.next_group.replace(self.next_group.get() + 1));
        let ledger = Ledger::new(&self.node.world, group, Some(&self.node.disk));
        let producers = Producer::several(&ledger);
        let clients = Clients { ledger, producers };
        self.catalog.borrow_mut().push(clients.clone());
        clients
    }
}

impl Served {
    async fn open(shards: &Shards, clients: Clients) -> Self {
        let group = clients.ledger.group;
        let partition = Partition::open(shards.host(group), shards.log(group).await);
        Self {
            clients,
            partition: partition.map_err(Refusal::from),
        }
    }

    pub async fn ready(&self) -> Result<&Partition, Refusal> {
        let partition = self.partition.as_ref().map_err(Refusal::clone)?;
        partition.replica.until_leading().await?;
        Ok(partition)
    }

    pub async fn audit(&self) -> Result<(), Refusal> {
        self.clients.ledger.audit(self.ready().await?).await
    }
}
