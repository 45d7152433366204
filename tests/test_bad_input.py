"""Broken and hostile bytes get an error or a closed connection, within the memory budget."""

import contextlib
import functools
import random
import socket
import struct
import zlib

import lz4.frame
import pytest
import zstandard

from support.batches import HEADER, Record, batch, varint
from support.calls import MIB, Client, fetch_fields, produce_fields, produced
from support.errors import Error
from support.limits import assert_within_budget
from support.schema import uvarint
from support.wire import api_key, eventually, framed, request

INT32_MAX = struct.pack(">i", 2**31 - 1)
EMPTY_ARRAY = struct.pack(">i", 0)
METADATA_HEADER = request("Metadata", 1, topics=[]).removesuffix(EMPTY_ARRAY)
PRODUCE_PREFIX = request("Produce", 3, acks=1).removesuffix(EMPTY_ARRAY)


def header(key, version):
    return struct.pack(">hhih", key, version, 1, -1)


BAD_FRAMES = {
    "negative length": struct.pack(">i", -1) + bytes(16),
    "two gigabytes": INT32_MAX + METADATA_HEADER,
    "empty": framed(b""),
    "shorter than a header": framed(b"\0\3\0"),
    "http": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "tls": bytes.fromhex("160301020001000200") + bytes(508),
    "unknown api": framed(header(9999, 0)),
    "negative api": framed(header(-1, 0)),
    "version from the future": framed(header(api_key("Metadata"), 99) + bytes(16)),
    "negative version": framed(header(api_key("Metadata"), -1) + bytes(16)),
    "fetch too old": framed(request("Fetch", 3)),
    "produce too old": framed(request("Produce", 2, acks=1)),
    "client id longer than the frame": framed(struct.pack(">hhih", 3, 1, 1, 30_000) + bytes(8)),
    "two billion topics": framed(METADATA_HEADER + INT32_MAX),
    "two billion topics to write": framed(PRODUCE_PREFIX + INT32_MAX + bytes(64)),
    "endless varint": framed(header(api_key("Metadata"), 12) + b"\0" + b"\xff" * 32),
}


@pytest.fixture
def leat(new_leat):
    """A broker with the least memory, which has to come through the test unharmed."""
    with new_leat({"shards": 1, "memory": "32MiB"}) as leat:
        yield leat
        with Client(leat) as client:
            topic = client.create_topic()
            client.append(topic, batch(b"still here"))
            assert client.values(topic) == [b"still here"]
        assert "panicked" not in leat.log()
        assert_within_budget(leat)


def send_and_drain(broker, data):
    """Sends, hangs up, and waits until the broker has done whatever it makes of that."""
    with Client(broker) as client, contextlib.suppress(ConnectionError):
        client.socket.sendall(data)
        with contextlib.suppress(OSError):
            client.socket.shutdown(socket.SHUT_WR)
        while client.socket.recv(MIB):
            pass


@pytest.mark.parametrize("fault", BAD_FRAMES)
def test_a_bad_frame_closes_its_connection_and_no_other(broker, client, fault):
    with Client(broker) as offender:
        offender.socket.settimeout(10)
        offender.socket.sendall(BAD_FRAMES[fault])
        assert offender.is_closed_by_broker()
    assert client.call("Metadata", 12, topics=[]).brokers


def test_a_request_that_is_too_old_is_logged_with_its_clients_name(leat):
    with Client(leat, client_id="museum-piece") as client:
        client.send("Fetch", 3)
        assert client.is_closed_by_broker()
    eventually(lambda: "museum-piece" in leat.log())
    [line] = [line for line in leat.log().splitlines() if "museum-piece" in line]
    assert "Fetch" in line


@pytest.mark.parametrize("version", [3, 12])
def test_a_request_cut_off_at_any_byte_stores_nothing(broker, client, topic, version):
    whole = request("Produce", version, **produce_fields(topic, {0: batch(b"value")}))
    for length in range(len(whole)):
        with Client(broker) as offender:
            offender.socket.sendall(framed(whole[:length]))
            assert offender.is_closed_by_broker(), length
        send_and_drain(broker, framed(whole)[: length + 4])
    assert client.bounds(topic) == (0, 0)


