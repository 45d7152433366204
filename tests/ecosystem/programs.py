"""Programs that run beside a test, and a reader for what they commit."""

import json
import subprocess

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from support.calls import unique_name
from support.traffic import IMPATIENT, PASSING
from support.wire import eventually

# Long enough for a JVM to start, or a session to expire, on a machine that is busy.
PATIENCE_SECONDS = 240


class Program:
    """A process that is expected to keep running until the test ends it."""

    def __init__(self, command, directory):
        directory.mkdir()
        self.command = command
        self._output, self._log = directory / "output", directory / "log"
        self.start()

    def start(self):
        with self._output.open("ab") as output, self._log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": log}
            self.process = subprocess.Popen(self.command, **streams)
        self._is_wanted = True

    def kill(self):
        self._is_wanted = False
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.wait()

    def wait(self):
        self._is_wanted = False
        return self.process.wait(PATIENCE_SECONDS)

    def check(self):
        assert not self._is_wanted or self.process.poll() in (None, 0), "a program has failed"

    def lines(self):
        """The whole lines that it has printed, in all of its runs."""
        return self._output.read_text().split("\n")[:-1]

    def events(self, name):
        """Kafka's verifiable tools print a JSON object on each line."""
        return [event for event in map(json.loads, self.lines()) if event["name"] == name]

    def log(self):
        return self._log.read_text(errors="replace")


class Programs(list):
    def __init__(self, directory):
        self.directory = directory

    def start(self, command):
        self.append(Program(command, self.directory / f"program-{len(self)}"))
        return self[-1]

    def await_that(self, condition):
        """As `eventually`, but it gives up as soon as a program fails."""

        def attempt():
            for program in self:
                program.check()
            return condition()

        return eventually(attempt, PATIENCE_SECONDS)


class CommittedReader:
    """Follows a topic from its start, with read_committed."""

    def __init__(self, cluster, topic):
        self._records = []
        settings = {"bootstrap.servers": cluster.address, "group.id": unique_name()}
        self._consumer = Consumer(settings | IMPATIENT | {"isolation.level": "read_committed"})
        partitions = range(len(cluster.partitions(topic)))
        self._consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in partitions])

    def records(self):
        """The partition, key and value of each record so far."""
        while (message := self._consumer.poll(0)) is not None:
            if error := message.error():
                assert error.code() in PASSING, error
            else:
                key, value = message.key() or b"", message.value()
                self._records.append((message.partition(), key.decode(), value.decode()))
        return self._records

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._consumer.close()


def properties(path, settings):
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return str(path)
