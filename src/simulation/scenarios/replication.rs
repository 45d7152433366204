//! Four brokers through a bad network, crashes, damage and moves, with clients all the while.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::error::{ErrorCode, Refusal};
use crate::partition::Partition;
use crate::replication::NodeId;
use crate::simulation::clients::{self, Producer};
use crate::simulation::cluster::{Broker, Cluster, Table};
use crate::simulation::{Kind, Ledger, World, for_each_seed};
use crate::storage::{Compaction, GroupId};

const NODES: [NodeId; 4] = [1, 2, 3, 4];
const PLAIN: GroupId = GroupId(1024);
const COMPACTED: GroupId = GroupId(1025);
const UPSETS: usize = 8;
/// Tombstones go so soon that a replica which is away misses some.
const COMPACTION: Compaction = Compaction {
    dirty_ratio_min: 0.0,
    lag_min_ms: 0,
    lag_max_ms: 300,
    tombstone_life_ms: 300,
    expires_by_age: false,
};

struct Scenario {
    world: Rc<World>,
    cluster: Rc<Cluster>,
    ledger: Rc<Ledger>,
    producers: [Rc<Producer>; 3],
    table: Rc<Table>,
    has_clients: Cell<bool>,
}

#[derive(Clone, Copy, Debug)]
enum Upset {
    Isolate,
    CutLink,
    Heal,
    Crash,
    CrashAll,
    HandOver,
    Move,
    RotSegment,
    RotJournal,
    Wipe,
}

impl Scenario {
    async fn run(world: Rc<World>, upsets: &[Upset], rotten: Option<NodeId>) {
        let cluster = Cluster::start(&world, &NODES, [PLAIN, COMPACTED], &NODES[..3]);
        cluster.rotten.set(rotten);
        cluster
            .news_delay
            .set(Duration::from_millis(world.pick(&[60, 300])));
        let ledger = Ledger::new(&world, PLAIN, None);
        let scenario = Rc::new(Self {
            producers: Producer::several(&ledger),
            table: Table::new(&world),
            has_clients: Cell::new(true),
            world,
            cluster,
            ledger,
        });
        let (world, cluster) = (&scenario.world, &scenario.cluster);
        scenario.start_clients();
        for _ in 0..UPSETS {
            cluster
                .network
                .fault_odds
                .set(world.pick(&[None, None, Some(50), Some(12)]));
            world.pause(Duration::from_millis(900)).await;
            scenario.suffer(world.pick(upsets)).await;
        }
        cluster.network.cuts.take();
        cluster.network.fault_odds.set(None);
        scenario.has_clients.set(false);
        scenario.check_recovery().await;
    }

    fn start_clients(self: &Rc<Self>) {
        for place in 0..self.producers.len() {
            // Even a deposed leader is written to, and consumers read from followers too.
            self.repeat(PLAIN, 250, true, async move |it, _, partition| {
                it.producers[place].produce(partition).await
            });
        }
        self.repeat(PLAIN, 100, false, async |it, broker, partition| {
            match it.world.number(..40) {
                0 => clients::delete_records(&it.ledger, partition).await,
                1 => clients::expire(&it.ledger, partition, &broker.shards.host(PLAIN).store).await,
                _ => clients::consume(&it.ledger, partition).await,
            }
        });
        self.repeat(COMPACTED, 150, true, async |it, _, partition| {
            it.table.write(partition).await
        });
        self.repeat(COMPACTED, 200, false, async |_, broker, partition| {
            let store = &broker.shards.host(COMPACTED).store;
            Ok(store
                .compact(&partition.replica.log, COMPACTION, 16 << 10)
                .await?)
        });
    }

    /// Runs `step` now and then on some replica, and waits a while for it.
    fn repeat(
        self: &Rc<Self>,
        group: GroupId,
        pause_ms: u64,
        needs_leader: bool,
        step: impl AsyncFn(&Self, &Broker, &Partition) -> Result<(), Refusal> + Clone + 'static,
    ) {
        let scenario = self.clone();
        self.world.spawn(async move {
            let (world, pause) = (&scenario.world, Duration::from_millis(pause_ms));
            while scenario.has_clients.get() {
                let mut replicas = scenario.cluster.replicas(group);
                replicas.retain(|it| !needs_leader || it.1.replica.leading_term().is_some());
                if !replicas.is_empty() {
                    let ((broker, partition), it, step) =
                        (world.pick(&replicas), scenario.clone(), step.clone());
                    let done = broker.process.clone().run(async move {
                        if let Err(refusal) = step(&it, &broker, &partition).await {
                            it.excuse(&broker, &refusal);
                        }
                    });
                    world.clock.timeout(2 * pause, done).await;
                }
                world.pause(pause).await;
            }
        });
    }

