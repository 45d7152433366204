"""`leat produce`, `leat consume` and `leat topic`, run as a user's shell runs them."""

import base64
import json
import os
import uuid

import pytest

from brokers import free_port
from support.drivers import produce_with
from support.shell import TIMEOUT_SECONDS, Shell, unread_pipe


@pytest.fixture
def leat(broker):
    return Shell(broker.address)


@pytest.fixture
def name():
    return f"cli-{uuid.uuid4().hex}"


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def numbered(count):
    return b"".join(b"%d\n" % number for number in range(count))


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_lines_come_back_as_they_went_in(leat, topic, codec):
    lines = numbered(100_000)
    leat("produce", topic, "--compression", codec, stdin=lines)
    assert leat("consume", topic) == lines


def test_producing_creates_the_topic_and_consuming_does_not(leat, name):
    assert "does not exist" in leat.failure("consume", name)
    leat("produce", name, stdin=b"first\n")
    assert leat("consume", name) == b"first\n"


@pytest.mark.parametrize(
    "saved",
    [
        "a:één\nb:two".encode(),
        "\ufeffa:één\r\n\r\nb:two\r\n\r\n".encode(),
        "a:één\r\nb:two\r\n".encode("utf-16"),
    ],
    ids=["no-last-newline", "bom-crlf-blank-lines", "utf-16"],
)
def test_a_file_reads_the_same_however_it_was_saved(leat, topic, scratch, saved):
    (scratch / "input").write_bytes(saved)
    leat("produce", topic, "-K", ":", "--file", scratch / "input")
    assert leat("consume", topic, "-K", r"\t") == "a\téén\nb\ttwo\n".encode()


def test_a_delimiter_or_whole_input_keeps_every_byte(leat, topic):
    pieces = b"\xff\xfe\r\n\0\0\xef\xbb\xbf\n\0"
    leat("produce", topic, "--delimiter", r"\0", stdin=pieces)
    assert leat("consume", topic, "--delimiter", r"\0") == pieces
    blob = os.urandom(900_000)
    leat("produce", topic, "--whole", stdin=blob)
    assert leat("consume", topic, "--from", 3, "--delimiter", "") == blob


def test_json_keeps_nulls_bytes_headers_and_times(leat, topic):
    binary = base64.b64encode(bytes(range(256))).decode()
    headers = [{"name": "h", "value": None}, {"name": "h", "value_base64": binary}]
    sent = [
        {"key": None, "value": 'say "é"\n', "headers": [], "timestamp": 4_000_000},
        {"key": "", "value": None, "headers": headers, "timestamp": 5_000_000},
        {"key_base64": binary, "value_base64": binary, "headers": [], "timestamp": 6_000_000},
    ]
    leat("topic", "alter", topic, "--set", "retention.ms=-1")
    leat("produce", topic, "--json", stdin=json_lines(*sent))
    leat("produce", topic, "--json", stdin=leat("consume", topic, "--json"))
    place = {"topic": topic, "partition": 0}
    assert leat.records(topic) == [{**place, "offset": n, **r} for n, r in enumerate(sent * 2)]


def test_flags_give_every_record_a_key_headers_and_a_partition(leat, name):
    leat("topic", "create", name, "--partitions", 3)
    leat("produce", name, "--key", "k", "-H", "a=b=c", "--partition", 2, stdin=b"v\n")
    [record] = leat.records(name)
    assert (record["key"], record["partition"]) == ("k", 2)
    assert record["headers"] == [{"name": "a", "value": "b=c"}]
    assert leat("consume", name, "--partition", "0,1") == b""


def test_each_key_keeps_to_one_partition_and_to_its_order(leat, name):
    leat("topic", "create", name, "--partitions", 5)
    leat("produce", name, "-K", ":", stdin=b"".join(b"%d:%d\n" % (n % 50, n) for n in range(5000)))
    records = leat.records(name)
    assert {record["partition"] for record in records} == set(range(5))
    for key in range(50):
        own = [record for record in records if record["key"] == str(key)]
        assert [int(record["value"]) for record in own] == list(range(key, 5000, 50))
        assert len({record["partition"] for record in own}) == 1


