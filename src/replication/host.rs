//! A shard's replicas taken together: their one timer, and their side of the network.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::peers::Peers;
use super::saving::SaveQueue;
use super::wire::{Decoder, Note};
use super::{AnyReplica, BadFrame, Frame, Standing};
use crate::runtime::{Budget, Condition};
use crate::storage::{GroupId, Log, Membership, NodeId, ReplicaId, Store};

/// The unit of Raft's time.
pub const TICK: Duration = Duration::from_millis(50);
const TICKED_PER_TURN: usize = 512;
const HAND_OVER_POLL: Duration = Duration::from_millis(5);
/// How many replicas copy records from peers at a time.
const TRANSFERS_MAX: usize = 8;

pub struct Host {
    pub store: Rc<Store>,
    pub(super) logger: slog::Logger,
    pub(super) peers: Peers,
    pub(super) to_save: SaveQueue,
    /// Entries that leaders keep for lagging followers.
    pub(super) held: Rc<Budget>,
    /// Entries that followers have received and not yet saved.
    pub(super) unsaved: Rc<Budget>,
    pub(super) transfers: Rc<Budget>,
    replicas: RefCell<FxHashMap<GroupId, Weak<AnyReplica>>>,
    /// Leaders with entries to send.
    to_send: RefCell<Vec<Weak<AnyReplica>>>,
    /// The only replicas that are ticked.
    awake: RefCell<Vec<Weak<AnyReplica>>>,
    woken: Condition,
    changed_groups: RefCell<BTreeSet<GroupId>>,
    changed: Condition,
}

impl Host {
    pub fn start(store: Rc<Store>) -> Rc<Self> {
        let host = Rc::new(Self {
            logger: slog::Logger::root(slog::Discard, slog::o!()),
            peers: Peers::default(),
            to_save: SaveQueue::default(),
            held: Budget::new(store.limits.replication_bytes / 2),
            unsaved: Budget::new(store.limits.replication_bytes / 2),
            transfers: Budget::new(TRANSFERS_MAX),
            replicas: RefCell::default(),
            to_send: RefCell::default(),
            awake: RefCell::default(),
            woken: Condition::default(),
            changed_groups: RefCell::default(),
            changed: Condition::default(),
            store,
        });
        host.store.env.spawn(host.clone().keep_saving());
        host.store.env.spawn(host.clone().keep_ticking());
        host
    }

