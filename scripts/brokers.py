"""Start and stop Leat and Apache Kafka as real processes, for tests and benchmarks.

    with Leat(directory, cores=[0], settings={"memory": "256MiB"}) as broker:
        ...  # connect to broker.address
        broker.kill()
        broker.start()  # same data, same port

Run as a program, it serves a throwaway Kafka until interrupted.
"""

import base64
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parent.parent
KAFKA_SCRIPT = ROOT / "scripts" / "kafka"
HOST = "127.0.0.1"

# What Kafka's own start script gives a broker.
JVM_PRODUCTION = (
    "-Xms1G -Xmx1G -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 "
    "-XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15"
)
# Half the start-up time, at the cost of peak speed: never for a benchmark.
JVM_QUICK_START = "-Xmx512M -XX:+UseSerialGC -XX:TieredStopAtLevel=1"

Settings = Mapping[str, str | int | None]


def leat_binary(profile: str = "debug") -> Path:
    """The binary that BROKER_BINARY names, or else this checkout's build."""
    return Path(os.environ.get("BROKER_BINARY", ROOT / "target" / profile / "leat"))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


class StartError(Exception):
    """The broker exited, or never became ready. The message ends with its log."""


class Broker(ABC):
    """One broker, with its data and log under `directory`. It keeps its port across restarts.

    `settings` and `cores` may be changed between starts. `wrapper` is a command, such as
    prlimit, that execs the broker.
    """

    name: str
    ready_line: str

    def __init__(
        self,
        directory: Path,
        *,
        cores: Sequence[int] = (),
        settings: Settings | None = None,
        wrapper: Sequence[str] = (),
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.data_dir = directory / "data"
        self.log_path = directory / "broker.log"
        self.cores = cores
        self.settings = dict(settings or {})
        self.wrapper = wrapper
        self.host = HOST
        self.port = free_port()
        self.process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @abstractmethod
    def command(self) -> list[str]:
        """Prepares whatever a start needs, and returns its command line."""

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self) -> int:
        assert self.process is not None, "the broker was never started"
        return self.process.pid

    def log(self) -> str:
        """What the broker has printed since its latest start."""
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def start(self, timeout_seconds: float = 120) -> Self:
        self.launch()
        return self.await_ready(timeout_seconds)

    def launch(self) -> None:
        """Starts the process, and does not wait for it."""
        assert not self.running, "the broker is already running"
        pinning = ["taskset", "-c", ",".join(map(str, self.cores))] if self.cores else []
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [*pinning, *self.wrapper, *self.command()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def await_ready(self, timeout_seconds: float = 120) -> Self:
        """Returns once the broker says that it is ready."""
        deadline = time.monotonic() + timeout_seconds
        while self.ready_line not in self.log():
            if not self.running or time.monotonic() > deadline:
                self.kill()
                raise StartError(f"{self.name} did not start:\n{self.log()}")
            time.sleep(0.002)
        return self

    def stop(self, timeout_seconds: float = 60) -> int:
        """Sends SIGTERM and returns the exit status."""
        assert self.process is not None, "the broker was never started"
        self.process.terminate()
        try:
            return self.process.wait(timeout_seconds)
        finally:
            self.kill()

    def kill(self) -> None:
        """kill -9, if it is running."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def pause(self) -> None:
        """Returns once every thread has stopped, which the signal alone does not ensure."""
        self._signal(signal.SIGSTOP)
        if self.running:
            os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        if self.running:
            os.kill(self.pid, number)

    def crash_and_restart(self) -> None:
        self.kill()
        self.start()

    def memory_bytes(self, field: str = "VmRSS") -> int:
        """Resident memory now, or with "VmHWM" at its peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()


class Leat(Broker):
    """`leat serve`. Settings are its flags without the dashes; "" makes one a bare switch.
    None leaves one out.

    Assign to `binary` before starting to run another build.
    """

    name = "leat"
    ready_line = "listening on "
    binary = leat_binary()
    http_port = 0

    @property
    def http_address(self) -> str:
        """Where it serves HTTP. Once that has been asked, it keeps the port across restarts."""
        if found := re.search(r"serving HTTP at \S+:(\d+)", self.log()):
            self.http_port = int(found[1])
        return f"{self.host}:{self.http_port}"

    @property
    def http_url(self) -> str:
        return f"http://{self.http_address}"

    def command(self) -> list[str]:
        addresses = {"listen": self.address, "http-listen": f"{self.host}:{self.http_port}"}
        flags = {"data-dir": self.data_dir, **addresses, **self.settings}
        options = [f"--{k}" if v == "" else f"--{k}={v}" for k, v in flags.items() if v is not None]
        return [str(self.binary), "serve", *options]


class Kafka(Broker):
    """One Apache Kafka node that is its own controller. Settings are server.properties.

    Assign to `jvm_options` before starting to tune the JVM.
    """

    name = "kafka"
    ready_line = "Kafka Server started"
    jvm_options = JVM_PRODUCTION
    # The same for all, so that several can form a cluster.
    cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")

    def command(self) -> list[str]:
        properties = self.directory / "server.properties"
        properties.write_text("".join(f"{k}={v}\n" for k, v in self._properties().items()))
        if not (self.data_dir / "meta.properties").exists():
            formatter = kafka_tool("storage", "format", f"--cluster-id={self.cluster_id}", "-c")
            subprocess.run([*formatter, properties], check=True, stdout=subprocess.DEVNULL)
        announce = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
        return kafka_tool("server-start", str(properties), jvm=f"{self.jvm_options} {announce}")

    def _properties(self) -> Settings:
        controller = f"{HOST}:{free_port()}"
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "log.dirs": str(self.data_dir),
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            **self.settings,
        }


def kafka_tool(tool: str, *arguments: str, jvm: str = JVM_QUICK_START) -> list[str]:
    """The command line of one of Kafka's tools. Pass other `jvm` options to measure with it."""
    return ["env", f"KAFKA_OPTS={jvm}", str(KAFKA_SCRIPT), tool, *arguments]


def serve_throwaway_kafka(assignments: Sequence[str]) -> None:
    settings = dict(assignment.split("=", 1) for assignment in assignments)
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: sys.exit())
    with (
        tempfile.TemporaryDirectory(prefix="kafka-") as directory,
        Kafka(Path(directory), settings=settings) as broker,
    ):
        print(f"Apache Kafka is listening on {broker.address}; see {broker.log_path}", flush=True)
        signal.pause()


if __name__ == "__main__":
    serve_throwaway_kafka(sys.argv[1:])
