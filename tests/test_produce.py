"""Produce: what is stored, and what is refused."""

import random
import socket
import uuid

import pytest

from support.batches import (
    CODECS,
    CONTROL,
    HEADER,
    Record,
    batch,
    encode_record,
    now_ms,
    records_in,
    split,
)
from support.calls import Client, produce_fields, produced, unique_name
from support.errors import Error
from support.wire import eventually, kafka_versions

DAY_MS = 86_400_000
MAX_MESSAGE_BYTES = 1_048_588
ONE = encode_record(Record(b"a"))

# What is wrong with a batch, and Kafka's answer.
BAD_BATCHES = {
    "wrong checksum": (batch(b"a", crc=1), Error.CORRUPT_MESSAGE),
    "two batches": (batch(b"a") + batch(b"b"), Error.INVALID_RECORD),
    "no batch": (b"", Error.INVALID_RECORD),
    "no records": (batch(), Error.INVALID_RECORD),
    "cut short": (batch(b"abc")[:-2], Error.INVALID_RECORD),
    "control batch": (batch(b"a", attributes=CONTROL), Error.INVALID_RECORD),
    "first offset not 0": (batch(b"a", base_offset=5), Error.INVALID_RECORD),
    "count against offsets": (batch(b"a", b"b", last_offset_delta=5), Error.INVALID_RECORD),
    "negative count": (batch(b"a", count=-1, last_offset_delta=-2), Error.INVALID_RECORD),
    "fewer records than counted": (batch(b"a", b"b", payload=ONE), Error.INVALID_RECORD),
    "more records than counted": (batch(b"a", payload=ONE + ONE), Error.INVALID_RECORD),
    "two billion records": (
        batch(b"a", count=2**31 - 1, last_offset_delta=2**31 - 2),
        Error.INVALID_RECORD,
    ),
    "record longer than batch": (batch(b"a", payload=b"\x7e" + ONE[1:]), Error.INVALID_RECORD),
    "producer without sequence": (
        batch(b"a", producer_id=1, producer_epoch=0),
        Error.INVALID_RECORD,
    ),
    "next year": (batch(Record(b"a", timestamp=now_ms() + 365 * DAY_MS)), Error.INVALID_TIMESTAMP),
}


@pytest.mark.parametrize("version", kafka_versions("Produce"))
def test_every_version_appends(client, topic, version):
    fields = produce_fields(topic, {0: batch(b"a", b"b")})
    fields["topic_data"][0]["topic_id"] = client.describe_topic(topic).topic_id
    for offset in (0, 2):
        result = produced(client.call("Produce", version, **fields))[0]
        assert (result.error_code, result.base_offset) == (Error.NONE, offset)
        assert result.log_append_time_ms == -1
        assert version < 5 or result.log_start_offset == 0
    assert client.values(topic) == [b"a", b"b", b"a", b"b"]


@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_is_stored_as_sent(client, topic, codec):
    now = now_ms()
    records = [
        Record(b"value" * 100, b"key", now, (("h", b"1"), ("h", None), ("", b"")), offset=0),
        Record(None, None, now - 5, offset=1),
        Record(b"", b"", now + 5, offset=2),
    ]
    sent = batch(*records, codec=codec)
    client.append(topic, sent)
    stored = client.fetch(topic).records
    assert records_in(stored) == records
    assert stored[HEADER.size :] == sent[HEADER.size :]


def test_acks_0_gets_no_reply_and_is_stored(client, topic):
    client.send("Produce", 12, **produce_fields(topic, {0: batch(b"quiet")}, acks=0))
    assert client.produce(topic, batch(b"loud"), acks=1).base_offset == 1
    assert eventually(lambda: client.bounds(topic) == (0, 2))
    assert client.values(topic) == [b"quiet", b"loud"]


@pytest.mark.leat_only
def test_requests_sent_before_a_hang_up_are_carried_out(broker, client, topic):
    with Client(broker) as hasty:
        hasty.send("InitProducerId", 4, transactional_id=None)
        hasty.send("Produce", 12, **produce_fields(topic, {0: batch(b"parting")}, acks=0))
        hasty.socket.shutdown(socket.SHUT_WR)
        assert hasty.receive().error_code == Error.NONE
    assert eventually(lambda: client.values(topic) == [b"parting"])


def test_a_failure_with_acks_0_closes_the_connection(client, topic):
    client.send("Produce", 12, **produce_fields(topic, {0: batch(b"a", crc=1)}, acks=0))
    assert client.is_closed_by_broker()


def test_acks_2_is_refused(client, topic):
    assert client.produce(topic, batch(b"a"), acks=2).error_code == Error.INVALID_REQUIRED_ACKS


@pytest.mark.parametrize("fault", BAD_BATCHES)
def test_a_bad_batch_is_refused_and_leaves_no_trace(client, topic, fault):
    bad, error = BAD_BATCHES[fault]
    result = client.produce(topic, bad)
    assert (result.error_code, result.base_offset) == (error, -1)
    assert client.append(topic, batch(b"sound")) == 0


