"""`leat acl` and `leat quota`, Kafka's tools for the same, and clients with the usual grants."""

import json
import subprocess
import time

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from brokers import kafka_tool
from support.calls import unique_name
from support.security import ADMIN, ADMIN_PASSWORD, SHA_512, Site
from support.shell import Shell
from support.wire import eventually


@pytest.fixture
def leat(keeper, scratch):
    return Site(scratch).shell(keeper.broker)


@pytest.fixture
def as_user(user, scratch):
    return Site(scratch).shell(user.broker, user.name, user.password)


def acls_of(leat, user, *words):
    rows = json.loads(leat("acl", "list", user.name, "--json", *words))
    own = (row for row in rows if row["user"] == user.name)
    return {f"{it['permission']} {it['operation']} {it['pattern_type']} {it['name']}" for it in own}


@pytest.mark.parametrize("protocol", ["native", "kafka"])
def test_the_two_easy_grants_are_enough_and_no_more(leat, as_user, user, protocol):
    topic, group, over = unique_name(), unique_name(), f"--protocol={protocol}"
    consume = ("consume", topic, over, "--group", group, "--from", "start", "-n", 1)
    assert "not authorized" in as_user.failure("produce", topic, over, stdin=b"one\n")
    leat("acl", "allow", user.name, "--producer", "--topic", topic)
    as_user("produce", topic, over, stdin=b"one\n")
    assert "not authorized" in as_user.failure("consume", topic, over, "--from", "start")
    assert "not authorized" in as_user.failure(*consume)
    leat("acl", "allow", user.name, "--consumer", "--topic", topic, "--group", group)
    assert as_user(*consume) == b"one\n"
    assert "not authorized" in as_user.failure("topic", "delete", topic)
    assert "not authorized" in as_user.failure("acl", "list")


def test_a_groups_lag_is_shown_to_a_user_who_may_not_read_its_records(leat, as_user, user):
    prefix = unique_name()
    hidden, readable = f"{prefix}.hidden", f"{prefix}.readable"
    for topic in (hidden, readable):
        leat("produce", topic, stdin=b"one\ntwo\n")
        leat("group", "reset", prefix, "--topic", topic, "--to", "start")
    leat("acl", "allow", user.name, "-o", "describe", "--topic", f"{prefix}*", "--group", prefix)
    leat("acl", "allow", user.name, "-o", "read", "--topic", readable)
    rows = json.loads(as_user("group", "describe", prefix, "--json"))["partitions"]
    shown = [(row["topic"], row["lag_records"], row["lag_seconds"] is None) for row in rows]
    assert shown == [(hidden, 2, True), (readable, 2, False)]


def test_the_easy_grants_are_enough_for_librdkafka_to_transact(leat, user):
    prefix = unique_name()
    everything = (f"--{kind}={prefix}*" for kind in ("topic", "group", "transactional-id"))
    leat("acl", "allow", user.name, "--producer", "--consumer", *everything)
    login = {"bootstrap.servers": user.broker.address, "security.protocol": "SASL_PLAINTEXT"}
    login |= {"sasl.mechanism": SHA_512, "sasl.username": user.name, "sasl.password": user.password}
    producer = Producer(login | {"transactional.id": f"{prefix}.id"})
    consumer = Consumer(login | {"group.id": f"{prefix}.group", "auto.offset.reset": "earliest"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(prefix, b"value")
    assert producer.flush(60) == 0
    offsets = [TopicPartition(prefix, 0, 0)]
    producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), 60)
    producer.commit_transaction(60)
    consumer.subscribe([prefix])
    assert eventually(lambda: consumer.poll(1)).value() == b"value"
    consumer.close()


