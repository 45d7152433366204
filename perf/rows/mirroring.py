"""The row about `leat mirror`."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from brokers import Broker
from contenders import ReleaseLeat
from results import BANDWIDTH, CPU_PER_GB, LEAT, Figures, Result, Runs
from rig import MIB, Rig
from rows.row import Row, Verdict, at_least, at_most, by_byte
from usage import Usage, cpu_seconds

PRODUCING, MIRRORING, WIDE = "Leat, produced to", "Leat, mirrored to", "the same, wide"
MIRROR_CPU, MIRROR_MEMORY = "the mirror's CPU, s/GB", "the mirror's peak memory, MiB"
WIDE_PARTITIONS = 4000
SAMPLE_SECONDS = 0.01


def run_mirror(source: Broker, target: Broker, topic: str) -> tuple[float, float]:
    """Copies a topic, and gives the mirror's CPU seconds and peak MiB."""
    command = [str(ReleaseLeat.binary), "mirror", "--once", "--topics", topic]
    command += ["--from", source.address, "--to", target.address]
    seconds = peak_kib = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as mirror:
        while mirror.poll() is None:
            # A process that has just exited has neither figure.
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{mirror.pid}/status").read_text()
                peak_kib = int(status.split("VmHWM:")[1].split()[0])
                seconds = cpu_seconds(mirror.pid)
            time.sleep(SAMPLE_SECONDS)
    if mirror.returncode:
        raise RuntimeError(f"the mirror failed:\n{target.log()[-2000:]}")
    return seconds, peak_kib * 1024 / MIB


def measure(rig: Rig) -> Runs:
    total_bytes, target = int(rig.plan.bulk_gb * 1e9 / 2), rig.broker(LEAT)
    gigabytes = total_bytes / 1e9

    def produce() -> Figures:
        done = rig.bench(LEAT, "bulk", "--total", total_bytes, to_disk=True)
        return by_byte(done, done.usage.cpu_seconds)

    with rig.own_leat(cores=[rig.load_core]) as source:
        shapes = {"bulk": (), "wide": ("--partitions", WIDE_PARTITIONS, "--batch-size", "64KiB")}
        for topic, shape in shapes.items():
            flags = ("--total", total_bytes, *shape)
            rig.bench(LEAT, "bulk", *flags, on=source, topic=topic, to_disk=True)

        def mirror(topic: str) -> Figures:
            with rig.topic(LEAT, name=topic), Usage(target.pid) as usage:
                own_seconds, peak_mib = run_mirror(source, target, topic)
            return {
                BANDWIDTH: total_bytes / 1e6 / usage.seconds,
                CPU_PER_GB: usage.cpu_seconds / gigabytes,
                MIRROR_CPU: own_seconds / gigabytes,
                MIRROR_MEMORY: peak_mib,
            }

        columns = {MIRRORING: lambda: mirror("bulk"), WIDE: lambda: mirror("wide")}
        return rig.alternate({PRODUCING: produce, **columns})


def judge(result: Result) -> Iterator[Verdict]:
    per_core = 100 * result.ratio(CPU_PER_GB, PRODUCING, MIRRORING)
    yield at_least("bytes a broker core-second, of producing's,", per_core, 80, "%")
    rate = 100 * result.ratio(BANDWIDTH, MIRRORING, PRODUCING)
    yield at_least("rate, of producing's,", rate, 80, "%")
    peak_mib = max(max(result.runs[column][MIRROR_MEMORY]) for column in (MIRRORING, WIDE))
    yield at_most(MIRROR_MEMORY.removesuffix(" MiB"), peak_mib, 128, " MiB")


MIRROR = Row(
    "`leat mirror --once` copies the bulk row's topic from another Leat, and then as many bytes in "
    f"{WIDE_PARTITIONS:,} partitions. The source and the mirror share the load's core, and the "
    "source reads from the disk that the destination writes to. The time includes the mirror's "
    "start and the topic's creation, and the broker's CPU includes the kernel's for both sides.",
    measure,
    judge,
)
