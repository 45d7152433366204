"""`leat mirror`: what reaches a copy, who may write to it, and what is refused.

The source is the shared broker, so with `--broker kafka` it is Apache Kafka.
"""

import contextlib
import shutil
import signal
import struct
import subprocess

import pytest

from conftest import SmallLeat, scratch_directory
from support.batches import CODECS, Record, batch, records_in
from support.calls import MIB, Client
from support.drivers import Consumers
from support.errors import Error
from support.mirror import (
    COMPACTED,
    PRODUCER_ID_STEP,
    Mirror,
    assert_copied,
    brokers_of,
    commit,
    committed,
    settings_of,
    stopped,
    stored,
)
from support.schema import uvarint
from support.shell import Shell, unread_pipe
from support.transactions import Transactor
from support.wire import eventually, framed

APPEND_COPIES = 21_001


@pytest.fixture(scope="module")
def target():
    with scratch_directory() as directory, SmallLeat(directory) as leat:
        yield leat


@pytest.fixture
def copy(target):
    with Client(target) as client:
        yield client


@pytest.fixture
def mirror_of(scratch, broker, target):
    return lambda topics, *flags: Mirror(scratch, broker, target, topics, *flags)


def test_batches_arrive_as_they_are_stored_in_every_codec(broker, client, target, mirror_of):
    topic = client.create_topic(2, {"message.timestamp.type": "LogAppendTime"})
    producer = {"producer_id": client.new_producer_id(), "producer_epoch": 0}
    for number, codec in enumerate(CODECS):
        records = Record(b"v" * 5000, b"key", headers=(("trace", b"1"),)), Record(None, b"gone")
        client.append(topic, batch(*records, codec=codec))
        client.append(topic, batch(*records, codec=codec, sequence=2 * number, **producer), 1)
    client.append(topic, batch(bytes(900_000)))
    assert f"copied {4 * len(CODECS) + 1} records" in mirror_of(topic).once()
    assert_copied(broker, target, topic, 2)
    assert "copied 0 records" in mirror_of(topic).once()


def test_gaps_from_compaction_keep_their_offsets(broker, client, target, copy, mirror_of):
    topic = client.create_topic(1, COMPACTED)
    for number in range(40):
        key = b"kept %d" % number if number % 10 == 5 else b"hot"
        client.append(topic, batch(Record(b"a", b"hot"), Record(b"b", key)))

    def is_compacted():
        client.append(topic, batch(Record(b"c", b"tick")))
        return len([r for r in client.scan(topic) if r.key == b"hot"]) == 1

    eventually(is_compacted)
    client.change_configs(topic, {"cleanup.policy": "delete"})
    mirror_of(topic).once()
    kept = [record for record in copy.scan(topic) if record.key != b"tick"]
    assert kept == [record for record in client.scan(topic) if record.key != b"tick"]
    assert [record.offset for record in kept] == [11, 31, 51, 71, 79]
    assert copy.bounds(topic) == client.bounds(topic)
    assert Shell(target.address).records(topic, "--count", 1)[0]["offset"] == 11
    assert records_in(copy.fetch(topic, 12).records)[0].offset == 31


def test_a_copy_starts_where_its_source_does(broker, client, target, copy, mirror_of):
    topic = client.create_topic(2)
    for partition, start in enumerate([4, 6]):
        client.append(topic, batch(b"0", b"1", b"2"), partition)
        client.append(topic, batch(b"3", b"4", b"5"), partition)
        client.delete_records(topic, start, partition)
    mirror = mirror_of(topic)
    mirror.once()
    assert [copy.bounds(topic, partition) for partition in (0, 1)] == [(4, 6), (6, 6)]
    assert copy.fetch(topic, 3).error_code == Error.OFFSET_OUT_OF_RANGE
    client.delete_records(topic, 5)
    client.append(topic, batch(b"6"), 1)
    mirror.once()
    assert_copied(broker, target, topic, 2)


def test_records_that_expired_before_they_were_copied_are_named(
    broker, client, topic, target, copy, mirror_of
):
    mirror, writer = mirror_of(topic), Transactor(brokers_of(broker)).started()
    writer.send(topic, b"its marker is lost")
    mirror.once()
    writer.commit()
    eventually(lambda: client.bounds(topic) == (0, 2))
    client.append(topic, batch(b"lost"))
    client.append(topic, batch(b"kept"))
    client.delete_records(topic, 3)
    assert "offsets 1 to 2 were deleted from the source" in mirror.failure()
    assert_copied(broker, target, topic)
    assert copy.fetch(topic, 3, isolation_level=1).last_stable_offset == 4