def test_each_key_goes_where_the_java_client_puts_it(broker, leat, name):
    leat("topic", "create", name, "--partitions", 7)
    keys = ["", *(f"{'é' * (n % 5)}{n**3}" for n in range(200))]
    records = [{"key": key, "timestamp": 1, "headers": []} for key in keys]
    leat("topic", "alter", name, "--set", "retention.ms=-1")
    produce_with("java", broker, name, [{**record, "value": "java"} for record in records])
    leat("produce", name, "--json", stdin=json_lines(*({**r, "value": "leat"} for r in records)))
    placed = {"java": {}, "leat": {}}
    for record in leat.records(name):
        placed[record["value"]][record["key"]] = record["partition"]
    assert len(placed["java"]) == len(keys)
    assert placed["leat"] == placed["java"]


def test_consuming_starts_at_an_offset_or_a_time_and_stops_at_a_count(leat, topic):
    leat("topic", "alter", topic, "--set", "retention.ms=-1")
    records = [{"value": str(n), "timestamp": 1_700_000_000_000 + n * 1000} for n in range(5)]
    leat("produce", topic, "--json", stdin=json_lines(*records, {"value": "n"}))
    for flags, expected in [
        ("--from 3", b"34n"),
        ("--from 6", b""),
        ("--from end", b""),
        ("--from -2", b"4n"),
        ("--from -99", b"01234n"),
        ("--from 1 --count 2", b"12"),
        ("--follow --count 6", b"01234n"),
        ("--since 1700000001001", b"234n"),
        ("--since 2023-11-14T22:13:23Z", b"34n"),
        ("--since 1h", b"n"),
        ("--since 2200-01-01T00:00:00Z", b""),
    ]:
        assert leat("consume", topic, "-d", "", *flags.split()) == expected, flags
    assert "starts at 0 and ends at 6" in leat.failure("consume", topic, "--from", 7)


def test_each_line_crosses_a_pipeline_while_the_input_is_still_open(leat, topic):
    with (
        leat.start("produce", topic) as producer,
        leat.start("consume", topic, "--follow") as follower,
    ):
        try:
            for line in (b"one\n", b"two\n"):
                producer.stdin.write(line)
                producer.stdin.flush()
                assert follower.stdout.readline() == line
        finally:
            follower.kill()
    assert producer.returncode == 0


def test_a_first_line_shorter_than_a_byte_order_mark_is_not_held_back(leat, topic):
    with leat.start("produce", topic) as producer:
        producer.stdin.write(b"a\n")
        producer.stdin.flush()
        assert leat("consume", topic, "--follow", "--count", 1) == b"a\n"


def test_a_reader_that_stops_early_is_no_error_but_a_full_disk_is(leat, topic):
    leat("produce", topic, stdin=numbered(100_000))
    with leat.start("consume", topic, "--follow") as consumer:
        assert consumer.stdout.readline() == b"0\n"
        consumer.stdout.close()
        assert (consumer.wait(TIMEOUT_SECONDS), consumer.stderr.read()) == (0, b"")
    with open("/dev/full", "wb") as full:
        assert "No space left" in leat.failure("consume", topic, stdout=full)


def test_a_topic_is_altered_in_full_though_nobody_reads_the_output(leat, name):
    leat("topic", "create", name, "--partitions", 1)
    with unread_pipe() as unread:
        changes = ["--set", "segment.ms=9000", "--replication-factor", 1, "--partitions", 2]
        assert leat.run("topic", "alter", name, *changes, stdout=unread)[0] == 0
    assert len(json.loads(leat("topic", "describe", name, "--json"))["partitions"]) == 2


