"""`leat bench` against a real broker: what it measures, what it refuses, and what it leaves."""

import json
import os
import signal
import time
import uuid

import pytest

from brokers import ROOT
from support.shell import TIMEOUT_SECONDS, Shell

BRIEF = ["--duration", "1s", "--warmup", "200ms", "--partitions", "3", "--record-size", "100"]


@pytest.fixture
def leat(broker):
    return Shell(broker.address)


@pytest.fixture
def name():
    return f"bench-{uuid.uuid4().hex}"


def bench(leat, *flags):
    return json.loads(leat("bench", "--json", *flags))


def topics(leat):
    return {topic["name"] for topic in json.loads(leat("topic", "list", "--json"))}


def first_record(leat, topic):
    """Waits for a run to get going, and returns one of its records as a JSON line."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (lines := leat.run("consume", topic, "--json")[1]):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return lines.splitlines(keepends=True)[0]


@pytest.mark.parametrize("protocol", ["kafka", "auto"])
def test_every_record_due_in_the_window_is_timed_once_for_each_subscription(leat, protocol):
    before = topics(leat)
    threads = min(2, len(os.sched_getaffinity(0)))
    shape = ["--topics", 2, "--producers", 3, "--subscriptions", 2, "--consumers", 2]
    flags = ["--rate", 300, "--keys", "random", "--threads", threads, "--protocol", protocol]
    result = bench(leat, *BRIEF, *shape, *flags)
    assert result["produce"]["records"] == 300
    assert result["end_to_end"]["records"] == 600
    assert result["checked_records"] == 2 * (300 + 60)
    assert len(result["generator"]["cores"]) == threads
    assert topics(leat) == before


def test_a_stalled_broker_shows_in_every_record_that_fell_due_meanwhile(own_broker, name):
    leat = Shell(own_broker.address)
    flags = ["--rate", 200, "--duration", "6s", "--warmup", "0s", "--topic", name, "--json"]
    # A buffer of a few records blocks the producer, which must not stop the schedule.
    with leat.start("bench", *flags, "--buffer", "8KiB", "--partitions", 1) as run:
        first_record(leat, name)
        os.kill(own_broker.pid, signal.SIGSTOP)
        time.sleep(2)
        os.kill(own_broker.pid, signal.SIGCONT)
        result = json.loads(run.communicate(timeout=TIMEOUT_SECONDS)[0])
    assert result["produce"]["records"] == 1200
    assert result["produce"]["max_ms"] >= 1900
    assert result["produce"]["p90_ms"] >= 1000
    assert result["end_to_end"]["p90_ms"] >= 1000


def test_a_rate_beyond_reach_is_reported_and_its_unsent_records_still_count(leat):
    result = bench(leat, *BRIEF, "--rate", 100_000_000, "--subscriptions", 2)
    assert result["sustained"] is False
    assert "never sent" in result["warnings"][0]
    assert result["produce"]["records"] == 100_000_000
    assert result["end_to_end"]["records"] == 200_000_000


def test_one_record_in_flight_makes_batches_of_one(leat):
    result = bench(leat, "--in-flight", 1, "--producers", 4, "--total", "100KiB")
    assert result["checked_records"] == 100
    assert result["produced"]["records_per_batch"] == 1


def test_a_compressor_never_gets_the_same_random_value_twice(leat, name):
    flags = ["--rate", "max", "--total", "2MiB", "--producers", 4, "--compression", "zstd"]
    bench(leat, *flags, "--partitions", 1, "--topic", name, "--keep-topics")
    values = leat("consume", name, "--delimiter", "")
    unstamped = {values[at + 16 : at + 1024] for at in range(0, len(values), 1024)}
    assert len(unstamped) == 2048


def test_a_kept_topic_can_be_replayed_and_is_not_the_replays_to_delete(leat, name):
    fill = ["--rate", "max", "--total", "3MiB", "--partitions", 4, "--batch-size", "64KiB"]
    written = bench(leat, *fill, "--topic", name, "--keep-topics", "--consumers", 0)
    assert written["produced"]["records"] == 3072
    read = bench(leat, "--topic", name, "--producers", 0, "--consumers", 3, "--passes", 2)
    assert read["consumed"]["records"] == 2 * 3072
    assert read["consumed"]["bytes_per_second"] * read["seconds"] == pytest.approx(6 << 20)
    assert name in topics(leat)


def test_a_backlog_is_drained_while_producers_keep_to_their_rate(leat):
    result = bench(leat, *BRIEF, "--rate", 100, "--backlog", "1MB")
    drain = result["drain"]
    assert drain["bytes_per_second"] * drain["seconds"] == pytest.approx(1e6 + 20 * 100)
    assert result["produce"]["records"] == pytest.approx(100 * result["seconds"], abs=1)


def test_a_search_ends_with_an_open_loop_run(leat):
    # Each batch holds a record or two, which keeps the top rate, and the data, small.
    flags = ["--duration", "500ms", "--warmup", "300ms", "--batch-size", 200, "--buffer", "64KiB"]
    result = bench(leat, "--rate", "search", "--record-size", 100, "--partitions", 1, *flags)
    assert result["produce"]["records"] == pytest.approx(int(result["workload"]["rate"]) / 2, abs=1)


@pytest.mark.parametrize("fault", ["repeated", "unknown"])
def test_a_record_that_the_run_did_not_send_once_voids_it(leat, name, fault, tmp_path):
    flags = ["--rate", 50, "--duration", "4s", "--warmup", "0s", "--partitions", 1]
    with leat.start("bench", *flags, "--topic", name, "--out", tmp_path) as run:
        copy = first_record(leat, name)
        leat("produce", name, "--json", stdin=copy if fault == "repeated" else b'{"value": "x"}\n')
        stdout, stderr = run.communicate(timeout=TIMEOUT_SECONDS)
    assert (run.returncode, stdout) == (1, b"")
    assert f"no result, because of faulty records (1 {fault})" in stderr.decode()
    assert not list(tmp_path.iterdir())


def test_a_repeat_voids_a_run_without_consumers_too(leat, name):
    flags = ["--rate", 100, "--duration", "6s", "--warmup", "0s", "--partitions", 1]
    with leat.start("bench", *flags, "--consumers", 0, "--topic", name) as run:
        leat("produce", name, "--json", stdin=first_record(leat, name))
        stdout, stderr = run.communicate(timeout=TIMEOUT_SECONDS)
    assert (run.returncode, stdout) == (1, b"")
    assert b"600 records were acknowledged and the log grew by 601" in stderr


def test_records_that_the_broker_refuses_void_the_run_and_its_topic_goes(leat, name):
    wants_keys = ["--topic-config", "cleanup.policy=compact"]
    assert " failed)" in leat.failure("bench", "--topic", name, *wants_keys)
    assert name not in topics(leat)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_removes_its_topic(leat, name, stop):
    with leat.start("bench", "--rate", 10, "--topic", name, "--partitions", 1) as run:
        first_record(leat, name)
        run.send_signal(stop)
        assert run.wait(TIMEOUT_SECONDS) == 1
    assert name not in topics(leat)


def test_flags_override_a_workload_file(leat, tmp_path):
    (tmp_path / "value").write_bytes(bytes(range(64)))
    (tmp_path / "load.yaml").write_text(
        f"messageSize: 64\npayloadFile: {tmp_path}/value\nproducerRate: 0\ntopics: 2\n"
        "partitionsPerTopic: 2\ntestDurationMinutes: 0.01\nwarmupDurationMinutes: 0\n"
    )
    result = bench(leat, "--workload", tmp_path / "load.yaml", "--rate", 100)
    assert (result["workload"]["topics"], result["workload"]["record_bytes"]) == (2, 64)
    assert result["checked_records"] == 60


@pytest.mark.parametrize(
    "file", sorted((ROOT / "perf/workloads").glob("*.yaml")), ids=lambda f: f.stem
)
def test_the_comparisons_workloads_run(leat, file):
    small = ["--partitions", 2, "--producers", 2, "--rate", 50, "--duration", "200ms"]
    if "transactions" in file.name:
        small = ["--partitions", 2, "--producers", 2, "--total", "2kB"]
    assert bench(leat, "--workload", file, *small, "--warmup", "0s")["produce"]["records"] >= 10


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--workload", "absent.yaml"], "workload file absent.yaml"),
        (["--rate", "fast"], "max or search"),
        (["--total", 0], "--total must be above zero"),
        (["--payload-file", __file__], "--record-size"),
        (["--threads", 10_000], "may use only"),
        (["--payload-file", "absent.data"], "cannot read the payload file"),
        (["--topic", "absent-topic", "--producers", 0], "absent-topic"),
        (["--topic-config", "no.such.setting=1"], "no.such.setting"),
        (["sweep", "--rate", 5], "use --rates"),
        (["report", "absent"], "absent is no result"),
    ],
)
def test_mistakes_get_one_line_with_the_cause(leat, flags, cause):
    assert cause in leat.failure("bench", *flags)
