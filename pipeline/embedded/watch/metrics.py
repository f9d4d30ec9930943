"""Serves /metrics and /healthz, and nothing else. No label is per VM."""

import re
import socket
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from typing import Any

import cachetools
import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pipeline.clock import Clock
from pipeline.core.alerts.health import tally
from pipeline.core.alerts.kinds.notice import VmNotice
from pipeline.core.config.receivers import CONSOLE
from pipeline.core.deliver.records import Delivered
from pipeline.core.errors import InputError
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.model.events import Event
from pipeline.core.model.incidents import Incident, Status
from pipeline.core.model.kinds import FAILURES, Kind
from pipeline.core.model.messages import Delivery
from pipeline.core.model.record import Record
from pipeline.core.state.memory import Memory
from pipeline.core.track.open_incidents import GpuSeconds, OpenIncident, gpu_outages
from pipeline.embedded.flow import Flow
from pipeline.embedded.stage import Stage
from pipeline.embedded.watch.progress import Progress
from pipeline.sources.config import SettingsWatcher

_BY_GROUP = ("project", "group")
_STALLED_SECONDS = 120  # a round runs at least once a minute


class Metrics(Collector):
    def __init__(
        self, flow: Flow, open_incidents: Stage, progress: Progress, settings: SettingsWatcher, clock: Clock
    ) -> None:
        self._flow, self._open, self._progress = flow, open_incidents, progress
        self._settings, self._clock = settings, clock
        self.events_seen = Counter[Kind]()
        self.broken_receivers: set[str] = set()
        self._blocked, self._round_at = "starting", clock.monotonic()
        self._gpu_seconds: dict[tuple[str, str], float] = {}
        self._counted: cachetools.LRUCache[str, bool] = cachetools.LRUCache(100_000)
        self._counted.update({name: True for name, _ in self._open_memory.all(OpenIncident)})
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
        for kind in (*FAILURES, Kind.MIG_REPAIR):
            self._incidents.labels(kind.value)
        self._receivers: object = None
        self._start_deliveries()

    @property
    def unhealthy(self) -> str:
        """Why a page might not get through, or nothing."""
        return "stalled" if self._clock.monotonic() - self._round_at > _STALLED_SECONDS else self._blocked

    @property
    def vms_down(self) -> int:
        return self._open_memory.count(OpenIncident)

    @property
    def _open_memory(self) -> Memory:
        return self._open.memories.get("") or Memory()

    def count_round(self, records: Iterable[Record], blocked: str) -> None:
        self._blocked, self._round_at = blocked, self._clock.monotonic()
        self._start_deliveries()
        events, causes = Counter[Kind](), Counter[Kind]()
        for record in records:
            if isinstance(record, Event):
                events[record.kind] += 1
            elif isinstance(record, Incident) and record.id not in self._counted:
                self._counted[record.id] = True
                causes[record.cause] += 1
            elif isinstance(record, Delivered):
                self._deliveries.labels(record.message.receiver or "", record.delivery.value).inc()
            elif isinstance(record, DeadLetter):
                self._letters.labels(record.step).inc()
        self.events_seen.update(events)
        for counter, counts in ((self._events, events), (self._incidents, causes)):
            for kind, count in counts.items():
                counter.labels(kind.value).inc(count)

    def _start_deliveries(self) -> None:
        if (receivers := self._settings.current.config.receivers) is not self._receivers:
            self._receivers = receivers
            for name, result in product(
                receivers or [CONSOLE], (Delivery.SENT, Delivery.FAILED, Delivery.SILENCED)
            ):
                self._deliveries.labels(name, result.value)
            self._deliveries.labels("", Delivery.UNROUTED.value)

    def collect(self) -> Iterator[Metric]:
        incidents, now = [each for _, each in self._open_memory.all(OpenIncident)], self._clock.now()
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
        broken = self.broken_receivers
        up = {(name,): name not in broken for name in (*self._settings.current.config.receivers, *broken)}
        yield _gauge(
            "receiver_up", "0 from when a receiver is found broken until its next success.", ("receiver",), up
        )
        yield from self._groups()
        yield from self._gpus(now)
        opens = {labels: start.timestamp() for labels, start in self.next_windows().items()}
        yield _gauge("next_maintenance_timestamp_seconds", "The first window's start.", _BY_GROUP, opens)

    def _groups(self) -> Iterator[Metric]:
        unavailable, sizes = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for key, memory in self._flow.groups.memories.items():
            if (counted := tally(memory)).group:
                # Zonal MIGs of one name are added up.
                labels = (key.partition("/")[0], counted.group.name)
                unavailable[labels] += counted.unavailable
                sizes.update({labels: counted.size} if counted.size else {})
        yield _gauge(
            "group_unavailable", "Members that cannot serve, if there are any.", _BY_GROUP, unavailable
        )
        yield _gauge("group_size", "The members of those groups.", _BY_GROUP, sizes)

    def _gpus(self, now: datetime) -> Iterator[Metric]:
        memory = self._open_memory
        down, seconds = Counter({("", ""): 0}), defaultdict[tuple[str, str], float](float)
        seconds.update({(each.project, each.group): each.seconds for _, each in memory.all(GpuSeconds)})
        for outage in gpu_outages(memory):
            labels, until = (outage.vm.project, outage.group), outage.counts_until
            down[labels] += outage.gpus if until is None or until > now else 0
            seconds[labels] += outage.gpu_seconds(outage.started_at, now)
        yield _gauge("gpus_down", "GPUs of VMs that are down, or wait for a replacement.", _BY_GROUP, down)
        # A restart is learnt of late. A counter that then fell would look as if it had been reset.
        self._gpu_seconds |= {
            key: max(value, self._gpu_seconds.get(key, 0)) for key, value in seconds.items()
        }
        counter = CounterMetricFamily("hostwatch_gpu_downtime_seconds", "GPUs times seconds down.")
        counter.add_metric((), sum(self._gpu_seconds.values()))
        yield counter

    def next_windows(self) -> dict[tuple[str, str], datetime]:
        first: dict[tuple[str, str], datetime] = {}
        for memory in self._flow.zones.memories.values():
            for member in (each.member for _, each in memory.every(VmNotice) if not each.member.over):
                if member.notice and (start := member.notice.window_start):
                    group = member.policy.group if member.policy else None
                    labels = (member.vm.project, group.name if group else "")
                    first[labels] = min(start, first.get(labels, start))
        return first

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
                status, body = (503, f"{why}\n".encode()) if (why := metrics.unhealthy) else (200, b"ok\n")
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
