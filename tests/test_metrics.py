"""/metrics: that its figures are those of what clients did, and that Prometheus accepts it."""

import re
import subprocess

import pytest
from confluent_kafka import Producer

from brokers import ROOT
from support.batches import Record, batch, now_ms
from support.calls import Client
from support.disk import flip_a_bit
from support.errors import Error
from support.groups import Outsider
from support.security import Site, b64
from support.web import Metrics, get
from support.wire import eventually

RULES = ROOT / "packaging/prometheus"
HOUR_MS = 3_600_000


def promtool(*words, stdin=""):
    done = subprocess.run(
        [ROOT / "scripts/promtool", *words], input=stdin, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def aged(hours, value=b"x"):
    return Record(value, timestamp=now_ms() - hours * HOUR_MS)


def lag(metrics, group):
    """In records, and in hours."""
    seconds = metrics("leat_group_lag_seconds", group=group)
    return metrics("leat_group_lag_records", group=group), round(seconds / 3600)


@pytest.fixture
def leat(new_leat):
    return new_leat().start()


def test_traffic_is_counted_once_by_topic(leat):
    with Client(leat) as client:
        topic, idle = client.create_topic(2), client.create_topic()
        producer = {"producer_id": client.new_producer_id(), "producer_epoch": 0}
        three, one = batch(b"a", b"b", b"c", sequence=0, **producer), batch(b"x" * 5000)
        client.append(topic, three)
        client.append(topic, three)
        client.append(topic, one, partition=1)
        assert client.produce(topic, batch(b"bad", crc=1)).error_code == Error.CORRUPT_MESSAGE
        client.fetch(topic, min_bytes=1 << 20, max_wait_ms=50)
        metrics = Metrics(leat)
        assert metrics("leat_produced_records_total", topic=topic) == 4
        assert metrics("leat_produced_bytes_total", topic=topic) == len(three + one)
        assert metrics("leat_fetched_records_total", topic=topic) == 3
        assert metrics("leat_fetched_bytes_total", topic=topic) == len(three)
        assert metrics("leat_produced_records_total", topic=idle) == 0
        assert metrics("leat_refused_batches_total", error="CorruptMessage") == 1
        assert metrics("leat_produce_seconds_count") == 4
        assert metrics.values("leat_batch_records_bucket")[:3] == [1, 1, 2]
        assert metrics("leat_batch_bytes_sum") == len(three + one)
        assert metrics("leat_write_stage_seconds_sum", stage="disk") > 0
        assert metrics("leat_write_stage_seconds_count", stage="replication") == 0
        assert metrics("leat_shard_connections") == 1
        assert metrics.values("leat_shard_replicas") == [2, 1]
        client.delete_topic(topic)
    eventually(lambda: topic not in Metrics(leat).text)


def test_lag_is_exact_from_memory_and_from_one_cold_read(leat):
    with Outsider(leat, "readers") as group:
        topic = group.create_topic(2)
        for hours in (9, 5, 2):
            group.append(topic, batch(aged(hours), aged(hours)))
        group.append(topic, batch(aged(1)), partition=1)
        group.commit(topic, {0: 2, 1: 0})
        assert lag(Metrics(leat), "readers") == (5, 5)
        leat.stop()
        leat.start()
        group.reconnect()
        cold, first, second = (Metrics(leat) for _ in range(3))
        assert lag(cold, "readers") == lag(second, "readers") == (5, 5)
        assert first("leat_cold_read_bytes_total") == second("leat_cold_read_bytes_total") > 0
        assert first("leat_topic_size_bytes", topic=topic) > 0

        group.delete_records(topic, 4)
        assert lag(Metrics(leat), "readers") == (3, 2)
        group.commit(topic, {0: 6, 1: 99})
        assert lag(Metrics(leat), "readers") == (0, 0)


def test_a_cold_fetch_is_a_miss_and_damage_is_counted(leat):
    with Client(leat) as client:
        sound, damaged = client.create_topic(), client.create_topic()
        client.append(sound, batch(b"sound"))
        client.append(damaged, batch(b"marker!"))
    leat.stop()
    flip_a_bit(leat.data_dir, b"marker")
    with Client(leat.start()) as client:
        for _ in range(3):
            client.fetch(sound)
        metrics = Metrics(leat)
        assert [metrics("leat_cache_reads_total", result=it) for it in ("hit", "miss")] == [2, 1]
        assert metrics("leat_replicas_damaged") == 0
        assert client.fetch(damaged).error_code != Error.NONE
    assert Metrics(leat)("leat_replicas_damaged") == 1
    eventually(lambda: Metrics(leat)("leat_partitions_offline", kind="topic") == 1)


def test_a_cluster_reports_lag_across_brokers_and_what_a_death_costs(cluster):
    coordinator = cluster.coordinator("readers")
    holder, third = cluster.others(coordinator)
    remote = cluster.create_topic(on=[holder])
    shared = cluster.create_topic(
        configs={"min.insync.replicas": "3"}, on=[third, holder, coordinator]
    )
    cluster.append(remote, aged(7), aged(7))
    cluster.append(remote, aged(3))
    cluster.append(shared, b"x")
    cluster.commit("readers", remote, 2)
    assert lag(Metrics(cluster[coordinator]), "readers") == (1, 3)
    metrics = Metrics(cluster[third])
    assert not metrics.values("leat_group_lag_records")
    assert metrics("leat_write_stage_seconds_count", stage="replication") > 0
    assert metrics("leat_partitions_under_replicated", kind="topic") == 0

    cluster.kill(holder)

    def losses():
        here, there = Metrics(cluster[coordinator]), Metrics(cluster[third])
        return [
            here("leat_brokers", state="down"),
            here("leat_partitions_offline", kind="topic"),
            here("leat_group_lag_unknown_partitions"),
            there("leat_partitions_under_replicated", kind="topic"),
            there("leat_partitions_under_min_in_sync"),
        ]

    eventually(lambda: losses() == [1] * 5)
    assert not Metrics(cluster[coordinator]).values("leat_group_lag_records")


def test_ten_thousand_partitions_make_no_more_series_than_one(new_leat):
    with new_leat({"memory": "512MiB"}) as leat, Outsider(leat, "readers") as group:
        topic = group.create_topic(10_000)
        group.append(topic, batch(aged(4)), partition=9_999)
        assert set(group.commit(topic, dict.fromkeys(range(10_000), 0))) == {Error.NONE}
        metrics = Metrics(leat)
    assert lag(metrics, "readers") == (1, 4)
    assert metrics("leat_group_lag_unknown_partitions") == 0
    assert metrics("leat_partitions_led", kind="topic") == 10_000
    assert len(metrics.samples) < 500


def test_prometheus_the_alerts_and_the_manual_agree_with_what_is_served(leat):
    with Outsider(leat, 'a "group"\\\nof two lines') as group:
        topic = group.create_topic()
        group.produce(topic, batch(b"bad", crc=1))
        group.commit(topic, {0: 0})
    metrics = Metrics(leat)
    promtool("check", "metrics", stdin=metrics.text)
    assert metrics("leat_group_members", group=r"a \"group\"\\\nof two lines") == 0
    served = {name: set(labels) for name, labels, _ in metrics.samples}

    for rule in (RULES / "alerts.yml").read_text().split("- alert: ")[1:]:
        names = set(re.findall(r"leat_\w+", rule))
        assert names <= served.keys()
        grouped = re.findall(r"\w+", " ".join(re.findall(r"(?:by|without) \((.*?)\)", rule)))
        labels = {*grouped, *re.findall(r"\$labels\.(\w+)", rule)} - {"job", "instance"}
        assert all(labels <= served[name] for name in names), rule

    rows = re.findall(r"^\| `(\w+_\w+)` \|(.*?)\|", (ROOT / "docs/monitoring.md").read_text(), re.M)
    documented = {name: set(re.findall(r"\w+", labels)) for name, labels in rows}
    families = re.findall(r"^# TYPE (\w+)", metrics.text, re.M)
    assert documented == {name: served.get(name, served.get(f"{name}_sum")) for name in families}


def test_every_alert_passes_its_own_test():
    promtool("check", "rules", "--lint-fatal", RULES / "alerts.yml")
    promtool("test", "rules", RULES / "alerts-test.yml")
    alerts = re.findall(r"- alert: (\w+)", (RULES / "alerts.yml").read_text())
    assert {*alerts} == {*re.findall(r"alertname: (\w+)", (RULES / "alerts-test.yml").read_text())}


def test_metrics_and_top_need_the_right_to_describe_the_cluster(new_leat, scratch):
    site = Site(scratch)
    leat = new_leat(site.settings()).start()
    with site.connect(leat) as admin:
        admin.login()
        admin.set_password("prometheus", "a long secret")
    login = {"Authorization": "Basic " + b64(b"prometheus:a long secret")}
    shell = site.shell(leat, "prometheus", "a long secret")
    assert [get(leat, path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200, 200, 401]
    assert get(leat, "/metrics", headers=login)[0] == 403
    assert "Describe on the cluster" in shell.failure("top")
    assert shell("doctor", "--addresses-only").startswith(b"ok")

    site.shell(leat)("acl", "allow", "prometheus", "--operation", "describe", "--cluster")
    assert get(leat, "/metrics", headers=login)[0] == 200
    assert b"SHARD" in shell("top", "--interval=100ms")


def test_a_transactions_marker_does_not_age_a_group_that_has_read_everything(leat):
    with Outsider(leat, "readers") as group:
        topic = group.create_topic()
        producer = Producer({"bootstrap.servers": leat.address, "transactional.id": "writer"})
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce(topic, b"x", timestamp=now_ms() - 2 * HOUR_MS)
        producer.commit_transaction(60)
        group.commit(topic, {0: 0})
        eventually(lambda: lag(Metrics(leat), "readers") == (2, 2))
        group.commit(topic, {0: 1})
        metrics = Metrics(leat)
    assert metrics("leat_group_lag_records") == 1
    assert metrics("leat_group_lag_seconds") == 0


def test_many_stopped_partitions_are_dated_over_several_scrapes_and_never_overstated(leat):
    with Outsider(leat, "readers") as group:
        topic = group.create_topic(100)
        for partition in range(100):
            group.append(topic, batch(aged(6 if partition == 99 else 3)), partition=partition)
            group.append(topic, batch(aged(1)), partition=partition)
        group.commit(topic, dict.fromkeys(range(100), 0))
    leat.stop()
    leat.start()
    seen = set()
    eventually(lambda: seen.add(lag(Metrics(leat), "readers")) or (200, 6) in seen)
    assert seen <= {(200, 3), (200, 6)}
