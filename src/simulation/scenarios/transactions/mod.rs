//! Transactions over two partitions and a group's offsets, on three brokers whose coordinators and
//! leaders die in mid-commit: nothing aborted is read, none is torn, and none hangs.

mod history;
mod producers;
mod site;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use self::history::{History, POSITION, View};
use self::site::Site;
use crate::cluster::{Catalog, Command, Layout};
use crate::error::ErrorCode;
use crate::replication::NodeId;
use crate::simulation::cluster::Cluster;
use crate::simulation::{Reached, World, for_each_seed};
use crate::storage::GroupId;
use crate::transactions::Enrolment;

const NODES: [NodeId; 3] = [1, 2, 3];
const GROUP_LOG: GroupId = GroupId(1);
const TRANSACTION_LOG: GroupId = GroupId(17);
const PARTITIONS: [GroupId; 2] = [GroupId(1024), GroupId(1025)];
const WRITTEN: [GroupId; 3] = [PARTITIONS[0], PARTITIONS[1], GROUP_LOG];
const UPSETS: usize = 6;
const CALL_PATIENCE: Duration = Duration::from_millis(200);

struct Scene {
    world: Rc<World>,
    cluster: Rc<Cluster>,
    catalog: Arc<Catalog>,
    sites: RefCell<BTreeMap<NodeId, Rc<Site>>>,
    history: History,
    last_number: Cell<u64>,
    has_clients: Cell<bool>,
    /// Calls and Raft's messages travel apart, so that only the latter may be stuck.
    calls_cross_cuts: Cell<bool>,
    /// A planted bug: a verdict is sent only once, whether or not it arrives.
    gives_up_on_verdicts: bool,
}

impl Scene {
    async fn run(world: Rc<World>, gives_up_on_verdicts: bool) {
        let mut catalog = Catalog::lone();
        let create = Command::CreateTopic {
            name: "input".into(),
            id: POSITION.topic,
            layout: Layout::lone(1),
            settings: Vec::new(),
        };
        catalog.apply(create).unwrap();
        let scene = Rc::new(Self {
            cluster: Cluster::start(&world, &NODES, PARTITIONS, &NODES),
            catalog: Arc::new(catalog),
            sites: RefCell::default(),
            history: History::default(),
            last_number: Cell::new(0),
            has_clients: Cell::new(true),
            calls_cross_cuts: Cell::new(false),
            world: world.clone(),
            gives_up_on_verdicts,
        });
        NODES.iter().for_each(|&node| scene.open_site(node));
        for (id, enrolment) in [("old", Enrolment::Verify), ("new", Enrolment::Add)] {
            world.spawn(producers::run(scene.clone(), id.into(), enrolment));
        }
        world.spawn(scene.clone().keep_reading());
        for _ in 0..UPSETS {
            let odds = world.pick(&[None, None, Some(50), Some(15)]);
            scene.cluster.network.fault_odds.set(odds);
            world.pause(Duration::from_millis(900)).await;
            scene.suffer().await;
        }
        scene.cluster.network.cuts.take();
        scene.cluster.network.fault_odds.set(None);
        scene.has_clients.set(false);
        scene.audit().await;
        // Sites and the scene hold each other.
        scene.sites.take();
    }

    /// Adds the coordinators to a node's process, once that has booted.
    fn open_site(self: &Rc<Self>, node: NodeId) {
        let scene = self.clone();
        self.cluster.node(node).process().spawn(async move {
            let broker = scene.cluster.wait_for(|| scene.cluster.broker(node)).await;
            let site = Site::open(scene.clone(), broker).await;
            scene.sites.borrow_mut().insert(node, site);
        });
    }

    async fn suffer(self: &Rc<Self>) {
        let (world, cluster) = (&self.world, &self.cluster);
        world
            .clock
            .timeout(Duration::from_secs(1), self.history.next_commit())
            .await;
        world
            .pause(Duration::from_millis(world.pick(&[0, 2, 10])))
            .await;
        let log = world.pick(&[TRANSACTION_LOG, world.pick(&WRITTEN)]);
        let victim = self
            .leader(None, log)
            .map_or(world.pick(&NODES), |it| it.broker.id);
        cluster.network.cuts.take();
        let victims = match world.number(..8) {
            0..3 => {
                cluster.is_blind.set(world.one_in(2));
                self.calls_cross_cuts.set(world.one_in(2));
                return cluster.isolate(victim);
            }
            3 => NODES.to_vec(),
            _ => vec![victim],
        };
        for &node in &victims {
            match world.one_in(3) {
                true => cluster.node(node).kill(),
                false => cluster.node(node).cut_power(),
            }
        }
        world
            .pause(Duration::from_millis(world.pick(&[0, 500])))
            .await;
        for node in victims {
            cluster.boot(node);
            self.open_site(node);
        }
    }

