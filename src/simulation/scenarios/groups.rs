//! A group coordinator through crashes: no offset, epoch or assignment that it showed is undone.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{join_all, join4};
use uuid::Uuid;

use crate::broker::coordinator::GroupSeat;
use crate::broker::seat::{Appoints, Surroundings};
use crate::cluster::{Catalog, Command, Layout};
use crate::error::ErrorCode;
use crate::groups::*;
use crate::replication::{Priority, Replica};
use crate::runtime::Clock;
use crate::simulation::{Kind, Node, World, for_each_seed};
use crate::storage::{GroupId, StorageError};

const COORDINATOR: GroupId = GroupId(1);
const TOPIC: Uuid = Uuid::from_u128(1);
const PARTITIONS: usize = 3;
const LIVES: usize = 6;

/// An error is the coordinator's being unavailable.
type Served = Result<(), ErrorCode>;

/// A broker's surroundings, and all that its clients have sent and been shown.
struct Scene {
    node: Rc<Node>,
    catalog: Arc<Catalog>,
    offsets_sent: [Cell<i64>; PARTITIONS],
    offsets_shown: [Cell<i64>; PARTITIONS],
    epoch_shown: Cell<i32>,
    /// The classic member, and the assignment that it has been given in its generation.
    classic: RefCell<(Claimant, Option<Bytes>)>,
}

impl Surroundings for Rc<Scene> {
    fn clock(&self) -> &Clock {
        &self.node.world.clock
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.catalog.clone()
    }

    fn may_serve(&self, _: GroupId, _: u64) -> bool {
        true
    }
}

impl Appoints<Coordinator> for Rc<Scene> {
    fn take_over(&self, store: Store, now: Now) -> Coordinator {
        let settings = Settings {
            initial_rebalance_delay: Duration::from_millis(5),
            ..Settings::default()
        };
        let seed = self.node.world.number(..);
        Coordinator::new(store, settings, usize::MAX, seed, now, self.catalog())
    }
}

impl Scene {
    fn new(world: &Rc<World>) -> Rc<Self> {
        let mut catalog = Catalog::lone();
        let create = Command::CreateTopic {
            name: "t".into(),
            id: TOPIC,
            layout: Layout::lone(PARTITIONS as i32),
            settings: Vec::new(),
        };
        catalog.apply(create).unwrap();
        let classic = Claimant {
            instance_id: Some("only".into()),
            ..Claimant::default()
        };
        Rc::new(Self {
            node: Node::new(world),
            catalog: Arc::new(catalog),
            offsets_sent: Default::default(),
            offsets_shown: Default::default(),
            epoch_shown: Cell::new(0),
            classic: RefCell::new((classic, None)),
        })
    }

    async fn start(self: &Rc<Self>) -> Result<Rc<GroupSeat>, StorageError> {
        let shards = self.node.boot(self.node.world.size(1..=2)).await?;
        let (host, log) = (shards.host(COORDINATOR), shards.log(COORDINATOR).await);
        let replica = Replica::open(host, log, Priority::Normal, Store::default())?;
        replica.until_leading().await?;
        let seat = GroupSeat::new(replica);
        self.node
            .process()
            .spawn(seat.clone().keep_time(self.clone()));
        Ok(seat)
    }

    /// Runs every client for some rounds, or until the coordinator fails it.
    async fn exercise(self: &Rc<Self>, seat: &GroupSeat, rounds: usize) -> Served {
        let commit =
            |partition| self.repeat(rounds, async move || self.commit(seat, partition).await);
        let (committed, read, beaten, joined) = join4(
            join_all((0..PARTITIONS).map(commit)),
            self.repeat(rounds, async || self.read_offsets(seat).await),
            self.repeat(rounds, async || self.resubscribe(seat).await),
            self.repeat(rounds, async || self.rebalance(seat).await),
        )
        .await;
        committed
            .into_iter()
            .chain([read, beaten, joined])
            .collect()
    }

