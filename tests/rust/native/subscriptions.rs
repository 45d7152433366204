//! Pushes under credit.

use super::*;

#[tokio::test]
async fn pushes_stop_at_the_credit_and_an_overdraft_must_be_repaid() {
    let mut scene = Scene::new().await;
    let (peer, batch, handle) = (&mut scene.peer, small_batch(), scene.handles[0]);
    peer.fill(handle, &batch, 9);
    peer.send(&[subscribe(5, handle, 1)]);
    peer.assert_nothing_is_due();
    peer.send(&[credit(3 * batch.len())]);
    assert_eq!(peer.progress(), [(5, Ok(4))]);
    peer.assert_nothing_is_due();
    peer.send(&[credit(1)]);
    assert_eq!(peer.progress(), [(5, Ok(5))]);
    peer.send(&[credit(batch.len() - 1)]);
    peer.assert_nothing_is_due();
    peer.send(&[credit(1)]);
    assert_eq!(peer.progress(), [(5, Ok(6))]);
}

#[tokio::test]
async fn subscriptions_take_turns_when_credit_is_short() {
    let mut scene = Scene::new().await;
    let (peer, batch) = (&mut scene.peer, small_batch());
    for (id, &handle) in (0..).zip(&scene.handles) {
        peer.fill(handle, &batch, 3);
        peer.send(&[subscribe(id, handle, 0)]);
    }
    for turn in 0..12 {
        peer.send(&[credit(batch.len())]);
        assert_eq!(peer.progress(), [(turn % 4, Ok(i64::from(turn / 4 + 1)))]);
    }
}

#[tokio::test]
async fn a_subscription_follows_the_tail_until_it_is_replaced_or_dropped() {
    let mut scene = Scene::new().await;
    let (mut writer, batch) = (scene.another_peer(), small_batch());
    let peer = &mut scene.peer;
    peer.send(&[credit(1 << 20)]);
    for &handle in &scene.handles {
        peer.send(&[subscribe(1, handle, 0)]);
        for end in 1..3 {
            peer.assert_nothing_is_due();
            writer.produce(&[(handle, &batch)]);
            assert_eq!(peer.progress(), [(1, Ok(end))]);
        }
    }
    peer.send(&[Request::Unsubscribe(vec![1, 99])]);
    peer.assert_nothing_is_due();
    for &handle in &scene.handles {
        writer.produce(&[(handle, &batch)]);
    }
    peer.assert_nothing_is_due();
}

#[tokio::test]
async fn an_error_ends_one_subscription_and_a_deleted_topics_handles_stay_dead() {
    let mut scene = Scene::new().await;
    let (peer, handle) = (&mut scene.peer, scene.handles[0]);
    let unknown = Err(ErrorCode::UnknownTopicOrPartition);
    peer.send(&[subscribe(0, handle, 0), credit(1 << 20)]);
    for (request, expected) in [
        (subscribe(1, handle, 1), Err(ErrorCode::OffsetOutOfRange)),
        (
            subscribe(1, handle, i64::MIN),
            Err(ErrorCode::OffsetOutOfRange),
        ),
        (subscribe(1, Handle(0), 0), unknown),
    ] {
        peer.send(&[request]);
        assert_eq!(peer.progress(), [(1, expected)]);
    }
    scene.client.delete_topic(TOPIC).await.unwrap();
    assert_eq!(peer.progress(), [(0, unknown)]);
    assert!(peer.resolve(TOPIC).is_err());
    scene
        .client
        .create_topic(&NewTopic::new(TOPIC, 4))
        .await
        .unwrap();
    assert_eq!(peer.produce(&[(handle, &small_batch())]), [unknown]);
}
