"""Administration calls: partitions, configs, the cluster and its disks."""

import re
import subprocess

import pytest

from support.batches import batch
from support.calls import BROKER_RESOURCE, TOPIC_RESOURCE, Client, config_list, unique_name
from support.errors import Error
from support.schema import client_jar
from support.wire import eventually, kafka_versions

SET_ON_TOPIC = 1
SET, DELETE, APPEND, SUBTRACT = range(4)

KAFKA_DEFAULTS = {
    "cleanup.policy": "delete",
    "compression.type": "producer",
    "delete.retention.ms": "86400000",
    "max.compaction.lag.ms": "9223372036854775807",
    "max.message.bytes": "1048588",
    "message.timestamp.type": "CreateTime",
    "min.cleanable.dirty.ratio": "0.5",
    "min.compaction.lag.ms": "0",
    "min.insync.replicas": "1",
    "retention.bytes": "-1",
    "retention.ms": "604800000",
    "segment.ms": "604800000",
}


def describe(client, name, kind=TOPIC_RESOURCE, keys=None, version=4):
    resource = {"resource_type": kind, "resource_name": name, "configuration_keys": keys}
    return client.call("DescribeConfigs", version, resources=[resource]).results[0]


def values(result):
    assert result.error_code == Error.NONE
    return {config.name: config.value for config in result.configs}


def overrides(client, topic):
    configs = describe(client, topic).configs
    return {config.name: config.value for config in configs if config.config_source == SET_ON_TOPIC}


def grow(client, topic, count, version=3, **fields):
    topics = [{"name": topic, "count": count, "assignments": None}]
    reply = client.call("CreatePartitions", version, topics=topics, timeout_ms=30_000, **fields)
    return reply.results[0].error_code


@pytest.mark.parametrize("version", kafka_versions("CreatePartitions"))
def test_added_partitions_work_and_old_ones_keep_their_records(client, topic, version):
    client.append(topic, batch(b"old"))
    assert grow(client, topic, 3, version) == Error.NONE
    client.await_partitions(topic, 3)
    client.append(topic, batch(b"new"), 2)
    assert [client.values(topic, partition) for partition in range(3)] == [[b"old"], [], [b"new"]]


def test_partitions_can_only_be_added(client):
    topic = client.create_topic(partitions=2)
    assert grow(client, topic, 5, validate_only=True) == Error.NONE
    assert [grow(client, topic, count) for count in (-1, 1, 2)] == [Error.INVALID_PARTITIONS] * 3
    assert grow(client, unique_name(), 2) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert len(client.describe_topic(topic).partitions) == 2


@pytest.mark.parametrize("version", kafka_versions("DescribeConfigs"))
def test_a_new_topic_has_kafkas_defaults(client, topic, version):
    assert values(describe(client, topic, version=version)).items() >= KAFKA_DEFAULTS.items()


def test_only_the_configs_asked_for_are_described(client, topic):
    described = values(describe(client, topic, keys=["retention.bytes", "nonsense"]))
    assert described == {"retention.bytes": "-1"}


def test_a_value_set_on_the_topic_says_so_even_when_it_equals_the_default(client):
    configs = {"retention.bytes": "-1", "cleanup.policy": "compact,delete"}
    assert overrides(client, client.create_topic(configs=configs)) == configs


def test_a_topic_can_be_cloned_from_its_description(client, topic):
    described = values(describe(client, topic))
    clone = client.create_topic(configs={k: v for k, v in described.items() if v is not None})
    assert values(describe(client, clone)) == described


def test_every_topic_config_that_kafkas_client_names_is_known(client, topic):
    names = [
        "javap",
        "-constants",
        "-cp",
        client_jar(),
        "org.apache.kafka.common.config.TopicConfig",
    ]
    known = set(re.findall(r'_CONFIG = "(.*)";', subprocess.check_output(names, text=True)))
    # Kafka 4 has dropped this one, though its client still has the name.
    assert known - set(values(describe(client, topic))) == {"message.downconversion.enable"}


def test_the_settings_of_streams_internal_topics_are_kept(client):
    configs = {"cleanup.policy": "compact,delete", "retention.ms": "-1"}
    configs |= {"segment.bytes": "52428800", "min.compaction.lag.ms": "86400000"}
    configs |= {"message.timestamp.type": "CreateTime"}
    assert overrides(client, client.create_topic(configs=configs)) == configs


def test_the_configs_of_a_missing_topic_are_an_error(client):
    missing = unique_name()
    for result in (describe(client, missing), client.change_configs(missing, {"retention.ms": 1})):
        assert result.error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_the_broker_describes_the_settings_that_tools_read(client):
    node_id = client.call("Metadata", 12, topics=[]).controller_id
    described = values(describe(client, str(node_id), BROKER_RESOURCE))
    assert described["auto.create.topics.enable"] == described["delete.topic.enable"] == "true"
    assert described["default.replication.factor"] == described["num.partitions"] == "1"
    assert describe(client, "", BROKER_RESOURCE).error_code == Error.NONE


def test_a_console_can_tell_the_release_of_the_protocol(client):
    node_id = client.call("Metadata", 12, topics=[]).controller_id
    software = {"client_software_name": "tests", "client_software_version": "1"}
    features = [each.name for each in client.call("ApiVersions", 4, **software).finalized_features]
    settings = values(describe(client, str(node_id), BROKER_RESOURCE))
    assert "metadata.version" in features or settings["inter.broker.protocol.version"] == "4.4"


