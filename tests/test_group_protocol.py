"""Group membership on the wire, in the classic protocol and in the consumer protocol."""

import time

import pytest

from support.calls import unique_name
from support.errors import Error
from support.groups import ClassicMember, Consumer, Outsider, assignment, subscription
from support.wire import api_key, eventually, kafka_versions

GROUP_APIS = """FindCoordinator JoinGroup SyncGroup Heartbeat LeaveGroup OffsetCommit OffsetFetch
    OffsetDelete ListGroups DescribeGroups DeleteGroups
    ConsumerGroupHeartbeat ConsumerGroupDescribe"""


@pytest.fixture
def wide_topic(client):
    return client.create_topic(partitions=4)


def test_every_version_that_kafka_serves_is_advertised(client):
    offered = {api.api_key: api for api in client.call("ApiVersions", 0).api_keys}
    for api in GROUP_APIS.split():
        served = offered[api_key(api)]
        assert list(range(served.min_version, served.max_version + 1)) == list(kafka_versions(api))


@pytest.mark.parametrize("version", kafka_versions("FindCoordinator"))
def test_the_coordinator_is_found(broker, admin, version):
    if version < 4:
        found = [admin.call("FindCoordinator", version, key=admin.group)]
    else:
        found = admin.call("FindCoordinator", version, coordinator_keys=["a", "b"]).coordinators
        assert [coordinator.key for coordinator in found] == ["a", "b"]
    node_id = admin.call("Metadata", 12, topics=[]).brokers[0].node_id
    assert {(c.error_code, c.node_id, c.port) for c in found} == {(0, node_id, broker.port)}


@pytest.mark.parametrize("version", kafka_versions("JoinGroup"))
def test_a_member_joins_syncs_and_leaves_in_every_version(admin, member, version):
    one = member(metadata=b"\xffopaque", protocol_type="connect")
    one.begin_join(version)
    joined = one.joined()
    assert (joined.error_code, joined.generation_id, joined.protocol_name) == (0, 1, "range")
    assert [(m.member_id, m.metadata) for m in joined.members] == [(joined.leader, b"\xffopaque")]
    assert one.sync({one: b"share"}, min(version, 5)).assignment == b"share"
    assert one.heartbeat(min(version, 4)) == Error.NONE

    described = admin.describe(min(version, 6))
    assert (described.group_state, described.protocol_type) == ("Stable", "connect")
    (shown,) = described.members
    assert (shown.client_id, shown.client_host) == ("tests", "/127.0.0.1")
    assert (shown.member_metadata, shown.member_assignment) == (b"\xffopaque", b"share")

    assert one.leave(min(version, 5)) == Error.NONE
    assert one.leave(min(version, 5)) == Error.UNKNOWN_MEMBER_ID
    assert admin.describe().group_state == "Empty"


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"group_id": ""}, Error.INVALID_GROUP_ID),
        ({"session_timeout_ms": 5_999}, Error.INVALID_SESSION_TIMEOUT),
        ({"session_timeout_ms": 1_800_001}, Error.INVALID_SESSION_TIMEOUT),
        ({"member_id": "stranger"}, Error.UNKNOWN_MEMBER_ID),
        ({"protocols": []}, Error.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocols": [{"name": "other", "metadata": b""}]}, Error.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocol_type": "connect"}, Error.INCONSISTENT_GROUP_PROTOCOL),
    ],
)
def test_a_bad_join_is_refused_and_disturbs_nobody(member, fields, error):
    leader = member().found()
    for version, no_protocol in [(6, ""), (7, None)]:
        reply = member().join(version, **fields)
        assert (reply.error_code, reply.generation_id) == (error, -1)
        assert reply.protocol_name == no_protocol
    assert leader.heartbeat() == Error.NONE


