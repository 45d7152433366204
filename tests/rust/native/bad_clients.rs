//! Clients that break the protocol, hog memory or stall hurt only themselves.

use super::*;

#[tokio::test]
async fn a_bad_frame_ends_its_own_connection_after_the_earlier_frames_are_acknowledged() {
    let mut scene = Scene::new().await;
    let (batch, handle) = (small_batch(), scene.handles[0]);
    let group = |request| {
        wire(&[Request::Group {
            id: 0,
            request: Bytes::from_static(request),
        }])
    };
    let too_many = Vec::from_iter((0..=ENTRIES_MAX as u32).map(|id| subscribe(id, handle, 0)));
    let cases: [(&[u8], &str); 10] = [
        (b"\0\0\0\0", "claims 0 bytes"),
        (b"\x7f\xff\xff\xff", "claims 2147483647 bytes"),
        (b"\0\x20\0\0\0\x07", "over the limit"),
        (b"\0\0\0\x02\0\x81", "kind 129"),
        (b"\0\0\0\x03\0\x07\0", "middle of a field"),
        (b"\0\0\0\x07\0\x07\0\0\0\0\0", "after its last field"),
        (b"\0\0\0\x09\0\x01\0\0\0\0\0\x01\xff", "UTF-8"),
        (
            &group(b"\0\x03\0\0\0\0\0\0\xff\xff\0\0\0\0"),
            "no consumer group request",
        ),
        (&group(b"\0\x0c\0\x63\0\0\0\0\xff\xff\0"), "v99"),
        (&wire(&too_many), "at most 16384 subscriptions"),
    ];
    for (offset, (bad, cause)) in (0..).step_by(2).zip(cases) {
        let mut rogue = scene.another_peer();
        let good = wire(&[produce(0, &[(handle, &batch)])]);
        rogue.socket.write_all(&[&good, bad].concat()).unwrap();
        assert!(rogue.acks()[0].outcomes[0].is_ok(), "{cause}");
        match rogue.receive() {
            Some(Reply::Goodbye(why)) => assert!(why.message.contains(cause), "{why}"),
            other => panic!("{cause}: {other:?}"),
        }
        assert_eq!(rogue.receive(), None);
        assert_eq!(scene.peer.produce(&[(handle, &batch)]), [Ok(offset + 1)]);
    }
}

#[tokio::test]
async fn subscriptions_beyond_the_budget_are_refused_and_leave_room_for_modest_clients() {
    let mut scene = Scene::new().await;
    let (batch, handle) = (small_batch(), scene.handles[0]);
    let greed = Vec::from_iter((0..ENTRIES_MAX as u32).map(|id| subscribe(id, handle, 0)));
    let mut admitted = Vec::new();
    let refusal = loop {
        let mut peer = scene.another_peer();
        // The broker may hang up before it has read them all.
        let _ = peer
            .socket
            .write_all(&[wire(&greed), wire(&[Request::Ping { id: 0 }])].concat());
        match peer.receive() {
            Some(Reply::Pong { .. }) if admitted.len() < 9 => admitted.push(peer),
            other => break other,
        }
    };
    assert_eq!(admitted.len(), 2);
    assert!(matches!(refusal, Some(Reply::Goodbye(_)) | None));
    scene.peer.produce(&[(handle, &batch)]);
    scene.peer.send(&[subscribe(0, handle, 0), credit(1)]);
    assert_eq!(scene.peer.progress(), [(0, Ok(1))]);
}

#[tokio::test]
async fn clients_that_stall_or_never_read_hold_up_nobody_and_stay_within_the_budget() {
    let mut scene = Scene::new().await;
    let (large, handle) = (batch_of(1_000_000, Compression::None), scene.handles[0]);
    scene.peer.fill(handle, &large, 20);
    let stalled = wire(&[produce(0, &[(handle, &large)])])[..10_000].to_vec();
    let mut deaf = Vec::from_iter((0..20).map(|id| subscribe(id, handle, 0)));
    deaf.push(credit(u32::MAX as usize));
    deaf.extend((0..200).map(|id| produce(id, &[(scene.handles[2], &small_batch())])));
    let rogues = [stalled, wire(&deaf)].map(|bytes| {
        let start = |_| {
            let mut rogue = scene.another_peer();
            rogue.socket.write_all(&bytes).unwrap();
            rogue
        };
        Vec::from_iter((0..30).map(start))
    });

    assert_eq!(scene.peer.produce(&[(handle, &large)]), [Ok(20)]);
    scene.peer.send(&[subscribe(0, handle, 20), credit(1)]);
    assert_eq!(scene.peer.progress(), [(0, Ok(21))]);
    assert!(scene.broker.peak_memory_bytes() < 256 << 20);
    drop(rogues);
}
