"""The load that an endurance run adds, which only retention and compaction keep in check."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from support.calls import EARLIEST, MIB
from support.traffic import CONSUMING, IMPATIENT, PASSING, PRODUCING, Alarms

TICK_SECONDS = 0.1
EXPIRING = {"segment.bytes": 10 * MIB, "retention.bytes": 100 * MIB}
EXPIRING_VALUE_BYTES = 100_000
COMPACTED = {"cleanup.policy": "compact", "segment.bytes": MIB, "delete.retention.ms": 10_000}
KEYS, UPDATES_A_TICK = 500, 10


class Churn:
    """Runs inside a `with` block, and at its end checks that what should stay has stayed,
    and that most of the rest has gone."""

    def __init__(self, cluster, say):
        self.cluster, self.settings = cluster, {"bootstrap.servers": cluster.address, **IMPATIENT}
        size = len(cluster.brokers)
        self.expiring = cluster.create_topic(1, EXPIRING, replication_factor=size)
        self.compacted = cluster.create_topic(1, COMPACTED, replication_factor=size)
        self.latest, self.sent, self.read, self.repeated = {}, 0, 0, 0
        self._say, self._alarms = say, Alarms(cluster, self.expiring)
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
            self._check_retention()
            self._check_compaction()

    def raise_failures(self):
        for task in self._tasks:
            if task.done():
                task.result()

    def _check_retention(self):
        start = self.cluster.on_leader(
            self.expiring, 0, lambda client: client.list_offset(self.expiring, EARLIEST)
        ).offset
        kept = self.sent - start
        self._say("retention kept %d of %d records; %d read twice", kept, self.sent, self.repeated)
        assert self.cluster.end(self.expiring) == self.sent and not self._alarms.true_ones()
        kept_share = kept * EXPIRING_VALUE_BYTES / EXPIRING["retention.bytes"]
        assert 0.9 < kept_share < 2, f"{kept_share:.0%} of retention.bytes was kept"

    def _check_compaction(self):
        kept, written = self.cluster.scan(self.compacted), self.sent * UPDATES_A_TICK
        self._say("compaction kept %d of %d records", len(kept), written)
        stored = {each.key: each.value for each in kept}
        assert without_deleted(stored) == without_deleted(self.latest)
        assert len(kept) < written / 2, "compaction has not kept up"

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
        """Every record of the expiring topic is read, in order, before it expires. As in the
        history's check, librdkafka may repeat some."""
        alone = {"group.id": "churn", "enable.auto.commit": False, "auto.offset.reset": "error"}
        with Consumer(self.settings | CONSUMING | alone) as consumer:
            consumer.assign([TopicPartition(self.expiring, 0, OFFSET_BEGINNING)])
            progressed = time.monotonic()
            while not self._ended.is_set() and not (self._ending.is_set() and self._is_level()):
                assert time.monotonic() < progressed + 180, f"stuck at {self.read} of {self.sent}"
                if message := consumer.poll(1):
                    if error := message.error():
                        passes = error.code() in PASSING
                        assert passes or self._alarms.take(consumer, message, self.read), error
                        continue
                    offset, number = message.offset(), int(message.key())
                    assert offset == number <= self.read, (offset, number, self.read)
                    if offset < self.read:
                        self.repeated += 1
                    else:
                        self.read, progressed = self.read + 1, time.monotonic()

    def _is_level(self):
        return self.read >= self.sent


def without_deleted(values):
    return {key: value for key, value in values.items() if value is not None}
