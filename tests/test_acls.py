"""ACLs: their calls, what a denial gives away, and rights that end while they are in use."""

import uuid

import pytest

from operations import kafka
from operations.row import Scene
from support.access import (
    ALL,
    ALTER_CONFIGS,
    CLUSTER,
    CLUSTER_ACTION,
    CREATE,
    DELETE,
    DENY,
    DESCRIBE,
    DESCRIBE_CONFIGS,
    GROUP,
    MATCH,
    PREFIXED,
    READ,
    TOPIC,
    TRANSACTIONAL_ID,
    WRITE,
    Administrator,
    Person,
    acl,
    acl_filter,
)
from support.batches import batch, values_in
from support.calls import fetch_fields, fetched, unique_name
from support.cluster import Cluster
from support.errors import Error
from support.security import Site
from support.wire import eventually

DENIED = Error.TOPIC_AUTHORIZATION_FAILED
DELEGATION_TOKEN = 6
ON_A_TOPIC = {row.name: row for row in kafka.ROWS if TOPIC in dict(row.needs)}


def described(keeper, user, **fields):
    reply = keeper.client.call("DescribeAcls", 3, **acl_filter(user.name, **fields))
    assert reply.error_code == Error.NONE
    return {(it.resource_name, each.operation) for it in reply.resources for each in it.acls}


def bits(*operations):
    return sum(1 << operation for operation in operations)


def test_filters_pick_acls_by_their_own_names_or_by_what_they_cover(keeper, user):
    keeper.allow(user, READ, TOPIC, "orders")
    keeper.allow(user, READ, TOPIC, "orders")
    keeper.allow(user, WRITE, TOPIC, "ord", resource_pattern_type=PREFIXED)
    keeper.allow(user, DELETE, TOPIC, "*", host="10.0.0.1")
    keeper.allow(user, DESCRIBE, GROUP, "orders")
    literal, prefixed, wild = ("orders", READ), ("ord", WRITE), ("*", DELETE)
    orders = {"resource_type_filter": TOPIC, "resource_name_filter": "orders"}
    assert described(keeper, user, **orders) == {literal}
    assert described(keeper, user, **orders, pattern_type_filter=MATCH) == {literal, prefixed, wild}
    assert described(keeper, user, pattern_type_filter=PREFIXED) == {prefixed}
    assert described(keeper, user, host_filter="10.0.0.1") == {wild}
    assert described(keeper, user, host_filter="example.org") == set()
    assert described(keeper, user, resource_type_filter=DELEGATION_TOKEN) == set()
    assert keeper.revoke(user, resource_type_filter=DELEGATION_TOKEN) == []
    assert len(keeper.revoke(user, **orders, pattern_type_filter=MATCH)) == 3
    assert described(keeper, user) == {("orders", DESCRIBE)}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"principal": "alice"}, "User:NAME"),
        ({"principal": "User:"}, "1 to 512 bytes"),
        ({"resource_name": "x" * 513}, "1 to 512 bytes"),
        ({"host": "10.0.0.0/8"}, "one IP address"),
        ({"resource_type": CLUSTER}, "kafka-cluster"),
        ({"resource_type": DELEGATION_TOKEN}, "a topic, a group"),
        ({"resource_pattern_type": MATCH}, "literal or prefixed"),
        ({"operation": 1}, "no such operation"),
        ({"permission_type": 1}, "allows or denies"),
    ],
)
def test_an_acl_that_could_never_apply_is_refused_alone(keeper, user, fields, cause):
    sound = acl(user.name, READ, TOPIC, "sound")
    bad, good = keeper.try_create(acl(user.name, READ, TOPIC, "bad") | fields, sound)
    assert (bad.error_code, good.error_code) == (Error.INVALID_REQUEST, Error.NONE)
    assert cause in bad.error_message
    assert described(keeper, user) == {("sound", READ)}


def test_a_request_with_too_many_acls_changes_nothing(keeper, user):
    results = keeper.try_create(*[acl(user.name, READ, TOPIC, "t")] * 10_001)
    assert {result.error_code for result in results} == {Error.POLICY_VIOLATION}
    assert described(keeper, user) == set()


def test_acls_beyond_the_memory_budget_are_refused(new_leat, scratch):
    leat = new_leat({"memory": "64MiB", "shards": 1} | Site(scratch).settings()).start()
    with Administrator(leat) as admin:
        results = admin.try_create(*(acl("*", READ, TOPIC, f"t{it}") for it in range(4097)))
    assert [it.error_code for it in results] == [Error.NONE] * 4096 + [Error.POLICY_VIOLATION]
    assert "--memory" in results[-1].error_message
    assert 'added ACLs: Allow Read on topic "t0" to user "*" at *; ' in leat.log()
    assert "and 4076 more" in leat.log()


