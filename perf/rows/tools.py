"""The cross-check: bulk, small and read again, driven by Kafka's own performance tools."""

import base64
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from functools import partial

from brokers import JVM_PRODUCTION, kafka_tool
from results import BANDWIDTH, CPU_PER_GB, CPU_PER_RECORD, KAFKA, LEAT, RATE, Figures, Result, Runs
from rig import Rig
from rows.reading import cached_bytes, filled
from rows.row import Row, Verdict, at_most
from usage import Usage

RECORD_BYTES = 1024
SMALL_RECORDS_PER_GB_OF_BULK = 20_000


def in_bytes(records_per_second: float, cpu_seconds_each: float) -> Figures:
    return {
        BANDWIDTH: records_per_second * RECORD_BYTES / 1e6,
        CPU_PER_GB: cpu_seconds_each / RECORD_BYTES * 1e9,
    }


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
        return output.splitlines()[-1], usage.cpu_seconds / records

    def produce(who: str, partitions: int, records: int, *flags: str) -> tuple[float, float]:
        """Gives records a second, and the broker's CPU seconds for each."""
        with rig.ready_topic(who, partitions) as topic:
            line, cpu = tool(who, "producer-perf-test", topic, records, "--throughput=-1", *flags)
        if not (found := re.match(rf"{records} records sent, ([\d.]+) records/sec", line)):
            raise RuntimeError(f"not every record was sent: {line}")
        return float(found[1]), cpu

    def bulk(who: str) -> Figures:
        records = int(rig.plan.bulk_gb * 1e9 / 2) // RECORD_BYTES
        batching = ["--command-property", "batch.size=1000000", "linger.ms=100"]
        return in_bytes(*produce(who, 8, records, f"--payload-file={payloads}", *batching))

    def small(who: str) -> Figures:
        records = int(rig.plan.bulk_gb * SMALL_RECORDS_PER_GB_OF_BULK)
        singly = ["--command-property", "batch.size=0", "linger.ms=0"]
        rate, cpu = produce(who, 1, records, "--record-size=100", *singly)
        return {RATE: rate, CPU_PER_RECORD: cpu * 1e6}

    def read(who: str) -> Figures:
        records = cached_bytes(rig) // RECORD_BYTES
        line, cpu = tool(who, "consumer-perf-test", topics[who], records)
        fields = line.split(", ")
        if int(fields[4]) < records:
            raise RuntimeError(f"not every record was read: {line}")
        # The last field is records a second, without the time spent joining the group.
        return in_bytes(float(fields[-1]), cpu)

    def on_both(run: Callable[[str], Figures]) -> Runs:
        columns = {f"{who}, {run.__name__}": partial(run, who) for who in (LEAT, KAFKA)}
        return rig.alternate(columns, rig.plan.slow_repeats)

    rig.warm_kafka("small")
    runs = on_both(bulk) | on_both(small)
    with filled(rig, cached_bytes(rig)) as topics:
        return runs | on_both(read)


def judge_tools(result: Result) -> Iterator[Verdict]:
    for workload, figure in (("bulk", CPU_PER_GB), ("small", CPU_PER_RECORD)):
        ratio = result.ratio(figure, *result.cases()[workload])
        yield at_most(f"{workload} CPU against Kafka", ratio, 0.5)


TOOLS = Row(
    "`kafka-producer-perf-test` and `kafka-consumer-perf-test`, each a fresh JVM on one core. They "
    "are the limit, so compare the broker's CPU. small is one producer and one partition here, "
    "with five requests in flight; read is from memory.",
    measure_tools,
    judge_tools,
)
