"""How brokers come to be a cluster, and who is kept out of one."""

import pytest

from clusters import enlist_leat, peer_address
from support.batches import batch
from support.calls import Client
from support.cluster import Cluster
from support.errors import Error
from support.shell import complaint
from support.wire import eventually


def last_words(leat):
    """The last line from a launched broker that a cluster turns away."""
    assert leat.process.wait(timeout=60) == 1
    return leat.log().splitlines()[-1]


def secret_file(directory, text):
    path = directory / text
    path.write_text(f"{text * 8}\n")
    return {"cluster-secret-file": path}


def test_three_brokers_started_one_by_one_form_one_cluster(new_leat):
    cluster = Cluster(new_leat).plan(3)
    for node, absent in ((1, 2), (3, 2)):
        cluster[node].launch()
        eventually(lambda n=node, a=absent: peer_address(cluster[a]) in cluster[n].log())
    cluster.start(2)
    cluster[1].await_ready()
    cluster[3].await_ready()
    cluster.await_brokers()

    views = [cluster.metadata(via) for via in cluster.live]
    assert len({view.cluster_id for view in views}) == 1
    addresses = {node: leat.address for node, leat in cluster.brokers.items()}
    for view in views:
        assert {b.node_id: f"{b.host}:{b.port}" for b in view.brokers} == addresses
        assert view.controller_id in addresses
    described = cluster.call("DescribeCluster", 0, 2)
    assert described.cluster_id == views[0].cluster_id
    assert {broker.broker_id for broker in described.brokers} == {1, 2, 3}


def test_a_later_broker_joins_by_naming_any_one_member(cluster):
    topic = cluster.create_topic()
    cluster.join(7, seeds=[3])
    assert cluster.metadata(7).cluster_id == cluster.metadata(1).cluster_id
    cluster.await_in_sync(topic)
    cluster.append(on_newcomer := cluster.create_topic(on=[7]), b"value")
    assert cluster.values(on_newcomer) == [b"value"]


def test_a_lone_broker_with_data_grows_into_a_cluster(new_leat):
    cluster = Cluster(new_leat)
    lone = cluster.brokers[1] = cluster.new_broker({"node-id": 1}).start()
    topic, cluster_id = cluster.create_topic(), cluster.metadata().cluster_id
    values = [b"%d" % number * 50_000 for number in range(10)]
    for value in values:
        cluster.append(topic, value)
    groups = [f"group-{number}" for number in range(8)]
    for group in groups:
        cluster.commit(group, topic, 7)

    assert lone.stop() == 0
    enlist_leat(lone, 1, seeds=[])
    lone.start()
    cluster.join(2)
    cluster.join(3)
    cluster.shell("topic", "alter", topic, "--replication-factor", 3)
    cluster.await_in_sync(topic, [1, 2, 3])
    cluster.await_rest()

    cluster.kill(1)
    assert cluster.metadata().cluster_id == cluster_id
    assert cluster.values(topic) == values
    assert [cluster.committed(group) for group in groups] == [[7]] * len(groups)
    assert cluster.append(topic, b"more") == len(values)


def test_a_broker_of_another_cluster_is_refused_and_keeps_its_data(cluster):
    stranger = cluster.new_broker({"node-id": 4})
    alone = dict(stranger.settings)
    with stranger, Client(stranger) as client:
        topic = client.create_topic()
        client.append(topic, batch(b"mine"))

    enlist_leat(stranger, 4, cluster.brokers.values())
    stranger.launch()
    assert cluster.metadata().cluster_id in last_words(stranger)
    cluster.await_brokers()
    assert not cluster.metadata().topics
    stranger.settings = alone
    with stranger, Client(stranger) as client:
        assert client.values(topic) == [b"mine"]


