"""The rows about consumer groups."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from confluent_kafka import Consumer

import clients
import conversations
import lines
from exchange import Exchange, converse
from results import CPU_PER_RECORD, END_P99, KAFKA, LEAT, Figures, Result, Runs
from rig import Rig
from rows.row import (
    Row,
    Verdict,
    at_most,
    beside_kafka,
    by_count,
    by_exchange,
    by_latency,
    each,
    faster,
)

COMMITTERS = 64
MEMBERS, PARTITIONS = 100, 1000
SETTLE_SECONDS_MAX = 120
# The pause before one more joins. By the consumer protocol, Leat asks for quick heartbeats until
# a group has been stable for an interval of 5 s.
PAUSE_SECONDS = {"classic": 1, "consumer": 7}
ALL_JOIN, ONE_JOINS = "100 members join, s", "one more joins, s"
GROUPS, FOLLOWED_RATE = 50, 2000
CATCHING_UP, FOLLOWING = "catching up", "following"


def measure_commits(rig: Rig) -> Runs:
    def run(who: str) -> Figures:
        broker, groups = rig.broker(who), [f"group{number}" for number in range(COMMITTERS)]
        with rig.ready_topic(who, 1) as topic:
            converse(broker.address, [conversations.first_commit(name, topic) for name in groups])
            load = Exchange(broker.address, [conversations.commits(name, topic) for name in groups])
            return by_exchange(rig, broker, load, rig.plan.seconds / 2)

    rig.accustom_kafka(lambda: run(KAFKA)[CPU_PER_RECORD], share=1 / 2)
    return rig.alternate(each((LEAT, KAFKA), run))


def judge_commits(result: Result) -> Iterator[Verdict]:
    yield faster(result, LEAT, KAFKA, 2, "commits a second against Kafka")


COMMITS = Row(
    "64 groups each keep one offset commit in flight. A record here is a commit.",
    measure_commits,
    judge_commits,
)


def seconds_to_share(
    topic: str, newcomers: Sequence[Consumer], members: Sequence[Consumer]
) -> float:
    """From subscribing until the partitions are evenly shared."""
    started = time.monotonic()
    for consumer in newcomers:
        consumer.subscribe([topic])
    while time.monotonic() - started < SETTLE_SECONDS_MAX:
        time.sleep(0.02)
        for consumer in members:
            consumer.poll(0)
        shares = [[at.partition for at in consumer.assignment()] for consumer in members]
        owned = sorted(partition for share in shares for partition in share)
        if owned == list(range(PARTITIONS)) and min(map(len, shares)) == PARTITIONS // len(members):
            return time.monotonic() - started
    raise RuntimeError("the group did not settle")


def measure_settle(rig: Rig) -> Runs:
    def run(who: str, protocol: str) -> Figures:
        address, topic = rig.broker(who).address, topics[who]
        group = f"{topic}-{time.monotonic_ns()}"
        converse(address, [conversations.first_commit(group, topic)])
        options = {"bootstrap.servers": address, "group.id": group, "group.protocol": protocol}
        *first, last = everyone = [Consumer(options) for _ in range(MEMBERS + 1)]
        try:
            all_join = seconds_to_share(topic, first, first)
            time.sleep(PAUSE_SECONDS[protocol])
            return {ALL_JOIN: all_join, ONE_JOINS: seconds_to_share(topic, [last], everyone)}
        finally:
            for consumer in everyone:
                consumer.unsubscribe()
            with ThreadPoolExecutor(len(everyone)) as pool:
                list(pool.map(Consumer.close, everyone))

    with rig.ready_topic(LEAT, PARTITIONS) as ours, rig.ready_topic(KAFKA, PARTITIONS) as theirs:
        topics = {LEAT: ours, KAFKA: theirs}
        pairs = [(who, protocol) for protocol in PAUSE_SECONDS for who in topics]
        columns = {", ".join(pair): partial(run, *pair) for pair in pairs}
        return rig.alternate(columns, rig.plan.slow_repeats)


def judge_settle(result: Result) -> Iterator[Verdict]:
    for protocol, columns in result.cases().items():
        ratio = result.ratio(ALL_JOIN, *columns)
        yield at_most(f"time for all to join against Kafka, {protocol} protocol,", ratio, 1)


SETTLE = Row(
    "librdkafka consumers share 1,000 partitions, by each group protocol, with default timers.",
    measure_settle,
    judge_settle,
)


def measure_fan_out(rig: Rig) -> Runs:
    sent = lines.Lines(lines.noise(1024), rig.plan.bulk_gb * 1e9 / 3 / GROUPS)
    receiver, client = clients.Receiver(sent, GROUPS), clients.leat_cli("--protocol=kafka")

    def catch_up(who: str) -> dict[str, Figures]:
        broker = rig.broker(who)
        with rig.ready_topic(who, 8) as topic:
            clients.send(broker, client.produce(broker.address, topic), sent)
            member = [
                *client.consume(broker.address, topic, sent.count),
                "--group-protocol=consumer",
            ]
            members = [[*member, f"--group={topic}-{number}"] for number in range(GROUPS)]
            return {CATCHING_UP: by_count(GROUPS * sent.count, receiver.receive(broker, members))}

    def follow(who: str) -> dict[str, Figures]:
        flags = ("--subscriptions", GROUPS, "--rate", FOLLOWED_RATE, "--partitions", 8)
        return {FOLLOWING: by_latency(rig.bench(who, None, *flags, seconds=rig.plan.seconds / 2))}

    return beside_kafka(rig, catch_up) | beside_kafka(rig, follow)


def judge_fan_out(result: Result) -> Iterator[Verdict]:
    cases = result.cases()
    yield faster(result, *cases[CATCHING_UP], 1, f"{CATCHING_UP}, against Kafka")
    ratio = result.ratio(END_P99, *cases[FOLLOWING])
    yield at_most(f"{FOLLOWING}, end-to-end p99 against Kafka", ratio, 1)


FAN_OUT = Row(
    "50 readers of one topic of 8 partitions and 1 KiB records. Catching up, each is a `leat "
    "consume` that joins a group of its own by the consumer protocol, reads the topic and commits; "
    "a record counts once for each. Following, they are subscriptions of `leat bench`, which join "
    "no group, while 2,000 records a second arrive.",
    measure_fan_out,
    judge_fan_out,
    charted=END_P99,
)
