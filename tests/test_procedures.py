"""The procedures of docs/production.md and docs/operations.md. Replacing a disk or a broker, and
a rolling restart, are among the tests of clusters."""

import json
import re
import shutil
import socket
import ssl
import subprocess
import time
import urllib.request

import pytest

from brokers import ROOT, leat_binary
from clusters import PEER_PORT, private_subnet
from support.security import b64
from support.shell import Shell
from support.wire import eventually

LARGE = bytes(300_000)
YEAR_SECONDS = 365 * 86_400


def back_up(leat, scratch):
    return shutil.copytree(leat.data_dir, scratch / "backups" / leat.directory.name)


def restore(leat, backup):
    shutil.rmtree(leat.data_dir)
    shutil.copytree(backup, leat.data_dir)
    assert b"no damage" in Shell(leat.address)("log", "verify", leat.data_dir)


def test_the_production_pages_own_commands_make_a_secured_cluster(new_leat, scratch):
    """Its hosts become loopback addresses, and each one's directory stands for its /etc/leat."""
    subnet, secrets = private_subnet(), scratch / "leat-secrets"
    page = (ROOT / "docs/production.md").read_text()
    page = re.sub(r"leat-(\d)\.example\.com", rf"{subnet}.\1", page)
    page = re.sub(r":(9092|8081|9192)", r":1\1", page)
    page = re.sub(r"sudo (-u leat )?", "", page).replace("/etc/leat", "$PWD/$host")
    page = page.replace("0.0.0.0", "$host").replace("DNS:", "IP:")
    steps = dict(re.findall(r"^## (\d)\..*?```sh\n(.*?)```", page, re.M | re.S))

    def paste(commands, directory=secrets):
        variables = {"PATH": f"{scratch}:/usr/bin:/bin", "LEAT_DATA_DIR": scratch}
        command = ["bash", "-ec", commands]
        done = subprocess.run(command, cwd=directory, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    (scratch / "leat").symlink_to(leat_binary())
    paste(steps["1"] + steps["2"], scratch)
    brokers = []
    for node in (1, 2, 3):
        assert "logins on, TLS on" in paste(f"id={node} host={subnet}.{node}\n" + steps["4"])
        config = secrets / f"{subnet}.{node}" / "leat.toml"
        brokers.append(new_leat({"config": config, "listen": None, "http-listen": None}))
        brokers[-1].launch()
    for leat in brokers:
        leat.await_ready()
    output = paste(steps["6"] + steps["7"] + steps["8"])
    assert output.count(" up ") == 3
    assert "\nhello\n" in output

    login = b64(b"prometheus:" + (secrets / "leat-password").read_bytes().strip())
    scrape = urllib.request.Request(f"https://{subnet}.1:18081/metrics")
    scrape.add_header("Authorization", f"Basic {login}")
    https = urllib.request.HTTPSHandler(
        context=ssl.create_default_context(cafile=secrets / "ca.pem")
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(scrape) as reply:
        [expiry] = re.findall(rb"^leat_certificate_expiry_time_seconds (.+)", reply.read(), re.M)
    assert float(expiry) == pytest.approx(time.time() + YEAR_SECONDS, abs=3600)


def test_a_lone_broker_is_restored_on_another_server(new_leat):
    leat, other = new_leat().start(), new_leat({"shards": 3})
    Shell(leat.address)("produce", "orders", stdin=b"small\n" + LARGE)
    assert leat.stop() == 0
    other.data_dir.mkdir()
    restore(other, leat.data_dir)
    assert Shell(other.start().address)("consume", "orders") == b"small\n" + LARGE + b"\n"


def test_a_cluster_that_was_copied_while_stopped_goes_back_to_that_moment(cluster, scratch):
    topic, deleted = cluster.create_topic(), cluster.create_topic()
    cluster.append(topic, b"small", LARGE)
    cluster.append(deleted, b"kept")
    cluster.commit("group", topic, 1)
    assert [leat.stop() for leat in cluster.brokers.values()] == [0, 0, 0]
    backups = {node: back_up(leat, scratch) for node, leat in cluster.brokers.items()}

    cluster.start().await_rest()
    cluster.shell("produce", topic, stdin=b"later")
    cluster.commit("group", topic, 3)
    cluster.shell("topic", "delete", deleted)
    cluster.kill()
    for node, backup in backups.items():
        restore(cluster[node], backup)

    cluster.start().await_rest()
    assert cluster.values(deleted) == [b"kept"]
    assert cluster.committed("group") == [1]
    assert cluster.append(topic, b"anew") == 2
    assert cluster.values(topic) == [b"small", LARGE, b"anew"]


def test_an_old_copy_that_its_leader_finds_out_exits_and_is_replaced(cluster, scratch):
    topic = cluster.create_topic(on=[1, 2, 3])
    cluster.append(topic, b"before")
    # A controller that took over later would not know what this broker had acknowledged.
    node = cluster.others(json.loads(cluster.shell("cluster", "status", "--json"))["controller"])[
        -1
    ]
    cluster[node].stop()
    backup = back_up(cluster[node], scratch)
    cluster.start(node).await_rest()
    cluster.append(topic, LARGE)
    cluster.create_topic()
    cluster.await_rest()
    cluster[node].stop()
    restore(cluster[node], backup)

    cluster[node].launch()
    assert cluster[node].process.wait(timeout=60) == 1
    assert "start it with an empty one" in cluster[node].log()
    cluster.wipe(node)
    cluster.start(node).await_rest()
    cluster.move(topic, [node])
    assert cluster.values(topic) == [b"before", LARGE]


@pytest.mark.parametrize("version", [1, 255])
def test_a_broker_of_another_peer_protocol_is_told_ours_and_refused(new_leat, version):
    host = f"{private_subnet()}.1"
    leat = new_leat({"peer-listen": f"{host}:{PEER_PORT}"}).start()
    greeting = b"leat-peer" + bytes([version]) + b"whatever that version sends"
    with socket.create_connection((host, PEER_PORT), timeout=30) as peer:
        peer.sendall(len(greeting).to_bytes(4) + greeting)
        with peer.makefile("rb") as stream:
            assert stream.read()[4:].startswith(b"leat-peer\x02")
    eventually(lambda: f"version {version} of the peer protocol" in leat.log())
    assert leat.stop() == 0