    fn excuse(&self, broker: &Broker, refusal: &Refusal) {
        let is_excused = match refusal.code {
            ErrorCode::NotLeaderOrFollower | ErrorCode::RequestTimedOut => true,
            _ => {
                refusal.message.contains("deleted") || self.cluster.rotten.get() == Some(broker.id)
            }
        };
        assert!(is_excused, "broker {}: {refusal}", broker.id);
    }

    async fn suffer(&self, upset: Upset) {
        let (world, cluster) = (&self.world, &self.cluster);
        let group = world.pick(&[PLAIN, COMPACTED]);
        let leader = cluster.leader(group).filter(|_| !world.one_in(3));
        let victim = leader.map_or(world.pick(&NODES), |leader| leader.0.id);
        world.trace(format_args!("{upset:?}, with node {victim}"));
        match upset {
            Upset::Isolate => {
                cluster.network.cuts.take();
                cluster.is_blind.set(world.one_in(4));
                cluster.isolate(victim);
            }
            Upset::CutLink => {
                let other = world.pick(&NODES);
                let link = world.pick(&[(victim, other), (other, victim)]);
                cluster.network.cuts.borrow_mut().insert(link);
            }
            Upset::Heal => drop(cluster.network.cuts.take()),
            Upset::Crash => self.crash(victim).await,
            Upset::CrashAll => {
                NODES.iter().for_each(|id| cluster.node(*id).cut_power());
                NODES.iter().for_each(|id| cluster.boot(*id));
            }
            Upset::HandOver => {
                if let Some(broker) = cluster.broker(victim) {
                    let leave = broker.process.clone().run(async move {
                        broker.shards.host(group).hand_over_all().await;
                    });
                    world.clock.timeout(Duration::from_secs(1), leave).await;
                }
                self.crash(victim).await;
            }
            Upset::Move => self.move_replicas(group),
            Upset::RotSegment => (0..3).for_each(|_| cluster.rot(Kind::Segment)),
            Upset::RotJournal | Upset::Wipe => {
                let id = cluster.rotten.get().expect("a rotten node");
                // Damage to a commit that is not yet sealed cannot be told from a torn write.
                cluster.isolate(id);
                world.clock.sleep(Duration::from_millis(200)).await;
                cluster.node(id).cut_power();
                match upset {
                    Upset::Wipe => cluster.wipe(id),
                    _ => cluster.rot(Kind::Journal),
                }
                cluster.network.cuts.take();
                cluster.boot(id);
            }
        }
    }

    /// Ends a node's process at some step of its disk's work, and starts another.
    async fn crash(&self, id: NodeId) {
        let (world, disk) = (&self.world, self.cluster.node(id).disk.clone());
        let step = disk.after_steps(world.number(..60));
        world.clock.timeout(Duration::from_millis(300), step).await;
        match world.one_in(3) {
            true => self.cluster.node(id).kill(),
            false => self.cluster.node(id).cut_power(),
        }
        world
            .pause(Duration::from_millis(world.pick(&[0, 500])))
            .await;
        self.cluster.boot(id);
    }

    /// Changes the plan, even in the middle of a move.
    fn move_replicas(&self, group: GroupId) {
        let (world, mut nodes) = (&self.world, NODES.to_vec());
        nodes.sort_by_cached_key(|_| world.number(..));
        // With fewer than three voters, a group does not outlive the loss of one.
        let least = if self.cluster.rotten.get().is_some() {
            3
        } else {
            1
        };
        let voter_count = world.size(least..=NODES.len());
        nodes.truncate(voter_count + world.size(..2));
        let mut plans = self.cluster.plans.borrow_mut();
        plans.get_mut(&group).unwrap().move_to(&nodes, voter_count);
    }

