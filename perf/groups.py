"""Measures consumer groups on Leat or Apache Kafka: offset commits, and the time to settle.

    scripts/python perf/groups.py commits leat
    scripts/python perf/groups.py settle kafka --protocol consumer

The broker gets the first core and the load the second. Both brokers run with their defaults, so
Leat syncs each commit and Kafka does not. Leat is the release build, or $BROKER_BINARY.
"""

import argparse
import json
import os
import select
import socket
import struct
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

sys.path.append(str(Path(__file__).resolve().parent.parent / "scripts"))
from brokers import HOST, ROOT, Broker, Kafka, Leat, leat_binary

TOPIC = "groups"
COMMITTERS = 64
MEMBERS, PARTITIONS = 100, 1000
SETTLE_SECONDS_MAX = 120


def has_coordinator(consumer: Consumer) -> bool:
    try:
        consumer.committed([TopicPartition(TOPIC, 0)], timeout=60)
    except KafkaException as error:
        if "COORDINATOR" not in error.args[0].name():
            raise
        return False
    return True


def prepare(broker: Broker, partitions: int) -> None:
    """Makes the topic, and has Kafka load its coordinators."""
    admin = AdminClient({"bootstrap.servers": broker.address})
    admin.create_topics([NewTopic(TOPIC, partitions)])[TOPIC].result()
    for number in range(COMMITTERS):
        consumer = Consumer({"bootstrap.servers": broker.address, "group.id": f"g{number}"})
        while not has_coordinator(consumer):
            time.sleep(0.1)
        consumer.close()


def cpu_seconds(broker: Broker) -> float:
    fields = Path(f"/proc/{broker.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def commit_frame(group: str) -> bytes:
    """OffsetCommit v7 for one partition. Client libraries are too slow to load a broker."""
    header = struct.pack(">hhi", 8, 7, 0) + string("perf")
    caller = string(group) + struct.pack(">i", -1) + string("") + struct.pack(">h", -1)
    partition = struct.pack(">iiqi", 1, 0, 1, -1) + string("")
    body = header + caller + struct.pack(">i", 1) + string(TOPIC) + partition
    return struct.pack(">i", len(body)) + body


def commits(broker: Broker, warmup_seconds: float, seconds: float) -> dict[str, float]:
    """Each connection commits for a group of its own, with one request in flight."""
    prepare(broker, 1)
    poller, connections = select.epoll(), {}
    for number in range(COMMITTERS):
        connection = socket.create_connection((HOST, broker.port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        frame = commit_frame(f"g{number}")
        connections[connection.fileno()] = (connection, frame)
        poller.register(connection, select.EPOLLIN)
        connection.sendall(frame)
    reply_bytes = 26 + len(string(TOPIC))

    def run(duration: float) -> int:
        count, until = 0, time.monotonic() + duration
        while time.monotonic() < until:
            for descriptor, _ in poller.poll(1):
                connection, frame = connections[descriptor]
                reply = connection.recv(reply_bytes, socket.MSG_WAITALL)
                if len(reply) != reply_bytes or not reply.endswith(b"\0\0"):
                    raise RuntimeError(f"a commit failed: {reply!r}")
                connection.send(frame)
                count += 1
        return count

    run(warmup_seconds)
    broker_before, own_before = cpu_seconds(broker), time.process_time()
    count = run(seconds)
    return {
        "commits_per_second": round(count / seconds),
        "broker_cpu_us_per_commit": round((cpu_seconds(broker) - broker_before) / count * 1e6, 1),
        "load_core_busy": round((time.process_time() - own_before) / seconds, 2),
    }


def settle(broker: Broker, protocol: str) -> dict[str, float]:
    """Times librdkafka consumers from subscribing until the partitions are evenly shared."""
    prepare(broker, PARTITIONS)
    options = {"bootstrap.servers": broker.address, "group.id": "g0", "group.protocol": protocol}
    consumers = [Consumer(options) for _ in range(MEMBERS + 1)]

    def seconds_until_shared(newcomers: list[Consumer], members: list[Consumer]) -> float:
        start = time.monotonic()
        for consumer in newcomers:
            consumer.subscribe([TOPIC])
        while time.monotonic() - start < SETTLE_SECONDS_MAX:
            time.sleep(0.02)
            for consumer in members:
                consumer.poll(0)
            shares = [[at.partition for at in consumer.assignment()] for consumer in members]
            owned = sorted(partition for share in shares for partition in share)
            if owned == list(range(PARTITIONS)) and min(map(len, shares)) == PARTITIONS // len(
                members
            ):
                return round(time.monotonic() - start, 2)
        raise RuntimeError("the group did not settle")

    first = seconds_until_shared(consumers[:MEMBERS], consumers[:MEMBERS])
    # Long enough for Leat to go back to the usual heartbeat interval.
    time.sleep(7)
    result = {"all_join_seconds": first}
    result["one_joins_seconds"] = seconds_until_shared(consumers[MEMBERS:], consumers)
    for consumer in consumers:
        consumer.unsubscribe()
    with ThreadPoolExecutor(len(consumers)) as pool:
        list(pool.map(Consumer.close, consumers))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workload", choices=["commits", "settle"])
    parser.add_argument("broker", choices=["leat", "kafka"])
    parser.add_argument("--protocol", choices=["classic", "consumer"], default="classic")
    parser.add_argument("--warmup-seconds", type=float, default=30)
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()

    broker_core, load_core, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [load_core])
    Leat.binary = leat_binary("release")
    kind = Leat if arguments.broker == "leat" else Kafka
    (ROOT / "target").mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="groups-", dir=ROOT / "target") as directory,
        kind(Path(directory), cores=[broker_core]) as broker,
    ):
        if arguments.workload == "commits":
            result = commits(broker, arguments.warmup_seconds, arguments.seconds)
        else:
            result = settle(broker, arguments.protocol)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
