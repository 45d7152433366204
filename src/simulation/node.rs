//! A simulated computer: a disk, and one process after another that runs real storage on it.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use super::{Process, SimulatedDisk, World};
use crate::replication::Host;
use crate::runtime::Env;
use crate::storage::{
    DataDir, GroupId, Limits, Log, Membership, ReplicaId, Rolling, StorageError, Store,
};

/// So small that a few dozen batches reach every mechanism.
pub const LIMITS: Limits = Limits {
    journal_bytes: 96 << 10,
    journal_file_bytes: 16 << 10,
    commit_bytes: 4 << 10,
    large_append_bytes: 3 << 10,
    run_bytes: 512,
    chunk_bytes: 6 << 10,
    index_page_points: 4,
    read_bytes: 4 << 10,
    tail_cache_bytes: 16 << 10,
    cold_cache_bytes: 48 << 10,
    replication_bytes: 24 << 10,
    open_files: 4,
    reuse_bytes_min: 0,
    shard_count: 1,
};
const ROLLING: Rolling = Rolling {
    bytes: 24 << 10,
    age_ms: 500,
};

pub struct Node {
    pub world: Rc<World>,
    pub disk: Rc<SimulatedDisk>,
    process: RefCell<Process>,
}

impl Node {
    pub fn new(world: &Rc<World>) -> Rc<Self> {
        Rc::new(Self {
            world: world.clone(),
            disk: SimulatedDisk::new(world),
            process: RefCell::new(Process::new(world)),
        })
    }

    /// The current process. Whatever uses its storage must run in it, to die with it.
    pub fn process(&self) -> Process {
        self.process.borrow().clone()
    }

    /// What storage sees of the world, in the current process.
    pub fn env(&self) -> Env {
        let process = self.process();
        Env {
            disk: self.disk.clone(),
            clock: self.world.clock.clone(),
            spawner: Rc::new(move |task| process.spawn(task)),
        }
    }

    /// Like `kill -9`: writes in flight stay visible, without being durable.
    pub fn kill(&self) {
        self.world.reach("a process was killed");
        self.process.replace(Process::new(&self.world)).kill();
    }

    pub fn cut_power(&self) {
        self.kill();
        self.world.reach("the power was cut");
        self.disk.cut_power();
    }

    /// Opens the data directory as a starting broker does. Call it in the current process,
    /// which then ends if a journal fails.
    pub async fn boot(&self, shard_count: usize) -> Result<Shards, StorageError> {
        let (process, dir) = (self.process(), DataDir::new(Path::new("/")));
        let env = self.env();
        let limits = Limits {
            shard_count,
            ..LIMITS
        };
        let mut hosts = Vec::new();
        for shard_dir in dir.prepare(&env, limits, self.world.number(..)).await? {
            let store = Store::open(&env, &dir, shard_dir, limits).await?;
            hosts.push(Host::start(store.clone()));
            let (process, disk, world) = (process.clone(), self.disk.clone(), self.world.clone());
            env.spawn(async move {
                let failure = store.failure().await;
                assert!(disk.errors.get() > 0, "a sound disk, and yet: {failure}");
                world.reach("a failed journal stopped the process");
                process.kill();
            });
        }
        Ok(Shards(hosts))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.disk.discard();
    }
}

/// The shards of one process.
#[derive(Clone)]
pub struct Shards(pub Vec<Rc<Host>>);

impl Shards {
    pub fn host(&self, group: GroupId) -> &Rc<Host> {
        &self.0[group.shard(self.0.len())]
    }

    /// The log of a group that has no other member.
    pub async fn log(&self, group: GroupId) -> Rc<Log> {
        let id = ReplicaId::new(1, 1);
        let founding = Membership {
            voters: vec![id],
            ..Membership::default()
        };
        self.log_for(group, id, &founding).await
    }

    pub async fn log_for(&self, group: GroupId, id: ReplicaId, founding: &Membership) -> Rc<Log> {
        let log = self.host(group).log_for(group, id, founding).await;
        log.rolling.set(ROLLING);
        log
    }
}
