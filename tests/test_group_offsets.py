"""Committed offsets on the wire: storing, fetching, deleting and expiring them."""

import time
import uuid

import pytest

from support.calls import MIB, unique_name
from support.errors import Error
from support.groups import Outsider, subscription
from support.wire import eventually, kafka_versions


def fetch_offsets(admin, topic, partitions, version):
    """`topic` is a name, or from version 10 an id."""
    topics = [{"topic_id" if version >= 10 else "name": topic, "partition_indexes": partitions}]
    asked = {"group_id": admin.group, "topics": topics}
    if version < 8:
        return admin.call("OffsetFetch", version, **asked).topics[0].partitions
    return admin.call("OffsetFetch", version, groups=[asked]).groups[0].topics[0].partitions


@pytest.mark.parametrize("version", kafka_versions("OffsetFetch"))
def test_an_offset_comes_back_as_stored_in_every_version(admin, version):
    name = admin.create_topic(partitions=2)
    topic = admin.describe_topic(name).topic_id if version >= 10 else name
    extras = {"committed_metadata": "é" * 10, "committed_leader_epoch": 3}
    assert admin.commit(topic, {0: 42}, version=max(version, 2), **extras) == [Error.NONE]
    found = fetch_offsets(admin, topic, [0, 1, 9], version)
    assert [(p.partition_index, p.error_code, p.committed_offset, p.metadata) for p in found] == [
        (0, Error.NONE, 42, "é" * 10),
        (1, Error.NONE, -1, ""),
        (9, Error.NONE, -1, ""),
    ]
    if version >= 6:
        assert [p.committed_leader_epoch for p in found] == [3, -1, -1]


def test_metadata_and_leader_epoch_outlive_a_crash(own_broker):
    with Outsider(own_broker) as admin:
        topic = admin.create_topic()
        extras = {"committed_metadata": "m" * 4096, "committed_leader_epoch": 3}
        assert admin.commit(topic, {0: 42}, **extras) == [Error.NONE]
        own_broker.crash_and_restart()
        admin.reconnect()
        [found] = fetch_offsets(admin, topic, [0], 9)
        assert (found.metadata, found.committed_leader_epoch) == tuple(extras.values())


def test_offsets_of_unknown_topics_and_partitions_are_refused_one_by_one(admin, topic):
    assert admin.commit(topic, {0: 1, 1: 1}) == [Error.NONE, Error.UNKNOWN_TOPIC_OR_PARTITION]
    assert admin.commit(unique_name(), {0: 1}) == [Error.UNKNOWN_TOPIC_OR_PARTITION]
    assert admin.commit(uuid.uuid4(), {0: 1}, version=10) == [Error.UNKNOWN_TOPIC_ID]
    assert fetch_offsets(admin, uuid.uuid4(), [0], 10)[0].error_code == Error.UNKNOWN_TOPIC_ID
    (missing,) = fetch_offsets(admin, unique_name(), [0], 9)
    assert (missing.error_code, missing.committed_offset) == (Error.NONE, -1)
    assert admin.committed() == {(topic, 0): 1}


def test_metadata_may_be_null_or_up_to_4096_bytes(admin, topic):
    assert admin.commit(topic, {0: 1}, committed_metadata="m" * 4096) == [Error.NONE]
    too_large = admin.commit(topic, {0: 2}, committed_metadata="m" * 4097)
    assert too_large == [Error.OFFSET_METADATA_TOO_LARGE]
    assert admin.commit(topic, {0: 3}, committed_metadata=None) == [Error.NONE]
    assert fetch_offsets(admin, topic, [0], 9)[0].metadata == ""


def test_only_members_commit_to_a_live_group(admin, member, topic):
    assert admin.commit(topic, {0: 1}, epoch=1, version=8) == [Error.ILLEGAL_GENERATION]
    assert admin.commit(topic, {0: 1}, epoch=1, version=9) == [Error.GROUP_ID_NOT_FOUND]
    one = member().found()
    assert admin.commit(topic, {0: 2}) == [Error.UNKNOWN_MEMBER_ID]
    assert one.commit(topic, {0: 3}, epoch=2) == [Error.ILLEGAL_GENERATION]
    assert one.commit(topic, {0: 4}) == [Error.NONE]
    assert admin.committed() == {(topic, 0): 4}
    one.leave()
    assert admin.commit(topic, {0: 5}) == [Error.NONE]


