"""The memory budget holds under more data, and worse clients, than it has room for."""

import contextlib
import os
import random
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.batches import batch, split, values_in
from support.calls import MIB, Client, fetch_fields, fetched, produce_fields, produced
from support.errors import Error
from support.limits import assert_within_budget
from support.web import Metrics
from support.wire import eventually, framed, request

TIGHT = {"memory": "64MiB"}
FILLER = random.randbytes(1_000_000)


def megabyte(number):
    return b"%8d" % number + FILLER


def assert_others_are_served(leat):
    """Promptly, on every shard, and with records large enough to need memory of their own."""
    for _ in range(4):
        with Client(leat) as client:
            client.socket.settimeout(20)
            topic = client.create_topic()
            for number in range(4):
                client.append(topic, batch(megabyte(number)))
            assert client.values(topic) == [megabyte(number) for number in range(4)]


@pytest.fixture
def leat(new_leat):
    with new_leat(TIGHT) as leat:
        yield leat
        assert_within_budget(leat)


@pytest.fixture
def connect(leat):
    """Opens connections that stay open until the test ends."""
    with contextlib.ExitStack() as connections:
        yield lambda: connections.enter_context(Client(leat))


@pytest.mark.parametrize("zero_copy", ["auto", "always"])
def test_a_backlog_many_times_the_budget_is_read_back(new_leat, zero_copy):
    partitions, count = range(4), 100

    def write(partition):
        with Client(leat) as client:
            for number in range(count):
                client.append(topic, batch(megabyte(number), b"%d" % partition), partition)

    def read(partition):
        with Client(leat) as client:
            for number in range(count):
                result = client.fetch(topic, 2 * number, partition)
                assert values_in(result.records)[:2] == [megabyte(number), b"%d" % partition]

    with new_leat(TIGHT | {"zero-copy": zero_copy}) as leat, ThreadPoolExecutor() as threads:
        with Client(leat) as client:
            topic = client.create_topic(len(partitions), {"segment.bytes": 32 * MIB})
        list(threads.map(write, partitions))
        list(threads.map(read, partitions))
        assert_within_budget(leat)
        leat.crash_and_restart()
        list(threads.map(read, partitions))
        assert_within_budget(leat)


@pytest.mark.parametrize("partition_max_bytes", [70_000, 300_000])
def test_a_backlog_too_wide_for_the_cache_is_read_from_the_disk_about_once(
    new_leat, partition_max_bytes
):
    partitions, count, piece = range(40), 100, batch(FILLER[:33_000])
    with new_leat({"shards": 1, "memory": "32MiB"}) as leat:
        with Client(leat) as client:
            topic = client.create_topic(len(partitions))
            for _ in range(count):
                client.call(
                    "Produce", 12, **produce_fields(topic, dict.fromkeys(partitions, piece))
                )
        leat.stop()
        leat.start()
        with Client(leat) as client:
            client.await_partitions(topic, len(partitions))
            offsets, served = dict.fromkeys(partitions, 0), 0
            while unread := {at: offset for at, offset in offsets.items() if offset < count}:
                fields = fetch_fields(topic, unread, partition_max_bytes)
                results = fetched(client.call("Fetch", 12, **fields))
                assert any(result.records for result in results.values())
                for at, result in results.items():
                    if result.records:
                        served += len(result.records)
                        # It goes to the back of the line, as in a consumer.
                        del offsets[at]
                        offsets[at] = split(result.records)[-1].next_offset
            assert served == len(partitions) * count * len(piece)
            assert 0.9 < Metrics(leat)("leat_cold_read_bytes_total") / served < 1.3

            much = {"partition_max_bytes": 10 * len(piece), "min_bytes": 10 * len(piece)}
            for at in partitions:
                assert (
                    len(split(client.fetch(topic, 0, at, max_wait_ms=1000, **much).records)) == 10
                )


def test_producers_that_outrun_the_disk_are_slowed_not_refused(connect):
    topic = connect().create_topic(partitions=4)

    def flood(partition):
        client, fields = connect(), produce_fields(topic, {partition: batch(megabyte(0))})
        for _ in range(12):
            client.send("Produce", 12, **fields)
        return {produced(client.receive())[partition].error_code for _ in range(12)}

    with ThreadPoolExecutor(32) as threads:
        assert list(threads.map(flood, [0, 1, 2, 3] * 8)) == [{Error.NONE}] * 32


def test_a_fetch_for_more_than_the_budget_gets_part_of_it(connect):
    client = connect()
    topic = client.create_topic()
    for number in range(150):
        client.append(topic, batch(megabyte(number)))
    values = values_in(client.fetch(topic, partition_max_bytes=2**31 - 1).records)
    assert values
    assert values == [megabyte(number) for number in range(len(values))]


@pytest.mark.parametrize("bytes_sent", [2, 100, 500_000])
def test_clients_that_stall_inside_a_request_hurt_nobody(leat, connect, bytes_sent):
    topic = connect().create_topic()
    frame = framed(request("Produce", 12, **produce_fields(topic, {0: batch(megabyte(0))})))
    for _ in range(200):
        stalled = connect().socket
        stalled.setblocking(False)
        stalled.send(frame[:bytes_sent])
    assert_others_are_served(leat)