def test_mutated_requests_do_no_harm(leat):
    with Client(leat) as client:
        topic = client.create_topic(partitions=2)
    record = Record(b"value", b"key", headers=(("name", b"value"),))
    by_index = [{"name": topic, "partitions": [{"partition_index": 1}]}]
    samples = [
        *(request("Produce", v, **produce_fields(topic, {0: batch(record)})) for v in (3, 12)),
        *(request("Fetch", v, **fetch_fields(topic, {0: 0, 1: 0})) for v in (4, 12)),
        *(request("ListOffsets", v, topics=by_index) for v in (1, 9)),
        *(request("Metadata", v, topics=[{"name": topic}]) for v in (1, 12)),
        *(request("InitProducerId", v, transactional_id=None) for v in (0, 4)),
        *(request("OffsetCommit", v, group_id="g", topics=by_index) for v in (2, 9)),
        request("JoinGroup", 5, group_id="g", session_timeout_ms=6000, protocols=[{"name": "p"}]),
        request("OffsetForLeaderEpoch", 4, topics=[{"topic": topic, "partitions": [{}]}]),
        request("DescribeConfigs", 4, resources=[{"resource_type": 2, "resource_name": topic}]),
        request("DeleteRecords", 2, topics=by_index),
    ]
    rng = random.Random(1)
    for _ in range(4000):
        mutant = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(mutant))
            patch = rng.choice([b"\0", b"\xff", b"\x80", b"\xff" * 8, INT32_MAX, rng.randbytes(1)])
            mutant[at : at + len(patch)] = patch
        with Client(leat) as client, contextlib.suppress(ConnectionError):
            client.socket.sendall(framed(mutant))
            client.is_silent_for(0.02)


def test_mutated_records_under_a_good_checksum_are_refused_or_readable(leat):
    rng = random.Random(2)
    records = [Record(b"value", b"key", headers=(("name", b"value"),))] * 3
    with Client(leat) as client:
        topic, accepted = client.create_topic(), 0
        for _ in range(2000):
            codec = rng.choice(["none", "gzip", "snappy", "raw snappy", "lz4", "zstd"])
            payload = bytearray(batch(*records, codec=codec)[HEADER.size :])
            payload[rng.randrange(len(payload))] = rng.choice([0, 1, 0x7F, rng.randrange(128)])
            result = client.produce(topic, batch(*records, codec=codec, payload=bytes(payload)))
            accepted += result.error_code == Error.NONE
        assert 0 < accepted < 2000
        assert len(client.values(topic)) == 3 * accepted


@pytest.mark.parametrize("size", [100_000, 900_000, 7 * MIB, 99 * MIB])
def test_a_frame_full_of_tiny_entries_does_not_multiply_in_memory(leat, size):
    for prefix, entry in [
        (METADATA_HEADER, b"\0\0"),
        (PRODUCE_PREFIX, b"\0\0" + EMPTY_ARRAY),
        (PRODUCE_PREFIX + struct.pack(">ih", 1, 0), struct.pack(">ii", 0, -1)),
        (request("Fetch", 4).removesuffix(EMPTY_ARRAY), b"\0\0" + EMPTY_ARRAY),
    ]:
        count = size // len(entry)
        for claimed in (count, size):
            send_and_drain(leat, framed(prefix + struct.pack(">i", claimed) + entry * count))


def giant_record(value_mib):
    """The pieces of one well-formed record of zeros. A request may inflate to 256 MiB at most."""
    front = b"\0" + varint(0) + varint(0) + varint(-1) + varint(value_mib * MIB)
    yield varint(len(front) + value_mib * MIB + 1) + front
    yield from [bytes(MIB)] * value_mib
    yield varint(0)


def squeeze(compressor, value_mib):
    return b"".join(map(compressor.compress, giant_record(value_mib))) + compressor.flush()


def zstd_bomb(**parameters):
    parameters = zstandard.ZstdCompressionParameters(**parameters)
    return squeeze(zstandard.ZstdCompressor(compression_params=parameters).compressobj(), 1024)


def lz4_bomb():
    compressor = lz4.frame.LZ4FrameCompressor(lz4.frame.BLOCKSIZE_MAX4MB, block_linked=False)
    return compressor.begin() + squeeze(compressor, 300)


BOMBS = {
    "gzip": ("gzip", lambda: squeeze(zlib.compressobj(wbits=31), 512)),
    "zstd": ("zstd", zstd_bomb),
    "zstd with a 128 MiB window": ("zstd", functools.partial(zstd_bomb, window_log=27)),
    "lz4": ("lz4", lz4_bomb),
    "snappy that claims 4 GiB": ("raw snappy", lambda: uvarint(2**32 - 1) + bytes(1000)),
    "snappy that claims 90 MiB": ("raw snappy", lambda: uvarint(90 * MIB) + bytes(1000)),
}


@pytest.mark.parametrize("kind", BOMBS)
def test_compression_bombs_are_refused(leat, kind):
    codec, make_payload = BOMBS[kind]
    bomb = batch(b"", codec=codec, payload=make_payload())
    with Client(leat) as client:
        topic = client.create_topic(4, {"max.message.bytes": 2 * MIB})
        reply = client.call("Produce", 12, **produce_fields(topic, dict.fromkeys(range(4), bomb)))
        refusals = {Error.MESSAGE_TOO_LARGE, Error.INVALID_RECORD, Error.CORRUPT_MESSAGE}
        assert {result.error_code for result in produced(reply).values()} <= refusals
        assert [client.bounds(topic, partition) for partition in range(4)] == [(0, 0)] * 4
