//! Transactions in one partition, beside committed reads, compaction and retention, through crashes.
//! Markers come late and twice, batches wait for verdicts that go stale, and aborts are forgotten.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{try_join_all, try_join4};

use crate::error::{ErrorCode, Refusal};
use crate::partition::{Partition, Portion};
use crate::record::{self, BatchBuilder, Compression, Header, Marker, Offset, Sequence};
use crate::simulation::{Node, Shards, World, for_each_seed};
use crate::storage::{Compaction, GroupId, Retention};

const GROUP: GroupId = GroupId(1024);
const PRODUCERS: i64 = 3;
const COORDINATOR_EPOCH: i32 = 2;

#[derive(Clone, Copy)]
enum Written {
    Record { key: u64 },
    Marker { is_commit: bool },
}

struct Scenario {
    node: Rc<Node>,
    world: Rc<World>,
    policy: Compaction,
    memory_bytes: usize,
    key_count: u64,
    /// What was proposed at each offset, and by which producer.
    history: RefCell<Vec<(i64, Written)>>,
    acknowledged: RefCell<Vec<Marker>>,
    serial: Cell<u64>,
}

impl Scenario {
    fn new(world: &Rc<World>) -> Rc<Self> {
        Rc::new(Self {
            node: Node::new(world),
            world: world.clone(),
            policy: Compaction {
                dirty_ratio_min: 0.0,
                lag_min_ms: 0,
                lag_max_ms: world.pick(&[40, 100]),
                tombstone_life_ms: world.pick(&[0, 60, 400]),
                expires_by_age: world.one_in(4),
            },
            memory_bytes: world.pick(&[400, 64 << 10]),
            key_count: world.pick(&[3, 40]),
            history: RefCell::default(),
            acknowledged: RefCell::default(),
            serial: Cell::new(0),
        })
    }

    async fn start(&self) -> Result<(Shards, Partition), Refusal> {
        let shards = self.node.boot(1).await?;
        let partition = Partition::open(&shards.0[0], shards.log(GROUP).await)?;
        partition.replica.until_leading().await?;
        let end = partition.high_watermark();
        self.history.borrow_mut().truncate(end.0 as usize);
        let is_open = |offset: &i64| self.ending(Offset(*offset)).is_none();
        let stable = Offset((0..end.0).find(is_open).unwrap_or(end.0));
        assert_eq!(partition.last_stable(), stable.max(partition.log_start()));
        Ok((shards, partition))
    }

    /// The marker that ends the transaction at `offset`, and whether it commits.
    fn ending(&self, offset: Offset) -> Option<(Offset, bool)> {
        let history = &self.history.borrow()[offset.0 as usize..];
        (offset.0..).zip(history).find_map(|(at, it)| match *it {
            (id, Written::Marker { is_commit }) if id == history[0].0 => {
                Some((Offset(at), is_commit))
            }
            _ => None,
        })
    }

    /// The offset of each key's last committed record.
    fn table(&self) -> BTreeMap<u64, Offset> {
        let history = self.history.borrow();
        let records = (0..)
            .map(Offset)
            .zip(&*history)
            .filter_map(|(offset, it)| match it.1 {
                Written::Record { key } if self.ending(offset)?.1 => Some((key, offset)),
                _ => None,
            });
        records.collect()
    }

    /// A producer's next batch, and what is in it.
    fn batch(&self, partition: &Partition, producer_id: i64) -> (Bytes, Vec<(i64, Written)>) {
        let (world, mut builder, mut written) = (&self.world, BatchBuilder::new(), Vec::new());
        for _ in 0..world.size(1..=4) {
            let (key, bytes) = (world.number(..self.key_count), world.pick(&[10, 10, 2000]));
            let now_ms = world.clock.unix_ms();
            builder.push(now_ms, Some(&key.to_be_bytes()), Some(&vec![0; bytes]), &[]);
            written.push((producer_id, Written::Record { key }));
        }
        let batch =
            builder.finish_in_transaction(Compression::None, position(partition, producer_id));
        (batch, written)
    }

    async fn transact(&self, partition: &Partition, producer_id: i64) -> Result<(), Refusal> {
        for _ in 0..self.world.size(1..=3) {
            let (batch, written) = self.batch(partition, producer_id);
            let proposal = partition.append(batch)?;
            self.history.borrow_mut().extend(written);
            partition.outcome(proposal).await?;
            self.repeat_a_marker(partition)?;
            self.pause(self.world.pick(&[3, 3, 3, 60])).await;
        }
        self.end(partition, producer_id, self.world.one_in(2))
            .await?;
        if self.world.one_in(8) {
            self.ask_a_deposed_coordinator(partition, producer_id);
            self.be_overtaken(partition, producer_id).await?;
        }
        Ok(())
    }

