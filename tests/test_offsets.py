"""ListOffsets and leader epochs."""

import random

import pytest

from support.batches import Record, batch, now_ms, split
from support.calls import EARLIEST, LATEST, MAX_TIMESTAMP, MIB, Client, unique_name
from support.errors import Error
from support.web import Metrics
from support.wire import kafka_versions

START = now_ms() - 3_600_000


def stamped(*deltas, codec="none", value=b"v"):
    return batch(*(Record(value, timestamp=START + delta) for delta in deltas), codec=codec)


def leader_epoch(client, topic):
    return client.describe_topic(topic).partitions[0].leader_epoch


def epoch_end(client, topic, epoch, version=4, **fields):
    topics = [{"topic": topic, "partitions": [{"leader_epoch": epoch, **fields}]}]
    return client.call("OffsetForLeaderEpoch", version, topics=topics).topics[0].partitions[0]


@pytest.mark.parametrize("version", kafka_versions("ListOffsets"))
def test_every_version_finds_both_ends_and_a_time(client, topic, version):
    client.append(topic, stamped(0, 10, 20))
    for query, expected in [(EARLIEST, (0, -1)), (LATEST, (3, -1)), (START + 5, (1, START + 10))]:
        found = client.list_offset(topic, query, version=version)
        assert (found.error_code, found.offset, found.timestamp) == (Error.NONE, *expected)
        assert version < 4 or found.leader_epoch == leader_epoch(client, topic)


def test_a_new_partition_ends_at_0_and_holds_no_time(client, topic):
    assert client.bounds(topic) == (0, 0)
    for query in (0, MAX_TIMESTAMP):
        found = client.list_offset(topic, query)
        assert (found.error_code, found.offset, found.timestamp) == (Error.NONE, -1, -1)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_a_time_finds_the_first_record_at_or_after_it(client, topic, codec):
    for deltas in [(10, 30, 20), (15, 15), (40, 60, 50), (45,)]:
        client.append(topic, stamped(*deltas, codec=codec))
    for delta, offset in [(0, 0), (10, 0), (11, 1), (30, 1), (31, 5), (45, 6), (60, 6), (61, -1)]:
        assert client.list_offset(topic, START + delta).offset == offset, delta
    newest = client.list_offset(topic, MAX_TIMESTAMP)
    assert (newest.offset, newest.timestamp) == (6, START + 60)


def test_times_are_found_across_segments_after_a_restart(own_broker):
    rng = random.Random(1)
    deltas = [10 * offset + rng.randrange(-200, 200) for offset in range(600)]
    with Client(own_broker) as client:
        topic = client.create_topic(configs={"segment.bytes": MIB})
        for first in range(0, len(deltas), 3):
            client.append(topic, stamped(*deltas[first : first + 3], value=bytes(10_000)))
    own_broker.crash_and_restart()
    with Client(own_broker) as client:
        client.await_partitions(topic, 1)
        for wanted in range(-300, 6400, 97):
            first = next((offset for offset, delta in enumerate(deltas) if delta >= wanted), -1)
            assert client.list_offset(topic, START + wanted).offset == first, wanted


@pytest.mark.leat_only("it counts the bytes that Leat reads")
def test_a_time_in_a_cold_log_costs_one_small_read(own_broker):
    with Client(own_broker) as client:
        topic = client.create_topic()
        for delta in range(400):
            client.append(topic, stamped(delta, value=bytes(15_000)))
    own_broker.stop()
    own_broker.start()
    with Client(own_broker) as client:
        client.await_partitions(topic, 1)
        assert client.list_offset(topic, START + 101).offset == 101
    assert 15_000 < Metrics(own_broker)("leat_cold_read_bytes_total") <= 96 << 10


@pytest.mark.leat_only("Kafka can answer with a record that it has deleted")
@pytest.mark.parametrize("value_bytes", [1, 100_000], ids=["journal", "segments"])
def test_the_greatest_timestamp_is_that_of_a_record_that_is_left(client, value_bytes):
    topic, rng = client.create_topic(configs={"segment.bytes": MIB}), random.Random(1)
    deltas = [100 - offset + rng.randrange(15) for offset in range(45)]
    for first in range(0, len(deltas), 3):
        client.append(topic, stamped(*deltas[first : first + 3], value=bytes(value_bytes)))
    for start in range(len(deltas)):
        client.delete_records(topic, start)
        found, greatest = client.list_offset(topic, MAX_TIMESTAMP), max(deltas[start:])
        assert (found.offset, found.timestamp) == (deltas.index(greatest, start), START + greatest)
    client.delete_records(topic, LATEST)
    assert client.list_offset(topic, MAX_TIMESTAMP).offset == -1


def test_offsets_of_an_unknown_partition_are_an_error(client, topic):
    for found in (client.list_offset(unique_name()), client.list_offset(topic, partition=1)):
        assert (found.error_code, found.offset) == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1)


@pytest.mark.parametrize("version", kafka_versions("OffsetForLeaderEpoch"))
def test_the_current_epoch_ends_with_the_log_and_a_future_one_is_unknown(client, topic, version):
    client.append(topic, batch(b"a", b"b"))
    current = leader_epoch(client, topic)
    for epoch, expected in [(current, (current, 2)), (current + 1, (-1, -1))]:
        end = epoch_end(client, topic, epoch, version)
        assert (end.error_code, end.leader_epoch, end.end_offset) == (Error.NONE, *expected)


def test_a_restart_begins_an_epoch_and_fences_the_old_one(own_broker):
    with Client(own_broker) as client:
        topic = client.create_topic()
        client.append(topic, batch(b"a", b"b"))
        old = leader_epoch(client, topic)
    own_broker.crash_and_restart()
    with Client(own_broker) as client:
        client.await_partitions(topic, 1)
        client.append(topic, batch(b"c"))
        new = leader_epoch(client, topic)
        assert new > old
        assert [each.leader_epoch for each in split(client.fetch(topic).records)] == [old, new]
        ends = [epoch_end(client, topic, epoch) for epoch in (old, new)]
        assert [(end.leader_epoch, end.end_offset) for end in ends] == [(old, 2), (new, 3)]

        for believed, error in [
            (old, Error.FENCED_LEADER_EPOCH),
            (new, Error.NONE),
            (new + 1, Error.UNKNOWN_LEADER_EPOCH),
        ]:
            assert client.fetch(topic, current_leader_epoch=believed).error_code == error
            assert client.list_offset(topic, current_leader_epoch=believed).error_code == error
            assert epoch_end(client, topic, old, current_leader_epoch=believed).error_code == error
