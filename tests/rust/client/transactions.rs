//! The transactional producer, and consumers at each isolation level.

use std::collections::BTreeMap;

use leat::client::{
    ConsumerOptions, Error, GroupOptions, Isolation, Offset, TopicPartition, TransactionalProducer,
};
use leat::error::ErrorCode;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(60);

async fn transactor(
    client: &Client,
    id: &str,
    topic: &str,
) -> (TransactionalProducer, TopicWriter) {
    let producer = client.transactional_producer(id, TIMEOUT, Default::default());
    let producer = producer.await.unwrap();
    let writer = producer.topic(topic).await.unwrap();
    (producer, writer)
}

async fn offset(client: &Client, topic: &str, at: OffsetAt) -> i64 {
    client.offsets(topic, at).await.unwrap()[0]
        .unwrap()
        .offset
        .0
}

#[tokio::test]
async fn only_committed_records_are_read_unless_all_are_asked_for() {
    on_each_protocol(async |client, _| {
        let topic = new_topic(client, 2).await;
        let (mut producer, writer) = transactor(client, &unique_name(), &topic).await;
        for (value, commits) in [("a", true), ("b", false), ("c", false), ("d", true)] {
            producer.begin().unwrap();
            for partition in [0, 1, 0] {
                write(&writer, partition, &[value]).await;
            }
            match commits {
                true => producer.commit().await.unwrap(),
                false => producer.abort().await.unwrap(),
            }
        }
        assert_eq!(
            read_all(client, &topic).await,
            [&["a", "a", "d", "d"][..], &["a", "d"]]
        );

        let mut consumer = client.consumer(ConsumerOptions {
            isolation: Isolation::ReadUncommitted,
            ..Default::default()
        });
        consumer.assign(&topic, [1], Seek::Start).await.unwrap();
        let mut read = Vec::new();
        while read.len() < 4 {
            read.extend(values(&consumer.recv().await.unwrap()));
        }
        assert_eq!(read, ["a", "b", "c", "d"]);
    })
    .await;
}

