"""Transactions through restarts, and through the deaths of coordinators and leaders."""

import pytest

from support.calls import Client
from support.errors import Error
from support.transactions import PROTOCOLS, Brokers, Transactor

OK = Error.NONE


def coordinated_by(cluster, brokers, node, protocol):
    """A started producer whose coordinator is that broker."""
    producers = (Transactor(brokers, protocol).started() for _ in range(200))
    return next(each for each in producers if each.describe().broker is cluster[node])


@pytest.fixture
def brokers(cluster):
    return Brokers(*cluster.brokers.values())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_open_and_ended_transactions_outlive_a_kill(new_leat, protocol):
    leat = new_leat().start()
    brokers = Brokers(leat)
    with Client(leat) as client:
        topic = client.create_topic()
    kept, deserted = (Transactor(brokers, protocol).started() for _ in range(2))
    assert (kept.send(topic, b"before"), kept.commit()) == (OK, OK)
    assert (kept.send(topic, b"across"), kept.send_offset("g", topic, 5)) == (OK, OK)
    assert deserted.started(timeout_ms=2000).send(topic, b"deserted") == OK
    leat.kill()
    leat.start()
    assert brokers.fetch_offset("g", topic).error_code == Error.UNSTABLE_OFFSET_COMMIT
    assert (kept.send(topic, b"after"), kept.commit()) == (OK, OK)
    assert (kept.send(topic, b"aborted"), kept.abort()) == (OK, OK)
    leat.kill()
    leat.start()
    assert brokers.read_committed(topic) == [b"before", b"across", b"after"]
    assert brokers.stable_offset("g", topic) == 5


def test_a_transaction_goes_on_when_any_broker_dies_in_the_middle(cluster, brokers):
    topic = cluster.create_topic(partitions=3)
    producers = [Transactor(brokers, protocol).started() for protocol in PROTOCOLS]
    for node in cluster.brokers:
        for producer in producers:
            assert [producer.send(topic, b"%d" % node, p) for p in (0, 1)] == [OK, OK]
            assert producer.send_offset(producer.id, topic, node) == OK
        cluster.kill(node)
        for producer in producers:
            assert (producer.send(topic, b"%d" % node, 2), producer.commit()) == (OK, OK)
            assert brokers.stable_offset(producer.id, topic) == node
        cluster.start(node)
        cluster.await_rest()
    expected = [b"1", b"1", b"2", b"2", b"3", b"3"]
    assert [brokers.read_committed(topic, p) for p in range(3)] == [expected] * 3
    replies = [cluster.call("ListTransactions", 0, via) for via in cluster.live]
    listed = [it.transactional_id for reply in replies for it in reply.transaction_states]
    assert sorted(listed) == sorted(producer.id for producer in producers)


def test_a_new_coordinator_finishes_the_commits_of_a_dead_one(cluster, brokers):
    replicated, fragile = cluster.create_topic(), cluster.create_topic(on=[3])
    producers = [coordinated_by(cluster, brokers, 1, protocol) for protocol in PROTOCOLS]
    for producer in producers:
        assert [producer.send(each, b"value") for each in (replicated, fragile)] == [OK, OK]
    cluster.kill(3)
    for producer in producers:
        assert producer.commit() == OK
        assert producer.describe().transaction_state == "PrepareCommit"
    cluster.kill(1)
    cluster.start(3)
    for topic in (replicated, fragile):
        assert brokers.read_committed(topic) == [b"value"] * 2
    for producer in producers:
        producer.await_state("CompleteCommit")


def test_deleting_a_topic_that_is_down_frees_the_transactions_that_wait_for_it(cluster, brokers):
    topic, fragile = cluster.create_topic(), cluster.create_topic(on=[3])
    producer = Transactor(brokers).started()
    assert producer.send(fragile, b"value") == OK
    cluster.kill(3)
    assert producer.commit() == OK
    brokers.transient.remove(Error.CONCURRENT_TRANSACTIONS)
    assert producer.add_partitions(topic, [0]) == [Error.CONCURRENT_TRANSACTIONS]
    brokers.transient.add(Error.CONCURRENT_TRANSACTIONS)
    with cluster.client() as client:
        assert client.delete_topic(fragile).error_code == OK
    assert (producer.send(topic, b"next"), producer.commit()) == (OK, OK)
    assert brokers.read_committed(topic) == [b"next"]
