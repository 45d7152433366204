"""Load that outlasts a broker's crashes, and remembers every promise that the broker made."""

import contextlib
import random
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from .batches import batch, records_in, split
from .calls import Client, produce_fields, produced
from .errors import Error
from .wire import eventually

IN_FLIGHT = 5
# Mostly small values, which go through the journal, and some that go straight to a segment.
VALUE_BYTES = [10] * 20 + [1000] * 8 + [20_000] * 2 + [200_000]


def expect_success(result):
    """A broker that is stopping says, as Kafka does, that it no longer leads: try again later."""
    if result.error_code == Error.NOT_LEADER_OR_FOLLOWER:
        raise ConnectionAbortedError
    assert result.error_code == Error.NONE, result


class Load:
    """Idempotent producers and a tailing consumer, which run inside a `with` block."""

    def __init__(self, broker, partitions=6, producers=3, configs=None):
        self.broker, self.partitions = broker, range(partitions)
        with Client(broker) as client:
            self.topic = client.create_topic(partitions, configs)
            self.producer_ids = [client.new_producer_id() for _ in range(producers)]
        self.acknowledged = []  # (partition, offset, value)
        self.consumed = []  # (partition, offset, value)
        self._ending = threading.Event()
        self._abandoned = threading.Event()
        self._threads = ThreadPoolExecutor(producers + 1)

    def __enter__(self):
        self._tasks = [self._threads.submit(self._produce, each) for each in self.producer_ids]
        self._tasks.append(self._threads.submit(self._consume))
        return self

    def __exit__(self, error, *_):
        self._ending.set()
        if error:
            self._abandoned.set()
        try:
            for task in self._tasks:
                task.result(timeout=120)
        finally:
            self._abandoned.set()
            self._threads.shutdown()

    def await_progress(self, records):
        target = len(self.acknowledged) + records
        eventually(lambda: len(self.acknowledged) >= target or any(t.done() for t in self._tasks))

    def verify(self):
        """The log is exactly what was acknowledged, and nothing was seen that is not in it."""
        with Client(self.broker) as client:
            stored = [
                (partition, record.offset, record.value)
                for partition in self.partitions
                for record in client.scan(self.topic, partition)
            ]
        assert self.acknowledged and self.consumed
        assert len(stored) == len(self.acknowledged)
        for found, promised in zip(stored, sorted(self.acknowledged), strict=True):
            assert found == promised
        assert not [entry[:2] for entry in set(self.consumed) - set(stored)]

    def _keep_connecting(self, work):
        while not self._abandoned.is_set():
            with contextlib.suppress(ConnectionError), Client(self.broker) as client:
                return work(client)
            time.sleep(0.01)

    def _produce(self, producer_id):
        rng, unanswered = random.Random(producer_id), deque()
        sequences, last_offsets = dict.fromkeys(self.partitions, 0), {}

        def compose():
            partition = rng.choice(self.partitions)
            values = [rng.randbytes(rng.choice(VALUE_BYTES)) for _ in range(rng.randint(1, 4))]
            sequence = sequences[partition]
            sequences[partition] += len(values)
            data = batch(*values, producer_id=producer_id, producer_epoch=0, sequence=sequence)
            return partition, values, produce_fields(self.topic, {partition: data})

        def work(client):
            for _, _, fields in unanswered:
                client.send("Produce", 12, **fields)
            while unanswered or not self._ending.is_set():
                while len(unanswered) < IN_FLIGHT and not self._ending.is_set():
                    unanswered.append(compose())
                    client.send("Produce", 12, **unanswered[-1][2])
                if unanswered:
                    settle(produced(client.receive()))

        def settle(results):
            [result] = results.values()
            expect_success(result)
            partition, values, _ = unanswered.popleft()
            assert result.base_offset > last_offsets.get(partition, -1), "out of order"
            last_offsets[partition] = result.base_offset
            placed = enumerate(values, result.base_offset)
            self.acknowledged.extend([(partition, offset, value) for offset, value in placed])

        self._keep_connecting(work)

    def _consume(self):
        offset = 0

        def work(client):
            nonlocal offset
            while not self._ending.is_set():
                result = client.fetch(self.topic, offset, min_bytes=1, max_wait_ms=100)
                expect_success(result)
                self.consumed += [(0, r.offset, r.value) for r in records_in(result.records)]
                offset = max([offset, *(each.next_offset for each in split(result.records))])

        self._keep_connecting(work)
