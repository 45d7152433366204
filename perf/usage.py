"""What a broker costs: its own CPU time, that of the kernel's threads, and bytes sent to disk."""

import bisect
import contextlib
import resource
import time
from pathlib import Path
from typing import Self

from background import repeating

KTHREADD = 2
SAMPLE_SECONDS = 0.1
# A load that keeps its core this busy is the limit, as `leat bench` has it.
BUSY_SHARE = 0.9


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads, io_uring's workers included, by its CPU-time clock."""
    return time.clock_gettime((~pid << 3) | 2)


def kernel_cpu_seconds() -> dict[int, float]:
    """Kernel threads do write-back and complete direct writes, on whichever core they like."""
    seconds = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int((process / "stat").read_text().rpartition(")")[2].split()[1]) == KTHREADD:
                seconds[int(process.name)] = cpu_seconds(int(process.name))
    return seconds


def load_cpu_seconds() -> float:
    """Of this process, and of the clients that it has run to their end."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def written_bytes() -> int:
    """To all of the machine's block devices, file system metadata included."""
    counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counters["pgpgout"]) * 1024


class Usage:
    """Follows a broker, or the sum of several, for the length of a `with` block."""

    def __init__(self, *pids: int) -> None:
        self._pids = pids
        self._samples: list[tuple[float, float]] = []
        self._sampling = repeating(self._sample, SAMPLE_SECONDS)
        self.seconds = self.cpu_seconds = self.load_cpu_seconds = 0.0
        self.written_bytes = 0

    def __enter__(self) -> Self:
        self._kernel_before, self._written_before = kernel_cpu_seconds(), written_bytes()
        self._sample()
        self._sampling.__enter__()
        self._started, self._load_before = time.monotonic(), load_cpu_seconds()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.monotonic() - self._started
        self.load_cpu_seconds = load_cpu_seconds() - self._load_before
        self._sampling.__exit__(None, None, None)
        self._sample()
        kernel = kernel_cpu_seconds().items()
        kernel_seconds = sum(now - self._kernel_before.get(pid, 0) for pid, now in kernel)
        self.cpu_seconds = self._own_seconds() + kernel_seconds
        self.written_bytes = written_bytes() - self._written_before

    def cpu_seconds_between(self, start: float, end: float) -> float:
        """Between two Unix times. Reading every kernel thread's clock during a run would disturb
        it, so their time is shared out in step with the broker's own."""
        return (self._own_at(end) - self._own_at(start)) / self._own_seconds() * self.cpu_seconds

    def _own_seconds(self) -> float:
        return self._samples[-1][1] - self._samples[0][1]

    def _own_at(self, moment: float) -> float:
        after = min(max(bisect.bisect(self._samples, (moment,)), 1), len(self._samples) - 1)
        (start, first), (end, last) = self._samples[after - 1 : after + 1]
        return first + (last - first) * (moment - start) / (end - start)

    def _sample(self) -> None:
        # A broker that has died is reported by the run that was using it.
        with contextlib.suppress(OSError):
            self._samples.append((time.time(), sum(map(cpu_seconds, self._pids))))