def test_an_id_that_a_live_broker_has_is_refused(cluster):
    topic = cluster.create_topic(on=[2])
    cluster.append(topic, b"value")
    twins = {seed: cluster.new_broker() for seed in cluster.brokers}
    for seed, twin in twins.items():
        enlist_leat(twin, 2, [cluster[seed]])
        twin.launch()
    assert all("--node-id" in last_words(twin) for twin in twins.values())
    assert {b.node_id: b.host for b in cluster.metadata().brokers}[2] == cluster[2].host
    assert cluster.values(topic) == [b"value"]


def test_a_broker_cannot_change_its_id(cluster):
    cluster.kill(3)
    cluster[3].settings["node-id"] = 4
    cluster[3].launch()
    assert "--node-id" in last_words(cluster[3])


def test_a_wiped_founder_founds_nothing_and_gets_its_replicas_back(cluster):
    topic, only_there = cluster.create_topic(on=[1, 2, 3]), cluster.create_topic(on=[1])
    for name in (topic, only_there):
        cluster.append(name, b"value")
    cluster_id = cluster.metadata().cluster_id
    cluster.await_rest()

    cluster.kill()
    cluster.wipe(1)
    cluster[1].settings["abandon-lost-data"] = "true"
    cluster[1].launch()
    eventually(lambda: peer_address(cluster[2]) in cluster[1].log())
    cluster.start(2, 3)
    cluster[1].await_ready()
    assert cluster.metadata(1).cluster_id == cluster_id
    cluster.await_settled(topic)
    cluster.move(topic, [1])
    assert cluster.values(topic) == [b"value"]

    with cluster.client(1) as client:
        assert client.produce(only_there, batch(b"anew")).error_code != Error.NONE
        assert client.describe_topic(only_there).partitions[0].leader_id == -1


def test_a_disk_left_unmounted_is_not_given_up_while_a_topic_needs_it(cluster):
    topic = cluster.create_topic(on=[2])
    cluster.append(topic, b"value")
    cluster.await_rest()
    cluster.kill(2)
    mount_point = cluster[2].data_dir
    disk = mount_point.rename(mount_point.with_name("unmounted"))
    cluster[2].launch()
    eventually(lambda: f"topic {topic}" in cluster[2].log())
    assert "--abandon-lost-data" in cluster[2].log()

    cluster.wipe(2)
    disk.rename(mount_point)
    cluster.start(2)
    assert cluster.values(topic) == [b"value"]


def test_a_wiped_broker_without_seeds_founds_nothing_while_its_cluster_calls(cluster):
    cluster.wipe(1)
    del cluster[1].settings["seeds"]
    cluster[1].launch()
    assert "--seeds" in last_words(cluster[1])


def test_a_wiped_broker_does_not_help_a_stale_one_to_erase_a_record(cluster):
    topic = cluster.create_topic(on=[1, 2, 3])
    cluster.await_rest()
    cluster.kill(3)
    cluster.append(topic, b"on 1 and 2")
    cluster.kill(1)
    cluster.wipe(2)
    cluster[2].launch()
    cluster.start(3)
    cluster.expect_no_writes(topic, [3], seconds=3)

    cluster.start(1)
    cluster[2].await_ready()
    cluster.await_in_sync(topic)
    assert cluster.values(topic) == [b"on 1 and 2"]


@pytest.mark.parametrize("text", ["another", None], ids=["wrong", "none"])
def test_only_holders_of_the_secret_join(new_leat, scratch, text):
    cluster = Cluster(new_leat).form(2, lambda _: secret_file(scratch, "shared"))
    newcomer = cluster.new_broker(secret_file(scratch, text) if text else {})
    enlist_leat(newcomer, 3, cluster.brokers.values())
    newcomer.launch()
    eventually(lambda: "secret" in newcomer.log())
    cluster.await_brokers()
    assert "sharedshared" not in cluster.log() + newcomer.log()

    newcomer.kill()
    newcomer.settings |= secret_file(scratch, "shared")
    cluster.brokers[3] = newcomer.start()
    cluster.await_brokers()


def test_off_loopback_a_secret_is_required(new_leat):
    assert "--cluster-secret-file" in complaint(new_leat({"peer-listen": "0.0.0.0:0"}))