@pytest.mark.parametrize(
    ("flag", "bad_line", "cause"),
    [
        ("-K:", b"keyless", 'no ":" ends the key'),
        ("-K:", b"k:" + b"x" * 2_000_000, "max.message.bytes"),
        ("--json", b'{"value": "x"', "EOF while parsing"),
        ("--json", b'["k", null, "v"]', "expected a JSON object"),
        ("--json", b'{"valeu": "x"}', "unknown field `valeu`"),
        ("--json", b'{"key": "k"}', 'no "value"'),
        ("--json", b'{"value_base64": "?"}', "not base64"),
        ("--json", b'{"value": "x", "partition": 9}', "partition 9"),
        ("--json", b'{"\\u001b[2J": 1}', r"\u{1b}[2J"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_only_those_before_it_are_sent(leat, topic, flag, bad_line, cause):
    good = b'{"value":"good"}\n'
    message = leat.failure("produce", topic, flag, stdin=good + b"\n" + bad_line + b"\n" + good)
    assert "line 3: " in message
    assert cause in message
    assert "1 record acknowledged" in message
    assert len(leat.records(topic)) == 1


def test_input_without_an_end_of_line_is_refused_before_it_fills_memory(leat, topic):
    assert "over 64 MiB" in leat.failure("produce", topic, "--file", "/dev/zero")


def test_a_refusal_by_the_broker_ends_the_command_though_the_input_stays_open(leat, name):
    leat("topic", "create", name, "--set", "cleanup.policy=compact")
    with leat.start("produce", name) as producer:
        producer.stdin.write(b"keyless\n")
        producer.stdin.flush()
        assert producer.wait(TIMEOUT_SECONDS) == 1
        assert b"0 records acknowledged" in producer.stderr.read()


def test_a_topic_is_created_described_altered_and_deleted(leat, name):
    def describe(*flags):
        return json.loads(leat("topic", "describe", name, "--json", *flags))

    leat("topic", "create", name, "--partitions", 2, "--set", "retention.ms=5000000")
    assert "already exists" in leat.failure("topic", "create", name)
    leat("topic", "create", name, "--if-not-exists")
    leat("produce", name, "--partition", 1, stdin=b"a\nb\n")

    summary = {"name": name, "partitions": 2, "replication_factor": 1}
    assert summary in json.loads(leat("topic", "list", "--json"))
    assert [name, "2", "1"] in map(str.split, leat("topic", "list").decode().splitlines())
    assert [partition["end_offset"] for partition in describe()["partitions"]] == [0, 2]
    rows = [line.split() for line in leat("topic", "describe", name).decode().splitlines()]
    assert ["retention.ms", "5000000", "topic"] in rows
    assert {"name": "cleanup.policy", "value": "delete", "overridden": False} in (
        describe("--all")["settings"]
    )

    assert "retension.ms" in leat.failure(
        "topic", "alter", name, "-p", 9, "--set", "retension.ms=1"
    )
    leat("topic", "alter", name, "-p", 3, "--reset", "retention.ms", "--set", "segment.ms=9000")
    assert len(describe()["partitions"]) == 3
    assert describe()["settings"] == [{"name": "segment.ms", "value": "9000", "overridden": True}]

    leat("topic", "delete", name)
    assert "does not exist" in leat.failure("topic", "delete", name)
    leat("topic", "delete", name, "--if-exists")


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ("topic list", "leat serve"),
        ("topic list -b localhost", "HOST:PORT"),
        ("topic list --timeout 0s", "from 1ms to 1day"),
        ("topic alter t", "--partitions"),
        ("topic create t --set retention.ms", "NAME=VALUE"),
        ("consume t --folow", "--follow"),
        ("consume t --since yesterday", "15m"),
        ("consume t --from 2025-06-01", "--since"),
        ("produce t --delimiter ab", "one ASCII character"),
        ("produce t --file missing.txt", "missing.txt"),
        ("produce", "<TOPIC>"),
    ],
)
def test_a_mistake_gets_one_line_with_its_cure(words, cure):
    assert cure in Shell(f"127.0.0.1:{free_port()}").failure(*words.split())
