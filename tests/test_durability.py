"""Acknowledged records outlive kill -9, restarts and resharding; damage is never served."""

import random
import signal
import subprocess
import time

import pytest

from support.batches import batch, values_in
from support.calls import MIB, Client, fetch_fields
from support.disk import cache_flushes, flip_a_bit
from support.errors import Error
from support.load import Load

SMALL_SEGMENTS = {"segment.bytes": MIB}


@pytest.mark.parametrize(
    ("value_bytes", "writes_each"), [(100, 1), (140_000, 2)], ids=["journal", "segment first"]
)
def test_every_write_before_an_acknowledgement_flushes_the_disk(new_leat, value_bytes, writes_each):
    """A kill loses nothing from the disk's own cache, so it cannot show a missing sync."""
    appends, records = 200, batch(bytes(value_bytes))
    with new_leat() as leat, Client(leat) as client:
        topic = client.create_topic()
        if (before := cache_flushes(leat.data_dir)) is None:
            pytest.skip("this disk's flushes cannot be counted")
        for _ in range(appends):
            client.append(topic, records)
        assert cache_flushes(leat.data_dir) - before >= appends * writes_each


def test_kill_9_under_load_again_and_again(new_leat):
    rng = random.Random(1)
    with new_leat({"memory": "64MiB"}) as leat:
        with Load(leat, configs=SMALL_SEGMENTS) as load:
            for _ in range(20):
                load.await_progress(rng.randrange(1, 500))
                leat.crash_and_restart()
        load.verify()
        leat.crash_and_restart()
        load.verify()


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_the_number_of_shards_may_change_between_starts(new_leat, ending):
    with new_leat() as leat:
        with Load(leat, configs=SMALL_SEGMENTS) as load:
            for shards in (3, 1, 4, 2):
                load.await_progress(300)
                getattr(leat, ending)()
                leat.settings["shards"] = shards
                leat.start()
        load.verify()


def test_kill_9_during_recovery_and_resharding(new_leat):
    rng = random.Random(2)
    with new_leat() as leat:
        with Load(leat) as load:
            for _ in range(4):
                load.await_progress(300)
                leat.kill()
                started = time.monotonic()
                leat.start().kill()
                recovery_seconds = time.monotonic() - started
                for shards in (3, 1, 4, 2):
                    leat.settings["shards"] = shards
                    with subprocess.Popen(leat.command()) as starting:
                        time.sleep(rng.uniform(0, recovery_seconds))
                        starting.kill()
                    assert starting.returncode == -signal.SIGKILL
                leat.start()
        load.verify()


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT], ids=lambda s: s.name)
def test_a_signal_stops_a_busy_broker_cleanly(new_leat, stop_signal):
    with new_leat() as leat:
        with Load(leat) as load, Client(leat) as waiting, Client(leat) as stalled:
            quiet = waiting.create_topic()
            waiting.send("Fetch", 12, **fetch_fields(quiet, {0: 0}, min_bytes=1, max_wait_ms=10**6))
            stalled.socket.sendall(b"\0\0")
            load.await_progress(300)
            leat.process.send_signal(stop_signal)
            assert leat.process.wait(timeout=30) == 0
            assert "ERROR" not in leat.log()
            leat.start()
        load.verify()


@pytest.mark.parametrize("damaged_offset", [0, 17, 39], ids=["first", "middle", "last"])
def test_a_flipped_bit_takes_only_its_partition_offline(new_leat, damaged_offset):
    partitions = range(3)
    values = [[b"<%d/%d>" % (p, n) + bytes(100_000) for n in range(40)] for p in partitions]
    marker = b"<0/%d>" % damaged_offset
    with new_leat() as leat:
        with Client(leat) as client:
            topic = client.create_topic(len(partitions), SMALL_SEGMENTS)
            for partition in partitions:
                for value in values[partition]:
                    client.append(topic, batch(value), partition)
        assert leat.stop() == 0
        segment = flip_a_bit(leat.data_dir, marker)

        with Client(leat.start()) as client:
            served = []
            while (result := client.fetch(topic, len(served))).records:
                served += values_in(result.records)
            assert result.error_code == Error.KAFKA_STORAGE_ERROR
            assert len(served) <= damaged_offset
            assert served == values[0][: len(served)]
            assert client.produce(topic, batch(b"more")).error_code == Error.KAFKA_STORAGE_ERROR
            assert str(segment.relative_to(leat.data_dir)) in leat.log()
            for partition in partitions[1:]:
                assert client.values(topic, partition) == values[partition]
                assert client.append(topic, batch(b"more"), partition) == 40

        leat.stop()
        flip_a_bit(leat.data_dir, marker)
        with Client(leat.start()) as client:
            assert client.values(topic) == values[0], "nothing was cut off meanwhile"


def test_a_missing_segment_is_not_skipped(new_leat):
    with new_leat() as leat:
        with Client(leat) as client:
            topic = client.create_topic(configs=SMALL_SEGMENTS)
            for offset in range(10):
                client.append(topic, batch(b"<%d>" % offset + bytes(400_000)))
        leat.stop()
        flip_a_bit(leat.data_dir, b"<5>").unlink()
        with Client(leat.start()) as client:
            assert client.fetch(topic, 5).error_code == Error.KAFKA_STORAGE_ERROR
