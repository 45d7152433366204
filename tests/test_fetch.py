"""Fetch: size rules, waiting and sessions."""

import time
import uuid

import pytest

from support.batches import batch, split, values_in
from support.calls import Client, fetch_fields, fetched, unique_name
from support.errors import Error
from support.wire import kafka_versions

# Longer than a connection waits, so a fetch that is not woken fails its test.
FOREVER = {"min_bytes": 1, "max_wait_ms": 600_000}
KILOBYTE = batch(bytes(1000))


@pytest.fixture
def other(broker):
    with Client(broker) as client:
        yield client


@pytest.mark.parametrize("version", kafka_versions("Fetch"))
def test_every_version_reads(client, topic, version):
    client.append(topic, batch(b"a", b"b"))
    fields = fetch_fields(topic, {0: 0})
    fields["topics"][0]["topic_id"] = client.describe_topic(topic).topic_id
    result = fetched(client.call("Fetch", version, **fields))[0]
    assert values_in(result.records) == [b"a", b"b"]
    assert (result.error_code, result.high_watermark, result.last_stable_offset) == (0, 2, 2)
    assert result.preferred_read_replica == -1
    assert version < 5 or result.log_start_offset == 0


@pytest.mark.parametrize(("isolation_level", "aborted"), [(0, None), (1, [])])
def test_only_read_committed_gets_a_list_of_aborts(client, topic, isolation_level, aborted):
    client.append(topic, batch(b"a"))
    result = client.fetch(topic, isolation_level=isolation_level)
    assert (values_in(result.records), result.aborted_transactions) == ([b"a"], aborted)


def test_an_offset_inside_a_batch_returns_that_whole_batch(client, topic):
    for first in range(0, 900, 3):
        client.append(topic, batch(*(b"%100d" % offset for offset in range(first, first + 3))))
    for offset in (0, 1, 2, 3, 452, 899):
        assert split(client.fetch(topic, offset).records)[0].base_offset == offset - offset % 3


def test_the_end_of_the_log_is_empty_but_has_watermarks(client, topic):
    client.append(topic, batch(b"a"))
    result = client.fetch(topic, 1)
    assert (result.error_code, result.records) == (Error.NONE, b"")
    assert (result.high_watermark, result.last_stable_offset, result.log_start_offset) == (1, 1, 0)


@pytest.mark.parametrize(
    ("limits", "batch_counts"),
    [
        ({}, [0, 3, 3]),
        ({"partition_max_bytes": 2 * len(KILOBYTE) + 10}, [0, 2, 2]),
        ({"max_bytes": 4 * len(KILOBYTE) + 10}, [0, 3, 1]),
        ({"partition_max_bytes": 10}, [0, 1, 0]),
        ({"max_bytes": 10}, [0, 1, 0]),
        ({"max_bytes": 0, "partition_max_bytes": 0}, [0, 1, 0]),
    ],
    ids=str,
)
def test_size_limits_hold_except_for_the_first_batch(client, limits, batch_counts):
    topic = client.create_topic(partitions=3)
    for partition in (1, 2) * 3:
        client.append(topic, KILOBYTE, partition)
    results = fetched(client.call("Fetch", 12, **fetch_fields(topic, {0: 0, 1: 0, 2: 0}, **limits)))
    assert [len(split(results[partition].records)) for partition in range(3)] == batch_counts


@pytest.mark.parametrize("partition", [0, 1])
def test_a_waiting_fetch_wakes_for_any_of_its_partitions(client, other, partition):
    topic = client.create_topic(partitions=2)
    client.send("Fetch", 12, **fetch_fields(topic, {0: 0, 1: 0}, **FOREVER))
    assert client.is_silent_for(0.2)
    other.append(topic, batch(b"news"), partition)
    assert values_in(fetched(client.receive())[partition].records) == [b"news"]


def test_min_bytes_counts_all_partitions_together(client, other):
    topic = client.create_topic(partitions=2)
    client.send("Fetch", 12, **fetch_fields(topic, {0: 0, 1: 0}, **FOREVER | {"min_bytes": 1500}))
    other.append(topic, KILOBYTE, 0)
    assert client.is_silent_for(0.3)
    other.append(topic, KILOBYTE, 1)
    assert [len(split(r.records)) for r in fetched(client.receive()).values()] == [1, 1]


def test_after_max_wait_a_fetch_returns_what_there_is(client, topic):
    client.append(topic, batch(b"little"))
    started = time.monotonic()
    result = client.fetch(topic, min_bytes=100_000, max_wait_ms=400)
    assert time.monotonic() - started >= 0.39
    assert values_in(result.records) == [b"little"]


@pytest.mark.parametrize(
    ("partition", "offset", "error"),
    [
        (1, 1, Error.OFFSET_OUT_OF_RANGE),
        (1, -5, Error.OFFSET_OUT_OF_RANGE),
        (2, 0, Error.UNKNOWN_TOPIC_OR_PARTITION),
        (-1, 0, Error.UNKNOWN_TOPIC_OR_PARTITION),
    ],
)
def test_an_error_is_answered_without_waiting(client, partition, offset, error):
    topic = client.create_topic(partitions=2)
    wait = FOREVER if error == Error.OFFSET_OUT_OF_RANGE else {}
    reply = client.call("Fetch", 12, **fetch_fields(topic, {0: 0, partition: offset}, **wait))
    assert {p: r.error_code for p, r in fetched(reply).items()} == {0: 0, partition: error}
    assert fetched(reply)[partition].records == b"", "librdkafka cannot read a null"


