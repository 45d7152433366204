"""Logging in over Kafka's protocol, and the users who may."""

import contextlib
import re
import socket
import struct
import time

import pytest

from support.batches import batch
from support.calls import fetch_fields, unique_name
from support.errors import Error
from support.limits import assert_within_budget
from support.security import (
    ADMIN,
    ADMIN_PASSWORD,
    PLAIN,
    SHA_256,
    SHA_512,
    Scram,
    SecureClient,
    Site,
    attributes,
    upsertion,
)
from support.shell import Shell, complaint
from support.wire import eventually, framed


@pytest.fixture
def site(scratch):
    return Site(scratch)


@pytest.fixture
def leat(new_leat, site):
    return new_leat(site.settings() | {"admins": "root"}).start()


@pytest.fixture
def connect(leat):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(SecureClient(leat))


@pytest.mark.parametrize("mechanism", [SHA_256, SHA_512])
def test_a_user_is_served_only_after_logging_in_and_outlives_a_restart(leat, connect, mechanism):
    stranger = connect()
    assert stranger.call("ApiVersions", 3).error_code == Error.NONE
    assert not stranger.is_served()
    name = "a,b=c é"
    connect().login(mechanism=mechanism).set_password(name, "hunter2")
    for restart in (leat.kill, leat.stop):
        restart()
        leat.start()
        assert connect().login(name, "hunter2", mechanism).is_served()


def test_an_unknown_user_looks_like_a_wrong_password(leat, site, connect):
    site.shell(leat)("user", "create", "ada", stdin=b"hunter2\n")

    def attempt(user):
        client, scram = connect(), Scram(user, "wrong")
        client.handshake(SHA_512)
        challenge = client.authenticate(scram.first).auth_bytes
        reply = client.authenticate(scram.answer(challenge))
        assert reply.error_code == Error.SASL_AUTHENTICATION_FAILED
        assert client.is_closed_by_broker()
        fields = attributes(challenge)
        return fields["s"], (len(challenge), fields["i"], reply.error_message)

    (_, real), (salt, decoy) = attempt("ada"), attempt("nobody")
    assert real == decoy
    eventually(lambda: 'failed to log in as "ada"' in leat.log())
    leat.crash_and_restart()
    assert attempt("nobody")[0] == salt != attempt("another")[0]
    assert "nobody" not in leat.log_path.read_text()


def test_after_handshake_v0_tokens_travel_without_a_header(connect):
    client, scram = connect(), Scram(ADMIN, ADMIN_PASSWORD)
    assert client.handshake(SHA_512, version=0).error_code == Error.NONE
    client.socket.sendall(framed(scram.first))
    client.socket.sendall(framed(scram.answer(client.read_frame())))
    assert client.read_frame() == scram.expected
    assert client.is_served()


@pytest.mark.parametrize("version", [0, 1, 2])
def test_extensions_and_a_repeated_client_nonce_are_taken_but_no_other_nonce(connect, version):
    for is_own in (True, False):
        client, scram = connect(), Scram(ADMIN, ADMIN_PASSWORD, extensions=",tokenauth=false,a=b")
        client.handshake(SHA_512)
        challenge = client.authenticate(scram.first, version).auth_bytes
        client.authenticate(scram.answer(challenge, scram.nonce if is_own else "x"), version)
        assert client.is_served() == is_own


def test_a_connection_may_log_in_again_but_not_as_another_user(connect):
    client = connect().login()
    client.set_password("ada", "hunter2")
    assert client.authenticate(b"stray").error_code == Error.ILLEGAL_SASL_STATE
    assert client.login(mechanism=SHA_256).is_served()
    assert client.try_login("ada", "hunter2").error_code == Error.SASL_AUTHENTICATION_FAILED
    assert client.is_closed_by_broker()


@pytest.mark.parametrize("mechanism", [PLAIN, "GSSAPI"])
def test_a_mechanism_that_is_not_offered_gets_the_list_of_those_that_are(connect, mechanism):
    client = connect()
    reply = client.handshake(mechanism)
    assert reply.error_code == Error.UNSUPPORTED_SASL_MECHANISM
    assert reply.mechanisms == [SHA_256, SHA_512]
    assert client.is_closed_by_broker()


def test_malformed_tokens_and_requests_in_the_middle_of_a_login_end_the_connection(connect):
    for token in (b"", b"\xff", b"n,,", b"p=x,,n=admin,r=1", b"n,a=root,n=admin,r=1", b"n,,m=1"):
        client = connect()
        client.handshake(SHA_512)
        assert client.authenticate(token).error_code == Error.SASL_AUTHENTICATION_FAILED
        assert client.is_closed_by_broker()
    client = connect()
    client.handshake(SHA_512)
    client.authenticate(Scram(ADMIN, "").first)
    assert not client.is_served()


def test_a_broker_without_logins_answers_a_handshake_as_kafka_does(client):
    reply = client.call("SaslHandshake", 1, mechanism=SHA_512)
    assert (reply.error_code, reply.mechanisms) == (Error.ILLEGAL_SASL_STATE, [])


