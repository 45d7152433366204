//! Gathering the broker's [`Readings`]. Whatever grows with the number of partitions, topics or
//! groups is done a slice at a time, so that requests are served in between.

mod health;
mod lag;
mod shard;
mod traffic;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures::future::join;
use rustc_hash::FxHashMap;
use uuid::Uuid;

pub(super) use self::lag::MeasureLag;
use super::{Broker, Caller, Operation, Resource};
use crate::error::Refusal;
use crate::metrics::{Readings, Traffic, names};
use crate::partition::AgeFinder;
use crate::runtime::{Budget, Clock, Meter};

const STEPS_PER_TURN: usize = 128;

/// What one shard keeps for its readings, beside the counters in its store.
pub(super) struct Monitoring {
    /// By topic. It outlives the replicas here, so that moving one resets no counter.
    traffic: RefCell<FxHashMap<Uuid, Rc<Traffic>>>,
    connections: Meter,
    ages: AgeFinder,
    /// One gathering at a time, which bounds their memory.
    gathering: Rc<Budget>,
    started_ms: i64,
}

impl Monitoring {
    pub fn new(clock: &Clock) -> Self {
        Self {
            traffic: RefCell::default(),
            connections: Meter::default(),
            ages: AgeFinder::default(),
            gathering: Budget::new(1),
            started_ms: clock.unix_ms(),
        }
    }
}

/// Gives the shard back after every so many steps of a long job.
struct Pace<'a> {
    clock: &'a Clock,
    steps: Cell<usize>,
}

impl Pace<'_> {
    async fn step(&self) {
        self.steps.update(|steps| steps + 1);
        if self.steps.get().is_multiple_of(STEPS_PER_TURN) {
            self.clock.next_turn().await;
        }
    }
}

impl Broker {
    /// Every metric of this broker. They name every topic and group.
    pub async fn readings(self: &Rc<Self>, caller: &Caller) -> Result<Readings, Refusal> {
        self.authorize(caller, Operation::Describe, Resource::Cluster)?;
        let _turn = self.monitoring.gathering.acquire(1).await;
        let shards = self.on_every_shard(async |broker| broker.shard_readings().await);
        let (shards, mut readings) = join(shards, self.group_readings()).await;
        let pace = self.pace();
        for (name, labels, value) in shards.into_iter().flat_map(Readings::into_samples) {
            readings.add_sample(name, labels, value);
            pace.step().await;
        }
        self.read_health(&mut readings).await;
        self.read_process(&mut readings);
        Ok(readings)
    }

    fn read_process(&self, readings: &mut Readings) {
        let node = self.options.node_id.to_string();
        readings.add(names::INFO, [&node, env!("CARGO_PKG_VERSION")], 1.0);
        readings.add(
            names::START_TIME,
            [],
            self.monitoring.started_ms as f64 / 1e3,
        );
        let certificates = self.options.certificates.as_ref();
        let expiry = certificates.map_or(f64::INFINITY, |it| it.expiry_unix_seconds() as f64);
        readings.add(names::CERTIFICATE_EXPIRY, [], expiry);
        if let Some(bytes) = resident_bytes() {
            readings.add(names::RESIDENT_BYTES, [], bytes);
        }
        if let Some(space) = self.disk_space() {
            readings.add(names::DISK_SIZE, [], space.total_bytes);
            readings.add(names::DISK_FREE, [], space.usable_bytes);
        }
    }

    fn pace(&self) -> Pace<'_> {
        Pace {
            clock: self.clock(),
            steps: Cell::new(0),
        }
    }
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? << 10)
}
