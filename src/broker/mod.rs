//! The broker's typed operations, which every protocol translates to and from.
//!
//! Each shard has a [`Broker`] of its own. An operation may start on any, and is routed to the
//! shards that own its partitions.

mod admin;
pub(crate) mod coordinator;
mod fetch;
mod groups;
mod housekeeping;
mod memory;
mod metadata;
mod offsets;
mod partition_room;
mod partitions;
mod produce;
mod routing;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

pub use admin::{NewTopic, on_accepted};
pub use fetch::{FetchLimits, Read};
pub use memory::Memory;
pub use partitions::Target;
pub use produce::{Appended, Produce};

use crate::cluster::Catalog;
pub use crate::partition::{Fetched, Found, OffsetQuery, PartitionStatus};
use crate::replication::Host;
use crate::runtime::{Clock, Mailbox, Shard, ZeroCopy};
use crate::storage::{GroupId, Log, Membership, StorageError, Store};

/// The Raft id of a group's first replica.
const FOUNDING_REPLICA: u64 = 1;

#[derive(Clone, Debug)]
pub struct Options {
    pub node_id: i32,
    pub advertised_host: String,
    pub advertised_port: u16,
    pub data_dir: PathBuf,
    pub auto_create_topics: bool,
    pub default_partitions: i32,
    pub zero_copy: ZeroCopy,
    pub groups: crate::groups::Settings,
    /// Each shard's share of the memory budget.
    pub shard_memory_bytes: usize,
}

pub struct Broker {
    options: Arc<Options>,
    runtime: Shard,
    shard: usize,
    /// Every shard's, this one's included.
    mailboxes: Arc<[Mailbox]>,
    host: Rc<Host>,
    memory: Memory,
    catalog: RefCell<Arc<Catalog>>,
    partitions: partitions::Partitions,
    coordinators: coordinator::Coordinators,
    /// Only on the shard that owns the metadata group.
    metadata: OnceCell<metadata::Metadata>,
    stopping: Cell<bool>,
}

impl Broker {
    /// Makes this thread's broker. Once every shard has one, [`Self::start`] loads the topics.
    pub fn install(
        options: Arc<Options>,
        runtime: Shard,
        shard: usize,
        mailboxes: Arc<[Mailbox]>,
        store: Rc<Store>,
    ) -> Rc<Self> {
        let broker = Rc::new(Self {
            memory: Memory::new(options.shard_memory_bytes, mailboxes.len()),
            options,
            runtime,
            shard,
            mailboxes,
            host: Host::start(store),
            catalog: RefCell::default(),
            partitions: Default::default(),
            coordinators: Default::default(),
            metadata: OnceCell::new(),
            stopping: Cell::new(false),
        });
        broker.make_current();
        broker
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn runtime(&self) -> &Shard {
        &self.runtime
    }

    pub fn clock(&self) -> &Clock {
        &self.runtime.env.clock
    }

    pub fn now_ms(&self) -> i64 {
        self.clock().unix_ms()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.runtime.env.spawn(task);
    }

    /// Turns new writes away, finishes those under way, and checkpoints this shard.
    pub async fn stop(&self) -> Result<(), StorageError> {
        self.stopping.set(true);
        self.store().close().await
    }

    fn store(&self) -> &Rc<Store> {
        &self.host.store
    }

    /// The log of a group that this shard owns, founded if it is new.
    fn log_of(&self, group: GroupId) -> Rc<Log> {
        let founding = || Membership {
            voters: vec![FOUNDING_REPLICA],
            ..Membership::default()
        };
        self.store()
            .log(group)
            .unwrap_or_else(|| self.store().create_log(group, founding()))
    }
}
