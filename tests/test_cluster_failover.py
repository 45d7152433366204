"""Brokers die, stall and come back, and what clients were promised stays true."""

import time

import pytest

from support.batches import batch, now_ms
from support.calls import produce_fields, produced
from support.drivers import Consumers, produce_with
from support.errors import Error
from support.traffic import Traffic
from support.wire import eventually


def test_each_broker_is_killed_in_turn_under_load(cluster):
    topic = cluster.create_topic(3)
    cluster.await_rest()
    with Traffic(cluster, topic) as traffic:
        for node in cluster.brokers:
            cluster.kill(node)
            traffic.await_progress()
            cluster.start(node).await_in_sync(topic)
        cluster.await_settled(topic)
        traffic.verify()


def test_five_brokers_survive_the_loss_of_two(new_cluster):
    cluster = new_cluster(5)
    topic = cluster.create_topic(on=[1, 2, 3, 4, 5])
    cluster.append(topic, b"before")
    cluster.await_rest()
    cluster.kill(1, 2)
    for group in range(16):
        cluster.commit(str(group), topic, 1)
    cluster.append(topic, b"after")
    assert cluster.values(topic) == [b"before", b"after"]
    cluster.await_brokers()
    cluster.create_topic()


def test_only_a_proven_leader_calls_an_offset_out_of_range(cluster):
    topic = cluster.create_topic(on=[1, 2, 3])
    with cluster.client(1) as client:
        eventually(lambda: client.fetch(topic, 1).error_code == Error.OFFSET_OUT_OF_RANGE)
        with cluster.pausing(2, 3):
            assert client.fetch(topic, 1).error_code == Error.NOT_LEADER_OR_FOLLOWER


def test_a_broker_that_may_have_missed_a_setting_expires_nothing(cluster):
    value = b"<kept>" + bytes(500_000)
    topic = cluster.create_topic(configs={"retention.ms": "6000"}, on=[1, 2, 3])
    cluster.append(topic, value)
    cluster.kill(2, 3)
    time.sleep(9)
    assert cluster.stores(1, value)
    cluster.start(2, 3)
    eventually(lambda: not cluster.stores(1, value))


def test_a_new_leader_knows_the_producers_and_epochs_of_the_old(cluster):
    topic = cluster.create_topic(on=[1, 2, 3])
    with cluster.client() as client:
        producer = {"producer_id": client.new_producer_id(), "producer_epoch": 0}
    batches = [batch(b"%d" % number, sequence=number, **producer) for number in range(3)]
    assert [cluster.produce(topic, data).base_offset for data in batches[:2]] == [0, 1]
    old_epoch = cluster.partitions(topic)[0].leader_epoch
    for follower in (2, 3):
        with cluster.client(follower) as client:
            assert client.produce(topic, batches[2]).error_code == Error.NOT_LEADER_OR_FOLLOWER
            assert client.fetch(topic).error_code == Error.NOT_LEADER_OR_FOLLOWER

    cluster.kill(1)
    assert cluster.end(topic) == 2
    assert [cluster.produce(topic, data).base_offset for data in batches] == [0, 1, 2]
    assert cluster.values(topic) == [b"0", b"1", b"2"]

    [partition] = cluster.await_in_sync(topic, [2, 3])
    assert partition.leader_epoch > old_epoch
    with cluster.client(partition.leader_id) as client:
        gap = batch(b"gap", sequence=9, **producer)
        assert client.produce(topic, gap).error_code == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
        fenced = client.fetch(topic, current_leader_epoch=old_epoch)
        assert fenced.error_code == Error.FENCED_LEADER_EPOCH
        asked = [{"topic": topic, "partitions": [{"partition": 0, "leader_epoch": old_epoch}]}]
        [ended] = client.call("OffsetForLeaderEpoch", 4, topics=asked).topics[0].partitions
        assert (ended.error_code, ended.end_offset) == (Error.NONE, 2)


