"""The programs with which Apache Kafka's own system tests check a cluster."""

import subprocess

import pytest

from brokers import kafka_tool
from support.batches import Record
from support.calls import unique_name

from .programs import PATIENCE_SECONDS, CommittedReader, properties

PARTITIONS = 3
COPIED_RECORDS = 900


def test_the_client_compatibility_test_finds_every_feature(cluster):
    arguments = ["--bootstrap-server", cluster.address, "--num-cluster-nodes", "3"]
    arguments += ["--topic", cluster.create_topic(), "--expect-record-too-large-exception=false"]
    features = "offsets-for-times cluster-id create-topics describe-acls describe-configs"
    arguments += [f"--{name}-supported=true" for name in [*features.split(), "idempotent-producer"]]
    done = subprocess.run(
        kafka_tool("client-compatibility-test", *arguments),
        stdout=subprocess.PIPE,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert (done.returncode, done.stdout.split()[-1:]) == (0, ["SUCCESS."]), done.stdout


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_verifiable_consumers_get_all_that_was_acknowledged_while_brokers_die(
    cluster, programs, scratch, protocol
):
    topic, group = cluster.create_topic(PARTITIONS), unique_name()
    shared = ["--bootstrap-server", cluster.address, "--topic", topic]
    membership = ["--group-id", group, "--group-protocol", protocol, "--verbose"]
    consumers = [
        programs.start(kafka_tool("verifiable-consumer", *shared, *membership)) for _ in range(2)
    ]
    retrying = properties(scratch / "producer", {"enable.idempotence": "true", "retries": 10**6})
    pace = ["--throughput", "200", "--repeating-keys", "30", "--command-config", retrying]
    producer = programs.start(kafka_tool("verifiable-producer", *shared, *pace))

    def places(programs, event):
        events = (each for program in programs for each in program.events(event))
        return {(each["partition"], each["offset"], each["value"]) for each in events}

    def await_progress():
        wanted = len(producer.events("producer_send_success")) + 200
        programs.await_that(lambda: len(places(consumers, "record_data")) >= wanted)

    programs.await_that(lambda: all(each.events("partitions_assigned") for each in consumers))
    for node in cluster.brokers:
        await_progress()
        cluster.kill(node)
        await_progress()
        cluster.start(node).await_rest()
    producer.stop()

    [totals] = producer.events("tool_data")
    acknowledged = places([producer], "producer_send_success")
    assert len(acknowledged) == totals["sent"]
    programs.await_that(lambda: sum(cluster.committed(group)) >= len(acknowledged))
    assert places(consumers, "record_data") == acknowledged


@pytest.mark.parametrize("mode", ["assigned", "group"])
def test_the_transactional_copier_copies_each_record_once_though_killed(cluster, programs, mode):
    partitions = range(PARTITIONS if mode == "group" else 1)
    source, target = cluster.create_topic(len(partitions)), cluster.create_topic(len(partitions))
    numbers = [str(number) for number in range(COPIED_RECORDS)]
    originals = {partition: numbers[partition :: len(partitions)] for partition in partitions}
    for partition, values in originals.items():
        cluster.append(source, *(Record(v.encode(), b"key") for v in values), partition=partition)

    arguments = ["--broker-list", cluster.address, "--transactional-id", "copier"]
    arguments += ["--input-topic", source, "--input-partition", "0", "--output-topic", target]
    arguments += ["--consumer-group", "copiers", "--transaction-size", "7"]
    arguments += ["--enable-random-aborts", "--use-group-metadata"]
    arguments += ["--group-mode"] * (mode == "group")
    copier = programs.start(kafka_tool("transactional-copier", *arguments))

    with CommittedReader(cluster, target) as copies:

        def await_share(share):
            programs.await_that(lambda: len(copies.records()) >= share * COPIED_RECORDS)

        await_share(0.05)
        cluster.kill(coordinator := cluster.transaction_coordinator("copier"))
        await_share(0.3)
        assert copier.process.poll() is None, "it finished too soon to be killed"
        copier.kill()
        cluster.start(coordinator).await_rest()
        copier.start()
        await_share(0.6)
        cluster.kill(cluster.partitions(target)[0].leader_id)
        assert copier.wait() == 0
        await_share(1)
        copied = {p: [v for at, _, v in copies.records() if at == p] for p in partitions}
    assert copied == originals
    assert sum(cluster.committed("copiers")) == COPIED_RECORDS