def test_a_rebalance_from_start_to_finish(admin, member, topic):
    leader, follower = member().found(b"all"), member(metadata=b"mine")
    follower.begin_join()
    admin.await_state("PreparingRebalance")
    shown = {(m.member_metadata, m.member_assignment) for m in admin.describe().members}
    assert shown == {(b"", b"all"), (b"", b"")}
    assert leader.heartbeat() == leader.sync().error_code == Error.REBALANCE_IN_PROGRESS
    assert leader.commit(topic, {0: 1}) == [Error.NONE]

    assert {m.metadata for m in leader.join().members} == {b"", b"mine"}
    assert follower.joined().members == []
    assert leader.commit(topic, {0: 2}) == [Error.REBALANCE_IN_PROGRESS]
    assert leader.heartbeat() == Error.NONE
    assert leader.heartbeat(generation_id=1) == Error.ILLEGAL_GENERATION
    assert leader.sync(protocol_name="other").error_code == Error.INCONSISTENT_GROUP_PROTOCOL

    follower.send_sync()
    assert follower.is_silent_for(0.2)
    assert leader.sync({follower: b"all"}).assignment == b""
    assert follower.receive().assignment == b"all"

    assert leader.leave() == Error.NONE
    assert follower.heartbeat() == Error.REBALANCE_IN_PROGRESS
    assert follower.join().leader == follower.member_id


def test_a_silent_member_is_dropped_when_its_session_ends(member):
    leader = member().found()
    silent = leader.admit(member(), session_timeout_ms=6_000)
    eventually(lambda: leader.heartbeat() == Error.REBALANCE_IN_PROGRESS)
    assert [m.member_id for m in leader.join().members] == [leader.member_id]
    assert silent.heartbeat() == Error.UNKNOWN_MEMBER_ID


def test_a_member_that_does_not_rejoin_in_time_is_dropped(member):
    slow, prompt = member(), member()
    slow.found(rebalance_timeout_ms=2_000)
    prompt.begin_join(rebalance_timeout_ms=2_000)
    assert len(prompt.joined().members) == 1
    assert slow.heartbeat() == Error.UNKNOWN_MEMBER_ID


def test_in_version_0_the_session_timeout_is_also_the_time_to_rejoin(member):
    slow, prompt = member(), member()
    slow.found(version=0, session_timeout_ms=6_000)
    started = time.monotonic()
    prompt.begin_join(version=0, session_timeout_ms=6_000)
    eventually(lambda: slow.heartbeat() == Error.UNKNOWN_MEMBER_ID)
    assert time.monotonic() - started > 5
    assert len(prompt.joined().members) == 1


@pytest.mark.leat_only("Kafka keeps the client id of the first to use the instance id")
def test_a_static_member_returns_with_its_new_client_id_and_timeouts(admin, member):
    member(instance_id="one").found()
    new = member(instance_id="one")
    new.client_id = "restarted"
    assert new.join(session_timeout_ms=6_000).error_code == Error.NONE
    assert [shown.client_id for shown in admin.describe().members] == ["restarted"]
    admin.await_state("Empty")


def test_a_static_member_restarts_without_a_rebalance_and_fences_its_former_self(admin, member):
    old = member(instance_id="one").found()
    other = old.admit(member(), b"first", b"second")
    new = member(instance_id="one")
    joined = new.join()
    assert (joined.generation_id, joined.skip_assignment) == (other.epoch, True)
    assert new.sync().assignment == b"first"
    assert (old.heartbeat(), other.heartbeat()) == (Error.FENCED_INSTANCE_ID, Error.NONE)

    leavers = [{"group_instance_id": "one"}, {"group_instance_id": "two"}]
    reply = admin.call("LeaveGroup", 5, group_id=admin.group, members=leavers)
    assert [m.error_code for m in reply.members] == [Error.NONE, Error.UNKNOWN_MEMBER_ID]
    assert other.heartbeat() == Error.REBALANCE_IN_PROGRESS


def test_an_unknown_group_is_described_as_dead_and_has_no_members(admin, member):
    assert (admin.describe(5).error_code, admin.describe(5).group_state) == (Error.NONE, "Dead")
    assert admin.describe(6).error_code == Error.GROUP_ID_NOT_FOUND
    assert admin.describe_consumers().error_code == admin.delete(3) == Error.GROUP_ID_NOT_FOUND
    stranger = member()
    stranger.member_id = "stranger"
    assert stranger.heartbeat() == stranger.sync().error_code == Error.UNKNOWN_MEMBER_ID
    assert stranger.leave(2) == stranger.leave(5) == Error.UNKNOWN_MEMBER_ID


