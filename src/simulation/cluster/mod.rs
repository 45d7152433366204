//! Several brokers' replication, joined by the simulated network.
//!
//! Only what lies outside `replication` is stood in for: the connections, the detection of dead
//! brokers, and the controller. Each of these is as late and as mistaken as a real one may be.

mod plan;
mod table;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

pub use plan::Plan;
pub use table::Table;

use super::{Kind, Label, Network, Node, Process, Shards, World};
use crate::partition::Partition;
use crate::replication::{Frame, Host, NodeId, ReplicaId, Standing};
use crate::storage::GroupId;

const POLL: Duration = Duration::from_millis(10);

pub struct Cluster {
    pub world: Rc<World>,
    pub network: Network,
    pub plans: RefCell<BTreeMap<GroupId, Plan>>,
    /// How long a broker usually takes to learn of a death or of a change of plan.
    pub news_delay: Cell<Duration>,
    /// Cut links go unnoticed, which leaves them to Raft's time-outs.
    pub is_blind: Cell<bool>,
    pub frames_sent: Cell<usize>,
    /// The node whose disk may be damaged.
    pub rotten: Cell<Option<NodeId>>,
    nodes: RefCell<BTreeMap<NodeId, Rc<Node>>>,
    brokers: RefCell<BTreeMap<NodeId, Rc<Broker>>>,
    leaders: RefCell<BTreeMap<(GroupId, u64), NodeId>>,
}

/// One process of a node.
pub struct Broker {
    pub id: NodeId,
    pub process: Process,
    pub shards: Shards,
    boot_id: u64,
    partitions: RefCell<BTreeMap<GroupId, Rc<Partition>>>,
}

impl Broker {
    pub fn partition(&self, group: GroupId) -> Option<Rc<Partition>> {
        self.partitions.borrow().get(&group).cloned()
    }
}

impl Cluster {
    /// Starts `nodes`, and founds each group on `founders`.
    pub fn start(
        world: &Rc<World>,
        nodes: &[NodeId],
        groups: impl IntoIterator<Item = GroupId>,
        founders: &[NodeId],
    ) -> Rc<Self> {
        let plans = groups.into_iter().map(|group| (group, Plan::new(founders)));
        let cluster = Rc::new(Self {
            world: world.clone(),
            network: Network::new(world),
            plans: RefCell::new(plans.collect()),
            news_delay: Cell::new(Duration::from_millis(20)),
            is_blind: Cell::new(false),
            frames_sent: Cell::new(0),
            rotten: Cell::new(None),
            nodes: RefCell::new(nodes.iter().map(|id| (*id, Node::new(world))).collect()),
            brokers: RefCell::default(),
            leaders: RefCell::default(),
        });
        nodes.iter().for_each(|id| cluster.boot(*id));
        cluster
    }

    pub fn node(&self, id: NodeId) -> Rc<Node> {
        self.nodes.borrow()[&id].clone()
    }

    pub fn broker(&self, id: NodeId) -> Option<Rc<Broker>> {
        let broker = self.brokers.borrow().get(&id).cloned();
        broker.filter(|broker| broker.process.is_alive())
    }

    /// The running replicas of `group`.
    pub fn replicas(&self, group: GroupId) -> Vec<(Rc<Broker>, Rc<Partition>)> {
        let brokers = self.brokers.borrow();
        let alive = brokers.values().filter(|broker| broker.process.is_alive());
        alive
            .filter_map(|broker| Some((broker.clone(), broker.partition(group)?)))
            .collect()
    }

    /// The leader of the latest term that has one.
    pub fn leader(&self, group: GroupId) -> Option<(Rc<Broker>, Rc<Partition>)> {
        let term = |it: &(_, Rc<Partition>)| it.1.replica.check_leading().ok();
        self.replicas(group)
            .into_iter()
            .filter(|it| term(it).is_some())
            .max_by_key(term)
    }

    /// Whether every group is as planned, with all its replicas in sync.
    pub fn is_healthy(&self) -> bool {
        self.plans.borrow().iter().all(|(group, plan)| {
            let standing = self.leader(*group).map(|it| it.1.replica.standing());
            standing.is_some_and(|it| {
                it.settled == Some(plan.wanted.revision)
                    && it.in_sync.len() == plan.wanted.voters.len()
            })
        })
    }

    pub async fn wait_for<T>(&self, attempt: impl Fn() -> Option<T>) -> T {
        loop {
            if let Some(value) = attempt() {
                return value;
            }
            self.world.clock.sleep(POLL).await;
        }
    }

    /// Cuts `id` off from every other node, both ways.
    pub fn isolate(&self, id: NodeId) {
        let nodes = self.nodes.borrow();
        let links = nodes.keys().flat_map(|other| [(id, *other), (*other, id)]);
        self.network.cuts.borrow_mut().extend(links);
    }

    /// Gives a node an empty disk, and tells nobody. Its process must be dead.
    pub fn replace_disk(&self, id: NodeId) {
        self.nodes.borrow_mut().insert(id, Node::new(&self.world));
    }

    /// The same, but the controller notices.
    pub fn wipe(&self, id: NodeId) {
        self.world.reach("a disk was wiped");
        self.replace_disk(id);
        self.plans
            .borrow_mut()
            .values_mut()
            .for_each(|plan| plan.lose(id));
    }