    async fn end(
        &self,
        partition: &Partition,
        producer_id: i64,
        bumps_epoch: bool,
    ) -> Result<(), Refusal> {
        self.serial.update(|serial| serial + 1);
        let marker = Marker {
            producer_id,
            epoch: position(partition, producer_id).producer_epoch + i16::from(bumps_epoch),
            is_commit: !self.world.one_in(3),
            coordinator_epoch: COORDINATOR_EPOCH,
            bumps_epoch,
            serial: self.serial.get(),
        };
        let proposal = partition.end_transaction(marker, self.world.clock.unix_ms())?;
        let is_commit = marker.is_commit;
        (self.history.borrow_mut()).push((producer_id, Written::Marker { is_commit }));
        partition.outcome(proposal).await?;
        self.acknowledged.borrow_mut().push(marker);
        Ok(())
    }

    /// If this wrote anything, the log would part from the history.
    fn repeat_a_marker(&self, partition: &Partition) -> Result<(), Refusal> {
        let acknowledged = self.acknowledged.borrow();
        if !acknowledged.is_empty() {
            let latest = &acknowledged[acknowledged.len().saturating_sub(4)..];
            partition.end_transaction(self.world.pick(latest), 0)?;
        }
        Ok(())
    }

    /// It has not heard that its successor ended the transaction, and vouches for a late batch.
    fn ask_a_deposed_coordinator(&self, partition: &Partition, producer_id: i64) {
        let epoch = position(partition, producer_id).producer_epoch;
        let resume = |verdict: Result<(), Refusal>| {
            assert_eq!(verdict.unwrap_err().code, ErrorCode::NotEnoughReplicas);
        };
        assert!(partition.hold(producer_id, epoch, resume));
        partition.release(producer_id, epoch, Ok(COORDINATOR_EPOCH - 1));
    }

    /// A transaction ends while the coordinator's word for its first batch is on its way.
    async fn be_overtaken(&self, partition: &Partition, producer_id: i64) -> Result<(), Refusal> {
        let ((batch, _), verdict) = (self.batch(partition, producer_id), Rc::new(Cell::new(None)));
        let (header, heard) = (Header::parse(&batch).unwrap(), verdict.clone());
        let (epoch, bumps_epoch) = (header.producer_epoch(), self.world.one_in(2));
        assert!(partition.needs_enrolment(header));
        assert!(partition.hold(producer_id, epoch, move |it| heard.set(Some(it))));
        self.end(partition, producer_id, bumps_epoch).await?;
        partition.release(producer_id, epoch, Ok(COORDINATOR_EPOCH));
        let appended = verdict
            .take()
            .unwrap()
            .and_then(|()| partition.append(batch));
        let expected = match bumps_epoch {
            true => ErrorCode::InvalidProducerEpoch,
            false => ErrorCode::InvalidTxnState,
        };
        assert_eq!(appended.err().map(|refusal| refusal.code), Some(expected));
        self.world.reach("a late batch was refused");
        Ok(())
    }

    /// Reads what is committed, checks it, and gives the offsets of the records and markers.
    async fn scan(&self, partition: &Partition) -> Result<BTreeSet<Offset>, Refusal> {
        let (mut position, end) = (partition.log_start(), partition.last_stable());
        let (mut seen, mut scratch) = (BTreeSet::new(), Vec::new());
        while position < end {
            let fetched = partition
                .read_committed(position, Portion::up_to(self.world.size(..16 << 10)))
                .await;
            if position < partition.log_start() {
                position = partition.log_start();
                continue;
            }
            let fetched = fetched?;
            if fetched.readable_end == position {
                self.world.reach("a read waited for lost aborts");
                partition.recover_aborts().await?;
            }
            let slices = record::empty_aborted(fetched.batches, fetched.aborted);
            for (_, batch) in slices.iter().flat_map(|it| record::batches(it)) {
                assert!(record::crc_matches(batch));
                seen.extend(record::records(batch, &mut scratch)?.map(|it| it.unwrap().offset));
            }
            for offset in (position.0..fetched.next_offset.0).map(Offset) {
                self.check(offset, seen.contains(&offset));
            }
            position = fetched.next_offset;
        }
        Ok(seen)
    }

