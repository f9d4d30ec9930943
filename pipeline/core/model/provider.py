"""One of Google's own incidents, as Personalized Service Health tells a project of it."""

from datetime import datetime

from pipeline.core.model.record import Record


class ProviderEvent(Record, frozen=True, tag="provider_event"):
    """One update. Each repeats all that is known."""

    id: str
    project: str
    time: datetime  # of this update
    title: str
    state: str | None  # Google's words, and it may add more
    detailed_state: str | None
    relevance: str | None
    started_at: datetime
    ended_at: datetime | None
    locations: tuple[str, ...]  # zones, regions or `global`
    products: tuple[str, ...]
    affects_vms: bool  # Compute Engine, Persistent Disk or VPC is among its products
    parent: str | None = None  # the event that it was merged into
