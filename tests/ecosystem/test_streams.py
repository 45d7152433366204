"""Kafka Streams with exactly_once_v2: a repartition, a windowed store, and things being killed."""

import contextlib
import itertools
import random
import subprocess
import threading
from collections import Counter, defaultdict

from confluent_kafka import Producer

from brokers import kafka_tool
from support.batches import now_ms
from support.calls import EARLIEST
from support.drivers import java_program
from support.traffic import IMPATIENT

from .programs import PATIENCE_SECONDS, CommittedReader

APPLICATION = "window-counts"
REPARTITION = f"{APPLICATION}-words-repartition"
PARTITIONS = 4
WINDOW_MS = 5000
WORDS = ("weir", "sluice", "race", "wheel", "pond", "gate", "flume", "tail")
SETTINGS = {
    "application.id": APPLICATION,
    "processing.guarantee": "exactly_once_v2",
    "replication.factor": 3,
    # Without a cache every count is written out, so one that is missed or repeated shows.
    "statestore.cache.max.bytes": 0,
    "repartition.purge.interval.ms": 1000,
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
}


@contextlib.contextmanager
def feeding(cluster, topic):
    """Sends 50 words a second, some of them late. Gives the count of each word and window."""
    producer = Producer(
        {"bootstrap.servers": cluster.address, "enable.idempotence": True, **IMPATIENT}
    )
    sent, outcomes, ending = Counter(), [], threading.Event()

    def feed():
        for number in itertools.count():
            if ending.wait(0.02):
                return
            word, timestamp = random.choice(WORDS), now_ms() - random.randrange(2 * WINDOW_MS)
            producer.produce(
                topic,
                word,
                str(number),
                timestamp=timestamp,
                on_delivery=lambda error, _: outcomes.append(error),
            )
            sent[f"{word} {timestamp - timestamp % WINDOW_MS}"] += 1

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        yield sent
    finally:
        ending.set()
        feeder.join()
    producer.flush(PATIENCE_SECONDS)
    assert outcomes == [None] * sent.total()


def test_counts_are_exact_while_brokers_and_instances_are_killed(cluster, programs, scratch):
    words, counts = cluster.create_topic(PARTITIONS), cluster.create_topic(PARTITIONS)

    def instance(name):
        settings = SETTINGS | {"bootstrap.servers": cluster.address, "state.dir": scratch / name}
        assignments = [f"{setting}={value}" for setting, value in settings.items()]
        return programs.start(java_program("WindowCounts", words, counts, WINDOW_MS, *assignments))

    def await_catching_up(*instances):
        programs.await_that(lambda: all(each.lines()[-1:] == ["RUNNING"] for each in instances))
        # Copied in one step, since the feeder is adding to it.
        wanted = sum(list(sent.values())) + 100
        programs.await_that(lambda: len(output.records()) >= wanted)

    with CommittedReader(cluster, counts) as output:
        with feeding(cluster, words) as sent:
            first, second = instance("first"), instance("second")
            await_catching_up(first, second)

            cluster.kill(1)
            await_catching_up(first, second)
            first.kill()
            await_catching_up(second)

            cluster.start(1).await_rest()
            first.start()
            second.kill()
            cluster.kill(2)
            await_catching_up(first)
            cluster.start(2).await_rest()

        programs.await_that(lambda: len(output.records()) >= sent.total())
        programs.await_that(lambda: log_start(cluster, REPARTITION) > 0)
        first.stop()
        seen = defaultdict(list)
        for _, window, count in output.records():
            seen[window].append(int(count))
    assert seen == {window: list(range(1, count + 1)) for window, count in sent.items()}

    reset = ["--bootstrap-server", cluster.address, "--application-id", APPLICATION, "--force"]
    command = kafka_tool("streams-application-reset", *reset, "--input-topics", words)
    subprocess.run(command, check=True, timeout=PATIENCE_SECONDS)
    programs.await_that(lambda: {t.name for t in cluster.metadata().topics} == {words, counts})


def log_start(cluster, topic):
    """Summed over the partitions. Streams deletes what it has read from a repartition topic."""
    return sum(
        cluster.on_leader(
            topic, p, lambda client, p=p: client.list_offset(topic, EARLIEST, p)
        ).offset
        for p in range(PARTITIONS)
    )
