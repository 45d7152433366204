"""`leat mirror` says when compaction may have outrun it, and keeps quiet when it cannot have.

The source is the shared broker, so with `--broker kafka` it is Apache Kafka.
"""

import signal
import time

import pytest

from conftest import SmallLeat, scratch_directory
from support.batches import Record, batch, now_ms
from support.calls import Client
from support.mirror import COMPACTED, Mirror, brokers_of, stored
from support.transactions import Transactor
from support.wire import eventually

ALARM = "delete.retention.ms"
HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def target():
    with scratch_directory() as directory, SmallLeat(directory) as leat:
        yield leat


def compact_away(broker, client, topic, offset, age_ms=0):
    """Appends records, so that segments close, until the one at `offset` has gone."""

    def is_gone():
        client.append(topic, batch(Record(b"v", b"tick", now_ms() - age_ms)))
        time.sleep(0.15)
        batches = stored(broker, topic)[1]
        return all(record.offset != offset for each in batches for record in each.records)

    eventually(is_gone, 120)


@pytest.mark.parametrize("lead_ms", [0, HOUR_MS // 2], ids=["timely", "clock-ahead"])
def test_a_tombstone_that_went_while_the_mirror_was_away_is_named(
    scratch, broker, client, target, lead_ms
):
    topic = client.create_topic(1, {"delete.retention.ms": 200})
    mirror = Mirror(scratch, broker, target, topic)
    for timestamp in (now_ms(), now_ms() + lead_ms):
        client.append(topic, batch(Record(b"v", b"deleted", timestamp)))
    mirror.once()
    client.change_configs(topic, COMPACTED)
    compact_away(broker, client, topic, client.append(topic, batch(Record(None, b"deleted"))))
    client.change_configs(topic, {"cleanup.policy": "delete", "delete.retention.ms": HOUR_MS})
    complaint, end = mirror.failure(), client.bounds(topic)[1]
    assert f'partition 0 of topic "{topic}": offsets 2 to {end - 1} were compacted' in complaint
    assert "delete it to start again" in complaint
    with Client(target) as copy:
        assert (next(copy.scan(topic)).key, copy.bounds(topic)[1]) == (b"deleted", end)
        copy.delete_topic(topic)
        mirror.once()
        assert {record.key for record in copy.scan(topic)} == {b"tick"}


def test_a_marker_that_went_while_the_mirror_hung_is_named_once(scratch, broker, client, target):
    topic = client.create_topic()
    writer = Transactor(brokers_of(broker)).started()
    assert writer.send(topic, Record(b"aborted", b"key")) == 0
    client.change_configs(topic, COMPACTED | {"delete.retention.ms": 200})
    with Mirror(scratch, broker, target, topic) as mirror:
        mirror.await_caught_up(topic)
        mirror.process.send_signal(signal.SIGSTOP)
        # The fetch that is under way must end before there is a marker for it to take.
        time.sleep(1)
        writer.abort()
        eventually(lambda: client.bounds(topic) == (0, 2))
        compact_away(broker, client, topic, 1)
        mirror.process.send_signal(signal.SIGCONT)
        mirror.await_caught_up(topic)
        assert mirror.log().count(ALARM) == 1
        assert "offsets 1 to" in mirror.log()


def test_a_first_copy_of_old_records_raises_no_alarm_though_it_is_interrupted(
    scratch, broker, client, target
):
    topic = client.create_topic(1, COMPACTED | {"delete.retention.ms": HOUR_MS})
    mirror, age_ms = Mirror(scratch, broker, target, topic), 100 * HOUR_MS
    for key in (b"first", b"second"):
        client.append(topic, batch(Record(b"v", key, now_ms() - age_ms)))
        tick = client.append(topic, batch(Record(b"v", b"tick", now_ms() - age_ms)))
        compact_away(broker, client, topic, tick, age_ms)
        mirror.once()


def test_an_old_copy_raises_no_alarm_after_an_idle_spell_or_a_short_absence(
    scratch, broker, client, target
):
    life_seconds = 15
    settings = COMPACTED | {"delete.retention.ms": life_seconds * 1000}
    idle = client.create_topic(1, settings)
    busy = client.create_topic(1, settings | {"message.timestamp.type": "LogAppendTime"})
    for topic in (idle, busy):
        client.append(topic, batch(Record(b"v", b"kept")))
    restarted = Mirror(scratch, broker, target, busy)
    restarted.once()
    with Mirror(scratch, broker, target, idle) as mirror:
        mirror.await_caught_up(idle)
        time.sleep(life_seconds)
        client.append(busy, batch(Record(b"v", b"recent")))
        restarted.once()
        mirror.process.send_signal(signal.SIGSTOP)
        time.sleep(1)
        ticks = {it: client.append(it, batch(Record(b"v", b"tick"))) for it in (idle, busy)}
        for topic, tick in ticks.items():
            compact_away(broker, client, topic, tick)
        mirror.process.send_signal(signal.SIGCONT)
        restarted.once()
        mirror.await_caught_up(idle)
        assert ALARM not in mirror.log()