    /// The groups take writes again, end up as planned, and hold all that was promised.
    async fn check_recovery(self: &Rc<Self>) {
        let (world, cluster) = (&self.world, &self.cluster);
        for place in 0..self.producers.len() {
            let produce = async move |it: &Self, partition: &Partition| {
                it.producers[place].produce(partition).await
            };
            self.insist(PLAIN, None, produce).await;
        }
        self.insist(COMPACTED, None, async |it, partition| {
            it.table.write(partition).await
        })
        .await;
        for group in [PLAIN, COMPACTED] {
            let members: Vec<_> = cluster.plans.borrow()[&group].wanted.members().collect();
            for id in members {
                let audit = async move |it: &Self, partition: &Partition| match group {
                    PLAIN => it.ledger.audit(partition).await,
                    _ => it.table.audit(partition).await,
                };
                self.insist(group, Some(id.node()), audit).await;
            }
        }
        let is_as_planned = |group| {
            let wanted = cluster.plans.borrow()[&group].wanted.clone();
            cluster.replicas(group).len() == wanted.members().count()
                && cluster
                    .leader(group)
                    .is_some_and(|it| it.0.id == wanted.voters[0].node())
        };
        let is_done = || cluster.is_healthy() && is_as_planned(PLAIN) && is_as_planned(COMPACTED);
        cluster.wait_for(|| is_done().then_some(())).await;
        // Every group comes to rest.
        while cluster.frames_sent.replace(0) > 0 {
            world.clock.sleep(Duration::from_millis(2500)).await;
        }
    }

    /// Repeats `step` until it succeeds: on the leader, or on `node` once that is up to date.
    async fn insist(
        self: &Rc<Self>,
        group: GroupId,
        node: Option<NodeId>,
        step: impl AsyncFn(&Self, &Partition) -> Result<(), Refusal> + Clone + 'static,
    ) {
        let cluster = &self.cluster;
        let ready = || {
            let leader = cluster.leader(group).filter(|_| cluster.is_healthy())?;
            let broker = cluster.broker(node.unwrap_or(leader.0.id))?;
            let is_current = |it: &Rc<Partition>| {
                it.replica.log.applied_index() == leader.1.replica.ticket().index()
            };
            Some((broker.partition(group).filter(is_current)?, broker))
        };
        loop {
            let ((partition, broker), it, step) =
                (cluster.wait_for(ready).await, self.clone(), step.clone());
            let outcome = broker
                .process
                .run(async move { step(&it, &partition).await });
            match outcome.await.unwrap() {
                Ok(()) => return,
                Err(refusal) => self.excuse(&broker, &refusal),
            }
            self.world.clock.sleep(Duration::from_millis(200)).await;
        }
    }
}

#[test]
fn replicas_agree_on_all_that_was_promised_through_partitions_and_power_cuts() {
    use Upset::*;
    let upsets = &[
        Isolate, Isolate, CutLink, Heal, Crash, Crash, CrashAll, HandOver,
    ];
    for_each_seed(100, async |world| Scenario::run(world, upsets, None).await).assert_all(&[
        "dropped entries that were never committed",
        "catching up through a snapshot",
        "has missed tombstones",
        "has no memory for more entries",
        "a repeat was recognised",
        "a write was torn",
    ]);
}

#[test]
fn replicas_move_and_change_in_number_without_losing_anything() {
    use Upset::*;
    let upsets = &[
        Move, Move, Move, Move, Isolate, Heal, Crash, CrashAll, HandOver,
    ];
    for_each_seed(100, async |world| Scenario::run(world, upsets, None).await).assert_all(&[
        "a removed replica was deleted",
        "catching up through a snapshot",
    ]);
}

#[test]
fn a_broker_with_a_failing_disk_is_mended_from_its_peers() {
    use Upset::*;
    let upsets = &[
        RotSegment, RotSegment, RotSegment, RotJournal, Wipe, Move, Crash, Crash, Isolate, Heal,
    ];
    let scenario = async |world: Rc<World>| {
        let rotten = world.pick(&NODES[..3]);
        Scenario::run(world, upsets, Some(rotten)).await;
    };
    for_each_seed(100, scenario).assert_all(&[
        "has been repaired",
        "a damaged replica was replaced",
        "a disk was wiped",
    ]);
}