    /// Starts a process on a node that has none.
    pub fn boot(self: &Rc<Self>, id: NodeId) {
        let (cluster, node) = (self.clone(), self.node(id));
        node.process().spawn(async move {
            // An offline log cannot move to another shard.
            let is_rotten = cluster.rotten.get() == Some(id);
            let shard_count = if is_rotten {
                1
            } else {
                cluster.world.pick(&[1, 1, 2])
            };
            let shards = match node.boot(shard_count).await {
                Ok(shards) => shards,
                Err(error) => {
                    assert!(is_rotten, "{error}");
                    cluster.wipe(id);
                    node.kill();
                    return cluster.boot(id);
                }
            };
            let broker = Rc::new(Broker {
                id,
                process: node.process(),
                shards,
                boot_id: cluster.world.number(..),
                partitions: RefCell::default(),
            });
            cluster.brokers.borrow_mut().insert(id, broker.clone());
            for host in &broker.shards.0 {
                broker
                    .process
                    .spawn(cluster.clone().send_frames(id, host.clone()));
                broker
                    .process
                    .spawn(cluster.clone().report_changes(host.clone()));
            }
            loop {
                cluster.notice_peers(&broker);
                cluster.follow_plans(&broker).await;
                cluster.world.pause(cluster.news_delay.get()).await;
            }
        });
    }

    fn notice_peers(&self, broker: &Broker) {
        for &id in self.nodes.borrow().keys().filter(|id| **id != broker.id) {
            let connects = |from, to| self.is_blind.get() || self.network.connects(from, to);
            let peer = self
                .broker(id)
                .filter(|_| connects(id, broker.id) && connects(broker.id, id));
            for host in &broker.shards.0 {
                match &peer {
                    Some(peer) => host.peer_up(id, peer.boot_id, peer.shards.0.len()),
                    None => host.peer_down(id),
                }
            }
        }
    }

    async fn follow_plans(&self, broker: &Broker) {
        let groups: Vec<_> = self.plans.borrow().keys().copied().collect();
        for group in groups {
            let (plan, host) = (
                self.plans.borrow()[&group].clone(),
                broker.shards.host(group),
            );
            let Some(id) = plan.replica_on(broker.id) else {
                if host.store.log(group).is_some() {
                    self.world.reach("a removed replica was deleted");
                    host.store.delete_log(group);
                    broker.partitions.borrow_mut().remove(&group);
                }
                continue;
            };
            let open = broker
                .partition(group)
                .filter(|it| it.replica.log.state().id == id);
            let partition = match open {
                Some(partition) => Ok(partition),
                None => {
                    let log = broker
                        .shards
                        .log_for(group, id, &plan.founding_for(id))
                        .await;
                    Partition::open(host, log).map(Rc::new)
                }
            };
            match partition {
                Ok(partition) => {
                    partition.replica.want(plan.wanted);
                    broker.partitions.borrow_mut().insert(group, partition);
                }
                Err(_) => self.replace_damaged(group, id),
            }
        }
    }

    fn replace_damaged(&self, group: GroupId, id: ReplicaId) {
        assert_eq!(
            Some(id.node()),
            self.rotten.get(),
            "replica {id} of {group} is damaged"
        );
        let mut plans = self.plans.borrow_mut();
        let plan = plans.get_mut(&group).unwrap();
        if plan.replica_on(id.node()) == Some(id) {
            self.world.reach("a damaged replica was replaced");
            plan.lose(id.node());
        }
    }

    async fn report_changes(self: Rc<Self>, host: Rc<Host>) {
        loop {
            for (group, standing) in host.changes().await {
                self.world
                    .trace(format_args!("{group} on {}: {standing:?}", standing.id));
                self.note_standing(group, &standing);
            }
        }
    }

    fn note_standing(&self, group: GroupId, standing: &Standing) {
        let (node, term) = (standing.id.node(), standing.term);
        if standing.leads {
            let first = *self
                .leaders
                .borrow_mut()
                .entry((group, term))
                .or_insert(node);
            assert_eq!(first, node, "group {group} has two leaders in term {term}");
        }
        if let Some(revision) = standing.settled {
            self.plans
                .borrow_mut()
                .get_mut(&group)
                .unwrap()
                .settle(revision);
        }
        if standing.is_damaged {
            self.replace_damaged(group, standing.id);
        }
    }

    async fn send_frames(self: Rc<Self>, from: NodeId, host: Rc<Host>) {
        loop {
            for Frame { node, shard, parts } in host.outgoing().await {
                let (cluster, frame) = (self.clone(), Bytes::from(parts.concat()));
                self.frames_sent.update(|count| count + 1);
                self.network.send(from, node, move || {
                    let Some(broker) = cluster.broker(node) else {
                        return;
                    };
                    if let Some(host) = broker.shards.0.get(shard) {
                        host.receive(from, frame).unwrap();
                    }
                });
            }
        }
    }

    /// Flips a bit of a batch in a file of this kind on the rotten node, if it has one.
    pub fn rot(&self, kind: Kind) {
        let disk = &self.node(self.rotten.get().expect("a rotten node")).disk;
        let batches = disk.paths(kind).into_iter().flat_map(|path| {
            let labels = Label::find_all(&disk.contents(&path));
            labels
                .into_iter()
                .map(move |(position, _)| (path.clone(), position))
        });
        let batches: Vec<_> = batches.collect();
        if !batches.is_empty() {
            let (path, position) = self.world.pick(&batches);
            disk.flip_bit(&path, position - self.world.size(1..60));
        }
    }
}
