"""Brokers for the tests. With `--broker kafka` the same scenarios run against Apache Kafka."""

import contextlib
import itertools
import shutil
import tempfile
from pathlib import Path

import pytest

from brokers import JVM_QUICK_START, ROOT, Kafka, Leat
from support.access import Administrator
from support.calls import Client
from support.cluster import Cluster
from support.groups import ClassicMember, Consumer, Outsider
from support.registry import Registry
from support.security import Site


class SmallLeat(Leat):
    """Two shards on any machine, so that requests cross between them."""

    def __init__(self, directory, settings=(), **options):
        settings = {
            "shards": 2,
            "memory": "256MiB",
            "group-initial-rebalance-delay": "0s",
            **dict(settings),
        }
        super().__init__(directory, settings=settings, **options)


class PromptKafka(Kafka):
    """Kafka without the pauses that would make a test wait for minutes."""

    jvm_options = JVM_QUICK_START

    def __init__(self, directory):
        settings = {
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
            "log.initial.task.delay.ms": 100,
            "log.retention.check.interval.ms": 500,
            "log.segment.delete.delay.ms": 100,
            "log.cleaner.backoff.ms": 500,
        }
        super().__init__(directory, settings=settings)


BROKERS = {"leat": SmallLeat, "kafka": PromptKafka}


def pytest_addoption(parser):
    parser.addoption("--broker", choices=BROKERS, default="leat", help="the broker under test")


def pytest_collection_modifyitems(config, items):
    if config.option.broker != "leat":
        for item in items:
            if "new_leat" in item.fixturenames:
                item.add_marker(pytest.mark.skip("starts Leat itself"))
            elif marker := item.get_closest_marker("leat_only"):
                item.add_marker(pytest.mark.skip(*marker.args))


@contextlib.contextmanager
def scratch_directory():
    """A directory on the checkout's disk, since /tmp is often tmpfs, which has no direct I/O."""
    (ROOT / "target").mkdir(exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix="test-", dir=ROOT / "target"))
    try:
        yield directory
    finally:
        shutil.rmtree(directory)


@pytest.fixture
def scratch():
    with scratch_directory() as directory:
        yield directory


@pytest.fixture(scope="session")
def shared_broker(pytestconfig):
    with scratch_directory() as directory, BROKERS[pytestconfig.option.broker](directory) as broker:
        yield broker


@pytest.fixture
def broker(shared_broker):
    """A broker that other tests use too: keep to unique names, and leave it running."""
    log_before = len(shared_broker.log())
    yield shared_broker
    print(shared_broker.log()[log_before:])
    if not shared_broker.running:
        shared_broker.start()
        pytest.fail("the broker died")


@pytest.fixture
def own_broker(pytestconfig, scratch):
    """A running broker that this test may kill and restart."""
    with BROKERS[pytestconfig.option.broker](scratch / "own") as broker:
        yield broker
    print(broker.log_path.read_text())


@pytest.fixture
def new_leat(scratch):
    """Makes a Leat that is not yet started; settings are flags, as in new_leat({"shards": 3})."""
    made, numbers = [], itertools.count()

    def make(settings=(), **options):
        made.append(SmallLeat(scratch / f"leat-{next(numbers)}", settings, **options))
        return made[-1]

    yield make
    for leat in made:
        leat.kill()
        if leat.log_path.exists():
            print(leat.log_path.read_text())


@pytest.fixture
def new_cluster(new_leat):
    """Starts a cluster of that many brokers, numbered from 1."""
    return lambda size=3: Cluster(new_leat).form(size)


@pytest.fixture
def cluster(new_cluster):
    """Three running brokers that this test may do anything to."""
    return new_cluster()


@pytest.fixture
def client(broker):
    with Client(broker) as client:
        yield client


@pytest.fixture
def topic(client):
    """The name of a new topic of one partition on the shared broker."""
    return client.create_topic()


@pytest.fixture
def admin(broker):
    """A connection to the shared broker about a new group, which `member` and `consumer` join."""
    with Outsider(broker) as admin:
        yield admin


@pytest.fixture(scope="session")
def secured_broker(pytestconfig):
    if pytestconfig.option.broker != "leat":
        pytest.skip("starts Leat itself")
    with scratch_directory() as directory, SmallLeat(directory, Site(directory).settings()) as leat:
        yield leat


@pytest.fixture
def keeper(secured_broker):
    """The administrator of a broker with logins, which other tests use too."""
    with Administrator(secured_broker) as keeper:
        yield keeper


@pytest.fixture
def user(keeper):
    """A new user of that broker, with no rights."""
    return keeper.new_user()


def member_maker(kind, admin):
    with contextlib.ExitStack() as members:
        yield lambda **options: members.enter_context(kind(admin.broker, admin.group, **options))


@pytest.fixture
def member(admin):
    yield from member_maker(ClassicMember, admin)


@pytest.fixture
def consumer(admin):
    yield from member_maker(Consumer, admin)


@pytest.fixture
def registry(new_leat):
    """The empty schema registry of a broker that the test may restart."""
    return Registry(new_leat().start())
