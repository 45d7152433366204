"""The rows about Leat's size: empty, with many partitions, and with more shards."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

import results
from brokers import Broker
from contenders import running_once
from results import CPU_PER_RECORD, KAFKA, LEAT, NATIVE, READY, RESIDENT, Figures, Result, Runs
from rig import MIB, Rig, footprint
from rows.row import Row, Verdict, at_most, by_record, faster, resident_share, within_budget
from usage import cpu_seconds

WIDE_COLUMN, NARROW_COLUMN = "Leat, 10,000 partitions", "Leat, 288 partitions"
ONE_SHARD, APART, TOGETHER = "1 shard", "2 shards on 2 cores", "2 shards on 1 core"
RECOVERY = "serving after kill -9, s"
IDLE_CPU, IDLE_RESIDENT = "idle after that, % of a core", "idle after that, resident MiB"


def measure_footprint(rig: Rig) -> Runs:
    def first_start() -> Figures:
        leat, started = rig.new_leat(), time.monotonic()
        with running_once(leat):
            ready_seconds = time.monotonic() - started
            time.sleep(0.5)  # Lets it finish what it does in the background.
            return footprint(leat, ready_seconds)

    runs = rig.alternate({LEAT: first_start})
    rig.broker(KAFKA)
    results.add(runs, KAFKA, rig.kafka_footprint)
    return runs


def judge_footprint(result: Result) -> Iterator[Verdict]:
    yield at_most("ready", result.median(LEAT, READY), 100, " ms")
    yield at_most("resident", result.median(LEAT, RESIDENT), 32, " MiB")


FOOTPRINT = Row(
    "An empty broker's first start. Kafka's is measured once, with its 2 GiB heap touched.",
    measure_footprint,
    judge_footprint,
)


def idle_figures(rig: Rig, brokers: Sequence[Broker]) -> Figures:
    """The most that any of the brokers uses."""
    time.sleep(rig.plan.warmup_seconds)
    before, seconds = {leat: cpu_seconds(leat.pid) for leat in brokers}, rig.plan.seconds / 2
    time.sleep(seconds)
    return {
        IDLE_CPU: 100 * max(cpu_seconds(leat.pid) - before[leat] for leat in brokers) / seconds,
        IDLE_RESIDENT: max(leat.memory_bytes() for leat in brokers) / MIB,
    }


def measure_wide(rig: Rig) -> Runs:
    def wide() -> Figures:
        with rig.topic(LEAT, leat) as topic:
            figures = by_record(rig.bench(LEAT, "wide", on=leat, topic=topic))
            figures |= resident_share(leat)
            leat.kill()
            started = time.monotonic()
            leat.start()
            rig.leat(leat, "topic", "describe", topic)  # Asks every partition for its offsets.
            figures[RECOVERY] = time.monotonic() - started
            return figures | idle_figures(rig, [leat])

    with rig.own_leat() as leat:
        narrow = {NARROW_COLUMN: lambda: by_record(rig.bench(LEAT, "keyed"))}
        return rig.alternate({WIDE_COLUMN: wide} | narrow)


def judge_width(result: Result) -> Iterator[Verdict]:
    yield faster(result, WIDE_COLUMN, NARROW_COLUMN, 0.7, "rate against keyed")
    yield at_most("idle CPU", result.median(WIDE_COLUMN, IDLE_CPU), 1, "%")
    yield at_most("idle memory", result.median(WIDE_COLUMN, IDLE_RESIDENT), 256, " MiB")
    yield at_most("serving after kill -9", result.median(WIDE_COLUMN, RECOVERY), 2, " s")


def judge_wide(result: Result) -> Iterator[Verdict]:
    yield from judge_width(result)
    yield within_budget(result, WIDE_COLUMN)


WIDE = Row(
    "keyed, written to all of 10,000 partitions. The warm-up lasts at least 8 s, in which the "
    "first checkpoints create a file for each.",
    measure_wide,
    judge_wide,
)


def measure_shards(rig: Rig) -> Runs:
    def run(who: str, on: Broker | None) -> Figures:
        return by_record(rig.bench(who, "keyed", on=on, seconds=rig.plan.seconds / 2))

    with (
        rig.own_leat(cores=[rig.broker_core, rig.second_core]) as apart,
        rig.own_leat(cores=[rig.broker_core] * 2) as together,
    ):
        brokers = {ONE_SHARD: None, APART: apart, TOGETHER: together}
        return rig.alternate(
            {
                f"{who}, {shards}": partial(run, who, broker)
                for who in (LEAT, NATIVE)
                for shards, broker in brokers.items()
            }
        )


def judge_shards(result: Result) -> Iterator[Verdict]:
    for who, protocol, bound in ((LEAT, "Kafka's protocol", 1.25), (NATIVE, "native", 1.05)):
        ratio = result.ratio(CPU_PER_RECORD, f"{who}, {APART}", f"{who}, {ONE_SHARD}")
        yield at_most(f"CPU per record against one shard, {protocol},", ratio, bound)


SHARDS = Row(
    "keyed on two shards against one. A machine of two cores cannot do this justice. Either the "
    "second shard shares the load's core, and consumers fall behind, or both shards share the "
    "broker's, which spares them the traffic between two caches. The first is judged.",
    measure_shards,
    judge_shards,
)
