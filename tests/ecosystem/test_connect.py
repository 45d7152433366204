"""Kafka Connect in distributed mode, which keeps all of its state in topics."""

import json
import urllib.error
import urllib.request

import pytest

from brokers import HOST, free_port
from support.drivers import java_program

from .programs import CommittedReader, properties

CONNECT = "org.apache.kafka.connect"
PLUGINS = {"source.SourceConnector": "NumberSource", "sink.SinkConnector": "FileSink"}
SETTINGS = {
    "group.id": "connect",
    "config.storage.topic": "connect-configs",
    "offset.storage.topic": "connect-offsets",
    "status.storage.topic": "connect-statuses",
    "key.converter": f"{CONNECT}.storage.StringConverter",
    "value.converter": f"{CONNECT}.storage.StringConverter",
    "plugin.discovery": "service_load",
    "offset.flush.interval.ms": 500,
    "scheduled.rebalance.max.delay.ms": 0,
    "consumer.isolation.level": "read_committed",
    "consumer.session.timeout.ms": 10_000,
}


class Worker:
    def __init__(self, programs, settings):
        self.programs, self.url = programs, f"http://{HOST}:{free_port()}"
        services = programs.directory / "META-INF/services"
        services.mkdir(parents=True, exist_ok=True)
        for kind, plugin in PLUGINS.items():
            (services / f"{CONNECT}.{kind}").write_text(plugin)
        path = programs.directory / f"worker-{len(programs)}.properties"
        file = properties(path, SETTINGS | settings | {"listeners": self.url})
        main = f"{CONNECT}.cli.ConnectDistributed"
        self.program = programs.start(java_program(main, file, class_path=[programs.directory]))

    def call(self, method, path, body=None):
        """Repeats the request for as long as the worker is starting or rebalancing."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, data, headers, method=method)

        def attempt():
            try:
                with urllib.request.urlopen(request, timeout=120) as reply:
                    return reply.read() or b"null"
            except urllib.error.HTTPError as error:
                print(method, path, error.code, cause := error.read())
                assert error.code in (404, 409, 500, 503), cause
            except OSError:
                pass
            return None

        return json.loads(self.programs.await_that(attempt))

    def offsets(self, connector):
        """The sum of a connector's stored offsets."""
        stored = self.call("GET", f"/connectors/{connector}/offsets")["offsets"]
        return sum(sum(each["offset"].values()) for each in stored)


@pytest.mark.parametrize("exactly_once", ["disabled", "enabled"])
def test_connectors_and_their_offsets_outlive_every_worker_and_broker(
    cluster, programs, scratch, exactly_once
):
    topic, file = cluster.create_topic(partitions=3), scratch / "sunk"
    file.touch()
    source = {"name": "source", "connector.class": "NumberSource", "topic": topic, "end": "300"}
    sink = {"name": "sink", "connector.class": "FileSink", "topics": topic, "file": str(file)}
    settings = {"bootstrap.servers": cluster.address, "exactly.once.source.support": exactly_once}
    first, second = Worker(programs, settings), Worker(programs, settings)

    def await_each_number_once(end):
        programs.await_that(lambda: first.offsets("source") == end)
        programs.await_that(lambda: len(file.read_text().split()) >= end)
        assert sorted(map(int, file.read_text().split())) == list(range(end))
        with CommittedReader(cluster, topic) as reader:
            programs.await_that(lambda: len(reader.records()) >= end)
            assert sorted(int(value) for *_, value in reader.records()) == list(range(end))

    first.call("PUT", "/connectors/source/config", source)
    second.call("PUT", "/connectors/sink/config", sink)
    await_each_number_once(300)
    # A sink is only promised each record at least once, unless it ends in good order.
    second.program.stop()
    first.program.stop()

    cluster.kill()
    cluster.start().await_rest()
    first.program.start()
    for connector in (source, sink):
        assert first.call("GET", f"/connectors/{connector['name']}/config") == connector
    assert first.offsets("source") == 300
    assert first.offsets("sink") >= 300
    first.call("PUT", "/connectors/source/config", source | {"end": "600"})
    await_each_number_once(600)

    for name in ("source", "sink"):
        first.call("PUT", f"/connectors/{name}/stop")
        first.call("DELETE", f"/connectors/{name}/offsets")
        programs.await_that(lambda name=name: first.offsets(name) == 0)
