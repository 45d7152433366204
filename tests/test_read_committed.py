"""Transactions as a partition shows them: to readers, to administrators and to compaction."""

import pytest

from support.batches import CONTROL, Record, batch, now_ms, split, values_in
from support.calls import (
    EARLIEST,
    LATEST,
    MIB,
    Client,
    fetch_fields,
    fetched,
    produce_fields,
    produced,
)
from support.errors import Error
from support.shell import Shell
from support.transactions import READ_COMMITTED, TRANSACTIONAL, Brokers, Transactor
from support.wire import eventually

EAGER = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}


@pytest.fixture
def brokers(broker):
    return Brokers(broker)


@pytest.fixture
def producer(brokers):
    return Transactor(brokers).started()


def transact(producer, topic, *values, commit=True):
    assert [producer.send(topic, value) for value in values] == [Error.NONE] * len(values)
    if commit is not None:
        assert (producer.commit() if commit else producer.abort()) == Error.NONE


def committed(client, topic, offset=0, **fields):
    return client.fetch(topic, offset, isolation_level=READ_COMMITTED, **fields)


def await_stable(client, topic, offset):
    eventually(
        lambda: committed(client, topic, client.bounds(topic)[0]).last_stable_offset == offset
    )


def aborts(result):
    return [(it.producer_id, it.first_offset) for it in result.aborted_transactions]


def list_committed(client, topic, timestamp):
    topics = [{"name": topic, "partitions": [{"partition_index": 0, "timestamp": timestamp}]}]
    reply = client.call("ListOffsets", 7, replica_id=-1, isolation_level=1, topics=topics)
    return reply.topics[0].partitions[0].offset


def describe_producers(client, topic):
    reply = client.call("DescribeProducers", 0, topics=[{"name": topic, "partition_indexes": [0]}])
    return {it.producer_id: it for it in reply.topics[0].partitions[0].active_producers}


def write_marker(client, topic, producer, **fields):
    marker = {"producer_id": producer.producer_id, "producer_epoch": producer.epoch, **fields}
    marker["topics"] = [{"name": topic, "partition_indexes": [0]}]
    reply = client.call("WriteTxnMarkers", 1, markers=[marker])
    return reply.markers[0].topics[0].partitions[0].error_code


def test_an_open_transaction_holds_back_committed_readers_only(client, producer, topic):
    client.append(topic, batch(Record(b"before", timestamp=now_ms() - 9000)))
    transact(producer, topic, b"open", commit=None)
    client.append(topic, batch(b"after"))
    result, recently = committed(client, topic), now_ms() - 8000
    assert values_in(result.records) == [b"before"]
    assert (result.last_stable_offset, result.high_watermark) == (1, 3)
    beyond = committed(client, topic, 2)
    assert (beyond.error_code, beyond.records) == (Error.NONE, b"")
    assert client.values(topic) == [b"before", b"open", b"after"]
    assert [list_committed(client, topic, it) for it in (EARLIEST, LATEST, recently)] == [0, 1, -1]
    assert [client.list_offset(topic, it).offset for it in (LATEST, recently)] == [3, 1]


def test_a_waiting_session_is_answered_when_the_transaction_commits(client, producer, topic):
    transact(producer, topic, b"open", commit=None)
    fields = {"isolation_level": READ_COMMITTED, "min_bytes": 1}
    first = client.call("Fetch", 12, **fetch_fields(topic, {0: 0}, session_epoch=0, **fields))
    assert fetched(first)[0].records == b""
    session = {"session_id": first.session_id, "session_epoch": 1, "max_wait_ms": 25_000}
    client.send("Fetch", 12, **fetch_fields(topic, {}, **session, **fields))
    assert producer.commit() == Error.NONE
    result = fetched(client.receive())[0]
    assert (values_in(result.records)[0], result.last_stable_offset) == (b"open", 2)


@pytest.mark.leat_only(reason="Kafka also lists aborts beyond the end of a short read")
def test_a_fetch_lists_just_the_aborts_that_overlap_it(brokers, client, producer, topic):
    lasting = Transactor(brokers).started()
    transact(producer, topic, b"0", commit=False)
    await_stable(client, topic, 2)
    transact(lasting, topic, b"2", commit=None)
    transact(producer, topic, b"3", commit=False)
    transact(producer, topic, b"5")
    eventually(lambda: client.bounds(topic)[1] == 7)
    transact(lasting, topic, b"7", commit=False)
    await_stable(client, topic, 9)
    one, other = producer.producer_id, lasting.producer_id
    assert sorted(aborts(committed(client, topic))) == [(one, 0), (one, 3), (other, 2)]
    assert aborts(committed(client, topic, 5)) == [(other, 2)]
    assert aborts(committed(client, topic, 0, partition_max_bytes=1)) == [(one, 0)]
    assert client.fetch(topic).aborted_transactions is None
    assert brokers.read_committed(topic) == [b"5"]


