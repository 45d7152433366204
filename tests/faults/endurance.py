"""What an endurance run adds: load that retention and compaction keep in check, and a watch on
what one broker, which is never restarted, holds on to."""

import contextlib
import itertools
import os
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from support.calls import MIB
from support.disk import stored_bytes
from support.traffic import CONSUMING, IMPATIENT, PASSING, PRODUCING

TICK_SECONDS = 0.1
EXPIRING = {"segment.bytes": 10 * MIB, "retention.bytes": 100 * MIB}
EXPIRING_VALUE_BYTES = 100_000
COMPACTED = {"cleanup.policy": "compact", "segment.bytes": MIB, "delete.retention.ms": 10_000}
KEYS, UPDATES_A_TICK = 500, 10
SAMPLE_SECONDS = 5
# How much more the last third of a run may hold than the middle one.
GROWTH_MAX = 1.15


class Churn:
    """Runs inside a `with` block, and at its end checks that nothing was lost."""

    def __init__(self, cluster):
        self.cluster, self.settings = cluster, {"bootstrap.servers": cluster.address, **IMPATIENT}
        size = len(cluster.brokers)
        self.expiring = cluster.create_topic(1, EXPIRING, replication_factor=size)
        self.compacted = cluster.create_topic(1, COMPACTED, replication_factor=size)
        self.latest, self.sent, self.read = {}, 0, 0
        self._ending, self._ended = threading.Event(), threading.Event()

    def __enter__(self):
        self._threads = ThreadPoolExecutor(2)
        self._tasks = [self._threads.submit(self._write), self._threads.submit(self._follow)]
        return self

    def __exit__(self, error, *_):
        self._ending.set()
        if error:
            self._ended.set()
        self._threads.shutdown()
        if not error:
            self.raise_failures()
            stored = {each.key: each.value for each in self.cluster.scan(self.compacted)}
            assert without_deleted(stored) == without_deleted(self.latest)

    def raise_failures(self):
        for task in self._tasks:
            if task.done():
                task.result()

    def _write(self):
        producer, failures = Producer(self.settings | PRODUCING), []
        report = {"on_delivery": lambda error, _: error and failures.append(error)}
        filler, versions = random.randbytes(EXPIRING_VALUE_BYTES), itertools.count()
        try:
            while not self._ending.wait(TICK_SECONDS) and not failures:
                producer.produce(self.expiring, filler, b"%d" % self.sent, **report)
                self.sent += 1
                for version in itertools.islice(versions, UPDATES_A_TICK):
                    key = b"%d" % random.randrange(KEYS)
                    self.latest[key] = b"%1000d" % version if version % 10 else None
                    producer.produce(self.compacted, self.latest[key], key, **report)
                producer.poll(0)
            assert producer.flush(60) == 0 and not failures, failures
        finally:
            self._ending.set()

    def _follow(self):
        """Every record of the expiring topic is read once, in order, before it expires."""
        alone = {"group.id": "churn", "enable.auto.commit": False, "auto.offset.reset": "error"}
        with Consumer(self.settings | CONSUMING | alone) as consumer:
            consumer.assign([TopicPartition(self.expiring, 0, OFFSET_BEGINNING)])
            progressed = time.monotonic()
            while not self._ended.is_set() and not (self._ending.is_set() and self._is_level()):
                assert time.monotonic() < progressed + 180, f"stuck at {self.read} of {self.sent}"
                if message := consumer.poll(1):
                    if error := message.error():
                        assert error.code() in PASSING, error
                        continue
                    assert (message.offset(), int(message.key())) == (self.read, self.read)
                    self.read, progressed = self.read + 1, time.monotonic()

    def _is_level(self):
        return self.read >= self.sent


def without_deleted(values):
    return {key: value for key, value in values.items() if value is not None}


@contextlib.contextmanager
def staying_flat(broker, growing_logs, say):
    """`growing_logs` names the directories of the partitions that keep everything."""
    samples, ending = [], threading.Event()

    def sample():
        while not ending.wait(SAMPLE_SECONDS):
            kept_bytes = sum(stored_bytes(broker, f"logs/{log}") for log in growing_logs)
            samples.append(
                {
                    "resident MiB": broker.memory_bytes() / MIB,
                    "open files": len(os.listdir(f"/proc/{broker.pid}/fd")),
                    "disk MiB": (stored_bytes(broker) - kept_bytes) / MIB,
                }
            )

    with ThreadPoolExecutor(1) as thread:
        sampling = thread.submit(sample)
        try:
            yield
        finally:
            ending.set()
        sampling.result()
    third, grown = len(samples) // 3, []
    for name in samples[0]:
        values = [each[name] for each in samples]
        medians = [statistics.median(values[at * third :][:third]) for at in range(3)]
        say("%s by thirds of the run: %.0f, %.0f, %.0f; at most %.0f", name, *medians, max(values))
        grown += [name] * (medians[2] > medians[1] * GROWTH_MAX)
    assert not grown, f"these kept growing: {grown}"
