//! The producer: ordered, idempotent and bounded in memory.
//!
//! A send takes one lock and encodes its record straight into a batch in the [`buffer`]. Each
//! connection has a task, a [`lane`], that ships batches when its [`pacer`] says so. Whatever goes
//! wrong stalls the partitions concerned, until the [`supervisor`] has found them a route again.

mod batch;
mod buffer;
mod delivery;
mod lane;
mod options;
mod pacer;
mod partitioner;
mod queue;
#[cfg(test)]
mod simulation;
mod supervisor;
mod transactional;

use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::sync::Notify;

use self::batch::Finished;
use self::buffer::Buffer;
pub use self::delivery::{BatchReport, Delivered, Delivery};
pub use self::options::{Batching, Message, OnBatch, ProducerOptions};
pub use self::partitioner::{Murmur2, Partitioner, Route};
use self::queue::Identity;
use self::supervisor::{Supervisor, new_identity};
pub use self::transactional::TransactionalProducer;
use super::{Client, Error, Result, lock};

/// Sends records to any number of topics. Cheap to clone, and usable from any thread.
///
/// After the last handle is dropped it goes on sending what it holds, for as long as the runtime
/// lasts. Call [`flush`](Self::flush) before the program ends.
#[derive(Clone)]
pub struct Producer(Arc<Owner>);

/// A producer's handle on one topic. Cheap to clone.
#[derive(Clone)]
pub struct TopicWriter {
    owner: Arc<Owner>,
    topic: usize,
}

/// The users' share in the producer. Its tasks hold only [`Shared`].
struct Owner(Arc<Shared>);

struct Shared {
    client: Client,
    options: ProducerOptions,
    transactional_id: Option<String>,
    buffer: Mutex<Buffer>,
    /// Held while batches are finished and reported, to keep reports in order. Locked first.
    finished: Mutex<Vec<Finished>>,
    room: Notify,
    attention: Notify,
}

impl Client {
    pub async fn producer(&self, options: ProducerOptions) -> Result<Producer> {
        options.validate()?;
        let identity = match options.idempotent {
            true => Some(self.retry(|| new_identity(self)).await?),
            false => None,
        };
        Ok(self.start_producer(options, identity, None))
    }

    fn start_producer(
        &self,
        options: ProducerOptions,
        identity: Option<Identity>,
        transactional_id: Option<String>,
    ) -> Producer {
        let shared = Arc::new(Shared {
            transactional_id,
            client: self.clone(),
            buffer: Mutex::new(Buffer::new(options.clone(), identity)),
            options,
            finished: Mutex::default(),
            room: Notify::new(),
            attention: Notify::new(),
        });
        self.spawn(Supervisor(shared.clone()).run());
        Producer(Arc::new(Owner(shared)))
    }
}

impl Producer {
    /// Looks a topic up and starts connecting to its leaders. Keep the result: this asks the broker.
    pub async fn topic(&self, name: &str) -> Result<TopicWriter> {
        let shared = &self.0.0;
        if !shared.options.create_topics {
            shared.client.topic(name).await?;
        }
        let topic = shared.client.retry(|| shared.look_up(name)).await?;
        let owner = self.0.clone();
        Ok(TopicWriter { owner, topic })
    }

    /// Sends everything now, and waits until each record sent before this call has its result.
    /// Fails with the first failed delivery since the last flush.
    pub async fn flush(&self) -> Result<()> {
        let shared = &self.0.0;
        for delivery in shared.settle(|buffer, _| buffer.flush()) {
            let _ = delivery.await;
        }
        lock(&shared.buffer).take_failure().map_or(Ok(()), Err)
    }
}

impl TopicWriter {
    /// Copies a record into its batch, or fails with [`Error::BufferFull`].
    #[inline]
    pub fn try_send(&self, message: Message<'_>) -> Result<Delivery> {
        let timestamp = message.timestamp.unwrap_or_else(now_ms);
        lock(&self.owner.0.buffer).admit(self.topic, &message, timestamp)
    }

    /// Copies a record into its batch, waiting for room in the buffer if need be. It does not wait
    /// for the broker: the [`Delivery`] does. If cancelled, it has sent nothing.
    pub async fn send(&self, message: Message<'_>) -> Result<Delivery> {
        // On a single thread, a loop of sends would otherwise keep the connections from running.
        tokio::task::coop::consume_budget().await;
        let mut room = None;
        loop {
            match self.try_send(message) {
                Err(Error::BufferFull) => {}
                result => return result,
            }
            // Listening starts before the next try, so memory freed after that try is not missed.
            match room.take() {
                None => room = Some(self.owner.0.room.notified()),
                Some(room) => room.await,
            }
        }
    }

    /// As last heard. Added partitions are noticed within half a minute.
    pub fn partition_count(&self) -> i32 {
        lock(&self.owner.0.buffer).partition_count(self.topic)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        lock(&self.0.buffer).close();
        self.0.attention.notify_one();
    }
}

impl Shared {
    /// Changes the buffer, and then, with it unlocked, reports the batches that finished.
    fn settle<T>(&self, change: impl FnOnce(&mut Buffer, &mut Vec<Finished>) -> T) -> T {
        let mut finished = lock(&self.finished);
        let mut buffer = lock(&self.buffer);
        let output = change(&mut buffer, &mut finished);
        let wakeups = buffer.release(&finished);
        drop(buffer);
        for batch in finished.drain(..) {
            if let Some(on_batch) = &self.options.on_batch {
                on_batch(&BatchReport {
                    topic: &batch.name.topic,
                    partition: batch.name.partition,
                    record_count: batch.record_count,
                    bytes: batch.bytes,
                    result: &batch.result,
                });
            }
            batch.outcome.publish(batch.result);
        }
        if wakeups.senders {
            self.room.notify_waiters();
        }
        if wakeups.supervisor {
            self.attention.notify_one();
        }
        output
    }
}

pub(crate) fn now_ms() -> i64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.map_or(0, |elapsed| elapsed.as_millis() as i64)
}
