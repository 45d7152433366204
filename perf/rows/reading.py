"""The rows that read old data."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ceilings import DISK_READ, LOOPBACK
from contenders import TunedKafka
from results import BANDWIDTH, KAFKA, LEAT, MACHINE, NATIVE, PRODUCE_P99, Figures, Result, Runs
from rig import Rig, Run
from rows.latency import UNDISTURBED, steady_rate
from rows.row import (
    Row,
    Verdict,
    at_least,
    at_most,
    by_byte,
    or_tie,
    resident_share,
    within_budget,
)

READERS = (LEAT, NATIVE, KAFKA)
DRAINING, DRAIN_RATE = "Leat, draining", "backlog drained, MB/s"
REPLAY = ("--producers", 0)
DRAINERS, LEFTOVERS = 4, "Leat, draining when idle"
DRAINS = {DRAINING: os.SCHED_OTHER, LEFTOVERS: os.SCHED_IDLE}
IN_BROKER = "a request's mean time in the broker, ms"
LATENESS = "the generator's own lateness, p99, ms"
# Of a run's length, how much of the two loads may fail to overlap.
APART_SHARE_MAX = 0.25


@contextlib.contextmanager
def filled(rig: Rig, total_bytes: int, *flags: object) -> Iterator[dict[str, str]]:
    """A topic of full batches on each broker, by column."""
    with rig.topic(LEAT) as ours, rig.topic(KAFKA) as theirs:
        topics = {LEAT: ours, NATIVE: ours, KAFKA: theirs}
        for who in (KAFKA, LEAT):
            rig.bench(who, "read", *flags, "--total", total_bytes, topic=topics[who], to_disk=True)
        yield topics


def cached_bytes(rig: Rig) -> int:
    """Well within Leat's cache."""
    return (rig.plan.memory_mib << 20) // 5


def replay(rig: Rig, topics: dict[str, str], who: str, *flags: object) -> Figures:
    run = rig.bench(who, None, *REPLAY, *flags, topic=topics[who], seconds=rig.plan.seconds / 2)
    return by_byte(run, run.cpu_seconds())


def measure_read(rig: Rig) -> Runs:
    def cold(who: str) -> Figures:
        broker = rig.broker(who)
        if isinstance(broker, TunedKafka):
            broker.evict(topics[who])
        else:
            broker.stop()
            broker.start()
        run = rig.bench(who, None, *REPLAY, "--passes", 1, topic=topics[who], to_disk=True)
        return by_byte(run, run.cpu_seconds())

    rig.warm_kafka("small")
    with filled(rig, cached_bytes(rig)) as topics:
        rig.bench(KAFKA, None, *REPLAY, topic=topics[KAFKA], seconds=rig.plan.jit_seconds / 6)
        runs = rig.alternate(
            {f"{who}, cached": partial(replay, rig, topics, who) for who in READERS}
        )
    with filled(rig, int(rig.plan.bulk_gb * 1e9 / 2)) as topics:
        runs |= rig.alternate({f"{who}, cold": partial(cold, who) for who in READERS})
    return runs | rig.ceilings(LOOPBACK, DISK_READ)


def judge_read(result: Result) -> Iterator[Verdict]:
    loopback, disk = result.median(MACHINE, LOOPBACK), result.median(MACHINE, DISK_READ)
    cached, cold = (result.median(f"{LEAT}, {kind}", BANDWIDTH) for kind in ("cached", "cold"))
    yield at_least("cached, of loopback,", 100 * cached / loopback, 85, "%")
    yield at_least(
        "cold, of the lesser of disk and loopback,", 100 * cold / min(disk, loopback), 70, "%"
    )
    columns = (f"{NATIVE}, cached", f"{LEAT}, cached")
    ratio = result.ratio(BANDWIDTH, *columns)
    native = at_least("native cached rate against Kafka's protocol", ratio, 1)
    yield or_tie(native, result, BANDWIDTH, columns)


READ = Row(
    "One consumer fetches 1 MB batches from 8 partitions and checks their CRCs: from memory, and "
    "then from disk only.",
    measure_read,
    judge_read,
)


def measure_backlog(rig: Rig) -> Runs:
    rate, memory_mib = ("--rate", steady_rate(rig)), rig.plan.backlog_memory_mib

    def steady() -> tuple[Run, Figures]:
        seconds_before, count_before = leat.produce_totals()
        run = rig.bench(LEAT, "steady", *rate, on=leat, topic=live)
        seconds, count = leat.produce_totals()
        return run, {
            PRODUCE_P99: run.result["produce"]["p99_ms"],
            IN_BROKER: 1000 * (seconds - seconds_before) / (count - count_before),
            LATENESS: run.result["generator"]["lateness_p99_ms"],
        }

    def drain(policy: int) -> Run:
        os.sched_setscheduler(0, policy, os.sched_param(0))  # This thread and its children.
        return rig.bench(LEAT, None, *REPLAY, "--consumers", DRAINERS, on=leat, topic=old)

    def draining(policy: int) -> Figures:
        with ThreadPoolExecutor(1) as thread:
            started = thread.submit(drain, policy)
            (produced, latencies), drained = steady(), started.result()
        apart_ms = abs(produced.result["started_unix_ms"] - drained.result["started_unix_ms"])
        if apart_ms > 1000 * rig.plan.seconds * APART_SHARE_MAX:
            raise RuntimeError(f"the drain and the steady load began {apart_ms} ms apart")
        return {
            DRAIN_RATE: drained.flow()["bytes_per_second"] / 1e6,
            **latencies,
            **resident_share(leat),
        }

    old, live = "old", "live"
    with rig.own_leat(memory_mib) as leat:
        for topic, total in ((old, 10 * memory_mib), (live, memory_mib)):
            fill = ("--total", f"{total}MiB", "--subscriptions", 0)
            rig.bench(LEAT, "keyed", *fill, on=leat, topic=topic, to_disk=True)
        steady()
        columns = {name: partial(draining, policy) for name, policy in DRAINS.items()}
        runs = rig.alternate({**columns, UNDISTURBED: lambda: steady()[1]})
    return runs | rig.ceilings(DISK_READ)


def judge_backlog(result: Result) -> Iterator[Verdict]:
    share = 100 * result.median(DRAINING, DRAIN_RATE) / result.median(MACHINE, DISK_READ)
    yield at_least("drain rate, of the disk's,", share, 50, "%")
    yield at_most("produce p99 against steady", result.ratio(PRODUCE_P99, DRAINING, UNDISTURBED), 2)
    yield within_budget(result, DRAINING)


BACKLOG = Row(
    "steady, while four more consumers read from the disk a backlog of keyed records, ten times "
    "the memory budget. steady alone nearly fills the load's core. The readers share it "
    "equally in the first column, which is judged, and get only what is left in the second.",
    measure_backlog,
    judge_backlog,
)
