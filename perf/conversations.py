"""What the rows say to a broker in Kafka's protocol, byte by byte."""

import struct
import time
from collections.abc import Iterable, Sequence

from crc32c import crc32c

from exchange import Conversation

PRODUCE, LIST_OFFSETS, OFFSET_COMMIT, FIND_COORDINATOR = 0, 2, 8, 10
CREATE_TOPICS, DELETE_TOPICS, CONSUMER_GROUP_HEARTBEAT = 19, 20, 68
NO_ERROR, NULL_STRING = b"\0\0", b"\xff\xff"
TIMEOUT_MS = struct.pack(">i", 60_000)
# Asking again at once would take the core from a broker that is getting ready.
RETRY_SECONDS = 0.005


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def short_compact_string(text: str) -> bytes:
    return bytes([len(text) + 1]) + text.encode()


def array(items: Sequence[bytes]) -> bytes:
    return struct.pack(">i", len(items)) + b"".join(items)


def sized(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def request(api: int, version: int, *fields: bytes) -> bytes:
    return sized(struct.pack(">hhi", api, version, 0) + string("perf") + b"".join(fields))


def partition_zero(topic: str, fields: bytes) -> bytes:
    return array([string(topic) + array([bytes(4) + fields])])


def expect(correct: bool, what: str, reply: bytes) -> None:
    if not correct:
        raise RuntimeError(f"{what} was answered with {reply!r}")


def until_accepted(frame: bytes, error_at: int) -> Conversation:
    while (yield frame)[error_at:][:2] != NO_ERROR:
        time.sleep(RETRY_SECONDS)


def commit_request(group: str, topic: str) -> bytes:
    no_member = struct.pack(">i", -1) + string("") + NULL_STRING
    offset = partition_zero(topic, struct.pack(">qi", 0, -1) + string(""))
    return request(OFFSET_COMMIT, 7, string(group), no_member, offset)


def first_commit(group: str, topic: str) -> Conversation:
    """Kafka makes and loads its coordinators only once it is asked for one."""
    yield from until_accepted(request(FIND_COORDINATOR, 1, string(group), b"\0"), error_at=12)
    yield from until_accepted(commit_request(group, topic), error_at=-2)


def commits(group: str, topic: str) -> Conversation:
    frame = commit_request(group, topic)
    while (reply := (yield frame)).endswith(NO_ERROR):
        pass
    expect(False, "a commit", reply)


def found_groups(groups: Iterable[str], topic: str) -> Conversation:
    """Gives each group an offset, and a member of the consumer protocol."""
    for group in groups:
        yield from first_commit(group, topic)
        member = short_compact_string(group) + short_compact_string("member") + bytes(4)
        subscription = b"\2" + short_compact_string(topic)
        # The single bytes are empty tags, null strings and an empty list of partitions.
        fields = (b"\0", member, b"\0\0", TIMEOUT_MS, subscription, b"\0\1\0")
        reply = yield request(CONSUMER_GROUP_HEARTBEAT, 0, *fields)
        expect(reply[13:15] == NO_ERROR, "a join", reply)


def look_ups(topic: str, cases: Iterable[tuple[int, int]]) -> Conversation:
    """Each case is a time, and the offset that must be found for it."""
    for timestamp_ms, offset in cases:
        wanted = partition_zero(topic, struct.pack(">q", timestamp_ms))
        reply = yield request(LIST_OFFSETS, 1, struct.pack(">i", -1), wanted)
        expect(reply[-18:] == struct.pack(">hqq", 0, timestamp_ms, offset), "a look-up", reply)


def batch_of_one() -> bytes:
    now_ms, record = int(time.time() * 1000), b"\x0e\0\0\0\x01\x02v\0"
    checked = struct.pack(">hiqqqhii", 0, 0, now_ms, now_ms, -1, -1, -1, 1) + record
    return bytes(8) + sized(struct.pack(">ibI", -1, 2, crc32c(checked)) + checked)


def expect_each(topics: Sequence[str], what: str, reply: bytes) -> None:
    expect(all(string(topic) + NO_ERROR in reply for topic in topics), what, reply)


def create_and_write(topics: Sequence[str]) -> Conversation:
    """Creates topics of one partition with one request, and then writes a record to each."""
    shape = struct.pack(">ih", 1, 1) + array([]) + array([])
    entries = array([string(topic) + shape for topic in topics])
    reply = yield request(CREATE_TOPICS, 2, entries, TIMEOUT_MS, b"\0")
    expect_each(topics, "a creation", reply)
    records, acks_all = sized(batch_of_one()), struct.pack(">h", -1)
    for topic in topics:
        fields = (NULL_STRING, acks_all, TIMEOUT_MS, partition_zero(topic, records))
        yield from until_accepted(request(PRODUCE, 3, *fields), error_at=-22)


def delete(topics: Sequence[str]) -> Conversation:
    reply = yield request(DELETE_TOPICS, 1, array(list(map(string, topics))), TIMEOUT_MS)
    expect_each(topics, "a deletion", reply)
