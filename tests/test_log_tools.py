"""`leat log` on a stopped broker's directory, and the scrub on a running one's."""

import json
import subprocess

import pytest

from brokers import leat_binary
from support.batches import batch
from support.calls import MIB, Client
from support.cluster import Cluster
from support.disk import flip_a_bit, flip_bit_at, segments_holding
from support.shell import Shell, unread_pipe
from support.wire import eventually

TOPIC = "orders"
SETTINGS = {"segment.bytes": MIB, "retention.ms": -1}
LARGE = [b"<%d>" % number + bytes([number]) * 200_000 for number in range(12)]
SMALL = [b"<small %d>" % number for number in range(10)]


def log(action, broker, *flags, status=0):
    command = [leat_binary(), "log", action, broker.data_dir, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def lost(broker):
    damage = json.loads(log("verify", broker, "--json", status=1).stdout)["damage"]
    return [each["lost"] for each in damage]


def filled(new_leat, values, settings=None):
    leat = new_leat(settings or {}).start()
    with Client(leat) as client:
        assert client.try_create_topic(TOPIC, 1, SETTINGS).error_code == 0
        for value in values:
            client.append(TOPIC, batch(value))
        # The last commit is vouched for by a later one.
        assert client.try_create_topic("later", 2, {}).error_code == 0
        for partition in (0, 1):
            client.append("later", batch(b"later"), partition)
    return leat


def contents(broker):
    return {path: path.read_bytes() for path in broker.data_dir.rglob("*") if path.is_file()}


def check_salvage(leat, kept, end):
    """Salvage changes nothing until told to, and then leaves a partition that works."""
    before = contents(leat)
    assert "--accept-loss" in log("salvage", leat).stdout
    assert contents(leat) == before
    assert "salvaged 1 log" in log("salvage", leat, "--accept-loss").stdout
    log("verify", leat)
    with Client(leat.start()) as client:
        assert client.append(TOPIC, batch(b"after")) == end
    leat.crash_and_restart()
    kcat = ["kcat", "-C", "-e", "-q", "-b", leat.address, "-t", TOPIC, "-f", "%o\n"]
    offsets = subprocess.run(kcat, capture_output=True, check=True, timeout=60).stdout.split()
    assert list(map(int, offsets)) == [*kept, end]
    leat.stop()
    log("verify", leat)


def test_dump_shows_segments_and_journal_alike(new_leat):
    leat = filled(new_leat, LARGE[:2] + SMALL)
    assert "stop its broker" in log("verify", leat, status=1).stderr
    leat.kill()
    before = contents(leat)
    assert "no damage" in log("verify", leat).stdout
    [listed] = [it for it in json.loads(log("dump", leat, "--json").stdout) if it["topic"] == TOPIC]
    assert (listed["start"], listed["end"], listed["segments"]) == (0, 12, 1)
    assert f"{TOPIC}/0" in log("dump", leat).stdout
    assert "offsets=11..11 records=1" in log("dump", leat, "--topic", TOPIC).stdout
    lines = log("dump", leat, "--topic", TOPIC, "--records", "--from", "1").stdout.splitlines()
    assert [json.loads(line)["value"].encode() for line in lines] == [LARGE[1], *SMALL]
    assert "no replica of topic nope" in log("dump", leat, "--topic", "nope", status=1).stderr
    assert "nothing to salvage" in log("salvage", leat, "--accept-loss").stdout
    assert contents(leat) == before


def test_a_directory_that_is_not_a_brokers_is_refused_and_left_alone(new_leat):
    leat = new_leat({})
    leat.data_dir.mkdir()
    assert "--data-dir" in log("verify", leat, status=1).stderr
    assert not contents(leat)


def test_a_damaged_copy_of_a_checkpoint_is_reported_until_a_start_mends_it(new_leat):
    leat = filled(new_leat, SMALL)
    leat.stop()
    path = min(leat.data_dir.rglob("checkpoint.b"))
    flip_bit_at(path, 40)
    assert str(path) in log("verify", leat, status=1).stdout
    leat.start().kill()
    log("verify", leat)


def test_no_start_is_said_to_mend_a_file_that_has_lost_both_copies(new_leat):
    leat = filled(new_leat, SMALL)
    leat.stop()
    for path in leat.data_dir.glob("identity.?"):
        path.unlink()
    assert "from a backup" in log("verify", leat, status=1).stderr


def flip_record(data_dir):
    flip_a_bit(data_dir, b"<6>")
    return 6, 6


def flip_last_record(data_dir):
    flip_a_bit(data_dir, b"<11>")
    return 11, 11


def flip_run_header(data_dir):
    flip_bit_at(*segments_holding(data_dir, b"<5>"), 10)
    return 5, 5


def remove_file(data_dir):
    flip_a_bit(data_dir, b"<6>").unlink()
    return 5, 9


def cut_file(data_dir):
    with flip_a_bit(data_dir, b"<9>").open("r+b") as file:
        file.truncate(500_000)
    return 7, 9


@pytest.mark.parametrize(
    "damage", [flip_record, flip_last_record, flip_run_header, remove_file, cut_file]
)
def test_a_damaged_segment_is_salvaged_and_the_lost_offsets_named(new_leat, damage):
    leat = filled(new_leat, LARGE)
    leat.kill()
    first, last = damage(leat.data_dir)
    assert lost(leat) == [[first, last]]
    kept = [offset for offset in range(12) if not first <= offset <= last]
    dumped = log("dump", leat, "--topic", TOPIC, "--json", status=1).stdout.splitlines()
    assert [json.loads(line)["first_offset"] for line in dumped] == kept
    check_salvage(leat, kept, 12)


def flip_in_journal(leat, marker):
    journals = {path: path.read_bytes() for path in leat.data_dir.rglob("*.journal")}
    [(path, at)] = [(p, data.index(marker)) for p, data in journals.items() if marker in data]
    flip_bit_at(path, at)


@pytest.mark.parametrize("restarted", [False, True])
def test_what_follows_a_damaged_commit_is_salvaged(new_leat, restarted):
    leat = filled(new_leat, SMALL)
    leat.kill()
    flip_in_journal(leat, SMALL[4])
    if restarted:
        leat.start().stop()
    assert lost(leat) == [[4, 4]]
    check_salvage(leat, [0, 1, 2, 3, 5, 6, 7, 8, 9], 10)


def test_damage_is_reported_and_salvaged_though_nobody_reads_the_output(new_leat):
    leat = filled(new_leat, SMALL)
    leat.kill()
    flip_in_journal(leat, SMALL[4])
    shell = Shell(leat.address)
    with unread_pipe() as unread:
        assert "damage in 1 place" in shell.failure("log", "verify", leat.data_dir, stdout=unread)
        assert shell.run("log", "salvage", leat.data_dir, "--accept-loss", stdout=unread)[0] == 0
    log("verify", leat)


def test_a_lost_end_never_gives_an_offset_out_twice(new_leat):
    leat = filled(new_leat, SMALL)
    leat.kill()
    flip_in_journal(leat, SMALL[9])
    assert lost(leat) == [[9, 1_000_000_008]]
    check_salvage(leat, range(9), 1_000_000_009)


@pytest.mark.parametrize("commit", [0, 2, 4, 5])
def test_records_in_a_segment_survive_the_loss_of_their_commit(new_leat, commit):
    leat = filled(new_leat, LARGE)
    leat.kill()
    # The journal has only a large batch's header, which is told from the others by its CRC.
    [segment] = segments_holding(leat.data_dir, b"<%d>" % commit)
    data = segment.read_bytes()
    header = data.index(b"<%d>" % commit) // 4096 * 4096 + 44
    flip_in_journal(leat, data[header + 16 : header + 35])
    assert lost(leat) == [None]
    check_salvage(leat, range(12), 12)


def test_the_scrub_reports_damage_that_has_no_other_copy_and_goes_on_serving(new_leat):
    leat = filled(new_leat, LARGE, {"scrub-period": "200ms"})
    path = flip_a_bit(leat.data_dir, b"<6>")
    eventually(lambda: f"{path} is damaged" in leat.log())
    with Client(leat) as client:
        assert client.append(TOPIC, batch(b"after")) == 12


def test_the_scrub_repairs_cold_damage_on_leader_and_follower(new_leat):
    cluster = Cluster(new_leat).form(3, lambda node: {"scrub-period": "300ms"})
    topic = cluster.create_topic(configs=SETTINGS, on=[1, 2, 3])
    for value in LARGE:
        cluster.append(topic, value)
    cluster.await_rest()
    for node, marker in [(1, b"<2>"), (3, b"<6>")]:
        path = flip_a_bit(cluster[node].data_dir, marker)
        eventually(lambda path=path: not path.exists())
        assert "has been repaired" in cluster[node].log()
    for node in (1, 3):
        assert cluster[node].stop() == 0
        log("verify", cluster[node])
        dumped = log("dump", cluster[node], "--topic", topic, "--json").stdout
        assert len(dumped.splitlines()) == len(LARGE)
