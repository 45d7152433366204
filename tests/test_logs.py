"""The broker's log as JSON, and under a flood of things to complain of."""

import json

from support.calls import Client
from support.shell import complaint
from support.wire import eventually

FLOOD = 400


def test_a_flood_is_cut_short_and_every_line_of_it_is_accounted_for(new_leat):
    leat = new_leat({"log-format": "json"}).start()
    for _ in range(FLOOD):
        with Client(leat) as client:
            client.socket.sendall(b"\xff" * 16)
            assert client.is_closed_by_broker()

    def lines():
        return [json.loads(line) for line in leat.log().split("\n")[:-1]]

    def written():
        return [it for it in lines() if it["message"].startswith("closed the connection")]

    eventually(lambda: len(written()) + sum(it.get("lines", 0) for it in lines()) == FLOOD)
    assert 100 <= len(written()) < FLOOD
    assert written()[0]["level"] == "WARN"
    assert written()[0]["peer"].startswith("127.0.0.1:")
    assert all({"timestamp", "level", "target", "threadName"} <= it.keys() for it in lines())
    assert any("closed the connection" in it.get("first", "") for it in lines())


def test_a_refusal_to_start_is_json_too(new_leat):
    line = json.loads(complaint(new_leat({"log-format": "json", "memory": "1MiB"})))
    assert line["level"] == "ERROR"
    assert "--memory" in line["message"]
