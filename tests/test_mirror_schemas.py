"""Schemas follow a mirror with their ids, and the copy gives out none until it is promoted."""

from urllib.parse import quote

import pytest

from support.calls import Client
from support.mirror import Mirror
from support.registry import Registry, optional, record, reference, submission
from support.wire import eventually

NOT_PERMITTED = 42205


@pytest.fixture
def copy(new_leat):
    return Registry(new_leat().start())


@pytest.fixture
def mirror(scratch, registry, copy):
    source, target = registry.broker, copy.broker
    with Client(source) as client:
        topic = client.create_topic()
    flags = "--from-registry", source.http_url, "--to-registry", target.http_url
    return Mirror(scratch, source, target, topic, *flags)


def contents(registry):
    """Each version that is not deleted."""
    subjects = registry.get("/subjects")
    paths = [f"/subjects/{quote(subject, safe='')}/versions" for subject in subjects]
    return [registry.get(f"{path}/{version}") for path in paths for version in registry.get(path)]


def test_ids_references_deletions_and_settings_follow(registry, copy, mirror):
    registry.register("z%2Fmoney", record("Money", cents="long"))
    order = record(price="Money")
    registry.register("orders", order, references=[reference("z/money")])
    dropped = registry.register("dropped", record("Dropped"))
    registry("DELETE", "/subjects/dropped")
    registry("PUT", "/config/orders", {"compatibility": "FULL"})
    mirror.once()
    assert contents(copy) == contents(registry)
    assert copy.schema(dropped) == registry.schema(dropped)
    assert copy.get("/config/orders") == registry.get("/config/orders")
    assert copy.rejection("local", record("Local")).code == NOT_PERMITTED

    with mirror:
        later = record(price="Money", note=optional("string"))
        newest = registry.register("orders", later, references=[reference("z/money")])
        registry("DELETE", "/subjects/orders/versions/1")
        registry("PUT", "/config", {"compatibility": "NONE"})
        eventually(lambda: copy.get("/subjects/orders/versions") == [2])
        eventually(lambda: copy.get("/config") == registry.get("/config"))
    assert "promoted the schema registry" in mirror.promote()
    assert contents(copy) == contents(registry)
    assert copy.register("local", record("Local")) > newest
    assert "has been promoted" in mirror.failure()


def test_a_registry_with_schemas_of_its_own_is_not_overwritten(registry, copy, mirror):
    theirs, ours = registry.register("theirs", record("Theirs")), record("Ours")
    assert copy.register("ours", ours) == theirs
    assert "schemas of its own" in mirror.failure()
    copy("PUT", "/mode?force=true", {"mode": "IMPORT"})
    registry("POST", "/subjects/free/versions", submission(record("Free")))
    assert 'subject "theirs": not copied' in mirror.failure()
    assert (copy.get("/subjects"), copy.schema(theirs)) == (["free", "ours"], ours)


def test_the_same_subject_version_and_id_do_not_pass_for_the_same_schema(registry, copy, mirror):
    assert registry.register("orders", record(id="int")) == 1
    assert copy.register("orders", record(name_of_buyer="string")) == 1
    copy("PUT", "/mode?force=true", {"mode": "IMPORT"})
    assert "id 1 belongs to another schema" in mirror.failure()
