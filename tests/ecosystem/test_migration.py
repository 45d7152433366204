"""Moves a running application from Apache Kafka to Leat, by the steps of docs/migration.md.

The application takes orders, and keeps each customer's total in a compacted topic, exactly once.
"""

import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from conftest import PromptKafka
from support.calls import Client
from support.mirror import Mirror, assert_copied, stored
from support.shell import Shell
from support.transactions import ABORT_KEY
from support.wire import eventually

from .programs import PATIENCE_SECONDS

PARTITIONS, CUSTOMERS = 3, 12
ORDERS, TOTALS, GROUP = "orders", "totals", "accounts"
HOUR_MS = 3_600_000


def read_totals(address):
    """Each customer's committed totals, in order."""
    settings = {"bootstrap.servers": address, "group.id": "unused", "enable.auto.commit": False}
    consumer, totals, ended = Consumer(settings | {"enable.partition.eof": True}), {}, set()
    consumer.assign([TopicPartition(TOTALS, p, OFFSET_BEGINNING) for p in range(PARTITIONS)])
    while len(ended) < PARTITIONS:
        message = consumer.poll(PATIENCE_SECONDS)
        if error := message.error():
            assert error.code() == KafkaError._PARTITION_EOF, error
            ended.add(message.partition())
        else:
            totals.setdefault(message.key(), []).append(int(message.value()))
    consumer.close()
    return totals


class Application:
    def __init__(self):
        self.ordered, self.booked = Counter(), 0
        self._threads, self._running = ThreadPoolExecutor(2), {}

    def start(self, part, cluster):
        ending = threading.Event()
        self._running[part] = ending, self._threads.submit(part, cluster.address, ending)

    def stop(self, *parts):
        for ending, task in [self._running.pop(part) for part in parts or [*self._running]]:
            ending.set()
            task.result(PATIENCE_SECONDS)

    def await_that(self, condition):
        def attempt():
            for _, task in self._running.values():
                assert not task.done(), task.result()
            return condition()

        eventually(attempt, PATIENCE_SECONDS)

    def await_bookings(self, count=200):
        wanted = self.booked + count
        self.await_that(lambda: self.booked >= wanted)

    def shop(self, address, ending):
        def note(error, message):
            assert error is None, error
            self.ordered[message.key()] += 1

        settings = {"enable.idempotence": True, "compression.type": "zstd"}
        producer = Producer({"bootstrap.servers": address, **settings})
        while not ending.wait(0.005):
            customer = b"customer %d" % random.randrange(CUSTOMERS)
            producer.produce(
                ORDERS, b"bread " * 30, customer, headers={"via": "web"}, callback=note
            )
            producer.poll(0)
        assert producer.flush(PATIENCE_SECONDS) == 0

    def accounts(self, address, ending):
        shared = {"bootstrap.servers": address}
        producer = Producer(shared | {"transactional.id": GROUP, "compression.type": "lz4"})
        producer.init_transactions()
        totals = Counter({key: values[-1] for key, values in read_totals(address).items()})
        reading = {"group.id": GROUP, "auto.offset.reset": "earliest", "enable.auto.commit": False}
        consumer, rounds = Consumer(shared | reading), itertools.count()
        consumer.subscribe([ORDERS])
        while not ending.is_set():
            if not (orders := consumer.consume(10, 0.1)):
                continue
            if next(rounds) % 4 == 0:
                producer.begin_transaction()
                producer.produce(TOTALS, b"-1", orders[0].key())
                producer.flush()
                producer.abort_transaction()
            producer.begin_transaction()
            for order in orders:
                assert not order.error(), order.error()
                totals[order.key()] += 1
                producer.produce(TOTALS, b"%d" % totals[order.key()], order.key())
            offsets = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
            producer.commit_transaction()
            self.booked = totals.total()
        consumer.close()


def gap_count(side):
    """The offsets of the totals that have lost their records."""
    logs = [stored(side, TOTALS, partition) for partition in range(PARTITIONS)]
    return sum(end - sum(each.count for each in batches) for (_, end), batches in logs)


def pause_compaction(kafka):
    """Each side compacts by itself, so only logs that are left alone can be compared whole."""
    Shell(kafka.address)("topic", "alter", TOTALS, f"--set=min.compaction.lag.ms={HOUR_MS}")

    def has_settled():
        before = gap_count(kafka)
        time.sleep(3)
        return gap_count(kafka) == before

    eventually(has_settled, PATIENCE_SECONDS)


def test_a_live_application_moves_from_kafka_and_loses_nothing(scratch, cluster):
    application = Application()
    with PromptKafka(scratch / "kafka") as kafka, Client(kafka) as admin:
        compacted = {"cleanup.policy": "compact", "segment.ms": 500, "min.cleanable.dirty.ratio": 0}
        for topic, settings in [(ORDERS, {"retention.ms": -1}), (TOTALS, compacted)]:
            admin.try_create_topic(topic, PARTITIONS, settings)
            admin.await_partitions(topic, PARTITIONS)
        try:
            move(application, kafka, cluster, Mirror(scratch, kafka, cluster, "orders|totals"))
        finally:
            application.stop()

    totals = read_totals(cluster.address)
    assert {key: values[-1] for key, values in totals.items()} == application.ordered
    assert all(values == sorted(set(values)) and values[0] > 0 for values in totals.values())
    cluster.shell("topic", "alter", TOTALS, "--set=min.compaction.lag.ms=0")
    latest = {key: values[-1:] for key, values in totals.items()}
    eventually(lambda: read_totals(cluster.address) == latest, PATIENCE_SECONDS)


def move(application, kafka, leat, mirror):
    application.start(application.shop, kafka)
    application.start(application.accounts, kafka)
    application.await_that(lambda: application.booked > 300 and gap_count(kafka) > 100)
    pause_compaction(kafka)

    # 1. Start the mirror. Neither its death nor a broker's matters.
    with mirror:
        application.await_bookings()
        mirror.kill()
        mirror.start()
        leat.kill(1)
        application.await_bookings()
        leat.start(1).await_rest()

        # 2. Wait until it is close behind.
        application.await_that(lambda: all(it["lag"] < 100 for it in mirror.status().values()))
        assert mirror.status().keys() == {ORDERS, TOTALS}

        # 3. Stop the application. Some orders are left for it to find in Leat.
        application.stop(application.accounts)
        application.await_that(lambda: application.ordered.total() > application.booked + 50)
        application.stop(application.shop)

        # 4. Promote.
        assert mirror.promote() == f"promoted {ORDERS}\npromoted {TOTALS}\n"
        assert mirror.process.wait(PATIENCE_SECONDS) == 0

    # 5. Compare.
    for topic in (ORDERS, TOTALS):
        assert_copied(kafka, leat, topic, PARTITIONS)
        sides = [Shell(side.address).records(topic) for side in (kafka, leat)]
        theirs, ours = (sorted(it, key=lambda r: (r["partition"], r["offset"])) for it in sides)
        assert ours == theirs
    assert gap_count(leat) > 100
    assert any(each.records[0].key == ABORT_KEY for each in stored(leat, TOTALS)[1])
    assert sum(leat.committed(GROUP)) == application.booked

    # 6. Start the application on Leat.
    kafka.kill()
    application.start(application.shop, leat)
    application.start(application.accounts, leat)
    application.await_bookings()
    application.stop(application.shop)
    application.await_that(lambda: application.booked >= application.ordered.total())
