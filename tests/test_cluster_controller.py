"""Where replicas are put, and metadata that is the same on every broker and outlives any."""

import time
from collections import Counter

from support.batches import batch
from support.calls import TOPIC_RESOURCE, unique_name
from support.cluster import Cluster
from support.errors import Error
from support.wire import eventually


def retention_ms(cluster, topic, via):
    asked = {"resource_type": TOPIC_RESOURCE, "resource_name": topic}
    asked["configuration_keys"] = ["retention.ms"]
    [result] = cluster.call("DescribeConfigs", 4, via, resources=[asked]).results
    return result.configs and result.configs[0].value


def test_a_topic_has_three_replicas_and_its_leaders_are_spread(cluster):
    topic = cluster.create_topic(12)
    replicas = cluster.replicas(topic)
    assert all(sorted(nodes) == [1, 2, 3] for nodes in replicas)
    assert Counter(nodes[0] for nodes in replicas) == {1: 4, 2: 4, 3: 4}

    single = cluster.replicas(cluster.create_topic(6, replication_factor=1))
    assert sorted(single) == [[1], [1], [2], [2], [3], [3]]
    with cluster.client(2) as client:
        too_many = client.try_create_topic(unique_name(), replication_factor=4)
        assert too_many.error_code == Error.INVALID_REPLICATION_FACTOR
        automatic = unique_name()
        eventually(lambda: client.describe_topic(automatic, create=True).partitions)
    assert sorted(cluster.await_settled(automatic)[0].replica_nodes) == [1, 2, 3]


def test_any_replication_factor_up_to_the_number_of_brokers_is_allowed(cluster):
    for factor in (1, 2, 3):
        topic = cluster.create_topic(replication_factor=factor)
        assert len(cluster.replicas(topic)[0]) == factor
        assert cluster.append(topic, b"value") == 0
    with cluster.client() as client:
        refused = client.try_create_topic("too-wide", replication_factor=4)
    assert refused.error_code == Error.INVALID_REPLICATION_FACTOR


def test_replicas_are_in_different_racks(new_leat):
    racks = {1: "east", 2: "east", 3: "west", 4: "west"}
    cluster = Cluster(new_leat).form(4, lambda node: {"rack": racks[node]})
    assert {broker.node_id: broker.rack for broker in cluster.metadata().brokers} == racks
    replicas = cluster.replicas(cluster.create_topic(8, replication_factor=2))
    assert all({racks[node] for node in nodes} == {"east", "west"} for nodes in replicas)
    assert Counter(node for nodes in replicas for node in nodes) == dict.fromkeys(racks, 4)


def test_any_broker_takes_changes_and_all_come_to_know_them(cluster):
    topic = cluster.create_topic()
    for via in cluster.live:
        with cluster.client(via) as client:
            assert client.change_configs(topic, {"retention.ms": 10**9 + via}).error_code == 0
            assert retention_ms(cluster, topic, via) == str(10**9 + via), "its own change, at once"
            assert client.try_create_topic(topic).error_code == Error.TOPIC_ALREADY_EXISTS
    eventually(lambda: retention_ms(cluster, topic, 1) == str(10**9 + 3))

    producer_ids = set()
    for via in cluster.live * 2:
        with cluster.client(via) as client:
            producer_ids.add(client.new_producer_id())
    assert len(producer_ids) == 6


def test_a_broker_learns_what_changed_while_it_was_down(cluster):
    doomed, marker = cluster.create_topic(), b"<doomed>"
    cluster.append(doomed, marker + bytes(500_000))
    eventually(lambda: cluster.stores(1, marker))
    cluster.await_rest()
    cluster.kill(1)
    cluster.await_brokers()

    kept = cluster.create_topic(replication_factor=2)
    with cluster.client() as client:
        assert client.delete_topic(doomed).error_code == Error.NONE
        for number in range(20):
            assert client.change_configs(kept, {"retention.ms": 10**9 + number}).error_code == 0
    cluster.start(1)
    eventually(lambda: retention_ms(cluster, kept, 1) == str(10**9 + 19))
    assert [topic.name for topic in cluster.metadata(1).topics] == [kept]
    eventually(lambda: not any(cluster.stores(node, marker) for node in cluster.live))


def test_partitions_serve_without_a_controller(cluster):
    topic = cluster.create_topic(on=[3])
    cluster.append(topic, b"before")
    cluster.await_rest()
    cluster.kill(1, 2)
    cluster.await_brokers()
    for restarted in (False, True):
        if restarted:
            cluster[3].crash_and_restart()
        cluster.await_settled(topic)
        cluster.produce(topic, batch(b"during"))
    assert cluster.values(topic) == [b"before", b"during", b"during"]

    cluster.start(2)
    cluster.await_brokers()
    cluster.create_topic(replication_factor=2)


def test_a_change_without_a_controller_is_refused_after_five_seconds_and_never_made(cluster):
    cluster.await_rest()
    cluster.kill(1, 2)
    cluster.await_brokers()
    with cluster.client(3) as client:
        # While broker 3 still takes itself for the controller, the outcome is in doubt instead.
        eventually(lambda: client.try_create_topic("early").error_code == Error.NOT_CONTROLLER)
        started = time.monotonic()
        assert client.try_create_topic("refused").error_code == Error.NOT_CONTROLLER
        assert 4.5 < time.monotonic() - started < 15
    cluster.start(2)
    cluster.await_brokers()
    cluster.create_topic(replication_factor=2)
    assert "refused" not in [topic.name for topic in cluster.metadata(3).topics]


def test_everything_outlives_a_kill_of_the_whole_cluster(cluster):
    topic = cluster.create_topic(3, {"retention.ms": 10**9})
    for partition in range(3):
        cluster.append(topic, b"%d" % partition, partition=partition)
    cluster.commit("group", topic, 1)
    cluster_id, replicas = cluster.metadata().cluster_id, cluster.replicas(topic)

    cluster.kill()
    cluster.start().await_settled(topic)
    assert (cluster.metadata().cluster_id, cluster.replicas(topic)) == (cluster_id, replicas)
    assert retention_ms(cluster, topic, 2) == str(10**9)
    assert [cluster.values(topic, partition) for partition in range(3)] == [[b"0"], [b"1"], [b"2"]]
    assert cluster.committed("group") == [1]
