"""Brokers come and go, and replicas move, while clients carry on."""

import subprocess
from collections import Counter

from brokers import kafka_tool
from support.errors import Error
from support.traffic import Traffic
from support.wire import eventually

PREFERRED = 0


def elect(cluster, topic):
    asked = [{"topic": topic, "partitions": [0]}]
    reply = cluster.call("ElectLeaders", 2, election_type=PREFERRED, topic_partitions=asked)
    return reply.error_code or reply.replica_election_results[0].partition_result[0].error_code


def test_a_broker_is_added_and_another_drained_and_removed_under_load(cluster):
    topic = cluster.create_topic(12)
    cluster.commit("group", topic, 5)

    def is_fair():
        replicas = cluster.replicas(topic)
        held, led = Counter(n for each in replicas for n in each), Counter(r[0] for r in replicas)
        return all(len(each) == 3 for each in replicas) and held[4] >= 8 and led[4] >= 2

    with Traffic(cluster, topic) as traffic:
        traffic.await_progress()
        cluster.join(4)
        eventually(is_fair, 120)
        cluster.await_rest()
        traffic.await_progress()

        assert "drain" in cluster.shell.failure("cluster", "remove", 1)
        cluster.shell("cluster", "drain", 1)
        cluster.await_partitions(topic, lambda p: sorted(p.replica_nodes) == [2, 3, 4], 120)
        cluster.await_rest()
        eventually(lambda: not list(cluster[1].data_dir.rglob("*.segment")))
        assert 1 not in cluster.replicas(cluster.create_topic())[0]
        cluster.shell("cluster", "remove", 1)
        cluster.brokers.pop(1).kill()
        cluster.await_brokers()
        cluster.await_rest()

        cluster.kill(2)
        traffic.verify()
    assert cluster.committed("group") == [5]
    cluster.create_topic(replication_factor=2)


def test_a_dead_broker_is_replaced(cluster):
    topic = cluster.create_topic(3)
    for partition in range(3):
        cluster.append(topic, b"value", partition=partition)
    cluster.await_rest()
    cluster.brokers.pop(1).kill()
    cluster.join(4)
    cluster.shell("cluster", "remove", 1)
    cluster.await_partitions(topic, lambda p: sorted(p.replica_nodes) == [2, 3, 4])
    cluster.await_rest()
    cluster.kill(2)
    assert [cluster.values(topic, partition) for partition in range(3)] == [[b"value"]] * 3


def test_a_dead_broker_is_not_removed_while_a_topic_has_no_majority_without_it(new_cluster):
    cluster = new_cluster(5)
    topic = cluster.create_topic(on=[1, 2, 3])
    cluster.append(topic, b"value")
    cluster.await_rest()
    cluster.kill(2, 3)
    cluster.await_brokers()
    eventually(lambda: topic in cluster.shell.failure("cluster", "remove", 2))
    cluster.start(3)
    eventually(lambda: cluster.shell.run("cluster", "remove", 2)[0] == 0)
    assert cluster.values(topic) == [b"value"]


def test_status_names_every_broker_and_a_needed_one_cannot_be_drained(cluster):
    topic = cluster.create_topic()
    status = cluster.shell("cluster", "status").decode()
    assert all(leat.address in status for leat in cluster.brokers.values())
    cluster.shell.failure("cluster", "drain", 9)
    cluster.shell.failure("cluster", "remove", 9)
    cluster.shell.failure("cluster", "drain", 3)
    cluster.shell.failure("cluster", "remove", 3)
    assert len(cluster.await_settled(topic)[0].replica_nodes) == 3


def test_the_replication_factor_goes_up_and_down_under_load(cluster):
    topic = cluster.create_topic(3, replication_factor=1)
    with Traffic(cluster, topic) as traffic:
        for factor in (3, 2):
            traffic.await_progress()
            cluster.shell("topic", "alter", topic, "--replication-factor", factor)
            cluster.await_partitions(
                topic, lambda p, f=factor: len(p.replica_nodes) == len(p.isr_nodes) == f
            )
        cluster.shell.failure("topic", "alter", topic, "--replication-factor", 4)
        traffic.verify()


def test_a_reassignment_moves_the_data_and_frees_the_old_place(cluster):
    topic, value = cluster.create_topic(on=[1]), b"<moving>" + bytes(500_000)
    cluster.append(topic, value)
    for replicas in ([1, 1], [9], []):
        assert cluster.reassign(topic, replicas) == Error.INVALID_REPLICA_ASSIGNMENT
    assert cluster.reassign(topic, [2], partition=1) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert cluster.reassign(topic, None) == Error.NO_REASSIGNMENT_IN_PROGRESS

    for replicas in ([3, 2], [1]):
        cluster.move(topic, replicas)
        assert cluster.values(topic) == [value]
        eventually(lambda r=replicas: {n for n in cluster.live if cluster.stores(n, value)} == {*r})
        eventually(lambda: not cluster.reassignments(topic))


def test_a_reassignment_to_a_dead_broker_is_listed_and_can_be_cancelled(cluster):
    topic = cluster.create_topic(on=[1, 2])
    cluster.await_rest()
    cluster.kill(3)
    assert cluster.reassign(topic, [1, 3]) == Error.NONE
    [move] = cluster.reassignments(topic)
    assert (sorted(move.replicas), move.adding_replicas) == ([1, 2, 3], [3])
    assert move.removing_replicas == [2]
    cluster.append(topic, b"meanwhile")

    assert cluster.reassign(topic, None) == Error.NONE
    cluster.await_partitions(topic, lambda p: p.replica_nodes == [1, 2])
    eventually(lambda: not cluster.reassignments(topic))
    assert cluster.values(topic) == [b"meanwhile"]


def test_electing_the_preferred_leader(cluster):
    topic = cluster.create_topic(on=[2, 3, 1])
    assert elect(cluster, topic) == Error.ELECTION_NOT_NEEDED
    assert elect(cluster, "absent") == Error.UNKNOWN_TOPIC_OR_PARTITION
    cluster.kill(2)
    cluster.await_in_sync(topic, [1, 3])
    assert elect(cluster, topic) == Error.PREFERRED_LEADER_NOT_AVAILABLE
    cluster.start(2).await_in_sync(topic)
    assert elect(cluster, topic) in (Error.NONE, Error.ELECTION_NOT_NEEDED)
    cluster.await_settled(topic)


def test_kafkas_own_tool_reassigns(cluster, scratch):
    topic, plan = cluster.create_topic(on=[1]), scratch / "plan.json"
    cluster.append(topic, b"value")
    plan.write_text(
        f'{{"partitions": [{{"topic": "{topic}", "partition": 0, "replicas": [2, 3]}}]}}'
    )
    flags = ["--bootstrap-server", cluster.address, "--reassignment-json-file", str(plan)]
    subprocess.run(kafka_tool("reassign-partitions", *flags, "--execute"), check=True)
    cluster.await_partitions(topic, lambda p: p.replica_nodes == [2, 3] and p.leader_id == 2)
    verify = kafka_tool("reassign-partitions", *flags, "--verify")
    verdict = subprocess.run(verify, stdout=subprocess.PIPE, text=True)
    assert verdict.returncode == 0 and "is completed" in verdict.stdout, verdict.stdout
    assert cluster.values(topic) == [b"value"]
