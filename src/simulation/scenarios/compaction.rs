//! Compaction beside writers, readers and retention, through crashes at any step.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::join4;

use crate::error::Refusal;
use crate::partition::{Isolation, OffsetQuery, Partition, Portion};
use crate::record::{self, BatchBuilder, Compression, Offset, Sequence};
use crate::simulation::{Kind, Node, Shards, World, for_each_seed};
use crate::storage::{Compaction, GroupId, Retention};

const GROUP: GroupId = GroupId(1024);
const LIVES: usize = 5;

#[derive(Clone, Debug, PartialEq)]
struct Written {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    timestamp: i64,
}

struct Scenario {
    node: Rc<Node>,
    world: Rc<World>,
    policy: Compaction,
    /// The least holds a dozen keys.
    memory_bytes: usize,
    key_count: u64,
    /// Every record proposed, by offset.
    history: RefCell<Vec<Written>>,
    acknowledged_end: Cell<Offset>,
    /// What a reader has found missing since the process started.
    gone: RefCell<BTreeSet<Offset>>,
}

impl Scenario {
    fn new(world: &Rc<World>) -> Rc<Self> {
        Rc::new(Self {
            node: Node::new(world),
            world: world.clone(),
            policy: Compaction {
                dirty_ratio_min: world.pick(&[0.0, 0.0, 0.5]),
                lag_min_ms: world.pick(&[0, 0, 40]),
                lag_max_ms: world.pick(&[40, 100]),
                tombstone_life_ms: world.pick(&[0, 60, 400]),
                expires_by_age: world.one_in(3),
            },
            memory_bytes: world.pick(&[400, 1500, 64 << 10]),
            key_count: world.pick(&[3, 40, 400]),
            history: RefCell::default(),
            acknowledged_end: Cell::default(),
            gone: RefCell::default(),
        })
    }

    /// Boots, and checks that replaying the log gives each key its last value.
    async fn start(&self) -> Result<(Shards, Partition), Refusal> {
        let shards = self.node.boot(1).await?;
        let partition = Partition::open(&shards.0[0], shards.log(GROUP).await)?;
        // As in a broker, the replica lasts as long as its store, even after an error.
        let (replica, env) = (partition.replica.clone(), &shards.0[0].store.env);
        env.spawn(async move {
            let _kept = replica;
            std::future::pending().await
        });
        partition.replica.until_leading().await?;
        let end = partition.high_watermark();
        assert!(end >= self.acknowledged_end.get(), "the log ends at {end}");
        self.history.borrow_mut().truncate(end.0 as usize);
        self.gone.take();
        let kept = self.scan(&partition).await?;
        let all = (partition.log_start().0..end.0).map(Offset);
        assert_eq!(self.replay(kept), self.replay(all), "a key has changed");
        Ok((shards, partition))
    }

    /// The offset of each key's value, for those that have one in the end.
    fn replay(&self, offsets: impl IntoIterator<Item = Offset>) -> BTreeSet<Offset> {
        let (history, mut table) = (self.history.borrow(), BTreeMap::new());
        for offset in offsets {
            let Written { key, value, .. } = &history[offset.0 as usize];
            table.extend(
                key.as_ref()
                    .map(|key| (key, value.as_ref().and(Some(offset)))),
            );
        }
        table.into_values().flatten().collect()
    }

    async fn produce(&self, partition: &Partition) -> Result<(), Refusal> {
        let (world, mut builder) = (&self.world, BatchBuilder::new());
        for _ in 0..world.size(1..=8) {
            let key = world.number(..self.key_count).to_string().into_bytes();
            let value = (0..world.size(..world.pick(&[20, 1200]))).map(|_| world.number(..4) as u8);
            let written = Written {
                key: (!world.one_in(30)).then_some(key),
                value: (!world.one_in(6)).then(|| value.collect()),
                timestamp: world.clock.unix_ms(),
            };
            builder.push(
                written.timestamp,
                written.key.as_deref(),
                written.value.as_deref(),
                &[],
            );
            self.history.borrow_mut().push(written);
        }
        let codec = world.pick(&[Compression::None, Compression::None, Compression::Snappy]);
        let proposal = partition.append(builder.finish(codec, Sequence::NONE))?;
        partition.outcome(proposal).await?;
        self.acknowledged_end
            .set(Offset(self.history.borrow().len() as i64));
        Ok(())
    }

    /// Reads as a consumer does, and checks what it gets and what it does not.
    async fn scan(&self, partition: &Partition) -> Result<Vec<Offset>, Refusal> {
        let (mut position, end) = (partition.log_start(), partition.high_watermark());
        let (mut kept, mut scratch) = (Vec::new(), Vec::new());
        while position < end {
            let max_bytes = self.world.size(..16 << 10);
            let fetched = partition.read(position, Portion::up_to(max_bytes)).await;
            if position < partition.log_start() {
                position = partition.log_start();
                continue;
            }
            let (fetched, from, earlier) = (fetched?, position, kept.len());
            for (header, batch) in fetched.batches.iter().flat_map(|it| record::batches(it)) {
                assert!(record::crc_matches(batch) && header.end_offset() > position);
                if header.record_count() == 0 {
                    self.world.reach("an empty batch was read");
                }
                for record in record::records(batch, &mut scratch).unwrap() {
                    let record = record.unwrap();
                    let read = Written {
                        key: record.key.map(Vec::from),
                        value: record.value.map(Vec::from),
                        timestamp: record.timestamp,
                    };
                    assert_eq!(read, self.history.borrow()[record.offset.0 as usize]);
                    kept.extend(Some(record.offset).filter(|offset| *offset >= position));
                }
                position = header.end_offset();
            }
            assert!(position > from, "a consumer is stuck at {from}");
            for offset in (from.0..position.0).map(Offset) {
                if kept[earlier..].contains(&offset) {
                    assert!(!self.gone.borrow().contains(&offset), "{offset} is back");
                } else if self.gone.borrow_mut().insert(offset) {
                    self.check_may_go(offset, partition.high_watermark());
                }
            }
        }
        Ok(kept)
    }

