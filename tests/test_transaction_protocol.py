"""The transaction coordinator, request by request, in the older protocol and in KIP-890's."""

from types import SimpleNamespace
from uuid import uuid4

import pytest

from support.calls import unique_name
from support.errors import Error
from support.transactions import PROTOCOLS, Brokers, Transactor
from support.wire import eventually

OK = Error.NONE
FENCED = {Error.PRODUCER_FENCED, Error.INVALID_PRODUCER_EPOCH}


@pytest.fixture
def brokers(broker):
    return Brokers(broker)


@pytest.fixture(params=PROTOCOLS)
def producer(brokers, request):
    return Transactor(brokers, request.param).started()


@pytest.fixture
def old(brokers):
    return Transactor(brokers, "old").started()


@pytest.fixture
def new(brokers):
    return Transactor(brokers, "new").started()


def as_member(member, epoch=None):
    epoch = member.epoch if epoch is None else epoch
    return {"member_id": member.member_id, "generation_id_or_member_epoch": epoch}


def test_the_new_protocol_is_announced(client):
    def levels():
        return {
            f.name: f.max_version_level for f in client.call("ApiVersions", 4).finalized_features
        }

    assert eventually(lambda: levels().get("transaction.version")) == 2


def test_records_and_offsets_commit_and_abort_together(client, brokers, producer):
    topic, group = client.create_topic(partitions=2), unique_name()
    for number, end in enumerate([producer.commit, producer.abort] * 2):
        assert [producer.send(topic, b"%d" % number, p) for p in (0, 1)] == [OK, OK]
        assert producer.send_offset(group, topic, number) == OK
        assert end() == OK
    assert [brokers.read_committed(topic, p) for p in (0, 1)] == [[b"0", b"2"]] * 2
    assert brokers.stable_offset(group, topic) == 2


@pytest.mark.leat_only("Kafka answers CONCURRENT_TRANSACTIONS until the markers are written")
def test_the_next_transaction_waits_for_the_last_inside_the_broker(brokers, producer, topic):
    brokers.transient.clear()
    for number in range(30):
        assert producer.send(topic, b"%d" % number) == OK
        assert producer.send_offset("group", topic, number) == OK
        assert producer.commit() == OK
    assert producer.send(topic, b"left open") == OK
    producer.successor()
    assert len(brokers.read_committed(topic)) == 30


def test_a_successor_aborts_and_fences_its_predecessor(brokers, producer, topic):
    group = unique_name()
    assert (producer.send(topic, b"zombie"), producer.send_offset(group, topic, 7)) == (OK, OK)
    successor = producer.successor()
    assert successor.producer_id == producer.producer_id and successor.epoch > producer.epoch
    assert producer.send(topic, b"late", enrol=False) == Error.INVALID_PRODUCER_EPOCH
    assert producer.send_offset(group, topic, 8, enrol=False) == Error.INVALID_PRODUCER_EPOCH
    assert [producer.commit(), producer.abort(), producer.init()] == [Error.PRODUCER_FENCED] * 3
    assert (successor.send(topic, b"heir"), successor.commit()) == (OK, OK)
    assert brokers.read_committed(topic) == [b"heir"]
    assert brokers.stable_offset(group, topic) == -1


def test_versions_that_predate_producer_fenced_get_the_older_code(old, topic):
    old.successor()
    for version, code in [(1, Error.INVALID_PRODUCER_EPOCH), (2, Error.PRODUCER_FENCED)]:
        assert old.add_partitions(topic, [0], version) == [code]
        assert (old.add_group("g", version), old.commit(version)) == (code, code)
        assert old.init(version + 2) == code


def test_a_producer_may_bump_its_own_epoch_and_repeat_the_request(brokers, producer, topic):
    assert producer.send(topic, b"given up") == OK
    repeater, before = producer.twin(), producer.epoch
    assert (producer.init(), repeater.init()) == (OK, OK)
    assert producer.epoch == repeater.epoch > before
    assert (producer.send(topic, b"kept"), producer.commit()) == (OK, OK)
    assert brokers.read_committed(topic) == [b"kept"]


def test_only_the_outcome_that_a_transaction_had_may_be_asked_for_again(producer, topic):
    assert producer.commit() == Error.INVALID_TXN_STATE
    for outcome, other in [("commit", "abort"), ("abort", "commit")]:
        assert producer.send(topic, b"value") == OK
        repeater = producer.twin()
        assert getattr(producer, outcome)() == OK
        # To the coordinator, that looks like the commit of a transaction that has timed out.
        seems_late = (producer.protocol, other) == ("new", "commit")
        refusal = Error.PRODUCER_FENCED if seems_late else Error.INVALID_TXN_STATE
        assert getattr(repeater, other)() == refusal
        assert getattr(repeater, outcome)() == OK
        assert repeater.epoch == producer.epoch


