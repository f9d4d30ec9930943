"""A Compute API in memory, on simulated time. Only the network is replaced: paging and parsing are real.

compute = MemoryCompute(clock, [instance("web-1")])
fleet = LiveFleet([PROJECT], clock=clock, api=compute.api())
"""

import json
from urllib.parse import urlencode

import requests

from pipeline.sources.fleet.compute_api import ComputeApi
from tests.support.compute_server import ComputeServer


class MemoryCompute(ComputeServer):
    """Has the server's `put`, `delete`, `fail`, `hold`, `recover`, `unreachable` and `calls`."""

    def __init__(self, clock, resources=(), page_size=500, latency=0.0):
        super().__init__(resources, page_size)
        self.latency = latency  # seconds from a request's answer until it arrives
        self._clock, self._released = clock, clock.flag()

    def api(self):
        """A client. Each fleet needs its own, since a fleet closes it."""
        api = ComputeApi(self._clock)
        api.request = self._request
        return api

    def _request(self, path, query, timeout):
        status, reply = self._reply(f"{self.ROOT}projects/{path}?{urlencode(query)}", b"", timeout)
        if self.latency:
            self._clock.sleep(self.latency)
        if not status:
            raise requests.ConnectionError
        return status, reply if isinstance(reply, bytes) else json.dumps(reply).encode()