def test_incremental_changes_touch_only_what_they_name(client):
    topic = client.create_topic(configs={"retention.ms": 1000})
    policy = "cleanup.policy"
    for operation, change, expected in [
        (APPEND, {policy: "compact"}, {"retention.ms": "1000", policy: "delete,compact"}),
        (SUBTRACT, {policy: "delete"}, {"retention.ms": "1000", policy: "compact"}),
        (SET, {"retention.ms": 2000}, {"retention.ms": "2000", policy: "compact"}),
        (DELETE, {"retention.ms": ""}, {policy: "compact"}),
    ]:
        assert client.change_configs(topic, change, operation).error_code == Error.NONE
        eventually(lambda expected=expected: overrides(client, topic) == expected)


@pytest.mark.parametrize("version", kafka_versions("AlterConfigs"))
def test_the_old_alter_call_replaces_every_override(client, version):
    topic = client.create_topic(configs={"retention.ms": 1000})
    configs = config_list({"retention.bytes": 5})
    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic, "configs": configs}
    assert client.call("AlterConfigs", version, resources=[resource]).responses[0].error_code == 0
    eventually(lambda: overrides(client, topic) == {"retention.bytes": "5"})


@pytest.mark.parametrize(
    ("operation", "change"),
    [
        (SET, {"retention.msec": 1}),
        (SET, {"retention.ms": -2}),
        (SET, {"segment.bytes": 100}),
        (SET, {"min.cleanable.dirty.ratio": 1.5}),
        (SET, {"min.compaction.lag.ms": 10, "max.compaction.lag.ms": 5}),
        (SET, {"retention.bytes": 5, "message.timestamp.type": "Sundial"}),
        (APPEND, {"retention.ms": 1}),
    ],
    ids=str,
)
def test_a_bad_change_is_refused_whole(client, topic, operation, change):
    result = client.change_configs(topic, change, operation)
    assert result.error_code == Error.INVALID_CONFIG
    assert result.error_message
    assert overrides(client, topic) == {}


def test_a_validated_change_is_not_made(client, topic):
    assert client.change_configs(topic, {"retention.ms": 1}, validate_only=True).error_code == 0
    client.change_configs(topic, {"retention.bytes": 5})
    assert eventually(lambda: overrides(client, topic)) == {"retention.bytes": "5"}


def test_changes_take_effect_while_running_and_survive_a_crash(own_broker):
    def too_large():
        return client.produce(topic, batch(bytes(200))).error_code == Error.MESSAGE_TOO_LARGE

    with Client(own_broker) as client:
        topic = client.create_topic()
        assert not too_large()
        client.change_configs(topic, {"max.message.bytes": 100})
        grow(client, topic, 2)
        eventually(too_large)
    own_broker.crash_and_restart()
    with Client(own_broker) as client:
        client.await_partitions(topic, 2)
        assert too_large()


@pytest.mark.parametrize("version", kafka_versions("DescribeCluster"))
def test_the_cluster_is_described_as_in_metadata(client, version):
    metadata = client.call("Metadata", 12, topics=[])
    cluster = client.call("DescribeCluster", version)
    assert (cluster.error_code, cluster.cluster_id) == (Error.NONE, metadata.cluster_id)
    assert cluster.controller_id == metadata.controller_id
    assert [(node.broker_id, node.host, node.port) for node in cluster.brokers] == [
        (node.node_id, node.host, node.port) for node in metadata.brokers
    ]


@pytest.mark.parametrize("version", kafka_versions("DescribeLogDirs"))
def test_log_dirs_give_each_partitions_size(broker, client, version):
    topic = client.create_topic(partitions=3)
    client.append(topic, batch(bytes(100_000)), 1)
    asked = [{"topic": topic, "partitions": [0, 1]}]
    [directory] = client.call("DescribeLogDirs", version, topics=asked).results
    assert (directory.error_code, directory.log_dir) == (Error.NONE, str(broker.data_dir))
    assert version < 4 or 0 < directory.usable_bytes <= directory.total_bytes
    [described] = directory.topics
    sizes = {p.partition_index: p.partition_size for p in described.partitions}
    assert sizes == {0: 0, 1: pytest.approx(100_000, abs=10_000)}
    [everything] = client.call("DescribeLogDirs", version, topics=None).results
    assert topic in [each.name for each in everything.topics]


def test_acl_calls_say_that_security_is_off(client):
    topics, literal, read, allow = 2, 3, 3, 3
    rule = {"operation": read, "permission_type": allow}
    acl = {"resource_type": topics, "resource_name": "t", "resource_pattern_type": literal}
    acl |= {"principal": "User:a", "host": "*", **rule}
    search = {"resource_type_filter": topics, "pattern_type_filter": literal, **rule}
    answers = [
        client.call("DescribeAcls", 3, **search),
        *client.call("CreateAcls", 3, creations=[acl]).results,
        *client.call("DeleteAcls", 3, filters=[search]).filter_results,
    ]
    assert [answer.error_code for answer in answers] == [Error.SECURITY_DISABLED] * 3
