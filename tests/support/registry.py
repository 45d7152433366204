"""Calls to a broker's schema registry, and small schemas to make them with."""

import json

from . import web

MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"


def record(name="Order", **fields):
    """Each field is its type, or a pair of that and its other attributes."""
    pairs = {name: it if isinstance(it, tuple) else (it, {}) for name, it in fields.items()}
    listed = [{"name": name, "type": kind, **more} for name, (kind, more) in pairs.items()]
    return {"type": "record", "name": name, "fields": listed}


def optional(kind):
    return ["null", kind], {"default": None}


def submission(schema, **more):
    return {"schema": json.dumps(schema), **more}


def reference(subject, version=1):
    return {"name": subject, "subject": subject, "version": version}


class RefusedError(Exception):
    def __init__(self, code, message):
        super().__init__(code, message)
        self.code, self.message = code, message


class Registry:
    def __init__(self, broker, headers=()):
        self.broker, self.headers = broker, {"Content-Type": MEDIA_TYPE, **dict(headers)}

    def __call__(self, method, path, body=None):
        body = None if body is None else json.dumps(body)
        status, text = web.get(self.broker, path, method, body=body, headers=self.headers)
        if status == 503:
            raise ConnectionError(text)
        reply = json.loads(text)
        if status != 200:
            assert str(reply["error_code"]).startswith(str(status))
            raise RefusedError(reply["error_code"], reply["message"])
        return reply

    def get(self, path):
        return self("GET", path)

    def refusal(self, *call):
        try:
            reply = self(*call)
        except RefusedError as refusal:
            return refusal
        raise AssertionError(f"{call} gave {reply}")

    def register(self, subject, schema, query="", **more):
        return self("POST", f"/subjects/{subject}/versions{query}", submission(schema, **more))[
            "id"
        ]

    def rejection(self, subject, schema, **more):
        return self.refusal("POST", f"/subjects/{subject}/versions", submission(schema, **more))

    def schema(self, schema_id):
        return json.loads(self.get(f"/schemas/ids/{schema_id}")["schema"])
