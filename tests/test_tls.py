"""TLS for clients, HTTP and peers, with real clients and with certificates that change."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import ssl
import subprocess

import pytest

from authority import Authority
from brokers import kafka_tool
from support.batches import batch, now_ms
from support.calls import MIB, fetch_fields, unique_name
from support.cluster import Cluster
from support.drivers import Consumers, produce_with
from support.errors import Error
from support.limits import assert_within_budget
from support.security import ADMIN, ADMIN_PASSWORD, PLAIN, SHA_256, SHA_512, SecureClient, Site, b64
from support.shell import Shell, complaint
from support.wire import eventually


@pytest.fixture
def site(scratch):
    return Site(scratch, tls=True)


@pytest.fixture
def leat(new_leat, site):
    return new_leat(site.settings() | {"admins": "root"}).start()


@pytest.mark.parametrize(
    ("library", "writes_with", "reads_with"),
    [("java", SHA_256, PLAIN), ("confluent-kafka", PLAIN, SHA_512), ("franz-go", SHA_512, SHA_256)],
)
def test_a_library_logs_in_over_tls(leat, site, monkeypatch, library, writes_with, reads_with):
    with site.connect(leat).login() as admin:
        topic = admin.create_topic()
        admin.set_password("root", "hunter2")
    login = {"USER": "root", "PASSWORD": "hunter2", "MECHANISM": writes_with}
    for name, value in (login | {"CA_FILE": str(site.authority.cert)}).items():
        monkeypatch.setenv(f"KAFKA_{name}", value)
    values = [os.urandom(size).hex() for size in (1, 9000, 200_000, 3)]
    shared = {"partition": 0, "key": None, "headers": [], "timestamp": now_ms()}
    produce_with(library, leat, topic, [{"value": value, **shared} for value in values])
    monkeypatch.setenv("KAFKA_MECHANISM", reads_with)
    with Consumers(leat, topic, site.directory) as consumers:
        consumers.add(library, "eager")
        assert [event["value"] for event in consumers.await_records(len(values))] == values


def test_kcat_logs_in_with_each_mechanism_and_with_a_certificate(leat, site):
    def kcat(settings, *words, lines=""):
        settings = {"ssl.ca.location": site.authority.cert, **settings}
        file = site.file("".join(f"{key}={value}\n" for key, value in settings.items()))
        command = ["kcat", "-b", leat.address, "-F", file, "-t", "lines", *words]
        return subprocess.check_output(command, input=lines, text=True, timeout=60)

    login = {"sasl.username": ADMIN, "sasl.password": ADMIN_PASSWORD}
    for mechanism in (SHA_256, SHA_512, PLAIN):
        settings = {"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism, **login}
        kcat(settings, "-P", lines=f"{mechanism}\n")
    cert, key = site.authority.issue("root")
    certified = {"security.protocol": "SSL", "ssl.certificate.location": cert}
    read = kcat(certified | {"ssl.key.location": key}, "-C", "-e", "-q")
    assert read.split() == [SHA_256, SHA_512, PLAIN]


def test_kafkas_own_tool_makes_a_user_while_logged_in_with_a_certificate(leat, site):
    cert, key = site.authority.issue("root")
    properties = site.file(
        "security.protocol=SSL\nssl.truststore.type=PEM\nssl.keystore.type=PEM\n"
        f"ssl.truststore.location={site.authority.cert}\n"
        f"ssl.keystore.location={site.file(key.read_text() + cert.read_text())}\n"
    )
    words = ["--bootstrap-server", leat.address, "--command-config", str(properties), "--alter"]
    words += ["--user", "ada", "--add-config", "SCRAM-SHA-256=[iterations=8192,password=hunter2]"]
    subprocess.run(kafka_tool("configs", *words), check=True, timeout=120)
    for mechanism in (SHA_256, PLAIN):
        with site.connect(leat).login("ada", "hunter2", mechanism) as ada:
            assert ada.is_served()


def test_plain_takes_only_the_current_password_of_the_user_itself(leat, site):
    def code(token):
        with site.connect(leat) as client:
            assert client.handshake(PLAIN).mechanisms == [SHA_256, SHA_512, PLAIN]
            return client.authenticate(token).error_code

    with site.connect(leat).login() as admin:
        admin.set_password("ada", "one")
        assert code(b"\0ada\0one") == code(b"ada\0ada\0one") == Error.NONE
        for token in (b"\0ada\0two", b"\0ada\0", b"\0bob\0one", b"admin\0ada\0one", b"ada\0one"):
            assert code(token) == Error.SASL_AUTHENTICATION_FAILED
        admin.set_password("ada", "two")
        assert code(b"\0ada\0one") == Error.SASL_AUTHENTICATION_FAILED


def test_a_certificate_names_the_user_unless_a_login_follows(leat, site):
    def may_create(client):
        return client.try_create_topic(unique_name()).error_code == Error.NONE

    with site.connect(leat, site.authority.issue("root")) as root:
        assert may_create(root)
    with site.connect(leat, site.authority.issue("ada")) as ada:
        assert not may_create(ada)
    with site.connect(leat, site.authority.issue("ada")).login() as admin:
        assert may_create(admin)
    for identity in ((), Authority(site.directory / "theirs").issue("root")):
        with site.connect(leat, identity) as stranger:
            assert not stranger.is_served()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_certificate_is_checked_anew_on_every_connection(leat, new_leat, site, version):
    """A resumed session would let it log in after it has expired."""
    context = site.context(site.authority.issue("root"))
    context.maximum_version = version

    def resumes(broker):
        with SecureClient(broker, context) as first, SecureClient(broker) as second:
            assert first.is_served()
            earlier = {"server_hostname": broker.host, "session": first.socket.session}
            second.socket = context.wrap_socket(second.socket, **earlier)
            return second.socket.session_reused

    assert not resumes(leat)
    assert resumes(new_leat(site.authority.leat_settings()).start())


@pytest.mark.parametrize("protocol", ["native", "kafka"])
def test_our_client_moves_records_of_every_size_on_both_shards(leat, site, protocol):
    cert, key = site.authority.issue("root")
    writer = site.shell(leat, mechanism="plain" if protocol == "native" else None)
    reader = site.shell(leat, None, None, cert_file=cert, key_file=key)
    writer("topic", "create", "t", "--partitions", 4)
    sizes = [*range(1, 200), 4096, 8190, 8193, 16_384, 16_385, 131_073, *[400_000] * 8]
    lines = [f"{n}:{os.urandom(size).hex()[:size]}".encode() for n, size in enumerate(sizes)]
    words = ["t", "--protocol", protocol, "--key-separator", ":"]
    writer("produce", *words, stdin=b"\n".join(lines))
    assert sorted(reader("consume", *words).split()) == sorted(lines)
    in_group = site.shell(leat)("consume", *words, "--group", "g", "--count", len(lines))
    assert sorted(in_group.split()) == sorted(lines)


def test_the_load_generator_takes_its_broker_from_a_profile(leat, site):
    shell = Shell("")
    del shell.environment["LEAT_BROKER"]
    words = ["--rate", 200, "--duration", "1s", "--warmup", "0s", "--json"]
    _, output, errors = shell.run("bench", "--profile", site.profile(broker=leat.address), *words)
    assert json.loads(output or "null")["consumed"]["records"] > 0, errors


def test_the_mirror_has_a_profile_for_each_side(leat, new_leat, site):
    theirs = Site(site.directory / "theirs", tls=True)
    source = new_leat(theirs.settings() | {"admins": "ada"}).start()
    theirs.shell(source)("user", "create", "ada", stdin=b"one")
    theirs.shell(source)("produce", "t", stdin=b"over\n")
    profiles = ["--from-profile", theirs.profile("ada", "one", broker=source.address)]
    profiles += ["--to-profile", site.profile(broker=leat.address)]
    status, _, errors = Shell(leat.address).run("mirror", "--once", *profiles)
    assert status == 0, errors
    assert site.shell(leat)("consume", "t") == b"over\n"


def test_each_mismatch_between_client_and_broker_is_named(leat, new_leat, site):
    other = Authority(site.directory / "theirs")
    assert "UnknownIssuer" in site.shell(leat, ca_file=other.cert).failure("topic", "list")
    assert "TLS" in Shell(leat.address).failure("topic", "list")
    eventually(lambda: "it does not use TLS" in leat.log())
    plain = new_leat().start()
    assert "may not use TLS" in site.shell(plain).failure("topic", "list")
    eventually(lambda: "no --tls-cert-file" in plain.log())
    assert "has no logins" in site.shell(plain, ca_file=None).failure("topic", "list")
    misnamed = new_leat(site.authority.leat_settings("127.0.0.9")).start()
    assert "not valid for name" in site.shell(misnamed).failure("topic", "list")
    mixed = misnamed.settings | {"tls-key-file": other.issue("x")[1]}
    assert "is not the key" in complaint(new_leat(mixed))


def test_a_new_certificate_is_served_without_a_restart_and_a_bad_one_is_not(leat, site):
    def served_name():
        with site.connect(leat) as client:
            return client.socket.getpeercert()["subject"][0][0][1]

    cert, key = site.authority.issue("renewed")
    with site.connect(leat).login() as old:
        shutil.copy(cert, leat.settings["tls-cert-file"])
        eventually(lambda: "keeping the old TLS certificate" in leat.log())
        assert served_name() == "broker"
        shutil.copy(key, leat.settings["tls-key-file"])
        eventually(lambda: served_name() == "renewed")
        assert old.is_served()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_forged_record_ends_only_its_own_connection(leat, site, version):
    context = site.context()
    context.maximum_version = version
    with SecureClient(leat, context).login() as good, SecureClient(leat, context).login() as bad:
        os.write(bad.socket.fileno(), b"\x17\x03\x03\x00\x40" + bytes(64))
        assert not bad.is_served()
        assert good.is_served()


def test_readers_that_stall_and_handshakes_that_never_end_stay_within_the_budget(new_leat, site):
    leat = new_leat(site.settings() | {"memory": "64MiB"}).start()
    with contextlib.ExitStack() as stack:
        admin = stack.enter_context(site.connect(leat).login())
        topic = admin.create_topic()
        for _ in range(8):
            admin.append(topic, batch(os.urandom(MIB // 2)))
        for _ in range(20):
            stalled = stack.enter_context(site.connect(leat).login(mechanism=PLAIN))
            for _ in range(10):
                stalled.send("Fetch", 12, **fetch_fields(topic, {0: 0}))
        for _ in range(600):
            crowd = stack.enter_context(socket.create_connection((leat.host, leat.port)))
            crowd.sendall(b"\x16\x03\x01\x40\x00" + bytes(16_000))
        assert len(stack.enter_context(site.connect(leat).login()).values(topic)) == 8
    assert_within_budget(leat)


def test_http_takes_a_password_or_a_certificate_and_probes_need_neither(leat, site):
    def status(path, login="", identity=()):
        link = http.client.HTTPSConnection(leat.http_address, context=site.context(identity))
        headers = {"Authorization": f"Basic {b64(login.encode())}"} if login else {}
        with contextlib.closing(link):
            link.request("GET", path, headers=headers)
            return link.getresponse().status

    assert status("/healthz") == status("/readyz") == 200
    assert status("/metrics", identity=site.authority.issue("root")) == 200
    with site.connect(leat).login() as admin:
        admin.set_password("root", "o:ne")
        assert status("/metrics", "root:o:ne") == 200
        admin.set_password("root", "two")
    assert status("/metrics", identity=site.authority.issue("ada")) == 403
    for login in ("", "root:o:ne", "nobody:two", "root", "root:"):
        assert status("/metrics", login) == 401
    with contextlib.ExitStack() as crowd:
        for _ in range(600):
            crowd.enter_context(socket.create_connection((leat.host, leat.http_port)))
        assert status("/metrics", "root:two") == 200


def test_an_open_http_connection_keeps_no_login_that_has_ended(leat, site):
    def status(login):
        link.request("GET", "/metrics", headers={"Authorization": f"Basic {b64(login)}"})
        reply = link.getresponse()
        reply.read()
        return reply.status

    link = http.client.HTTPSConnection(leat.http_address, context=site.context())
    with contextlib.closing(link), site.connect(leat).login() as admin:
        admin.set_password("root", "one")
        assert [status(it) for it in (b"root:one", b"root:two", b"root:one")] == [200, 401, 200]
        admin.set_password("root", "two")
        assert [status(it) for it in (b"root:one", b"root:two")] == [401, 200]


def test_leat_schema_uses_the_profile_and_sends_no_password_in_the_clear(leat, site):
    url = f"https://{leat.http_address}"
    schema = site.file('{"type": "string"}')
    site.shell(leat, http=url)("schema", "register", "t-value", schema)
    cert, key = site.authority.issue("root")
    certified = site.shell(leat, None, None, http=url, cert_file=cert, key_file=key)
    assert b"t-value" in certified("schema", "list")
    assert "wrong" in site.shell(leat, ADMIN, "guess", http=url).failure("schema", "list")
    # The broker's own port, by an address that does not count as loopback.
    exposed = site.shell(leat, http=f"http://[::ffff:{leat.host}]:{leat.http_port}")
    assert "use https" in exposed.failure("schema", "list")


def test_a_cluster_turns_to_tls_broker_by_broker_and_shares_its_users(new_leat, site):
    cluster = Cluster(new_leat).plan(3)
    for leat in cluster.brokers.values():
        leat.settings |= site.member_settings(leat.host)
    shell = site.shell(cluster.start())
    eventually(lambda: not shell.run("topic", "create", "t", "--replication-factor", 3)[0])
    lines = b"".join(f"{os.urandom(size).hex()}\n".encode() for size in [5, 300_000, 7])
    for leat in cluster.brokers.values():
        leat.stop()
        leat.settings["tls-peer-ca-file"] = site.authority.cert
        leat.start()
        eventually(lambda: is_whole(json.loads(shell("cluster", "status", "--json"))))
        shell("produce", "t", stdin=lines)
    shell("user", "create", "ada", stdin=b"one")
    with site.connect(cluster[3]).login("ada", "one") as ada:
        site.shell(cluster[1])("user", "delete", "ada")
        assert ada.is_closed_by_broker()
    cluster.kill(1)
    assert shell("consume", "t") == lines * 3
    del cluster[1].settings["tls-peer-ca-file"]
    cluster[1].launch()
    eventually(lambda: "give it --tls-peer-ca-file too" in cluster.log())


def is_whole(status):
    return all(it["is_up"] for it in status["brokers"]) and not status["under_replicated"]