def test_groups_are_listed_by_state_and_type(broker, admin, topic):
    with (
        ClassicMember(broker, unique_name()) as classic,
        Consumer(broker, unique_name()) as modern,
    ):
        classic.found()
        modern.join(topic)
        modern.await_count(1)
        admin.commit(topic, {0: 0})

    def listed(version=5, **filters):
        ours = {classic.group, modern.group, admin.group}
        groups = admin.call("ListGroups", version, **filters).groups
        return {group.group_id: group for group in groups if group.group_id in ours}

    assert {n: (g.group_type, g.protocol_type, g.group_state) for n, g in listed().items()} == {
        classic.group: ("classic", "consumer", "Stable"),
        modern.group: ("consumer", "consumer", "Stable"),
        admin.group: ("classic", "", "Empty"),
    }
    assert set(listed(states_filter=["EMPTY"])) == {admin.group}
    assert set(listed(states_filter=["stable"], types_filter=["Classic"])) == {classic.group}
    assert all(len(listed(version)) == 3 for version in kafka_versions("ListGroups"))


def test_a_partition_changes_hands_only_once_its_owner_has_let_go(admin, consumer, wide_topic):
    first, second = consumer(), consumer()
    first.join(wide_topic)
    first.await_count(4)
    second.join(wide_topic)
    first.await_count(2)
    assert second.beat().error_code == Error.NONE
    assert second.assigned == set()
    assert admin.describe_consumers().group_state == "Reconciling"

    first.acknowledge()
    assert second.await_count(2).assigned | first.assigned == {0, 1, 2, 3}
    assert first.beat().assignment is None
    for version in kafka_versions("ConsumerGroupDescribe"):
        described = admin.describe_consumers(version)
        assert (described.group_state, described.assignor_name) == ("Stable", "uniform")
        shown = next(m for m in described.members if m.member_id == first.member_id)
        (share,) = shown.assignment.topic_partitions
        assert (share.topic_name, set(share.partitions)) == (wide_topic, first.assigned)
        assert (shown.member_epoch, shown.subscribed_topic_names) == (first.epoch, [wide_topic])
    assert admin.describe(6).error_code == Error.GROUP_ID_NOT_FOUND
    assert admin.delete() == Error.NON_EMPTY_GROUP

    assert first.beat(member_epoch=-1).member_epoch == -1
    second.await_count(4)


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"group_id": ""}, Error.INVALID_REQUEST),
        ({"member_id": ""}, Error.INVALID_REQUEST),
        ({"instance_id": ""}, Error.INVALID_REQUEST),
        ({"rebalance_timeout_ms": -1}, Error.INVALID_REQUEST),
        ({"topic_partitions": None}, Error.INVALID_REQUEST),
        ({"subscribed_topic_names": None}, Error.INVALID_REQUEST),
        ({"member_epoch": -2}, Error.INVALID_REQUEST),
        ({"member_epoch": -3}, Error.INVALID_REQUEST),
        ({"member_epoch": 5}, Error.GROUP_ID_NOT_FOUND),
        ({"member_epoch": -1}, Error.GROUP_ID_NOT_FOUND),
        ({"server_assignor": "sticky"}, Error.UNSUPPORTED_ASSIGNOR),
        ({"subscribed_topic_regex": "("}, Error.INVALID_REGULAR_EXPRESSION),
    ],
)
def test_a_bad_heartbeat_is_refused(consumer, fields, error):
    assert consumer().join("topic", **fields).error_code == error


def test_a_consumer_is_fenced_by_its_epoch(consumer, topic):
    one = consumer()
    assert one.join(topic, version=0, member_id="").member_id
    one.await_count(1)
    assert one.beat(member_epoch=one.epoch + 1).error_code == Error.FENCED_MEMBER_EPOCH
    assert one.beat(member_id="stranger").error_code == Error.UNKNOWN_MEMBER_ID
    assert one.commit(topic, {0: 1}) == [Error.NONE]
    assert one.commit(topic, {0: 2}, epoch=one.epoch + 1) == [Error.STALE_MEMBER_EPOCH]
    assert one.commit(topic, {0: 3}, version=8) == [Error.UNSUPPORTED_VERSION]
    for epoch, error in [(one.epoch, Error.NONE), (one.epoch + 1, Error.STALE_MEMBER_EPOCH)]:
        asked = {"group_id": one.group, "member_id": one.member_id, "member_epoch": epoch}
        assert one.call("OffsetFetch", 9, groups=[asked]).groups[0].error_code == error


