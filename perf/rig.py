"""The test rig: brokers on one core, load on another, taking turns."""

import contextlib
import dataclasses
import itertools
import json
import os
import resource
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from confluent_kafka.admin import AdminClient

import results
import setting
from authority import Authority
from brokers import ROOT, Broker, Settings
from ceilings import Ceilings
from clusters import Members, enlist_kafka, enlist_leat, private_subnet
from contenders import ReleaseLeat, TunedKafka, discard, running_once
from plan import Plan
from results import KAFKA, MACHINE, NATIVE, SYNC, Figures, Result, Runs
from usage import Usage

WORKLOADS = ROOT / "perf" / "workloads"
MIB = 1 << 20
LASTING_TOPIC_WORKLOADS = ("keyed", "steady")
# The first checkpoints create a file for each partition, which is done once in a topic's life.
# Brokers that share a core need this much each.
WARMUP_SECONDS_MIN: dict[str | None, float] = {"wide": 8}
JIT_SLICE_SECONDS, JIT_SLICE_SECONDS_MIN = 4, 1
NODES = (1, 2, 3)
KAFKA_SESSION_MS = 9000
# Kafka is warm when so many slices in a row beat the best one before them by less than this.
JIT_FLAT_SLICES, JIT_GAIN = 4, 1.03


@dataclasses.dataclass
class Run:
    """One run of `leat bench`, and what it cost the broker."""

    result: Any
    usage: Usage
    journal_laps: float | None

    def cpu_seconds(self) -> float:
        start = self.result["started_unix_ms"] / 1000
        return self.usage.cpu_seconds_between(start, start + self.result["seconds"])

    def flow(self) -> Any:
        return self.result["produced"] or self.result["consumed"]


def timing(seconds: float, warmup_seconds: float) -> list[str]:
    return [f"--duration={seconds * 1000:.0f}ms", f"--warmup={warmup_seconds * 1000:.0f}ms"]


def settle(broker: Broker | Members) -> None:
    """Keeps what one run leaves to be done in the background out of the next."""
    for member in broker.brokers.values() if isinstance(broker, Members) else [broker]:
        if isinstance(member, ReleaseLeat) and member.running:
            member.await_quiet()
    os.sync()


def until_no_gain(what: str, trial: Callable[[], float], seconds_max: float) -> None:
    speeds: list[float] = []
    deadline = time.monotonic() + seconds_max
    while time.monotonic() < deadline:
        earlier, latest = speeds[:-JIT_FLAT_SLICES], speeds[-JIT_FLAT_SLICES:]
        if len(earlier) > 1 and max(latest) < JIT_GAIN * max(earlier):
            break
        speeds.append(trial())
    print(f"  warming Kafka with {what}: {', '.join(f'{s:.6g}' for s in speeds)}", flush=True)