def test_only_the_new_protocol_aborts_nothing(old, new):
    assert old.abort() == Error.INVALID_TXN_STATE
    assert [(new.abort(), new.epoch) for _ in range(2)] == [(OK, 1), (OK, 2)]


def test_delayed_requests_cannot_reach_into_the_next_transaction(brokers, new, topic):
    assert new.send(topic, b"first") == OK
    delayed = new.twin()
    assert (new.commit(), new.send(topic, b"second")) == (OK, OK)
    assert delayed.commit() == Error.PRODUCER_FENCED
    assert delayed.send(topic, b"late") == Error.INVALID_PRODUCER_EPOCH
    assert delayed.send_offset("g", topic, 1) == Error.INVALID_PRODUCER_EPOCH
    assert new.abort() == OK
    assert brokers.read_committed(topic) == [b"first"]


def test_what_no_marker_would_ever_reach_is_refused(brokers, old, topic):
    group = unique_name()
    assert (old.send(topic, b"a"), old.send_offset(group, topic, 1), old.commit()) == (OK,) * 3
    old.await_state("CompleteCommit")
    assert old.send(topic, b"stray", enrol=False) == Error.TRANSACTION_ABORTABLE
    assert old.send_offset(group, topic, 2, enrol=False) == Error.TRANSACTION_ABORTABLE
    assert old.send_offset(group, topic, 2, enrol=False, version=3) == Error.INVALID_TXN_STATE
    assert (brokers.read_committed(topic), brokers.stable_offset(group, topic)) == ([b"a"], 1)


def test_partitions_are_added_all_or_none(old, topic):
    codes = [Error.OPERATION_NOT_ATTEMPTED, Error.UNKNOWN_TOPIC_OR_PARTITION]
    assert old.add_partitions(topic, [0, 1]) == codes
    assert old.describe().transaction_state == "Empty"


def test_the_brokers_version_adds_and_verifies_partitions(brokers, old, topic):
    def enrol(verify_only):
        def pick(reply):
            result = reply.results_by_transaction[0].topic_results[0].results_by_partition[0]
            return SimpleNamespace(error_code=result.partition_error_code)

        fields = {"verify_only": verify_only, "topics": [{"name": topic, "partitions": [0]}]}
        asked = [old.identity() | fields]
        return brokers.ask("AddPartitionsToTxn", 5, pick, transactions=asked).error_code

    assert [enrol(True), enrol(False), enrol(True)] == [Error.TRANSACTION_ABORTABLE, OK, OK]


def test_bad_ids_and_timeouts_are_refused(brokers, producer, topic):
    assert Transactor(brokers, transactional_id="").init() == Error.INVALID_REQUEST
    for timeout_ms in (-1, 0, 900_001):
        assert producer.init(timeout_ms=timeout_ms) == Error.INVALID_TRANSACTION_TIMEOUT
    producer.producer_id += 1
    assert producer.commit() == Error.INVALID_PRODUCER_ID_MAPPING
    producer.id = unique_name()
    assert producer.add_partitions(topic, [0]) == [Error.INVALID_PRODUCER_ID_MAPPING]
    assert producer.describe().error_code == Error.TRANSACTIONAL_ID_NOT_FOUND


def test_a_transaction_that_times_out_is_aborted_and_its_producer_recovers(
    brokers, producer, topic
):
    group = unique_name()
    producer.started(timeout_ms=300)
    # On a slow machine the time may be up before either of these.
    assert {producer.send(topic, b"slow"), producer.send_offset(group, topic, 1)} <= {OK, *FENCED}
    producer.await_state("CompleteAbort")
    assert producer.commit() == Error.PRODUCER_FENCED
    assert brokers.stable_offset(group, topic) == -1
    assert (producer.init(), producer.send(topic, b"prompt"), producer.commit()) == (OK,) * 3
    assert brokers.read_committed(topic) == [b"prompt"]


def test_a_transaction_ends_though_one_of_its_topics_was_deleted(client, brokers, producer, topic):
    doomed, group = client.create_topic(), unique_name()
    assert [producer.send(each, b"value") for each in (doomed, topic)] == [OK, OK]
    assert producer.send_offset(group, doomed, 1) == OK
    assert client.delete_topic(doomed).error_code == OK
    assert producer.commit() == OK
    producer.await_state("CompleteCommit")
    assert brokers.read_committed(topic) == [b"value"]


def test_staged_offsets_are_unstable_until_the_transaction_ends(brokers, admin, producer, topic):
    assert admin.commit(topic, {0: 1}) == [OK]
    assert producer.send_offset(admin.group, topic, 2) == OK
    stable = brokers.fetch_offset(admin.group, topic)
    assert (stable.error_code, stable.committed_offset) == (Error.UNSTABLE_OFFSET_COMMIT, -1)
    assert brokers.fetch_offset(admin.group, topic, require_stable=False).committed_offset == 1
    assert producer.commit() == OK
    assert brokers.stable_offset(admin.group, topic) == 2