def test_a_commit_from_an_earlier_epoch_is_good_for_what_was_owned_then(client, consumer, topic):
    one = consumer()
    one.join(topic)
    earlier = one.await_count(1).epoch
    growth = [{"name": topic, "count": 2, "assignments": None}]
    client.call("CreatePartitions", 3, topics=growth, timeout_ms=30_000)
    one.await_count(2)
    assert one.commit(topic, {0: 1}, epoch=earlier) == [Error.NONE]
    assert one.commit(topic, {1: 1}, epoch=earlier) == [Error.STALE_MEMBER_EPOCH]


def test_a_pattern_matches_whole_topic_names(consumer, wide_topic):
    whole, part = consumer(), consumer()
    part.join(subscribed_topic_regex=wide_topic[:-1])
    whole.join(subscribed_topic_regex=f"{wide_topic[:-1]}.")
    whole.await_count(4)
    part.await_count(0)


def test_a_static_consumer_steps_away_and_returns_to_its_partitions(consumer, wide_topic):
    old, new = consumer(instance_id="one"), consumer(instance_id="one")
    old.join(wide_topic, server_assignor="range")
    epoch = old.await_count(4).epoch
    assert new.join(wide_topic).error_code == Error.UNRELEASED_INSTANCE_ID
    assert old.beat(member_epoch=-2).member_epoch == -2
    assert new.join(wide_topic, server_assignor="range").member_epoch == epoch
    assert new.assigned == {0, 1, 2, 3}
    assert old.beat(member_epoch=epoch).error_code == Error.FENCED_INSTANCE_ID


def test_a_running_group_changes_protocol_and_back(admin, member, consumer, wide_topic):
    classic = member(metadata=subscription(wide_topic)).found(assignment(wide_topic, [0, 1, 2, 3]))
    modern = consumer()
    assert modern.join(wide_topic).error_code == Error.NONE
    assert sorted(m.member_type for m in admin.describe_consumers().members) == [0, 1]
    assert modern.assigned == set()

    def classic_member_has_made_room():
        if classic.heartbeat() == Error.REBALANCE_IN_PROGRESS:
            assert classic.join().error_code == Error.NONE
            classic.sync()
        modern.beat()
        return admin.describe_consumers().group_state == "Stable"

    eventually(classic_member_has_made_room)
    kept = sorted({0, 1, 2, 3} - modern.assigned)
    assert len(kept) == 2
    assert classic.sync().assignment == assignment(wide_topic, kept)
    assert classic.commit(wide_topic, {kept[0]: 1}, version=7) == [Error.NONE]

    modern.beat(member_epoch=-1)
    assert classic.heartbeat() == Error.REBALANCE_IN_PROGRESS
    assert classic.join().leader == classic.member_id


def test_a_group_of_another_protocol_type_does_not_take_consumers(member, consumer, topic):
    member(protocol_type="connect").found()
    assert consumer().join(topic).error_code == Error.GROUP_ID_NOT_FOUND


def test_groups_and_offsets_survive_a_crash_without_a_rebalance(own_broker):
    with (
        Outsider(own_broker) as admin,
        ClassicMember(own_broker, admin.group) as leader,
        ClassicMember(own_broker, admin.group) as follower,
        Consumer(own_broker, unique_name()) as modern,
    ):
        topic = admin.create_topic(partitions=2)
        leader.found().admit(follower, b"first", b"second")
        assert leader.commit(topic, {0: 5}) == [Error.NONE]
        modern.join(topic)
        epoch = modern.await_count(2).epoch
        assert modern.commit(topic, {1: 7}) == [Error.NONE]

        own_broker.crash_and_restart()
        for connection in (admin, leader, follower, modern):
            connection.reconnect()
        assert leader.heartbeat() == follower.heartbeat() == Error.NONE
        assert follower.sync().assignment == b"second"
        assert (modern.beat().error_code, modern.epoch, modern.assigned) == (0, epoch, {0, 1})
        assert (leader.committed(), modern.committed()) == ({(topic, 0): 5}, {(topic, 1): 7})
