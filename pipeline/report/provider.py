"""Joins Google's own incidents to a place and a time, by their latest state.

That none is found says nothing: Service Health may be off, or hours behind.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pipeline.core.model.provider import ProviderEvent
from pipeline.core.rules import provider
from pipeline.core.text import one_line
from pipeline.core.times import format_time
from pipeline.report.coverage import Span
from pipeline.report.store.base import Store
from pipeline.tables.views import current

_AS_THEY_ARE = ("title", "state", "detailed_state", "relevance", "started_at", "ended_at", "affects_vms")


class Report(NamedTuple):
    """One of Google's incidents. `--json` prints `record`."""

    event: ProviderEvent
    zones: list[str]  # those asked about that it is in

    @property
    def link(self) -> str:
        return provider.link_to(self.event)

    @property
    def when(self) -> str:
        event = self.event
        end = (
            f"to {format_time(event.ended_at or event.time)}" if event.state == "CLOSED" else "and not closed"
        )
        return f"from {format_time(event.started_at)} {end}"

    @property
    def sentence(self) -> str:
        return one_line(f"Google also reports: {self.event.title} ({self.when}) {self.link}")

    @property
    def record(self) -> dict[str, object]:
        event = self.event
        times = {"started_at": event.started_at, "ended_at": event.ended_at}
        return {
            "event_id": event.id,
            "title": event.title,
            "state": event.state,
            **times,
            "zones": self.zones,
            "link": self.link,
        }


def read_reports(store: Store, places: Mapping[str, Span]) -> list[Report]:
    """`places` gives a period for each zone."""
    if not (places and store.has("provider_events")):
        return []
    events = (
        ProviderEvent(
            id=row["event_id"],
            project=row["project_id"],
            time=row["updated_at"],
            locations=tuple(row["locations"] or ()),
            products=(),
            **{key: row[key] for key in _AS_THEY_ARE},
        )
        for row in store.query(f"SELECT * FROM {current('provider_events')}")
    )
    reports = []
    for event in filter(provider.counts, provider.latest_of_each(events)):
        near = (
            zone
            for zone, span in places.items()
            if provider.is_in(event, [zone]) and provider.overlaps(event, *span)
        )
        if zones := sorted(near):
            reports.append(Report(event, zones))
    return reports
