"""What scripts/package builds, unpacked and not installed, and the broker's side of systemd."""

import re
import socket
import subprocess

from brokers import ROOT, leat_binary
from support.calls import Client


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_packages_hold_a_working_binary_a_sound_unit_and_their_manuals(scratch):
    deb, tarball = run(
        ROOT / "scripts/package", "--binary", leat_binary(), "--out", scratch
    ).split()
    tree = scratch / "deb"
    run("dpkg-deb", "--raw-extract", deb, tree)
    assert "libc6" in run("dpkg-deb", "--field", deb, "Depends")
    assert (tree / "etc/leat/leat.toml").read_text() == run(
        tree / "usr/bin/leat", "generate", "config"
    )
    assert not (tree / "var").exists(), "dpkg must not own the data directory"
    assert (tree / "usr/share/man/man1/leat-topic-create.1.gz").exists()

    complete = (
        'source "$0"; COMP_WORDS=(leat serve --http-l); COMP_CWORD=2; _leat leat --http-l serve'
    )
    script = tree / "usr/share/bash-completion/completions/leat"
    assert run("bash", "-c", f'{complete}; echo "$COMPREPLY"', script) == "--http-listen\n"

    unit = scratch / "leat.service"
    text = (tree / "lib/systemd/system/leat.service").read_text()
    unit.write_text(text.replace("ExecStart=", f"ExecStart={tree}"))
    run("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)

    names = {name.partition("/")[2] for name in run("tar", "-tf", tarball).split()}
    assert {"bin/leat", "install", "leat.toml", "share/man/man1/leat.1.gz"} <= names


def test_the_config_file_has_every_flag_and_its_defaults_are_valid(new_leat, scratch):
    text = run(leat_binary(), "generate", "config")
    flags = re.findall(r"^ {6}--([\w-]+)", run(leat_binary(), "serve", "--help"), re.M)
    assert re.findall(r"^# .+\n#?([\w-]+) = ", text, re.M) == [it for it in flags if it != "config"]
    config = scratch / "leat.toml"
    config.write_text(re.sub(r'^#([\w-]+ = (?!"[A-Z]))', r"\1", text, flags=re.M))
    assert "\nlog-level" in config.read_text()
    with new_leat({"config": config}) as leat, Client(leat) as client:
        client.create_topic()


def test_systemd_is_told_when_the_port_answers_and_when_the_broker_stops(new_leat, tmp_path):
    name = str(tmp_path / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name)
        systemd.settimeout(60)
        leat = new_leat(wrapper=["env", f"NOTIFY_SOCKET={name}"])
        leat.launch()
        assert systemd.recv(100) == b"READY=1\n"
        with Client(leat) as client:
            client.create_topic()
        assert leat.stop() == 0
        assert systemd.recv(100) == b"STOPPING=1\n"