    async fn repeat(&self, rounds: usize, round: impl AsyncFn() -> Served) -> Served {
        for _ in 0..rounds {
            round().await?;
            self.node.world.pause(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    async fn commit(self: &Rc<Self>, seat: &GroupSeat, partition: usize) -> Served {
        self.read_offsets(seat).await?;
        let offset = self.offsets_sent[partition].get() + 1;
        self.offsets_sent[partition].set(offset);
        let committed = Committed {
            offset,
            leader_epoch: -1,
            metadata: metadata(offset),
            committed_at_ms: self.clock().unix_ms(),
            expires_at_ms: None,
        };
        let commit = Commit {
            caller: Claimant {
                epoch: -1,
                ..Claimant::default()
            },
            knows_member_epochs: true,
            offsets: vec![(at(partition), committed)],
        };
        assert_eq!(
            seat.ask(self, |it| it.commit("offsets", commit)).await?,
            [Ok(())]
        );
        self.offsets_shown[partition].set(offset);
        Ok(())
    }

    async fn read_offsets(self: &Rc<Self>, seat: &GroupSeat) -> Served {
        let floors = self.offsets_shown.clone();
        let offsets = seat
            .ask(self, |it| it.offsets("offsets", None, None))
            .await?
            .unwrap();
        for (partition, floor) in floors.into_iter().enumerate() {
            let found = offsets.get(&at(partition));
            let offset = found.map_or(0, |it| it.offset);
            let allowed = floor.get()..=self.offsets_sent[partition].get();
            assert!(
                allowed.contains(&offset),
                "offset {offset} is not in {allowed:?}"
            );
            assert!(found.is_none_or(|it| it.metadata == metadata(offset)));
            self.offsets_shown[partition].update(|shown| shown.max(offset));
        }
        Ok(())
    }

    /// A member of the consumer protocol asks for something new, which must raise its epoch.
    async fn resubscribe(self: &Rc<Self>, seat: &GroupSeat) -> Served {
        let beat = ConsumerHeartbeat {
            caller: Claimant {
                member_id: "only".into(),
                ..Claimant::default()
            },
            rebalance_timeout: Some(Duration::from_mins(1)),
            topics: Some(["t".into(), self.node.world.number(..).to_string().into()].into()),
            owned: Some(Partitions::new()),
            ..ConsumerHeartbeat::default()
        };
        let reply = seat
            .ask(self, |it| it.consumer_heartbeat("consumer", beat))
            .await?;
        let epoch = reply.unwrap().epoch;
        assert!(
            epoch > self.epoch_shown.replace(epoch),
            "epoch {epoch} was shown before"
        );
        Ok(())
    }

    /// The classic member checks that it still has its assignment, and then gets another.
    async fn rebalance(self: &Rc<Self>, seat: &GroupSeat) -> Served {
        let (caller, assignment) = self.classic.borrow().clone();
        if let Some(assignment) = assignment {
            assert_eq!(self.sync(seat, &caller, Bytes::new()).await?, assignment);
        }
        self.classic.borrow_mut().1 = None;
        let join = Join {
            member_id: caller.member_id.clone(),
            protocol_type: "test".into(),
            profile: ClassicProfile {
                instance_id: caller.instance_id.clone(),
                session_timeout: Duration::from_mins(10),
                rebalance_timeout: Duration::from_mins(10),
                protocols: vec![Protocol {
                    name: "test".into(),
                    metadata: Bytes::new(),
                }],
                ..ClassicProfile::default()
            },
            accepts_invitation: true,
            can_skip_assignment: true,
        };
        let reply = seat
            .park(self, |it, ticket| it.join("classic", ticket, join))
            .await?;
        let Deferred::Join(Ok(joined)) = reply else {
            panic!("the member was forgotten: {reply:?}");
        };
        assert!(
            joined.generation >= caller.epoch,
            "the generation went back"
        );
        let caller = Claimant {
            member_id: joined.member_id,
            epoch: joined.generation,
            ..caller
        };
        self.classic.replace((caller.clone(), None));
        let assignment = self
            .sync(seat, &caller, caller.epoch.to_string().into())
            .await?;
        self.classic.borrow_mut().1 = Some(assignment);
        Ok(())
    }

    async fn sync(
        self: &Rc<Self>,
        seat: &GroupSeat,
        caller: &Claimant,
        share: Bytes,
    ) -> Result<Bytes, ErrorCode> {
        let sync = Sync {
            caller: caller.clone(),
            protocol_type: None,
            protocol: None,
            assignments: [(caller.member_id.clone(), share)].into(),
        };
        match seat
            .park(self, |it, ticket| it.sync("classic", ticket, sync))
            .await?
        {
            Deferred::Sync(Ok(synced)) => Ok(synced.assignment),
            reply => panic!("the generation was forgotten: {reply:?}"),
        }
    }
}

fn at(partition: usize) -> TopicPartition {
    TopicPartition {
        topic: TOPIC,
        partition: partition as i32,
    }
}

/// Of all sizes up to the limit, so that the journal laps and some entries outgrow a commit.
fn metadata(offset: i64) -> Box<str> {
    "m".repeat(offset as usize * 997 % 4097).into()
}

async fn crash_repeatedly(world: Rc<World>) {
    let scene = Scene::new(&world);
    let (node, disk) = (&scene.node, &scene.node.disk);
    for _ in 0..LIVES {
        disk.errors.set(0);
        disk.error_odds.set(world.one_in(4).then_some(150));
        let scene = scene.clone();
        node.process().spawn(async move {
            let served = match scene.start().await {
                Ok(seat) => scene.exercise(&seat, usize::MAX).await.is_ok(),
                Err(_) => false,
            };
            assert!(
                served || scene.node.disk.errors.get() > 0,
                "a sound disk, and no service"
            );
        });
        let crash = disk.after_steps(world.number(..world.pick(&[60, 400])));
        world.clock.timeout(Duration::from_secs(1), crash).await;
        match world.one_in(2) {
            true => node.kill(),
            false => node.cut_power(),
        }
    }
    disk.error_odds.set(None);
    let calm = scene.clone();
    let served = node.process().run(async move {
        let outcome = calm.exercise(&calm.start().await.unwrap(), 3).await;
        calm.node.cut_power();
        outcome
    });
    assert_eq!(served.await, Some(Ok(())));
    assert!(
        disk.paths(Kind::Segment).is_empty(),
        "a coordinator's log takes no segments"
    );
}

#[test]
fn what_a_coordinator_has_shown_survives_every_crash() {
    for_each_seed(60, crash_repeatedly).assert_all(&[
        "a write was torn",
        "a call failed with EIO",
        "a journal file was recycled",
        "write Checkpoint",
    ]);
}
