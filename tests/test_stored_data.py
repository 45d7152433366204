"""Data directories written in each format version keep opening, whole.

An archive in tests/data is never rewritten. A new format version adds one, made by this file:
ARCHIVE_TO=tests/data/format-N.tar.gz scripts/test -k archive
"""

import contextlib
import os
import tarfile
from pathlib import Path

import pytest

from support.batches import batch
from support.calls import Client
from support.errors import Error
from support.registry import Registry, record
from support.security import Site
from support.shell import Shell
from support.transactions import Brokers, Transactor
from support.wire import eventually

TOPIC, GROUP, PRODUCER = "kept", "readers", 7
SETTINGS = {"offset-retention": "100years"}
LARGE = bytes(200_000)


def idempotent(value, sequence):
    return batch(value, producer_id=PRODUCER, producer_epoch=0, sequence=sequence)


def fill(leat):
    """Leaves some of everything in segments, in checkpoints, and only in the journal."""
    with Client(leat.start()) as client:
        assert client.try_create_topic(TOPIC, 2, {"retention.ms": -1}).error_code == 0
        client.append(TOPIC, batch(b"deleted", b"placed"))
        client.append(TOPIC, idempotent(b"first", 0), 1)
    leat.stop()
    with Client(leat.start()) as client:
        client.append(TOPIC, batch(LARGE))
        client.append(TOPIC, batch(b"journalled", codec="gzip"))
        client.append(TOPIC, idempotent(b"second", 1), 1)
        client.delete_records(TOPIC, 1)
        topics = [{"name": TOPIC, "partitions": [{"partition_index": 0, "committed_offset": 2}]}]
        client.call("OffsetCommit", 5, group_id=GROUP, topics=topics)
    leat.kill()


def check(leat):
    with leat, Client(leat) as client:
        assert client.bounds(TOPIC) == (1, 4)
        assert client.values(TOPIC)[-3:] == [b"placed", LARGE, b"journalled"]
        assert client.append(TOPIC, idempotent(b"first", 0), 1) == 0
        assert client.values(TOPIC, 1) == [b"first", b"second"]
        [offsets] = client.call("OffsetFetch", 5, group_id=GROUP, topics=None).topics
        assert [each.committed_offset for each in offsets.partitions] == [2]
        producer = Transactor(Brokers(leat)).started()
        assert (producer.send(TOPIC, b"third", 1), producer.commit()) == (0, 0)
        assert producer.brokers.read_committed(TOPIC, 1)[-1] == b"third"


@contextlib.contextmanager
def logged_in(leat):
    site, before = Site(leat.directory), leat.settings
    leat.settings = before | site.settings()
    with leat:
        yield site.shell(leat)
    leat.settings = before


def fill_since_2(leat):
    """Does the same for transactions, schemas, users, ACLs and quotas."""
    for stage, end in [("saved", leat.stop), ("journalled", leat.kill)]:
        shell, producer = Shell(leat.start().address), Transactor(Brokers(leat), "new", stage)
        shell("topic", "create", stage, "--set", "retention.ms=-1")
        assert producer.started().send(stage, b"aborted") == producer.abort() == Error.NONE
        assert producer.send(stage, b"committed") == Error.NONE
        assert producer.send_offset(stage, stage, 7) == producer.commit() == Error.NONE
        assert producer.send(stage, b"open") == Error.NONE
        Registry(leat).register(stage, record(stage, total="long"))
        shell("user", "create", stage, stdin=b"a password\n")
        end()
        with logged_in(leat) as shell:
            shell("acl", "allow", stage, "--producer", "--topic", stage)
            shell("quota", "set", "--user", stage, "--produce", "1MiB")
            end()


def check_since_2(leat):
    with leat:
        brokers = Brokers(leat)
        for number, stage in enumerate(["saved", "journalled"], 1):
            # This ends the open transaction, if its time-out has not.
            producer = Transactor(brokers, "new", stage).started()
            assert producer.send(stage, b"later") == producer.commit() == Error.NONE
            eventually(lambda it=stage: brokers.read_committed(it) == [b"committed", b"later"])
            assert brokers.stable_offset(stage, stage) == 7
            assert Registry(leat).get(f"/subjects/{stage}/versions/1")["id"] == number
    with logged_in(leat) as shell:
        for kind in ("user", "acl", "quota"):
            listing = str(shell(kind, "list"))
            assert "saved" in listing and "journalled" in listing


def test_what_this_build_would_archive_opens(new_leat):
    leat = new_leat(SETTINGS)
    fill(leat)
    fill_since_2(leat)
    if path := os.environ.get("ARCHIVE_TO"):
        with tarfile.open(path, "x:gz") as archive:
            archive.add(leat.data_dir, ".")
    check(leat)
    check_since_2(leat)


@pytest.mark.parametrize("shards", [2, 3])
@pytest.mark.parametrize("version", [1, 2])
def test_every_format_version_opens(new_leat, version, shards):
    leat = new_leat(SETTINGS | {"shards": shards})
    with tarfile.open(Path(__file__).parent / f"data/format-{version}.tar.gz") as archive:
        archive.extractall(leat.data_dir)
    check(leat)
    if version < 2:
        fill_since_2(leat)
    check_since_2(leat)
