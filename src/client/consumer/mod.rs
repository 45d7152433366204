//! The consumer: reads the partitions that it is given, each in order.
//!
//! A [`fetcher`] reads ahead in the background. The positions here are the truth, though: any change
//! of partitions or offsets drops the fetcher with all that it holds, and the next receive starts
//! another from those positions.

mod batch;
mod fetcher;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::AbortHandle;

pub use self::batch::Batch;
use self::fetcher::Fetcher;
use super::error::unanswered;
use super::metadata::no_such_partition;
use super::route::NO_HANDLE;
use super::transport::{Chunk, Cursor};
use super::{Client, Error, OffsetAt, Result, TopicPartition};
use crate::record::{Header, Isolation, Offset};
use crate::sys::prefetch_ahead;

const READ_BYTES_MAX: usize = 256 << 20;

/// Sizes above 256 MiB count as that.
#[derive(Clone, Debug)]
pub struct ConsumerOptions {
    /// The most that one partition contributes to one read. A larger batch still arrives.
    pub partition_bytes_max: usize,
    /// The most that a broker sends on a connection before it is asked for more.
    pub buffer_bytes_max: usize,
    pub out_of_range: OutOfRange,
    /// `ReadCommitted` skips aborted records, and waits at a transaction until it has ended.
    pub isolation: Isolation,
}

impl Default for ConsumerOptions {
    fn default() -> Self {
        Self {
            partition_bytes_max: 1 << 20,
            buffer_bytes_max: 8 << 20,
            out_of_range: OutOfRange::Start,
            isolation: Isolation::ReadCommitted,
        }
    }
}

/// Where to go when a position is not in the log, as after retention has deleted it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutOfRange {
    Start,
    End,
    /// Receiving fails until the partition is assigned again.
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    Start,
    End,
    Offset(Offset),
    /// The first record at or after this time, in milliseconds since 1970, or else the end.
    Time(i64),
}

pub struct Consumer {
    client: Client,
    options: ConsumerOptions,
    /// Each assigned partition's index in `positions`.
    indexes: BTreeMap<TopicPartition, usize>,
    /// The next offset to return from each partition.
    positions: Vec<(TopicPartition, Offset)>,
    reading: Option<Reading>,
}

struct Reading {
    fetcher: AbortHandle,
    arrivals: mpsc::Receiver<Result<Vec<Chunk>>>,
    chunks: VecDeque<Chunk>,
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.fetcher.abort();
    }
}

impl Client {
    /// A consumer with no partitions yet.
    pub fn consumer(&self, options: ConsumerOptions) -> Consumer {
        Consumer {
            client: self.clone(),
            options: ConsumerOptions {
                partition_bytes_max: options.partition_bytes_max.clamp(1, READ_BYTES_MAX),
                buffer_bytes_max: options.buffer_bytes_max.clamp(1, READ_BYTES_MAX),
                ..options
            },
            indexes: BTreeMap::new(),
            positions: Vec::new(),
            reading: None,
        }
    }
}

impl Consumer {
    /// Starts reading these partitions at `from`, or moves there if they are assigned already.
    pub async fn assign(
        &mut self,
        topic: &str,
        partitions: impl IntoIterator<Item = i32>,
        from: Seek,
    ) -> Result<()> {
        let partitions = Vec::from_iter(partitions);
        let count = self.client.topic(topic).await?.partitions.len();
        if let Some(&missing) = partitions.iter().find(|&&index| index as usize >= count) {
            return Err(no_such_partition(topic, missing, count));
        }
        let offsets = self
            .client
            .seek(topic, &partitions, from, self.options.isolation)
            .await?;
        let topic = Arc::<str>::from(topic);
        for (partition, offset) in partitions.into_iter().zip(offsets) {
            self.set_position(TopicPartition::new(topic.clone(), partition), offset);
        }
        Ok(())
    }

    /// As [`assign`](Self::assign), for all of the partitions that the topic has now.
    pub async fn assign_all(&mut self, topic: &str, from: Seek) -> Result<()> {
        let count = self.client.topic(topic).await?.partitions.len();
        self.assign(topic, 0..count as i32, from).await
    }

    /// As [`assign`](Self::assign) with [`Seek::Offset`], but without asking the broker: a partition
    /// that does not exist is reported by a later receive.
    pub fn seek(&mut self, topic: &str, partition: i32, offset: Offset) {
        self.set_position(TopicPartition::new(topic, partition), offset);
    }

    pub(super) fn set_position(&mut self, name: TopicPartition, offset: Offset) {
        self.reading = None;
        let index = *self
            .indexes
            .entry(name.clone())
            .or_insert(self.positions.len());
        match self.positions.get_mut(index) {
            Some((_, position)) => *position = offset,
            None => self.positions.push((name, offset)),
        }
    }

