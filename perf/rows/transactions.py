"""The rows that write and read transactions."""

from collections.abc import Iterator
from functools import partial

from results import BANDWIDTH, CPU_PER_GB, END_P99, KAFKA, LEAT, NATIVE, Figures, Result, Runs
from rig import Rig
from rows.reading import READERS, cached_bytes, filled, replay
from rows.row import Row, Verdict, at_least, at_most, each, generator

COMMITTED, COMMIT_P50, COMMIT_P99 = "transactions/s", "commit p50, ms", "commit p99, ms"
CPU_PER_TRANSACTION = "broker CPU, µs a transaction"
ISOLATIONS = ("committed", "uncommitted")


def measure_transactions(rig: Rig) -> Runs:
    def run(who: str) -> Figures:
        run = rig.bench(who, "transactions", seconds=rig.plan.seconds / 2)
        flow, size = run.flow(), run.result["workload"]["transaction"]
        return {
            COMMITTED: flow["records_per_second"] / size,
            COMMIT_P50: run.result["produce"]["p50_ms"],
            COMMIT_P99: run.result["produce"]["p99_ms"],
            END_P99: run.result["end_to_end"]["p99_ms"],
            CPU_PER_TRANSACTION: run.cpu_seconds() / (flow["records"] / size) * 1e6,
            **generator(run),
        }

    rig.warm_kafka("transactions")
    return rig.alternate(each((LEAT, NATIVE, KAFKA), run))


def judge_transactions(result: Result) -> Iterator[Verdict]:
    yield at_least("transactions a second against Kafka", result.ratio(COMMITTED, LEAT, KAFKA), 2)
    yield at_most("commit p99 against Kafka", result.ratio(COMMIT_P99, LEAT, KAFKA), 0.5)


TRANSACTIONS = Row(
    "16 producers each commit one transaction after another, of four keyed 100 B records over 8 "
    "partitions, in Kafka 4's protocol. A commit is timed from the transaction's beginning, so it "
    "includes any wait for the one before. One consumer reads what is committed.",
    measure_transactions,
    judge_transactions,
)


def measure_committed(rig: Rig) -> Runs:
    fill = ("--transaction", 64, "--abort-every", 50, "--producers", 4)
    with filled(rig, cached_bytes(rig), *fill) as topics:
        rig.accustom_kafka(lambda: replay(rig, topics, KAFKA)[CPU_PER_GB])
        columns = {
            f"{who}, {isolation}": partial(replay, rig, topics, who, "--isolation", isolation)
            for who in READERS
            for isolation in ISOLATIONS
        }
        return rig.alternate(columns)


def judge_committed(result: Result) -> Iterator[Verdict]:
    for who, what in ((LEAT, "committed reads"), (NATIVE, "native committed reads")):
        share = 100 * result.ratio(BANDWIDTH, f"{who}, committed", f"{who}, uncommitted")
        yield at_least(f"{what}, of plain ones,", share, 90, "%")


COMMITTED_READS = Row(
    "One consumer reads, from memory, 8 partitions that four producers filled with transactions of "
    "64 records of 1 KiB, one in 50 of them aborted. Only the records that it is given count.",
    measure_committed,
    judge_committed,
)
