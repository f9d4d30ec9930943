"""The line that names one of Google's own incidents. It never says that it is the cause."""

from collections.abc import Sequence

from msgspec.structs import replace

from pipeline.core.model.messages import Link, Message
from pipeline.core.model.provider import ProviderEvent
from pipeline.core.rules.provider import link_to


def with_reports(message: Message, reports: Sequence[ProviderEvent]) -> Message:
    wording = message.wording
    lines = (*wording.lines, *(f"Google also reports: {each.title}" for each in reports))
    links = (*wording.links, *(Link("Google's incident", link_to(each)) for each in reports))
    return replace(message, wording=replace(wording, lines=lines, links=links))
