"""What the disk and loopback do with no broker in the way."""

import contextlib
import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from brokers import HOST, free_port

APPEND = "durable appends to fresh files, MB/s"
OVERWRITE = "durable overwrites, MB/s"
DISK_READ = "direct reads, MB/s"
WRITE_LATENCY = "one durable 4 KiB overwrite p50, ms"
LOOPBACK = "loopback, MB/s"
ECHO = "loopback echo p50, ms"

# Each is a way to write durably, and the best one is the ceiling.
DURABLE_WRITES = (
    ("--bs=1m", "--iodepth=16", "--sync=dsync"),
    ("--bs=4m", "--iodepth=8", "--fdatasync=8", "--end_fsync=1"),
)
READY_SECONDS = 10


class Ceilings:
    def __init__(self, directory: Path, server_core: int, seconds: float, file_bytes: int) -> None:
        self._file = directory / "fio.data"
        self._on_server_core = ["taskset", "-c", str(server_core)]
        self._seconds = seconds
        self._file_bytes = file_bytes

    def probes(self) -> dict[str, Callable[[], float]]:
        return {
            APPEND: lambda: max(map(self._append, DURABLE_WRITES)),
            OVERWRITE: lambda: max(self._stream("write", way) for way in DURABLE_WRITES),
            DISK_READ: lambda: self._stream("read", ("--bs=1m", "--iodepth=16")),
            WRITE_LATENCY: self._write_latency,
            LOOPBACK: self._loopback,
            ECHO: self._echo,
        }

    def _fio(self, direction: str, *options: str) -> Any:
        command = ["fio", "--name=ceiling", "--output-format=json", "--ioengine=io_uring"]
        command += [f"--filename={self._file}", f"--size={self._file_bytes}", "--direct=1"]
        output = subprocess.check_output(
            [*self._on_server_core, *command, f"--rw={direction}", *options]
        )
        return json.loads(output)["jobs"][0][direction]

    def _append(self, way: tuple[str, ...]) -> float:
        self._file.unlink(missing_ok=True)
        return float(self._fio("write", "--fallocate=native", *way)["bw_bytes"] / 1e6)

    def _written_file(self) -> None:
        if not self._file.exists():
            self._append(DURABLE_WRITES[-1])

    def _stream(self, direction: str, way: tuple[str, ...]) -> float:
        self._written_file()
        return float(self._fio(direction, *way)["bw_bytes"] / 1e6)

    def _write_latency(self) -> float:
        self._written_file()
        timed = ("--time_based", f"--runtime={self._seconds * 1000:.0f}ms", "--lat_percentiles=1")
        job = self._fio("write", "--bs=4k", "--iodepth=1", "--sync=dsync", *timed)
        return float(job["lat_ns"]["percentile"]["50.000000"] / 1e6)

    def _loopback(self) -> float:
        port = str(free_port())
        with self._server(port, "iperf3", "--server", "--bind", HOST, "--port", port):
            client = ["iperf3", "--client", HOST, "--port", port, "--json", "--length", "1M"]
            output = subprocess.check_output([*client, "--time", f"{max(self._seconds, 1):.0f}"])
        return float(json.loads(output)["end"]["sum_received"]["bits_per_second"] / 8e6)

    def _echo(self) -> float:
        port = str(free_port())
        address = ["--tcp", "--ip", HOST, "--port", port]
        with self._server(port, "sockperf", "server", *address):
            client = ["sockperf", "ping-pong", *address, "--full-rtt", "--msg-size", "100"]
            output = subprocess.check_output([*client, "--time", f"{max(self._seconds, 1):.0f}"])
        [microseconds] = re.findall(rb"percentile 50\.000 = +([\d.]+)", output)
        return float(microseconds) / 1000

    @contextlib.contextmanager
    def _server(self, port: str, *command: str) -> Iterator[None]:
        listening = re.compile(f":{int(port):04X} 0+:0+ 0A")
        deadline = time.monotonic() + READY_SECONDS
        with subprocess.Popen(
            [*self._on_server_core, *command], stdout=subprocess.DEVNULL
        ) as server:
            try:
                while not listening.search(Path("/proc/net/tcp").read_text()):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"{command[0]} did not start")
                    time.sleep(0.01)
                yield
            finally:
                server.kill()
