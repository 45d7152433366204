"""Runs the real client libraries, through the drivers in tests/clients."""

import functools
import json
import subprocess
import sys

from brokers import JVM_QUICK_START, ROOT

from .calls import unique_name
from .schema import kafka_jars
from .wire import eventually


@functools.cache
def built(language):
    return subprocess.check_output([ROOT / "scripts/build-client", language], text=True).strip()


def java_program(main_class, *arguments, class_path=()):
    """The command line of a class in tests/clients/java, or in Kafka's jars."""
    options = [*JVM_QUICK_START.split(), "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    class_path = ":".join(map(str, [built("java"), f"{kafka_jars()}/*", *class_path]))
    return ["java", *options, "-cp", class_path, main_class, *map(str, arguments)]


def driver(library):
    match library:
        case "confluent-kafka" | "kafka-python":
            return [sys.executable, ROOT / "tests/clients/python_driver.py", library]
        case "franz-go" | "sarama":
            return [f"{built('go')}/driver", library]
        case "kafkajs":
            return ["node", f"{built('node')}/driver.js"]
        case "java":
            return java_program("Driver")


def produce_with(library, broker, topic, records, codec="none"):
    lines = "".join(f"{json.dumps(record)}\n" for record in records)
    command = [*driver(library), "produce", broker.address, topic, codec]
    subprocess.run(command, input=lines, text=True, check=True, timeout=120)


class Consumers:
    """The members of one group. All append to one file, which puts their events in order."""

    def __init__(self, broker, topic, directory):
        self.broker, self.topic, self.group = broker, topic, unique_name()
        self.members = {}
        path = directory / f"{self.group}.events"
        self._writer, self._reader = path.open("ab", buffering=0), path.open("rb")
        self._events, self._partial_line = [], b""

    def add(self, library, mode, name=None):
        name = name or f"{library}-{unique_name()}"
        arguments = ["consume", self.broker.address, self.topic, mode, self.group, name]
        command = [*driver(library), *arguments]
        self.members[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=self._writer)
        return name

    def leave(self, name):
        process = self.members.pop(name)
        with process:
            process.stdin.close()
            try:
                assert process.wait(timeout=60) == 0
            finally:
                process.kill()
        self._note_gone(name)

    def kill(self, name):
        with self.members.pop(name) as process:
            process.kill()
        self._note_gone(name)

    def events(self):
        for name, process in self.members.items():
            assert process.poll() is None, f"{name} has exited"
        *lines, self._partial_line = (self._partial_line + self._reader.read()).split(b"\n")
        self._events += map(json.loads, lines)
        return self._events

    def records(self):
        return [event for event in self.events() if event["event"] == "record"]

    def await_records(self, count):
        eventually(lambda: len(self.records()) >= count)
        return self.records()

    def owners(self):
        """Who has each partition now. Fails if one ever had two owners, or a reader besides."""
        owners = {}
        for event in self.events():
            member = event["member"]
            match event["event"]:
                case "assigned":
                    for partition in event["partitions"]:
                        assert owners.setdefault(partition, member) == member, (event, owners)
                case "record":
                    assert owners.get(event["partition"]) == member, (event, owners)
                case "revoked" | "gone":
                    given_up = event.get("partitions", owners)
                    owners = {p: m for p, m in owners.items() if m != member or p not in given_up}
        return owners

    def await_balance(self, partitions, seconds=90):
        """Waits until the live members share the partitions evenly, and returns who has each."""

        def balanced():
            owners = self.owners()
            shares = [list(owners.values()).count(name) for name in self.members]
            return sum(shares) == partitions and max(shares) - min(shares) <= 1 and owners

        return eventually(balanced, seconds)

    def _note_gone(self, name):
        self._writer.write(f"{json.dumps({'event': 'gone', 'member': name})}\n".encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.members):
            self.kill(name)
        self._writer.close()
        self._reader.close()
