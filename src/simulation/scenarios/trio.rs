//! One partition with three members, and the transport that a cluster would give them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join, join_all};

use crate::partition::Partition;
use crate::replication::{Host, Machine, Message, MessageType, Replica};
use crate::simulation::clients::{self, Producer};
use crate::simulation::{Kind, Label, Ledger, Network, Node, Process, World};
use crate::storage::{Cursor, GroupId};

const GROUP: GroupId = GroupId(1024);
pub const IDS: [u64; 3] = [1, 2, 3];
const TICK: Duration = Duration::from_millis(4);
/// The range that the `raft` crate allows by default.
const ELECTION_TICKS: std::ops::Range<usize> = 20..40;

pub struct Trio {
    pub world: Rc<World>,
    pub network: Network,
    pub ledger: Rc<Ledger>,
    pub producers: [Rc<Producer>; 3],
    /// Once this is false, clients stop after their next step.
    pub has_clients: Cell<bool>,
    nodes: [Rc<Node>; 3],
    members: RefCell<BTreeMap<u64, Rc<Member>>>,
}

/// A replica in one process.
pub struct Member {
    pub id: u64,
    pub process: Process,
    pub partition: Partition,
    host: Rc<Host>,
}

impl Trio {
    pub fn new(world: &Rc<World>) -> Rc<Self> {
        let ledger = Ledger::new(world, GROUP, None);
        Rc::new(Self {
            world: world.clone(),
            network: Network::new(world),
            producers: Producer::several(&ledger),
            ledger,
            has_clients: Cell::new(true),
            nodes: IDS.map(|_| Node::new(world)),
            members: RefCell::default(),
        })
    }

    pub fn node(&self, id: u64) -> &Rc<Node> {
        &self.nodes[id as usize - 1]
    }

    pub fn member(&self, id: u64) -> Option<Rc<Member>> {
        let member = self.members.borrow().get(&id).cloned();
        member.filter(|member| member.process.is_alive())
    }

    /// The leader of the latest term that has one.
    pub fn leader(&self) -> Option<Rc<Member>> {
        let term = |member: &Rc<Member>| member.partition.replica.leading_term();
        let members = IDS.into_iter().filter_map(|id| self.member(id));
        members.filter(|it| term(it).is_some()).max_by_key(term)
    }

    /// Boots a node whose last process, if any, has been killed.
    pub fn start(self: &Rc<Self>, id: u64, shard_count: usize) {
        let (trio, process) = (self.clone(), self.node(id).process());
        process.clone().spawn(async move {
            let shards = trio.node(id).boot(shard_count).await.unwrap();
            let host = shards.host(GROUP).clone();
            let member = Rc::new(Member {
                id,
                process,
                partition: Partition::open(&host, shards.log(GROUP, &IDS), id).unwrap(),
                host,
            });
            trio.members.borrow_mut().insert(id, member.clone());
            member
                .process
                .spawn(trio.clone().serve_clients(member.clone()));
            loop {
                let election_ticks = trio.world.size(ELECTION_TICKS);
                for _ in 0..election_ticks {
                    member.partition.replica.tick(election_ticks);
                    for (_, message) in member.host.take_messages() {
                        trio.send(&member, message);
                    }
                    trio.world.clock.sleep(TICK).await;
                }
            }
        });
    }

    /// Runs clients against a member. Producers go to whichever member claims to lead, even a
    /// deposed one, and consumers read from followers too.
    async fn serve_clients(self: Rc<Self>, member: Rc<Member>) {
        let (world, ledger, partition) = (&self.world, &self.ledger, &member.partition);
        let produce = self.producers.iter().map(async |producer| {
            while self.has_clients.get() {
                world.pause(Duration::from_millis(40)).await;
                // A refusal means that this member does not lead, or has ceased to.
                let _ = producer.produce(partition).await;
            }
        });
        let read_and_tidy = async {
            while self.has_clients.get() {
                world.pause(Duration::from_millis(40)).await;
                clients::consume(ledger, partition).await.unwrap();
                match world.number(..16) {
                    0 => _ = clients::delete_records(ledger, partition).await,
                    1 => clients::expire(ledger, partition, &member.host.store)
                        .await
                        .unwrap(),
                    _ => {}
                }
            }
        };
        join(join_all(produce), read_and_tidy).await;
    }

    fn send(self: &Rc<Self>, sender: &Rc<Member>, message: Message) {
        let (trio, from, to) = (self.clone(), message.from, message.to);
        if message.get_msg_type() == MessageType::MsgSnapshot {
            let sender = sender.clone();
            return sender.process.clone().spawn(async move {
                let delivered = trio.clone().send_snapshot(sender.clone(), message).await;
                let replica = &sender.partition.replica;
                replica.report_snapshot(to, delivered.is_some());
            });
        }
        self.network.send(from, to, move || {
            if let Some(member) = trio.member(to) {
                trio.note_truncation(&member, &message);
                member.partition.replica.step(message);
            }
        });
    }

    /// The follower fetches the records that it lacks, and only then hears of the snapshot.
    async fn send_snapshot(self: Rc<Self>, leader: Rc<Member>, message: Message) -> Option<()> {
        let follower = self.member(message.to)?;
        let snapshot = Replica::<dyn Machine>::snapshot_in(&message);
        let receive = follower.process.clone().run(async move {
            let (store, replica) = (&follower.host.store, &follower.partition.replica);
            let mut draft = store.draft_after_applied(&replica.log).await.unwrap();
            loop {
                self.world.pause(TICK).await;
                let is_connected = self.network.connects(leader.id, follower.id);
                let from = is_connected.then(|| draft.end().max(snapshot.start))?;
                if from >= snapshot.end {
                    break;
                }
                let source = leader.clone();
                let read = leader.process.run(async move {
                    let (store, log) = (&source.host.store, &source.partition.replica.log);
                    let mut cursor = Cursor::new(from..snapshot.end, 8 << 10, true);
                    store.read(log, &mut cursor).await.unwrap();
                    // Retention may have overtaken the transfer.
                    (log.state().start <= from).then_some(cursor.batches)
                });
                draft.append(&read.await??).await.unwrap();
            }
            let (has_records, base) = (draft.end() == snapshot.end, replica.log.state().base);
            replica.step_snapshot(message, draft);
            self.world.clock.sleep(TICK).await;
            if has_records && base != snapshot.last && replica.log.state().base == snapshot.last {
                self.world.reach("a snapshot was installed");
            }
            Some(())
        });
        receive.await?
    }

    /// Notes where the batches lie that `message` is about to replace.
    fn note_truncation(&self, member: &Member, message: &Message) {
        let state = member.partition.replica.log.state();
        let is_accepted =
            message.term >= state.vote.term && state.term(message.index) == Some(message.log_term);
        for new in message.entries.iter().filter(|_| is_accepted) {
            let old = state.entry(new.index).filter(|old| old.term != new.term);
            let Some(batch) = old.and_then(|old| old.batch()) else {
                continue;
            };
            let label = Label::find_all(batch).first().map(|found| found.1);
            let copies = label.map(|label| self.node(member.id).disk.copies(label));
            self.world.reach(match copies {
                None => "an entry placed before a restart was truncated",
                Some(it) if it.iter().any(|it| Kind::of(&it.0) == Kind::Segment) => {
                    "a placed entry was truncated"
                }
                Some(_) => "a journalled entry was truncated",
            });
        }
    }
}
