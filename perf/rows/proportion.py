"""The row that checks that Leat's time and memory grow no faster than the job."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import conversations
from contenders import ReleaseLeat, running_once
from exchange import converse
from results import LEAT, Figures, Result, Runs
from rig import MIB, Rig
from rows.crowds import topic_names
from rows.row import Row, Verdict, at_most
from usage import Usage

FACTOR = 10
# A quarter more than in proportion is put down to noise.
GROWTH_MAX = FACTOR * 1.25
TIME, CPU, MEMORY = "time, s", "broker CPU, s", "peak memory above an empty broker's, MiB"
RESTART = "serving after kill -9, s"
TOPIC, RECORD_BYTES, GROUP_CONNECTIONS = "job", 100, 20


@dataclass(frozen=True)
class Job:
    usual_size: Callable[[Rig], int]
    do: Callable[[Rig, ReleaseLeat, int], object]
    # How much of the job a restarted broker has, if any of it lasts.
    kept: Callable[[Rig, ReleaseLeat], int] | None = None


def store_records(rig: Rig, leat: ReleaseLeat, count: int) -> None:
    flags = ("--record-size", RECORD_BYTES, "--total", count * RECORD_BYTES)
    rig.bench(LEAT, "bulk", *flags, on=leat, topic=TOPIC, to_disk=True)


def count_records(rig: Rig, leat: ReleaseLeat) -> int:
    described = json.loads(rig.leat(leat, "topic", "describe", TOPIC, "--json"))
    return sum(partition["end_offset"] for partition in described["partitions"])


def create_topics(_: Rig, leat: ReleaseLeat, count: int) -> None:
    converse(leat.address, map(conversations.create_and_write, topic_names("many", count)))


def found_groups(_: Rig, leat: ReleaseLeat, count: int) -> None:
    names = (f"many-{number}" for number in range(count))
    converse(
        leat.address, [conversations.found_groups(names, TOPIC) for _ in range(GROUP_CONNECTIONS)]
    )


def connect(_: Rig, leat: ReleaseLeat, count: int) -> None:
    converse(leat.address, [conversations.first_commit("one", TOPIC) for _ in range(count)])


def count_listed(kind: str, rig: Rig, leat: ReleaseLeat) -> int:
    return rig.leat(leat, kind, "list").count("many-")


JOBS = {
    "records": Job(
        lambda rig: int(rig.plan.bulk_gb * 1e9 / 4) // RECORD_BYTES, store_records, count_records
    ),
    "topics": Job(lambda _: 1000, create_topics, partial(count_listed, "topic")),
    "groups": Job(lambda _: 1000, found_groups, partial(count_listed, "group")),
    "connections": Job(lambda _: 500, connect),
}


def run(rig: Rig, job: Job, size: int) -> Figures:
    with running_once(rig.new_leat()) as leat:
        rig.leat(leat, "topic", "create", TOPIC, "--partitions=8")
        time.sleep(0.3)  # Lets it finish what it does in the background.
        empty_bytes = leat.memory_bytes()
        with Usage(leat.pid) as usage:
            job.do(rig, leat, size)
        # Less than a MiB is within what the allocator does by itself.
        memory_mib = max((leat.memory_bytes("VmHWM") - empty_bytes) / MIB, 1)
        figures = {TIME: usage.seconds, CPU: usage.cpu_seconds, MEMORY: memory_mib}
        if job.kept:
            leat.kill()
            started = time.monotonic()
            if (kept := job.kept(rig, leat.start())) != size:
                raise RuntimeError(f"of {size:,}, the restarted broker has {kept:,}")
            figures[RESTART] = time.monotonic() - started
        return figures


def measure(rig: Rig) -> Runs:
    runs: Runs = {}
    for name, job in JOBS.items():
        sizes = (job.usual_size(rig), FACTOR * job.usual_size(rig))
        columns = {f"{size:,} {name}": partial(run, rig, job, size) for size in sizes}
        runs |= rig.alternate(columns, rig.plan.slow_repeats if name == "records" else 0)
    return runs


def judge(result: Result) -> Iterator[Verdict]:
    for name in JOBS:
        usual, large = (column for column in result.runs if column.endswith(name))
        for what, figure in (
            ("time", TIME),
            ("CPU", CPU),
            ("memory", MEMORY),
            ("restart", RESTART),
        ):
            if figure in result.runs[usual]:
                growth = result.ratio(figure, large, usual)
                yield at_most(f"{what} for ten times the {name}", growth, GROWTH_MAX)


PROPORTION = Row(
    "A new Leat does a job, and another does ten times as much. Records have 100 B, in 1 MB "
    "batches. Each topic takes a record. Each group commits an offset and gets a member. Each "
    "connection commits an offset, and stays open until all have. After `kill -9`, the time is "
    "that until the broker has counted or listed them all.",
    measure,
    judge,
)
