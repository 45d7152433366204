"""Real client libraries write and read records, with their default settings."""

import json
import subprocess

import pytest

from support.batches import CODECS, Record, batch, now_ms, split
from support.calls import Client, unique_name
from support.drivers import Consumers, produce_with

ALL_CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
LIBRARY_CODECS = {
    "java": ALL_CODECS,
    "confluent-kafka": ALL_CODECS,
    "kafka-python": ALL_CODECS,
    "franz-go": ALL_CODECS,
    "sarama": ALL_CODECS,
    "kafkajs": ["none", "gzip"],
}
START = now_ms() - 60_000


def samples():
    shapes = [
        ("key", "value " * 200, [["first", "1"], ["second", "två"]]),
        (None, "no key", []),
        ("no value", None, []),
        ("", "", [["empty", ""]]),
        ("ключ", "値" * 1000, []),
    ]
    return [
        {"partition": 0, "key": key, "value": value, "headers": headers, "timestamp": START + n}
        for n, (key, value, headers) in enumerate(shapes * 20)
    ]


def as_record(sample, offset=None):
    key, value = (
        None if text is None else text.encode() for text in (sample["key"], sample["value"])
    )
    headers = tuple((name, text.encode()) for name, text in sample["headers"])
    return Record(value, key, sample["timestamp"], headers, offset)


def stored_codecs(client, topic):
    return {each.attributes & 7 for each in split(client.fetch(topic).records)}


@pytest.mark.parametrize(
    ("library", "codec"), [(lib, codec) for lib in LIBRARY_CODECS for codec in LIBRARY_CODECS[lib]]
)
def test_what_a_library_writes_is_stored_exactly(broker, client, topic, library, codec):
    produce_with(library, broker, topic, samples(), codec)
    assert list(client.scan(topic)) == [as_record(s, offset) for offset, s in enumerate(samples())]
    assert CODECS[codec][0] in stored_codecs(client, topic)


@pytest.mark.parametrize(
    ("library", "mode"),
    [
        *[(library, "assign") for library in ("java", "confluent-kafka", "kafka-python")],
        *[(library, "eager") for library in ("franz-go", "sarama", "kafkajs")],
    ],
)
def test_a_library_reads_old_and_new_records(broker, client, topic, scratch, library, mode):
    with Consumers(broker, topic, scratch) as consumers:
        consumers.add(library, mode)
        expected = []
        for codec in LIBRARY_CODECS[library]:
            first = client.append(topic, batch(*map(as_record, samples()), codec=codec))
            expected += [as_record(s, offset) for offset, s in enumerate(samples(), first)]
            seen = consumers.await_records(len(expected))
            assert [as_record(event, event["offset"]) for event in seen] == expected


@pytest.mark.parametrize("library", ["java", "confluent-kafka", "kafka-python"])
def test_a_first_write_creates_its_topic(broker, client, library):
    topic = unique_name()
    produce_with(library, broker, topic, samples())
    assert client.bounds(topic) == (0, len(samples()))


def test_consumers_carry_on_across_a_crash(own_broker, scratch):
    with Client(own_broker) as client:
        topic = client.create_topic()
    with Consumers(own_broker, topic, scratch) as consumers:
        names = [
            consumers.add(lib, "assign") for lib in ("java", "confluent-kafka", "kafka-python")
        ]
        for rounds in (1, 2):
            produce_with("confluent-kafka", own_broker, topic, samples())
            seen = consumers.await_records(len(names) * rounds * len(samples()))
            if rounds == 1:
                own_broker.crash_and_restart()
        for name in names:
            offsets = [event["offset"] for event in seen if event["member"] == name]
            assert offsets == list(range(2 * len(samples())))


def kcat(broker, *arguments, lines=""):
    command = ["kcat", "-b", broker.address, *arguments]
    return subprocess.check_output(command, input=lines, text=True, timeout=60)


def test_lines_piped_into_kcat_survive_kill_9(own_broker):
    lines = "".join(f"line {number}\n" for number in range(10_000))
    kcat(own_broker, "-P", "-t", "lines", lines=lines)
    own_broker.crash_and_restart()
    assert kcat(own_broker, "-C", "-t", "lines", "-e", "-q") == lines


@pytest.mark.parametrize("codec", ALL_CODECS)
def test_kcat_keeps_keys_nulls_and_headers(broker, client, topic, codec):
    long = "v" * 1000
    options = ["-K:", "-Z", "-H", "h=1", "-z", codec]
    kcat(broker, "-P", "-t", topic, *options, lines=f"k:{long}\n:keyless\ngone:\n")
    printed = kcat(broker, "-C", "-t", topic, "-e", "-q", "-Z", "-f", "%o %k %s %h\n")
    assert printed == f"0 k {long} h=1\n1 NULL keyless h=1\n2 gone NULL h=1\n"
    assert CODECS[codec][0] in stored_codecs(client, topic)


def test_kcat_lists_topics_and_seeks_by_time_and_from_the_end(broker, client, topic):
    client.append(topic, batch(*map(as_record, samples())))
    assert topic in [each["topic"] for each in json.loads(kcat(broker, "-L", "-J"))["topics"]]
    for start in (f"s@{START + 98}", "-2"):
        assert kcat(broker, "-C", "-t", topic, "-e", "-q", "-o", start, "-f", "%o ") == "98 99 "


def test_kcat_resumes_where_its_group_left_off(broker, client, topic):
    member = ["-G", unique_name(), "-X", "auto.offset.reset=earliest", "-e", "-q", topic]
    for line in ("first", "second"):
        client.append(topic, batch(line.encode()))
        assert kcat(broker, *member) == f"{line}\n"
