"""`leat cluster`, the private API behind it, and the script that runs a local cluster."""

import json
import os
import random
import signal
import struct
import subprocess

import pytest

from brokers import ROOT, leat_binary
from support.calls import Client
from support.shell import Shell
from support.wire import eventually, framed

ADMINISTER = 21_000


def status(shell):
    return json.loads(shell("cluster", "status", "--json"))


def test_a_drain_is_awaited_and_can_be_cancelled(cluster):
    cluster.create_topic(6, replication_factor=2)
    assert b"drained broker 3" in cluster.shell("cluster", "drain", 3)
    assert [broker["replicas"] for broker in status(cluster.shell)["brokers"]] == [6, 6, 0]
    assert b"up,drained" in cluster.shell("cluster", "status")
    cluster.shell("cluster", "drain", 3, "--cancel")
    eventually(lambda: status(cluster.shell)["brokers"][2]["replicas"] > 0)


def test_a_lone_broker_has_a_status_and_refuses_what_needs_more(new_leat):
    shell = Shell(new_leat({}).start().address)
    shell("topic", "create", "orders")
    assert [broker["leaders"] for broker in status(shell)["brokers"]] == [1]
    assert "orders" in shell.failure("topic", "alter", "orders", "--replication-factor", 2)
    shell.failure("cluster", "drain", 1)
    shell.failure("cluster", "remove", 1)


@pytest.mark.parametrize(("version", "body"), [(0, b""), (0, b"\x7f"), (0, b"\4\xff"), (1, b"\0")])
def test_a_malformed_private_request_costs_only_its_connection(new_leat, version, body):
    leat = new_leat({}).start()
    with Client(leat) as client:
        client.socket.sendall(framed(struct.pack(">hhih", ADMINISTER, version, 7, -1) + body))
        assert client.is_closed_by_broker()
    assert status(Shell(leat.address))["controller"] == 1


def test_the_script_runs_three_brokers_until_it_is_interrupted(scratch):
    # Below the range that the kernel picks free ports from.
    port = random.randrange(20_000, 30_000)
    settings = {"FIRST_PORT": port, "CLUSTER_DIR": scratch, "BROKER_BINARY": leat_binary()}
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    shell = Shell(f"127.0.0.1:{port}")
    with subprocess.Popen(ROOT / "scripts/cluster", env=environment) as script:
        try:
            eventually(lambda: shell.run("cluster", "status")[0] == 0)
            eventually(lambda: sum(broker["is_up"] for broker in status(shell)["brokers"]) == 3)
        finally:
            script.send_signal(signal.SIGTERM)
    shell.failure("cluster", "status")
