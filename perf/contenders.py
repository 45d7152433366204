"""The brokers as the comparison runs them."""

import contextlib
import os
import re
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka.admin import (  # type: ignore[attr-defined]  # public, but not re-exported
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
)

from authority import Authority
from brokers import JVM_PRODUCTION, ROOT, Broker, Kafka, Leat, Settings, free_port, leat_binary
from usage import cpu_seconds

TIDY_SECONDS_MAX = 60
QUIET_SECONDS, QUIET_SHARE = 0.05, 0.03
# On one core few threads switch least, but threads that wait for syncs have to be many.
IO_THREADS, SYNC_IO_THREADS = 2, 8


def kafka_jars() -> Path:
    return Path(subprocess.check_output([ROOT / "scripts/fetch-kafka"], text=True).strip())


class ReleaseLeat(Leat):
    binary = leat_binary("release")

    def journal_files(self) -> list[int]:
        """Their numbers, which rise as the journal's ring turns."""
        return sorted(int(path.stem) for path in self.data_dir.glob("shards/*/0/*.journal"))

    def produce_totals(self) -> tuple[float, float]:
        """The seconds that produce requests have spent in the broker, and their number."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.http_url}/metrics") as reply:
            totals = dict(re.findall(rb"^leat_produce_seconds_(\w+) (\S+)", reply.read(), re.M))
        return float(totals[b"sum"]), float(totals[b"count"])

    def await_quiet(self) -> None:
        """It removes a deleted topic's files in the background, which would slow the next run."""
        deadline = time.monotonic() + TIDY_SECONDS_MAX
        while time.monotonic() < deadline:
            before = cpu_seconds(self.pid)
            time.sleep(QUIET_SECONDS)
            if cpu_seconds(self.pid) - before < QUIET_SECONDS * QUIET_SHARE:
                return
        raise RuntimeError("Leat did not fall idle after a topic was deleted")


class TunedKafka(Kafka):
    """Kafka set up for one core, and for being paused while Leat is measured."""

    jvm_options = f"{JVM_PRODUCTION} -Xms2G -Xmx2G -XX:+AlwaysPreTouch"
    tls_address = ""

    def __init__(self, directory: Path, core: int, overrides: Settings) -> None:
        settings = {
            "num.network.threads": 1,
            "num.io.threads": IO_THREADS,
            # Let the kernel size the sockets' buffers, as it does Leat's.
            "socket.send.buffer.bytes": -1,
            "socket.receive.buffer.bytes": -1,
            # The default of 50 makes some of a crowd of new connections wait for a second.
            "socket.listen.backlog.size": 4096,
            # A pause must not look like a failure.
            "broker.session.timeout.ms": 86_400_000,
            # No run inherits the housekeeping of the one before, or waits for a timer.
            "log.initial.task.delay.ms": 100,
            "log.segment.delete.delay.ms": 100,
            "log.cleaner.backoff.ms": 500,
            **overrides,
        }
        super().__init__(directory, cores=[core], settings=settings)
        self._io_threads = int(str(settings["num.io.threads"]))

    def listen_for_tls(self, authority: Authority) -> None:
        """Adds a second listener, so that the JVM that other rows have warmed serves TLS too."""
        self.tls_address = f"{self.host}:{free_port()}"
        self.settings |= authority.kafka_settings()
        protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL"
        self.settings["listener.security.protocol.map"] = protocols

    def _properties(self) -> Settings:
        properties = dict(super()._properties())
        if self.tls_address:
            properties["listeners"] = f"{properties['listeners']},SSL://{self.tls_address}"
        return properties

    def suit(self, syncing: bool) -> None:
        """Resizes the pool of I/O threads, which Kafka lets halve or double at a step."""
        wanted = SYNC_IO_THREADS if syncing else int(str(self.settings["num.io.threads"]))
        while (now := self._io_threads) != wanted:
            self._io_threads = min(max(wanted, (now + 1) // 2), 2 * now)
            entry = ConfigEntry(
                "num.io.threads", str(self._io_threads), incremental_operation=AlterConfigOpType.SET
            )
            node = ConfigResource(ConfigResource.Type.BROKER, "1", incremental_configs=[entry])
            admin = AdminClient({"bootstrap.servers": self.address})
            # The request goes to that broker, so the client has to learn of it first.
            admin.list_topics(timeout=TIDY_SECONDS_MAX)
            admin.incremental_alter_configs([node])[node].result()
            time.sleep(0.2)

    def await_removal(self, topic: str) -> None:
        deadline = time.monotonic() + TIDY_SECONDS_MAX
        while any(self.data_dir.glob(f"{topic}-*")):
            if time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not remove the files of {topic}")
            time.sleep(0.05)

    def evict(self, topic: str) -> None:
        """Drops a topic from the page cache."""
        os.sync()
        for segment in self.data_dir.glob(f"{topic}-*/*.log"):
            with segment.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def discard(broker: Broker | None) -> None:
    if broker:
        broker.kill()
        shutil.rmtree(broker.directory)


@contextlib.contextmanager
def running_once(leat: ReleaseLeat) -> Iterator[ReleaseLeat]:
    try:
        yield leat.start()
    finally:
        discard(leat)
