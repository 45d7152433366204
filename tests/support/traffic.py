"""librdkafka's producers and consumers at a modest, fixed rate, writing down all that they see."""

import hashlib
import itertools
import logging
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)

from .calls import unique_name
from .history import History, Name, Sighting, anomalies, summary
from .wire import eventually

PRODUCERS = 2
TICK_SECONDS = 0.05
RECORDS_A_TICK = 2
# Mostly small values, which go through the journal, and a few that go straight to a segment.
VALUE_BYTES = [10] * 150 + [1000] * 45 + [20_000] * 4 + [200_000]
REREAD_SECONDS = 2
# librdkafka's defaults would sit out most faults, waiting on a broker that is cut off.
IMPATIENT = {
    "socket.timeout.ms": 3000,
    "socket.connection.setup.timeout.ms": 2000,
    "reconnect.backoff.max.ms": 500,
    "retry.backoff.max.ms": 300,
    "topic.metadata.refresh.interval.ms": 1000,
    "metadata.max.age.ms": 900_000,
    "logger": logging.getLogger("librdkafka"),
}
PRODUCING = {
    "debug": "eos",
    "enable.idempotence": True,
    "message.timeout.ms": 0,
    "request.timeout.ms": 2000,
}
CONSUMING = {"check.crcs": True, "fetch.error.backoff.ms": 100, "fetch.queue.backoff.ms": 10}
# A consumer is told of these, and carries on by itself.
PASSING = {
    KafkaError._TRANSPORT,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._ALL_BROKERS_DOWN,
}


def value_of(key):
    """A record's value follows from its key, so that any reader can tell a garbled one."""
    stream = hashlib.shake_128(key)
    return stream.digest(VALUE_BYTES[int.from_bytes(stream.digest(2)) % len(VALUE_BYTES)])


def sighting_of(message):
    producer, number = message.key().decode().split()
    if message.value() != value_of(message.key()):
        producer += ", garbled"
    return Sighting(message.partition(), message.offset(), Name(producer, int(number)))


class Alarms:
    """librdkafka's reports that a log was truncated, each of which is put to the broker later.

    If a fetch lands while it asks where an epoch ended, it compares the answer with its position
    in the next epoch, and sees a truncation that never was.
    """

    def __init__(self, cluster, topic):
        self.cluster, self.topic, self.positions = cluster, topic, []

    def take(self, consumer, message, next_offset=None):
        """Whether `message` is such a report. If so the consumer, which has stopped, goes on."""
        report = r"truncation detected at offset (\d+) \(leader epoch (\d+)\)"
        if not (found := re.search(report, message.error().str())):
            return False
        partition, (offset, epoch) = message.partition(), map(int, found.groups())
        self.positions.append((partition, offset, epoch))
        place = TopicPartition(self.topic, partition, next_offset or offset)
        consumer.incremental_unassign([place])
        consumer.incremental_assign([place])
        return True

    def true_ones(self):
        return [each for each in list(self.positions) if self._epoch_end(*each[::2]) < each[1]]

    def _epoch_end(self, partition, epoch):
        wanted = {"partition": partition, "leader_epoch": epoch, "current_leader_epoch": -1}
        topics = [{"topic": self.topic, "partitions": [wanted]}]

        def ask(client):
            return client.call("OffsetForLeaderEpoch", 4, topics=topics).topics[0].partitions[0]

        return self.cluster.on_leader(self.topic, partition, ask).end_offset


