"""The transactional producers of two real libraries, behind one interface.

Kafka's Java client bumps its epoch with every transaction (KIP-890), and librdkafka speaks the
older protocol. Each library is a context manager that gives a function to open a producer.
"""

import contextlib
import functools
import itertools
import queue
import subprocess
import threading

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from .drivers import java_program
from .traffic import IMPATIENT

# How long a producer may wait in one call. No fault lasts as long.
CALL_SECONDS = 30
TIME_OUTS = {KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE, KafkaError._MSG_TIMED_OUT}
JAVA_SETTINGS = {
    "request.timeout.ms": 3000,
    "socket.connection.setup.timeout.ms": 2000,
    "socket.connection.setup.timeout.max.ms": 2000,
    "retry.backoff.max.ms": 300,
    "max.block.ms": CALL_SECONDS * 1000,
    "delivery.timeout.ms": CALL_SECONDS * 1000,
}


class TransactionError(Exception):
    pass


class GaveUpError(TransactionError):
    """A call ran out of time without being refused. An application would open a new producer."""


class Librdkafka:
    def __init__(self, address, topic, transactional_id, timeout_ms):
        own = {"transactional.id": transactional_id, "transaction.timeout.ms": timeout_ms}
        settings = {"bootstrap.servers": address, "request.timeout.ms": 2000, "debug": "eos"}
        # Going back to the bootstrap addresses would discard every broker: see send_offset.
        settings["metadata.recovery.strategy"] = "none"
        self._producer, self._topic = Producer(settings | IMPATIENT | own), topic

    def init(self):
        self._call("init_transactions", CALL_SECONDS)

    def begin(self):
        self._deliveries = {}
        self._call("begin_transaction")

    def send(self, partition, key, value):
        deliveries = self._deliveries
        deliveries[key] = None

        def delivered(_, message):
            deliveries[key] = message

        self._call("produce", self._topic, value, key, partition, delivered)

    def send_offset(self, group, offset):
        """librdkafka waits for ever, whatever its time-out, for a coordinator that it has
        discarded. It does so after a long outage, with Kafka too."""
        arguments = [TopicPartition(self._topic, 0, offset)], _metadata_of(group), CALL_SECONDS
        errors = queue.SimpleQueue()

        def send():
            try:
                errors.put(self._call("send_offsets_to_transaction", *arguments))
            except TransactionError as error:
                errors.put(error)

        threading.Thread(target=send, daemon=True).start()
        try:
            if error := errors.get(timeout=CALL_SECONDS):
                raise error
        except queue.Empty:
            raise GaveUpError("send_offsets_to_transaction: hung") from None

    def flush(self):
        """The offsets of this transaction's records."""
        self._call("flush", CALL_SECONDS)
        for message in self._deliveries.values():
            if message is None:
                raise GaveUpError("flush: timed out")
            if error := message.error():
                raise _failure("flush", error)
        return [message.offset() for message in self._deliveries.values()]

    def commit(self):
        self._call("commit_transaction", CALL_SECONDS)

    def start_commit(self, seconds):
        """Waits that long for the outcome, and no longer."""
        with contextlib.suppress(TransactionError):
            self._call("commit_transaction", seconds)

    def abort(self):
        self._call("abort_transaction", CALL_SECONDS)

    def drop(self):
        """Goes away as if it had crashed."""
        del self._producer

    def _call(self, method, *arguments):
        try:
            return getattr(self._producer, method)(*arguments)
        except KafkaException as error:
            raise _failure(method, error.args[0]) from None


def _failure(call, error):
    """librdkafka calls an error retriable if it was still retrying when the time ran out."""
    is_late = not error.fatal() and (error.retriable() or error.code() in TIME_OUTS)
    return (GaveUpError if is_late else TransactionError)(f"{call}: {error}")


@functools.cache
def _metadata_of(group):
    with Consumer({"group.id": group, "log_level": 0}) as consumer:
        return consumer.consumer_group_metadata()


class Java:
    _names = itertools.count()

    def __init__(self, process, address, transactional_id, timeout_ms):
        self._process, self._name = process, next(self._names)
        own = {"transactional.id": transactional_id, "transaction.timeout.ms": timeout_ms}
        self._settings = {"bootstrap.servers": address} | JAVA_SETTINGS | own

    def init(self):
        self._call("open", *(f"{name}={value}" for name, value in self._settings.items()))

    def begin(self):
        self._call("begin")

    def send(self, partition, key, value):
        self._call("send", partition, key.hex(), value.hex())

    def send_offset(self, group, offset):
        self._call("send-offset", group, offset)

    def flush(self):
        return [int(offset) for offset in self._call("flush")]

    def commit(self):
        self._call("commit")

    def start_commit(self, seconds):
        self._call("start-commit", int(seconds * 1e6))

    def abort(self):
        self._call("abort")

    def drop(self):
        self._call("drop")

    def _call(self, verb, *arguments):
        print(self._name, verb, *arguments, file=self._process.stdin, flush=True)
        verdict, *words = self._process.stdout.readline().split()
        if verdict != "ok":
            cause = " ".join(words)
            is_late = "kafka.common.errors.TimeoutException" in cause
            raise (GaveUpError if is_late else TransactionError)(f"{verb}: {cause}")
        return words


@contextlib.contextmanager
def librdkafka(address, topic):
    yield functools.partial(Librdkafka, address, topic)


@contextlib.contextmanager
def java(address, topic):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(java_program("Transactor", topic), text=True, **pipes) as process:
        try:
            yield functools.partial(Java, process, address)
        finally:
            process.kill()
