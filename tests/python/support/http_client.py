"""Requests to a server that the test has started. They never go through a proxy."""

import http.client
import json
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        assert self.headers.get_content_type() == "application/json"
        return json.loads(self.body)


def get(url, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


class Samples(list):
    """Those of a /metrics body."""

    def __init__(self, body):
        families = text_string_to_metric_families(body.decode())
        super().__init__(sample for family in families for sample in family.samples)

    def values(self, metric, /, **labels):
        name = f"rankscope_{metric}"
        return [s.value for s in self if s.name == name and labels.items() <= s.labels.items()]


def scrape(url):
    reply = get(url, "/metrics")
    assert reply.status == 200, reply.body
    return Samples(reply.body)