class Rig:
    """Starts each broker when it is first needed, and keeps it, warm, for later rows."""

    def __init__(
        self, directory: Path, plan: Plan, results_dir: Path, kafka_settings: Settings
    ) -> None:
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise SystemExit("the comparison needs two cores: one for the broker, one for the load")
        self.broker_core, self.load_core = cores[0], cores[-1]
        # Shared with the load on a machine of two cores.
        self.second_core = cores[1]
        os.sched_setaffinity(0, [self.load_core])
        _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
        self.directory, self.plan, self.results_dir = directory, plan, results_dir
        self._kafka_settings = kafka_settings
        self.kafka_footprint: Figures = {}
        self._numbers = itertools.count()
        self._leat: ReleaseLeat | None = None
        self._kafka: TunedKafka | None = None
        self._warm: set[str] = set()
        self._lasting: set[str] = set()
        self._ceilings: Runs = {}
        self._setting = setting.describe(directory, plan, kafka_settings)
        self._authority = Authority(directory / "authority")
        self._tls = self._kafka_used = self._memory_touched = False
        self._client_flags: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_leat()
        self._stop_kafka()

    @contextlib.contextmanager
    def over_tls(self) -> Iterator[None]:
        """Within the block, clients use TLS: to a new Leat, and to Kafka's second listener."""
        self._stop_leat()
        profile = self._authority.directory / "profile.toml"
        profile.write_text(f'ca-file = "{self._authority.cert.name}"\n')
        self._tls, self._client_flags = True, ["--profile", str(profile)]
        try:
            yield
        finally:
            self._tls, self._client_flags = False, []
            self._stop_leat()

    @contextlib.contextmanager
    def logged_in(self, user: str, password: str) -> Iterator[None]:
        """Within the block, Leat's client commands log in."""
        profile = self.directory / f"{user}.toml"
        profile.write_text(f'user = "{user}"\npassword = "{password}"\n')
        self._client_flags = ["--profile", str(profile)]
        try:
            yield
        finally:
            self._client_flags = []

    def measure(self, row: str, measure: Callable[[Self], Runs]) -> Result:
        """A row that fails may leave anything behind, so the brokers that it used are stopped."""
        self._kafka_used = False
        try:
            return Result(row, self._setting, measure(self))
        except Exception:
            self._stop_leat()
            if self._kafka_used:
                self._stop_kafka()
            raise

    def turns(self, names: Sequence[str], repeats: int = 0) -> Iterator[str]:
        """Each name once a round, starting each round with the next one."""
        for repeat in range(repeats or self.plan.repeats):
            first = repeat % len(names)
            yield from (*names[first:], *names[:first])

    def alternate(self, columns: Mapping[str, Callable[[], Figures]], repeats: int = 0) -> Runs:
        runs: Runs = {name: {} for name in columns}
        for name in self.turns(list(columns), repeats):
            results.note(runs, name, columns[name]())
        return runs

    def ceilings(self, *names: str) -> Runs:
        """Each is measured once for all the rows of one comparison."""
        file_bytes = int(self.plan.bulk_gb * 1000 / 4) * MIB
        seconds = self.plan.seconds / 3
        probes = Ceilings(self.directory, self.broker_core, seconds, file_bytes).probes()
        self._pause_kafka()
        for name in names:
            if name not in self._ceilings.get(MACHINE, {}):
                for _ in range(self.plan.repeats):
                    results.add(self._ceilings, MACHINE, {name: probes[name]()})
                print(f"  {name}: {self._ceilings[MACHINE][name]}", flush=True)
        return {MACHINE: {name: self._ceilings[MACHINE][name] for name in names}}

    def new_leat(self, memory_mib: int = 0, cores: Sequence[int] = ()) -> ReleaseLeat:
        """One that is not yet started, with a shard for each of `cores`."""
        self._pause_kafka()
        cores = cores or [self.broker_core]
        settings = {"memory": f"{memory_mib or self.plan.memory_mib}MiB", "shards": str(len(cores))}
        settings |= self._authority.leat_settings() if self._tls else {}
        directory = self.directory / f"leat-{next(self._numbers)}"
        return ReleaseLeat(directory, cores=cores, settings=settings)

    @contextlib.contextmanager
    def own_leat(self, memory_mib: int = 0, cores: Sequence[int] = ()) -> Iterator[ReleaseLeat]:
        """A running Leat with other settings than the shared one's."""
        with running_once(self.new_leat(memory_mib, cores)) as leat:
            self.grow_journal(leat)
            yield leat

    @contextlib.contextmanager
    def leat_cluster(self) -> Iterator[Members]:
        leats = {node: self.new_leat() for node in NODES}
        with self._cluster(leats) as cluster:
            for node, leat in leats.items():
                enlist_leat(leat, node, leats.values())
            with cluster:
                self._await_members(cluster)
                self.grow_journal(cluster, "--replication-factor", len(NODES))
                yield cluster

    @contextlib.contextmanager
    def kafka_cluster(self) -> Iterator[Members]:
        """It is never paused, which its members would take for failures."""
        self._pause_kafka()
        self._touch_memory()
        settings = {"broker.session.timeout.ms": KAFKA_SESSION_MS, **self._kafka_settings}
        kafkas = {node: self._new_kafka(settings) for node in NODES}
        with self._cluster(kafkas) as cluster:
            for node, kafka in kafkas.items():
                enlist_kafka(kafka, node, controller=kafkas[1])
            with cluster:
                self._await_members(cluster)
                yield cluster

    def broker(self, who: str) -> Broker:
        """The shared broker of a column, with the other one out of its way."""
        if who in (KAFKA, SYNC):
            self._kafka_used = True
            self._kafka = self._kafka or self._start_kafka()
            self._kafka.resume()
            self._kafka.suit(syncing=who == SYNC)
            return self._kafka
        self._pause_kafka()
        if self._leat is None:
            self._leat = self.new_leat().start()
            self.grow_journal(self._leat)
        return self._leat

    def warm_kafka(self, workload: str, on: Members | None = None, topic: str = "") -> None:
        """Runs a workload until the JIT compiler has no more to give."""

        def trial() -> float:
            seconds = min(JIT_SLICE_SECONDS, self.plan.jit_seconds)
            run = self.bench(KAFKA, workload, seconds=seconds, on=on, topic=topic)
            return float(run.flow()["records_per_second"])

        name = workload + (" over TLS" if self._tls else "")
        if on is not None or name not in self._warm:
            until_no_gain(f"{name}, records/s", trial, self.plan.jit_seconds)
        if on is None:
            self._warm.add(name)

    def accustom_kafka(self, cpu_cost: Callable[[], float], share: float = 1 / 4) -> None:
        """Warms the few paths that a row adds to the common ones, until its cost stops falling.

        It takes at most `share` of the time that a workload of its own would get.
        """

        def trial() -> float:
            until, costs = time.monotonic() + JIT_SLICE_SECONDS_MIN, [cpu_cost()]
            while time.monotonic() < until:
                costs.append(cpu_cost())
            return len(costs) / sum(costs)

        self.warm_kafka("small")
        until_no_gain("this row, work for its CPU", trial, self.plan.jit_seconds * share)

    def leat(self, broker: Broker | Members, *words: object, stdin: str = "") -> str:
        """Runs one of Leat's client commands against either broker."""
        secure = self._tls and isinstance(broker, TunedKafka) and broker.tls_address
        command = [str(ReleaseLeat.binary), *map(str, words), "--broker", secure or broker.address]
        command += self._client_flags
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)}\n{done.stderr}{broker.log()[-2000:]}")
        return done.stdout

    @contextlib.contextmanager
    def topic(self, who: str, on: Broker | Members | None = None, name: str = "") -> Iterator[str]:
        """A name for a topic that the block creates. It is gone, files and all, afterwards."""
        name = name or f"topic{next(self._numbers)}"
        yield name
        broker = on or self.broker(who)
        self.leat(broker, "topic", "delete", name)
        if isinstance(broker, TunedKafka):
            broker.await_removal(name)
        settle(broker)

    @contextlib.contextmanager
    def ready_topic(self, who: str, partitions: int) -> Iterator[str]:
        """The same, but made already, and with every partition serving."""
        with self.topic(who) as name:
            broker = self.broker(who)
            self.leat(broker, "topic", "create", name, f"--partitions={partitions}")
            self.leat(broker, "topic", "describe", name)
            yield name

    def bench(
        self,
        who: str,
        workload: str | None,
        *flags: object,
        seconds: float = 0,
        on: Broker | Members | None = None,
        topic: str = "",
        to_disk: bool = False,
    ) -> Run:
        """Runs `leat bench`, in a topic of its own unless one is given.

        With `to_disk`, the run lasts until its `--total` or `--passes`, and its usage includes
        the write-back that it leaves to the kernel.
        """
        broker = on or self.broker(who)
        if isinstance(broker, TunedKafka) and workload in LASTING_TOPIC_WORKLOADS and not topic:
            topic = self._lasting_topic(who)
        words = ["--protocol", "native" if who == NATIVE else "kafka", "--json", *flags]
        words += ["--workload", WORKLOADS / f"{workload}.yaml"] if workload else []
        words += ["--topic-config", "flush.messages=1"] if who == SYNC else []
        pids = broker.pids if isinstance(broker, Members) else [broker.pid]
        needed_seconds = WARMUP_SECONDS_MIN.get(workload, 0) * len(pids)
        warmup_seconds = max(self.plan.warmup_seconds, needed_seconds)
        words += (
            timing(3600, 0) if to_disk else timing(seconds or self.plan.seconds, warmup_seconds)
        )
        with contextlib.nullcontext(topic) if topic else self.topic(who, on) as name:
            files = broker.journal_files() if isinstance(broker, ReleaseLeat) else []
            with Usage(*pids) as usage:
                output = self.leat(broker, "bench", *words, "--topic", name, "--keep-topics")
                if to_disk:
                    os.sync()
            laps = None
            if files and isinstance(broker, ReleaseLeat):
                after = broker.journal_files()
                laps = (after[-1] - files[-1]) / max(len(files), len(after))
        os.sync()
        return Run(json.loads(output), usage, laps)

    def _lasting_topic(self, who: str) -> str:
        """Kafka is slow to make hundreds of partitions, and to write each one's first record."""
        name = "lasting-sync" if who == SYNC else "lasting"
        if name not in self._lasting:
            self._lasting.add(name)
            self.bench(who, "keyed", "--total", "3MB", topic=name, to_disk=True)
        return name

    @contextlib.contextmanager
    def _cluster(self, brokers: Mapping[int, Broker]) -> Iterator[Members]:
        """Gives the brokers their addresses, and removes their data afterwards."""
        subnet = private_subnet()
        for node, broker in brokers.items():
            broker.host = f"{subnet}.{node}"
        try:
            yield Members(brokers)
        finally:
            for broker in brokers.values():
                discard(broker)

    def _await_members(self, cluster: Members) -> None:
        admin = AdminClient({"bootstrap.servers": cluster.address})
        for _ in range(600):
            if len(admin.list_topics(timeout=60).brokers) == len(NODES):
                return
            time.sleep(0.1)
        raise RuntimeError(f"the cluster did not form:\n{cluster.log()}")

    def grow_journal(self, leat: ReleaseLeat | Members, *flags: object) -> None:
        """A new broker is still making its journal's files, which a long-running one is not."""
        small_batches = ("--rate", "max", "--batch-size", "8KiB", "--partitions", 64)
        memory = (leat[1] if isinstance(leat, Members) else leat).settings["memory"]
        total = ("--total", memory, "--consumers", 0, *flags)
        self.bench(results.LEAT, None, *small_batches, *total, on=leat, to_disk=True)

    def _new_kafka(self, settings: Settings) -> TunedKafka:
        directory = self.directory / f"kafka-{next(self._numbers)}"
        return TunedKafka(directory, self.broker_core, settings)

    def _start_kafka(self) -> TunedKafka:
        self._touch_memory()
        kafka = self._new_kafka(self._kafka_settings)
        kafka.listen_for_tls(self._authority)
        kafka.command()  # Formats the data directory, which is no part of a start.
        started = time.monotonic()
        kafka.start()
        self.kafka_footprint = footprint(kafka, time.monotonic() - started)
        return kafka

    def _stop_leat(self) -> None:
        discard(self._leat)
        self._leat = None

    def _stop_kafka(self) -> None:
        discard(self._kafka)
        self._kafka = None
        self._warm.clear()
        self._lasting.clear()

    def _pause_kafka(self) -> None:
        if self._kafka:
            self._kafka.pause()

    def _touch_memory(self) -> None:
        """A virtual machine's memory is slow on first use, which would hurt Kafka's page cache."""
        if self._memory_touched:
            return
        self._memory_touched = True
        path, block = self.directory / "touch", bytes(MIB)
        with path.open("wb") as file:
            for _ in range(int(self.plan.bulk_gb * 1000) + 3000):
                file.write(block)
        path.unlink()


def footprint(broker: Broker, ready_seconds: float) -> Figures:
    return {results.READY: ready_seconds * 1000, results.RESIDENT: broker.memory_bytes() / MIB}