#[tokio::test]
async fn a_reader_waits_at_an_open_transaction_and_seeking_to_the_end_does_not_skip_it() {
    on_each_protocol(async |client, _| {
        let topic = new_topic(client, 1).await;
        let (mut producer, inside) = transactor(client, &unique_name(), &topic).await;
        let outside = writer(client, &topic).await;
        write(&outside, 0, &["before"]).await;
        producer.begin().unwrap();
        write(&inside, 0, &["inside"]).await;
        write(&outside, 0, &["after"]).await;
        assert_eq!(offset(client, &topic, OffsetAt::Stable).await, 1);
        assert_eq!(offset(client, &topic, OffsetAt::End).await, 3);

        let mut consumer = client.consumer(Default::default());
        consumer.assign_all(&topic, Seek::End).await.unwrap();
        assert!(
            timeout(Duration::from_millis(200), consumer.recv())
                .await
                .is_err()
        );
        producer.commit().await.unwrap();
        for expected in ["inside", "after"] {
            assert_eq!(values(&consumer.recv().await.unwrap()), [expected]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_new_producer_aborts_and_fences_the_one_before() {
    on_each_protocol(async |client, _| {
        let (topic, id) = (new_topic(client, 1).await, unique_name());
        let (mut zombie, stale) = transactor(client, &id, &topic).await;
        zombie.begin().unwrap();
        write(&stale, 0, &["left open"]).await;
        let (mut heir, fresh) = transactor(client, &id, &topic).await;
        stale.try_send(Message::new("too late")).unwrap();
        let refused = zombie.commit().await.unwrap_err();
        assert_eq!(refused.code(), Some(ErrorCode::InvalidProducerEpoch));

        heir.begin().unwrap();
        write(&fresh, 0, &["kept"]).await;
        let fenced = zombie.abort().await.unwrap_err();
        assert_eq!(fenced.code(), Some(ErrorCode::ProducerFenced));
        heir.commit().await.unwrap();
        assert_eq!(read_all(client, &topic).await, [["kept"]]);
    })
    .await;
}

#[tokio::test]
async fn a_transaction_that_lost_a_record_cannot_commit_and_the_next_one_works() {
    on_each_protocol(async |client, _| {
        let topic = new_topic_with(client, 1, &[("cleanup.policy", "compact")]).await;
        let (mut producer, writer) = transactor(client, &unique_name(), &topic).await;
        let keyed = |value| Message::new(value).with_key("key");
        assert!(matches!(
            writer.try_send(keyed("early")),
            Err(Error::Invalid(_))
        ));

        producer.begin().unwrap();
        writer.try_send(keyed("written")).unwrap().await.unwrap();
        writer
            .try_send(Message::new("keyless"))
            .unwrap()
            .await
            .unwrap_err();
        writer.try_send(keyed("after the gap")).unwrap();
        let refused = producer.commit().await.unwrap_err();
        assert_eq!(refused.code(), Some(ErrorCode::InvalidRecord));
        assert!(producer.commit().await.is_err() && producer.begin().is_err());
        producer.abort().await.unwrap();

        producer.begin().unwrap();
        producer.commit().await.unwrap();
        producer.begin().unwrap();
        writer.try_send(keyed("kept")).unwrap();
        producer.commit().await.unwrap();
        assert_eq!(read_all(client, &topic).await, [["kept"]]);
    })
    .await;
}

#[tokio::test]
async fn a_producer_goes_on_after_its_transaction_has_timed_out() {
    let broker = Broker::start();
    let client = connect(&broker.address, Protocol::Native).await;
    let (topic, brief) = (new_topic(&client, 1).await, Duration::from_secs(2));
    let producer = client.transactional_producer("slow", brief, Default::default());
    let mut producer = producer.await.unwrap();
    let writer = producer.topic(&topic).await.unwrap();
    producer.begin().unwrap();
    write(&writer, 0, &["too slow"]).await;
    until(async || offset(&client, &topic, OffsetAt::Stable).await == 2).await;
    let refused = producer.commit().await.unwrap_err();
    assert!(matches!(refused, Error::Refused(_)), "{refused}");
    producer.abort().await.unwrap();
    producer.begin().unwrap();
    write(&writer, 0, &["in time"]).await;
    producer.commit().await.unwrap();
    assert_eq!(read_all(&client, &topic).await, [["in time"]]);
}

#[tokio::test]
async fn an_open_transaction_commits_after_the_broker_has_been_killed() {
    let mut broker = Broker::start();
    let client = connect(&broker.address, Protocol::Native).await;
    let topic = new_topic(&client, 1).await;
    let (mut producer, writer) = transactor(&client, "survivor", &topic).await;
    producer.begin().unwrap();
    write(&writer, 0, &["before"]).await;
    broker.kill();
    writer.try_send(Message::new("during")).unwrap();
    broker.restart();
    producer.commit().await.unwrap();
    assert_eq!(read_all(&client, &topic).await, [["before", "during"]]);
}

#[tokio::test]
async fn offsets_are_committed_with_the_transaction_or_not_at_all() {
    on_each_protocol(async |client, _| {
        let (topic, group) = (new_topic(client, 1).await, unique_name());
        let (mut producer, _) = transactor(client, &unique_name(), &topic).await;
        let at = |offset| BTreeMap::from([(TopicPartition::new(&*topic, 0), Offset(offset))]);
        producer.begin().unwrap();
        producer.send_group_offsets(&group, &at(3)).await.unwrap();
        producer.commit().await.unwrap();
        producer.begin().unwrap();
        producer.send_group_offsets(&group, &at(9)).await.unwrap();
        producer.abort().await.unwrap();
        assert_eq!(client.group_offsets(&group).await.unwrap(), at(3));
    })
    .await;
}

#[tokio::test]
async fn offsets_are_refused_when_a_rebalance_came_in_the_middle_of_the_transaction() {
    on_each_protocol(async |client, _| {
        let (topic, group) = (new_topic(client, 2).await, unique_name());
        write(&writer(client, &topic).await, 0, &["job"]).await;
        let (mut producer, _) = transactor(client, &unique_name(), &topic).await;
        let options = GroupOptions {
            auto_commit: None,
            heartbeat_interval: Duration::from_millis(20),
            ..Default::default()
        };
        let topics = [&*topic];
        let join = || client.group_consumer(&group, &topics, Default::default(), options.clone());
        let mut member = join().await.unwrap();
        producer.begin().unwrap();
        assert_eq!(values(&member.recv().await.unwrap()), ["job"]);
        let _second = join().await.unwrap();
        assert!(member.recv_or_rebalance().await.unwrap().is_none());
        let refused = producer.send_offsets(&mut member).await.unwrap_err();
        assert_eq!(refused.code(), Some(ErrorCode::RebalanceInProgress));
        assert!(producer.commit().await.is_err());
    })
    .await;
}
