//! The broker's typed operations, which every protocol translates to and from.
//!
//! Each shard has a [`Broker`] of its own. An operation may start on any, and is routed to the
//! shards that own its partitions.

mod accepted;
mod access;
mod control;
pub(crate) mod coordinator;
mod enrolment;
mod errand;
mod fetch;
mod groups;
mod housekeeping;
mod login;
mod markers;
mod memory;
mod mirroring;
mod monitoring;
mod moves;
mod offsets;
mod partition_room;
mod partitions;
mod produce;
mod replicas;
mod routing;
mod rules;
mod schemas;
pub(crate) mod seat;
mod status;
mod throttle;
mod topic_plans;
mod topics;
mod transaction_errands;
pub(crate) mod transaction_seat;
mod transactions;
mod users;
mod vigil;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

pub use accepted::on_accepted;
pub use access::{Access, ClusterPermit, Permitted, Right, Target, may};
pub use control::stored_catalog;
pub use fetch::{FetchLimits, Read, Reading};
pub use login::{Admission, Authentication, Exchange, Login, Origin};
pub use markers::ForcedAbort;
pub use memory::Memory;
pub use mirroring::{CopyPartition, Stretch};
pub use moves::Reassignment;
pub use produce::{Acks, Appended};
pub use schemas::{SchemaAccess, SchemaCache};
pub use throttle::{Ledger, Throttle};
pub use topic_plans::{Growth, NewTopic};
pub use users::accept_credential;
pub use vigil::Vigil;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) use {control::TALK_PARSERS, errand::ERRAND_OUTPUT_PARSERS};

pub use crate::access::{Caller, Operation, Resource};
use crate::cluster::{Catalog, Directory};
pub use crate::partition::{ActiveProducer, Fetched, Found, Isolation, OffsetQuery, Tip};
use crate::replication::Host;
use crate::runtime::{Clock, Mailbox, Shard, ZeroCopy};
use crate::security::Certificates;
use crate::storage::{StorageError, Store};
pub use crate::transactions::Enrolment;

/// How long a stopping broker tries to hand over what it leads.
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(5);
/// Time for the replies that send clients to the new leaders.
const FAREWELL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Options {
    pub node_id: i32,
    pub advertised_host: String,
    pub advertised_port: u16,
    /// Where other brokers reach this one, if they can.
    pub peer_address: Option<String>,
    pub seeds: Vec<String>,
    pub rack: Option<String>,
    /// An empty disk may replace this broker's former one even if that strands some logs.
    pub abandon_lost_data: bool,
    pub data_dir: PathBuf,
    pub auto_create_topics: bool,
    pub transaction_timeout_max: Duration,
    pub default_partitions: i32,
    pub zero_copy: ZeroCopy,
    /// How often cold data is checked, if at all.
    pub scrub_period: Option<Duration>,
    pub groups: crate::groups::Settings,
    /// `None` if clients do not log in.
    pub authentication: Option<Authentication>,
    /// With them, clients must use TLS.
    pub certificates: Option<Certificates>,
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
    /// Shared by all shards, and never touched by a produce or a fetch.
    directory: Arc<RwLock<Directory>>,
    /// Shared by all shards.
    ledger: Arc<Ledger>,
    replicas: replicas::Replicas,
    partitions: partitions::Partitions,
    seats: seat::Seats,
    monitoring: monitoring::Monitoring,
    schemas: schemas::Schemas,
    /// Only on the shard that owns the metadata group.
    control: OnceCell<control::Control>,
    /// From the moment that it is told to stop, while it still hands over what it leads.
    leaving: Cell<bool>,
    admissions: login::Admissions,
    stopping: Cell<bool>,
}

impl Broker {
    /// Makes this thread's broker. Once every shard has one, [`Self::run`] loads the topics.
    pub fn install(
        options: Arc<Options>,
        runtime: Shard,
        shard: usize,
        mailboxes: Arc<[Mailbox]>,
        directory: Arc<RwLock<Directory>>,
        ledger: Arc<Ledger>,
        store: Rc<Store>,
    ) -> Rc<Self> {
        let broker = Rc::new(Self {
            memory: Memory::new(options.shard_memory_bytes, mailboxes.len()),
            monitoring: monitoring::Monitoring::new(&runtime.env.clock),
            options,
            runtime,
            shard,
            mailboxes,
            host: Host::start(store),
            catalog: RefCell::default(),
            directory,
            ledger,
            replicas: Default::default(),
            partitions: Default::default(),
            seats: Default::default(),
            schemas: Default::default(),
            control: OnceCell::new(),
            leaving: Cell::new(false),
            admissions: Default::default(),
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

    /// Who is up and who leads. Do not hold it across a wait.
    pub fn directory(&self) -> RwLockReadGuard<'_, Directory> {
        self.directory.read().expect("a panic ends the process")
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

    /// Why a broker that has started should not be counted on now, if it should not.
    pub fn check_ready(&self) -> Result<(), &'static str> {
        if self.leaving.get() {
            return Err("the broker is stopping");
        }
        let controller = self.directory().leader(crate::cluster::METADATA_GROUP);
        let cause = "no controller is known: this broker cannot reach a majority of its voters";
        controller.map(drop).ok_or(cause)
    }

    /// Hands over what it leads, turns new writes away, finishes those under way, and checkpoints
    /// this shard.
    pub async fn stop(&self) -> Result<(), StorageError> {
        self.leaving.set(true);
        if self.catalog().roster().members().len() > 1 {
            self.clock()
                .timeout(HAND_OVER_PATIENCE, self.host.hand_over_all())
                .await;
            self.clock().sleep(FAREWELL).await;
        }
        self.stopping.set(true);
        self.store().close().await
    }

    /// `--memory`, for all shards together.
    fn budget_bytes(&self) -> usize {
        self.options.shard_memory_bytes * self.shard_count()
    }

    fn store(&self) -> &Rc<Store> {
        &self.host.store
    }

    fn directory_mut(&self) -> RwLockWriteGuard<'_, Directory> {
        self.directory.write().expect("a panic ends the process")
    }
}
