//! Producers, consumers and groups carrying on while the brokers of a cluster fail in turn.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use leat::client::{Delivery, GroupOptions};
use rustix::process::Signal;

use super::*;

const PARTITIONS: i32 = 6;

/// Numbered records that flow through every partition for as long as the scenario lasts.
#[derive(Default)]
struct Flow {
    acknowledged: Cell<usize>,
    /// The longest that a round of records has waited since this was last taken.
    longest_wait: Cell<Duration>,
    /// How many records each reader has had from each partition.
    read: RefCell<[[usize; PARTITIONS as usize]; 2]>,
}

impl Flow {
    async fn write(&self, writer: &TopicWriter) {
        for round in 0.. {
            let (value, began) = (round.to_string(), Instant::now());
            let send = |partition| writer.try_send(to_partition(partition, &value)).unwrap();
            for delivery in Vec::<Delivery>::from_iter((0..PARTITIONS).map(send)) {
                assert_eq!(delivery.await.unwrap().offset.0, round as i64);
            }
            self.longest_wait
                .update(|longest| longest.max(began.elapsed()));
            self.acknowledged.set(round + 1);
            sleep(Duration::from_millis(5)).await;
        }
    }

    async fn read(&self, reader: usize, mut recv: impl AsyncFnMut() -> Batch) {
        loop {
            let batch = recv().await;
            let next = &mut self.read.borrow_mut()[reader][batch.partition() as usize];
            for value in values(&batch) {
                assert_eq!(value, next.to_string());
                *next += 1;
            }
        }
    }

    /// Waits until new records have reached both readers by way of every partition.
    async fn goes_on(&self, after: &str) {
        let goal = self.acknowledged.get() + 10;
        until(async || {
            self.read
                .borrow()
                .as_flattened()
                .iter()
                .all(|read| *read >= goal)
        })
        .await;
        eprintln!(
            "{after}: writes waited for up to {:?}",
            self.longest_wait.take()
        );
    }
}

async fn until_all_in_sync(client: &Client, topic: &str) {
    until(async || {
        let partitions = client.topic(topic).await.unwrap().partitions;
        partitions.iter().all(|it| it.in_sync.len() == 3)
    })
    .await;
}

async fn survives_each_kind_of_failure(protocol: Protocol) {
    let mut brokers = Broker::cluster(&[1, 2, 3]);
    // So patient that only a client which finds its own way round a hung broker gets through.
    let options = ClientOptions {
        protocol,
        request_timeout: PATIENCE * 2,
        ..Default::default()
    };
    let client = Client::connect(&brokers[0].address, options).await.unwrap();
    until(async || client.cluster().await.unwrap().brokers.len() == 3).await;
    let (topic, flow) = (new_topic(&client, PARTITIONS).await, Flow::default());
    let writer = writer(&client, &topic).await;
    let mut consumer = client.consumer(Default::default());
    consumer.assign_all(&topic, Seek::Start).await.unwrap();
    let (topics, options) = ([topic.as_str()], GroupOptions::default());
    let joining = client.group_consumer("readers", &topics, Default::default(), options);
    let mut member = joining.await.unwrap();

    let failures = async {
        flow.goes_on("at first").await;
        for (broker, signal) in brokers
            .iter_mut()
            .zip([Signal::STOP, Signal::KILL, Signal::TERM])
        {
            until_all_in_sync(&client, &topic).await;
            until(async || {
                let partitions = client.topic(&topic).await.unwrap().partitions;
                partitions
                    .iter()
                    .all(|it| it.leader == Some(it.replicas[0]))
            })
            .await;
            broker.signal(signal);
            flow.goes_on(&format!("{protocol}, {signal:?}")).await;
            match signal {
                Signal::STOP => broker.signal(Signal::CONT),
                _ => broker.restart(),
            }
        }
        until_all_in_sync(&client, &topic).await;
        flow.goes_on("at last").await;
    };
    tokio::select! {
        () = failures => {}
        () = flow.write(&writer) => {}
        () = flow.read(0, async || consumer.recv().await.unwrap()) => {}
        () = flow.read(1, async || member.recv().await.unwrap()) => {}
    }
    member.commit().await.unwrap();
}

#[tokio::test]
async fn every_record_is_written_and_read_once_through_a_pause_a_kill_and_a_stop() {
    for protocol in [Protocol::Kafka, Protocol::Native] {
        let scenario = timeout(PATIENCE, survives_each_kind_of_failure(protocol));
        scenario.await.expect("the scenario hangs");
    }
}

#[tokio::test]
async fn a_broker_that_knows_of_no_leader_is_not_the_only_one_asked() {
    // A lone broker with the same topic stands in for the majority that the first cannot reach.
    let (mut cut_off, majority) = (Broker::cluster(&[1, 1]), Broker::start());
    let mut topic = NewTopic::new(unique_name(), 1);
    for (broker, replicas) in [(&cut_off[0], 2), (&majority, 1)] {
        topic.replication_factor = Some(replicas);
        let client = connect(&broker.address, Protocol::Kafka).await;
        client.create_topic(&topic).await.unwrap();
    }
    cut_off[1].kill();
    let bootstrap = format!("{},{}", cut_off[0].address, majority.address);
    let client = connect(&bootstrap, Protocol::Kafka).await;
    write(&writer(&client, &topic.name).await, 0, &["through"]).await;
    assert_eq!(read_all(&client, &topic.name).await, [["through"]]);
}
