"""Kafka's own command-line tools, with nothing changed but the address."""

import json
import re
import subprocess

import pytest

from brokers import kafka_tool
from support.batches import batch
from support.calls import unique_name
from support.drivers import Consumers
from support.wire import eventually


@pytest.fixture
def tool(broker):
    """Runs a command line such as "topics --list", which must succeed, and returns its output."""

    def run(line, stdin=""):
        name, *arguments = line.split()
        command = kafka_tool(name, "--bootstrap-server", broker.address, *arguments)
        output = subprocess.check_output(command, input=stdin, text=True, timeout=120)
        assert "Error" not in output
        return output

    return run


def table(output):
    """The rows of a table without empty cells, as dicts."""
    lines = [line.split() for line in output.splitlines() if line.strip()]
    heading = next(index for index, line in enumerate(lines) if line[0] == "GROUP")
    return [dict(zip(lines[heading], row, strict=False)) for row in lines[heading + 1 :]]


def test_topics_creates_grows_describes_and_deletes(tool, client):
    name = unique_name()
    tool(f"topics --create --topic {name} --partitions 2 --config retention.ms=5000")
    tool(f"topics --alter --topic {name} --partitions 3")
    described = tool(f"topics --describe --topic {name}")
    assert re.search(r"PartitionCount: 3\s+ReplicationFactor: 1.*retention.ms=5000", described)
    assert len(re.findall(r"Leader: (\d+)\s+Replicas: \1\s+Isr: \1", described)) == 3
    assert name in tool("topics --list").split()
    tool(f"topics --delete --topic {name}")
    eventually(lambda: name not in client.topic_names())


def test_configs_changes_and_describes(tool, topic):
    tool(
        f"configs --topic {topic} --alter --add-config cleanup.policy=[compact,delete],segment.ms=9"
    )
    tool(f"configs --topic {topic} --alter --delete-config segment.ms")
    described = tool(f"configs --topic {topic} --describe")
    assert re.findall(r"^  (\S+)", described, re.MULTILINE) == ["cleanup.policy=compact,delete"]
    assert "num.partitions=1 " in tool("configs --entity-type brokers --describe --all")


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_the_console_consumer_reads_what_the_console_producer_wrote(tool, topic, protocol):
    tool(f"console-producer --topic {topic} --reader-property parse.key=true", "a\t1\nb\t2\n")
    consumer = f"console-consumer --topic {topic} --group {unique_name()} --from-beginning"
    consumer += f" --command-property group.protocol={protocol} --formatter-property print.key=true"
    for expected in ("a\t1", "b\t2"):
        assert tool(f"{consumer} --max-messages 1").splitlines()[-1] == expected


@pytest.mark.parametrize("mode", ["eager", "consumer"])
def test_consumer_groups_describes_resets_and_deletes(tool, broker, client, topic, scratch, mode):
    client.append(topic, batch(*[b"record"] * 10))
    with Consumers(broker, topic, scratch) as consumers:
        groups = f"consumer-groups --group {consumers.group}"
        member = consumers.add("confluent-kafka", mode)
        consumers.await_records(10)
        assert consumers.group in tool("consumer-groups --list --state stable").split()
        [row] = table(tool(f"{groups} --describe --members"))
        assert (row["CLIENT-ID"], row["HOST"], row["#PARTITIONS"]) == ("rdkafka", "/127.0.0.1", "1")
        consumers.leave(member)

    tool(f"{groups} --topic {topic} --reset-offsets --shift-by -4 --execute")
    [row] = table(tool(f"{groups} --describe"))
    assert (row["CURRENT-OFFSET"], row["LOG-END-OFFSET"], row["LAG"]) == ("6", "10", "4")
    assert "Successful" in tool(f"{groups} --topic {topic} --delete-offsets")
    assert "successful" in tool(f"{groups} --delete")
    assert consumers.group not in [group.group_id for group in client.call("ListGroups", 4).groups]


def test_delete_records_get_offsets_and_log_dirs(tool, client, topic, scratch):
    client.append(topic, batch(*[b"record"] * 10))
    request = scratch / "offsets.json"
    request.write_text(json.dumps({"partitions": [{"topic": topic, "partition": 0, "offset": 4}]}))
    assert "low_watermark: 4" in tool(f"delete-records --offset-json-file {request}")
    assert tool(f"get-offsets --topic {topic} --time earliest") == f"{topic}:0:4\n"
    assert f'"partition":"{topic}-0"' in tool(f"log-dirs --describe --topic-list {topic}")


def test_broker_api_versions_finds_the_broker_usable(tool):
    assert re.search(r"Produce\(0\): 0 to (\d+) \[usable: \1\]", tool("broker-api-versions"))