def test_a_client_that_trickles_after_a_quick_start_is_not_taken_for_stalled(connect):
    client = connect()
    topic, piece = client.create_topic(), 4096
    frame = framed(request("Produce", 12, **produce_fields(topic, {0: batch(megabyte(0))})))
    # This earns it over 3 s at the least rate, while the others wait for its memory.
    client.socket.sendall(frame[: -30 * piece])
    for _ in range(60):
        connect().socket.sendall(frame[: 2 * piece])
    for start in range(len(frame) - 30 * piece, len(frame), piece):
        time.sleep(0.06)
        client.socket.sendall(frame[start : start + piece])
    assert client.read_frame()
    assert connect().values(topic) == [megabyte(0)]


def test_clients_that_never_read_their_replies_hurt_nobody(leat, connect):
    client = connect()
    topic = client.create_topic()
    for number in range(100):
        client.append(topic, batch(megabyte(number)))
    for first in range(0, 100, 5):
        deaf = connect()
        deaf.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        for _ in range(20):
            deaf.send("Fetch", 12, **fetch_fields(topic, {0: first}, partition_max_bytes=50 * MIB))
    assert_others_are_served(leat)


def test_a_producer_that_never_reads_its_acknowledgements_hurts_nobody(leat, connect):
    topic = connect().create_topic()
    # Refusals lengthen the replies, so that they soon fill the socket.
    batches = dict.fromkeys(range(1000), b"") | {0: batch(bytes(500_000))}
    frame = framed(request("Produce", 12, **produce_fields(topic, batches)))
    deaf = connect().socket
    deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    deaf.settimeout(3)
    with pytest.raises((TimeoutError, ConnectionError)):
        for _ in range(1000):
            deaf.sendall(frame)
    assert_others_are_served(leat)


def test_clients_that_vanish_give_their_memory_back(leat, connect):
    topic = connect().create_topic()
    frame = framed(request("Produce", 12, **produce_fields(topic, {0: batch(megabyte(0))})))
    endless_wait = fetch_fields(topic, {0: 0}, min_bytes=2**31 - 1, max_wait_ms=2**31 - 1)
    for round_number in range(300):
        with Client(leat) as client:
            reset_on_close = struct.pack("ii", 1, 0)
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset_on_close)
            if round_number % 3 == 0:
                client.send("Fetch", 12, **endless_wait)
            client.socket.sendall(frame if round_number % 3 == 1 else frame[:-1])
    assert_others_are_served(leat)


def test_a_consumer_that_hangs_up_while_waiting_frees_its_socket(leat, connect):
    def open_files():
        return len(os.listdir(f"/proc/{leat.pid}/fd"))

    topic = connect().create_topic()
    before = open_files()
    for _ in range(100):
        with Client(leat) as client:
            client.send("Fetch", 12, **fetch_fields(topic, {0: 0}, min_bytes=1, max_wait_ms=10**9))
            assert client.is_silent_for(0.002)
    eventually(lambda: open_files() < before + 20, seconds=20)


def test_producers_past_the_budget_wait_and_the_known_ones_carry_on(new_leat):
    partitions = range(1000)

    def write(producer_id, sequence=0, to=partitions):
        one = batch(b"x", producer_id=producer_id, producer_epoch=0, sequence=sequence)
        reply = client.call("Produce", 12, **produce_fields(topic, dict.fromkeys(to, one)))
        return {result.error_code for result in produced(reply).values()}

    with new_leat({"shards": 1, "memory": "32MiB"}) as leat, Client(leat) as client:
        topic = client.create_topic(len(partitions))
        assert [write(producer_id) for producer_id in range(32)] == [{Error.NONE}] * 32
        assert any(
            write(producer_id) == {Error.KAFKA_STORAGE_ERROR} for producer_id in range(32, 40)
        )
        assert write(0, sequence=1) == {Error.NONE}

        crowded, topic = topic, client.create_topic()
        assert write(99, to=[0]) == {Error.KAFKA_STORAGE_ERROR}
        client.call("DeleteTopics", 5, topic_names=[crowded])
        eventually(lambda: write(100, to=[0]) == {Error.NONE})
        # The batch behind a refused one must not overtake it.
        assert write(99, sequence=1, to=[0]) == {Error.OUT_OF_ORDER_SEQUENCE_NUMBER}
        assert [write(99, sequence, to=[0]) for sequence in (0, 1)] == [{Error.NONE}] * 2


def test_fetch_sessions_are_declined_while_their_memory_is_spent(new_leat):
    def open_session(client):
        fields = fetch_fields(topic, dict.fromkeys(range(1000), 0), session_epoch=0)
        reply = client.call("Fetch", 12, **fields)
        assert [each.error_code for each in fetched(reply).values()] == [Error.NONE] * 1000
        return reply.session_id

    with new_leat({"shards": 1, "memory": "32MiB"}) as leat, Client(leat) as latecomer:
        topic = latecomer.create_topic(1000)
        with contextlib.ExitStack() as crowd:
            ids = [open_session(crowd.enter_context(Client(leat))) for _ in range(10)]
            assert ids[0] != 0
            assert open_session(latecomer) == 0
        eventually(lambda: open_session(latecomer) != 0)


def test_threads_that_allocate_little_hold_no_huge_pages(new_leat):
    with new_leat({"shards": 1}) as leat:
        assert leat.memory_bytes("RssAnon") < 12 * MIB
