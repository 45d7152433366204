"""Requests to a broker's HTTP port."""

import contextlib
import http.client


def get(broker, path, method="GET", **request):
    """The status and the text of the reply."""
    with contextlib.closing(http.client.HTTPConnection(broker.http_address, timeout=40)) as link:
        link.request(method, path, **request)
        reply = link.getresponse()
        return reply.status, reply.read().decode()