def test_a_write_that_only_the_leader_has_is_neither_acknowledged_nor_read(cluster):
    topic = cluster.create_topic(on=[1, 2, 3])
    cluster.append(topic, b"committed")
    with cluster.client(1) as writer, cluster.client(1) as reader, cluster.pausing(2, 3):
        writer.send("Produce", 12, **produce_fields(topic, {0: batch(b"doomed")}))
        assert not reader.fetch(topic, 1, min_bytes=1, max_wait_ms=300).records
        assert reader.list_offset(topic).offset in (1, -1)
        refusal = produced(writer.receive())[0].error_code
        assert refusal in (Error.REQUEST_TIMED_OUT, Error.NOT_LEADER_OR_FOLLOWER)
        cluster.kill()

    cluster.start(2, 3)
    assert cluster.append(topic, b"instead") == 1
    cluster.start(1).await_settled(topic)
    assert cluster.values(topic) == [b"committed", b"instead"]


def test_a_stalled_follower_holds_nothing_up_and_leaves_the_in_sync_set(cluster):
    topic = cluster.create_topic(on=[1, 2, 3])
    values = [b"%d" % number for number in range(20)]
    with cluster.pausing(3):
        for value in values:
            cluster.append(topic, value)
        cluster.await_in_sync(topic, [1, 2])
    cluster.await_in_sync(topic)
    cluster.kill(1)
    assert cluster.values(topic) == values


def test_a_stalled_leader_is_replaced_and_acknowledges_nothing_stale_on_waking(cluster):
    topic = cluster.create_topic(on=[1, 2, 3])
    with cluster.client(1) as stale:
        with cluster.pausing(1):
            stale.send("Produce", 12, **produce_fields(topic, {0: batch(b"late")}))
            assert cluster.append(topic, b"first") == 0
        late = produced(stale.receive())[0]
    cluster.await_settled(topic)
    values = cluster.values(topic)
    assert values in ([b"first"], [b"first", b"late"])
    assert late.error_code != Error.NONE or (late.base_offset, len(values)) == (1, 2)


def test_min_insync_replicas_is_enforced_for_acks_all(cluster):
    topic = cluster.create_topic(configs={"min.insync.replicas": 3}, on=[1, 2, 3])
    cluster.append(topic, b"on three")
    cluster.kill(3)
    [partition] = cluster.await_in_sync(topic, [1, 2])
    assert partition.offline_replicas == [3]
    with cluster.client(partition.leader_id) as client:
        assert client.produce(topic, batch(b"refused")).error_code == Error.NOT_ENOUGH_REPLICAS
        assert client.produce(topic, batch(b"acks=1"), acks=1).error_code == Error.NONE
    cluster.start(3)
    cluster.append(topic, b"on three again")
    assert cluster.values(topic) == [b"on three", b"acks=1", b"on three again"]


def test_without_a_majority_writes_are_refused_and_then_resume_by_themselves(cluster):
    topic = cluster.create_topic(on=[1, 2, 3])
    with Traffic(cluster, topic) as traffic:
        traffic.await_progress()
        cluster.kill(2, 3)
        cluster.await_partitions(topic, lambda partition: partition.leader_id == -1)
        cluster.expect_no_writes(topic, [1], seconds=1)
        cluster.start(3)
        traffic.verify()


def test_committed_offsets_outlive_each_coordinator(cluster):
    topic, groups = cluster.create_topic(), [f"group-{number}" for number in range(12)]
    for node in cluster.brokers:
        cluster.await_rest()
        for group in groups:
            cluster.commit(group, topic, node)
        cluster.kill(node)
        assert [cluster.committed(group) for group in groups] == [[node]] * len(groups)
        cluster.start(node)

    cluster.await_rest()
    coordinators = {group: cluster.coordinator(group) for group in groups}
    assert len(set(coordinators.values())) > 1
    for group, node in coordinators.items():
        elsewhere = cluster.call("OffsetFetch", 7, cluster.others(node)[0], group_id=group)
        assert elsewhere.error_code == Error.NOT_COORDINATOR
    listed = [g.group_id for via in cluster.live for g in cluster.call("ListGroups", 4, via).groups]
    assert sorted(listed) == sorted(groups)


