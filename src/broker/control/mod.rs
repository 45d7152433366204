//! This broker's part in the cluster: joining it, following the catalog, and telling its peers
//! what it leads. All of it runs on the shard that owns the metadata group.

mod identity;
mod metadata;
mod publishing;
mod seeds;
mod starting;
mod steering;
mod talk;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use futures::channel::oneshot;
use rustc_hash::FxHashMap;

use self::metadata::CatalogMachine;
pub use self::metadata::stored_catalog;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) use self::talk::TALK_PARSERS;
use self::talk::Talk;
use super::Broker;
use super::replicas::Report;
use crate::cluster::{METADATA_GROUP, NodeId, Registration};
use crate::peer::Peers;
use crate::replication::Replica;
use crate::runtime::{Budget, Condition};
use crate::storage::GroupId;

pub(super) struct Control {
    registration: Registration,
    /// `None` without a peer address.
    peers: Option<Peers<Talk>>,
    /// Set once this broker belongs to a cluster.
    replica: OnceCell<Rc<Replica<CatalogMachine>>>,
    /// One proposer at a time, so that each gets the outcomes of its own commands.
    proposing: Rc<Budget>,
    producer_ids: RefCell<Range<i64>>,
    /// Every shard has acted on the metadata log up to this entry.
    published_index: Cell<u64>,
    /// Whether every shard has a catalog, which a new replica takes a while to learn.
    has_published: Cell<bool>,
    /// The replicas here that lead or are damaged.
    reports: RefCell<FxHashMap<GroupId, Report>>,
    /// Where seeds were really found. The catalog cannot be corrected until they are reached.
    sightings: RefCell<BTreeMap<NodeId, String>>,
    needs_steering: Cell<bool>,
    /// Why this broker must stop.
    expulsion: RefCell<Option<String>>,
    /// Notified when any of the above, or the directory, has changed.
    changed: Condition,
}

impl Control {
    fn new(registration: Registration, peers: Option<Peers<Talk>>) -> Self {
        Self {
            registration,
            peers,
            replica: OnceCell::new(),
            proposing: Budget::new(1),
            producer_ids: RefCell::default(),
            published_index: Cell::new(0),
            has_published: Cell::new(false),
            reports: RefCell::default(),
            sightings: RefCell::default(),
            needs_steering: Cell::new(false),
            expulsion: RefCell::default(),
            changed: Condition::default(),
        }
    }

    fn replica(&self) -> &Rc<Replica<CatalogMachine>> {
        self.replica.get().expect("the broker has joined a cluster")
    }

    fn note_change(&self) {
        self.needs_steering.set(true);
        self.changed.notify();
    }

    fn expel(&self, cause: String) {
        self.expulsion.borrow_mut().get_or_insert(cause);
        self.changed.notify();
    }
}

impl Broker {
    fn control(&self) -> &Control {
        self.control.get().expect("the metadata group's shard")
    }

    /// Runs `work` on the controlling shard, to its end even if the caller hangs up.
    async fn in_control<T: Send + 'static>(
        self: &Rc<Self>,
        work: impl AsyncFnOnce(Rc<Self>) -> T + Send + 'static,
    ) -> T {
        let start = move |broker: Rc<Self>| {
            let (reply, outcome) = oneshot::channel();
            broker
                .clone()
                .spawn(async move { drop(reply.send(work(broker).await)) });
            outcome
        };
        let outcome = self.on_shard(self.shard_of(METADATA_GROUP), start).await;
        outcome.expect("a shard dropped a task")
    }
}
