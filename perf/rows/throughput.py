"""The rows that write as fast as the broker allows."""

from collections.abc import Iterator
from functools import partial

from ceilings import APPEND, OVERWRITE
from results import (
    BANDWIDTH,
    CPU_PER_GB,
    CPU_PER_RECORD,
    KAFKA,
    LEAT,
    MACHINE,
    NATIVE,
    PRODUCE_P50,
    SYNC,
    Figures,
    Result,
    Runs,
)
from rig import Rig
from rows.row import (
    Row,
    Verdict,
    at_least,
    at_most,
    by_byte,
    by_latency,
    by_record,
    each,
    faster,
    native_keeps_up,
    or_tie,
    resident_share,
    within_budget,
)

EVERYONE = (LEAT, NATIVE, KAFKA, SYNC)
AMPLIFICATION = "bytes written per byte"
REUSING = "Leat, with retention"
SPARSE, PING = "Leat, native, 1,000/s", "Leat, ping"


def flat_out(rig: Rig, workload: str, columns: tuple[str, ...] = EVERYONE) -> Runs:
    rig.warm_kafka(workload)

    def run(who: str) -> Figures:
        figures = by_record(rig.bench(who, workload))
        return figures | (resident_share(rig.broker(who)) if who == LEAT else {})

    return rig.alternate(each(columns, run))


def judge_rate(result: Result, times_sync: float) -> Iterator[Verdict]:
    yield faster(result, LEAT, KAFKA, 2)
    yield faster(result, LEAT, SYNC, times_sync)
    yield native_keeps_up(result)
    yield within_budget(result)


SMALL = Row(
    "100 B, one record a request, 64 producers with one in flight each, 16 partitions.",
    lambda rig: flat_out(rig, "small"),
    lambda result: judge_rate(result, 10),
)


def measure_keyed(rig: Rig) -> Runs:
    def deep(who: str) -> Figures:
        return by_record(rig.bench(who, "keyed", "--buffer", "4MiB"))

    runs = flat_out(rig, "keyed")
    return runs | rig.alternate({f"{who}, deep": partial(deep, who) for who in (LEAT, KAFKA)})


def judge_keyed(result: Result) -> Iterator[Verdict]:
    yield from judge_rate(result, 5)
    yield faster(result, f"{LEAT}, deep", f"{KAFKA}, deep", 2, "with deep buffers, against Kafka")


KEYED = Row(
    "1 KiB with random keys, 100 producers, 288 partitions, linger 1 ms, 4 consumers, flat out. "
    "Each producer has a buffer of 128 KiB, which keeps batches tiny on both brokers. The deep "
    "columns give it 4 MiB, so that a broker that falls behind gets larger batches. There the "
    "consumers lag, more with Leat, so those columns compare little but writing.",
    measure_keyed,
    judge_keyed,
)


def measure_tls(rig: Rig) -> Runs:
    with rig.over_tls():
        return flat_out(rig, "keyed", (LEAT, NATIVE, KAFKA))


def judge_tls(result: Result) -> Iterator[Verdict]:
    yield faster(result, LEAT, KAFKA, 2)
    yield native_keeps_up(result)
    yield within_budget(result)


TLS = Row(
    "keyed, with every connection to either broker over TLS 1.3, and no login. The load "
    "generator encrypts and decrypts too, on its one core.",
    measure_tls,
    judge_tls,
)


def measure_bulk(rig: Rig) -> Runs:
    total_bytes = int(rig.plan.bulk_gb * 1e9)

    def run(who: str, total_bytes: int = total_bytes) -> Figures:
        done = rig.bench(who, "bulk", "--total", total_bytes, to_disk=True)
        amplification = {AMPLIFICATION: done.usage.written_bytes / total_bytes}
        return by_byte(done, done.usage.cpu_seconds) | amplification

    def reusing() -> Figures:
        # The first part fills the topic to its limit, so the second writes over freed files.
        segment_bytes = max(total_bytes // 8 // 16, 1 << 20)
        limits = [f"--topic-config={key}.bytes={segment_bytes}" for key in ("segment", "retention")]
        with rig.topic(LEAT) as topic:
            for part in (total_bytes // 2, total_bytes):
                done = rig.bench(LEAT, "bulk", "--total", part, *limits, topic=topic, to_disk=True)
        return by_byte(done, done.usage.cpu_seconds)

    rig.warm_kafka("small")
    run(KAFKA, total_bytes // 2)
    return rig.alternate(each(EVERYONE, run) | {REUSING: reusing}) | rig.ceilings(APPEND, OVERWRITE)


def judge_bulk(result: Result) -> Iterator[Verdict]:
    def share(column: str, ceiling: str) -> float:
        return 100 * result.median(column, BANDWIDTH) / result.median(MACHINE, ceiling)

    yield at_least("rate, of the disk's durable appends,", share(LEAT, APPEND), 90, "%")
    yield at_most("CPU per GB against Kafka", result.ratio(CPU_PER_GB, LEAT, KAFKA), 0.5)
    yield at_most(AMPLIFICATION, result.median(LEAT, AMPLIFICATION), 1.1, "")
    yield at_least("with retention, of durable overwrites,", share(REUSING, OVERWRITE), 80, "%")
    native = at_least(
        "native rate against Kafka's protocol", result.ratio(BANDWIDTH, NATIVE, LEAT), 1
    )
    yield or_tie(native, result, BANDWIDTH)


BULK = Row(
    "1 KiB records in 1 MB batches, 8 partitions. Kafka's CPU includes writing its data back "
    "afterwards; its rate does not.",
    measure_bulk,
    judge_bulk,
)


def measure_native(rig: Rig) -> Runs:
    rig.warm_kafka("small")
    seconds = rig.plan.seconds / 2
    sparse = {
        SPARSE: lambda: by_latency(rig.bench(NATIVE, "native", "--rate", 1000, seconds=seconds)),
        PING: lambda: by_latency(rig.bench(LEAT, "ping", seconds=seconds)),
    }
    rig.bench(KAFKA, "native")
    busy = each(
        (NATIVE, LEAT, KAFKA), lambda who: by_record(rig.bench(who, "native", seconds=seconds))
    )
    return rig.alternate(busy | sparse)


def judge_native(result: Result) -> Iterator[Verdict]:
    millions = 1 / result.median(NATIVE, CPU_PER_RECORD)
    yield at_least("records per broker core-second", millions, 3, " million")
    yield at_most("p50 at 1,000/s against ping", result.ratio(PRODUCE_P50, SPARSE, PING), 1.2)


NATIVE_ROW = Row(
    "100 B records, 16 partitions, one producer with the client's default settings.",
    measure_native,
    judge_native,
)
