//! The client for programs that have no async runtime.
//!
//! A [`Client`] owns a thread that does its networking. The calls mean the same as their async
//! namesakes, and must not be made from async code.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::client::{
    self, Batch, ClientOptions, ConsumerOptions, Delivered, Delivery, Error, Found, GroupOptions,
    Message, NewTopic, Offset, OffsetAt, ProducerOptions, Result, Seek, Topic, TopicPartition,
};

/// The networking thread. It ends when the last client, producer or consumer is dropped.
struct Background {
    runtime: Handle,
    _alive: oneshot::Sender<()>,
}

impl Background {
    fn start() -> std::io::Result<Arc<Self>> {
        let runtime = Builder::new_current_thread()
            .enable_io()
            .enable_time()
            .build()?;
        let (alive, dropped) = oneshot::channel();
        let background = Self {
            runtime: runtime.handle().clone(),
            _alive: alive,
        };
        thread::Builder::new()
            .name("leat-client".into())
            .spawn(move || runtime.block_on(dropped))?;
        Ok(Arc::new(background))
    }

    fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(call)
    }

    /// `None` if the time passes first.
    fn wait_for<T>(
        &self,
        timeout: Duration,
        call: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        self.wait(async { tokio::time::timeout(timeout, call).await.ok().transpose() })
    }
}

#[derive(Clone)]
pub struct Client {
    inner: client::Client,
    background: Arc<Background>,
}

impl Client {
    pub fn connect(bootstrap: &str, options: ClientOptions) -> Result<Self> {
        let background =
            Background::start().map_err(|cause| Error::connection(bootstrap, cause))?;
        let inner = background.wait(client::Client::connect(bootstrap, options))?;
        Ok(Self { inner, background })
    }

    /// Makes any call of the async client, such as `client.call(async |it| it.cluster().await)`.
    pub fn call<T>(&self, call: impl AsyncFnOnce(&client::Client) -> T) -> T {
        self.background.wait(call(&self.inner))
    }

    pub fn create_topic(&self, topic: &NewTopic) -> Result<()> {
        self.background.wait(self.inner.create_topic(topic))
    }

    pub fn delete_topic(&self, name: &str) -> Result<()> {
        self.background.wait(self.inner.delete_topic(name))
    }

    pub fn topics(&self) -> Result<Vec<Topic>> {
        self.background.wait(self.inner.topics())
    }

    pub fn offsets(&self, topic: &str, at: OffsetAt) -> Result<Vec<Option<Found>>> {
        self.background.wait(self.inner.offsets(topic, at))
    }

    pub fn producer(&self, options: ProducerOptions) -> Result<Producer> {
        let inner = self.background.wait(self.inner.producer(options))?;
        let background = self.background.clone();
        Ok(Producer { inner, background })
    }

    pub fn transactional_producer(
        &self,
        id: &str,
        timeout: Duration,
        options: ProducerOptions,
    ) -> Result<TransactionalProducer> {
        let inner = self
            .background
            .wait(self.inner.transactional_producer(id, timeout, options))?;
        let background = self.background.clone();
        Ok(TransactionalProducer { inner, background })
    }

    pub fn consumer(&self, options: ConsumerOptions) -> Consumer {
        let (inner, background) = (self.inner.consumer(options), self.background.clone());
        Consumer { inner, background }
    }

    pub fn group_consumer(
        &self,
        group: &str,
        topics: &[&str],
        options: ConsumerOptions,
        group_options: GroupOptions,
    ) -> Result<GroupConsumer> {
        let inner = self.background.wait(self.inner.group_consumer(
            group,
            topics,
            options,
            group_options,
        ))?;
        let background = self.background.clone();
        Ok(GroupConsumer { inner, background })
    }
}

/// Call [`flush`](Self::flush) before dropping it, or unsent records are lost.
#[derive(Clone)]
pub struct Producer {
    inner: client::Producer,
    background: Arc<Background>,
}

impl Producer {
    pub fn topic(&self, name: &str) -> Result<TopicWriter> {
        let inner = self.background.wait(self.inner.topic(name))?;
        let background = self.background.clone();
        Ok(TopicWriter { inner, background })
    }

    pub fn flush(&self) -> Result<()> {
        self.background.wait(self.inner.flush())
    }
}

