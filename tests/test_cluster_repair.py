"""A replica that is far behind, new or damaged is rebuilt from its peers.

Each test ends by leaving the rebuilt replica as the only one, so that what is read is its own.
"""

import shutil

import pytest

from support.batches import Record
from support.calls import MIB
from support.disk import flip_a_bit, flip_bit_at
from support.errors import Error
from support.wire import eventually

SMALL_SEGMENTS = {"segment.bytes": MIB}
VALUES = [b"<%d>" % number + bytes([number]) * 100_000 for number in range(1, 41)]


def fill(cluster, topic):
    for value in VALUES:
        cluster.append(topic, value)


def test_a_follower_catches_up_across_deleted_records(cluster):
    topic = cluster.create_topic(configs=SMALL_SEGMENTS, on=[1, 2, 3])
    cluster.append(topic, b"the last that broker 3 saw")
    cluster.kill(3)
    fill(cluster, topic)
    cluster.on_leader(topic, 0, lambda client: client.delete_records(topic, 26))
    for node in (1, 2):
        assert cluster[node].stop() == 0
    cluster.start().await_in_sync(topic)

    cluster.move(topic, [3])
    with cluster.client(3) as client:
        assert client.bounds(topic) == (26, 41)
        assert client.values(topic) == VALUES[25:]
    assert cluster.append(topic, b"the producer's next sequence number") == 41


@pytest.mark.parametrize("replicas", [[1, 2, 3], [1, 2]], ids=["behind", "new"])
def test_a_compacted_topic_is_copied_with_its_offsets(cluster, replicas):
    eager = {"cleanup.policy": "compact", "max.compaction.lag.ms": 200, "delete.retention.ms": 100}
    topic = cluster.create_topic(configs=eager, on=replicas)
    cluster.append(topic, Record(b"deleted while broker 3 is away", b"gone"))
    cluster.await_in_sync(topic)
    cluster.kill(3)
    cluster.append(topic, Record(None, b"gone"))
    for number in range(60):
        cluster.append(topic, Record(b"%d" % number * 2000, b"%d" % (number % 5)))
    eventually(lambda: len(cluster.scan(topic)) == 5)
    latest = cluster.scan(topic)
    assert [record.offset for record in latest] == list(range(57, 62))

    cluster.start(3).move(topic, [3])
    eventually(lambda: len(cluster.scan(topic)) <= 5)
    assert cluster.scan(topic) == latest


def flip_in_segment(data_dir):
    flip_a_bit(data_dir, b"<17>")


def remove_segment(data_dir):
    flip_a_bit(data_dir, b"<17>").unlink()


def remove_partition(data_dir):
    shutil.rmtree(flip_a_bit(data_dir, b"<17>").parent)


def flip_in_checkpoints(data_dir):
    for path in data_dir.rglob("checkpoint.a"):
        flip_bit_at(path, 40)


@pytest.mark.parametrize(
    "damage", [flip_in_segment, remove_segment, remove_partition, flip_in_checkpoints]
)
def test_damage_on_the_leader_is_repaired_and_never_served(cluster, damage):
    topic = cluster.create_topic(configs=SMALL_SEGMENTS, on=[1, 2, 3])
    fill(cluster, topic)
    cluster.await_rest()
    assert cluster[1].stop() == 0
    damage(cluster[1].data_dir)
    cluster.start(1).await_settled(topic)
    assert cluster.values(topic) == VALUES

    cluster.await_settled(topic)
    cluster.move(topic, [1])
    cluster[1].crash_and_restart()
    assert cluster.values(topic) == VALUES


def test_damage_in_a_journal_is_repaired(cluster):
    topic = cluster.create_topic(on=[1, 2, 3])
    values = [b"<small %d>" % number for number in range(20)]
    for value in values:
        cluster.append(topic, value)
    cluster.await_rest()
    cluster.kill(1)
    journals = {path: path.read_bytes() for path in cluster[1].data_dir.rglob("*.journal")}
    [(path, at)] = [(p, data.index(values[5])) for p, data in journals.items() if values[5] in data]
    flip_bit_at(path, at)

    cluster.start(1).await_settled(topic)
    cluster.move(topic, [1])
    assert cluster.values(topic) == values
    with cluster.client(1) as client:
        assert client.delete_topic(topic).error_code == Error.NONE