def test_an_acl_for_a_host_applies_only_there_and_none_binds_an_administrator(keeper, user):
    topic, client = keeper.client.create_topic(), user.kafka()
    keeper.allow(user, WRITE, TOPIC, topic, host="10.0.0.1")
    assert client.produce(topic, batch(b"")).error_code == DENIED
    keeper.allow(user, WRITE, TOPIC, topic, host="127.0.0.1")
    assert client.produce(topic, batch(b"")).error_code == Error.NONE
    keeper.create(acl("*", ALL, TOPIC, topic, DENY))
    assert client.produce(topic, batch(b"")).error_code == DENIED
    assert keeper.client.append(topic, batch(b"")) == 1
    assert f'denied Write on topic "{topic}" to user "{user.name}"' in keeper.broker.log()


@pytest.mark.parametrize("row", ON_A_TOPIC.values(), ids=ON_A_TOPIC)
def test_a_denial_is_the_same_whether_or_not_the_topic_exists(keeper, user, row):
    keeper.create(*(acl(user.name, ALL, kind, "*") for kind in (GROUP, TRANSACTIONAL_ID)))
    keeper.allow(user, CLUSTER_ACTION)
    scene = Scene(keeper)
    if_present = list(row.attempt(user, scene))
    scene.topic = unique_name()
    assert list(row.attempt(user, scene)) == if_present
    assert scene.topic not in keeper.client.topic_names()


def test_a_topic_that_is_asked_for_by_id_keeps_its_name_secret(keeper, user):
    scene, client = Scene(keeper), user.kafka()
    by_id = kafka.deletion(scene)
    replies = (
        client.call("Metadata", 12, topics=by_id["topics"]),
        client.call("DeleteTopics", 6, **by_id),
    )
    assert [kafka.error_codes(reply) for reply in replies] == [{DENIED}] * 2
    assert scene.topic not in repr(replies)
    assert client.describe_topic(scene.topic).topic_id == uuid.UUID(int=0)


def test_a_request_is_served_for_the_topics_that_are_allowed(keeper, user):
    own, other, group = keeper.client.create_topic(), keeper.client.create_topic(), unique_name()
    keeper.create(acl(user.name, READ, TOPIC, own), acl(user.name, READ, GROUP, group))
    topics = [{"name": name, "partitions": [{"committed_offset": 5}]} for name in (other, own)]
    client = user.kafka()
    reply = client.call("OffsetCommit", 8, group_id=group, topics=topics)
    assert [it.partitions[0].error_code for it in reply.topics] == [DENIED, Error.NONE]

    def with_offsets(client):
        return {it.name for it in client.call("OffsetFetch", 7, group_id=group, topics=None).topics}

    assert with_offsets(keeper.client) == {own}
    keeper.client.call("OffsetCommit", 8, group_id=group, topics=topics)
    assert (with_offsets(keeper.client), with_offsets(client)) == ({own, other}, {own})


def test_authorized_operations_are_those_of_the_user(keeper, user):
    scene, client = Scene(keeper), user.kafka()
    keeper.create(*(acl(user.name, it, TOPIC, scene.topic) for it in (WRITE, ALTER_CONFIGS)))
    keeper.create(acl(user.name, READ, GROUP, scene.group), acl(user.name, CREATE))
    asked = {"topics": [{"name": scene.topic}], "include_topic_authorized_operations": True}
    [topic] = client.call("Metadata", 12, **asked).topics
    expected = bits(WRITE, DESCRIBE, ALTER_CONFIGS, DESCRIBE_CONFIGS)
    assert topic.topic_authorized_operations == expected
    asked = {"groups": [scene.group], "include_authorized_operations": True}
    [group] = client.call("DescribeGroups", 5, **asked).groups
    assert group.authorized_operations == bits(READ, DESCRIBE)

    def on_cluster():
        reply = client.call("DescribeCluster", 1, include_cluster_authorized_operations=True)
        return reply.cluster_authorized_operations

    assert on_cluster() == 0
    keeper.allow(user, DESCRIBE)
    assert on_cluster() == bits(CREATE, DESCRIBE)


