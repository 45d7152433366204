"""A request that names one thing over and over costs little, and past a limit is refused."""

import contextlib
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.batches import batch, values_in
from support.calls import TOPIC_RESOURCE, Client, fetch_fields, unique_name
from support.errors import Error
from support.limits import assert_within_budget
from support.wire import framed, request

REPEATS = 30_000
PARTITIONS = 500


@pytest.fixture
def leat(new_leat):
    with new_leat({"shards": 1, "memory": "32MiB"}) as leat:
        yield leat
        assert_within_budget(leat)


@pytest.fixture
def client(leat):
    with Client(leat) as client:
        yield client


@pytest.fixture
def topic(client):
    """A topic with a long description, and a large record in its first partition."""
    topic = client.create_topic(PARTITIONS)
    client.append(topic, batch(bytes(500_000)))
    return topic


def test_a_repeated_topic_is_described_once(client, topic):
    [described] = client.call("Metadata", 12, topics=[{"name": topic}] * REPEATS).topics
    assert len(described.partitions) == PARTITIONS

    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic, "configuration_keys": None}
    [configs] = client.call("DescribeConfigs", 4, resources=[resource] * REPEATS).results
    assert configs.error_code == Error.NONE

    asked = [{"topic": topic, "partitions": [0, 0]}] * REPEATS
    [directory] = client.call("DescribeLogDirs", 4, topics=asked).results
    assert [len(each.partitions) for each in directory.topics] == [1]


def test_a_repeated_partition_is_read_once(client, topic):
    fields = fetch_fields(topic, {0: 0})
    fields["topics"] *= REPEATS
    [result] = client.call("Fetch", 12, **fields).responses
    assert [values_in(partition.records) for partition in result.partitions] == [[bytes(500_000)]]


def test_a_repeated_partition_is_not_searched_by_time(client, topic):
    answers = client.list_offsets(topic, [0] * REPEATS, timestamp=1)
    assert {answer.error_code for answer in answers} == {Error.INVALID_REQUEST}


def test_the_last_mention_of_a_partition_says_what_to_delete(client, topic):
    partitions = [{"offset": 1}] * REPEATS + [{"offset": 0}]
    reply = client.call("DeleteRecords", 2, topics=[{"name": topic, "partitions": partitions}])
    assert [partition.low_watermark for partition in reply.topics[0].partitions] == [0]
    assert client.bounds(topic) == (0, 1)


def test_only_the_first_batch_for_a_repeated_partition_is_appended(client, topic):
    data = [{"name": topic, "partition_data": [{"index": 1, "records": batch(b"x")}] * REPEATS}]
    [result] = client.call("Produce", 12, acks=-1, topic_data=data).responses
    errors = [each.error_code for each in result.partition_responses]
    assert errors == [Error.NONE] + [Error.INVALID_REQUEST] * (REPEATS - 1)
    assert client.values(topic, 1) == [b"x"]


def test_many_wide_requests_at_once_take_turns_within_the_budget(leat, topic):
    entries, clients = 15_000, 40
    data = [{"name": topic, "partition_data": [{"index": 1, "records": b""}] * entries}]
    frame = framed(request("Produce", 12, acks=-1, topic_data=data))
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(clients) as threads:

        def ask(client):
            client.socket.sendall(frame)
            with client.socket.makefile("rb") as reply:
                return len(reply.read(int.from_bytes(reply.read(4), "big")))

        connections = [stack.enter_context(Client(leat)) for _ in range(clients)]
        sizes = list(threads.map(ask, connections))
    assert min(sizes) > 30 * entries


def test_too_many_topics_at_once_are_refused_whole(client):
    wanted = [
        {"name": f"t{n}", "num_partitions": 1, "replication_factor": 1} for n in range(10_001)
    ]
    results = client.call("CreateTopics", 7, topics=wanted).topics
    assert {result.error_code for result in results} == {Error.POLICY_VIOLATION}
    assert client.topic_names() == set()


def test_too_many_partitions_are_refused_with_the_limit(client):
    result = client.try_create_topic(unique_name(), partitions=2**31 - 1)
    assert result.error_code == Error.INVALID_PARTITIONS
    assert "10000" in result.error_message


def test_partitions_that_memory_has_no_room_for_are_refused_with_the_cure(client, topic):
    result = client.try_create_topic(unique_name(), partitions=1000)
    assert result.error_code == Error.INVALID_PARTITIONS
    assert "--memory" in result.error_message
    assert client.try_create_topic(topic, partitions=1000).error_code == Error.TOPIC_ALREADY_EXISTS

    growth = [{"name": topic, "count": 1500, "assignments": None}]
    [result] = client.call("CreatePartitions", 3, topics=growth).results
    assert result.error_code == Error.INVALID_PARTITIONS

    client.call("DeleteTopics", 5, topic_names=[topic])
    client.create_topic(1000)


def test_a_million_names_close_the_connection(client):
    prefix = request("Metadata", 1, topics=[])[:-4]
    client.socket.sendall(framed(prefix + struct.pack(">i", 10**6) + b"\0\1a" * 10**6))
    assert client.is_closed_by_broker()