def test_a_new_password_or_a_deletion_closes_that_users_connections_only(connect):
    admin = connect().login()
    topic = admin.create_topic()
    admin.set_password("root", "one")
    idle, waiting, changer = (connect().login("root", "one") for _ in range(3))
    waiting.send("Fetch", 12, **fetch_fields(topic, {0: 0}, min_bytes=1, max_wait_ms=50_000))
    changer.set_password("root", "two")
    admin.append(topic, batch(b"not for root"))
    assert all(client.is_closed_by_broker() for client in (idle, waiting, changer))
    assert connect().try_login("root", "one").error_code == Error.SASL_AUTHENTICATION_FAILED

    again, half_way, scram = connect().login("root", "two"), connect(), Scram("root", "two")
    half_way.handshake(SHA_512)
    answer = scram.answer(half_way.authenticate(scram.first).auth_bytes)
    deletions = [{"name": "root", "mechanism": code} for code in (1, 2)]
    assert admin.alter_users(deletions=deletions) == {"root": Error.NONE}
    assert again.is_closed_by_broker()
    assert half_way.authenticate(answer).error_code == Error.SASL_AUTHENTICATION_FAILED
    assert admin.is_served()


def test_each_bad_change_is_refused_alone_and_whole(connect):
    admin = connect().login()
    upsertions = [
        upsertion("good", "p", SHA_256, iterations=8192),
        upsertion("weak", "p", SHA_256),
        upsertion("weak", "p", iterations=4095),
        upsertion("slow", "p", iterations=16_385),
        upsertion("", "p"),
        upsertion("short", "p") | {"salted_password": b"x"},
        upsertion("odd", "p") | {"mechanism": 3},
        *[upsertion("twice", "p")] * 2,
        upsertion(ADMIN, "p"),
    ]
    assert admin.alter_users(upsertions, [{"name": "absent", "mechanism": 1}]) == {
        "good": Error.NONE,
        **dict.fromkeys(["weak", "slow", "", "short"], Error.UNACCEPTABLE_CREDENTIAL),
        "odd": Error.UNSUPPORTED_SASL_MECHANISM,
        "twice": Error.DUPLICATE_RESOURCE,
        ADMIN: Error.POLICY_VIOLATION,
        "absent": Error.RESOURCE_NOT_FOUND,
    }
    everyone = admin.call("DescribeUserScramCredentials", 0, users=None).results
    assert [result.user for result in everyone] == [ADMIN, "good"]
    assert [(it.mechanism, it.iterations) for it in everyone[1].credential_infos] == [(1, 8192)]
    [absent] = admin.call("DescribeUserScramCredentials", 0, users=[{"name": "weak"}]).results
    assert absent.error_code == Error.RESOURCE_NOT_FOUND


def test_a_user_who_may_alter_the_cluster_cannot_make_itself_an_administrator(connect):
    admin = connect().login()
    admin.set_password("ada", "one")
    cluster = {"resource_type": 4, "resource_name": "kafka-cluster", "resource_pattern_type": 3}
    alter = {"principal": "User:ada", "host": "*", "operation": 7, "permission_type": 3}
    admin.call("CreateAcls", 3, creations=[cluster | alter])
    codes = connect().login("ada", "one").alter_users([upsertion(n, "p") for n in ("bob", "root")])
    assert codes == {"bob": Error.NONE, "root": Error.CLUSTER_AUTHORIZATION_FAILED}


def test_no_password_reaches_the_disk_or_the_log(new_leat, site):
    leat = new_leat(site.settings() | {"log-level": "debug"}).start()
    change = upsertion("ada", "hunter2")
    with site.connect(leat).login() as admin:
        assert admin.alter_users([change]) == {"ada": Error.NONE}
        resource = {"resource_type": 4, "resource_name": "1", "configuration_keys": None}
        described = str(admin.call("DescribeConfigs", 4, resources=[resource]))
    leat.stop()
    files = [path for path in leat.directory.rglob("*") if path.is_file()]
    kept = b"".join(path.read_bytes() for path in files) + described.encode()
    assert change["salt"] in kept
    assert "SASL_PLAINTEXT://" in described
    assert 'user "admin" changed users: "ada" gets a new SCRAM-SHA-512 password' in leat.log()
    assert leat.data_dir.stat().st_mode & 0o077 == 0
    for secret in (change["salted_password"], ADMIN_PASSWORD.encode()):
        assert secret not in kept


