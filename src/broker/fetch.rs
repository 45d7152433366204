//! Fetching, with Kafka's rules for sizes and for waiting.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{Either, join_all, poll_immediate, select};

use super::{Access, Broker, Caller, Fetched, Isolation, Target, Vigil, may};
use crate::error::{ErrorCode, Refusal};
use crate::partition::{Bell, Portion};
use crate::record::{self, Offset};
use crate::replication::WARM_COUNT;

/// A waiting request holds memory, so it gets an empty answer after this long at most.
const WAIT_MAX: Duration = Duration::from_secs(30);
const CONFIRMATION_PATIENCE: Duration = Duration::from_secs(5);
const PREPARED_READS_MAX: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub target: Target<may::Read>,
    pub offset: Offset,
    pub max_bytes: usize,
    pub isolation: Isolation,
}

#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_wait: Duration,
}

/// A slot, and what reading it gave.
pub type Reading = (usize, Result<Fetched, Refusal>);
type Results = Vec<Result<Fetched, Refusal>>;

/// What a shard is to do about the partitions that it has read to their ends.
#[derive(Clone)]
struct Watch {
    bell: Arc<Bell>,
    /// The fetch waits if what has been read does not suffice.
    may_wait: bool,
    /// Another fetch will use the same bell.
    goes_on: bool,
}

impl Broker {
    /// Answers once there are `min_bytes`, or an error, or `max_wait` has passed, or `impatience`
    /// yields. The first partition with records yields a whole batch, whatever the limits.
    ///
    /// `read_at` says what is wanted of each of `slot_count` slots. It is asked again after a wait,
    /// in which a right may have been revoked. With a `vigil`, the answer leaves out the slots that
    /// had no records last time, and have no news.
    pub async fn fetch(
        self: &Rc<Self>,
        caller: &Caller,
        vigil: Option<&mut Vigil>,
        slot_count: usize,
        read_at: impl Fn(&Access, usize) -> Result<Read, Refusal>,
        limits: FetchLimits,
        impatience: impl Future<Output = ()>,
    ) -> Vec<Reading> {
        let mut impatience = pin!(impatience);
        let mut deadline = self.clock().now() + limits.max_wait.min(WAIT_MAX);
        let max_bytes = limits.max_bytes.min(self.memory.fetch_bytes_max());
        let limits = FetchLimits {
            max_bytes,
            ..limits
        };
        let (goes_on, mut passing) = (vigil.is_some(), None);
        let vigil = vigil.unwrap_or_else(|| passing.insert(Vigil::default()));
        let bell = vigil.bell(slot_count, &self.catalog.borrow(), self.clock().now());
        let mut readings = Vec::<Reading>::new();
        loop {
            self.memory.reply_room().await;
            let mut slots = bell.stirring(slot_count);
            readings.retain(|(slot, _)| slots.binary_search(slot).is_err());
            let passed = slots.partition_point(|slot| *slot < vigil.first);
            slots.rotate_left(passed);
            let (reads, refused) = self.resolve_reads(caller, slots, &read_at);
            let wait = deadline.saturating_sub(self.clock().now());
            let watch = Watch {
                bell: bell.clone(),
                may_wait: refused.is_empty() && !wait.is_zero(),
                goes_on,
            };
            let may_wait = watch.may_wait;
            let read_here = async move |broker: Rc<Self>, reads: Vec<(usize, Read)>| {
                broker.read_here(&reads, limits, watch).await
            };
            let mut results = self
                .scatter(reads.clone(), |it| Some(it.1.target.group), read_here)
                .await;
            let is_done = !may_wait || suffices(&results, limits);
            if is_done {
                share_limit(&reads, &mut results, max_bytes);
                self.count_fetch(&reads, &results);
            }
            let found = reads.iter().map(|it| it.0).zip(results);
            // Batches are read again after a wait, so that their buffers are not held meanwhile.
            readings.extend(found.filter(|it| is_done || !has_batches(&it.1)));
            if is_done {
                readings.extend(refused);
                let first = vigil.first;
                readings.sort_unstable_by_key(|&(slot, _)| (slot < first, slot));
                let last = readings.iter().rfind(|it| has_batches(&it.1));
                vigil.first = last.map_or(first, |it| it.0 + 1);
                return readings;
            }
            drop(reads);
            let rung = self.clock().timeout(wait, bell.signal.wait());
            if let Either::Right(_) = select(pin!(rung), &mut impatience).await {
                deadline = self.clock().now();
            }
        }
    }

    fn resolve_reads(
        &self,
        caller: &Caller,
        slots: Vec<usize>,
        read_at: impl Fn(&Access, usize) -> Result<Read, Refusal>,
    ) -> (Vec<(usize, Read)>, Vec<Reading>) {
        let access = self.access(caller);
        let (mut reads, mut refused) = (Vec::with_capacity(slots.len()), Vec::new());
        for slot in slots {
            match read_at(&access, slot) {
                Ok(read) => reads.push((slot, read)),
                Err(refusal) => refused.push((slot, Err(refusal))),
            }
        }
        (reads, refused)
    }