def test_a_transaction_does_not_undo_a_later_commit(brokers, admin, producer, topic):
    assert producer.send_offset(admin.group, topic, 1) == OK
    assert admin.commit(topic, {0: 2}) == [OK]
    assert producer.commit() == OK
    assert brokers.stable_offset(admin.group, topic) == 2


def test_offsets_are_fenced_by_the_groups_members(member, producer, topic):
    member = member()
    group = member.group
    assert producer.send_offset(group, topic, 1, **as_member(member, 1)) == Error.ILLEGAL_GENERATION
    member.found()
    stale, stranger = as_member(member, member.epoch + 1), as_member(member) | {"member_id": "x"}
    assert producer.send_offset(group, topic, 1, **stale) == Error.ILLEGAL_GENERATION
    assert producer.send_offset(group, topic, 1, **stranger) == Error.UNKNOWN_MEMBER_ID
    assert producer.send_offset(group, topic, 1, **as_member(member)) == OK
    assert producer.send_offset(group, topic, 2) == OK


def test_offsets_are_fenced_by_the_consumer_protocols_epochs(consumer, producer, topic):
    consumer = consumer()
    consumer.join(topic)
    group, ahead = consumer.await_count(1).group, as_member(consumer, consumer.epoch + 1)
    assert producer.send_offset(group, topic, 1, **ahead) == Error.ILLEGAL_GENERATION
    assert producer.send_offset(group, topic, 1, **as_member(consumer)) == OK
    assert producer.send_offset(group, topic, 2) == OK


def test_the_latest_offset_commit_goes_by_topic_id_and_names_its_errors(consumer, new, topic):
    consumer = consumer()
    group, topic_id = consumer.group, consumer.describe_topic(topic).topic_id

    def send(topic_id, **member):
        return new.send_offset(group, topic_id, 1, version=6, **member)

    assert send(topic_id, **as_member(consumer, 1)) == Error.GROUP_ID_NOT_FOUND
    consumer.join(topic)
    consumer.await_count(1)
    assert send(topic_id, **as_member(consumer, consumer.epoch + 1)) == Error.STALE_MEMBER_EPOCH
    assert send(uuid4()) == Error.UNKNOWN_TOPIC_ID
    assert (send(topic_id, **as_member(consumer)), new.commit()) == (OK, OK)
    assert new.brokers.stable_offset(group, topic) == 1


def test_transactions_are_described_and_listed(brokers, producer, topic):
    def listed(**filters):
        reply = brokers.ask("ListTransactions", 2, **filters)
        return reply.error_code or producer.id in [
            t.transactional_id for t in reply.transaction_states
        ]

    assert producer.describe().transaction_start_time_ms == -1
    assert producer.send(topic, b"value") == OK
    found = producer.describe()
    assert (found.transaction_state, found.transaction_timeout_ms) == ("Ongoing", 60_000)
    assert (found.producer_id, found.producer_epoch) == (producer.producer_id, producer.epoch)
    assert [(each.topic, each.partitions) for each in found.topics] == [(topic, [0])]
    eventually(lambda: listed(duration_filter=1))
    for filters, expected in [
        ({}, True),
        ({"state_filters": ["Ongoing", "Nonsense"]}, True),
        ({"state_filters": ["Nonsense"]}, False),
        ({"producer_id_filters": [producer.producer_id]}, True),
        ({"producer_id_filters": [-5]}, False),
        ({"duration_filter": 3_600_000}, False),
        ({"transactional_id_pattern": producer.id[:-1] + "."}, True),
        ({"transactional_id_pattern": producer.id[:-1]}, False),
        ({"transactional_id_pattern": "("}, Error.INVALID_REGULAR_EXPRESSION),
    ]:
        assert listed(**filters) == expected, filters
    reply = brokers.ask("ListTransactions", 0, state_filters=["Dead", "Nonsense"])
    assert reply.unknown_state_filters == ["Nonsense"]
    assert producer.commit() == OK
    producer.await_state("CompleteCommit")
    assert producer.describe().topics == []


def test_new_ids_are_refused_when_memory_is_spent_and_the_others_carry_on(new_leat):
    brokers = Brokers(new_leat({"memory": "128MiB"}).start())
    veteran = Transactor(brokers, "old").started()
    newcomers = (Transactor(brokers, "old", f"{number:030000}") for number in range(1000))
    assert next(code for each in newcomers if (code := each.init())) == Error.POLICY_VIOLATION
    assert (veteran.add_group("group"), veteran.commit(), veteran.init()) == (OK,) * 3


def test_the_longest_timeout_can_be_raised(new_leat):
    producer = Transactor(Brokers(new_leat({"transaction-max-timeout": "1h"}).start()))
    assert producer.init(timeout_ms=3_600_001) == Error.INVALID_TRANSACTION_TIMEOUT
    assert producer.init(timeout_ms=3_600_000) == OK
