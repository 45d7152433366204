"""The rows about consumer groups and compaction."""

import json
import time
from collections.abc import Iterator
from functools import partial

import groups
from results import (
    BANDWIDTH,
    CPU_PER_RECORD,
    GENERATOR_BOUND,
    KAFKA,
    LEAT,
    RATE,
    Figures,
    Result,
    Runs,
)
from rig import Rig
from rows.row import Row, Verdict, at_least, at_most, each, faster
from usage import Usage

PROTOCOLS = ("classic", "consumer")
ALL_JOIN, ONE_JOINS = "100 members join, s", "one more joins, s"
PER_CORE = "MB a core-second"
COMPACTION_KEYS, COMPACTION_RECORD_BYTES = 100_000, 256
COMPACTION_SECONDS_MAX = 600


def measure_commits(rig: Rig) -> Runs:
    def run(who: str, seconds: float = rig.plan.seconds) -> Figures:
        broker, warmup = rig.broker(who), rig.plan.warmup_seconds
        with rig.topic(who, name=groups.TOPIC), Usage(broker.pid) as usage:
            done, end = groups.commits(broker, warmup, seconds), time.time()
        rate = done["commits_per_second"]
        return {
            RATE: rate,
            CPU_PER_RECORD: usage.cpu_seconds_between(end - seconds, end) / (rate * seconds) * 1e6,
            GENERATOR_BOUND: done["load_core_busy"] >= 0.9,
        }

    rig.warm_kafka("small")
    run(KAFKA, rig.plan.jit_seconds / 2)
    return rig.alternate(each((LEAT, KAFKA), run))


def judge_commits(result: Result) -> Iterator[Verdict]:
    yield faster(result, LEAT, KAFKA, 2, "commits a second against Kafka")


COMMITS = Row(
    "64 groups each keep one offset commit in flight. A record here is a commit.",
    measure_commits,
    judge_commits,
)


def measure_settle(rig: Rig) -> Runs:
    def run(who: str, protocol: str) -> Figures:
        with rig.topic(who, name=groups.TOPIC):
            done = groups.settle(rig.broker(who), protocol)
        return {ALL_JOIN: done["all_join_seconds"], ONE_JOINS: done["one_joins_seconds"]}

    pairs = [(who, protocol) for protocol in PROTOCOLS for who in (LEAT, KAFKA)]
    columns = {f"{who}, {protocol}": partial(run, who, protocol) for who, protocol in pairs}
    return rig.alternate(columns, rig.plan.slow_repeats)


def judge_settle(result: Result) -> Iterator[Verdict]:
    for protocol in PROTOCOLS:
        ratio = result.ratio(ALL_JOIN, f"{LEAT}, {protocol}", f"{KAFKA}, {protocol}")
        yield at_most(f"time for all to join against Kafka, {protocol} protocol,", ratio, 1)


SETTLE = Row(
    "librdkafka consumers share 1,000 partitions, by each group protocol, with default timers.",
    measure_settle,
    judge_settle,
)


def measure_compaction(rig: Rig) -> Runs:
    records = max(int(rig.plan.bulk_gb * 1e9 / 8) // COMPACTION_RECORD_BYTES, 2 * COMPACTION_KEYS)
    total_bytes = records * COMPACTION_RECORD_BYTES
    shape = ["--partitions", 1, "--keys", COMPACTION_KEYS, "--record-size", COMPACTION_RECORD_BYTES]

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
                while json.loads(rig.leat(broker, *first))["offset"] < records - COMPACTION_KEYS:
                    if time.monotonic() > started + COMPACTION_SECONDS_MAX:
                        raise RuntimeError(f"{who} did not compact the topic")
                    time.sleep(0.25)
                seconds = time.monotonic() - started
        megabytes = total_bytes / 1e6
        return {PER_CORE: megabytes / usage.cpu_seconds, BANDWIDTH: megabytes / seconds}

    run(KAFKA)
    return rig.alternate(each((LEAT, KAFKA), run))


def judge_compaction(result: Result) -> Iterator[Verdict]:
    yield at_least(f"{PER_CORE} against Kafka", result.ratio(PER_CORE, LEAT, KAFKA), 2)


COMPACTION = Row(
    "One partition of 256 B records over 100,000 keys is switched to compaction, and watched until "
    "only the last of each key is left. MB/s includes the wait for the cleaner to notice. Kafka "
    "reads from its page cache.",
    measure_compaction,
    judge_compaction,
)