def test_new_topics_partitions_and_settings_follow(broker, client, target, copy, mirror_of):
    first, other = client.create_topic(1, {"retention.ms": 10**10}), client.create_topic()
    second = first + "-later"
    with mirror_of(f"{first}.*") as mirror:
        mirror.await_caught_up(first)
        assert settings_of(target, first)["retention.ms"] == str(10**10)
        client.try_create_topic(second, 2)
        client.await_partitions(second, 2)
        Shell(broker.address)("topic", "alter", first, "--partitions", 3)
        client.change_configs(first, {"retention.ms": ""}, operation=1)
        client.change_configs(first, {"segment.ms": 77_000})
        client.append(first, batch(b"in a new partition"), 2)
        client.append(second, batch(b"in a new topic"), 1)
        mirror.await_caught_up(first, second)
        eventually(lambda: settings_of(target, first)["segment.ms"] == "77000")
        assert settings_of(target, first)["retention.ms"] == "604800000"
        assert_copied(broker, target, first, 3)
        client.delete_topic(second)
        mirror.await_notice("the source has deleted it")
        assert mirror.status()[second]["state"] == "orphaned"
    assert copy.values(second, 1) == [b"in a new topic"]
    assert other not in copy.topic_names()


def test_transactions_keep_their_outcomes_and_promotion_aborts_the_open_ones(
    broker, client, topic, target, copy, mirror_of
):
    writer, mirror = Transactor(brokers_of(broker)).started(), mirror_of(topic)
    for value, end in [(b"yes", writer.commit), (b"no", writer.abort), (b"open", lambda: 0)]:
        assert (writer.send(topic, value), end()) == (0, 0)
    mirror.once()
    assert_copied(broker, target, topic)
    assert copy.fetch(topic, isolation_level=1).last_stable_offset == 4
    assert "a transaction is open" in mirror.failure("promote")

    local = Transactor(brokers_of(target), "old").started()
    assert local.send(topic, b"too early") == Error.POLICY_VIOLATION
    assert local.abort() == Error.NONE
    local.await_state("CompleteAbort")
    assert copy.bounds(topic) == (0, 5)

    assert "aborted 1 open transaction" in mirror.promote(with_source=False)
    assert local.send(topic, b"local") == Error.NONE
    assert "aborted" not in mirror.promote(with_source=False)
    assert local.commit() == Error.NONE
    assert brokers_of(target).read_committed(topic) == [b"yes", b"local"]
    writer.abort()


def test_a_copy_has_one_kind_of_writer_at_a_time(client, topic, target, copy, mirror_of):
    client.append(topic, batch(b"first"))
    with mirror_of(topic) as mirror:
        mirror.await_caught_up(topic)
        refusal = copy.produce(topic, batch(b"refused"))
        assert refusal.error_code == Error.POLICY_VIOLATION
        assert "leat mirror promote" in refusal.error_message
        assert "mirror" in Shell(target.address).failure("produce", topic, stdin=b"native\n")
        with stopped(mirror):
            client.append(topic, batch(b"second"))
            assert mirror.status()[topic]["lag"] == 1
            assert mirror.promote() == f"promoted {topic}\n"
        assert mirror.process.wait(60) == 0
        assert "has been promoted" in mirror.log()
    assert copy.append(topic, batch(b"local")) == 2
    assert copy.values(topic) == [b"first", b"second", b"local"]
    assert b"promoted" in mirror.shell("mirror", "status", *mirror.to)


def test_a_slow_producer_holds_up_a_planned_promotion(client, topic, mirror_of):
    mirror = mirror_of(topic)
    mirror.once()
    with mirror.shell.start("mirror", "promote", *mirror.flags) as promotion:
        while promotion.returncode is None:
            client.append(topic, batch(b"v"))
            with contextlib.suppress(subprocess.TimeoutExpired):
                promotion.wait(0.5)
        assert b"still taking records" in promotion.stderr.read()
    assert mirror.status()[topic]["state"] == "mirrored"


def test_every_topic_is_promoted_though_nobody_reads_the_output(client, mirror_of):
    mirror = mirror_of(f"{client.create_topic()}|{client.create_topic()}")
    mirror.once()
    with unread_pipe() as unread:
        assert mirror.shell.run("mirror", "promote", *mirror.to, stdout=unread)[0] == 0
    assert [status["state"] for status in mirror.status().values()] == ["promoted"] * 2


