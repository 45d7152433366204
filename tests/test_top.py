"""`leat top`: in a pipe, as JSON, and on a terminal."""

import json
import os
import pty
import select
import termios

from support.batches import batch
from support.groups import Outsider
from support.shell import Shell
from support.wire import eventually


def test_a_pipe_gets_one_plain_view(new_leat):
    with new_leat() as leat, Outsider(leat, "evil\x1b[2J") as group:
        topic = group.create_topic()
        group.append(topic, batch(b"a", b"b", b"c"))
        group.commit(topic, {0: 1})
        text = Shell(leat.address)("top", "--interval=100ms").decode()
    assert "\x1b" not in text
    headings = [table.split()[0] for table in text.split("\n\n")[1:]]
    assert headings == ["BROKER", "SHARD", "LATENCY", "TOPIC", "GROUP"]
    assert text.splitlines()[-1].split()[1:4] == [topic, "0", "2"]


def test_rates_cover_the_whole_cluster_and_a_dead_broker_stays_in_view(cluster):
    topic = cluster.create_topic(on=[2, 1])
    with Shell(cluster[1].address).start("top", "--json", "-i", "100ms", "-n", 10_000) as top:
        try:
            views = map(json.loads, top.stdout)
            assert len(next(views)["shards"]) == 6
            cluster.append(topic, b"x" * 1000)
            row = next(r for it in views if (r := it["topics"][topic])["bytes_in_per_second"])
            assert 1000 < row["bytes_in_per_second"] / row["records_in_per_second"] < 1100
            cluster.kill(3)
            view = next(it for it in views if it["silent_brokers"])
            assert cluster[3].address in view["silent_brokers"]["3"]
            assert [it["broker"] for it in view["brokers"]] == [1, 2]
        finally:
            top.kill()


def test_a_terminal_gets_a_live_view_and_is_given_back(new_leat):
    leat = new_leat().start()
    keyboard, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    modes, shown = termios.tcgetattr(terminal), bytearray()

    def shows(text):
        while select.select([keyboard], [], [], 0)[0]:
            shown.extend(os.read(keyboard, 1 << 16))
        return text in shown

    streams = {"stdin": terminal, "stdout": terminal, "start_new_session": True}
    with Shell(leat.address).start("top", "-i", "100ms", **streams) as top:
        try:
            eventually(lambda: shows(b"WAITING-FOR"))
            os.write(keyboard, b"n")
            eventually(lambda: shows(b"busiest first"))
            os.write(keyboard, b"q")
            eventually(lambda: shows(b"\x1b[?1049l"))
            assert top.wait(30) == 0
        finally:
            top.kill()
    assert termios.tcgetattr(terminal) == modes
    os.close(keyboard)
    os.close(terminal)
