"""The cross-check: bulk, small and read again, driven by Kafka's own performance tools."""

import base64
import os
import re
import subprocess
from collections.abc import Iterator

from brokers import JVM_PRODUCTION, kafka_tool
from results import KAFKA, LEAT, Figures, Result, Runs
from rig import Rig
from rows.reading import cached_bytes, filled
from rows.row import Row, Verdict, at_most, each
from usage import Usage

BULK_CPU, SMALL_CPU = "bulk: broker CPU, s a GB", "small: broker CPU, µs a record"
READ_CPU = "read: broker CPU, s a GB"
SMALL_RECORDS_PER_GB_OF_BULK = 20_000


def measure_tools(rig: Rig) -> Runs:
    # The producer tool's own random payloads cost more than sending them does.
    payloads = rig.directory / "payloads.txt"
    payloads.write_bytes(b"\n".join(base64.b64encode(os.urandom(768)) for _ in range(1024)))

    def tool(who: str, name: str, topic: str, records: int, *flags: str) -> tuple[str, float]:
        broker = rig.broker(who)
        target = ["--bootstrap-server", broker.address, "--topic", topic]
        command = kafka_tool(name, *target, f"--num-records={records}", *flags, jvm=JVM_PRODUCTION)
        with Usage(broker.pid) as usage:
            output = subprocess.check_output(command, text=True)
            os.sync()
        return output.splitlines()[-1], usage.cpu_seconds

    def produce(who: str, partitions: int, records: int, *flags: str) -> tuple[float, float]:
        with rig.topic(who) as topic:
            rig.leat(rig.broker(who), "topic", "create", topic, f"--partitions={partitions}")
            line, cpu = tool(who, "producer-perf-test", topic, records, "--throughput=-1", *flags)
        if not (found := re.match(rf"{records} records sent, ([\d.]+) records/sec", line)):
            raise RuntimeError(f"not every record was sent: {line}")
        return float(found[1]), cpu

    def run(who: str) -> Figures:
        records = int(rig.plan.bulk_gb * 1e9 / 2) // 1024
        batching = ["--command-property", "batch.size=1000000", "linger.ms=100"]
        rate, cpu = produce(who, 8, records, f"--payload-file={payloads}", *batching)
        figures = {"bulk: MB/s": rate * 1024 / 1e6, BULK_CPU: cpu / (records * 1024 / 1e9)}

        records = int(rig.plan.bulk_gb * SMALL_RECORDS_PER_GB_OF_BULK)
        singly = ["--command-property", "batch.size=0", "linger.ms=0"]
        rate, cpu = produce(who, 1, records, "--record-size=100", *singly)
        figures |= {"small: records/s": rate, SMALL_CPU: cpu / records * 1e6}

        records = cached_bytes(rig) // 1024
        with filled(rig, cached_bytes(rig)) as topics:
            line, cpu = tool(who, "consumer-perf-test", topics[who], records)
        fields = line.split(", ")
        if int(fields[4]) < records:
            raise RuntimeError(f"not every record was read: {line}")
        # The last field is records a second, without the time spent joining the group.
        rate = float(fields[-1])
        return figures | {"read: MB/s": rate * 1024 / 1e6, READ_CPU: cpu / (records * 1024 / 1e9)}

    rig.warm_kafka("small")
    return rig.alternate(each((LEAT, KAFKA), run), rig.plan.slow_repeats)


def judge_tools(result: Result) -> Iterator[Verdict]:
    for workload, figure in (("bulk", BULK_CPU), ("small", SMALL_CPU)):
        yield at_most(f"{workload} CPU against Kafka", result.ratio(figure, LEAT, KAFKA), 0.5)


TOOLS = Row(
    "`kafka-producer-perf-test` and `kafka-consumer-perf-test`, each a fresh JVM on one core. They "
    "are the limit, so compare the broker's CPU. small is one producer and one partition here, "
    "with five requests in flight; read is from memory.",
    measure_tools,
    judge_tools,
)
