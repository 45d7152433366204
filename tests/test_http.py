"""The HTTP port: health and readiness, its limits, and sharing a machine."""

import contextlib
import json
import select
import socket

from brokers import HOST
from support.cluster import Cluster
from support.registry import MEDIA_TYPE, record, submission
from support.shell import complaint
from support.web import get
from support.wire import eventually

OK = (200, "ok\n")


def connect(leat):
    host, port = leat.http_address.split(":")
    return socket.create_connection((host, int(port)), timeout=40)


def test_a_broker_is_healthy_throughout_and_ready_only_in_a_majority(new_leat):
    cluster = Cluster(new_leat).plan(3)
    first = cluster[1]
    first.launch()
    eventually(lambda: "serving HTTP" in first.log())
    assert get(first, "/healthz") == OK
    assert get(first, "/metrics")[0] == 503
    status, cause = get(first, "/readyz")
    assert (status, "starting" in cause) == (503, True)

    cluster.start(2, 3)
    eventually(lambda: get(first, "/readyz") == OK)
    cluster.kill(2, 3)
    eventually(lambda: "no controller" in get(first, "/readyz")[1])
    assert get(first, "/healthz") == OK


def test_bad_requests_are_refused(new_leat):
    leat = new_leat().start()
    assert get(leat, "/nowhere")[0] == 404
    assert get(leat, "/metrics", "POST")[0] == 405
    assert get(leat, "/metrics", "POST", headers={"Content-Length": str(1 << 40)})[0] == 413
    for request, status in [
        (b"\0\0\0\x10 not HTTP\r\n\r\n", b"400"),
        (b"GET / HTTP/1.1\r\nLong: ".ljust(16 << 10, b"x"), b"431"),
    ]:
        with connect(leat) as link:
            link.sendall(request)
            assert link.recv(100).split()[1] == status
    assert get(leat, "/healthz") == OK


def test_a_web_page_can_neither_read_nor_change_anything(new_leat):
    leat, versions = new_leat().start(), "/subjects/orders/versions"
    port, body = leat.http_address.split(":")[1], json.dumps(submission(record()))

    def status(method, path, host=leat.http_address, kind=MEDIA_TYPE):
        return get(leat, path, method, body=body, headers={"Host": host, "Content-Type": kind})[0]

    # From a page whose own name has been made to resolve to loopback.
    for name in ("page.example", "localhost.page.example", "127.0.0.1.page.example"):
        for call in [("POST", versions), ("GET", "/subjects"), ("GET", "/metrics")]:
            assert status(*call, host=f"{name}:{port}") == 403
        assert status("GET", "/readyz", host=name) == 200
    # From any other, a browser sends these without asking first, and the rest only with leave.
    for kind in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data"):
        assert status("POST", versions, kind=f"{kind}; {MEDIA_TYPE}") == 415
    assert status("OPTIONS", versions) == 405
    assert get(leat, "/subjects") == (200, "[]")
    for host in (f"LocalHost:{port}", f"[::1]:{port}", "127.0.0.1"):
        assert status("POST", versions, host=host) == 200


def test_connections_beyond_the_limit_wait_until_silent_ones_are_closed(new_leat):
    leat = new_leat().start()
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(connect(leat)) for _ in range(256)]
        assert get(leat, "/healthz") == OK
        closed, _, _ = select.select(silent, [], [], 0)
        assert closed
        assert closed[0].recv(100) == b""


def test_an_address_that_was_named_must_be_free(new_leat):
    with socket.create_server((HOST, 0)) as taken:
        line = complaint(new_leat({"http-listen": f"{HOST}:{taken.getsockname()[1]}"}))
    assert "--http-listen" in line


def test_a_second_broker_starts_without_the_default_port(new_leat):
    # In a network namespace of their own, where the default port is theirs to take.
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up; exec "$@"']
    first = new_leat({"http-listen": None}, wrapper=[*isolated, "sh"]).start()
    beside = ["nsenter", f"--target={first.pid}", "--user", "--net", "--preserve-credentials"]
    second = new_leat({"http-listen": None}, wrapper=beside).start()
    assert "serving HTTP at 127.0.0.1:8081" in first.log()
    assert "serves no HTTP" in second.log()


def test_http_can_be_turned_off_and_is_not_exposed_without_consent(new_leat):
    assert "HTTP" not in new_leat({"http-listen": "off"}).start().log()
    isolated = ["unshare", "--map-root-user", "--net"]
    assert "--allow-anonymous" in complaint(
        new_leat({"http-listen": "0.0.0.0:0"}, wrapper=isolated)
    )
