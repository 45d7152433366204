"""Consumer groups of real clients."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.batches import batch
from support.calls import Client
from support.drivers import Consumers
from support.wire import eventually

PARTITIONS = 4
LIBRARIES = {
    "eager": ["java", "confluent-kafka", "kafka-python", "franz-go", "sarama", "kafkajs"],
    "cooperative": ["java", "confluent-kafka", "franz-go"],
    "consumer": ["java", "confluent-kafka"],
}


@pytest.fixture
def consumers(broker, client, scratch):
    with Consumers(broker, client.create_topic(PARTITIONS), scratch) as consumers:
        yield consumers


def feed(client, topic):
    """Adds five records to each partition."""
    for partition in range(PARTITIONS):
        client.append(topic, batch(*[b"record"] * 5), partition)


def places(records):
    return sorted((record["partition"], record["offset"]) for record in records)


def all_places(client, topic):
    return [(p, offset) for p in range(PARTITIONS) for offset in range(*client.bounds(topic, p))]


def committed(client, consumers):
    reply = client.call("OffsetFetch", 7, group_id=consumers.group, topics=None)
    return {p.partition_index: p.committed_offset for t in reply.topics for p in t.partitions}


def feed_and_drain(client, consumers):
    """Adds records, and waits until the group has read each once and committed."""
    feed(client, consumers.topic)
    expected = all_places(client, consumers.topic)
    assert places(consumers.await_records(len(expected))) == expected
    ends = {partition: offset + 1 for partition, offset in expected}
    eventually(lambda: committed(client, consumers) == ends)


def changes(consumers):
    return [event for event in consumers.events() if event.get("partitions")]


@pytest.mark.parametrize(
    ("mode", "library"), [(mode, library) for mode in LIBRARIES for library in LIBRARIES[mode]]
)
def test_members_share_partitions_and_hand_them_over(client, consumers, mode, library):
    first = consumers.add(library, mode)
    feed_and_drain(client, consumers)
    second = consumers.add(library, mode)
    consumers.await_balance(PARTITIONS)
    feed_and_drain(client, consumers)
    consumers.leave(first)
    assert set(consumers.await_balance(PARTITIONS).values()) == {second}
    feed_and_drain(client, consumers)
    consumers.owners()


def test_different_libraries_share_a_group_and_the_spare_member_idles(client, consumers):
    for library in ("java", "confluent-kafka", "kafka-python", "franz-go", "sarama"):
        consumers.add(library, "eager")

    def all_have_joined():
        [group] = client.call("DescribeGroups", 5, groups=[consumers.group]).groups
        return (group.group_state, len(group.members)) == ("Stable", 5)

    eventually(all_have_joined)
    owners = consumers.await_balance(PARTITIONS)
    feed_and_drain(client, consumers)
    assert {record["member"] for record in consumers.records()} == set(owners.values())
    assert len(set(owners.values())) == PARTITIONS


def test_every_group_gets_every_record(broker, client, consumers, scratch):
    with Consumers(broker, consumers.topic, scratch) as others:
        consumers.add("confluent-kafka", "eager")
        others.add("confluent-kafka", "consumer")
        feed_and_drain(client, consumers)
        expected = all_places(client, consumers.topic)
        assert places(others.await_records(len(expected))) == expected


@pytest.mark.parametrize("mode", ["cooperative", "consumer"])
def test_a_newcomer_takes_its_share_without_stopping_the_rest(consumers, mode):
    first = consumers.add("confluent-kafka", mode)
    consumers.await_balance(PARTITIONS)
    consumers.add("java", mode)
    owners = consumers.await_balance(PARTITIONS)
    revoked = [p for e in changes(consumers) if e["event"] == "revoked" for p in e["partitions"]]
    assert sorted(revoked) == sorted(p for p in owners if owners[p] != first)


def test_a_static_member_returns_without_a_rebalance(client, consumers):
    consumers.add("java", "static", "stays")
    consumers.add("confluent-kafka", "static", "returns")
    owners = consumers.await_balance(PARTITIONS)
    settled = len(changes(consumers))
    consumers.kill("returns")
    consumers.add("confluent-kafka", "static", "returns")
    assert consumers.await_balance(PARTITIONS) == owners
    feed_and_drain(client, consumers)
    assert {event["member"] for event in changes(consumers)[settled:]} == {"returns"}


@pytest.mark.parametrize("library", LIBRARIES["consumer"])
def test_a_pattern_picks_up_a_topic_made_later(broker, client, topic, scratch, library):
    later, unrelated = f"{topic}-later", client.create_topic()
    client.append(unrelated, batch(b"unrelated"))
    client.append(topic, batch(b"first"))
    with Consumers(broker, f"^{topic}.*", scratch) as consumers:
        consumers.add(library, "consumer")
        consumers.await_records(1)
        client.try_create_topic(later)
        client.await_partitions(later, 1)
        client.append(later, batch(b"second"))
        assert [record["value"] for record in consumers.await_records(2)] == ["first", "second"]


def test_new_partitions_are_handed_out(client, consumers):
    consumers.add("confluent-kafka", "consumer")
    consumers.await_balance(PARTITIONS)
    more = [{"name": consumers.topic, "count": PARTITIONS + 2, "assignments": None}]
    client.call("CreatePartitions", 3, topics=more, timeout_ms=30_000)
    assert sorted(consumers.await_balance(PARTITIONS + 2)) == list(range(PARTITIONS + 2))


def test_a_group_changes_protocol_and_keeps_its_offsets(client, consumers):
    for mode in ("eager", "consumer", "eager"):
        member = consumers.add("confluent-kafka", mode)
        feed_and_drain(client, consumers)
        consumers.leave(member)


@pytest.mark.leat_only("Kafka takes longer to restart than a session lasts")
@pytest.mark.parametrize("mode", ["eager", "consumer"])
def test_a_group_outlives_a_crash_of_the_broker_without_a_rebalance(own_broker, scratch, mode):
    with Client(own_broker) as client:
        topic = client.create_topic(PARTITIONS)
    with Consumers(own_broker, topic, scratch) as consumers:
        for library in ("java", "confluent-kafka"):
            consumers.add(library, mode)
        consumers.await_balance(PARTITIONS)
        with Client(own_broker) as client:
            feed_and_drain(client, consumers)
            offsets, settled = committed(client, consumers), changes(consumers)
        own_broker.crash_and_restart()
        with Client(own_broker) as client:
            assert committed(client, consumers) == offsets
            feed_and_drain(client, consumers)
        assert changes(consumers) == settled


@pytest.mark.parametrize(
    ("mode", "libraries", "kills"),
    [
        ("eager", ["java", "confluent-kafka", "franz-go", "sarama"], 2),
        ("cooperative", LIBRARIES["cooperative"], 2),
        # One round only: the broker gives these members 45 s to come back.
        ("consumer", LIBRARIES["consumer"], 1),
    ],
    ids=["eager", "cooperative", "consumer"],
)
def test_churn_skips_no_record_and_gives_no_partition_two_owners(
    broker, client, consumers, mode, libraries, kills
):
    rng, library, done = random.Random(1), itertools.cycle(libraries), threading.Event()

    def keep_feeding():
        with Client(broker) as feeder:
            while not done.wait(0.05):
                feed(feeder, consumers.topic)

    def anyone():
        return rng.choice(list(consumers.members))

    with ThreadPoolExecutor() as threads:
        feeding = threads.submit(keep_feeding)
        try:
            for _ in range(kills):
                while len(consumers.members) < 3:
                    consumers.add(next(library), mode)
                consumers.await_balance(PARTITIONS)
                consumers.kill(anyone())
                consumers.leave(anyone())
                consumers.add(next(library), mode)
                consumers.await_balance(PARTITIONS)
        finally:
            done.set()
        feeding.result()
    expected = set(all_places(client, consumers.topic))
    eventually(lambda: set(places(consumers.records())) == expected)
    consumers.owners()