def test_batches_sent_behind_a_transactions_first_keep_their_order(
    brokers, client, producer, topic
):
    values, own = [b"%d" % number for number in range(5)], producer.identity()
    named = {"transactional_id": own.pop("transactional_id"), "acks": -1, "timeout_ms": 30_000}
    for sequence, value in enumerate(values):
        data = [{"records": batch(value, attributes=TRANSACTIONAL, sequence=sequence, **own)}]
        client.send("Produce", 12, topic_data=[{"name": topic, "partition_data": data}], **named)
    results = [client.receive().responses[0].partition_responses[0] for _ in values]
    assert [(it.error_code, it.base_offset) for it in results] == [(0, at) for at in range(5)]
    assert producer.commit() == Error.NONE
    assert brokers.read_committed(topic) == values


def test_in_the_new_protocol_an_unknown_producer_must_start_at_0(brokers, client, producer, topic):
    client.append(topic, batch(b"someone else's"))
    own = producer.identity()
    named = {"transactional_id": own.pop("transactional_id")}
    second = batch(b"second", attributes=TRANSACTIONAL, sequence=1, **own)
    reply = client.call("Produce", 12, **produce_fields(topic, {0: second}), **named)
    assert produced(reply)[0].error_code == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    transact(producer, topic, b"first")
    assert brokers.read_committed(topic) == [b"someone else's", b"first"]


def test_a_transaction_cannot_be_left_or_entered_by_the_side(client, producer, topic):
    transact(producer, topic, b"open", commit=None)
    own = {"producer_id": producer.producer_id, "producer_epoch": producer.epoch, "sequence": 1}
    assert client.produce(topic, batch(b"plain", **own)).error_code == Error.INVALID_TXN_STATE
    nameless = client.produce(topic, batch(b"nameless", attributes=TRANSACTIONAL, **own))
    assert nameless.error_code == Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED


def test_deleting_records_moves_the_stable_offset_and_keeps_the_abort(client, producer, topic):
    transact(producer, topic, b"0", b"1", b"2", commit=None)
    assert client.delete_records(topic, 2).low_watermark == 2
    assert list_committed(client, topic, LATEST) == 2
    assert producer.abort() == Error.NONE
    await_stable(client, topic, 4)
    assert aborts(committed(client, topic, 2)) == [(producer.producer_id, 0)]


def test_an_administrator_finds_an_open_transaction_and_aborts_it(brokers, client, producer, topic):
    transact(producer, topic, b"kept")
    transact(producer, topic, b"stuck", b"too", commit=None)
    state = describe_producers(client, topic)[producer.producer_id]
    assert (state.producer_epoch, state.last_sequence) == (producer.epoch, 1)
    assert state.current_txn_start_offset == 2
    assert abs(state.last_timestamp - now_ms()) < 60_000
    epochs = {"coordinator_epoch": state.coordinator_epoch}
    stale = write_marker(client, topic, producer, producer_epoch=producer.epoch - 1, **epochs)
    assert stale == Error.INVALID_PRODUCER_EPOCH
    assert write_marker(client, topic, producer, **epochs) == Error.NONE
    assert describe_producers(client, topic)[producer.producer_id].current_txn_start_offset == -1
    assert brokers.read_committed(topic) == [b"kept"]


@pytest.mark.leat_only(reason="Kafka writes any marker that it is sent")
def test_an_administrator_cannot_commit(client, producer, topic):
    transact(producer, topic, b"open", commit=None)
    assert write_marker(client, topic, producer, transaction_result=True) == Error.INVALID_REQUEST
    assert list_committed(client, topic, LATEST) == 0


