"""Requests to a broker's HTTP port."""

import contextlib
import http.client
import re


def get(broker, path, method="GET", **request):
    """The status and the text of the reply."""
    with contextlib.closing(http.client.HTTPConnection(broker.http_address, timeout=40)) as link:
        link.request(method, path, **request)
        reply = link.getresponse()
        return reply.status, reply.read().decode()


class Metrics:
    """One scrape. Calling it sums the series of a name that have the given labels."""

    def __init__(self, broker):
        status, self.text = get(broker, "/metrics")
        assert status == 200, self.text
        lines = (line for line in self.text.split("\n") if line and not line.startswith("#"))
        samples = (re.fullmatch(r"(\w+)(.*) (\S+)", line).groups() for line in lines)
        self.samples = [
            (name, dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels)), float(value))
            for name, labels, value in samples
        ]

    def values(self, name, **labels):
        return [v for n, has, v in self.samples if n == name and labels.items() <= has.items()]

    def __call__(self, name, **labels):
        values = self.values(name, **labels)
        assert values, f"there is no {name} with {labels}"
        return sum(values)
