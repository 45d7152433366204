"""The test rig: brokers on one core, load on another, taking turns."""

import contextlib
import dataclasses
import datetime
import itertools
import json
import os
import platform
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from confluent_kafka.admin import AdminClient

import results
from authority import Authority
from brokers import ROOT, Broker, Settings
from ceilings import Ceilings
from clusters import Members, enlist_kafka, enlist_leat, private_subnet
from contenders import ReleaseLeat, TunedKafka
from plan import Plan
from results import KAFKA, MACHINE, NATIVE, SYNC, Figures, Result, Runs
from usage import Usage

WORKLOADS = ROOT / "perf" / "workloads"
MIB = 1 << 20
LASTING_TOPIC_WORKLOADS = ("keyed", "steady")
JIT_SLICE_SECONDS = 4
NODES = (1, 2, 3)
KAFKA_SESSION_MS = 9000
# Kafka is warm when two slices in a row beat the best one before them by less than this.
JIT_GAIN = 1.03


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
        self.directory, self.plan, self.results_dir = directory, plan, results_dir
        self._kafka_settings = kafka_settings
        self.kafka_footprint: Figures = {}
        self._numbers = itertools.count()
        self._leat: ReleaseLeat | None = None
        self._kafka: TunedKafka | None = None
        self._warm: set[str] = set()
        self._lasting: set[str] = set()
        self._ceilings: Runs = {}
        self._authority: Authority | None = None
        self._client_flags: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for broker in filter(None, (self._leat, self._kafka)):
            broker.kill()
            shutil.rmtree(broker.directory)
        self._leat = self._kafka = None
        self._warm.clear()
        self._lasting.clear()

    @contextlib.contextmanager
    def over_tls(self) -> Iterator[None]:
        """Within the block, the shared brokers are new ones that speak only TLS."""
        self.close()
        self._authority = Authority(self.directory / "authority")
        profile = self._authority.directory / "profile.toml"
        profile.write_text(f'ca-file = "{self._authority.cert.name}"\n')
        self._client_flags = ["--profile", str(profile)]
        try:
            yield
        finally:
            self._authority, self._client_flags = None, []
            self.close()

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
        return Result(row, self._setting(), measure(self))

    def alternate(self, columns: Mapping[str, Callable[[], Figures]], repeats: int = 0) -> Runs:
        """Runs the columns in turn, starting each round with the next one."""
        runs: Runs = {name: {} for name in columns}
        names = list(columns)
        for repeat in range(repeats or self.plan.repeats):
            for name in names[repeat % len(names) :] + names[: repeat % len(names)]:
                figures = columns[name]()
                results.add(runs, name, figures)
                shown = "; ".join(f"{key} {value:.4g}" for key, value in figures.items())
                print(f"  {name}: {shown}", flush=True)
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
        """One that is not yet started."""
        self._pause_kafka()
        settings = {"memory": f"{memory_mib or self.plan.memory_mib}MiB"}
        settings |= self._authority.leat_settings() if self._authority else {}
        directory = self.directory / f"leat-{next(self._numbers)}"
        return ReleaseLeat(directory, cores=cores or [self.broker_core], settings=settings)

    @contextlib.contextmanager
    def own_leat(self, memory_mib: int = 0, cores: Sequence[int] = ()) -> Iterator[ReleaseLeat]:
        """A running Leat with other settings than the shared one's."""
        with self.new_leat(memory_mib, cores) as leat:
            self.grow_journal(leat)
            yield leat
        shutil.rmtree(leat.directory)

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
            self._kafka = self._kafka or self._start_kafka()
            self._kafka.resume()
            self._kafka.suit(syncing=who == SYNC)
            return self._kafka
        self._pause_kafka()
        if self._leat is None:
            self._leat = self.new_leat().start()
            self.grow_journal(self._leat)
        return self._leat

    def warm_kafka(
        self, workload: str, *flags: object, on: Members | None = None, topic: str = ""
    ) -> None:
        """Runs a workload until the JIT compiler has no more to give."""
        if on is None:
            if workload in self._warm:
                return
            self._warm.add(workload)
        rates: list[float] = []
        deadline = time.monotonic() + self.plan.jit_seconds
        while time.monotonic() < deadline:
            if len(rates) > 3 and max(rates[-2:]) < JIT_GAIN * max(rates[:-2]):
                break
            seconds = min(JIT_SLICE_SECONDS, self.plan.jit_seconds)
            run = self.bench(KAFKA, workload, *flags, seconds=seconds, on=on, topic=topic)
            rates.append(round(run.flow()["records_per_second"]))
        print(f"  warming Kafka with {workload}: {rates} records/s", flush=True)

    def leat(self, broker: Broker | Members, *words: object, stdin: str = "") -> str:
        """Runs one of Leat's client commands against either broker."""
        command = [str(ReleaseLeat.binary), *map(str, words), "--broker", broker.address]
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
        os.sync()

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
        window = (3600, 0) if to_disk else (seconds or self.plan.seconds, self.plan.warmup_seconds)
        words += [
            "--duration",
            f"{window[0] * 1000:.0f}ms",
            "--warmup",
            f"{window[1] * 1000:.0f}ms",
        ]
        with contextlib.nullcontext(topic) if topic else self.topic(who, on) as name:
            files = broker.journal_files() if isinstance(broker, ReleaseLeat) else []
            pids = broker.pids if isinstance(broker, Members) else [broker.pid]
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
        yield Members(brokers)
        for broker in brokers.values():
            shutil.rmtree(broker.directory)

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
        tls = self._authority.kafka_settings() if self._authority else {}
        return TunedKafka(directory, self.broker_core, {**settings, **tls})

    def _start_kafka(self) -> TunedKafka:
        self._touch_memory()
        kafka = self._new_kafka(self._kafka_settings)
        kafka.command()  # Formats the data directory, which is no part of a start.
        started = time.monotonic()
        kafka.start()
        self.kafka_footprint = footprint(kafka, time.monotonic() - started)
        return kafka

    def _pause_kafka(self) -> None:
        if self._kafka:
            self._kafka.pause()

    def _touch_memory(self) -> None:
        """A virtual machine's memory is slow on first use, which would hurt Kafka's page cache."""
        path, block = self.directory / "touch", bytes(MIB)
        with path.open("wb") as file:
            for _ in range(int(self.plan.bulk_gb * 1000) + 3000):
                file.write(block)
        path.unlink()

    def _setting(self) -> dict[str, str]:
        def first_line(*command: str | Path) -> str:
            return subprocess.check_output(command, text=True, cwd=ROOT).splitlines()[0]

        cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0]
        memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
        file_system = first_line("findmnt", "-no", "FSTYPE", "--target", self.directory)
        [jar] = Path(first_line(ROOT / "scripts/fetch-kafka")).glob("kafka-clients-*.jar")
        plan = dataclasses.asdict(self.plan).items()
        options = [f"`--{name.replace('_', '-')} {value:g}`" for name, value in plan]
        options += [f"`--kafka {name}={value}`" for name, value in self._kafka_settings.items()]
        return {
            "Date": datetime.date.today().isoformat(),
            "Machine": f"{os.cpu_count()} cores ({cpu.partition(': ')[2] or platform.machine()}), "
            f"{memory_gib:.0f} GiB, {file_system}, Linux {platform.release().partition('-')[0]}",
            "Versions": f"{first_line(ReleaseLeat.binary, '--version')}, "
            f"Kafka {jar.stem.removeprefix('kafka-clients-')} on {first_line('java', '--version')}",
            "Options": " ".join(options),
        }


READY, RESIDENT = "ready after, ms", "resident memory, MiB"


def footprint(broker: Broker, ready_seconds: float) -> Figures:
    return {READY: ready_seconds * 1000, RESIDENT: broker.memory_bytes() / MIB}