def test_creating_a_topic_shows_its_settings_only_to_those_who_may_read_them(keeper, user):
    keeper.allow(user, CREATE)
    result = user.kafka().try_create_topic(unique_name())
    assert (result.error_code, result.topic_config_error_code) == (Error.NONE, DENIED)
    assert not result.configs


def test_a_fetch_that_waits_and_its_session_end_with_their_right(keeper, user):
    topic, client = keeper.client.create_topic(), user.kafka()
    keeper.allow(user, READ, TOPIC, topic)
    opened = client.call("Fetch", 12, **fetch_fields(topic, {0: 0}, session_epoch=0))
    session = {"session_id": opened.session_id, "min_bytes": 1, "max_wait_ms": 20_000}
    client.send("Fetch", 12, session_epoch=1, **session)
    assert client.is_silent_for(0.1)
    keeper.revoke(user)
    keeper.client.append(topic, batch(b"secret"))
    for reply in (client.receive(), client.call("Fetch", 12, session_epoch=2, **session)):
        assert (fetched(reply)[0].error_code, fetched(reply)[0].records) == (DENIED, b"")


def test_a_native_subscription_and_a_handle_end_with_their_rights(keeper, user):
    topic, reader, writer = keeper.client.create_topic(), user.native(), user.native()
    keeper.allow(user, ALL, TOPIC, topic)
    _, handle = writer.resolve(topic)
    reader.subscribe(handle)
    assert writer.produce(handle, batch(b"shared")) == Error.NONE
    assert values_in(reader.push()[1]) == [b"shared"]
    keeper.revoke(user)
    keeper.client.append(topic, batch(b"secret"))
    assert reader.push() == (DENIED, None)
    assert writer.produce(handle, batch(b"late")) == DENIED


class PatternMember:
    def __init__(self, person, group, pattern):
        self.person, self.client, self.owned = person, person.kafka(), []
        self.identity = {"group_id": group, "member_id": unique_name(), "member_epoch": 0}
        self.topic_ids(subscribed_topic_regex=pattern, rebalance_timeout_ms=60_000)

    def topic_ids(self, **fields):
        """Sends a heartbeat, and says what it then has."""
        fields |= self.identity | {"topic_partitions": self.owned}
        reply = self.client.call("ConsumerGroupHeartbeat", 1, **fields)
        assert reply.error_code == Error.NONE
        self.identity["member_epoch"] = reply.member_epoch
        self.owned = reply.assignment.topic_partitions if reply.assignment else self.owned
        return {topic.topic_id for topic in self.owned}


def test_a_pattern_matches_only_what_each_member_may_know_of(keeper, user):
    group, names = unique_name(), [keeper.client.create_topic(4) for _ in range(2)]
    first, second = (keeper.client.describe_topic(name).topic_id for name in names)
    keeper.create(acl(user.name, READ, GROUP, group), acl(user.name, READ, TOPIC, names[0]))
    member = PatternMember(user, group, "|".join(names))
    assert member.topic_ids() == {first}
    keeper.allow(user, READ, TOPIC, names[1])
    eventually(lambda: member.topic_ids() == {first, second})

    peer = PatternMember(keeper, group, "|".join(names))
    eventually(lambda: member.topic_ids() and len(peer.topic_ids()) > 0)
    keeper.revoke(user, resource_type_filter=TOPIC)
    eventually(lambda: (member.topic_ids(), peer.topic_ids()) == (set(), {first, second}))
    [seen] = member.client.call("ConsumerGroupDescribe", 1, group_ids=[group]).groups
    assert (seen.error_code, seen.members) == (DENIED, [])


def test_every_broker_has_a_change_on_return_and_after_a_restart(new_leat, scratch):
    settings = Site(scratch).member_settings()
    cluster = Cluster(new_leat).plan(3, lambda _: settings).start()
    with Administrator(cluster[1]) as admin:
        eventually(lambda: len(admin.client.call("Metadata", 12, topics=[]).brokers) == 3)
        user, topic = admin.new_user(), admin.client.try_create_topic("orders").name

        def verdicts():
            people = [Person(it, user.name, user.password) for it in cluster.brokers.values()]
            codes = {it.kafka().describe_topic(topic).error_code for it in people}
            for person in people:
                person.hang_up()
            return codes

        for _ in range(3):
            admin.revoke(user)
            assert verdicts() == {DENIED}
            admin.allow(user, DESCRIBE, TOPIC, topic)
            assert verdicts() == {Error.NONE}
        assert cluster[1].stop() == 0
        cluster[1].start()
        cluster[2].crash_and_restart()
        assert verdicts() == {Error.NONE}
