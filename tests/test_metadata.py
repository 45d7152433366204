"""Metadata, and creating and deleting topics."""

import uuid

import pytest

from support.batches import batch
from support.calls import Client, unique_name
from support.errors import Error
from support.schema import NO_ID
from support.wire import eventually, kafka_versions

BAD_NAMES = [
    "",
    ".",
    "..",
    "../escape",
    "/etc/escape",
    "a/b",
    "a\\b",
    "a b",
    "a\0b",
    "é",
    "x" * 250,
]


@pytest.mark.parametrize("version", kafka_versions("Metadata"))
def test_every_version_names_the_broker_and_the_leaders(broker, client, topic, version):
    reply = client.call("Metadata", version, topics=[{"name": topic}])
    [node], [described] = reply.brokers, reply.topics
    [partition] = described.partitions
    assert f"{node.host}:{node.port}" == broker.address
    assert (described.name, described.error_code, partition.error_code) == (topic, 0, 0)
    assert [partition.leader_id] == partition.replica_nodes == partition.isr_nodes == [node.node_id]
    assert version < 1 or reply.controller_id == node.node_id
    assert version < 2 or reply.cluster_id
    assert version < 7 or partition.leader_epoch >= 0
    assert version < 10 or described.topic_id != NO_ID


@pytest.mark.parametrize(
    ("version", "asked", "means_all"),
    [(0, [], True), (1, [], False), (1, None, True), (12, [], False), (12, None, True)],
)
def test_which_topic_list_means_all_topics(client, topic, version, asked, means_all):
    names = [described.name for described in client.call("Metadata", version, topics=asked).topics]
    assert topic in names if means_all else names == []


@pytest.mark.parametrize("version", [3, 12])
def test_asking_for_a_topic_creates_it(client, version):
    name = unique_name()
    client.call("Metadata", version, topics=[{"name": name}], allow_auto_topic_creation=True)
    assert len(eventually(lambda: client.describe_topic(name).partitions)) == 1


def test_a_request_can_decline_to_create_the_topic(client):
    name = unique_name()
    assert client.describe_topic(name).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    client.create_topic()
    assert name not in client.topic_names()


def test_asking_for_all_topics_does_not_bring_back_a_deleted_one(client, topic):
    client.delete_topic(topic)
    eventually(lambda: topic not in client.topic_names())
    client.call("Metadata", 12, topics=None, allow_auto_topic_creation=True)
    client.create_topic()
    assert topic not in client.topic_names()


def test_the_broker_can_decline_to_create_topics(new_leat):
    with new_leat({"auto-create-topics": "false"}) as leat, Client(leat) as client:
        described = client.describe_topic("wanted", create=True)
        assert described.error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
        assert client.topic_names() == set()


def test_topics_are_found_by_id(client, topic):
    def look_up(topic_id):
        return client.call("Metadata", 12, topics=[{"topic_id": topic_id, "name": None}]).topics[0]

    assert look_up(client.describe_topic(topic).topic_id).name == topic
    assert look_up(uuid.uuid4()).error_code == Error.UNKNOWN_TOPIC_ID


def test_ids_and_deletions_survive_a_crash(own_broker):
    def identity(client):
        reply = client.call("Metadata", 12, topics=None)
        return reply.cluster_id, {t.name: (t.topic_id, len(t.partitions)) for t in reply.topics}

    with Client(own_broker) as client:
        kept, deleted = client.create_topic(partitions=3), client.create_topic()
        client.delete_topic(deleted)
        eventually(lambda: client.topic_names() == {kept})
        before = identity(client)
    own_broker.crash_and_restart()
    with Client(own_broker) as client:
        assert identity(client) == before


@pytest.mark.parametrize("version", kafka_versions("CreateTopics"))
def test_every_version_creates_a_topic(client, version):
    name = unique_name()
    wanted = {"name": name, "num_partitions": 3, "replication_factor": 1}
    [result] = client.call("CreateTopics", version, topics=[wanted]).topics
    assert (result.name, result.error_code) == (name, Error.NONE)
    assert len(eventually(lambda: client.describe_topic(name).partitions)) == 3


