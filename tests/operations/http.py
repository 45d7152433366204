"""The routes of the HTTP port."""

from http import HTTPStatus

from support.access import (
    ALTER_CONFIGS,
    CLUSTER,
    DELETE,
    DESCRIBE,
    DESCRIBE_CONFIGS,
    TOPIC,
    WRITE,
)

from .row import FORBIDDEN, HIDDEN, Row

SEES = (TOPIC, DESCRIBE)


def filled(path, scene):
    named = {"id": scene.schema_id, "subject": scene.subject, "version": 1}
    return path.format(**named, guid="any", **{"*rest": "any"})


def route(line, *needs, body=lambda s: None, is_listing=False, **options):
    method, path = line.split()

    def attempt(person, scene):
        status, text = person.http(method, filled(path, scene), body(scene))
        match status:
            case HTTPStatus.UNAUTHORIZED:
                raise ConnectionRefusedError(text)
            case HTTPStatus.OK:
                yield {HIDDEN} if is_listing and scene.subject not in text else set()
            case _:
                yield {FORBIDDEN if status == HTTPStatus.FORBIDDEN else status}

    denial = HIDDEN if is_listing else FORBIDDEN
    return Row((method, path), line, attempt, needs, denial=denial, **options)


def schema(scene):
    return scene.schema


def config(_):
    return {"compatibility": "BACKWARD"}


def mode(_):
    return {"mode": "READWRITE"}


NOT_FOUND = [
    route("GET /associations/{*rest}", tolerated=(HTTPStatus.NOT_FOUND,)),
    route("GET /schemas/guids/{guid}", tolerated=(HTTPStatus.NOT_FOUND,)),
]
UNSERVED = {row.key[1] for row in NOT_FOUND}

ROWS = [
    route("GET /healthz", needs_login=False),
    route("GET /readyz", needs_login=False),
    route("GET /metrics", (CLUSTER, DESCRIBE)),
    route("GET /"),
    route("GET /contexts"),
    route("GET /schemas/types"),
    route("GET /schemas", SEES, is_listing=True),
    route("GET /subjects", SEES, is_listing=True),
    route("GET /schemas/ids/{id}", SEES),
    route("GET /schemas/ids/{id}/schema", SEES),
    route("GET /schemas/ids/{id}/subjects", SEES),
    route("GET /schemas/ids/{id}/versions", SEES),
    route("POST /subjects/{subject}", SEES, body=schema),
    route("DELETE /subjects/{subject}", (TOPIC, DELETE)),
    route("GET /subjects/{subject}/versions", SEES),
    route("POST /subjects/{subject}/versions", (TOPIC, WRITE), body=schema),
    route("GET /subjects/{subject}/versions/{version}", SEES),
    route("DELETE /subjects/{subject}/versions/{version}", (TOPIC, DELETE)),
    route("GET /subjects/{subject}/versions/{version}/schema", SEES),
    route("GET /subjects/{subject}/versions/{version}/referencedby", SEES),
    route("POST /compatibility/subjects/{subject}/versions", SEES, body=schema),
    route("POST /compatibility/subjects/{subject}/versions/{version}", SEES, body=schema),
    route("GET /config", (CLUSTER, DESCRIBE_CONFIGS)),
    route("PUT /config", (CLUSTER, ALTER_CONFIGS), body=config),
    route("DELETE /config", (CLUSTER, ALTER_CONFIGS)),
    route("GET /config/{subject}", (TOPIC, DESCRIBE_CONFIGS)),
    route("PUT /config/{subject}", (TOPIC, ALTER_CONFIGS), body=config),
    route("DELETE /config/{subject}", (TOPIC, ALTER_CONFIGS)),
    route("GET /mode", (CLUSTER, DESCRIBE_CONFIGS)),
    route("PUT /mode", (CLUSTER, ALTER_CONFIGS), body=mode),
    route("DELETE /mode", (CLUSTER, ALTER_CONFIGS)),
    route("GET /mode/{subject}", (TOPIC, DESCRIBE_CONFIGS)),
    route("PUT /mode/{subject}", (TOPIC, ALTER_CONFIGS), body=mode),
    route("DELETE /mode/{subject}", (TOPIC, ALTER_CONFIGS)),
    *NOT_FOUND,
]
