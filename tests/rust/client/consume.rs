//! The consumer's positions, limits and errors.

use leat::client::{ConsumerOptions, Offset, OutOfRange};
use leat::error::ErrorCode;

use super::*;

#[tokio::test]
async fn seeking_reaches_an_offset_or_a_time_inside_a_batch_and_either_end() {
    on_each_protocol(async |client, _| {
        let topic = new_topic_with(client, 1, &[("retention.ms", "-1")]).await;
        let writer = writer(client, &topic).await;
        let sent = [("a", 100), ("b", 200), ("c", 300)].map(|(value, time)| {
            writer
                .try_send(Message {
                    timestamp: Some(time),
                    ..Message::new(value)
                })
                .unwrap()
        });
        futures::future::try_join_all(sent).await.unwrap();

        let mut consumer = client.consumer(Default::default());
        for (seek, expected) in [
            (Seek::Offset(Offset(2)), &["c"][..]),
            (Seek::Start, &["a", "b", "c"]),
            (Seek::Time(101), &["b", "c"]),
        ] {
            consumer.assign_all(&topic, seek).await.unwrap();
            assert_eq!(
                values(&consumer.recv().await.unwrap()),
                expected,
                "{seek:?}"
            );
            assert_eq!(consumer.position(&topic, 0), Some(Offset(3)));
        }
        for (seek, value) in [(Seek::End, "d"), (Seek::Time(i64::MAX), "e")] {
            consumer.assign_all(&topic, seek).await.unwrap();
            assert!(consumer.try_recv().unwrap().is_none());
            write(&writer, 0, &[value]).await;
            let batch = consumer.recv().await.unwrap();
            assert_eq!(values(&batch), [value]);
            assert_eq!(batch.high_watermark(), batch.next_offset());
        }
    })
    .await;
}

#[tokio::test]
async fn tiny_limits_and_cancelled_receives_lose_nothing() {
    on_each_protocol(async |client, _| {
        let topic = new_topic(client, 3).await;
        let writer = writer(client, &topic).await;
        let expected = Vec::from_iter((0..40).map(|number| format!("{number:500}")));
        for value in &expected {
            let sent =
                [0, 1, 2].map(|partition| writer.try_send(to_partition(partition, value)).unwrap());
            futures::future::try_join_all(sent).await.unwrap();
        }
        let options = ConsumerOptions {
            partition_bytes_max: 100,
            buffer_bytes_max: 100,
            ..Default::default()
        };
        let mut consumer = client.consumer(options);
        consumer.assign_all(&topic, Seek::Start).await.unwrap();
        let mut received = [const { Vec::new() }; 3];
        while received.iter().any(|values| values.len() < expected.len()) {
            match futures::FutureExt::now_or_never(consumer.recv()) {
                Some(batch) => {
                    let batch = batch.unwrap();
                    received[batch.partition() as usize].extend(values(&batch));
                }
                None => sleep(Duration::from_millis(1)).await,
            }
        }
        assert_eq!(received, [expected.clone(), expected.clone(), expected]);
    })
    .await;
}

#[tokio::test]
async fn an_unassigned_partition_yields_nothing_more_and_the_others_keep_their_place() {
    on_each_protocol(async |client, _| {
        let topic = new_topic(client, 2).await;
        let (writer, mut consumer) = (
            writer(client, &topic).await,
            client.consumer(Default::default()),
        );
        consumer.assign_all(&topic, Seek::Start).await.unwrap();
        write(&writer, 1, &["first"]).await;
        assert_eq!(values(&consumer.recv().await.unwrap()), ["first"]);
        write(&writer, 0, &["unwanted"]).await;
        consumer.unassign(&topic, 0);
        write(&writer, 1, &["second"]).await;
        assert_eq!(values(&consumer.recv().await.unwrap()), ["second"]);
        assert_eq!(consumer.position(&topic, 0), None);
    })
    .await;
}

#[tokio::test]
async fn a_position_that_was_deleted_resets_or_fails_as_asked() {
    on_each_protocol(async |client, _| {
        let topic = new_topic(client, 1).await;
        let writer = writer(client, &topic).await;
        write(&writer, 0, &["a", "b", "c"]).await;
        client.delete_records(&topic, 0, Offset(2)).await.unwrap();
        let from_zero = async |out_of_range| {
            let mut consumer = client.consumer(ConsumerOptions {
                out_of_range,
                ..Default::default()
            });
            consumer
                .assign_all(&topic, Seek::Offset(Offset(0)))
                .await
                .unwrap();
            consumer.recv().await
        };
        assert_eq!(values(&from_zero(OutOfRange::Start).await.unwrap()), ["c"]);
        let error = from_zero(OutOfRange::Fail).await.unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::OffsetOutOfRange));
        let keep_writing = until(async || {
            write(&writer, 0, &["new"]).await;
            false
        });
        tokio::select! {
            batch = from_zero(OutOfRange::End) => assert_eq!(values(&batch.unwrap()), ["new"]),
            () = keep_writing => {}
        }
    })
    .await;
}

#[tokio::test]
async fn a_quiet_partition_is_not_a_dead_broker_but_a_deleted_topic_is_an_error() {
    on_each_protocol(async |client, broker| {
        let topic = new_topic(client, 1).await;
        let request_timeout = Duration::from_secs(2);
        let options = ClientOptions {
            protocol: client.protocol(),
            request_timeout,
            ..Default::default()
        };
        let mut consumer = Client::connect(&broker.address, options)
            .await
            .unwrap()
            .consumer(Default::default());
        consumer.assign_all(&topic, Seek::Start).await.unwrap();
        assert!(timeout(request_timeout * 2, consumer.recv()).await.is_err());
        client.delete_topic(&topic).await.unwrap();
        let error = consumer.recv().await.unwrap_err();
        assert_eq!(
            error.code(),
            Some(ErrorCode::UnknownTopicOrPartition),
            "{error}"
        );
    })
    .await;
}
