"""The row about compaction."""

import json
import time
from collections.abc import Iterator

from results import BANDWIDTH, KAFKA, LEAT, Figures, Result, Runs
from rig import Rig
from rows.row import Row, Verdict, at_least, each
from usage import Usage

PER_CORE = "MB a core-second"
KEYS, RECORD_BYTES = 100_000, 256
SECONDS_MAX = 600


def measure(rig: Rig) -> Runs:
    records = max(int(rig.plan.bulk_gb * 1e9 / 8) // RECORD_BYTES, 2 * KEYS)
    total_bytes = records * RECORD_BYTES
    shape = ["--partitions", 1, "--keys", KEYS, "--record-size", RECORD_BYTES]

    def run(who: str) -> Figures:
        broker = rig.broker(who)
        with rig.topic(who) as topic:
            rig.bench(who, "bulk", *shape, "--total", total_bytes, topic=topic, to_disk=True)
            # One more record closes the segment, which is otherwise left alone.
            rig.leat(broker, "topic", "alter", topic, "--set=segment.ms=100")
            time.sleep(0.5)
            rig.leat(broker, "produce", topic, "--key-separator=:", stdin="last:record\n")
            first = ["consume", topic, "--count=1", "--json", "--protocol=kafka"]
            with Usage(broker.pid) as usage:
                started = time.monotonic()
                rig.leat(broker, "topic", "alter", topic, "--set=cleanup.policy=compact")
                while json.loads(rig.leat(broker, *first))["offset"] < records - KEYS:
                    if time.monotonic() > started + SECONDS_MAX:
                        raise RuntimeError(f"{who} did not compact the topic")
                    time.sleep(0.25)
        megabytes = total_bytes / 1e6
        return {PER_CORE: megabytes / usage.cpu_seconds, BANDWIDTH: megabytes / usage.seconds}

    run(KAFKA)
    return rig.alternate(each((LEAT, KAFKA), run))


def judge(result: Result) -> Iterator[Verdict]:
    yield at_least(f"{PER_CORE} against Kafka", result.ratio(PER_CORE, LEAT, KAFKA), 2)


COMPACTION = Row(
    "One partition of 256 B records over 100,000 keys is switched to compaction, and watched until "
    "only the last of each key is left. MB/s includes the wait for the cleaner to notice. Kafka "
    "reads from its page cache.",
    measure,
    judge,
)
