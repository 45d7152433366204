"""Brokers that come back changed, late or unwanted."""

import shutil

from clusters import enlist_leat
from support.batches import batch
from support.cluster import Cluster
from support.errors import Error
from support.wire import eventually


def exit_line(leat):
    leat.launch()
    assert leat.process.wait(timeout=60) == 1
    return leat.log().splitlines()[-1]


def test_a_broker_removed_in_its_absence_exits(cluster):
    cluster.join(4)
    cluster.await_rest()
    removed = cluster.brokers.pop(4)
    removed.kill()
    cluster.await_brokers()
    eventually(lambda: cluster.shell.run("cluster", "remove", 4)[0] == 0)
    cluster.await_rest()
    assert "removed" in exit_line(removed)
    cluster.await_brokers()


def test_a_replaced_disk_is_refused_and_keeps_its_files(cluster, scratch):
    topic, value = cluster.create_topic(), b"<kept>" + bytes(500_000)
    cluster.append(topic, value)
    eventually(lambda: cluster.stores(3, value))
    cluster.kill(3)
    shutil.move(cluster[3].data_dir, scratch / "old")
    cluster.start(3).await_rest()

    cluster.wipe(3)
    shutil.move(scratch / "old", cluster[3].data_dir)
    assert "replaced" in exit_line(cluster[3])
    assert cluster.stores(3, value)


def test_the_whole_cluster_moves_to_new_addresses(cluster):
    topic = cluster.create_topic()
    cluster.append(topic, b"value")
    cluster.kill()
    for node, leat in cluster.brokers.items():
        leat.host = f"{cluster.subnet}.{100 + node}"
    for node, leat in cluster.brokers.items():
        enlist_leat(leat, node, cluster.brokers.values())
    cluster.start()
    hosts = {leat.host for leat in cluster.brokers.values()}
    eventually(lambda: {broker.host for broker in cluster.metadata().brokers} == hosts)
    assert cluster.values(topic) == [b"value"]


def test_a_returning_coordinator_keeps_the_offsets_of_topics_that_it_missed(cluster):
    cluster.kill(3)
    cluster.await_brokers()
    topic, groups = cluster.create_topic(on=[1, 2]), [f"group-{n}" for n in range(12)]
    for group in groups:
        cluster.commit(group, topic, 7)
    cluster.start(3)
    eventually(lambda: 3 in map(cluster.coordinator, groups))
    assert [cluster.committed(group) for group in groups] == [[7]] * len(groups)


def test_a_broker_that_waits_for_its_seeds_stops_on_sigterm(new_leat):
    leat = Cluster(new_leat).plan(2)[1]
    leat.launch()
    eventually(lambda: "waiting for the seeds" in leat.log())
    assert leat.stop() == 0


def test_a_write_that_waits_for_stalled_followers_ends_at_its_timeout(cluster):
    topic = cluster.create_topic(on=[1, 2, 3])
    data = [{"name": topic, "partition_data": [{"index": 0, "records": batch(b"late")}]}]
    with cluster.client(1) as client, cluster.pausing(2, 3):
        reply = client.call("Produce", 12, acks=-1, timeout_ms=1, topic_data=data)
    [result] = reply.responses[0].partition_responses
    assert result.error_code == Error.REQUEST_TIMED_OUT
    assert "timeout_ms" in result.error_message