def test_a_topic_never_becomes_a_copy_of_its_own_copy(scratch, new_leat, target):
    source = new_leat().start()
    with Client(source) as client:
        topic = client.create_topic()
        Mirror(scratch, source, target, topic).once()
        assert "is itself a copy" in Mirror(scratch, target, source, topic).failure()
        assert client.append(topic, batch(b"still its own")) == 0


def test_only_an_empty_topic_can_become_a_copy(client, target, copy, mirror_of):
    used, empty, wide = (client.create_topic() for _ in range(3))
    for topic, partitions in [(used, 1), (empty, 1), (wide, 2)]:
        client.append(topic, batch(b"theirs"))
        copy.try_create_topic(topic, partitions, {"retention.ms": 10**9})
    copy.append(used, batch(b"ours"))
    complaints = mirror_of(f"{used}|{empty}|{wide}").failure()
    assert "holds other data" in complaints
    assert "has more partitions" in complaints
    assert "no topic is left" in mirror_of(used).failure("--interval", "1s")
    assert [copy.values(topic) for topic in (used, empty, wide)] == [[b"ours"], [b"theirs"], []]
    assert settings_of(target, used)["retention.ms"] == str(10**9)
    assert copy.append(used, batch(b"ours still")) == 1


def test_a_recreated_source_is_not_joined_to_the_copy(client, topic, copy, mirror_of):
    client.append(topic, batch(b"old"))
    with mirror_of(topic) as mirror:
        mirror.await_caught_up(topic)
        client.delete_topic(topic)
        eventually(lambda: client.try_create_topic(topic).error_code == Error.NONE)
        client.await_partitions(topic, 1)
        client.append(topic, batch(b"new", b"newer"))
        assert mirror.process.wait(60) == 1
        assert "made another of the same name" in mirror.log()
    assert copy.values(topic) == [b"old"]
    copy.delete_topic(topic)
    mirror.once()
    assert copy.values(topic) == [b"new", b"newer"]


def test_a_source_restored_from_a_backup_is_noticed(scratch, new_leat, target, copy):
    source = new_leat().start()
    with Client(source) as client:
        topic = client.create_topic(2)
    source.stop()
    shutil.copytree(source.data_dir, scratch / "backup")
    with Client(source.start()) as client:
        for partition in (0, 1):
            client.append(topic, batch(b"lost", b"lost"), partition)
    mirror = Mirror(scratch, source, target, topic)
    mirror.once()
    source.kill()
    shutil.rmtree(source.data_dir)
    shutil.move(scratch / "backup", source.data_dir)
    with Client(source.start()) as client:
        client.append(topic, batch(b"else", b"else"))
        client.append(topic, batch(b"more"))
    complaints = mirror.failure()
    assert "no longer has the records that were copied at offset 1" in complaints
    assert "the source ends at offset 0 and the copy at 2" in complaints
    assert [copy.values(topic, partition) for partition in (0, 1)] == [[b"lost", b"lost"]] * 2


def test_group_offsets_follow_within_the_copy_and_never_undo_its_own(
    broker, client, topic, target, mirror_of
):
    client.append(topic, batch(*[b"v"] * 10))
    ahead, rewound, moved = (f"{topic}-{name}" for name in ("ahead", "rewound", "moved"))
    for group, offset in [(ahead, 50), (rewound, 7), (moved, 3), (f"other-{topic}", 1)]:
        commit(broker, group, topic, offset, "note")
    with mirror_of(topic, "--groups", f"{topic}-.*"):
        eventually(lambda: committed(target, ahead, topic) == 10)
        eventually(lambda: [committed(target, it, topic) for it in (rewound, moved)] == [7, 3])
        assert brokers_of(target).fetch_offset(ahead, topic).metadata == "note"
        commit(target, moved, topic, 9)
        commit(broker, moved, topic, 4)
        for offset in (2, 1):
            commit(broker, rewound, topic, offset)
            eventually(lambda offset=offset: committed(target, rewound, topic) == offset)
    assert committed(target, moved, topic) == 9
    assert committed(target, f"other-{topic}", topic) == -1


def test_a_group_with_members_in_the_destination_is_left_alone(
    broker, client, topic, target, mirror_of
):
    client.append(topic, batch(b"0", b"1"))
    mirror, group = mirror_of(topic), f"{topic}-readers"
    mirror.once()
    reader = Shell(target.address).start("consume", topic, "--group", group, "--follow")
    try:
        eventually(lambda: committed(target, group, topic) == 2)
        reader.send_signal(signal.SIGSTOP)
        client.append(topic, batch(b"2"))
        commit(broker, group, topic, 3)
        assert "has members in the destination" in mirror.failure()
        assert committed(target, group, topic) == 2
    finally:
        reader.kill()
        reader.communicate()