    fn check_may_go(&self, offset: Offset, end: Offset) {
        let history = self.history.borrow();
        let (record, later) = history[offset.0 as usize..end.0 as usize]
            .split_first()
            .unwrap();
        let age_ms = |record: &Written| self.world.clock.unix_ms() - record.timestamp;
        let is_old = |record: &Written| age_ms(record) >= self.policy.lag_min_ms;
        assert!(is_old(record), "{offset} went before the minimum lag");
        self.world.reach(if record.key.is_none() {
            "a keyless record went"
        } else if later.iter().any(|it| it.key == record.key && is_old(it)) {
            "an overridden record went"
        } else {
            let is_ripe = age_ms(record) >= self.policy.tombstone_life_ms;
            assert!(record.value.is_none() && is_ripe, "{offset} is lost");
            "a tombstone went"
        });
    }

    async fn live(&self) -> Result<(), Refusal> {
        let (shards, partition) = self.start().await?;
        let (world, store, log) = (&self.world, &shards.0[0].store, &partition.replica.log);
        let produce = self.repeat(4, async || match store.reserve_space(16 << 10) {
            Some(_promise) => self.produce(&partition).await,
            None => Ok(()),
        });
        let consume = self.repeat(60, async || self.scan(&partition).await.map(drop));
        let compact = self.repeat(20, async || {
            if let Err(error) = store.compact(log, self.policy, self.memory_bytes).await {
                let is_full = ["no room", "space"]
                    .iter()
                    .any(|it| error.to_string().contains(it));
                assert!(is_full || self.node.disk.errors.get() > 0, "{error}");
                world.reach("a pass failed");
            }
            Ok(log.check_open()?)
        });
        let expire = self.repeat(50, async || {
            let retention = Retention {
                keep_bytes: self.policy.expires_by_age.then_some(32 << 10),
                ..Retention::default()
            };
            store.expire_without_waiting(log, retention);
            Ok(())
        });
        let outcomes = join4(produce, consume, compact, expire).await;
        outcomes.0.and(outcomes.1).and(outcomes.2).and(outcomes.3)
    }

    async fn repeat(
        &self,
        pause_ms: u64,
        step: impl AsyncFn() -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        loop {
            self.world.pause(Duration::from_millis(pause_ms)).await;
            step().await?;
        }
    }

    /// Left alone, the log comes down to each key's last value, and its files to those in use.
    async fn settle(&self) {
        let (shards, partition) = self.start().await.unwrap();
        let (clock, store, log) = (
            &self.world.clock,
            &shards.0[0].store,
            &partition.replica.log,
        );
        for _ in 0..2 {
            clock.sleep(Duration::from_secs(1)).await;
            while self.policy.is_due(log, clock.unix_ms()) {
                store
                    .compact(log, self.policy, self.memory_bytes)
                    .await
                    .unwrap();
                clock.sleep(Duration::from_millis(1)).await;
            }
        }
        let kept = self.scan(&partition).await.unwrap();
        let all = partition.log_start().0..partition.high_watermark().0;
        assert_eq!(kept, Vec::from_iter(self.replay(all.map(Offset))));
        if !kept.is_empty() {
            let time_of = |offset: &Offset| self.history.borrow()[offset.0 as usize].timestamp;
            let time = time_of(&self.world.pick(&kept)) - 1;
            let found = partition
                .find_offset(OffsetQuery::Time(time), Isolation::ReadUncommitted)
                .await
                .unwrap();
            let first = kept.iter().find(|offset| time_of(offset) >= time);
            assert_eq!(found.map(|found| found.offset), first.copied());
        }
        clock.sleep(Duration::from_secs(1)).await;
        assert_eq!(
            self.node.disk.paths(Kind::Segment).len(),
            log.segment_count()
        );
    }
}

async fn crash_while_compacting(world: Rc<World>) {
    let scenario = Scenario::new(&world);
    let (node, disk) = (&scenario.node, &scenario.node.disk);
    for _ in 0..LIVES {
        disk.errors.set(0);
        disk.error_odds.set(world.one_in(5).then_some(300));
        let this = scenario.clone();
        node.process().spawn(async move {
            let (outcome, disk) = (this.live().await, &this.node.disk);
            assert!(disk.errors.get() > 0 || disk.is_full.get(), "{outcome:?}");
        });
        for is_full in [world.one_in(4), false] {
            let steps = disk.after_steps(world.number(..world.pick(&[100, 1200])));
            world.clock.timeout(Duration::from_millis(300), steps).await;
            disk.is_full.set(is_full);
        }
        match world.one_in(3) {
            true => node.kill(),
            false => node.cut_power(),
        }
    }
    disk.error_odds.set(None);
    let this = scenario.clone();
    let settled = node.process().run(async move { this.settle().await });
    settled.await.expect("the broker stopped");
}

#[test]
fn compaction_keeps_the_last_record_of_every_key_through_every_crash() {
    for_each_seed(60, crash_while_compacting).assert_all(&[
        "a write was torn",
        "a call failed with ENOSPC",
        "a pass failed",
        "a pass was overtaken",
        "the keys did not fit",
        "an overridden record went",
        "a keyless record went",
        "a tombstone went",
        "an empty batch was read",
    ]);
}
