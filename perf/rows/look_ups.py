"""The row about finding an offset by its time."""

import os
import random
import time
from collections.abc import Iterator

from confluent_kafka import Producer

import conversations
from exchange import Exchange
from results import KAFKA, LEAT, Figures, Runs
from rig import Rig
from rows.row import Row, beside_kafka, by_exchange, no_slower

CONNECTIONS, RECORD_BYTES = 16, 1024
# The default sizes of Java's client and of librdkafka.
BATCH_BYTES = {"16 KiB batches": 16_384, "1 MB batches": 1_000_000}
FLUSH_SECONDS, RECORDS_A_FLUSH = 120, 50_000


def fill(address: str, topic: str, times_ms: range, batch_bytes: int) -> None:
    """A record that is not written shifts the offsets, which the look-ups then report."""
    producer = Producer({"bootstrap.servers": address, "batch.size": batch_bytes})
    value = os.urandom(RECORD_BYTES)
    for first in range(0, len(times_ms), RECORDS_A_FLUSH):
        for time_ms in times_ms[first : first + RECORDS_A_FLUSH]:
            producer.produce(topic, value, partition=0, timestamp=time_ms)
        producer.flush(FLUSH_SECONDS)
    os.sync()


def at_random(times_ms: range) -> Iterator[tuple[int, int]]:
    while True:
        offset = random.randrange(len(times_ms))
        yield times_ms[offset], offset


def measure_case(rig: Rig, case: str) -> Runs:
    now_ms = int(time.time() * 1000)
    times_ms = range(now_ms - int(rig.plan.bulk_gb * 1e9 / 2) // RECORD_BYTES, now_ms)

    def run(who: str) -> dict[str, Figures]:
        broker = rig.broker(who)
        askers = (
            conversations.look_ups(topics[who], at_random(times_ms)) for _ in range(CONNECTIONS)
        )
        return {
            case: by_exchange(rig, broker, Exchange(broker.address, askers), rig.plan.seconds / 4)
        }

    with rig.ready_topic(LEAT, 1) as ours, rig.ready_topic(KAFKA, 1) as theirs:
        topics = {LEAT: ours, KAFKA: theirs}
        for who, topic in topics.items():
            fill(rig.broker(who).address, topic, times_ms, BATCH_BYTES[case])
        return beside_kafka(rig, run)


def measure(rig: Rig) -> Runs:
    return {name: runs for case in BATCH_BYTES for name, runs in measure_case(rig, case).items()}


BY_TIME = Row(
    "16 connections each keep one look-up of a random time in flight, in a partition of 1 KiB "
    "records that is half the size of a bulk run. That is more than Leat's memory, and Kafka has "
    "all of it in the page cache. Each answer is checked. A record here is a look-up.",
    measure,
    no_slower,
)
