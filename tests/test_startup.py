"""Starting up: in a poor environment it works, and in an impossible one it says why."""

import contextlib
import os
import resource
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from brokers import HOST, ROOT
from support.batches import batch, values_in
from support.calls import Client, fetch_fields, fetched, produce_fields, produced
from support.errors import Error
from support.limits import assert_within_budget
from support.shell import complaint

NOBODY = 65534
ORDINARY_LIMITS = ["prlimit", f"--memlock={8 << 20}", "--nofile=1024"]


def test_a_port_in_use_is_not_shared(new_leat):
    with new_leat() as first:
        second = new_leat()
        second.port = first.port
        line = complaint(second)
    assert first.address in line
    assert "--listen" in line


def test_a_data_directory_in_use_is_left_alone(new_leat):
    with new_leat() as first, Client(first) as client:
        topic = client.create_topic()
        client.append(topic, batch(b"mine"))
        line = complaint(new_leat({"data-dir": first.data_dir}))
        assert str(first.data_dir) in line
        assert "--data-dir" in line
        assert client.values(topic) == [b"mine"]


def test_io_uring_denied_as_in_a_container(new_leat):
    line = complaint(new_leat(wrapper=[sys.executable, ROOT / "tests/support/deny_io_uring.py"]))
    assert "io_uring" in line
    assert "seccomp" in line


def test_a_file_system_without_direct_io(new_leat):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as on_tmpfs:
        line = complaint(new_leat({"data-dir": on_tmpfs}))
    assert "direct I/O" in line
    assert "--data-dir" in line


def test_a_data_directory_that_is_a_file(new_leat):
    leat = new_leat()
    leat.data_dir.write_text("precious")
    assert str(leat.data_dir) in complaint(leat)
    assert leat.data_dir.read_text() == "precious"


def test_a_misspelt_key_in_the_config_file(new_leat, scratch):
    config = scratch / "leat.toml"
    config.write_text('memroy = "1GiB"\n')
    line = complaint(new_leat({"config": config}))
    assert "memroy" in line
    assert "memory" in line


def test_a_misspelt_variable(new_leat):
    line = complaint(new_leat(wrapper=["env", "LEAT_MEMROY=1GiB"]))
    assert "LEAT_MEMROY" in line
    assert "LEAT_MEMORY" in line


def test_too_little_memory(new_leat):
    assert "--memory" in complaint(new_leat({"memory": "1MiB"}))


def test_a_core_that_does_not_exist(new_leat):
    assert "--cores" in complaint(new_leat({"cores": 1000}))


def test_an_address_beyond_loopback_needs_consent(new_leat):
    # In a network namespace of its own, nobody else can reach the open port.
    isolated = ["unshare", "--map-root-user", "--net"]
    leat = new_leat({"listen": "0.0.0.0:0", "advertise": "broker.test:9092"}, wrapper=isolated)
    assert "--allow-anonymous" in complaint(leat)
    leat.settings["allow-anonymous"] = ""
    assert "listening on 0.0.0.0:" in leat.start().log()


def test_clients_are_told_the_advertised_address(new_leat):
    with new_leat({"advertise": "broker.test:1234", "node-id": 7}) as leat, Client(leat) as client:
        [node] = client.call("Metadata", 12, topics=[]).brokers
        assert (node.node_id, node.host, node.port) == (7, "broker.test", 1234)


def test_each_shard_is_pinned_to_a_core(new_leat):
    leat = new_leat({"memory": "64GiB"})
    del leat.settings["shards"]
    threads = os.listdir(f"/proc/{leat.start().pid}/task")
    affinities = [os.sched_getaffinity(int(thread)) for thread in threads]
    assert all({core} in affinities for core in os.sched_getaffinity(0))


@pytest.fixture
def ordinary_leat(new_leat):
    """Leat with a login's usual limits and no privileges, even when the tests run as root."""
    leat = new_leat({"zero-copy": "always"}, wrapper=ORDINARY_LIMITS)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        if os.geteuid() == 0:
            os.chown(home, NOBODY, NOBODY)
            leat.binary, leat.data_dir = shutil.copy(leat.binary, home), Path(home, "data")
            identity = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            leat.wrapper = [*ORDINARY_LIMITS, "setpriv", *identity]
        with leat:
            yield leat


def test_an_ordinary_user_runs_thousands_of_partitions(ordinary_leat):
    leat, partitions = ordinary_leat, range(3000)
    values = {partition: b"%5000d" % partition for partition in partitions}
    with Client(leat) as client:
        topic = client.create_topic(len(partitions))
    for rounds, ending in enumerate([leat.kill, leat.stop, leat.kill], start=1):
        with Client(leat) as client:
            for first in partitions[::500]:
                batches = {p: batch(values[p]) for p in range(first, first + 500)}
                results = produced(client.call("Produce", 12, **produce_fields(topic, batches)))
                assert {result.error_code for result in results.values()} == {Error.NONE}
        assert_within_budget(leat)
        ending()
        with Client(leat.start()) as client:
            for first in partitions[::100]:
                offsets = dict.fromkeys(range(first, first + 100), rounds - 1)
                results = fetched(client.call("Fetch", 12, **fetch_fields(topic, offsets)))
                assert all(values_in(results[p].records) == [values[p]] for p in offsets)
    with Client(leat) as client:
        assert all(client.values(topic, p) == [values[p]] * 3 for p in partitions[::7])


def test_more_connections_than_open_files_do_not_stop_the_log(ordinary_leat):
    leat = ordinary_leat
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Client(leat) as client, contextlib.ExitStack() as crowd:
        topic = client.create_topic(partitions=50)
        for _ in range(1100):
            crowd.enter_context(socket.create_connection((HOST, leat.port), timeout=30))
        for partition in range(50):
            assert client.append(topic, batch(bytes(500_000)), partition) == 0
    with Client(leat) as client:
        assert client.values(topic) == [bytes(500_000)]
