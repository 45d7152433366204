"""A watch on what one broker, which is never restarted, holds on to."""

import contextlib
import csv
import os
import statistics
import time

from background import repeating
from support.calls import MIB
from support.disk import stored_bytes

MEASURES = ("resident MiB", "open files", "disk MiB")
SAMPLE_SECONDS, SAMPLES_A_REPORT = 5, 12
# How much more the last third of a run may hold than the middle one.
GROWTH_MAX = 1.15


def measure(broker, growing_logs):
    kept_bytes = sum(stored_bytes(broker, f"logs/{log}") for log in growing_logs)
    return (
        round(broker.memory_bytes() / MIB, 1),
        len(os.listdir(f"/proc/{broker.pid}/fd")),
        round((stored_bytes(broker) - kept_bytes) / MIB, 1),
    )


def medians_by_thirds(values):
    third = len(values) // 3
    return [statistics.median(values[at * third :][:third]) for at in range(3)]


def keeps_growing(values):
    """The first third is for filling caches and topics."""
    _, middle, last = medians_by_thirds(values)
    return last > middle * GROWTH_MAX


@contextlib.contextmanager
def staying_flat(broker, growing_logs, samples_path, say):
    """`growing_logs` names the directories of the partitions that keep everything."""
    samples, started = [], time.monotonic()

    def sample():
        seconds, values = round(time.monotonic() - started), measure(broker, growing_logs)
        samples.append(values)
        csv.writer(file).writerow((seconds, *values))
        if len(samples) % SAMPLES_A_REPORT == 0:
            say("minute %d: %s", seconds // 60, dict(zip(MEASURES, values, strict=True)))

    say("samples go to %s", samples_path)
    with samples_path.open("w", buffering=1, newline="") as file:
        csv.writer(file).writerow(("seconds", *MEASURES))
        with repeating(sample, SAMPLE_SECONDS):
            yield
    columns = dict(zip(MEASURES, zip(*samples, strict=True), strict=True))
    for name, values in columns.items():
        thirds = medians_by_thirds(values)
        say("%s by thirds of the run: %.0f, %.0f, %.0f; at most %.0f", name, *thirds, max(values))
    grown = [name for name, values in columns.items() if keeps_growing(values)]
    assert not grown, f"these kept growing: {grown}"
