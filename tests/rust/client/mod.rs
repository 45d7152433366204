//! The client library against a real broker, over each protocol.

mod admin;
mod cluster;
mod consume;
mod examples;
mod faults;
mod groups;
mod produce;
mod transactions;

use std::time::Duration;

use leat::client::{
    Batch, Client, ClientOptions, Message, NewTopic, OffsetAt, ProducerOptions, Protocol, Seek,
    TopicWriter,
};
use tokio::time::{sleep, timeout};

use crate::broker::Broker;

/// Far longer than any scenario takes. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs a scenario once for each protocol that the broker speaks.
async fn on_each_protocol(scenario: impl AsyncFn(&Client, &Broker)) {
    let broker = Broker::any();
    for protocol in [Protocol::Kafka, Protocol::Native] {
        if protocol == Protocol::Kafka || broker.is_leat() {
            eprintln!("over the {protocol} protocol");
            let client = connect(&broker.address, protocol).await;
            timeout(PATIENCE, scenario(&client, &broker))
                .await
                .expect("the scenario hangs");
        }
    }
}

async fn connect(address: &str, protocol: Protocol) -> Client {
    let options = ClientOptions {
        protocol,
        ..Default::default()
    };
    Client::connect(address, options).await.unwrap()
}

fn unique_name() -> String {
    format!("test-{:016x}", fastrand::u64(..))
}

async fn new_topic(client: &Client, partitions: i32) -> String {
    new_topic_with(client, partitions, &[]).await
}

async fn new_topic_with(client: &Client, partitions: i32, settings: &[(&str, &str)]) -> String {
    let mut topic = NewTopic::new(unique_name(), partitions);
    topic.settings = settings
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect();
    client.create_topic(&topic).await.unwrap();
    topic.name
}

async fn writer(client: &Client, topic: &str) -> TopicWriter {
    writer_with(client, topic, Default::default()).await
}

async fn writer_with(client: &Client, topic: &str, options: ProducerOptions) -> TopicWriter {
    let producer = client.producer(options).await.unwrap();
    producer.topic(topic).await.unwrap()
}

fn to_partition(partition: i32, value: &str) -> Message<'_> {
    let partition = Some(partition);
    Message {
        partition,
        ..Message::new(value)
    }
}

/// Writes the values as one batch.
async fn write(writer: &TopicWriter, partition: i32, values: &[&str]) {
    let send = |value| writer.try_send(to_partition(partition, value)).unwrap();
    for delivery in Vec::from_iter(values.iter().copied().map(send)) {
        delivery.await.unwrap();
    }
}

fn values(batch: &Batch) -> Vec<String> {
    let values = batch
        .records()
        .map(|record| record.unwrap().value.unwrap().to_vec());
    values
        .map(|value| String::from_utf8(value).unwrap())
        .collect()
}

/// Every batch in a topic.
async fn read_batches(client: &Client, topic: &str) -> Vec<Batch> {
    let ends = client.offsets(topic, OffsetAt::End).await.unwrap();
    let mut consumer = client.consumer(Default::default());
    consumer.assign_all(topic, Seek::Start).await.unwrap();
    let mut batches = Vec::new();
    for (partition, end) in (0..).zip(ends) {
        while consumer.position(topic, partition) < end.map(|end| end.offset) {
            batches.push(consumer.recv().await.unwrap());
        }
    }
    batches
}

/// Every value in a topic, by partition.
async fn read_all(client: &Client, topic: &str) -> Vec<Vec<String>> {
    let mut all = vec![Vec::new(); client.topic(topic).await.unwrap().partitions.len()];
    for batch in read_batches(client, topic).await {
        all[batch.partition() as usize].extend(values(&batch));
    }
    all
}

async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        sleep(Duration::from_millis(5)).await;
    }
}