pub struct TransactionalProducer {
    inner: client::TransactionalProducer,
    background: Arc<Background>,
}

impl TransactionalProducer {
    pub fn topic(&self, name: &str) -> Result<TopicWriter> {
        let inner = self.background.wait(self.inner.topic(name))?;
        let background = self.background.clone();
        Ok(TopicWriter { inner, background })
    }

    pub fn begin(&mut self) -> Result<()> {
        self.inner.begin()
    }

    pub fn send_offsets(&mut self, consumer: &mut GroupConsumer) -> Result<()> {
        self.background
            .wait(self.inner.send_offsets(&mut consumer.inner))
    }

    pub fn send_group_offsets(
        &mut self,
        group: &str,
        offsets: &BTreeMap<TopicPartition, Offset>,
    ) -> Result<()> {
        self.background
            .wait(self.inner.send_group_offsets(group, offsets))
    }

    pub fn commit(&mut self) -> Result<()> {
        self.background.wait(self.inner.commit())
    }

    pub fn abort(&mut self) -> Result<()> {
        self.background.wait(self.inner.abort())
    }
}

#[derive(Clone)]
pub struct TopicWriter {
    inner: client::TopicWriter,
    background: Arc<Background>,
}

impl TopicWriter {
    /// Blocks only while the buffer is full. [`Delivery::wait`] blocks for the result.
    pub fn send(&self, message: Message<'_>) -> Result<Delivery> {
        match self.inner.try_send(message) {
            Err(Error::BufferFull) => self.background.wait(self.inner.send(message)),
            result => result,
        }
    }

    pub fn try_send(&self, message: Message<'_>) -> Result<Delivery> {
        self.inner.try_send(message)
    }

    pub fn partition_count(&self) -> i32 {
        self.inner.partition_count()
    }
}

impl Delivery {
    /// Blocks until the result is known. Async code awaits the delivery instead.
    pub fn wait(self) -> Result<Delivered> {
        futures::executor::block_on(self)
    }
}

pub struct Consumer {
    inner: client::Consumer,
    background: Arc<Background>,
}

impl Consumer {
    pub fn assign(
        &mut self,
        topic: &str,
        partitions: impl IntoIterator<Item = i32>,
        from: Seek,
    ) -> Result<()> {
        self.background
            .wait(self.inner.assign(topic, partitions, from))
    }

    pub fn assign_all(&mut self, topic: &str, from: Seek) -> Result<()> {
        self.background.wait(self.inner.assign_all(topic, from))
    }

    pub fn unassign(&mut self, topic: &str, partition: i32) {
        self.inner.unassign(topic, partition);
    }

    pub fn position(&self, topic: &str, partition: i32) -> Option<Offset> {
        self.inner.position(topic, partition)
    }

    pub fn recv(&mut self) -> Result<Batch> {
        self.background.wait(self.inner.recv())
    }

    /// `None` if nothing arrives in time.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Batch>> {
        self.background.wait_for(timeout, self.inner.recv())
    }

    pub fn try_recv(&mut self) -> Result<Option<Batch>> {
        self.inner.try_recv()
    }
}

pub struct GroupConsumer {
    inner: client::GroupConsumer,
    background: Arc<Background>,
}

impl GroupConsumer {
    pub fn recv(&mut self) -> Result<Batch> {
        self.background.wait(self.inner.recv())
    }

    /// `None` if nothing arrives in time.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Batch>> {
        self.background.wait_for(timeout, self.inner.recv())
    }

    pub fn recv_or_rebalance(&mut self) -> Result<Option<Batch>> {
        self.background.wait(self.inner.recv_or_rebalance())
    }

    pub fn assignment(&self) -> impl Iterator<Item = (&TopicPartition, Offset)> {
        self.inner.assignment()
    }

    pub fn seek(&mut self, topic: &str, partition: i32, offset: Offset) -> Result<()> {
        self.inner.seek(topic, partition, offset)
    }

    pub fn commit(&mut self) -> Result<()> {
        self.background.wait(self.inner.commit())
    }

    pub fn rewind(&mut self) -> Result<()> {
        self.background.wait(self.inner.rewind())
    }

    pub fn close(self) -> Result<()> {
        self.background.wait(self.inner.close())
    }
}