@pytest.mark.leat_only(reason="Kafka closes a segment only when another record comes")
def test_compaction_waits_for_transactions_and_then_takes_aborts_and_markers(
    brokers, client, producer
):
    topic = client.create_topic(configs=EAGER | {"delete.retention.ms": 500})

    def batches():
        return {it.base_offset: it.attributes for it in split(client.fetch(topic).records)}

    transact(producer, topic, Record(b"old", b"a"))
    transact(producer, topic, Record(b"new", b"a"), Record(b"kept", b"b"))
    eventually(lambda: 0 not in batches())
    transact(producer, topic, Record(b"aborted", b"a"), Record(None, b"b"), commit=None)
    eventually(lambda: list(batches()) == [2, 3, 4, 5, 6])
    assert producer.abort() == Error.NONE
    eventually(lambda: 5 not in batches())
    last = client.append(topic, batch(Record(b"last", b"c")))
    eventually(lambda: list(batches()) == [2, 3, 4, last])
    assert batches()[4] == TRANSACTIONAL | CONTROL
    assert brokers.read_committed(topic) == [b"new", b"kept", b"last"]
    eventually(lambda: aborts(committed(client, topic)) == [])


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_open_and_aborted_transactions_outlive_the_broker(new_leat, ending):
    leat = new_leat().start()
    brokers = Brokers(leat)
    producer = Transactor(brokers).started()
    with Client(leat) as client:
        topic = client.create_topic()
    for number in range(140):
        transact(producer, topic, b"%d" % number, commit=number % 2 == 0)
    transact(producer, topic, bytes(MIB // 2), commit=None)
    getattr(leat, ending)()
    with Client(leat.start()) as client:
        assert list_committed(client, topic, LATEST) == 280
    assert producer.abort() == Error.NONE
    assert brokers.read_committed(topic) == [b"%d" % number for number in range(0, 140, 2)]


def test_a_follower_gets_open_and_aborted_transactions_with_a_snapshot(cluster):
    brokers = Brokers(*(cluster[node] for node in cluster.live))
    topic, producer = cluster.create_topic(on=[1]), Transactor(brokers).started()
    transact(producer, topic, b"aborted", commit=False)
    transact(producer, topic, b"open", bytes(MIB // 2), commit=None)
    cluster.move(topic, [2])
    with cluster.client(2) as client:
        assert list_committed(client, topic, LATEST) == 2
    assert producer.commit() == Error.NONE
    assert brokers.read_committed(topic) == [b"open", bytes(MIB // 2)]


def test_a_follower_keeps_hiding_records_whose_abort_its_leader_has_forgotten(cluster):
    brokers = Brokers(*(cluster[node] for node in cluster.live))
    topic = cluster.create_topic(configs={"segment.ms": 100}, on=[1, 2, 3])
    producer = Transactor(brokers).started()
    transact(producer, topic, Record(b"kept", b"key"))
    transact(producer, topic, Record(b"<aborted>", b"key"), commit=False)
    assert brokers.read_committed(topic) == [b"kept"]
    cluster.await_rest()
    assert cluster[3].stop() == 0
    with cluster.client(1) as client:
        assert client.change_configs(topic, EAGER).error_code == Error.NONE
        eventually(lambda: aborts(committed(client, topic)) == [])
        assert client.change_configs(topic, {"cleanup.policy": "delete"}).error_code == Error.NONE
    cluster.append(topic, Record(b"later", b"other"))
    for node in (1, 2):
        assert cluster[node].stop() == 0

    cluster.start().await_in_sync(topic)
    cluster.move(topic, [3])
    assert b"<aborted>" in cluster.values(topic)
    with cluster.client(3) as client:
        eventually(lambda: committed(client, topic).records)
    assert brokers.read_committed(topic) == [b"kept", b"later"]


@pytest.mark.parametrize("group", [(), ("--group", "readers")], ids=["alone", "group"])
def test_leat_consume_prints_what_is_committed_and_says_where_it_stops(
    broker, producer, topic, group
):
    leat = Shell(broker.address)
    transact(producer, topic, b"kept")
    transact(producer, topic, b"aborted", commit=False)
    transact(producer, topic, b"open", commit=None)
    status, output, note = leat.run("consume", topic, *group)
    assert (status, output) == (0, b"kept\n")
    assert "transaction open from offset 4" in note
    assert leat("consume", topic, "--isolation", "uncommitted") == b"kept\naborted\nopen\n"
    assert "committed and uncommitted" in leat.failure("consume", topic, "--isolation", "some")


def test_leat_bench_counts_committed_records_only(broker, client, topic):
    leat, load = Shell(broker.address), ("--total", 40_000, "--record-size", 100, "--producers", 2)
    leat("bench", "--json", "--topic", topic, *load, "--transaction", 10, "--abort-every", 3)
    counts = [len(leat.records(topic, "--isolation", it)) for it in ("committed", "uncommitted")]
    assert counts == [400, 400 + 2 * 9 * 10]