    /// The parts of the memory budget that replication draws on, by name.
    pub fn budgets(&self) -> [(&'static str, &Rc<Budget>); 2] {
        [
            ("held_for_followers", &self.held),
            ("received_from_leaders", &self.unsaved),
        ]
    }

    /// See [`Store::log_for`]. A replica that joins an existing group has no `founding` members.
    pub async fn log_for(&self, group: GroupId, id: ReplicaId, founding: &Membership) -> Rc<Log> {
        self.store.log_for(group, id, founding).await
    }

    /// Waits for groups whose standing has changed since the last call.
    pub async fn changes(&self) -> Vec<(GroupId, Standing)> {
        let standing = |group| Some((group, self.replica(group)?.standing()));
        let take = || {
            let groups = self.changed_groups.take().into_iter();
            Some(groups.filter_map(standing).collect::<Vec<_>>()).filter(|it| !it.is_empty())
        };
        self.changed.until_some(take).await
    }

    /// A broker counts as down until this is called.
    pub fn peer_up(&self, node: NodeId, boot_id: u64, shard_count: usize) {
        if self.peers.boot_id(node) != Some(boot_id) {
            self.peer_down(node);
            self.peers.add(node, boot_id, shard_count);
            self.each_replica(|replica| replica.peer_changed(node));
        }
    }

    pub fn peer_down(&self, node: NodeId) {
        if self.peers.remove(node) {
            self.each_replica(|replica| replica.peer_changed(node));
        }
    }

    /// Waits for something to send. Entries are gathered only now, so that few messages carry them.
    pub async fn outgoing(&self) -> Vec<Frame> {
        let take = || {
            let next = || self.to_send.borrow_mut().pop();
            let leaders = std::iter::from_fn(next).filter_map(|leader| leader.upgrade());
            leaders.for_each(|leader| leader.send_entries());
            Some(self.peers.take_frames()).filter(|frames| !frames.is_empty())
        };
        self.peers.posted.until_some(take).await
    }

    /// Takes a frame that `node` addressed to this shard.
    pub fn receive(&self, node: NodeId, frame: Bytes) -> Result<(), BadFrame> {
        let (mut decoder, is_leaving) = Decoder::new(frame)?;
        self.peers.note_leaving(node, is_leaving);
        while let Some(head) = decoder.head()? {
            if head.from.node() != node {
                return Err(BadFrame("it speaks for another broker"));
            }
            let is_meant = |it: &Rc<AnyReplica>| it.id == head.to && it.log.check_open().is_ok();
            let replica = self.replica(head.group).filter(is_meant);
            let batches = match head.note {
                Note::Raft(fields) => {
                    let message = decoder.message(&head, fields)?;
                    if let Some(replica) = replica {
                        replica.step(message);
                    }
                    continue;
                }
                Note::Records { bytes, .. } => decoder.batches(bytes, |_| true)?,
                _ => Bytes::new(),
            };
            if let Some(replica) = replica {
                replica.hear(head.from, head.note, batches);
            }
        }
        Ok(())
    }

    /// Gives up every leadership that another broker can take, and seeks none again.
    pub async fn hand_over_all(&self) {
        self.peers.is_leaving.set(true);
        loop {
            let mut is_done = true;
            self.each_replica(|replica| is_done &= !replica.leave());
            if is_done {
                return;
            }
            self.store.env.clock.sleep(HAND_OVER_POLL).await;
        }
    }

    pub(super) fn register(&self, group: GroupId, replica: Weak<AnyReplica>) {
        self.replicas.borrow_mut().insert(group, replica);
        self.note_change(group);
    }

    pub(super) fn note_change(&self, group: GroupId) {
        self.changed_groups.borrow_mut().insert(group);
        self.changed.notify();
    }

    pub(super) fn send_soon(&self, leader: Weak<AnyReplica>) {
        self.to_send.borrow_mut().push(leader);
        self.peers.posted.notify();
    }

    pub(super) fn tick_soon(&self, replica: Weak<AnyReplica>) {
        self.awake.borrow_mut().push(replica);
        self.woken.notify();
    }

    /// Forgets a replica that is being dropped, unless another has taken its place.
    pub(super) fn unregister(&self, group: GroupId) {
        let mut replicas = self.replicas.borrow_mut();
        if replicas
            .get(&group)
            .is_some_and(|it| it.strong_count() == 0)
        {
            replicas.remove(&group);
            self.changed_groups.borrow_mut().remove(&group);
        }
    }

    fn replica(&self, group: GroupId) -> Option<Rc<AnyReplica>> {
        self.replicas.borrow().get(&group)?.upgrade()
    }

    fn each_replica(&self, mut action: impl FnMut(&AnyReplica)) {
        let replicas: Vec<_> = self
            .replicas
            .borrow()
            .values()
            .filter_map(Weak::upgrade)
            .collect();
        let open = replicas.iter().filter(|it| it.log.check_open().is_ok());
        open.for_each(|replica| action(replica));
    }

    async fn keep_ticking(self: Rc<Self>) {
        let clock = &self.store.env.clock;
        loop {
            self.woken.until(|| !self.awake.borrow().is_empty()).await;
            clock.sleep(TICK).await;
            for (count, replica) in (1..).zip(self.awake.take()) {
                replica.upgrade().iter().for_each(|replica| replica.tick());
                if count % TICKED_PER_TURN == 0 {
                    clock.next_turn().await;
                }
            }
        }
    }
}
