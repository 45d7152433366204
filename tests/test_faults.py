"""A short run of the fault test, and evidence that its checker finds what it looks for."""

import os
import re
import shutil
import subprocess

import pytest

from brokers import ROOT
from faults.nemesis import DISK_FAULTS, NETWORK_FAULTS, PROCESS_FAULTS
from support.history import History, Name, Sighting, anomalies

needs_namespaces = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
starts_leat = pytest.mark.leat_only("starts Leat itself")


def run_faults(*faults):
    """The exit status and the output."""
    command = ["timeout", "280", ROOT / "scripts/faults", *faults]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


@needs_namespaces
@starts_leat
@pytest.mark.parametrize(
    "faults", [NETWORK_FAULTS, PROCESS_FAULTS + DISK_FAULTS], ids=["network", "machines"]
)
def test_no_fault_breaks_a_promise(faults):
    status, output = run_faults(*faults)
    assert status == 0, output


@needs_namespaces
@starts_leat
def test_disks_that_forget_acknowledged_writes_are_caught():
    status, output = run_faults("forget")
    assert status == 1, output
    assert "\nlost: " in output
    assert "\nuncommitted read: " in output
    shutil.rmtree(re.search("stay in (.*)", output)[1])


def sightings(text):
    """ "a0 - b1" is producer a's record 0 at offset 0, and b's record 1 at offset 2."""
    words = enumerate(text.split())
    return [Sighting(0, at, Name(word[0], int(word[1]))) for at, word in words if word != "-"]


@pytest.mark.parametrize(
    ("acknowledged", "read", "log", "expected"),
    [
        ("a0 b0 a1", "a0 b0", "a0 b0 a1", set()),
        ("a0", "a0 a1", "a0 a1 a2", set()),
        ("a0 a1", "", "a0", {"lost"}),
        ("a0 a1", "", "a0 b0", {"lost", "offset changed its record"}),
        ("a0", "a0 a1", "a0", {"uncommitted read"}),
        ("a0 a1", "", "a0 a1 a1", {"duplicated"}),
        ("a1 a0", "", "a1 a0", {"reordered"}),
        ("", "a0 b0", "b0 a0", {"offset changed its record"}),
        ("- a0", "", "a0", {"moved"}),
        ("", "a0 - a2", "a0 a1 a2", {"skipped"}),
        ("", "", "a0 - a2", {"skipped"}),
        ("a0", "", "a0 z0", {"never sent"}),
    ],
)
def test_the_checker_names_each_anomaly(acknowledged, read, log, expected):
    sent = {Name(producer, number) for producer in "ab" for number in range(3)}
    history = History(sent, sightings(acknowledged), [sightings(read)])
    assert set(anomalies(history, sightings(log))) == expected


def test_the_checker_notices_a_reader_going_backwards():
    log = sightings("a0 a1")
    history = History({each.name for each in log}, readings=[log[::-1]])
    assert set(anomalies(history, log)) == {"read out of order"}