@pytest.mark.parametrize("codec", [name for name in CODECS if name != "none"])
def test_a_batch_that_does_not_decompress_is_refused(client, topic, codec):
    bad = batch(b"a", codec=codec, payload=b"\x10this was never compressed")
    assert client.produce(topic, bad).error_code != Error.NONE
    assert client.bounds(topic) == (0, 0)


def test_each_partition_of_a_request_has_its_own_outcome(client):
    topic = client.create_topic(partitions=3)
    batches = {0: batch(b"a"), 1: batch(b"b", crc=1), 2: batch(b"c"), 3: batch(b"d")}
    results = produced(client.call("Produce", 12, **produce_fields(topic, batches)))
    assert {partition: result.error_code for partition, result in results.items()} == {
        0: Error.NONE,
        1: Error.CORRUPT_MESSAGE,
        2: Error.NONE,
        3: Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert [client.values(topic, partition) for partition in range(3)] == [[b"a"], [], [b"c"]]


def test_producing_does_not_create_a_topic(client):
    name = unique_name()
    assert client.produce(name, batch(b"a")).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    fields = produce_fields(name, {0: batch(b"a")})
    fields["topic_data"][0]["topic_id"] = uuid.uuid4()
    assert produced(client.call("Produce", 13, **fields))[0].error_code == Error.UNKNOWN_TOPIC_ID


def test_zstd_needs_version_7(client, topic):
    result = client.produce(topic, batch(b"a", codec="zstd"), version=6)
    assert result.error_code == Error.UNSUPPORTED_COMPRESSION_TYPE
    assert client.produce(topic, batch(b"a", codec="zstd"), version=7).error_code == Error.NONE


@pytest.mark.parametrize("limit", [None, 20_000, 8_000_000])
def test_the_size_limit_is_exact(client, limit):
    topic = client.create_topic(configs=limit and {"max.message.bytes": limit})
    limit = limit or MAX_MESSAGE_BYTES
    overhead = len(batch(bytes(limit - 100))) - (limit - 100)
    value = random.randbytes(limit - overhead)
    assert len(batch(value)) == limit
    assert client.produce(topic, batch(value + b"!")).error_code == Error.MESSAGE_TOO_LARGE
    client.append(topic, batch(value))
    assert client.values(topic) == [value]


def test_a_compacted_topic_needs_keys(client):
    topic = client.create_topic(configs={"cleanup.policy": "compact"})
    keyed = Record(b"a", key=b"k")
    assert client.produce(topic, batch(keyed, b"keyless")).error_code == Error.INVALID_RECORD
    assert client.append(topic, batch(keyed)) == 0


@pytest.mark.parametrize("sent_epoch", [-1, 0, 99])
def test_the_leader_stamps_its_own_epoch(client, topic, sent_epoch):
    client.append(topic, batch(b"a", leader_epoch=sent_epoch))
    [stored] = split(client.fetch(topic).records)
    assert stored.leader_epoch == client.describe_topic(topic).partitions[0].leader_epoch


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_an_unset_max_timestamp_is_repaired(client, topic, codec):
    now = now_ms()
    records = [Record(b"a", timestamp=now + delta) for delta in (0, 9, 3)]
    client.append(topic, batch(*records, codec=codec, max_timestamp=-1))
    [stored] = split(client.fetch(topic).records)
    assert stored.max_timestamp == now + 9


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_log_append_time_replaces_the_producers_clock(client, codec):
    topic = client.create_topic(configs={"message.timestamp.type": "LogAppendTime"})
    before = now_ms()
    result = client.produce(topic, batch(Record(b"a", timestamp=1000), codec=codec))
    assert before <= result.log_append_time_ms <= now_ms()
    assert [record.timestamp for record in client.scan(topic)] == [result.log_append_time_ms]


def test_a_topic_can_refuse_old_timestamps(client):
    topic = client.create_topic(configs={"message.timestamp.before.max.ms": DAY_MS})
    stale = batch(Record(b"a", timestamp=now_ms() - 2 * DAY_MS))
    assert client.produce(topic, stale).error_code == Error.INVALID_TIMESTAMP
    assert client.append(topic, batch(b"fresh")) == 0


def test_producers_on_many_connections_get_distinct_offsets(broker, client, topic):
    producers = [Client(broker) for _ in range(32)]
    for number, producer in enumerate(producers):
        producer.send("Produce", 12, **produce_fields(topic, {0: batch(b"%d" % number)}))
    acknowledged = {}
    for number, producer in enumerate(producers):
        with producer:
            acknowledged[produced(producer.receive())[0].base_offset] = b"%d" % number
    assert len(acknowledged) == len(producers)
    assert {record.offset: record.value for record in client.scan(topic)} == acknowledged


def test_min_insync_replicas_is_capped_at_the_number_of_replicas(client):
    topic = client.create_topic(configs={"min.insync.replicas": 2})
    assert client.produce(topic, batch(b"value"), acks=-1).error_code == Error.NONE
