//! The producer on a healthy connection.

use std::sync::{Arc, Mutex};

use leat::client::{Batching, Compression, Error, Offset, RecordHeader};
use leat::error::ErrorCode;

use super::*;

fn lingering() -> ProducerOptions {
    let linger = PATIENCE * 2;
    ProducerOptions {
        batching: Batching::Fixed { linger },
        delivery_timeout: linger * 2,
        ..Default::default()
    }
}

#[tokio::test]
async fn every_field_survives_every_compression_and_the_other_protocol() {
    on_each_protocol(async |client, broker| {
        let headers = [
            RecordHeader {
                name: b"trace",
                value: Some(b"\0\xff"),
            },
            RecordHeader {
                name: b"trace",
                value: None,
            },
        ];
        let large = vec![7; 300_000];
        let messages = [
            Message {
                headers: &headers,
                timestamp: Some(1_000),
                ..Message::new("v").with_key("k")
            },
            Message {
                key: Some(b""),
                timestamp: Some(3),
                ..Message::default()
            },
            Message {
                timestamp: Some(2_000),
                ..Message::new(&large)
            },
        ];
        use Compression::{Gzip, Lz4, Snappy, Zstd};
        for compression in [Compression::None, Gzip, Snappy, Lz4, Zstd] {
            let topic = new_topic_with(client, 1, &[("retention.ms", "-1")]).await;
            let producer = client
                .producer(ProducerOptions {
                    compression,
                    ..Default::default()
                })
                .await
                .unwrap();
            let writer = producer.topic(&topic).await.unwrap();
            for message in messages {
                writer.send(message).await.unwrap();
            }
            producer.flush().await.unwrap();
            for protocol in [Protocol::Kafka, Protocol::Auto] {
                let batches = read_batches(&connect(&broker.address, protocol).await, &topic).await;
                let records =
                    Vec::from_iter(batches.iter().flat_map(Batch::records).map(Result::unwrap));
                assert_eq!(records.len(), messages.len());
                for (record, sent) in records.iter().zip(messages) {
                    assert_eq!(
                        (record.key, record.value),
                        (sent.key, sent.value),
                        "{compression:?}"
                    );
                    assert_eq!(Some(record.timestamp), sent.timestamp);
                    assert_eq!(Vec::from_iter(record.headers.iter()), sent.headers);
                }
            }
        }
    })
    .await;
}

#[tokio::test]
async fn deliveries_and_batch_reports_say_where_each_record_is() {
    on_each_protocol(async |client, _| {
        let topics = [new_topic(client, 7).await, new_topic(client, 3).await];
        let reports = Arc::new(Mutex::new(Vec::new()));
        let sink = reports.clone();
        let options = ProducerOptions {
            batch_records_max: 10,
            on_batch: Some(Arc::new(move |report| {
                let base = *report.result.as_ref().unwrap();
                sink.lock().unwrap().push((
                    report.topic.to_owned(),
                    report.partition,
                    base,
                    report.record_count,
                ));
            })),
            ..Default::default()
        };
        let producer = client.producer(options).await.unwrap();
        let writers = [
            producer.topic(&topics[0]).await.unwrap(),
            producer.topic(&topics[1]).await.unwrap(),
        ];
        let mut sent = Vec::new();
        for number in 0..2_000 {
            let value = number.to_string();
            let delivery = writers[number % 2]
                .send(Message::new(&value).with_key(&value))
                .await;
            sent.push((number % 2, value, delivery.unwrap()));
        }
        producer.flush().await.unwrap();

        let stored = [
            read_all(client, &topics[0]).await,
            read_all(client, &topics[1]).await,
        ];
        for (topic, value, delivery) in sent {
            let at = delivery.result().expect("flushed").unwrap();
            assert_eq!(
                stored[topic][at.partition as usize][at.offset.0 as usize],
                value
            );
        }
        let mut ends = std::collections::HashMap::new();
        for (topic, partition, base, count) in reports.lock().unwrap().drain(..) {
            let end = ends.entry((topic, partition)).or_insert(Offset(0));
            assert!(base == *end && count <= 10);
            *end = base + count as i64;
        }
        assert_eq!(ends.values().map(|end| end.0).sum::<i64>(), 2_000);
    })
    .await;
}

#[tokio::test]
async fn keyless_records_fill_a_batch_and_then_move_to_the_next_partition() {
    on_each_protocol(async |client, _| {
        let topic = new_topic(client, 4).await;
        let producer = client
            .producer(ProducerOptions {
                batch_records_max: 5,
                ..lingering()
            })
            .await
            .unwrap();
        let writer = producer.topic(&topic).await.unwrap();
        for _ in 0..40 {
            writer.try_send(Message::new("x")).unwrap();
        }
        producer.flush().await.unwrap();
        let batches = read_batches(client, &topic).await;
        let mut shapes =
            Vec::from_iter(batches.iter().map(|it| (it.partition(), values(it).len())));
        shapes.sort();
        assert_eq!(
            shapes,
            [0, 0, 1, 1, 2, 2, 3, 3].map(|partition| (partition, 5))
        );
    })
    .await;
}

#[tokio::test]
async fn a_linger_holds_records_until_it_ends_or_a_flush_or_the_last_handle_goes() {
    on_each_protocol(async |client, _| {
        let topic = new_topic(client, 1).await;
        let producer = client.producer(lingering()).await.unwrap();
        let writer = producer.topic(&topic).await.unwrap();
        let mut held = writer.try_send(Message::new("flushed")).unwrap();
        assert!(
            timeout(Duration::from_millis(100), &mut held)
                .await
                .is_err()
        );
        producer.flush().await.unwrap();
        let last = writer.try_send(Message::new("dropped")).unwrap();
        drop((producer, writer));
        last.await.unwrap();

        let linger = Duration::from_millis(50);
        let options = ProducerOptions {
            batching: Batching::Fixed { linger },
            ..Default::default()
        };
        let writer = writer_with(client, &topic, options).await;
        let started = std::time::Instant::now();
        write(&writer, 0, &["lingered"]).await;
        assert!(started.elapsed() >= linger);
        assert_eq!(
            read_all(client, &topic).await,
            [["flushed", "dropped", "lingered"]]
        );
    })
    .await;
}