class Traffic:
    """Runs inside a `with` block: idempotent producers, a consumer at the end of every partition,
    a member of a group, and a consumer that keeps going back to read again."""

    def __init__(self, cluster, topic):
        self.cluster, self.topic = cluster, topic
        self.partitions = range(len(cluster.partitions(topic)))
        self.history, self.alarms = History(), Alarms(cluster, topic)
        self.settings = {"bootstrap.servers": cluster.address, **IMPATIENT}
        # By reader and partition: the offset after the latest that it saw.
        self._reached = {}
        self._ending = threading.Event()
        self._last_log = []

    def __enter__(self):
        self._threads = ThreadPoolExecutor(PRODUCERS + 3)
        self._tasks = [self._threads.submit(self._produce, f"p{n}") for n in range(PRODUCERS)]
        self._tasks += map(self._threads.submit, (self._tail, self._share, self._reread))
        return self

    def __exit__(self, error, *_):
        self._ending.set()
        self._threads.shutdown()
        if not error:
            self._raise_failures()

    def await_progress(self, seconds=90):
        """Waits until a record sent after this call is acknowledged, for each producer and
        partition, and both of the consumers that follow the end have read that far."""
        sent, checked = set(self.history.sent), len(self.history.acknowledged)
        waiting = {(f"p{n}", p) for n in range(PRODUCERS) for p in self.partitions}
        ends = {}

        def behind():
            self._raise_failures()
            for partition, offset, name in self.history.acknowledged[checked:]:
                if (
                    offset is not None
                    and name not in sent
                    and (name.producer, partition) in waiting
                ):
                    waiting.remove((name.producer, partition))
                    ends[partition] = offset
            readers = itertools.product(("tail", "group"), ends)
            return waiting or {r for r in readers if self._reached.get(r, 0) <= ends[r[1]]}

        try:
            eventually(lambda: self.history.errors or not behind(), seconds)
        except AssertionError as error:
            raise AssertionError(f"stuck: {behind()}") from error
        assert not self.history.errors, self.history.errors[:3]

    def audit(self):
        """Reads the whole topic, and returns the anomalies. The cluster must be at peace."""
        history = self.history.copy()
        history.readings.append(self._last_log)
        self._last_log = self._read_log(history.errors)
        truncated = self.alarms.true_ones()
        return anomalies(history, self._last_log) | ({"truncated": truncated} if truncated else {})

    def verify(self):
        self.await_progress()
        found = self.audit()
        assert not found, summary(found)

    def _raise_failures(self):
        for task in self._tasks:
            if task.done():
                task.result()

    def _produce(self, name):
        def delivered(error, message):
            if error:
                self.history.errors.append(f"{name} could not send {message.key()}: {error}")
            else:
                self.history.acknowledged.append(sighting_of(message))

        producer, numbers = Producer(self.settings | PRODUCING), itertools.count()
        try:
            while not self._ending.wait(TICK_SECONDS):
                for number in itertools.islice(numbers, RECORDS_A_TICK):
                    self.history.sent.add(Name(name, number))
                    key, partition = f"{name} {number}".encode(), number % len(self.partitions)
                    producer.produce(self.topic, value_of(key), key, partition, delivered)
                producer.poll(0)
        except KafkaException as error:
            self.history.errors.append(f"{name} gave up: {error}")

    def _consumer(self, settings=()):
        alone = {"enable.auto.commit": False, "auto.offset.reset": "error"}
        own = {"group.id": unique_name(), **alone, **dict(settings)}
        return Consumer(self.settings | CONSUMING | own)

    def _from_start(self):
        return [TopicPartition(self.topic, p, OFFSET_BEGINNING) for p in self.partitions]

    def _new_reading(self):
        self.history.readings.append(reading := [])
        return reading

    def _follow(self, consumer, reader, readings, seconds=float("inf")):
        """Adds to the last of `readings`, which a rebalance may extend in any poll."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._ending.wait(TICK_SECONDS):
            while (message := consumer.poll(0)) is not None:
                if not (error := message.error()):
                    readings[-1].append(sighting_of(message))
                    self._reached[reader, message.partition()] = message.offset() + 1
                elif error.code() not in PASSING:
                    seen = (s for s in reversed(readings[-1]) if s.partition == message.partition())
                    next_offset = next((sighting.offset + 1 for sighting in seen), None)
                    if not self.alarms.take(consumer, message, next_offset):
                        self.history.errors.append(f"{reader}: {error}")

    def _tail(self):
        with self._consumer() as consumer:
            consumer.assign(self._from_start())
            self._follow(consumer, "tail", [self._new_reading()])

    def _share(self):
        timing = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
        commits = {"enable.auto.commit": True, "auto.commit.interval.ms": 500}
        readings = []
        with self._consumer({**timing, **commits, "auto.offset.reset": "earliest"}) as consumer:
            consumer.subscribe(
                [self.topic], on_assign=lambda *_: readings.append(self._new_reading())
            )
            self._follow(consumer, "group", readings)

    def _reread(self):
        with self._consumer() as consumer:
            while not self._ending.wait(TICK_SECONDS):
                if recent := [each for each in self.history.acknowledged[-500:] if each.offset]:
                    partition, offset, _ = random.choice(recent)
                    consumer.assign([TopicPartition(self.topic, partition, offset)])
                    self._follow(consumer, "rereader", [self._new_reading()], REREAD_SECONDS)

    def _read_log(self, errors):
        ends = {partition: self.cluster.end(self.topic, partition) for partition in self.partitions}
        log, unread = [], {partition: end for partition, end in ends.items() if end}

        def reach(partition, offset):
            if offset >= unread.get(partition, 0):
                unread.pop(partition, None)

        def is_read():
            for message in consumer.consume(100_000, TICK_SECONDS):
                if not (error := message.error()):
                    log.append(sighting_of(message))
                    reach(message.partition(), message.offset() + 1)
                elif error.code() == KafkaError._PARTITION_EOF:
                    reach(message.partition(), message.offset())
                elif error.code() not in PASSING:
                    errors.append(f"audit: {error}")
            return not unread

        with self._consumer({"enable.partition.eof": True}) as consumer:
            consumer.assign(self._from_start())
            eventually(is_read, 240)
        return log