    pub fn unassign(&mut self, topic: &str, partition: i32) {
        if let Some(index) = self.indexes.remove(&TopicPartition::new(topic, partition)) {
            self.reading = None;
            self.positions.swap_remove(index);
            if let Some((moved, _)) = self.positions.get(index) {
                self.indexes.insert(moved.clone(), index);
            }
        }
    }

    /// The offset after the last batch received from this partition, if it is assigned.
    pub fn position(&self, topic: &str, partition: i32) -> Option<Offset> {
        let index = self.indexes.get(&TopicPartition::new(topic, partition))?;
        Some(self.positions[*index].1)
    }

    /// Each assigned partition, with its position.
    pub fn assignment(&self) -> impl Iterator<Item = (&TopicPartition, Offset)> {
        self.indexes
            .iter()
            .map(|(name, &index)| (name, self.positions[index].1))
    }

    /// Waits for the next batch from any assigned partition. Cancelling it loses nothing.
    ///
    /// Lost connections and moved leaders are dealt with here. An error means that they have kept
    /// failing for the request timeout, or that retrying cannot help; calling again carries on.
    pub async fn recv(&mut self) -> Result<Batch> {
        loop {
            if let Some(batch) = self.next_batch()? {
                return Ok(batch);
            }
            let reading = self.reading();
            reading.chunks = reading.arrivals.recv().await.ok_or(Error::Stopped)??.into();
        }
    }

    /// The next batch, if one has arrived already.
    pub fn try_recv(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(batch) = self.next_batch()? {
                return Ok(Some(batch));
            }
            let reading = self.reading();
            match reading.arrivals.try_recv() {
                Ok(chunks) => reading.chunks = chunks?.into(),
                Err(mpsc::error::TryRecvError::Empty) => return Ok(None),
                Err(mpsc::error::TryRecvError::Disconnected) => return Err(Error::Stopped),
            }
        }
    }

    fn reading(&mut self) -> &mut Reading {
        self.reading.get_or_insert_with(|| {
            let cursors = self
                .positions
                .iter()
                .enumerate()
                .map(|(index, (name, offset))| Cursor {
                    name: name.clone(),
                    index,
                    handle: NO_HANDLE,
                    offset: *offset,
                    out_of_range: false,
                });
            let (sender, arrivals) = mpsc::channel(1);
            let fetcher = Fetcher {
                client: self.client.clone(),
                options: self.options.clone(),
                arrivals: sender,
            };
            Reading {
                fetcher: self.client.spawn(fetcher.run(cursors.collect())),
                arrivals,
                chunks: VecDeque::new(),
            }
        })
    }

    /// A damaged batch is not passed over: the position stays before it.
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Some(Reading { chunks, .. }) = &mut self.reading else {
            return Ok(None);
        };
        while let Some(chunk) = chunks.front_mut() {
            let Some(header) = Header::parse(&chunk.batches) else {
                chunks.pop_front();
                continue;
            };
            let (size, end) = (header.size(), header.end_offset());
            prefetch_ahead(&chunk.batches, size);
            let bytes = chunk.batches.split_to(size);
            if end <= chunk.from {
                continue;
            }
            let (name, position) = &mut self.positions[chunk.index];
            let batch = Batch::new(name.clone(), bytes, chunk.from, chunk.high_watermark);
            match batch {
                Ok(_) => *position = end,
                Err(_) => self.reading = None,
            }
            return batch.map(Some);
        }
        Ok(None)
    }
}

impl Client {
    /// The offset that `to` means in each of these partitions.
    pub(super) async fn seek(
        &self,
        topic: &str,
        partitions: &[i32],
        to: Seek,
        isolation: Isolation,
    ) -> Result<Vec<Offset>> {
        let bound = match to {
            _ if partitions.is_empty() => return Ok(Vec::new()),
            Seek::Offset(offset) if offset < Offset(0) => {
                return Err(Error::Invalid(format!(
                    "offsets start at 0, so {offset} is not one"
                )));
            }
            Seek::Offset(offset) => return Ok(vec![offset; partitions.len()]),
            Seek::Start => OffsetAt::Start,
            Seek::End | Seek::Time(_) => OffsetAt::end_for(isolation),
        };
        // The end is read first, so that a record written between the two questions is not skipped.
        let mut found = self.find_offsets(topic, partitions, bound).await?;
        if let Seek::Time(time_ms) = to {
            let timed = self
                .find_offsets(topic, partitions, OffsetAt::Time(time_ms))
                .await?;
            found = timed
                .into_iter()
                .zip(found)
                .map(|(timed, end)| timed.or(end))
                .collect();
        }
        found
            .into_iter()
            .map(|found| Ok(found.ok_or_else(unanswered)?.offset))
            .collect()
    }
}
