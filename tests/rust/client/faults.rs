//! Order and exactly-once writing while connections are cut and the broker is killed.

use std::cell::Cell;

use leat::client::Error;

use super::*;
use crate::proxy::Proxy;

const PARTITIONS: i32 = 4;

/// Writes and reads numbered records without a pause while `faults` runs, and checks that both the
/// reader and the log have each once, in order. `faults` can watch the count of records read.
async fn check_stream_survives(client: &Client, faults: impl AsyncFnOnce(&Cell<usize>)) {
    let topic = new_topic(client, PARTITIONS).await;
    let options = ProducerOptions {
        batch_records_max: 7,
        buffer_bytes_max: 20_000,
        ..Default::default()
    };
    let producer = client.producer(options).await.unwrap();
    let writer = producer.topic(&topic).await.unwrap();
    let mut consumer = client.consumer(Default::default());
    consumer.assign_all(&topic, Seek::Start).await.unwrap();

    let mut sent = vec![Vec::new(); PARTITIONS as usize];
    let (mut received, read_count) = (sent.clone(), Cell::new(0));
    let mut read_one = async || {
        let batch = consumer.recv().await.unwrap();
        let values = values(&batch);
        read_count.set(read_count.get() + values.len());
        received[batch.partition() as usize].extend(values);
    };
    let writing = async {
        for number in 0.. {
            let (partition, value) = (number % PARTITIONS, number.to_string());
            writer.send(to_partition(partition, &value)).await.unwrap();
            sent[partition as usize].push(value);
        }
    };
    tokio::select! {
        () = faults(&read_count) => {}
        () = writing => {}
        _ = async { loop { read_one().await } } => {}
    }
    producer.flush().await.unwrap();
    while read_count.get() < sent.iter().map(Vec::len).sum() {
        read_one().await;
    }
    assert!(
        received == sent,
        "the consumer saw something else than was sent"
    );
    assert!(
        read_all(client, &topic).await == sent,
        "the log holds something else than was sent"
    );
}

async fn progress(read_count: &Cell<usize>) {
    let goal = read_count.get() + 1_000;
    until(async || read_count.get() >= goal).await;
}

#[tokio::test]
async fn lost_acknowledgements_and_cut_connections_repeat_and_reorder_nothing() {
    on_each_protocol(async |client, broker| {
        let proxy = Proxy::start(&broker.address).await;
        let client = connect(&proxy.address, client.protocol()).await;
        check_stream_survives(&client, async |read_count| {
            for round in 0..8 {
                progress(read_count).await;
                if round % 2 == 0 {
                    proxy.mute();
                    until(async || proxy.has_swallowed_a_reply()).await;
                }
                proxy.cut();
            }
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn killing_the_broker_loses_repeats_and_reorders_nothing() {
    let mut broker = Broker::start();
    for protocol in [Protocol::Kafka, Protocol::Native] {
        let client = connect(&broker.address, protocol).await;
        let scenario = check_stream_survives(&client, async |read_count| {
            for _ in 0..4 {
                progress(read_count).await;
                broker.kill();
                broker.restart();
            }
        });
        timeout(PATIENCE, scenario).await.unwrap();
    }
}

#[tokio::test]
async fn a_record_that_times_out_says_whether_it_may_have_been_written() {
    on_each_protocol(async |direct, broker| {
        let (topic, proxy) = (
            new_topic(direct, 1).await,
            Proxy::start(&broker.address).await,
        );
        let limit = Duration::from_secs(2);
        let options = ClientOptions {
            protocol: direct.protocol(),
            request_timeout: limit,
            ..Default::default()
        };
        let client = Client::connect(&proxy.address, options).await.unwrap();
        let options = ProducerOptions {
            delivery_timeout: limit,
            ..Default::default()
        };
        let writer = writer_with(&client, &topic, options).await;
        write(&writer, 0, &["before"]).await;

        proxy.mute();
        let unheard = writer.try_send(Message::new("unheard")).unwrap().await;
        assert!(
            matches!(unheard, Err(Error::OutcomeUnknown(_))),
            "{unheard:?}"
        );
        let unsent = writer.try_send(Message::new("unsent")).unwrap().await;
        assert!(matches!(unsent, Err(Error::TimedOut { .. })), "{unsent:?}");

        proxy.cut();
        write(&writer, 0, &["after"]).await;
        assert_eq!(
            read_all(direct, &topic).await,
            [["before", "unheard", "after"]]
        );
    })
    .await;
}

#[test]
fn a_runtime_that_shuts_down_fails_its_deliveries_instead_of_hanging_them() {
    let broker = Broker::any();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let writer = runtime.block_on(async {
        let client = connect(&broker.address, Protocol::Auto).await;
        writer(&client, &new_topic(&client, 1).await).await
    });
    let delivery = writer.try_send(Message::new("x")).unwrap();
    drop(runtime);
    assert!(matches!(delivery.wait(), Err(Error::Stopped)));
    assert!(matches!(
        writer.try_send(Message::new("y")),
        Err(Error::Stopped)
    ));
}
