"""The rows about many connections and many topics."""

import itertools
from collections.abc import Iterator

import conversations
from contenders import TunedKafka
from exchange import converse
from results import KAFKA, LEAT, Figures, Result, Runs
from rig import Rig
from rows.row import Row, Verdict, at_most, beside_kafka, by_record, no_slower
from usage import Usage

PRODUCERS = 5000
TOPIC_COUNT, TOPICS_A_REQUEST = 1000, 100
ALL_WRITTEN, CPU_PER_TOPIC = "all have taken a record after, s", "broker CPU, ms a topic"


def measure_connections(rig: Rig) -> Runs:
    def run(who: str) -> dict[str, Figures]:
        seconds = rig.plan.seconds / 2
        return {"": by_record(rig.bench(who, "small", "--producers", PRODUCERS, seconds=seconds))}

    return beside_kafka(rig, run)


CONNECTIONS = Row(
    "small, with 5,000 producers, each on a connection of its own.",
    measure_connections,
    no_slower,
)


def topic_names(prefix: str, count: int) -> list[list[str]]:
    """In lots of one request each."""
    names = [f"{prefix}-{number}" for number in range(count)]
    return [names[at : at + TOPICS_A_REQUEST] for at in range(0, count, TOPICS_A_REQUEST)]


def measure_topics(rig: Rig) -> Runs:
    prefixes = (f"many{number}" for number in itertools.count())

    def run(who: str) -> dict[str, Figures]:
        broker, prefix = rig.broker(who), next(prefixes)
        lots = topic_names(prefix, TOPIC_COUNT)
        with Usage(broker.pid) as usage:
            converse(broker.address, map(conversations.create_and_write, lots))
        converse(broker.address, map(conversations.delete, lots))
        if isinstance(broker, TunedKafka):
            broker.await_removal(prefix)
        cpu_ms = usage.cpu_seconds / TOPIC_COUNT * 1000
        return {"": {ALL_WRITTEN: usage.seconds, CPU_PER_TOPIC: cpu_ms}}

    return beside_kafka(rig, run)


def judge_topics(result: Result) -> Iterator[Verdict]:
    yield at_most("time against Kafka", result.ratio(ALL_WRITTEN, LEAT, KAFKA), 1)


TOPICS = Row(
    "Ten connections each create 100 topics of one partition with one request, and then write a "
    "record to each.",
    measure_topics,
    judge_topics,
)