    fn check(&self, offset: Offset, was_read: bool) {
        let (_, is_commit) = self
            .ending(offset)
            .expect("a read passed an open transaction");
        match (self.history.borrow()[offset.0 as usize].1, was_read) {
            (Written::Marker { .. }, true) => {}
            (Written::Marker { .. }, false) => self.world.reach("a marker went"),
            (Written::Record { .. }, true) => assert!(is_commit, "{offset} was aborted"),
            (Written::Record { key }, false) if is_commit => {
                assert!(self.table()[&key] > offset, "{offset} is lost");
                self.world.reach("an overridden record went");
            }
            (Written::Record { .. }, false) => self.world.reach("an aborted record was hidden"),
        }
    }

    async fn live(&self) -> Result<(), Refusal> {
        let (shards, partition) = self.start().await?;
        let (partition, store, log) = (&partition, &shards.0[0].store, &partition.replica.log);
        let produce = (0..PRODUCERS)
            .map(|id| self.repeat(8, async move || self.transact(partition, id).await));
        let consume = self.repeat(40, async || self.scan(partition).await.map(drop));
        let compact = self.repeat(self.world.pick(&[20, 200]), async || {
            Ok(store.compact(log, self.policy, self.memory_bytes).await?)
        });
        let keep_house = self.repeat(30, async || {
            let retention = Retention {
                keep_bytes: self.policy.expires_by_age.then_some(32 << 10),
                ..Retention::default()
            };
            store.expire_without_waiting(log, retention);
            partition.forget_aborts();
            if self.world.one_in(6) {
                partition.lose_aborts();
            }
            Ok(())
        });
        try_join4(try_join_all(produce), consume, compact, keep_house)
            .await
            .map(drop)
    }

    async fn pause(&self, most_ms: u64) {
        self.world.pause(Duration::from_millis(most_ms)).await;
    }

    async fn repeat(
        &self,
        pause_ms: u64,
        step: impl AsyncFn() -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        loop {
            self.pause(pause_ms).await;
            step().await?;
        }
    }

    /// Left alone, the log comes down to each key's last committed record, and their markers.
    async fn settle(&self) -> Result<(), Refusal> {
        let (shards, partition) = self.start().await?;
        let (clock, store, log) = (
            &self.world.clock,
            &shards.0[0].store,
            &partition.replica.log,
        );
        for producer_id in 0..PRODUCERS {
            self.end(&partition, producer_id, true).await?;
        }
        partition.recover_aborts().await?;
        for _ in 0..4 {
            clock.sleep(Duration::from_secs(1)).await;
            while self.policy.is_due(log, clock.unix_ms()) {
                store.compact(log, self.policy, self.memory_bytes).await?;
                clock.sleep(Duration::from_millis(1)).await;
            }
        }
        let (start, end) = (partition.log_start(), partition.high_watermark());
        let records = self.table().into_values().filter(|offset| *offset >= start);
        let expected = records.flat_map(|offset| [offset, self.ending(offset).unwrap().0]);
        let expected = BTreeSet::from_iter(expected.chain([end + -1]));
        assert_eq!(self.scan(&partition).await?, expected);
        partition.forget_aborts();
        let fetched = partition
            .read_committed(start, Portion::up_to(usize::MAX))
            .await?;
        assert!(fetched.aborted.is_empty(), "aborts outlive their records");
        Ok(())
    }
}

fn position(partition: &Partition, producer_id: i64) -> Sequence {
    let known = partition
        .producers()
        .into_iter()
        .find(|it| it.id == producer_id);
    Sequence {
        producer_id,
        producer_epoch: known.map_or(0, |it| it.epoch),
        base_sequence: known.map_or(0, |it| it.last_sequence + 1),
    }
}

async fn crash_among_transactions(world: Rc<World>) {
    let scenario = Scenario::new(&world);
    let node = &scenario.node;
    for _ in 0..5 {
        let this = scenario.clone();
        node.process()
            .spawn(async move { this.live().await.unwrap() });
        let steps = node
            .disk
            .after_steps(world.number(..world.pick(&[200, 2000])));
        world.clock.timeout(Duration::from_millis(500), steps).await;
        match world.one_in(3) {
            true => node.kill(),
            false => node.cut_power(),
        }
    }
    let this = scenario.clone();
    let settled = node.process().run(async move { this.settle().await });
    settled.await.expect("the broker stopped").unwrap();
}

#[test]
fn no_aborted_record_is_read_or_overrides_a_committed_one() {
    for_each_seed(40, crash_among_transactions).assert_all(&[
        "a write was torn",
        "a late batch was refused",
        "a read waited for lost aborts",
        "an aborted record was hidden",
        "an overridden record went",
        "the keys did not fit",
        "a marker went",
    ]);
}
