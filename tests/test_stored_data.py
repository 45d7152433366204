"""Data directories written in each format version keep opening, whole.

An archive in tests/data is never rewritten. A new format version adds one, made by this file:
ARCHIVE_TO=tests/data/format-N.tar.gz scripts/test -k archive
"""

import os
import tarfile
from pathlib import Path

import pytest

from support.batches import batch
from support.calls import Client
from support.transactions import Brokers, Transactor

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


def test_what_this_build_would_archive_opens(new_leat):
    leat = new_leat(SETTINGS)
    fill(leat)
    if path := os.environ.get("ARCHIVE_TO"):
        with tarfile.open(path, "x:gz") as archive:
            archive.add(leat.data_dir, ".")
    check(leat)


@pytest.mark.parametrize("shards", [2, 3])
@pytest.mark.parametrize("version", [1])
def test_every_format_version_opens(new_leat, version, shards):
    leat = new_leat(SETTINGS | {"shards": shards})
    with tarfile.open(Path(__file__).parent / f"data/format-{version}.tar.gz") as archive:
        archive.extractall(leat.data_dir)
    check(leat)
