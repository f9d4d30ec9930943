"""Serves /metrics and /healthz, and nothing else. No label is per VM."""

import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import cachetools
import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pipeline.core.deliver.outbox import Delivered
from pipeline.core.errors import InputError
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Event
from pipeline.core.model.incidents import Incident, Status
from pipeline.core.model.kinds import FAILURES, Kind
from pipeline.core.model.record import Record
from pipeline.core.state.memory import Memory
from pipeline.core.track.open_incidents import OpenIncident
from pipeline.embedded.watch.progress import Progress

_STALLED_SECONDS = 60  # a round runs every few seconds


class Metrics(Collector):
    def __init__(self, open_incidents: Memory, progress: Progress) -> None:
        self._open, self._progress = open_incidents, progress
        self._seeing_at: float | None = None
        self._counted: cachetools.LRUCache[str, bool] = cachetools.LRUCache(100_000)
        self._counted.update({name: True for name, _ in open_incidents.all(OpenIncident)})
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = prometheus.CollectorRegistry()
        self.registry.register(self)
        self._events = self._counter("events", "Entries about VMs, without repeats.", "kind")
        self._incidents = self._counter("incidents", "Incidents that have opened.", "cause")
        self._deliveries = self._counter("deliveries", "Messages, by how they ended.", "receiver", "result")
        self._letters = self._counter("dead_letters", "What could not be used or delivered.", "step")
        # A counter that is there from the start lets increase() see its first event.
        for kind in Kind:
            self._events.labels(kind.value)
        for kind in FAILURES:
            self._incidents.labels(kind.value)

    @property
    def healthy(self) -> bool:
        return self._seeing_at is not None and time.monotonic() - self._seeing_at < _STALLED_SECONDS

    def count_round(self, records: Iterable[Record], *, can_see: bool) -> None:
        self._seeing_at = time.monotonic() if can_see else None
        for record in records:
            if isinstance(record, Event):
                self._events.labels(record.kind.value).inc()
            elif isinstance(record, Incident) and record.id not in self._counted:
                self._counted[record.id] = True
                self._incidents.labels(record.cause.value).inc()
            elif isinstance(record, Delivered):
                self._deliveries.labels(record.message.receiver or "", record.delivery.value).inc()
            elif isinstance(record, DeadLetter):
                self._letters.labels(record.step).inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        incidents, now = [each for _, each in self._open.all(OpenIncident)], datetime.now(UTC)
        down = Counter((each.project, each.zone, each.group) for each in incidents)
        yield _gauge("vms_down", "VMs with an open incident.", ("project", "zone", "group"), down)
        statuses = Counter(each.status for each in incidents)
        by_status = {(status.value,): statuses[status] for status in (Status.DOWN, Status.OVERDUE)}
        yield _gauge("incidents_open", "Open incidents.", ("status",), by_status)
        lags = {
            (name,): (now - self._progress.read_up_to(name)).total_seconds()
            for name in self._progress.positions
        }
        yield _gauge("source_lag_seconds", "Time since the source was read to its end.", ("source",), lags)

    def _counter(self, name: str, description: str, *labels: str) -> prometheus.Counter:
        return prometheus.Counter(f"hostwatch_{name}", description, labels, registry=self.registry)


def _gauge(
    name: str, description: str, labels: tuple[str, ...], values: Mapping[Any, float]
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"hostwatch_{name}", description, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, value)
    return gauge


def serve(address: str, metrics: Metrics) -> None:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]*)):([0-9]{1,5})", address)
    if not found or not 0 < int(found[3]) < 65_536:
        raise InputError(f"--listen {address!r} is not HOST:PORT, such as 127.0.0.1:9464")

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, content_type = self.path.partition("?")[0], "text/plain; version=0.0.4; charset=utf-8"
            if path == "/metrics":
                status, body = 200, prometheus.generate_latest(metrics.registry)
            elif path == "/healthz":
                status, body = (200, b"ok\n") if metrics.healthy else (503, b"not reading every source\n")
            else:
                status, body = 404, b"not found\n"
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object, **__: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if found and found[1] else socket.AF_INET

    try:
        server = Server((found[1] or found[2], int(found[3])), Handler)
    except OSError as error:
        raise InputError(f"--listen {address}: {error.strerror}") from error
    threading.Thread(target=server.serve_forever, args=(60,), name="hostwatch-metrics", daemon=True).start()
