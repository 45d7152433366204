"""The limits past which the broker gives less, or goes more slowly, and refuses nothing."""

import socket
import time

import pytest

from support.batches import batch, split
from support.calls import MIB, Client, produce_fields, produced
from support.errors import Error
from support.limits import assert_within_budget

PIPELINE_MAX = 1024
WAIT_SECONDS_MAX = 30


@pytest.mark.parametrize(("memory_mib", "reply_mib"), [(128, 4), (2048, 55)])
def test_a_fetch_reply_is_filled_up_to_its_limit_and_the_next_has_the_rest(
    new_leat, memory_mib, reply_mib
):
    overhead = len(batch(bytes(MIB // 2))) - MIB // 2
    half_mib, everything = batch(bytes(MIB // 2 - overhead)), 2**31 - 1
    with new_leat({"shards": 1, "memory": f"{memory_mib}MiB"}) as leat, Client(leat) as client:
        topic = client.create_topic()
        for _ in range(2 * reply_mib + 1):
            client.append(topic, half_mib)
        sizes = {"max_bytes": everything, "partition_max_bytes": everything}
        first = client.fetch(topic, **sizes).records
        rest = client.fetch(topic, split(first)[-1].next_offset, **sizes).records
        assert (len(first), len(rest)) == (reply_mib * MIB, MIB // 2)
        assert_within_budget(leat)


def test_produce_requests_past_the_pipeline_are_answered_in_their_turn(new_leat):
    with new_leat({"shards": 1, "memory": "32MiB"}) as leat, Client(leat) as client:
        fields = produce_fields(client.create_topic(), {0: batch(b"x")})
        # All of them wait in the socket, to be read at once.
        leat.pause()
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
        for _ in range(PIPELINE_MAX + 1):
            client.send("Produce", 12, **fields)
        leat.resume()
        for offset in range(PIPELINE_MAX + 1):
            result = produced(client.receive())[0]
            assert (result.error_code, result.base_offset) == (Error.NONE, offset)
        assert_within_budget(leat)


@pytest.mark.leat_only("Kafka waits for as long as it is asked to")
def test_a_fetch_that_asks_to_wait_for_a_day_is_answered_after_the_longest_wait(client, topic):
    started = time.monotonic()
    result = client.fetch(topic, min_bytes=1, max_wait_ms=86_400_000)
    assert (result.error_code, result.records) == (Error.NONE, b"")
    assert WAIT_SECONDS_MAX - 1 < time.monotonic() - started < WAIT_SECONDS_MAX + 15