#[tokio::test]
async fn a_full_buffer_refuses_or_waits_and_overrides_the_linger() {
    on_each_protocol(async |client, _| {
        let topic = new_topic(client, 3).await;
        let producer = client
            .producer(ProducerOptions {
                buffer_bytes_max: 10_000,
                ..lingering()
            })
            .await
            .unwrap();
        let (writer, value) = (producer.topic(&topic).await.unwrap(), "x".repeat(1_000));
        let accepted = (0..)
            .take_while(|_| writer.try_send(Message::new(&value)).is_ok())
            .count();
        assert!((5..10).contains(&accepted), "{accepted}");
        assert!(matches!(
            writer.try_send(Message::new(&value)),
            Err(Error::BufferFull)
        ));
        for _ in 0..200 {
            writer.send(Message::new(&value)).await.unwrap();
        }
        let never_fits = writer.send(Message::new(&[0; 10_001])).await.unwrap_err();
        assert!(
            never_fits.to_string().contains("buffer_bytes_max"),
            "{never_fits}"
        );
        producer.flush().await.unwrap();
        assert_eq!(
            read_all(client, &topic).await.concat().len(),
            accepted + 200
        );
    })
    .await;
}

#[tokio::test]
async fn batches_keep_within_the_topics_limit_and_a_larger_record_is_refused_alone() {
    on_each_protocol(async |client, _| {
        let topic = new_topic_with(client, 1, &[("max.message.bytes", "2000")]).await;
        let (writer, value) = (writer(client, &topic).await, "x".repeat(100));
        let error = writer.try_send(Message::new(&[0; 2_000])).unwrap_err();
        assert!(error.to_string().contains("max.message.bytes"), "{error}");
        write(&writer, 0, &[value.as_str(); 500]).await;
        assert_eq!(read_all(client, &topic).await[0].len(), 500);
    })
    .await;
}

#[tokio::test]
async fn a_batch_that_the_broker_refuses_fails_alone_and_the_rest_stay_in_order() {
    on_each_protocol(async |client, _| {
        let topic = new_topic_with(client, 1, &[("cleanup.policy", "compact")]).await;
        let options = ProducerOptions {
            batch_records_max: 1,
            ..Default::default()
        };
        let producer = client.producer(options).await.unwrap();
        let writer = producer.topic(&topic).await.unwrap();
        let (mut deliveries, mut expected) = (Vec::new(), Vec::new());
        for number in 0..30 {
            let (value, has_key) = (number.to_string(), ![0, 10, 11, 29].contains(&number));
            let key = has_key.then_some(value.as_bytes());
            deliveries.push((
                has_key,
                writer
                    .try_send(Message {
                        key,
                        ..Message::new(&value)
                    })
                    .unwrap(),
            ));
            expected.extend(has_key.then_some(value));
        }
        assert_eq!(
            producer.flush().await.unwrap_err().code(),
            Some(ErrorCode::InvalidRecord)
        );
        for (has_key, delivery) in deliveries {
            let result = delivery.await;
            assert!(
                if has_key {
                    result.is_ok()
                } else {
                    matches!(result, Err(Error::Refused(_)))
                },
                "{result:?}"
            );
        }
        producer.flush().await.unwrap();
        assert_eq!(read_all(client, &topic).await, [expected]);
    })
    .await;
}

#[tokio::test]
async fn a_missing_topic_or_partition_is_named_and_a_deleted_topic_fails_its_records() {
    on_each_protocol(async |client, _| {
        let producer = client.producer(Default::default()).await.unwrap();
        let missing = producer.topic("no-such-topic").await.err().unwrap();
        assert_eq!(
            missing.to_string(),
            r#"topic "no-such-topic" does not exist"#
        );

        let topic = new_topic(client, 2).await;
        let writer = producer.topic(&topic).await.unwrap();
        for partition in [-1, 2] {
            let error = writer.try_send(to_partition(partition, "x")).unwrap_err();
            assert!(error.to_string().contains("has no partition"), "{error}");
        }
        client.delete_topic(&topic).await.unwrap();
        until(async || client.topic(&topic).await.is_err()).await;
        let error = writer
            .try_send(Message::new("x"))
            .unwrap()
            .await
            .unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::UnknownTopicOrPartition));
    })
    .await;
}

#[tokio::test]
async fn added_partitions_are_noticed_while_another_topic_stays_deleted() {
    let broker = Broker::any();
    let client = &connect(&broker.address, Protocol::Kafka).await;
    let (deleted, growing) = (new_topic(client, 1).await, new_topic(client, 1).await);
    let producer = client.producer(Default::default()).await.unwrap();
    let stalled = producer.topic(&deleted).await.unwrap();
    let writer = producer.topic(&growing).await.unwrap();

    client.delete_topic(&deleted).await.unwrap();
    until(async || client.topic(&deleted).await.is_err()).await;
    let delivery = stalled.try_send(Message::new("x")).unwrap();
    client.add_partitions(&growing, 3).await.unwrap();

    let noticed = until(async || writer.partition_count() == 3);
    timeout(PATIENCE, noticed).await.expect("it has 1 still");
    let error = delivery.await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::UnknownTopicOrPartition));
}
