"""Idempotent producers: retries are stored once, also across a crash."""

import pytest

from support.batches import Record, batch
from support.calls import Client, produce_fields, produced
from support.errors import Error
from support.wire import kafka_versions

LAST_SEQUENCE = 2**31 - 1
OUT_OF_ORDER = Error.OUT_OF_ORDER_SEQUENCE_NUMBER.name
STALE_EPOCH = Error.INVALID_PRODUCER_EPOCH.name

# Batches of two records, as (epoch, first sequence, the offset or error expected).
SCRIPTS = {
    "a repeat gets its first offset": [(0, 0, 0), (0, 2, 2), (0, 0, 0), (0, 2, 2), (0, 4, 4)],
    "five batches are remembered": [
        *[(0, sequence, sequence) for sequence in range(0, 12, 2)],
        (0, 2, 2),
        (0, 0, OUT_OF_ORDER),
    ],
    "a gap is refused": [(0, 0, 0), (0, 3, OUT_OF_ORDER), (0, 2, 2)],
    "an overlap is refused": [(0, 0, 0), (0, 1, OUT_OF_ORDER)],
    "a higher epoch starts at 0": [(0, 0, 0), (1, 2, OUT_OF_ORDER), (1, 0, 2)],
    "a lower epoch is fenced": [(0, 0, 0), (1, 0, 2), (0, 2, STALE_EPOCH), (0, 0, STALE_EPOCH)],
}


def numbered(producer_id, sequence, epoch=0, records=(b"a", b"b")):
    return batch(*records, producer_id=producer_id, producer_epoch=epoch, sequence=sequence)


def outcome(result):
    return Error(result.error_code).name if result.error_code else result.base_offset


@pytest.mark.parametrize("version", kafka_versions("InitProducerId"))
def test_every_version_hands_out_a_new_id(client, version):
    earlier = client.new_producer_id()
    reply = client.call("InitProducerId", version, transactional_id=None)
    assert (reply.error_code, reply.producer_epoch) == (Error.NONE, 0)
    assert reply.producer_id not in (-1, earlier)


@pytest.mark.parametrize("script", SCRIPTS)
def test_sequence_rules(client, topic, script):
    producer = client.new_producer_id()
    for epoch, sequence, expected in SCRIPTS[script]:
        assert outcome(client.produce(topic, numbered(producer, sequence, epoch))) == expected
    stored = {expected for _, _, expected in SCRIPTS[script] if isinstance(expected, int)}
    assert client.bounds(topic) == (0, 2 * len(stored))


@pytest.mark.parametrize(
    ("first", "second"), [(77, 79), (LAST_SEQUENCE - 1, 0), (LAST_SEQUENCE, 1)]
)
def test_an_unknown_producer_starts_anywhere_and_sequences_wrap(client, topic, first, second):
    client.append(topic, batch(b"someone else's"))
    producer = client.new_producer_id()
    offsets = [client.append(topic, numbered(producer, s)) for s in (first, second, first)]
    assert offsets == [1, 3, 1]


def test_an_unknown_producer_starts_anywhere_in_a_partition_that_never_held_a_record(client, topic):
    assert outcome(client.produce(topic, numbered(client.new_producer_id(), 77))) == 0


def test_producers_and_partitions_are_counted_apart(client):
    topic = client.create_topic(partitions=2)
    first, second = client.new_producer_id(), client.new_producer_id()
    for partition in (0, 1):
        assert client.append(topic, numbered(first, 0), partition) == 0
        assert client.append(topic, numbered(second, 0), partition) == 2


def test_a_repeat_sent_before_the_first_reply_is_stored_once(client, topic):
    fields = produce_fields(topic, {0: numbered(client.new_producer_id(), 0)})
    for _ in range(5):
        client.send("Produce", 12, **fields)
    assert [outcome(produced(client.receive())[0]) for _ in range(5)] == [0] * 5
    assert client.bounds(topic) == (0, 2)


@pytest.mark.leat_only("after a restart Kafka remembers one batch, not five")
@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_repeats_and_fencing_survive_a_restart(own_broker, ending):
    with Client(own_broker) as client:
        topic, producer = client.create_topic(), client.new_producer_id()
        batches = [numbered(producer, sequence, epoch=1) for sequence in range(0, 10, 2)]
        offsets = [client.append(topic, each) for each in batches]
    getattr(own_broker, ending)()
    with Client(own_broker.start()) as client:
        client.await_partitions(topic, 1)
        assert [client.append(topic, each) for each in batches] == offsets
        assert outcome(client.produce(topic, numbered(producer, 10, epoch=0))) == STALE_EPOCH
        assert outcome(client.produce(topic, numbered(producer, 12, epoch=1))) == OUT_OF_ORDER
        assert client.append(topic, numbered(producer, 10, epoch=1)) == 10
        assert client.new_producer_id() > producer


@pytest.mark.leat_only("Kafka takes such a producer for expired")
def test_a_producer_without_timestamps_is_remembered_across_a_restart(own_broker):
    with Client(own_broker) as client:
        topic = client.create_topic()
        timeless = numbered(client.new_producer_id(), 0, records=[Record(b"a", timestamp=-1)])
        client.append(topic, timeless)
    own_broker.stop()
    with Client(own_broker.start()) as client:
        client.await_partitions(topic, 1)
        assert client.append(topic, timeless) == 0
        assert client.bounds(topic) == (0, 1)
