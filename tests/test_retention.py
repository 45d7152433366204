"""Retention by time and by size, and DeleteRecords."""

import contextlib
import os
import random
from pathlib import Path

import pytest

from support.batches import Record, batch, now_ms
from support.calls import MIB, Client, unique_name
from support.disk import stored_bytes
from support.errors import Error
from support.wire import eventually

HOUR_MS = 3_600_000
QUARTER_MIB = random.randbytes(MIB // 4 - 100)


def fill(client, topic, mebibytes, age_ms=0):
    """Appends four records for each MiB."""
    for _ in range(4 * mebibytes):
        client.append(topic, batch(Record(QUARTER_MIB, timestamp=now_ms() - age_ms)))


def test_a_quiet_partition_expires_altogether_and_its_offsets_go_on(client):
    topic = client.create_topic(configs={"retention.ms": 1000})
    client.append(topic, batch(b"a", b"b"))
    eventually(lambda: client.bounds(topic) == (2, 2))
    assert client.fetch(topic, 0).error_code == Error.OFFSET_OUT_OF_RANGE
    result = client.produce(topic, batch(b"c"))
    assert (result.base_offset, result.log_start_offset) == (2, 2)


def test_expiry_follows_record_timestamps_and_spares_the_young(client):
    topic = client.create_topic(configs={"retention.ms": -1, "segment.bytes": MIB})
    fill(client, topic, 4, age_ms=2 * HOUR_MS)
    fill(client, topic, 2)
    assert client.bounds(topic) == (0, 24)
    client.change_configs(topic, {"retention.ms": HOUR_MS})
    eventually(lambda: client.bounds(topic)[0] >= 12)
    assert [record.offset for record in client.scan(topic)][-8:] == list(range(16, 24))


def test_size_retention_keeps_at_least_the_limit_and_little_more(client):
    topic = client.create_topic(configs={"retention.bytes": 3 * MIB, "segment.bytes": MIB})
    fill(client, topic, 10)
    eventually(lambda: client.bounds(topic)[0] >= 20)
    assert 12 <= len(client.values(topic)) <= 20


def test_a_topic_that_only_compacts_does_not_expire(client):
    topics = {}
    for policy in ("compact", "compact,delete"):
        topics[policy] = client.create_topic(configs={"cleanup.policy": policy, "retention.ms": 1})
        client.append(topics[policy], batch(Record(b"a", key=b"k")))
    eventually(lambda: client.bounds(topics["compact,delete"]) == (1, 1))
    assert client.values(topics["compact"]) == [b"a"]


@pytest.mark.parametrize(
    "remove",
    [
        lambda client, topic: client.change_configs(topic, {"retention.ms": 1}),
        lambda client, topic: client.change_configs(topic, {"retention.bytes": MIB}),
        lambda client, topic: client.delete_records(topic, -1),
        lambda client, topic: client.delete_topic(topic),
    ],
    ids=["time", "size", "delete records", "delete topic"],
)
def test_disk_space_comes_back(own_broker, remove):
    with Client(own_broker) as client:
        topic = client.create_topic(configs={"segment.bytes": 4 * MIB})
        fill(client, topic, 64)
        eventually(lambda: stored_bytes(own_broker) >= 56 * MIB)
        assert remove(client, topic).error_code == Error.NONE
        eventually(lambda: stored_bytes(own_broker) <= 16 * MIB)


def test_deleting_records_moves_the_start_to_that_very_offset(client, topic):
    now = now_ms()
    client.append(topic, batch(*(Record(b"%d" % n, timestamp=now + n) for n in range(5))))
    assert client.delete_records(topic, 3).low_watermark == 3
    assert client.bounds(topic) == (3, 5)
    assert client.fetch(topic, 2).error_code == Error.OFFSET_OUT_OF_RANGE
    assert client.fetch(topic, 3).log_start_offset == 3
    assert client.values(topic) == [b"3", b"4"]
    assert client.list_offset(topic, now).offset == 3
    assert client.delete_records(topic, 1).low_watermark == 3, "the start never moves back"
    assert client.delete_records(topic, -1).low_watermark == 5
    assert client.append(topic, batch(b"5")) == 5


def test_records_that_cannot_be_deleted(client, topic):
    compacted = client.create_topic(configs={"cleanup.policy": "compact"})
    for name, offset, error in [
        (topic, 1, Error.OFFSET_OUT_OF_RANGE),
        (topic, -2, Error.OFFSET_OUT_OF_RANGE),
        (compacted, 0, Error.POLICY_VIOLATION),
        (unique_name(), 0, Error.UNKNOWN_TOPIC_OR_PARTITION),
    ]:
        result = client.delete_records(name, offset)
        assert (result.error_code, result.low_watermark) == (error, -1)


@pytest.mark.leat_only("Kafka saves a log's start only once a minute")
def test_what_was_removed_stays_removed_after_a_crash(own_broker):
    with Client(own_broker) as client:
        expired, trimmed = client.create_topic(configs={"retention.ms": 1}), client.create_topic()
        for topic in (expired, trimmed):
            client.append(topic, batch(b"a", b"b", b"c"))
        eventually(lambda: client.bounds(expired) == (3, 3))
        client.change_configs(expired, {"retention.ms": -1})
        client.delete_records(trimmed, 2)
    own_broker.crash_and_restart()
    with Client(own_broker) as client:
        for topic, start in [(expired, 3), (trimmed, 2)]:
            client.await_partitions(topic, 1)
            assert client.bounds(topic) == (start, 3)
            assert client.append(topic, batch(b"d")) == 3


def test_an_idle_partitions_file_is_closed_while_another_keeps_the_shard_busy(new_leat):
    leat = new_leat({"shards": 1, "memory": "32MiB"}).start()

    def open_files():
        found = set()
        for link in Path(f"/proc/{leat.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found.add(os.readlink(link))
        return found

    with Client(leat) as client:
        idle, busy = client.create_topic(), client.create_topic()
        client.append(idle, batch(QUARTER_MIB))
        [segment] = map(os.path.realpath, leat.data_dir.rglob("*.segment"))
        assert segment in open_files()

        def is_closed_after_a_write():
            client.append(busy, batch(bytes(100_000)))
            return segment not in open_files()

        eventually(is_closed_after_a_write)