def test_leat_user_creates_lists_changes_and_deletes(leat, site):
    shell = site.shell(leat)
    shell("user", "create", "ada", stdin=b"one\r\n")
    assert "exists already" in shell.failure("user", "create", "ada", stdin=b"two")
    assert "does not exist" in shell.failure("user", "password", "bob", stdin=b"two")
    assert "one line" in shell.failure("user", "create", "bob", stdin=b"\n")
    assert b"ada    SCRAM-SHA-256,SCRAM-SHA-512" in shell("user", "list")
    ada = site.shell(leat, "ada", "one")
    assert "not authorized" in ada.failure("user", "create", "eve", stdin=b"x")
    shell("user", "password", "ada", "--password-file", site.file("\ufefftwo\n"))
    assert "password is wrong" in ada.failure("topic", "list")
    site.shell(leat, "ada", "two")("topic", "list")
    shell("user", "delete", "ada")
    assert b"ada" not in shell("user", "list", "--json")
    assert "--profile" in Shell(leat.address).failure("topic", "list")


def test_a_native_client_must_log_in_too_and_is_cut_off_like_any_other(leat, site):
    for shard in (0, 0, 1, 1):
        with SecureClient(leat) as raw:
            ping = framed(struct.pack(">HI", 7, 1))
            raw.socket.sendall(b"\xccEAT" + struct.pack(">HHH", 1, 1, shard) + ping)
            with raw.socket.makefile("rb") as stream:
                after_welcome = stream.read()[14:]
            assert after_welcome[4:8] == struct.pack(">Hh", 0xFF, Error.SASL_AUTHENTICATION_FAILED)
    admin, root, topic = site.shell(leat), site.shell(leat, "root", "one"), unique_name()
    admin("user", "create", "root", stdin=b"one")
    root("produce", topic, "--protocol", "native", stdin=b"first\n")
    with root.start("consume", topic, "--follow", "--protocol", "native") as consumer:
        try:
            assert consumer.stdout.readline() == b"first\n"
            admin("user", "delete", "root")
            admin("produce", topic, stdin=b"second\n")
            rest, complained = consumer.communicate(timeout=60)
        finally:
            consumer.kill()
    assert (rest, b"password is wrong" in complained) == (b"", True)


def test_before_a_login_a_connection_gets_little_memory_and_little_time(leat, connect):
    silent, user, began = connect(), connect().login(), time.monotonic()
    greedy, chatty = connect(), connect()
    greedy.socket.sendall(struct.pack(">ih", 100_000, 18))
    assert greedy.is_closed_by_broker()
    for _ in range(5):
        chatty.call("ApiVersions", 3)
    assert chatty.is_closed_by_broker()
    assert silent.is_closed_by_broker()
    assert time.monotonic() - began < 30
    assert user.is_served()
    assert "within 10s" in leat.log()


def test_a_crowd_that_never_logs_in_makes_room_for_users(new_leat, site):
    leat = new_leat(site.settings(), wrapper=["prlimit", "--nofile=400"]).start()
    with contextlib.ExitStack() as stack:
        before, patient = (stack.enter_context(SecureClient(leat)) for _ in range(2))
        before.login()
        for _ in range(600):
            address = (leat.host, leat.port)
            stack.enter_context(socket.create_connection(address, 60, ("127.0.0.2", 0)))
        after = stack.enter_context(SecureClient(leat))
        assert all(client.is_served() for client in (patient.login(), after.login(), before))
    assert "needed its place" in leat.log()
    assert_within_budget(leat)


def test_settings_that_would_leave_a_hole_stop_the_broker(new_leat, site):
    for settings, cure in [
        (site.settings() | {"allow-anonymous": ""}, "remove them, or --allow-anonymous"),
        (site.settings() | {"http-listen": "0.0.0.0:0"}, "--tls-cert-file"),
        (site.settings() | {"peer-listen": "127.0.0.1:0"}, "--cluster-secret-file"),
        ({"http-listen": "0.0.0.0:0"}, "--allow-anonymous"),
        ({"admin-password-file": site.file("\n")}, "a password is one line"),
        ({"admin-password-file": site.directory / "absent"}, "cannot read"),
        ({"tls-client-ca-file": "ca.pem"}, "--admins"),
        ({"tls-peer-ca-file": "ca.pem"}, "--tls-key-file"),
    ]:
        assert cure in complaint(new_leat(settings))


def test_ways_around_the_logins_are_pointed_out(new_leat, scratch):
    site, isolated = Site(scratch, tls=True), ["unshare", "--map-root-user", "--net"]
    everywhere = dict.fromkeys(["listen", "peer-listen"], "0.0.0.0:0") | {"http-listen": "off"}
    leat = new_leat(site.member_settings() | everywhere, wrapper=isolated)

    def cures(**changes):
        leat.settings |= {name.replace("_", "-"): value for name, value in changes.items()}
        leat.start().stop()
        return re.findall(r"(?:despite the logins: give|the ACLs say:) (\S+)", leat.log())

    assert cures(tls_peer_ca_file=site.authority.cert) == []
    assert cures(tls_peer_ca_file=None) == ["--tls-peer-ca-file"]
    leat.data_dir.chmod(0o755)
    plain = dict.fromkeys(["tls_cert_file", "tls_key_file", "tls_client_ca_file"])
    assert cures(**plain) == ["--tls-cert-file", "--tls-peer-ca-file", "chmod"]
