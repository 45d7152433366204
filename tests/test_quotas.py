"""Byte-rate quotas. A busy machine only slows a client, so times are checked from below."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import native
from support.access import ALL, CONSUME_RATE, PRODUCE_RATE, TOPIC
from support.batches import batch, split
from support.calls import Client, fetch_fields, fetched, produce_fields, unique_name
from support.errors import Error

RATE = 200_000
BATCH = batch(bytes(RATE // 10))
# One second's worth is let through at once, and the last batch of each connection on credit.
BATCH_COUNT, SECONDS_MIN = 24, 1.0
EXACT, DEFAULT, ANY = range(3)


@pytest.fixture
def own_topic(keeper, user):
    topic = keeper.client.create_topic()
    keeper.allow(user, ALL, TOPIC, topic)
    return topic


def throttle_ms(client, topic, size=1_000_000):
    reply = client.call("Produce", 12, **produce_fields(topic, {0: batch(bytes(size))}))
    assert reply.responses[0].partition_responses[0].error_code == Error.NONE
    return reply.throttle_time_ms


def seconds_taken(*jobs):
    started = time.monotonic()
    with ThreadPoolExecutor() as pool:
        for outcome in [pool.submit(job) for job in jobs]:
            outcome.result()
    return time.monotonic() - started


def test_one_rate_holds_across_shards_and_protocols(keeper, user, own_topic):
    keeper.set_quota({"user": user.name}, {PRODUCE_RATE: RATE})
    client, natives = user.kafka(), [user.native(shard=shard) for shard in (0, 1)]
    _, handle = natives[0].resolve(own_topic)
    share = range(BATCH_COUNT // 3)

    def over_native(connection):
        return lambda: [connection.produce(handle, BATCH) for _ in share]

    jobs = [*map(over_native, natives), lambda: [client.append(own_topic, BATCH) for _ in share]]
    assert seconds_taken(*jobs) > SECONDS_MIN
    assert keeper.client.bounds(own_topic) == (0, BATCH_COUNT)


@pytest.mark.parametrize("protocol", ["kafka", "native"])
def test_a_consumer_gets_a_second_of_its_rate_at_a_time(keeper, user, own_topic, protocol):
    count, sizes = BATCH_COUNT + 10, []
    for _ in range(count):
        keeper.client.append(own_topic, BATCH)
    keeper.set_quota({"user": user.name}, {CONSUME_RATE: RATE})

    def over_kafka():
        client = user.kafka()
        while True:
            reply = client.call("Fetch", 12, **fetch_fields(own_topic, {0: sum(sizes)}))
            yield fetched(reply)[0].records

    def over_native():
        connection = user.native()
        connection.subscribe(connection.resolve(own_topic)[1])
        while True:
            yield connection.push()[1]

    def consume():
        replies = over_kafka() if protocol == "kafka" else over_native()
        while sum(sizes) < count:
            sizes.append(len(split(next(replies))))

    assert seconds_taken(consume) > SECONDS_MIN
    assert max(sizes) == RATE // len(BATCH)


def test_a_producer_over_its_quota_is_told_and_held_until_the_quota_goes(keeper, user, own_topic):
    keeper.set_quota({"user": user.name}, {PRODUCE_RATE: 1000})
    client, reconnected = user.kafka(), user.kafka()
    assert 998_000 < throttle_ms(client, own_topic) < 1_000_000
    assert client.fetch(own_topic).error_code == Error.NONE
    assert throttle_ms(keeper.client, own_topic) == 0
    for each in (client, reconnected):
        each.send("Produce", 12, **produce_fields(own_topic, {0: BATCH}))
        assert each.is_silent_for(0.2)
    keeper.set_quota({"user": user.name}, {PRODUCE_RATE: None})
    assert [each.receive().throttle_time_ms for each in (client, reconnected)] == [0, 0]


def test_a_default_gives_each_client_id_its_own_rate_and_a_name_beats_it(keeper, user, own_topic):
    keeper.set_quota({"user": user.name, "client-id": None}, {PRODUCE_RATE: 1000})
    keeper.set_quota({"user": user.name, "client-id": "fast"}, {PRODUCE_RATE: 10_000})
    for client_id, seconds in [("first", 999), ("second", 999), ("fast", 99)]:
        client = user.kafka()
        client.client_id = client_id
        assert throttle_ms(client, own_topic) // 1000 == seconds
    for client_id, is_held in [("first", True), ("third", False)]:
        connection = user.native()
        _, handle = connection.resolve(own_topic)
        connection.tell(native.IDENTIFY, native.string(client_id))
        connection.send_produce(handle, BATCH)
        assert connection.is_silent_for(0.2 if is_held else 60) == is_held


def test_without_logins_quotas_go_by_client_id_and_survive_a_restart(new_leat):
    leat = new_leat().start()
    entry = {"entity": [{"entity_type": "client-id", "entity_name": "tests"}]}
    with Client(leat) as client:
        topic = client.create_topic()
        client.call(
            "AlterClientQuotas",
            1,
            entries=[entry | {"ops": [{"key": PRODUCE_RATE, "value": 1000}]}],
        )
    for restart in (leat.crash_and_restart, lambda: (leat.stop(), leat.start())):
        restart()
        with Client(leat, "other") as other, Client(leat) as client:
            assert throttle_ms(other, topic) == 0 < throttle_ms(client, topic)


def test_filters_pick_quotas_as_in_kafka(keeper):
    name = unique_name()
    entities = [{"user": name}, {"user": name, "client-id": None}, {"user": name, "client-id": "a"}]
    for rate, entity in enumerate(entities, 1):
        keeper.set_quota(entity, {CONSUME_RATE: rate})
    keeper.try_quota(entities[0], {CONSUME_RATE: 9}, validate_only=True)

    def rates(match_type=None, match=None, strict=False):
        parts = [{"entity_type": "user", "match_type": EXACT, "match": name}]
        if match_type is not None:
            parts.append({"entity_type": "client-id", "match_type": match_type, "match": match})
        reply = keeper.client.call("DescribeClientQuotas", 1, components=parts, strict=strict)
        return reply.error_code or {it.value for entry in reply.entries for it in entry.values}

    assert [rates(), rates(strict=True)] == [{1, 2, 3}, {1}]
    assert [rates(ANY), rates(DEFAULT), rates(EXACT, "a")] == [{2, 3}, {2}, {3}]
    assert rates(EXACT) == rates(ANY, "a") == Error.INVALID_REQUEST


@pytest.mark.parametrize(
    ("entity", "rates", "cause"),
    [
        ({}, {PRODUCE_RATE: 1}, "name a user"),
        ({"ip": "10.0.0.1"}, {PRODUCE_RATE: 1}, "a user, a client-id, or both"),
        ({"user": ""}, {PRODUCE_RATE: 1}, "1 to 512 bytes"),
        ({"user": "u"}, {"request_percentage": 50}, "producer_byte_rate and consumer_byte_rate"),
        *(({"user": "u"}, {PRODUCE_RATE: it}, "whole") for it in (0, -1, 1.5, float("nan"), 1e30)),
    ],
)
def test_a_quota_that_would_do_nothing_is_refused(keeper, entity, rates, cause):
    result = keeper.try_quota(entity, rates)
    assert result.error_code == Error.INVALID_REQUEST
    assert cause in result.error_message