def test_acls_are_listed_by_what_they_cover_and_removed_as_they_were_given(leat, user):
    leat("acl", "allow", f"User:{user.name}", "-o", "read,Describe-Configs", "--topic", "logs.*")
    leat("acl", "allow", user.name, "--consumer", "--topic", "orders", "--group", "*")
    leat("acl", "deny", user.name, "-o", "all", "--topic", "logs.audit", "--host", "::1")
    denial = "Deny All Literal logs.audit"
    on_logs = {"Allow Read Prefixed logs.", "Allow DescribeConfigs Prefixed logs.", denial}
    assert acls_of(leat, user, "--topic", "logs.audit") == on_logs
    removed = leat("acl", "remove", user.name, "--consumer", "--topic", "orders", "--group", "*")
    assert removed.startswith(b"removed 3 ACLs")
    assert acls_of(leat, user) == on_logs
    leat("acl", "remove", user.name)
    assert acls_of(leat, user) == {denial}
    assert "no ACL matches" in leat.failure("acl", "remove", user.name)
    leat("acl", "remove", user.name, "--deny")
    assert acls_of(leat, user) == set()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("acl allow u -o read", "name a --topic"),
        ("acl allow u --topic t", "give --producer"),
        ("acl allow u --producer", "--topic"),
        ("acl allow u --producer --topic t --group g", "--group goes with --consumer"),
        ("acl allow u -o write --group g", "Write means nothing for a group"),
        ("acl allow u -o read --topic t --host example.org", "one IP address"),
        ("quota set --user u", "--produce"),
        ("quota set --produce 1MB", "--user"),
        ("quota set --user u --produce 0", "above 0"),
        ("quota remove --user nobody", "no such quota"),
    ],
)
def test_a_command_that_would_do_nothing_says_why(leat, line, cause):
    assert cause in leat.failure(*line.split())


@pytest.mark.leat_only("the message is Leat's")
def test_without_logins_acls_are_refused_with_the_cure(broker):
    assert "--admin-password-file" in Shell(broker.address).failure("acl", "list")


@pytest.mark.parametrize("protocol", ["native", "kafka"])
def test_a_quota_for_its_client_id_slows_the_command_line(keeper, leat, as_user, user, protocol):
    topic, whose = keeper.client.create_topic(), ("--user", user.name, "--client", "leat")
    leat("acl", "allow", user.name, "--producer", "--consumer", "--topic", topic)
    leat("quota", "set", *whose, "--produce", "2MB/s", "--consume", "5MB")
    shown = leat("quota", "set", *whose, "--consume", "none").decode()
    assert shown.splitlines()[1].split() == [user.name, "leat", "2000000", "-"]
    started = time.monotonic()
    as_user("produce", topic, "--protocol", protocol, stdin=(b"x" * 100_000 + b"\n") * 50)
    assert time.monotonic() - started > 1
    assert keeper.client.bounds(topic) == (0, 50)
    leat("quota", "remove", *whose)
    assert user.name not in leat("quota", "list", "--json").decode()


def test_kafkas_tools_and_ours_see_each_others_work(leat, user, scratch):
    password = ADMIN_PASSWORD.encode("ascii", "backslashreplace").decode().replace("\\x", "\\u00")
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    login = Site(scratch).file(
        f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism={SHA_512}\n"
        f'sasl.jaas.config={module} required username="{ADMIN}" password="{password}";\n'
    )

    def tool(line):
        name, *words = line.split()
        words += ["--bootstrap-server", user.broker.address, "--command-config", str(login)]
        return subprocess.check_output(kafka_tool(name, *words), text=True, timeout=120)

    grant = f"--allow-principal User:{user.name} --producer --topic t --transactional-id x"
    tool(f"acls --add {grant}")
    theirs = acls_of(leat, user)
    leat("acl", "remove", user.name)
    leat("acl", "allow", user.name, "--producer", "--topic", "t", "--transactional-id", "x")
    assert acls_of(leat, user) == theirs
    assert tool(f"acls --list --principal User:{user.name}").count("permissionType=ALLOW") == 5
    tool(f"acls --remove --force {grant}")
    assert acls_of(leat, user) == set()

    tool(f"configs --alter --user {user.name} --client-defaults --add-config producer_byte_rate=7")
    leat("quota", "set", "--user", user.name, "--client", "*", "--consume", "9")
    shown = tool(f"configs --describe --user {user.name} --client-defaults")
    assert "producer_byte_rate=7" in shown
    assert "consumer_byte_rate=9" in shown


def test_a_producer_that_is_told_to_pause_for_longer_than_its_timeout_waits(leat, as_user, user):
    topic, line = unique_name(), b"x" * 900_000 + b"\n"
    leat("acl", "allow", user.name, "--producer", "--topic", topic)
    leat("quota", "set", "--user", user.name, "--produce", "10KB")
    with as_user.start("produce", topic, "--protocol=kafka", "--timeout=3s") as producer:
        producer.stdin.write(line)
        producer.stdin.flush()
        eventually(lambda: leat.run("consume", topic)[1] == line)
        producer.stdin.write(line)
        producer.stdin.close()
        with pytest.raises(subprocess.TimeoutExpired):
            producer.wait(4)
        leat("quota", "remove", "--user", user.name)
        assert producer.wait(60) == 0
    assert leat("consume", topic) == 2 * line
