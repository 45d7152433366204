"""Kafka's MirrorMaker 2, as `connect-mirror-maker.sh` runs it, into a cluster of Leat."""

import json

import pytest
from confluent_kafka import Producer

from brokers import HOST, JVM_QUICK_START, free_port
from conftest import PromptKafka, SmallLeat
from support.calls import Client
from support.mirror import commit, committed, settings_of
from support.schema import kafka_jars
from support.shell import Shell

from .programs import PATIENCE_SECONDS, properties

TOPIC, COPY, GROUP = "orders", "east.orders", "accounts"
TOPIC_SETTINGS = {"cleanup.policy": "compact", "retention.ms": "-1", "compression.type": "lz4"}
INTERVALS = ("refresh.topics", "refresh.groups", "sync.topic.configs", "sync.topic.acls")
INTERVALS += ("sync.group.offsets", "emit.checkpoints", "emit.heartbeats")
SETTINGS = {
    "clusters": "east, west",
    "east->west.enabled": "true",
    "east->west.topics": TOPIC,
    "sync.group.offsets.enabled": "true",
    # By default a group's offset may be translated to one that is up to 100 records earlier.
    "offset.lag.max": 0,
    "offset.flush.interval.ms": 500,
    "scheduled.rebalance.max.delay.ms": 0,
    "east.consumer.isolation.level": "read_committed",
    # The source has one broker.
    "offset-syncs.topic.replication.factor": 1,
    "west->east.emit.heartbeats.enabled": "false",
    **{f"{name}.interval.seconds": 1 for name in INTERVALS},
}


def start_mirrormaker(programs, source, target, settings):
    addresses = {"east.bootstrap.servers": source.address, "west.bootstrap.servers": target.address}
    file = properties(programs.directory / "mm2.properties", SETTINGS | addresses | settings)
    options = [*JVM_QUICK_START.split(), "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    main = "org.apache.kafka.connect.mirror.MirrorMaker"
    class_path = f"{kafka_jars('mirrormaker')}/*"
    return programs.start(["java", *options, "-cp", class_path, main, file, "--clusters", "west"])


def write(source, partitions):
    """In each partition, a transaction that aborts and one of 20 records that commits."""
    producer = Producer({"bootstrap.servers": source.address, "transactional.id": "shop"})
    producer.init_transactions()
    for end in (producer.abort_transaction, producer.commit_transaction):
        producer.begin_transaction()
        for partition in range(partitions):
            for number in range(20):
                key, value = b"%d" % number, end.__name__ if number % 7 else None
                producer.produce(TOPIC, value, key, partition, headers={"via": "web"})
        assert producer.flush(PATIENCE_SECONDS) == 0
        end()


def contents(side, topic):
    """The committed records, without their offsets, which MirrorMaker does not keep."""
    _, output, _ = Shell(side.address).run("consume", topic, "--json")
    records = sorted(map(json.loads, output.splitlines()), key=lambda it: it["partition"])
    return [record | {"topic": None, "offset": None} for record in records]


@pytest.mark.parametrize(
    ("kind", "exactly_once"), [(PromptKafka, False), (SmallLeat, False), (SmallLeat, True)]
)
def test_mirrormaker_copies_records_settings_and_group_offsets(
    scratch, cluster, programs, kind, exactly_once
):
    settings = {
        "west.exactly.once.source.support": "enabled",
        "dedicated.mode.enable.internal.rest": "true",
        "listeners": f"http://{HOST}:{free_port()}",
    }
    with kind(scratch / "east") as source, Client(source) as client:
        client.try_create_topic(TOPIC, 2, TOPIC_SETTINGS)
        client.await_partitions(TOPIC, 2)
        write(source, 2)
        # Past the last record: MirrorMaker may skip the notes that would translate an earlier one.
        commit(source, GROUP, TOPIC, 20 + 1 + 20)
        mirrormaker = start_mirrormaker(programs, source, cluster, settings if exactly_once else {})

        def await_copy(count):
            programs.await_that(lambda: len(contents(cluster, COPY)) >= count)
            assert contents(cluster, COPY) == contents(source, TOPIC)

        await_copy(2 * 20)
        assert settings_of(cluster.brokers[1], COPY).items() >= TOPIC_SETTINGS.items()
        programs.await_that(lambda: committed(cluster, GROUP, COPY) == 20)

        Shell(source.address)("topic", "alter", TOPIC, "--partitions", 3)
        client.await_partitions(TOPIC, 3)
        client.change_configs(TOPIC, {"segment.ms": 77_000_000})
        write(source, 3)
        await_copy(5 * 20)
        programs.await_that(
            lambda: settings_of(cluster.brokers[1], COPY)["segment.ms"] == "77000000"
        )
        commit(source, GROUP, TOPIC, client.bounds(TOPIC)[1])
        last = Shell(cluster.address).records(COPY, "--partition", 0)[-1]
        programs.await_that(lambda: committed(cluster, GROUP, COPY) == last["offset"] + 1)
        mirrormaker.stop()