def test_an_unknown_topic_is_named_as_it_was_asked_for(client):
    fields = fetch_fields(unique_name(), {0: 0}, **FOREVER)
    fields["topics"][0]["topic_id"] = topic_id = uuid.uuid4()
    by_name, by_id = client.call("Fetch", 12, **fields), client.call("Fetch", 13, **fields)
    assert fetched(by_name)[0].error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert fetched(by_id)[0].error_code == Error.UNKNOWN_TOPIC_ID
    assert by_id.responses[0].topic_id == topic_id


def test_deleting_a_topic_wakes_those_who_wait_on_it(client, other, topic):
    client.send("Fetch", 12, **fetch_fields(topic, {0: 0}, **FOREVER))
    assert client.is_silent_for(0.2)
    other.delete_topic(topic)
    gone = (Error.UNKNOWN_TOPIC_OR_PARTITION, Error.NOT_LEADER_OR_FOLLOWER)
    assert fetched(client.receive())[0].error_code in gone


@pytest.mark.leat_only("Kafka answers too slowly for librdkafka to need this")
@pytest.mark.parametrize(
    ("asked", "is_followed", "waits"),
    [([0, 1], False, False), ([0], True, False), ([0], False, True), ([], True, True)],
)
def test_a_fetch_gives_way_to_a_consumer_that_is_finding_its_offsets(
    client, asked, is_followed, waits
):
    topic = client.create_topic(partitions=2)

    def has_waited(partition, is_followed):
        started = time.monotonic()
        fields = fetch_fields(topic, {partition: 0}, min_bytes=1, max_wait_ms=600)
        client.send("Fetch", 12, **fields)
        if is_followed:
            client.send("ApiVersions", 0)
        assert fetched(client.receive())[partition].high_watermark == 0
        assert not is_followed or client.receive().api_keys
        return time.monotonic() - started >= 0.59

    def start():
        for partition in asked:
            client.list_offset(topic, partition=partition)
        return has_waited(0, is_followed)

    # On a busy machine, the requests may be too far apart to be taken for one start.
    assert all(start() for _ in range(1 if waits else 5)) == waits
    assert has_waited(max(asked, default=0), is_followed=False)


class Session:
    """A fetch session over the three empty partitions of a new topic."""

    def __init__(self, client):
        self.client, self.topic = client, client.create_topic(partitions=3)
        self.id, self.epoch = 0, 0
        opening = self.call({0: 0, 1: 0, 2: 0})
        assert list(fetched(opening)) == [0, 1, 2]
        assert opening.session_id != 0
        self.id = opening.session_id

    def call(self, offsets=None, **fields):
        fields = {"session_id": self.id, "session_epoch": self.epoch, **fields}
        self.epoch += 1
        return self.client.call("Fetch", 12, **fetch_fields(self.topic, offsets or {}, **fields))

    def news(self, offsets=None, **fields):
        reply = self.call(offsets, **fields)
        assert (reply.error_code, reply.session_id) == (Error.NONE, self.id)
        return {partition: values_in(r.records) for partition, r in fetched(reply).items()}


@pytest.fixture
def session(client):
    return Session(client)


def test_a_session_reports_only_what_changed(client, session):
    assert session.news() == {}
    client.append(session.topic, batch(b"a"), 1)
    assert session.news() == {1: [b"a"]}
    assert session.news() == {1: [b"a"]}, "the position moves only when the client says so"
    assert session.news({1: 1}) == {}


def test_an_empty_request_in_a_session_still_waits(session):
    started = time.monotonic()
    assert session.news(min_bytes=1, max_wait_ms=400) == {}
    assert time.monotonic() - started >= 0.39


def test_a_session_forgets_and_adds_partitions(client, session):
    assert session.news(forgotten_topics_data=[{"topic": session.topic, "partitions": [1]}]) == {}
    client.append(session.topic, batch(b"a"), 1)
    assert session.news() == {}
    assert session.news({1: 0}) == {1: [b"a"]}


def test_a_session_reports_a_moved_watermark_even_without_room_for_records(client, session):
    for partition in (0, 1):
        client.append(session.topic, KILOBYTE, partition)
    assert session.news(max_bytes=1) == {0: [bytes(1000)], 1: []}


def test_a_busy_partition_does_not_starve_the_rest_of_a_session(client, session):
    for partition in (0, 1, 2) * 3:
        client.append(session.topic, KILOBYTE, partition)
    turns = [session.news(max_bytes=1) for _ in range(3)]
    assert {partition for turn in turns for partition in turn if turn[partition]} == {0, 1, 2}


def test_a_session_checks_its_id_and_epoch(session):
    assert session.call(session_epoch=9).error_code == Error.INVALID_FETCH_SESSION_EPOCH
    assert session.call(session_id=session.id ^ 1).error_code == Error.FETCH_SESSION_ID_NOT_FOUND


def test_a_closed_session_is_gone(session):
    closing = session.call({0: 0}, session_epoch=-1)
    assert (closing.session_id, list(fetched(closing))) == (0, [0])
    assert session.call(session_epoch=1).error_code == Error.FETCH_SESSION_ID_NOT_FOUND
