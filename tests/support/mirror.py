"""Runs `leat mirror` between two brokers or clusters, and compares their logs."""

import contextlib
import json
import re
import subprocess

from brokers import leat_binary

from .batches import LENGTH_END, records_in, split
from .calls import EARLIEST, Client, fetch_fields, fetched
from .errors import Error
from .shell import Shell
from .transactions import Brokers
from .wire import eventually

COMPACTED = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
# What a mirror adds to each producer id.
PRODUCER_ID_STEP = 1 << 48
KEPT_FIELDS = ("base_offset", "next_offset", "attributes", "base_timestamp", "max_timestamp")
KEPT_FIELDS += ("producer_epoch", "sequence", "count", "payload")


class Mirror:
    """Inside a `with` block, it runs continuously."""

    def __init__(self, directory, source, target, topics, *flags):
        self.source, self.target, self.shell = source, target, Shell(target.address)
        self.to = ["--to", target.address, "--topics", topics]
        self.flags = ["--from", source.address, *self.to, *map(str, flags)]
        self._log, self.process = directory / f"mirror-{id(self)}.log", None

    def start(self):
        with self._log.open("ab") as log:
            command = [leat_binary(), "mirror", *self.flags, "--interval", "100ms"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return self._log.read_text()

    def await_notice(self, pattern):
        return eventually(lambda: re.search(pattern, self.log()))

    def once(self):
        return self.shell("mirror", "--once", *self.flags).decode()

    def failure(self, *words):
        """All that a run which must fail complains of."""
        status, _, complaints = self.shell.run("mirror", *(words or ["--once"]), *self.flags)
        assert status == 1, complaints
        return complaints

    def promote(self, with_source=True):
        return self.shell("mirror", "promote", *(self.flags if with_source else self.to)).decode()

    def status(self):
        statuses = json.loads(self.shell("mirror", "status", "--json", *self.flags))
        return {status["topic"]: status for status in statuses}

    def await_caught_up(self, *topics):
        def is_level():
            assert self.process.poll() is None, "the mirror has exited"
            statuses = self.status()
            return all(statuses.get(topic, {}).get("lag") == 0 for topic in topics)

        eventually(is_level, 120)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        print(self.log())


def brokers_of(side):
    return Brokers(*getattr(side, "brokers", {1: side}).values())


def settings_of(broker, topic):
    with Client(broker) as client:
        resources = [{"resource_type": 2, "resource_name": topic, "configuration_keys": None}]
        [result] = client.call("DescribeConfigs", 4, resources=resources).results
    return {config.name: config.value for config in result.configs}


def commit(broker, group, topic, offset, metadata=""):
    brokers = brokers_of(broker)
    brokers.ask("FindCoordinator", 3, key=group)
    partitions = [{"committed_offset": offset, "committed_metadata": metadata}]
    fields = {"group_id": group, "topics": [{"name": topic, "partitions": partitions}]}
    answer = brokers.ask("OffsetCommit", 8, lambda it: it.topics[0].partitions[0], **fields)
    assert answer.error_code == Error.NONE


def committed(broker, group, topic):
    return brokers_of(broker).fetch_offset(group, topic).committed_offset


def stored(side, topic, partition=0):
    """A partition's start and end, and its batches that have records, with those decoded."""
    brokers = brokers_of(side)
    query = {"partition_index": partition, "timestamp": EARLIEST}
    fields = {"replica_id": -1, "topics": [{"name": topic, "partitions": [query]}]}
    start = brokers.ask("ListOffsets", 7, lambda it: it.topics[0].partitions[0], **fields).offset
    offset, batches = start, []
    while True:
        fields = fetch_fields(topic, {partition: offset})
        result = brokers.ask("Fetch", 12, lambda reply: fetched(reply)[partition], **fields)
        assert result.error_code == 0, result
        if offset >= result.high_watermark:
            return (start, result.high_watermark), batches
        data = result.records
        for each in split(data):
            size, offset = LENGTH_END + each.length, each.next_offset
            each.records, data = records_in(data[:size]), data[size:]
            batches += [each] if each.count else []


def assert_copied(source, target, topic, partitions=1, hops=1):
    """The copy has the very batches of the source, apart from their producer ids."""
    for partition in range(partitions):
        bounds, originals = stored(source, topic, partition)
        copy_bounds, copies = stored(target, topic, partition)
        assert copy_bounds == bounds
        assert [each.base_offset for each in copies] == [each.base_offset for each in originals]
        for original, copy in zip(originals, copies, strict=True):
            assert [name for name in KEPT_FIELDS if vars(copy)[name] != vars(original)[name]] == []
            step = hops * PRODUCER_ID_STEP if original.producer_id >= 0 else 0
            assert copy.producer_id == original.producer_id + step


@contextlib.contextmanager
def stopped(mirror):
    mirror.kill()
    yield
    mirror.start()