def test_creation_reports_the_values_that_it_chose(client):
    result = client.try_create_topic(unique_name(), -1, {"retention.ms": 5000})
    assert (result.num_partitions, result.replication_factor) == (1, 1)
    configs = {config.name: config.value for config in result.configs}
    assert (configs["retention.ms"], configs["cleanup.policy"]) == ("5000", "delete")


@pytest.mark.leat_only("Kafka answers before its partitions have leaders")
def test_a_topic_is_usable_as_soon_as_its_creation_returns(client):
    name = unique_name()
    client.try_create_topic(name, partitions=8)
    assert [client.append(name, batch(b"first"), p) for p in range(8)] == [0] * 8


def test_validating_creates_nothing(client):
    name = unique_name()
    assert client.try_create_topic(name, validate_only=True).error_code == Error.NONE
    assert client.try_create_topic(name).error_code == Error.NONE


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"partitions": 0}, Error.INVALID_PARTITIONS),
        ({"partitions": -2}, Error.INVALID_PARTITIONS),
        ({"replication_factor": 0}, Error.INVALID_REPLICATION_FACTOR),
        ({"replication_factor": 2}, Error.INVALID_REPLICATION_FACTOR),
        ({"configs": {"retention.msec": 1}}, Error.INVALID_CONFIG),
        ({"configs": {"retention.ms": "soon"}}, Error.INVALID_CONFIG),
        ({"configs": {"cleanup.policy": "shred"}}, Error.INVALID_CONFIG),
        ({"assignments": [{"broker_ids": [1]}]}, Error.INVALID_REQUEST),
        (
            {"partitions": -1, "assignments": [{"broker_ids": [77]}]},
            Error.INVALID_REPLICA_ASSIGNMENT,
        ),
    ],
    ids=str,
)
def test_an_impossible_topic_is_refused_with_a_reason(client, fields, error):
    result = client.try_create_topic(unique_name(), **fields)
    assert result.error_code == error
    assert result.error_message


def test_a_name_is_taken_only_once(client, topic):
    assert client.try_create_topic(topic).error_code == Error.TOPIC_ALREADY_EXISTS


def test_a_name_given_twice_in_one_request_is_refused(client):
    wanted = {"name": unique_name(), "num_partitions": 1, "replication_factor": 1}
    results = client.call("CreateTopics", 7, topics=[wanted, wanted]).topics
    assert {result.error_code for result in results} == {Error.INVALID_REQUEST}


@pytest.mark.parametrize("name", BAD_NAMES, ids=lambda name: ascii(name[:12]))
def test_a_name_that_could_be_a_path_is_refused(broker, client, name):
    assert client.try_create_topic(name).error_code == Error.INVALID_TOPIC_EXCEPTION
    assert client.describe_topic(name, create=True).error_code == Error.INVALID_TOPIC_EXCEPTION
    assert name not in client.topic_names()
    assert list(broker.directory.rglob("escape*")) == []


def test_the_longest_name_works(client):
    name = unique_name().ljust(249, "x")
    assert client.try_create_topic(name).error_code == Error.NONE
    client.await_partitions(name, 1)
    client.append(name, batch(b"fits"))
    assert client.values(name) == [b"fits"]


@pytest.mark.parametrize("version", kafka_versions("DeleteTopics"))
def test_every_version_deletes_a_topic_once(client, topic, version):
    fields = {"topic_names": [topic], "topics": [{"name": topic}], "timeout_ms": 30_000}
    for error in (Error.NONE, Error.UNKNOWN_TOPIC_OR_PARTITION):
        [result] = client.call("DeleteTopics", version, **fields).responses
        assert (result.name, result.error_code) == (topic, error)
    eventually(lambda: topic not in client.topic_names())


def test_a_topic_made_again_is_empty_and_has_a_new_id(client, topic):
    client.append(topic, batch(b"old"))
    old_id = client.describe_topic(topic).topic_id
    for error in (Error.NONE, Error.UNKNOWN_TOPIC_ID):
        reply = client.call("DeleteTopics", 6, topics=[{"topic_id": old_id}], timeout_ms=30_000)
        assert reply.responses[0].error_code == error
    eventually(lambda: client.list_offset(topic).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION)
    assert client.try_create_topic(topic).topic_id != old_id
    client.await_partitions(topic, 1)
    assert client.bounds(topic) == (0, 0)
