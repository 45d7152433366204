//! Fetching, with Kafka's rules for sizes and for waiting.

use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;

use super::{Broker, Caller, Fetched, Isolation, Target, may};
use crate::error::{ErrorCode, Refusal};
use crate::record::{self, Offset};
use crate::runtime::Signal;
use crate::storage::Payload;

/// A waiting request holds memory, so it gets an empty answer after this long at most.
const WAIT_MAX: Duration = Duration::from_secs(30);
const CONFIRMATION_PATIENCE: Duration = Duration::from_secs(5);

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

type Results = Vec<Result<Fetched, Refusal>>;

impl Broker {
    /// Answers once there are `min_bytes`, or an error, or `max_wait` has passed. The first
    /// partition with records yields a whole batch, whatever the limits.
    pub async fn fetch(
        self: &Rc<Self>,
        caller: &Caller,
        reads: &[Read],
        limits: FetchLimits,
    ) -> Results {
        let deadline = self.clock().now() + limits.max_wait.min(WAIT_MAX);
        let max_bytes = limits.max_bytes.min(self.memory.fetch_bytes_max());
        let limits = FetchLimits {
            max_bytes,
            ..limits
        };
        let mut has_waited = false;
        loop {
            self.memory.reply_room().await;
            let wait = deadline.saturating_sub(self.clock().now());
            let signal = (!wait.is_zero()).then(Arc::<Signal>::default);
            let watcher = signal.as_ref().map(Arc::downgrade);
            let read_here = async move |broker: Rc<Self>, reads: Vec<Read>| {
                broker.read_here(&reads, limits, watcher).await
            };
            let mut results = self
                .scatter(reads.to_vec(), |read| Some(read.target.group), read_here)
                .await;
            match signal.filter(|_| !suffices(&results, limits)) {
                Some(signal) => {
                    drop(results);
                    self.clock().timeout(wait, signal.wait()).await;
                    has_waited = true;
                }
                None => {
                    if has_waited && !caller.is_above_acls() {
                        self.withhold_revoked(caller, reads, &mut results);
                    }
                    share_limit(reads, &mut results, max_bytes);
                    self.count_fetch(reads, &results);
                    return results;
                }
            }
        }
    }

    /// A fetch that was waiting when its right was revoked must not get what was written since.
    fn withhold_revoked(&self, caller: &Caller, reads: &[Read], results: &mut Results) {
        let access = self.access(caller);
        for (read, result) in reads.iter().zip(results) {
            if result.as_ref().is_ok_and(|it| !it.batches.is_empty())
                && let Err(refusal) = access.target::<may::Read>(read.target.group)
            {
                *result = Err(refusal);
            }
        }
    }

    /// Reads this shard's partitions, and has them raise `watcher` if that does not suffice.
    async fn read_here(
        &self,
        reads: &[Read],
        limits: FetchLimits,
        watcher: Option<Weak<Signal>>,
    ) -> Results {
        let (mut results, mut total_bytes) = (Vec::with_capacity(reads.len()), 0);
        let mut room = limits.max_bytes;
        for read in reads {
            let max_bytes = read.max_bytes.min(room);
            let (offset, is_first) = (read.offset, total_bytes == 0);
            let result = match (self.leader(read.target), read.isolation) {
                (Ok(it), Isolation::ReadUncommitted) => it.read(offset, max_bytes, is_first).await,
                (Ok(it), Isolation::ReadCommitted) => {
                    it.read_committed(offset, max_bytes, is_first).await
                }
                (Err(refusal), _) => Err(refusal),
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
        if let Some(watcher) = watcher.filter(|_| !suffices(&results, limits)) {
            for (read, fetched) in reads.iter().zip(results.iter().flatten()) {
                if let Ok(partition) = self.partition(read.target.group) {
                    partition.watch(fetched.high_watermark, &watcher);
                }
            }
        }
        results
    }

    /// A consumer gives up an offset that is out of range, so only a proven leader may say that.
    /// One that has been deposed unawares lacks the records that its successor has served.
    async fn confirm_ends(&self, reads: &[Read], results: &mut Results) {
        let refused = reads
            .iter()
            .zip(results)
            .filter(|(_, it)| is_out_of_range(it));
        let confirmations = refused.map(async |(read, result)| {
            let confirmed = async {
                let partition = self.partition(read.target.group)?;
                let replica = &partition.replica;
                if read.offset >= partition.log_start() && !replica.is_sole_voter() {
                    replica.committed(replica.propose(Payload::Blank)?).await?;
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
fn share_limit(reads: &[Read], results: &mut Results, max_bytes: usize) {
    let mut total_bytes = 0;
    for (read, result) in reads.iter().zip(results) {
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
