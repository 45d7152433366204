"""Compaction, as a consumer sees it."""

import random
import time

import pytest

from support.batches import Record, batch, now_ms, split
from support.calls import MIB, Client
from support.disk import stored_bytes
from support.limits import assert_within_budget
from support.wire import eventually

HOUR_MS = 3_600_000
EAGER = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
NUDGE = b"nudge"


def contents(client, topic):
    """The records, after one more is appended so that the segment before it can be closed."""
    client.append(topic, batch(Record(b"", key=NUDGE)))
    return [record for record in client.scan(topic) if record.key != NUDGE]


def write(client, topic, records, codec="none"):
    """Appends one batch, and returns its records as a consumer will see them."""
    records = [r._replace(timestamp=r.timestamp or now_ms()) for r in records]
    first = client.append(topic, batch(*records, codec=codec))
    return [record._replace(offset=first + index) for index, record in enumerate(records)]


def latest(records):
    return sorted({record.key: record for record in records}.values(), key=lambda r: r.offset)


def await_contents(client, topic, expected, seconds=60):
    eventually(lambda: len(contents(client, topic)) <= len(expected), seconds)
    assert contents(client, topic) == expected


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_the_last_value_of_each_key_stays_with_its_offset_time_and_headers(client, codec):
    topic, rng, written = client.create_topic(configs=EAGER), random.Random(1), []
    for _ in range(20):
        keys = [b"%d" % rng.randrange(40) for _ in range(10)]
        records = [Record(rng.randbytes(20), key, headers=(("of", key),)) for key in keys]
        written += write(client, topic, records, codec)
    await_contents(client, topic, latest(written))
    assert client.bounds(topic)[0] == 0


def test_a_tombstone_removes_its_key_and_later_goes_too(client):
    lasting, brief = (
        client.create_topic(configs=EAGER | {"delete.retention.ms": ms}) for ms in (HOUR_MS, 100)
    )
    records = [Record(b"1", b"gone"), Record(b"2", b"kept"), Record(None, b"gone")]
    _, *with_tombstone = write(client, lasting, records)
    _, kept, _ = write(client, brief, records)
    await_contents(client, brief, [kept])
    await_contents(client, lasting, with_tombstone)


@pytest.mark.leat_only("Kafka waits for another append to close the segment")
def test_a_reader_reaches_the_end_when_every_record_is_compacted_away(client):
    prompt = {"max.compaction.lag.ms": 100, "delete.retention.ms": 100}
    topic = client.create_topic(configs=EAGER | prompt)
    for record in (Record(b"1", b"k"), Record(None, b"k")):
        write(client, topic, [record])
    eventually(lambda: list(client.scan(topic)) == [])
    for offset in (0, 1):
        assert split(client.fetch(topic, offset).records)[-1].next_offset == 2


def test_records_younger_than_the_minimum_lag_are_left_alone(client):
    topic = client.create_topic(configs=EAGER | {"min.compaction.lag.ms": HOUR_MS})
    old = write(client, topic, [Record(b"old", b"a", now_ms() - 2 * HOUR_MS)] * 3)
    young = write(client, topic, [Record(b"young", b"b")] * 3)
    await_contents(client, topic, old[-1:] + young)


@pytest.mark.leat_only("Kafka waits for another append to close the segment")
def test_the_maximum_lag_compacts_a_quiet_partition(client):
    lazy = {"min.cleanable.dirty.ratio": 1, "max.compaction.lag.ms": 500}
    topic = client.create_topic(configs={"cleanup.policy": "compact", **lazy})
    written = write(client, topic, [Record(b"%d" % number, b"k") for number in range(3)])
    eventually(lambda: list(client.scan(topic)) == written[-1:])


@pytest.mark.leat_only("Kafka waits for another append to close the segment")
def test_a_pass_takes_along_the_small_batch_that_followed_the_large_ones(client):
    topic = client.create_topic(configs={"segment.ms": 300})
    write(client, topic, [Record(bytes(MIB // 2), b"k")])
    last = write(client, topic, [Record(b"small", b"k")])
    time.sleep(0.3)
    client.change_configs(topic, {"cleanup.policy": "compact"})
    eventually(lambda: list(client.scan(topic)) == last)


def test_compaction_can_be_turned_on_later(client):
    topic = client.create_topic(configs={"segment.ms": 100})
    written = write(client, topic, [Record(b"1", b"k"), Record(b"keyless"), Record(b"2", b"k")])
    client.change_configs(topic, EAGER)
    await_contents(client, topic, written[-1:])


def test_a_producer_whose_records_were_all_compacted_away_carries_on(client):
    topic = client.create_topic(configs=EAGER)
    producer = {"producer_id": client.new_producer_id(), "producer_epoch": 0}
    first = batch(Record(b"1", b"k"), sequence=0, **producer)
    client.append(topic, first)
    await_contents(client, topic, write(client, topic, [Record(b"2", b"k")]))
    assert client.append(topic, first) == 0
    assert client.append(topic, batch(Record(b"3", b"k"), sequence=1, **producer)) > 1


def test_crashes_during_compaction_lose_nothing_and_space_comes_back(own_broker):
    rng, written = random.Random(2), []
    with Client(own_broker) as client:
        topic = client.create_topic(configs=EAGER | {"segment.bytes": MIB})
    for _ in range(6):
        with Client(own_broker) as client:
            client.await_partitions(topic, 1)
            assert set(latest(written)) <= set(client.scan(topic)) <= set(written)
            for _ in range(80):
                records = [
                    Record(rng.randbytes(5000), b"%d" % rng.randrange(300)) for _ in range(20)
                ]
                written += write(client, topic, records)
        # Files that change while nobody writes are the compactor's work.
        size, deadline = stored_bytes(own_broker), time.monotonic() + 2
        while stored_bytes(own_broker) == size and time.monotonic() < deadline:
            pass
        own_broker.crash_and_restart()
    with Client(own_broker) as client:
        client.await_partitions(topic, 1)
        await_contents(client, topic, latest(written))
        eventually(lambda: stored_bytes(own_broker) < 16 * MIB)


def test_keys_that_outweigh_the_memory_budget_are_compacted_within_it(new_leat):
    key_count, per_batch = 100_000, 800
    with new_leat({"shards": 1, "memory": "32MiB"}) as leat, Client(leat) as client:
        topic = client.create_topic(configs={"segment.bytes": 16 * MIB, "segment.ms": 1000})
        for value in (b"old", b"new"):
            for first in range(0, key_count, per_batch):
                records = (Record(value, b"%600d" % n) for n in range(first, first + per_batch))
                client.append(topic, batch(*records))
        client.change_configs(topic, EAGER)
        eventually(lambda: contents(client, topic)[0].offset == key_count, seconds=200)
        assert [record.value for record in contents(client, topic)] == [b"new"] * key_count
        assert_within_budget(leat)
