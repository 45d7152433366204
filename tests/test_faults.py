"""A short run of the fault test, and evidence that its checker finds what it looks for."""

import os
import re
import shutil
import subprocess

import pytest
from confluent_kafka import Consumer, TopicPartition

from brokers import ROOT
from faults.flatness import keeps_growing
from faults.nemesis import COMMIT_FAULTS, DISK_FAULTS, NETWORK_FAULTS, PROCESS_FAULTS
from support import transactors
from support.history import History, Name, Outcome, Sighting, Transaction, anomalies
from support.traffic import Alarms
from support.transaction_traffic import TransactionTraffic
from support.wire import eventually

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
    "faults",
    [NETWORK_FAULTS, PROCESS_FAULTS + DISK_FAULTS, ("--transactions", *COMMIT_FAULTS, "kill_all")],
    ids=["network", "machines", "transactions"],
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


def test_readers_that_are_shown_aborted_records_are_caught(new_cluster):
    cluster = new_cluster(1)
    traffic = TransactionTraffic(cluster, cluster.create_topic(2), isolation="read_uncommitted")
    with traffic:
        eventually(lambda: "aborted read" in traffic.audit(), 120)


def test_a_producer_that_gives_up_in_a_commit_is_replaced_and_counted(new_cluster, monkeypatch):
    cluster, commit = new_cluster(1), transactors.Librdkafka.commit

    def commit_unheard(producer):
        commit(producer)  # That of a fenced producer fails, and does not count.
        monkeypatch.undo()
        raise transactors.GaveUpError("no answer")

    monkeypatch.setattr(transactors.Librdkafka, "commit", commit_unheard)
    with TransactionTraffic(cluster, cluster.create_topic(2)) as traffic:
        eventually(lambda: traffic.history.gave_up)
        traffic.verify()
    assert traffic.history.gave_up == ["p0: no answer"]


def test_the_checker_excuses_only_a_few_producers_that_give_up():
    assert not anomalies(History(gave_up=["late"] * 2), [])
    assert set(anomalies(History(gave_up=["late"] * 3), [])) == {"too many gave up"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([10, 50, 90, 100, 100, 100, 100, 100, 100], False),
        ([100, 100, 100, 100, 100, 100, 100, 500, 100], False),
        (range(100, 190, 10), True),
        ([100] * 6 + [116] * 3, True),
    ],
    ids=["warming up", "a spike", "a leak", "a late step"],
)
def test_only_lasting_growth_fails_an_endurance_run(values, expected):
    assert keeps_growing(values) is expected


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
    history.readings = [log + log]
    assert not anomalies(history, log)


def transactions(text):
    """ "a0,a1:committed=1 a2:aborted" is a's first two, with the group's offset after the first."""
    for number, word in enumerate(text.split(), start=1):
        names, outcome, offset = re.fullmatch(r"(.*):(\w+)(?:=(.*))?", word).groups()
        names = tuple(each.name for each in sightings(names.replace(",", " ")))
        yield Transaction("a", number, names, Outcome[outcome.upper()], offset and int(offset))


@pytest.mark.parametrize(
    ("ended", "read", "log", "expected"),
    [
        ("a0,a1:committed=1 a2:aborted=1 a3:committed", "a0 a1 - - a3", "a0 a1 - - a3", set()),
        ("a0,a1:unknown=1 a2,a3:unknown=1", "a0", "a0 a1", set()),
        ("a0:aborted=-1", "", "- - a1", set()),
        ("a0,a1:aborted", "", "a0 a1", {"aborted read"}),
        ("a0:aborted", "a0", "", {"aborted read", "uncommitted read"}),
        ("a0,a1:unknown", "a0", "", {"uncommitted read"}),
        ("a0,a1:unknown", "", "a0", {"torn transaction"}),
        ("a0,a1:aborted", "", "- a1", {"torn transaction", "aborted read"}),
        ("a0:committed=-1", "", "a0", {"torn offset"}),
        ("a0:committed a1:unknown=2", "", "a0", {"torn offset"}),
        ("a0:committed a1:aborted=2", "", "a0", {"torn offset"}),
        ("a0:committed a1:committed a2:committed", "a0 - - - a2", "a0 - a1 - a2", {"skipped"}),
    ],
)
def test_the_checker_names_each_anomaly_of_transactions(ended, read, log, expected):
    sent = {Name("a", number) for number in range(4)}
    history = History(sent, readings=[sightings(read)], transactions=list(transactions(ended)))
    assert set(anomalies(history, sightings(log))) == expected


@starts_leat
def test_a_report_of_truncation_is_put_to_the_broker(cluster):
    topic = cluster.create_topic(1)
    for _ in range(3):
        cluster.append(topic, b"v")
    alarms, epoch = Alarms(cluster, topic), cluster.partitions(topic)[0].leader_epoch
    settings = {"bootstrap.servers": cluster.address, "group.id": "g", "auto.offset.reset": "error"}
    with Consumer(settings) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        eventually(lambda: consumer.poll(0.1))
        consumer.seek(TopicPartition(topic, 0, 9, leader_epoch=epoch))
        report = eventually(lambda: (message := consumer.poll(0.1)) is not None and [message])[0]
        assert alarms.take(consumer, report, 1), report.error()
        assert eventually(lambda: consumer.poll(0.1)).offset() == 1
    alarms.positions.append((0, 3, epoch))
    assert alarms.true_ones() == [(0, 9, epoch)]
