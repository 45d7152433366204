"""A full disk refuses writes, serves reads, and recovers. The disk is a small loop-mounted ext4."""

import errno
import os
import random
import subprocess

import pytest

from support.batches import batch
from support.calls import MIB, Client
from support.errors import Error
from support.groups import ClassicMember
from support.wire import eventually

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="mounting a file system takes root")

DISK_BYTES = 512 * MIB
LARGE, SMALL = random.randbytes(900_000), random.randbytes(8000)


@pytest.fixture
def disk(scratch):
    image, mount_point = scratch / "disk.img", scratch / "disk"
    mount_point.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", image, f"{DISK_BYTES // MIB}M"], check=True)
    subprocess.run(["mount", "-o", "loop", image, mount_point], check=True)
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


@pytest.fixture
def leat(disk, new_leat):
    leat = new_leat()
    leat.data_dir = disk / "data"
    with leat:
        yield leat


def add_ballast(disk):
    """Takes every free block, as another program might."""
    ballast = disk / "ballast"
    with ballast.open("wb") as file:
        size, step = 0, 64 * MIB
        while step >= 4096:
            try:
                os.posix_fallocate(file.fileno(), size, step)
                size += step
            except OSError as error:
                assert error.errno == errno.ENOSPC
                step //= 2
    return ballast


def produce_until_refused(client, topic, value):
    """Returns how many records were acknowledged."""
    for count in range(DISK_BYTES // len(value)):
        if error := client.produce(topic, batch(value)).error_code:
            assert error == Error.KAFKA_STORAGE_ERROR
            return count
    pytest.fail("more was acknowledged than the disk can hold")


def assert_holds(client, topic, value, count):
    assert [record.value == value for record in client.scan(topic)] == [True] * count


def await_room(client, topic, value):
    eventually(lambda: client.produce(topic, batch(value)).error_code == Error.NONE)


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_a_disk_filled_by_producers_is_freed_by_deleting_a_topic(leat, restart):
    with Client(leat) as client:
        hog, other = client.create_topic(), client.create_topic()
        count = produce_until_refused(client, hog, LARGE)
        assert count * len(LARGE) > DISK_BYTES / 4
    if restart:
        leat.crash_and_restart()
    with Client(leat) as client:
        assert_holds(client, hog, LARGE, count)
        assert client.delete_topic(hog).error_code == Error.NONE
        await_room(client, other, LARGE)
        for _ in range(count // 2):
            client.append(other, batch(LARGE))


def test_a_disk_filled_by_producers_is_freed_by_retention(leat):
    with Client(leat) as client:
        topic = client.create_topic(configs={"segment.bytes": 16 * MIB})
        count = produce_until_refused(client, topic, LARGE)
        assert client.change_configs(topic, {"retention.bytes": 16 * MIB}).error_code == Error.NONE
        eventually(lambda: client.bounds(topic)[0] > count / 2)
        await_room(client, topic, LARGE)


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("value", [LARGE, SMALL], ids=["large", "small"])
def test_writes_resume_when_another_program_gives_the_disk_back(leat, disk, value, restart):
    with Client(leat) as client:
        topic = client.create_topic()
        client.append(topic, batch(value))
        ballast = add_ballast(disk)
        count = 1 + produce_until_refused(client, topic, value)
    if restart:
        leat.crash_and_restart()
    with Client(leat) as client:
        assert_holds(client, topic, value, count)
        ballast.unlink()
        await_room(client, topic, value)
    leat.crash_and_restart()
    with Client(leat) as client:
        assert_holds(client, topic, value, count + 1)


def test_commits_are_put_off_while_the_disk_is_full_and_members_stay(leat, disk):
    with ClassicMember(leat, "group") as member:
        topic = member.create_topic()
        assert member.found().commit(topic, {0: 1}) == [Error.NONE]
        ballast = add_ballast(disk)
        eventually(lambda: member.commit(topic, {0: 1}) == [Error.COORDINATOR_NOT_AVAILABLE])
        assert member.commit(topic, {0: 2}) == [Error.COORDINATOR_NOT_AVAILABLE]
        with ClassicMember(leat, "group") as newcomer:
            member.admit(newcomer)
        assert member.committed() == {(topic, 0): 1}
        ballast.unlink()
        eventually(lambda: member.commit(topic, {0: 3}) == [Error.NONE])