def test_producers_stay_apart_along_a_chain(scratch, new_leat):
    first, second, third = (new_leat().start() for _ in range(3))
    with Client(first) as client:
        topic = client.create_topic()
    for source, target in [(first, second), (second, third)]:
        writer = Transactor(brokers_of(source)).started()
        assert (writer.producer_id, writer.send(topic, b"v"), writer.commit()) == (0, 0, 0)
        writer.await_state("CompleteCommit")
        mirror = Mirror(scratch, source, target, topic)
        mirror.once()
        mirror.promote()
    ids = [each.producer_id for each in stored(third, topic)[1]]
    assert ids == [2 * PRODUCER_ID_STEP] * 2 + [PRODUCER_ID_STEP] * 2
    assert brokers_of(third).read_committed(topic) == [b"v", b"v"]


def append_copies(client, topic, end, start, data):
    """Whether a mirror's append to partition 0 was taken."""
    topic_id = client.describe_topic(topic).topic_id.bytes
    stretch = b"\x10" + topic_id + b"\0" + uvarint(2 * end) + uvarint(2 * start)
    header = struct.pack(">hhih", APPEND_COPIES, 0, 7, -1)
    client.socket.sendall(framed(header + b"\1" + stretch + uvarint(len(data)) + data))
    with client.socket.makefile("rb") as replies:
        reply = replies.read(struct.unpack(">i", replies.read(4))[0])
    return reply[4:] == b"\0\1\0"


def test_vast_gaps_survive_a_crash_and_compaction(scratch, broker, client, new_leat):
    topic, leat, far = client.create_topic(1, COMPACTED), new_leat().start(), 1 << 40
    mirror = Mirror(scratch, broker, leat, topic)
    mirror.once()
    offsets = [far, far + 1, 2 * far, 2 * far + 9]
    data = b"".join(batch(Record(b"v", b"key"), base_offset=offset) for offset in offsets)
    with Client(leat) as copy:
        assert not append_copies(copy, topic, 1, far, data)
        assert not append_copies(copy, topic, 0, far, data[:-1] + b"?")
        assert append_copies(copy, topic, 0, far, data)
        assert not append_copies(copy, topic, 0, far, data)
    leat.crash_and_restart()
    with Client(leat) as copy:
        assert copy.bounds(topic) == (far, offsets[-1] + 1)
        assert copy.produce(topic, batch(Record(b"v", b"key"))).error_code != Error.NONE
        eventually(lambda: [record.offset for record in copy.scan(topic)] == offsets[-1:])
    mirror.promote(with_source=False)
    leat.stop()
    with Client(leat.start()) as copy:
        assert not append_copies(copy, topic, offsets[-1] + 1, 0, batch(b"v", base_offset=3 * far))
        assert copy.append(topic, batch(Record(b"v", b"other"))) == offsets[-1] + 1


@pytest.mark.parametrize(
    ("library", "mode"),
    [
        *[(library, "assign") for library in ("java", "confluent-kafka", "kafka-python")],
        *[(library, "eager") for library in ("franz-go", "sarama", "kafkajs")],
    ],
)
def test_clients_step_over_gaps(scratch, client, target, copy, mirror_of, library, mode):
    topic = client.create_topic()
    mirror_of(topic).once()
    # A batch this large does not fit in a fetch along with its gap's placeholder.
    large = b"v" * (MIB - 100)
    values = {7: b"v", 9: large, 1 << 20: large, 1 << 33: large, 1 << 34: b"v"}
    end = 0
    for offset, value in values.items():
        assert append_copies(copy, topic, end, 0, batch(value, base_offset=offset))
        end = offset + 1
    with Consumers(target, topic, scratch) as consumers:
        consumers.add(library, mode)
        assert [it["offset"] for it in consumers.await_records(len(values))] == list(values)


def test_mistakes_on_the_command_line_are_explained(broker, target):
    shell, there, here = Shell(target.address), broker.address, target.address
    for words, complaint in [
        (["--to", here], "--from"),
        (["--from", there], "--to"),
        (["--from", here, "--to", here], "the same cluster"),
        (["--from", there, "--to", here, "--topics", "a)(b"], "--topics"),
        (["--from", there, "--to", here, "--topics", "none", "--once"], "no topic"),
        (["--from", there, "--to", here, "--to-registry", target.http_url], "--from-registry"),
        (["promote", "--to", here], "cannot be undone"),
        (["promote", "--to", here, "--topics", "none"], "no copy matches"),
    ]:
        assert complaint in shell.failure("mirror", *words)