    /// Reads this shard's partitions, and has them ring when they have more.
    async fn read_here(
        &self,
        reads: &[(usize, Read)],
        limits: FetchLimits,
        watch: Watch,
    ) -> Results {
        let (mut results, mut total_bytes) = (Vec::with_capacity(reads.len()), 0);
        let mut room = limits.max_bytes;
        for (index, (_, read)) in reads.iter().enumerate() {
            if index.is_multiple_of(WARM_COUNT) {
                let next = reads[index..].iter().take(WARM_COUNT);
                self.warm(next.map(|(_, read)| read.target.group));
            }
            let max_bytes = read.max_bytes.min(room);
            let portion = Portion {
                min_bytes: limits.min_bytes.saturating_sub(total_bytes),
                max_bytes,
                at_least_one: total_bytes == 0,
            };
            let mut reading = pin!(self.read_partition(read, portion));
            let result = match poll_immediate(&mut reading).await {
                Some(result) => result,
                None => {
                    self.prepare_reads(&reads[index + 1..], room - max_bytes);
                    reading.await
                }
            };
            let bytes = result.as_ref().map_or(0, size_bytes);
            // Once a batch has not fitted, looking for a smaller one could cost a disk read for
            // each partition that is left.
            let is_cut_short = result
                .as_ref()
                .is_ok_and(|it| it.next_offset < it.readable_end);
            room = if is_cut_short && max_bytes == room {
                0
            } else {
                room.saturating_sub(bytes)
            };
            total_bytes += bytes;
            results.push(result);
        }
        if results.iter().any(is_out_of_range) {
            Box::pin(self.confirm_ends(reads, &mut results)).await;
        }
        let waits = watch.may_wait && !suffices(&results, limits);
        for (&(slot, read), result) in reads.iter().zip(&results) {
            let Ok(fetched) = result else { continue };
            let is_idle = fetched.next_offset == read.offset && read.offset >= fetched.readable_end;
            if !(waits || (is_idle && watch.goes_on)) {
                continue;
            }
            // The lead may have been lost while another partition was read from the disk.
            let Ok(partition) = self.leader(read.target) else {
                watch.bell.signal.raise();
                continue;
            };
            // Or the aborts that this reader had to wait for may have been found.
            if fetched.readable_end < fetched.last_stable && partition.knows_aborts() {
                watch.bell.signal.raise();
            } else if is_idle {
                watch.bell.rest(slot);
            }
            partition.watch(fetched.high_watermark, &watch.bell, slot);
        }
        results
    }

    async fn read_partition(&self, read: &Read, portion: Portion) -> Result<Fetched, Refusal> {
        let (partition, offset) = (self.leader(read.target)?, read.offset);
        match read.isolation {
            Isolation::ReadUncommitted => partition.read(offset, portion).await,
            Isolation::ReadCommitted => partition.read_committed(offset, portion).await,
        }
    }

    /// While one partition waits for the disk, starts the next few that are sure to fit in `room`.
    fn prepare_reads(&self, reads: &[(usize, Read)], mut room: usize) {
        for (_, read) in reads.iter().take(PREPARED_READS_MAX) {
            let Some(left) = room.checked_sub(read.max_bytes.max(1)) else {
                return;
            };
            room = left;
            if let Ok(partition) = self.leader(read.target) {
                partition.prepare_read(read.offset, read.isolation, read.max_bytes);
            }
        }
    }

    /// A consumer gives up an offset that is out of range, so only a proven leader may say that.
    /// One that has been deposed unawares lacks the records that its successor has served.
    async fn confirm_ends(&self, reads: &[(usize, Read)], results: &mut Results) {
        let refused = reads
            .iter()
            .zip(results)
            .filter(|(_, it)| is_out_of_range(it));
        let confirmations = refused.map(async |((_, read), result)| {
            let confirmed = async {
                let partition = self.partition(read.target.group)?;
                if read.offset >= partition.log_start() {
                    partition.replica.confirm_lead().await?;
                }
                Ok::<_, Refusal>(())
            };
            if self.clock().timeout(CONFIRMATION_PATIENCE, confirmed).await != Some(Ok(())) {
                let cause = "this broker may no longer be the leader";
                *result = Err(Refusal::new(ErrorCode::NotLeaderOrFollower, cause));
            }
        });
        join_all(confirmations).await;
    }
}

fn is_out_of_range(result: &Result<Fetched, Refusal>) -> bool {
    result
        .as_ref()
        .is_err_and(|it| it.code == ErrorCode::OffsetOutOfRange)
}

fn has_batches(result: &Result<Fetched, Refusal>) -> bool {
    result.as_ref().is_ok_and(|it| !it.batches.is_empty())
}

fn size_bytes(fetched: &Fetched) -> usize {
    fetched.batches.iter().map(Bytes::len).sum()
}

/// Waiting is also pointless when a limit has cut a read short.
fn suffices(results: &Results, limits: FetchLimits) -> bool {
    let is_final = |result: &Result<Fetched, _>| {
        !result
            .as_ref()
            .is_ok_and(|it| it.next_offset >= it.readable_end)
    };
    results.iter().any(is_final)
        || results.iter().flatten().map(size_bytes).sum::<usize>() >= limits.min_bytes
}

/// Each shard read as though it had the limit to itself. This applies it in the request's order.
fn share_limit(reads: &[(usize, Read)], results: &mut Results, max_bytes: usize) {
    let mut total_bytes = 0;
    for ((_, read), result) in reads.iter().zip(results) {
        let Ok(fetched) = result else { continue };
        let room = read.max_bytes.min(max_bytes.saturating_sub(total_bytes));
        if total_bytes > 0 && size_bytes(fetched) > room {
            truncate(fetched, read.offset, room);
        }
        total_bytes += size_bytes(fetched);
    }
}

fn truncate(fetched: &mut Fetched, from: Offset, mut room: usize) {
    fetched.next_offset = from;
    for mut slice in std::mem::take(&mut fetched.batches) {
        let mut kept = 0;
        for (header, batch) in record::batches(&slice) {
            if kept + batch.len() > room {
                break;
            }
            (kept, fetched.next_offset) = (kept + batch.len(), header.end_offset());
        }
        let rest = slice.split_off(kept);
        fetched.batches.extend((kept > 0).then_some(slice));
        room -= kept;
        if !rest.is_empty() {
            break;
        }
    }
    fetched
        .aborted
        .retain(|it| it.first_offset < fetched.next_offset);
}
