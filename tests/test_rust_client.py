"""The Rust client beside Kafka's own, through `leat produce` and `leat consume --group`."""

import signal
import subprocess
from pathlib import Path

import pytest

from brokers import kafka_tool
from support.batches import batch
from support.calls import unique_name
from support.drivers import Consumers
from support.shell import TIMEOUT_SECONDS, Shell
from support.wire import eventually


@pytest.fixture
def leat(broker):
    return Shell(broker.address)


@pytest.mark.parametrize("library", ["java", "kafka-python"])
def test_kafkas_clients_read_every_codec_as_it_is_written(broker, topic, leat, scratch, library):
    values = [f"{codec} " * 20_000 for codec in ("gzip", "snappy", "lz4", "zstd")]
    for value in values:
        leat("produce", topic, "--compression", value.split()[0], stdin=value.encode())
    with Consumers(broker, topic, scratch) as consumers:
        consumers.add(library, "assign")
        assert [record["value"] for record in consumers.await_records(len(values))] == values


def test_keys_go_to_the_partitions_that_the_java_client_chooses(broker, client, leat):
    keys = [f"{'水é-'[number % 3] * (number % 11)}{number}" for number in range(2000)]
    lines = "".join(f"{key}:\n" for key in keys).encode()
    ours, javas = client.create_topic(7), client.create_topic(7)
    leat("produce", ours, "--key-separator=:", stdin=lines)
    settings = ["--reader-property=parse.key=true", "--reader-property=key.separator=:"]
    java = kafka_tool("console-producer", "--bootstrap-server", broker.address, "--topic", javas)
    subprocess.run([*java, *settings], input=lines, check=True, timeout=TIMEOUT_SECONDS)

    def placed(topic):
        return {record["key"]: record["partition"] for record in leat.records(topic)}

    assert len(placed(ours)) == len(keys)
    assert placed(ours) == placed(javas)


@pytest.mark.parametrize("group_protocol", ["classic", "consumer"])
def test_a_group_goes_on_from_the_last_record_printed(client, topic, leat, group_protocol):
    member = ["consume", topic, "--group", unique_name(), "--group-protocol", group_protocol]
    client.append(topic, batch(b"a", b"b", b"c"))
    with Path("/dev/full").open("wb") as full:
        assert "standard output" in leat.failure(*member, stdout=full)
    assert leat(*member, "--count=2") == b"a\nb\n"
    assert leat(*member) == b"c\n"
    assert leat(*member) == b""

    with leat.start(*member, "--follow") as follower:
        client.append(topic, batch(b"d"))
        assert follower.stdout.readline() == b"d\n"
        follower.send_signal(signal.SIGINT)
        assert follower.wait(TIMEOUT_SECONDS) == 0
    client.append(topic, batch(b"e"))
    assert leat(*member) == b"e\n"


def test_from_applies_only_to_a_group_that_has_committed_nothing(client, topic, leat):
    member = ["consume", topic, "--group", unique_name()]
    client.append(topic, batch(b"old"))
    assert leat(*member, "--from=end") == b""
    client.append(topic, batch(b"new"))
    assert leat(*member, "--from=end") == b"new\n"
    assert "leat group reset" in leat.failure(*member, "--from=1")


@pytest.mark.parametrize(
    ("library", "mode", "first"),
    [
        ("java", "eager", "leat"),
        ("java", "eager", "library"),
        ("java", "consumer", "library"),
        ("confluent-kafka", "eager", "leat"),
    ],
)
def test_a_group_is_shared_with_kafkas_clients(broker, client, leat, scratch, library, mode, first):
    """In a classic group, the first to join is the one that assigns."""
    topic, sent, printed = client.create_topic(4), [], scratch / "printed"

    def read_by(side):
        if side == "leat":
            return printed.read_text().split("\n")[:-1]
        return [record["value"] for record in others.records()]

    def send_and_see(side):
        for partition in range(4):
            sent.append(str(len(sent)))
            client.append(topic, batch(sent[-1].encode()), partition)
        return read_by(side)

    with Consumers(broker, topic, scratch) as others, printed.open("wb") as output:
        protocol = "consumer" if mode == "consumer" else "classic"
        words = ["consume", topic, "-f", "-g", others.group, "--group-protocol", protocol]
        if first == "library":
            others.add(library, mode)
            eventually(lambda: send_and_see("library"))
        with leat.start(*words, stdout=output) as ours:
            try:
                eventually(lambda: send_and_see("leat"))
                if first == "leat":
                    others.add(library, mode)
                eventually(lambda: send_and_see("library") and len(others.owners()) == 2)
            finally:
                ours.terminate()
        assert ours.returncode == 0
        eventually(lambda: len(others.owners()) == 4)
        eventually(lambda: len(read_by("leat") + read_by("library")) >= len(sent))
        assert sorted(read_by("leat") + read_by("library"), key=int) == sent
