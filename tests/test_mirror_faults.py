"""A copy equals its source, whichever processes were killed while it was being made."""

import random

from support.batches import batch
from support.calls import Client
from support.load import Load
from support.mirror import Mirror, assert_copied, brokers_of
from support.traffic import Traffic
from support.wire import eventually


def await_copying(load, target):
    """Waits until the copy has a record that the source takes from now on."""
    load.await_progress(30)
    partition, offset, _ = load.acknowledged[-1]

    def has_it():
        with Client(target) as client:
            return client.list_offset(load.topic, partition=partition).offset > offset

    eventually(has_it)


def test_mirrors_and_brokers_are_killed_under_load(scratch, new_leat):
    source, target = new_leat().start(), new_leat().start()
    load = Load(source, partitions=4, producers=1)
    mirrors = [Mirror(scratch, source, target, load.topic) for _ in range(2)]
    with mirrors[0], mirrors[1]:
        with load:
            for victim in random.sample([source, target, *mirrors] * 2, 8):
                await_copying(load, target)
                victim.kill()
                victim.start()
        for mirror in mirrors:
            mirror.await_caught_up(load.topic)
            assert "no longer copied" not in mirror.log()
    load.verify()
    assert_copied(source, target, load.topic, 4)


def test_a_mirror_waits_for_a_cluster_that_is_down_and_says_so(scratch, new_leat):
    source, target = new_leat().start(), new_leat()
    with Client(source) as client, Mirror(scratch, source, target, ".*") as mirror:
        topic = client.create_topic()
        mirror.await_notice(f"cannot talk to the broker at {target.address}")
        target.start()
        mirror.await_caught_up(topic)
        target.kill()
        client.append(topic, batch(b"meanwhile"))
        mirror.await_notice(f'records: partition 0 of topic "{topic}".*trying again')
        target.start()
        mirror.await_notice("records: being copied again")
        mirror.process.terminate()
        assert mirror.process.wait(60) == 0
    assert_copied(source, target, topic)


def test_copying_follows_the_leaders_of_both_clusters(scratch, new_cluster):
    source, target = new_cluster(), new_cluster()
    topic = source.create_topic(3)
    with Mirror(scratch, source, target, topic) as mirror:
        with Traffic(source, topic) as traffic:
            for cluster, node in [(target, 1), (source, 2), (target, 3)]:
                traffic.await_progress()
                cluster.kill(node)
                traffic.await_progress()
                ends = [source.end(topic, p) for p in range(3)]
                eventually(lambda e=ends: all(target.end(topic, p) >= e[p] for p in range(3)))
                cluster.start(node)
                cluster.await_in_sync(topic)
        mirror.await_caught_up(topic)
    assert_copied(source, target, topic, 3)

    source.kill()
    target.wipe(2)
    target.start(2)
    target.await_in_sync(topic)
    copies = [target.scan(topic, partition) for partition in range(3)]
    target.kill(1)
    mirror.promote(with_source=False)
    assert [target.scan(topic, partition) for partition in range(3)] == copies
    assert target.append(topic, b"local") == len(copies[0])
    assert brokers_of(target).read_committed(topic)[-1] == b"local"