def test_one_request_fetches_for_several_groups(broker, admin, topic):
    with Outsider(broker) as other:
        admin.commit(topic, {0: 1})
        other.commit(topic, {0: 2})
    asked = [{"group_id": name, "topics": None} for name in (admin.group, other.group, "nobody")]
    groups = admin.call("OffsetFetch", 8, groups=asked).groups
    found = {g.group_id: [t.partitions[0].committed_offset for t in g.topics] for g in groups}
    assert found == {admin.group: [1], other.group: [2], "nobody": []}


def test_offsets_and_groups_are_deleted_unless_in_use(admin, member, topic):
    assert admin.delete_offset(topic) == Error.GROUP_ID_NOT_FOUND
    other = admin.create_topic()
    assert admin.commit(topic, {0: 1}) == admin.commit(other, {0: 2}) == [Error.NONE]
    one = member(metadata=subscription(topic)).found()
    assert admin.delete_offset(topic) == Error.GROUP_SUBSCRIBED_TO_TOPIC
    assert admin.delete_offset(other, partition=1) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert admin.delete_offset(other) == Error.NONE
    assert admin.committed() == {(topic, 0): 1}
    assert admin.delete() == Error.NON_EMPTY_GROUP
    one.leave()
    assert admin.delete() == Error.NONE
    assert (admin.committed(), admin.describe().group_state) == ({}, "Dead")


def test_offsets_go_with_their_topic(admin, topic):
    admin.commit(topic, {0: 1})
    admin.delete_topic(topic)
    eventually(lambda: admin.committed() == {})
    eventually(lambda: admin.try_create_topic(topic).error_code == Error.NONE)
    assert admin.committed() == {}


def test_offsets_expire_and_take_their_group_with_them(new_leat):
    with Outsider(new_leat({"offset-retention": "1s"}).start()) as admin:
        assert admin.commit(admin.create_topic(), {0: 1}) == [Error.NONE]
        admin.await_state("Dead")
        assert admin.committed() == {}


def test_an_old_client_may_choose_a_retention_and_minus_1_means_the_default(new_leat):
    with Outsider(new_leat({"offset-retention": "2s"}).start()) as admin:
        topic, started = admin.create_topic(partitions=2), time.monotonic()
        for partition, retention_ms in enumerate((3_600_000, -1)):
            offsets = [{"partition_index": partition, "committed_offset": 5}]
            fields = {"group_id": admin.group, "topics": [{"name": topic, "partitions": offsets}]}
            reply = admin.call("OffsetCommit", 2, retention_time_ms=retention_ms, **fields)
            assert reply.topics[0].partitions[0].error_code == Error.NONE
        eventually(lambda: admin.committed() == {(topic, 0): 5})
        assert time.monotonic() - started > 1.9


def test_endless_commits_do_not_fill_the_disk_or_memory(new_leat):
    leat = new_leat({"shards": 1, "memory": "32MiB"}).start()
    partitions, metadata = range(64), "m" * 4096
    with Outsider(leat) as admin:
        topic = admin.create_topic(len(partitions))

        def commit_mebibytes(count):
            for offset in range(count * 4):
                offsets = dict.fromkeys(partitions, offset)
                assert set(admin.commit(topic, offsets, committed_metadata=metadata)) == {
                    Error.NONE
                }
            files = (path for path in leat.data_dir.rglob("*") if path.is_file())
            return sum(path.stat().st_size for path in files), leat.memory_bytes()

        disk_before, memory_before = commit_mebibytes(150)
        disk_after, memory_after = commit_mebibytes(150)
        assert disk_after - disk_before < 16 * MIB
        assert memory_after - memory_before < 32 * MIB

        leat.crash_and_restart()
        admin.reconnect()
        assert admin.committed() == {(topic, partition): 599 for partition in partitions}


def test_groups_that_outgrow_their_memory_are_refused_but_carry_on(new_leat):
    leat = new_leat({"shards": 1, "memory": "32MiB"}).start()
    with Outsider(leat) as admin:
        topic = admin.create_topic(partitions=400)
        errors = [admin.commit(topic, {p: 1}, committed_metadata="m" * 4096)[0] for p in range(400)]
        assert (errors[0], errors[-1]) == (Error.NONE, Error.INVALID_COMMIT_OFFSET_SIZE)
        assert admin.commit(topic, {0: 2}, committed_metadata="n" * 4096) == [Error.NONE]
    assert leat.log().count("raise --memory") == 1