    async fn keep_reading(self: Rc<Self>) {
        while self.has_clients.get() {
            // A failure shows nothing.
            let _ = self.read(self.world.pick(&WRITTEN)).await;
            self.world.pause(Duration::from_millis(300)).await;
        }
    }

    async fn read(&self, log: GroupId) -> Result<View, ErrorCode> {
        let read = move |site| history::read(site, log);
        let view = self.call(None, log, Duration::ZERO, read).await?;
        self.history.note_read(log, &view);
        Ok(view)
    }

    /// The clients have left in mid-stride. Without their help, every transaction must end.
    async fn audit(&self) {
        self.world.clock.sleep(8 * producers::TIMEOUT).await;
        let mut views = Vec::new();
        while let Some(&log) = WRITTEN.get(views.len()) {
            self.world.pause(CALL_PATIENCE).await;
            views.extend(self.read(log).await);
        }
        for (log, view) in WRITTEN.into_iter().zip(views) {
            self.history.audit(log, view);
        }
    }

    /// Any broker within reach that takes itself for the leader. Clients reach them all.
    fn leader(&self, from: Option<NodeId>, log: GroupId) -> Option<Rc<Site>> {
        let connects = |from, to| {
            from == to || self.calls_cross_cuts.get() || self.cluster.network.connects(from, to)
        };
        let mut sites = Vec::from_iter(self.sites.borrow().values().cloned());
        sites.retain(|it| it.leads(log) && from.is_none_or(|from| connects(from, it.broker.id)));
        if sites.len() > 1 {
            self.world.reach("a deposed leader could be asked");
        }
        (!sites.is_empty()).then(|| self.world.pick(&sites))
    }

    /// How long a message takes, which may be longer than anyone waits for it.
    fn delay(&self) -> Duration {
        let odds = self.cluster.network.fault_odds.get();
        let is_late = odds.is_some_and(|odds| self.world.one_in(odds / 2));
        let longest_us = match is_late {
            true => self.world.pick(&[150_000, 600_000]),
            false => 2_000,
        };
        Duration::from_micros(self.world.number(..longest_us))
    }

    /// Has `work` done after `delay` by a leader of `log`, even if the caller has given up by then.
    async fn call<T: 'static>(
        &self,
        from: Option<NodeId>,
        log: GroupId,
        delay: Duration,
        work: impl AsyncFnOnce(Rc<Site>) -> Result<T, ErrorCode> + 'static,
    ) -> Result<T, ErrorCode> {
        let site = self
            .leader(from, log)
            .ok_or(ErrorCode::NotLeaderOrFollower)?;
        let (clock, return_delay) = (self.world.clock.clone(), self.delay());
        let reply = site.broker.process.clone().run(async move {
            clock.sleep(delay).await;
            let reply = work(site).await;
            clock.sleep(return_delay).await;
            reply
        });
        let reply = self.world.clock.timeout(CALL_PATIENCE, reply).await;
        reply.flatten().ok_or(ErrorCode::RequestTimedOut)?
    }

    fn next_number(&self) -> u64 {
        self.last_number.update(|it| it + 1);
        self.last_number.get()
    }
}

#[test]
fn transactions_stay_whole_while_coordinators_and_leaders_die_in_mid_commit() {
    for_each_seed(50, async |world| Scene::run(world, false).await).assert_all(&[
        "a new coordinator found Ongoing",
        "a new coordinator found PrepareCommit",
        "a new coordinator found PrepareAbort",
        "a verdict had to be sent again",
        "a deposed leader could be asked",
        "a replaced producer was refused",
        "outlasted its timeout",
    ]);
}

#[test]
fn a_planted_bug_shows_as_an_aborted_read_and_as_a_torn_transaction() {
    let scenario = async |world| Scene::run(world, true).await;
    let failure = |seed| World::run(seed, &Reached::default(), scenario).err();
    let mut failures = (0..300).filter_map(failure);
    let mut unseen = vec!["aborted read", "torn transaction"];
    while !unseen.is_empty() {
        let failure = failures.next().unwrap_or_else(|| panic!("no {unseen:?}"));
        unseen.retain(|it| !failure.contains(it));
    }
}