@pytest.mark.parametrize(("library", "mode"), [("java", "consumer"), ("franz-go", "cooperative")])
def test_a_group_reads_on_when_its_coordinator_dies(cluster, scratch, library, mode):
    topic = cluster.create_topic(4)

    def write(text):
        shared = {"key": None, "timestamp": now_ms(), "headers": []}
        records = [{"partition": p, "value": f"{text} {p}", **shared} for p in range(4)]
        produce_with("confluent-kafka", cluster, topic, records)
        values = {record["value"] for record in records}
        eventually(lambda: values <= {record["value"] for record in group.records()})

    with Consumers(cluster[1], topic, scratch) as group:
        for _ in range(2):
            group.add(library, mode)
        group.await_balance(4)
        write("before")
        cluster.await_rest()
        cluster.kill(cluster.coordinator(group.group))
        write("after")
        eventually(lambda: cluster.committed(group.group) == [2] * 4)
        group.await_balance(4)


def test_sigterm_hands_leadership_over_before_the_broker_goes(cluster):
    """Of two replicas, the one that is left could never win an election by itself."""
    pair = cluster.create_topic(on=[1, 2])
    cluster.append(pair, b"value")
    epoch = cluster.partitions(pair)[0].leader_epoch
    assert cluster[1].stop() == 0
    cluster.start(1)
    [partition] = cluster.await_settled(pair)
    assert partition.leader_epoch >= epoch + 2, "one term for broker 2, and one for coming back"


def test_a_rolling_restart_under_load_loses_nothing(cluster):
    topic = cluster.create_topic(6)
    with Traffic(cluster, topic) as traffic:
        for node in cluster.brokers:
            traffic.await_progress()
            assert cluster[node].stop() == 0
            assert "ERROR" not in cluster[node].log()
            cluster.start(node).await_in_sync(topic)
        cluster.await_settled(topic)
        traffic.verify()


def test_a_leader_epoch_names_one_leader_whichever_broker_is_asked(cluster):
    topic, leaders = cluster.create_topic(6), {}

    def is_led_by(nodes):
        views = [p for via in cluster.live for p in cluster.partitions(topic, via)]
        for p in views:
            if p.leader_id != -1:
                term = p.partition_index, p.leader_epoch
                assert leaders.setdefault(term, p.leader_id) == p.leader_id, term
        return {p.leader_id for p in views} == set(nodes)

    for node in cluster.brokers:
        cluster.kill(node)
        eventually(lambda: is_led_by(cluster.live))
        cluster.start(node)
        eventually(lambda: is_led_by(cluster.live))


def test_a_fetch_without_a_majority_gets_an_error_that_consumers_retry(cluster):
    topic = cluster.create_topic(on=[1, 2, 3])
    cluster.kill(2, 3)
    with cluster.client(1) as client:
        error = eventually(lambda: client.fetch(topic, min_bytes=1, max_wait_ms=200).error_code)
    assert error == Error.NOT_LEADER_OR_FOLLOWER


def test_metadata_lists_a_lost_broker_for_as_long_as_kafka_would(cluster):
    """librdkafka needs that time to let go of a coordinator."""
    topic, started = cluster.create_topic(on=[1, 2, 3]), time.monotonic()
    cluster.kill(1)
    cluster.await_partitions(topic, lambda p: p.leader_id in (2, 3) and p.offline_replicas == [1])
    eventually(lambda: {broker.node_id for broker in cluster.metadata().brokers} == {2, 3})
    assert time.monotonic() - started > 8.5


def test_without_a_coordinator_librdkafka_is_given_one_that_it_will_ask_again(cluster):
    survivor = cluster.others(cluster.coordinator("group"))[0]
    cluster.kill(*cluster.others(survivor))

    def find(version):
        return cluster.call("FindCoordinator", version, key="group")

    eventually(lambda: find(3).error_code == Error.COORDINATOR_NOT_AVAILABLE)
    assert (find(2).error_code, find(2).node_id) == (Error.NONE, survivor)
    assert cluster.call("OffsetFetch", 7, group_id="group").error_code == Error.NOT_COORDINATOR


def test_a_coordinator_that_may_have_been_replaced_gives_no_offsets(cluster):
    topic = cluster.create_topic()
    cluster.await_rest()
    cluster.commit("readers", topic, 1)
    node = cluster.coordinator("readers")
    with cluster.client(node) as client, cluster.pausing(*cluster.others(node)):
        reply = client.call("OffsetFetch", 7, group_id="readers", topics=None)
    assert reply.error_code in (Error.COORDINATOR_NOT_AVAILABLE, Error.NOT_COORDINATOR)
    assert cluster.committed("readers") == [1]
