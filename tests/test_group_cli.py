"""`leat group`, run as a user's shell runs it."""

import json

import pytest

from support.batches import Record, batch, now_ms
from support.groups import Outsider, assignment, subscription
from support.shell import Shell

HOUR_MS = 3_600_000


@pytest.fixture
def leat(broker):
    return Shell(broker.address)


@pytest.fixture
def history(admin):
    """A topic of three partitions, each with a record from 5, 4, 3, 2 and 1 hours ago."""
    topic = admin.create_topic(partitions=3)
    records = [Record(b"x", timestamp=now_ms() - hours * HOUR_MS) for hours in (5, 4, 3, 2, 1)]
    for partition in range(3):
        admin.append(topic, batch(*records, codec="gzip"), partition)
    return topic


def described(leat, group):
    return json.loads(leat("group", "describe", group, "--json"))


def lags(description):
    """For each partition: committed, end, lag in records, and lag in whole hours."""
    rows = description["partitions"]
    hours = [None if row["lag_seconds"] is None else row["lag_seconds"] // 3600 for row in rows]
    counts = [(row["committed_offset"], row["end_offset"], row["lag_records"]) for row in rows]
    return [(*count, hour) for count, hour in zip(counts, hours, strict=True)]


def test_lag_is_shown_in_records_and_in_seconds(leat, admin, history):
    admin.commit(history, {0: 2, 1: 5, 2: 0})
    admin.delete_records(history, 4, partition=2)
    assert lags(described(leat, admin.group)) == [(2, 5, 3, 3), (5, 5, 0, 0), (0, 5, 1, 1)]
    lines = leat("group", "describe", admin.group).decode().splitlines()
    assert lines[0] == f"{admin.group}: Empty, classic protocol, 0 members, 4 records behind"
    assert lines[4].split() == [history, "1", "5", "5", "0", "0.0", "-"]


def test_every_partition_gets_an_age_however_large_its_backlog(leat, admin):
    topic = admin.create_topic(partitions=12)
    for partition in range(12):
        for _ in range(3):
            admin.append(
                topic, batch(Record(bytes(200_000), timestamp=now_ms() - HOUR_MS)), partition
            )
    admin.commit(topic, dict.fromkeys(range(12), 0))
    assert lags(described(leat, admin.group)) == [(0, 3, 3, 1)] * 12


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_members_are_shown_and_keep_the_group_from_being_changed(
    leat, admin, member, consumer, topic, protocol
):
    if protocol == "classic":
        one = member(metadata=subscription(topic), instance_id="one").found(assignment(topic, [0]))
    else:
        one = consumer(instance_id="one")
        one.join(topic)
        one.await_count(1)
    description = described(leat, admin.group)
    (shown,) = description["members"]
    assert (shown["instance_id"], shown["host"], shown["partition_count"]) == (
        "one",
        "127.0.0.1",
        1,
    )
    assert description["partitions"][0]["member"] == one.member_id
    assert lags(description) == [(None, 0, None, None)]
    summary = {"name": admin.group, "protocol": protocol, "state": "Stable"}
    assert summary in json.loads(leat("group", "list", "--json"))

    assert "has members" in leat.failure("group", "reset", admin.group, "-t", topic, "--to", "end")
    assert "has members" in leat.failure("group", "delete", admin.group)
    assert "subscribe" in leat.failure("group", "delete", admin.group, "--topic", topic)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--to start", [0, 0, None]),
        ("--to end -t TOPIC", [5, 5, 5]),
        ("--to -2 -t TOPIC -p 1,2", [1, 3, 3]),
        ("--to 2", [2, 2, None]),
        ("--since 150m", [3, 3, None]),
        ("--since 1m", [5, 5, None]),
        ("--shift -2", [0, 2, None]),
        ("--shift 9223372036854775807", [5, 5, None]),
        ("--to end --dry-run", [1, 4, None]),
    ],
)
def test_reset_moves_offsets(leat, admin, history, flags, expected):
    admin.commit(history, {0: 1, 1: 4})
    leat("group", "reset", admin.group, *flags.replace("TOPIC", history).split())
    assert [admin.committed().get((history, partition)) for partition in range(3)] == expected


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("", "--to"),
        ("--to 6", "ends at 5"),
        ("--to 1 --shift 1", "cannot be used with"),
        ("--to end -t TOPIC -t missing", "does not exist"),
        ("--to end -t TOPIC -p 0,3", "partition 3"),
        ("--shift 1 -t TOPIC", "no offset to shift"),
    ],
)
def test_a_reset_that_cannot_be_done_changes_nothing(leat, admin, history, flags, complaint):
    admin.commit(history, {0: 1})
    words = flags.replace("TOPIC", history).split()
    assert complaint in leat.failure("group", "reset", admin.group, *words)
    assert admin.committed() == {(history, 0): 1}


def test_reset_makes_a_new_group_and_delete_removes_it(leat, admin, topic, history):
    assert "--topic" in leat.failure("group", "reset", admin.group, "--to", "end")
    moves = leat("group", "reset", admin.group, "-t", topic, "-t", history, "--to", "end", "--json")
    assert {"topic": topic, "partition": 0, "old_offset": None, "new_offset": 0} in json.loads(
        moves
    )
    leat("group", "delete", admin.group, "--topic", history)
    assert admin.committed() == {(topic, 0): 0}
    assert leat("group", "delete", admin.group) == f"deleted {admin.group}\n".encode()
    assert "does not exist" in leat.failure("group", "describe", admin.group)
    assert "does not exist" in leat.failure("group", "delete", admin.group)
    assert leat("group", "delete", admin.group, "--if-exists") == b""


def test_a_group_name_cannot_drive_the_terminal(leat, broker, topic):
    with Outsider(broker, f"\x1b[2J{topic}") as admin:
        admin.commit(topic, {0: 0})
        for output in (leat("group", "list"), leat("group", "describe", admin.group)):
            assert b"[2J" in output
            assert b"\x1b" not in output
        admin.delete()
