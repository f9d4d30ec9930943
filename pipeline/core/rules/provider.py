"""Whether one of Google's own incidents is worth naming beside an outage. It never shows a cause."""

from collections.abc import Iterable
from datetime import datetime
from urllib.parse import quote

from pipeline.core.model.events import region_of
from pipeline.core.model.provider import ProviderEvent


def counts(report: ProviderEvent) -> bool:
    """One that was merged goes on under the id of its parent, which is reported too."""
    return report.affects_vms and report.detailed_state not in ("FALSE_POSITIVE", "MERGED")


def is_in(report: ProviderEvent, zones: Iterable[str]) -> bool:
    """By whole names: europe-west1 is not europe-west10."""
    places = {"global", *(place for zone in zones for place in (zone, region_of(zone)))}
    return not places.isdisjoint(report.locations)


def overlaps(report: ProviderEvent, since: datetime, until: datetime) -> bool:
    ended_at = (report.ended_at or report.time) if report.state == "CLOSED" else None
    return report.started_at <= until and (ended_at is None or since <= ended_at)


def latest_of_each(reports: Iterable[ProviderEvent], projects: Iterable[str] = ()) -> list[ProviderEvent]:
    """Google tells each project apart. The newest word counts, and its link is for one of `projects`."""
    own = set(projects)
    in_order = sorted(reports, key=lambda each: (each.time, each.project in own, each.project))
    return sorted({each.id: each for each in in_order}.values(), key=lambda each: (each.started_at, each.id))


def link_to(report: ProviderEvent) -> str:
    name = quote(f"projects/{report.project}/locations/global/events/{report.id}", safe="")
    project = quote(report.project, safe="")
    return f"https://console.cloud.google.com/servicehealth/incidentDetails/{name}?project={project}"
