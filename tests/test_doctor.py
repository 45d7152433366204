"""`leat doctor`: on a sound machine, a poor one, and a cluster that advertises badly."""

import json
import subprocess
import sys
import tempfile

import pytest

from brokers import HOST, ROOT, free_port, leat_binary

MACHINE_CHECKS = [
    *("kernel", "io_uring", "open files", "locked memory", "file system", "disk space"),
    *("direct I/O", "sync latency", "CPU governor", "NUMA", "interrupts", "settings"),
]


def doctor(*words, wrapper=()):
    """The findings. It fails exactly when one of them does, and each fault has its change."""
    command = [*wrapper, leat_binary(), "doctor", "--json", *words]
    done = subprocess.run(command, capture_output=True, timeout=60)
    findings = json.loads(done.stdout)
    assert done.returncode == any(it["verdict"] == "fail" for it in findings)
    assert all((it["verdict"] == "ok") == (it["change"] is None) for it in findings)
    return findings


def changes(findings, verdict):
    return {it["check"]: it["change"] for it in findings if it["verdict"] == verdict}


def test_a_machine_that_runs_the_tests_passes_and_is_left_as_it_was(scratch):
    findings = doctor("--data-dir", scratch / "not" / "yet")
    assert [it["check"] for it in findings] == MACHINE_CHECKS
    assert not changes(findings, "fail")
    assert not list(scratch.iterdir())


def test_every_fault_of_a_poor_machine_is_named_at_once(scratch):
    wrapper = ["prlimit", "--nofile=512", "--memlock=65536"]
    wrapper += [sys.executable, ROOT / "tests/support/deny_io_uring.py"]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as on_tmpfs:
        config = scratch / "leat.toml"
        config.write_text(f'data-dir = "{on_tmpfs}"\ncores = "1000"\n')
        findings = doctor("--config", config, wrapper=wrapper)
    failures, warnings = changes(findings, "fail"), changes(findings, "warn")
    assert "seccomp" in failures["io_uring"]
    assert "XFS" in failures["direct I/O"]
    assert "--cores" in failures["cores"]
    assert "LimitNOFILE" in warnings["open files"]
    assert "LimitMEMLOCK" in warnings["locked memory"]
    assert "XFS" in warnings["file system"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('listen = "0.0.0.0:1"', "--allow-anonymous"),
        ('admin-password-file = "/nowhere/password"', "/nowhere/password"),
        ('tls-cert-file = "/nowhere/cert"\ntls-key-file = "/nowhere/cert"', "/nowhere/cert"),
        ('peer-listen = "0.0.0.0:1"', "--cluster-secret-file"),
        ('peer-listen = "127.0.0.1:1"\ncluster-secret-file = "/nowhere/secret"', "/nowhere/secret"),
        ('shards = 2\nmemory = "40MiB"', "--memory 64MiB"),
    ],
)
def test_settings_that_a_start_would_refuse_fail(scratch, lines, cause):
    config = scratch / "leat.toml"
    config.write_text(lines)
    finding = doctor("--config", config, "--data-dir", scratch)[-1]
    assert (finding["check"], finding["verdict"]) == ("settings", "fail")
    assert cause in finding["found"]


def test_every_address_of_a_cluster_is_tried_those_of_dead_brokers_too(cluster):
    def verdicts():
        return [it["verdict"] for it in doctor("--addresses-only", "-b", cluster[1].address)]

    assert verdicts() == ["ok"] * 6
    cluster.kill(2)
    assert verdicts() == ["ok", "fail", "ok", "ok", "warn", "ok"]


def test_an_advertised_address_that_leads_elsewhere_or_nowhere(new_leat, scratch):
    stranger, nowhere = new_leat().start(), f"{HOST}:{free_port()}"
    for advertised, fault in [
        (stranger.address, "another cluster"),
        (nowhere, "cannot be reached"),
    ]:
        leat = new_leat({"advertise": advertised}).start()
        finding = doctor("--data-dir", scratch, "-b", leat.address)[-1]
        assert fault in finding["found"]
        assert "--advertise" in finding["change"]
    assert changes(doctor("--addresses-only", "-b", nowhere), "fail").keys() == {"bootstrap"}
