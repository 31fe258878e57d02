"""A plain HTTP client that hands back error replies too."""

import json
from email.message import Message
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from prometheus_client.parser import text_string_to_metric_families


class Reply(NamedTuple):
    status: int
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def call(url, body=None, **headers):
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    try:
        response = build_opener(ProxyHandler({})).open(Request(url, data, headers), timeout=60)
    except HTTPError as error:
        response = error
    with response:
        return Reply(response.status, response.headers, response.read())


def metrics(url, **headers):
    """Prometheus samples by (name, *label values)."""
    families = text_string_to_metric_families(call(f"{url}/metrics", **headers).body.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
