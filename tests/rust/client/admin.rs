//! Connecting, and administering topics.

use leat::client::{Error, Offset, Setting};
use leat::error::ErrorCode;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use super::*;

#[tokio::test]
async fn the_native_protocol_is_chosen_where_it_is_spoken() {
    let broker = Broker::any();
    let expected = if broker.is_leat() {
        Protocol::Native
    } else {
        Protocol::Kafka
    };
    assert_eq!(
        connect(&broker.address, Protocol::Auto).await.protocol(),
        expected
    );
}

#[tokio::test]
async fn a_dead_bootstrap_address_is_passed_over_and_alone_is_named() {
    // Bound and never listening, so that nobody else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (dead, broker) = (socket.local_addr().unwrap().to_string(), Broker::any());
    let error = Client::connect(&dead, Default::default())
        .await
        .err()
        .unwrap();
    assert!(
        matches!(&error, Error::Connection { address, .. } if *address == dead),
        "{error}"
    );

    let client = connect(&format!("{dead}, {}", broker.address), Protocol::Auto).await;
    assert_eq!(
        client.cluster().await.unwrap().brokers[0].address(),
        broker.address
    );
}

#[tokio::test]
async fn a_server_that_is_no_broker_and_a_bad_address_get_clear_errors() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let web_server = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        stream
            .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            .await
            .unwrap();
        stream
    };
    let (connected, _stream) =
        tokio::join!(Client::connect(&address, Default::default()), web_server);
    assert!(
        connected
            .err()
            .unwrap()
            .to_string()
            .contains("is not a broker")
    );

    for address in ["", "localhost", ":9092", "localhost:99999"] {
        let error = Client::connect(address, Default::default())
            .await
            .err()
            .unwrap();
        assert!(error.to_string().contains("HOST:PORT"), "{error}");
    }
}

#[tokio::test]
async fn a_topic_is_created_altered_grown_and_deleted() {
    let broker = Broker::any();
    let client = connect(&broker.address, Protocol::Auto).await;
    let name = new_topic_with(&client, 2, &[("retention.ms", "600000")]).await;
    let again = client
        .create_topic(&NewTopic::new(&name, 1))
        .await
        .unwrap_err();
    assert_eq!(again.code(), Some(ErrorCode::TopicAlreadyExists));
    assert!(
        client
            .topics()
            .await
            .unwrap()
            .iter()
            .any(|topic| topic.name == name)
    );

    let changes = [("retention.ms", None), ("cleanup.policy", Some("compact"))];
    client.alter_topic(&name, &changes).await.unwrap();
    let compact = Setting {
        name: "cleanup.policy".into(),
        value: Some("compact".into()),
        overridden: true,
    };
    let overrides = async || {
        let settings = client.topic_settings(&name).await.unwrap().into_iter();
        Vec::from_iter(settings.filter(|setting| setting.overridden))
    };
    timeout(
        PATIENCE,
        until(async || overrides().await == [compact.clone()]),
    )
    .await
    .unwrap();
    let unknown = client
        .alter_topic(&name, &[("no.such", Some("1"))])
        .await
        .unwrap_err();
    assert_eq!(unknown.code(), Some(ErrorCode::InvalidConfig));

    client.add_partitions(&name, 5).await.unwrap();
    assert_eq!(client.topic(&name).await.unwrap().partitions.len(), 5);

    client.delete_topic(&name).await.unwrap();
    let gone = client.delete_topic(&name).await.unwrap_err();
    assert_eq!(gone.to_string(), format!("topic {name:?} does not exist"));
}

#[tokio::test]
async fn offsets_follow_writes_and_deletions() {
    let broker = Broker::any();
    let client = connect(&broker.address, Protocol::Auto).await;
    let topic = new_topic(&client, 2).await;
    write(&writer(&client, &topic).await, 1, &["a", "b", "c"]).await;
    assert_eq!(
        client.delete_records(&topic, 1, Offset(2)).await.unwrap(),
        Offset(2)
    );
    for (at, expected) in [
        (OffsetAt::Start, [Some(0), Some(2)]),
        (OffsetAt::End, [Some(0), Some(3)]),
        (OffsetAt::Time(i64::MAX), [None, None]),
    ] {
        let found = client.offsets(&topic, at).await.unwrap().into_iter();
        assert_eq!(
            Vec::from_iter(found.map(|it| it.map(|it| it.offset.0))),
            expected,
            "{at:?}"
        );
    }
}
