"""The schema registry in a cluster: one truth through every broker, whichever of them fail."""

import contextlib
import http.client
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from support.registry import RefusedError, Registry, record
from support.wire import eventually


def test_every_broker_finds_what_another_has_just_registered(new_cluster):
    cluster = new_cluster(4)
    registries = [Registry(cluster[node]) for node in cluster.live]
    for number, (writer, reader) in enumerate(itertools.permutations(registries, 2)):
        by_id, by_subject = record(f"A{number}"), record(f"B{number}")
        assert reader.schema(writer.register(f"a{number}", by_id)) == by_id
        writer.register(f"b{number}", by_subject)
        assert reader.get(f"/subjects/b{number}/versions/latest/schema") == by_subject

    registries[0]("DELETE", "/subjects/a0")
    registries[0]("DELETE", "/subjects/a0?permanent=true")

    def is_gone(registry):
        with contextlib.suppress(RefusedError):
            return not registry.schema(1)
        return True

    eventually(lambda: all(map(is_gone, registries)))

    cluster.kill(2, 3, 4)
    assert registries[0].schema(2) == record("B0")
    assert registries[0].refusal("GET", "/schemas/ids/999").code in (50002, 50004)


def test_ids_stay_unique_while_brokers_die_and_stall(cluster):
    given, done = [], threading.Event()

    def keep_registering(node):
        registry = Registry(cluster[node])
        for number in itertools.count():
            if done.is_set():
                return
            # Every other one is a schema that the other writers register too.
            name = f"Shared{number}" if number % 2 else f"Own{node}_{number}"
            try:
                given.append((name, registry.register(name, record(name))))
            except (OSError, http.client.HTTPException):
                done.wait(0.1)
            except RefusedError as refusal:
                if refusal.code not in (50002, 50004):
                    raise

    def await_progress():
        count = len(given)
        eventually(lambda: len(given) > count + 20)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(keep_registering, node) for node in cluster.live]
        try:
            # Each fault visits every broker, and so meets the leader.
            for node in cluster.live:
                with cluster.pausing(node):
                    await_progress()
                    name, schema_id = given[-1]
                assert Registry(cluster[node]).schema(schema_id) == record(name)
                cluster.await_rest()
            for node in cluster.live:
                cluster.kill(node)
                await_progress()
                cluster.start(node).await_rest()
        finally:
            done.set()
        for writer in writers:
            writer.result()

    names, ids = zip(*set(given), strict=True)
    assert len(names) == len(set(names)) == len(set(ids))
    cluster.wipe(1)
    cluster.start(1).await_rest()
    cluster.kill(2)
    for node in cluster.live:
        registry, stored = Registry(cluster[node]), set()
        while page := registry.get(f"/schemas?offset={len(stored)}"):
            stored |= {(it["subject"], it["id"]) for it in page}
        assert stored >= set(given)
        assert len({schema_id for _, schema_id in stored}) == len(stored)
