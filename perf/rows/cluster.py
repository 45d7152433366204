"""The rows about three brokers, which share the broker's core."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import KafkaError, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from clusters import Members
from results import END_P99, KAFKA, LEAT, PRODUCE_P99, RATE, Figures, Result, Runs
from rig import Rig
from rows.row import Row, Verdict, at_most, by_latency, by_record, each, faster
from rows.scale import NARROW_COLUMN, RECOVERY, WIDE_COLUMN, idle_figures, judge_width

THREE_COPIES = ("--replication-factor", 3)
PATIENCE_SECONDS = 180
VICTIM, LED_PARTITIONS = 3, 1000
ROLLING_SECONDS, ROLLING_PARTITIONS, ROLLING_RATE = 20, 48, 5000
FAILOVER, PAUSE = "all accept writes after, s", "longest wait of a record, ms"
# It retries within 50 ms, so that the brokers are timed rather than the client.
EAGER_CLIENT = {
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 50,
    "topic.metadata.refresh.interval.ms": 50,
    "metadata.max.age.ms": 900_000,
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 50,
}
QUIET = logging.Logger("librdkafka", logging.CRITICAL + 1)


def admin_of(cluster: Members) -> AdminClient:
    return AdminClient({"bootstrap.servers": cluster.address}, logger=QUIET)


def await_settled(cluster: Members, topic: str) -> None:
    """Waits until every partition has three replicas in sync, and its preferred one leads."""
    admin, deadline = admin_of(cluster), time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        found = admin.list_topics(timeout=PATIENCE_SECONDS).topics.get(topic)
        partitions = list(found.partitions.values()) if found else []
        if partitions and all(len(p.isrs) == 3 and p.leader == p.replicas[0] for p in partitions):
            return
        time.sleep(0.2)
    raise RuntimeError(f"{topic} did not settle:\n{cluster.log()[-2000:]}")


def create(cluster: Members, topic: NewTopic) -> None:
    admin = admin_of(cluster)
    admin.create_topics([topic], request_timeout=PATIENCE_SECONDS)[topic.topic].result()
    await_settled(cluster, topic.topic)


def measure_replicated(rig: Rig) -> Runs:
    def run(who: str, workload: str, *flags: object) -> Figures:
        # Kafka keeps one topic: it takes longer to make and delete one than a quick run lasts.
        topic = "replicated" if who == KAFKA else ""
        done = rig.bench(who, workload, *THREE_COPIES, *flags, on=clusters[who], topic=topic)
        return by_record(done) if workload == "keyed" else by_latency(done)

    with rig.leat_cluster() as leat, rig.kafka_cluster() as kafka:
        clusters = {LEAT: leat, KAFKA: kafka}
        create(kafka, NewTopic("replicated", 288, 3))
        rig.warm_kafka("keyed", on=kafka, topic="replicated")
        runs = rig.alternate(each(clusters, lambda who: run(who, "keyed")))
        rate = round(Result("", {}, runs).median(KAFKA, RATE) / 2)
        steady = rig.alternate(each(clusters, lambda who: run(who, "steady", "--rate", rate)))
    return runs | {f"{who}, steady": figures for who, figures in steady.items()}


def judge_replicated(result: Result) -> Iterator[Verdict]:
    yield faster(result, LEAT, KAFKA, 2)
    for what, figure in (("produce", PRODUCE_P99), ("end-to-end", END_P99)):
        ratio = result.ratio(figure, f"{LEAT}, steady", f"{KAFKA}, steady")
        yield at_most(f"{what} p99 against Kafka", ratio, 0.5)


REPLICATED = Row(
    "keyed on three brokers with three replicas, and then steady at half of Kafka's rate. All "
    "three share one core and one disk, and CPU is their sum. Three JVMs warm slowly on one core, "
    "and a short run may flatter Leat.",
    measure_replicated,
    judge_replicated,
    charted=END_P99,
)


def write_to_all(producer: Producer, topic: str, partitions: int) -> None:
    """Returns when every partition has acknowledged a record."""
    errors = []

    def delivered(error: KafkaError | None, _: Message) -> None:
        if error:
            errors.append(error)

    for partition in range(partitions):
        producer.produce(topic, b"probe", partition=partition, on_delivery=delivered)
    if producer.flush(PATIENCE_SECONDS) or errors:
        raise RuntimeError(f"some partitions took no write: {errors[:3]}")


def measure_wide(rig: Rig) -> Runs:
    def wide() -> Figures:
        with rig.topic(LEAT, cluster) as topic:
            figures = by_record(rig.bench(LEAT, "wide", *THREE_COPIES, on=cluster, topic=topic))
            cluster.kill()
            started = time.monotonic()
            rig.leat(cluster.start(), "topic", "describe", topic)
            figures[RECOVERY] = time.monotonic() - started
            await_settled(cluster, topic)
            return figures | idle_figures(rig, list(cluster.brokers.values()))

    def narrow() -> Figures:
        return by_record(rig.bench(LEAT, "keyed", *THREE_COPIES, on=cluster))

    with rig.leat_cluster() as cluster:
        return rig.alternate({NARROW_COLUMN: narrow, WIDE_COLUMN: wide}, rig.plan.slow_repeats)


WIDE = Row(
    "wide on three brokers with three replicas, so that each holds all 10,000 partitions, and "
    "with three times the warm-up. All three are killed, and recover on one core. The idle figures "
    "are the busiest broker's.",
    measure_wide,
    judge_width,
)


def measure_failover(rig: Rig) -> Runs:
    def run(who: str) -> Figures:
        with rig.leat_cluster() if who == LEAT else rig.kafka_cluster() as cluster:
            places = [[VICTIM, 1 + n % 2, 2 - n % 2] for n in range(LED_PARTITIONS)]
            create(cluster, NewTopic("led", LED_PARTITIONS, replica_assignment=places))
            producer = Producer(
                {"bootstrap.servers": cluster.address, "logger": QUIET, **EAGER_CLIENT}
            )
            for _ in range(3):
                write_to_all(producer, "led", LED_PARTITIONS)
            await_settled(cluster, "led")
            started = time.monotonic()
            cluster.kill(VICTIM)
            write_to_all(producer, "led", LED_PARTITIONS)
            return {FAILOVER: time.monotonic() - started}

    columns = each((LEAT, KAFKA), run)
    leat = rig.alternate({LEAT: columns[LEAT]})
    return leat | rig.alternate({KAFKA: columns[KAFKA]}, rig.plan.slow_repeats)


def judge_failover(result: Result) -> Iterator[Verdict]:
    yield at_most("all accept writes", result.median(LEAT, FAILOVER), 2, " s")
    yield at_most("time against Kafka", result.ratio(FAILOVER, LEAT, KAFKA), 0.5)


FAILOVER_ROW = Row(
    "From `kill -9` of a broker that leads 1,000 partitions until each has acknowledged a record "
    "from librdkafka. Kafka keeps its controller, and has its default session timeout of 9 s.",
    measure_failover,
    judge_failover,
)


def measure_rolling(rig: Rig) -> Runs:
    def restart_each(cluster: Members) -> float:
        time.sleep(rig.plan.warmup_seconds + 1)
        for broker in cluster.brokers.values():
            if status := broker.stop():
                raise RuntimeError(f"a broker stopped with status {status}:\n{broker.log()}")
            broker.start()
            await_settled(cluster, "rolling")
        return time.time()

    def run() -> Figures:
        with rig.leat_cluster() as cluster, ThreadPoolExecutor(1) as operator:
            create(cluster, NewTopic("rolling", ROLLING_PARTITIONS, 3))
            restarted = operator.submit(restart_each, cluster)
            flags = ("--rate", ROLLING_RATE, "--producers", 4)
            seconds = max(ROLLING_SECONDS, rig.plan.seconds)
            done = rig.bench(LEAT, "steady", *flags, seconds=seconds, on=cluster, topic="rolling")
            if restarted.result() > done.result["started_unix_ms"] / 1000 + seconds:
                raise RuntimeError("the load ended before the restarts did: raise --seconds")
        latency = done.result["produce"]
        return {PAUSE: latency["max_ms"], PRODUCE_P99: latency["p99_ms"]}

    return rig.alternate({LEAT: run}, rig.plan.slow_repeats)


def judge_rolling(result: Result) -> Iterator[Verdict]:
    yield at_most("longest pause", max(result.runs[LEAT][PAUSE]), 500, " ms")


ROLLING = Row(
    "Each of three brokers gets SIGTERM and is started again, under 5,000 records/s over 48 "
    "partitions. Consumers check that nothing is lost, repeated or reordered.",
    measure_rolling,
    judge_rolling,
)
