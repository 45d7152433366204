//! Saves what a shard's replicas have ready: the small ones together, in one commit.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use futures::future::{Either, ready};
use raft::eraftpb::Message;

use super::{Machine, Priority, Replica};
use crate::runtime::Condition;
use crate::storage::{GroupId, Store};

type AnyReplica = Rc<Replica<dyn Machine>>;

pub struct Host {
    pub store: Rc<Store>,
    pub(super) logger: slog::Logger,
    queue: RefCell<VecDeque<AnyReplica>>,
    queued: Condition,
    outbox: RefCell<Vec<(GroupId, Message)>>,
}

impl Host {
    pub fn start(store: Rc<Store>) -> Rc<Self> {
        let host = Rc::new(Self {
            store,
            logger: slog::Logger::root(slog::Discard, slog::o!()),
            queue: RefCell::default(),
            queued: Condition::default(),
            outbox: RefCell::default(),
        });
        host.store.env.spawn(host.clone().run());
        host
    }

    /// The messages for other members. A one-member group has none.
    pub fn take_messages(&self) -> Vec<(GroupId, Message)> {
        self.outbox.take()
    }

    pub(super) fn send(&self, group: GroupId, messages: Vec<Message>) {
        self.outbox
            .borrow_mut()
            .extend(messages.into_iter().map(|message| (group, message)));
    }

    pub(super) fn schedule(&self, replica: AnyReplica) {
        self.queue.borrow_mut().push_back(replica);
        self.queued.notify();
    }

    async fn run(self: Rc<Self>) {
        let (store, mut in_commit) = (&self.store, Vec::new());
        loop {
            self.queued.until(|| !self.queue.borrow().is_empty()).await;
            // Taking a `Ready` as late as possible makes it hold as much as possible.
            store.journal_idle().await;
            let mut commit = None;
            while let Some(replica) = self.queue.borrow_mut().pop_front() {
                if replica.log.check_open().is_err() {
                    replica.wake_waiters();
                } else if replica.priority == Priority::Normal && store.journal_is_full() {
                    store.env.spawn(self.clone().await_room(replica));
                } else if replica.needs_lock(store.limits.large_append_bytes) {
                    store.env.spawn(self.clone().save_alone(replica));
                } else {
                    let (staged, saving) =
                        replica.take_ready(|_, append| Some(store.append(&replica.log, append?)));
                    commit = staged.or(commit);
                    in_commit.push((replica, saving));
                    if store.commit_is_full() {
                        break;
                    }
                }
            }
            if let Some(commit) = commit {
                store.durable(commit).await;
            }
            in_commit
                .drain(..)
                .for_each(|(replica, saving)| replica.saved(saving));
        }
    }

    /// Meanwhile its proposals hold their requests' memory, which stops clients being read.
    async fn await_room(self: Rc<Self>, replica: AnyReplica) {
        self.store.journal_room().await;
        self.schedule(replica);
    }

    /// Saves a large append or a snapshot, while the other replicas' commits go on.
    async fn save_alone(self: Rc<Self>, replica: AnyReplica) {
        let (store, lock) = (&self.store, replica.log.lock().await);
        if replica.log.check_open().is_err() {
            return replica.wake_waiters();
        }
        let (saved, saving) = replica.take_ready(|snapshot, append| {
            let Some(append) = append else {
                return Either::Left(ready(Ok(())));
            };
            if let Some(snapshot) = snapshot {
                store.install(
                    &lock,
                    append.vote,
                    snapshot,
                    replica.draft.take().expect("the snapshot's records"),
                );
            }
            Either::Right(store.append_large(lock, append))
        });
        match saved.await {
            Ok(()) => replica.saved(saving),
            Err(_) => replica.wake_waiters(),
        }
    }
}
