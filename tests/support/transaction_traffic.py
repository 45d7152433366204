"""Traffic whose producers write in transactions, and end them in every way that there is."""

import contextlib
import itertools
import logging
import queue
import random
import statistics
import threading
import time
from collections import deque
from typing import NamedTuple

from confluent_kafka import KafkaException, TopicPartition

from . import transactors
from .history import Name, Outcome, Sighting, Transaction
from .traffic import TICK_SECONDS, Traffic, value_of
from .transactors import GaveUpError, TransactionError
from .wire import eventually

LIBRARIES = {"p0": transactors.librdkafka, "p1": transactors.java}
# How a transaction ends, by the name of the Writer's method, and how often.
ENDINGS = {"commit": 70, "abort": 14, "crash_in_commit": 8, "crash": 3, "linger": 4, "desert": 1}
RECORDS_MAX = 8
# The longest wait for the cluster, however many producers it takes.
PATIENCE_SECONDS = 90
TIMEOUT_MS, DESERTED_TIMEOUT_MS = 2 * PATIENCE_SECONDS * 1000, 3000
OFFSET_READ_SHARE = 0.3


class Commit(NamedTuple):
    """One that is about to be asked for."""

    transactional_id: str
    group: str
    partitions: list[int]
    usual_seconds: float


class TransactionTraffic(Traffic):
    def __init__(self, cluster, topic, isolation="read_committed"):
        super().__init__(cluster, topic)
        self.history.transactions, self._isolation = [], isolation
        self._holds = queue.SimpleQueue()

    @contextlib.contextmanager
    def holding_a_commit(self):
        """Stops whichever producer is next to commit, until the end of the block."""
        arrivals, release = queue.SimpleQueue(), threading.Event()
        self._holds.put((arrivals, release))
        try:
            yield arrivals.get(timeout=PATIENCE_SECONDS)
        finally:
            release.set()

    def before_commit(self, commit):
        with contextlib.suppress(queue.Empty):
            arrivals, release = self._holds.get_nowait()
            arrivals.put(commit)
            release.wait()

    def _consumer(self, settings=()):
        return super()._consumer({"isolation.level": self._isolation, **dict(settings)})

    def _produce(self, name):
        group = f"{self.topic}-{name}"
        with (
            LIBRARIES[name](self.cluster.address, self.topic) as open_producer,
            self._consumer({"group.id": group, "isolation.level": "read_committed"}) as observer,
        ):
            try:
                writer = Writer(self, name, group, open_producer, observer)
                while not self._ending.wait(TICK_SECONDS):
                    writer.transact(*random.choices(list(ENDINGS), ENDINGS.values()))
                writer.producer.drop()
            except TransactionError as error:
                self.history.errors.append(f"{name} failed: {error}")


class Writer:
    """One transactional id, and the producers that have it in turn. No call may be refused, except
    those of a producer that it has fenced or left to time out. One that gives up is replaced."""

    def __init__(self, traffic, name, group, open_producer, observer):
        self.traffic, self.history, self.name, self.group = traffic, traffic.history, name, group
        self.transactional_id = f"writer-{group}"
        self._open_producer, self._observer = open_producer, observer
        self._record_numbers, self._number, self._sent = itertools.count(), 0, []
        self._commit_seconds, self._may_commit = deque([0.005], maxlen=9), False
        self.producer = self._open()

    def transact(self, ending):
        self._number, self._sent, self._may_commit = self._number + 1, [], False
        try:
            outcome = getattr(self, ending)()
        except GaveUpError as error:
            self._count(error)
            self._replace()
            outcome = Outcome.UNKNOWN if self._may_commit else Outcome.ABORTED
        # Reading it every time would never let a transaction follow hard on the one before.
        is_read = outcome is not Outcome.COMMITTED or random.random() < OFFSET_READ_SHARE
        offset = self._stable_offset() if is_read else None
        names = tuple(name for _, name in self._sent)
        self.history.transactions.append(
            Transaction(self.name, self._number, names, outcome, offset)
        )

    def commit(self):
        self._write()
        offsets = self.producer.flush()
        partitions = [partition for partition, _ in self._sent]
        commit = Commit(self.transactional_id, self.group, partitions, self._usual_seconds())
        self.traffic.before_commit(commit)
        started, self._may_commit = time.monotonic(), True
        self.producer.commit()
        self._commit_seconds.append(time.monotonic() - started)
        self.history.acknowledged += [
            Sighting(partition, offset, name)
            for (partition, name), offset in zip(self._sent, offsets, strict=True)
        ]
        return Outcome.COMMITTED

    def abort(self):
        self._write()
        # If librdkafka aborts with batches due for a retry, it skips their sequence numbers, or
        # waits for them without sending them. So only Java aborts with records on their way.
        if LIBRARIES[self.name] is transactors.librdkafka or random.random() < 0.7:
            self.producer.flush()
        self.producer.abort()
        return Outcome.ABORTED

    def crash_in_commit(self):
        self._write()
        self.producer.flush()
        self.producer.start_commit(random.uniform(0, self._usual_seconds()))
        self._replace()
        return Outcome.UNKNOWN

    def crash(self):
        """Its records may still be on their way when its successor starts."""
        self._write()
        self._replace()
        return Outcome.ABORTED

    def linger(self):
        """The producer has a successor, and tries to finish all the same."""
        self._write()
        self.producer.flush()
        successor = self._open()
        with contextlib.suppress(TransactionError):
            if random.random() < 0.5:
                self._send()
            self.producer.commit()
            self.history.errors.append(f"{self.name} committed {self._number} though fenced")
        self.producer.drop()
        self.producer = successor
        return Outcome.ABORTED

    def desert(self):
        """Nobody comes back for it, so its offset is stable only once it has timed out."""
        self._replace(DESERTED_TIMEOUT_MS)
        with contextlib.suppress(TransactionError):
            self._write()
            self.producer.flush()
        self.producer.drop()
        self._stable_offset()
        self.producer = self._open()
        return Outcome.ABORTED

    def _open(self, timeout_ms=TIMEOUT_MS):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            producer = self._open_producer(self.transactional_id, timeout_ms)
            try:
                producer.init()
            except GaveUpError as error:
                self._count(error)
                producer.drop()
            else:
                return producer
        raise TransactionError(f"no producer could start in {PATIENCE_SECONDS} s")

    def _count(self, error):
        logging.getLogger("faults").info("  %s gave up, and is replaced: %s", self.name, error)
        self.history.gave_up.append(f"{self.name}: {error}")

    def _replace(self, timeout_ms=TIMEOUT_MS):
        self.producer.drop()
        self.producer = self._open(timeout_ms)

    def _write(self):
        self.producer.begin()
        for _ in range(random.randint(2, RECORDS_MAX)):
            self._send()
        self.producer.send_offset(self.group, self._number)

    def _send(self):
        name = Name(self.name, next(self._record_numbers))
        key, partition = (
            f"{name.producer} {name.number}".encode(),
            random.choice(self.traffic.partitions),
        )
        self.history.sent.add(name)
        self._sent.append((partition, name))
        self.producer.send(partition, key, value_of(key))

    def _usual_seconds(self):
        return statistics.median(self._commit_seconds)

    def _stable_offset(self):
        def attempt():
            with contextlib.suppress(KafkaException):
                found = self._observer.committed([TopicPartition(self.traffic.topic, 0)], 5)
                return not found[0].error and found

        return max(eventually(attempt, PATIENCE_SECONDS)[0].offset, -1)
