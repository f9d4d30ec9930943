"""Makes any wording fit to show: printable, one line to a field, and of bounded size."""

import json
import re
from collections.abc import Iterable

from pipeline.core.model.messages import Link, Step, Wording
from pipeline.core.text import UNPRINTABLE, one_line

_WEB_ADDRESS = re.compile(r"https?://[^\s<>]+")

_MAX_LINES = 60
_MARKUP = 200  # what wraps one step or link
ROOMY = 40_000  # for channels with no limit of their own; Gmail hides the end of a mail over 100 kB
CHAT_ROOM = 9_000  # fits a message in Slack, Google Chat or Teams, with its markup


def size(text: str) -> int:
    """As JSON in ASCII, which is no less than a service's count of characters or of bytes."""
    return len(json.dumps(text)) - 2


def clip(text: str, limit: int) -> str:
    """At most `limit` in `size`."""
    if len(text) <= limit and size(text) <= limit:
        return text
    text = text[:limit]
    while (excess := size(text + "…") - limit) > 0 and text:
        text = text[: -max(1, excess // 12)]  # no character counts for more than 12
    return text + "…"


def abridge(wording: Wording, room: int = ROOMY) -> Wording:
    """Long text is cut. A command or link is whole or absent, since half of one does something else."""
    title = clip(one_line(wording.title), 400)
    subtitle = clip(one_line(wording.subtitle), 600)
    lines = _share(wording.lines[:_MAX_LINES], room // 2)
    room -= sum(map(size, (title, subtitle, *lines)))

    steps = []
    for step in map(_tidy_step, wording.steps):
        if (cost := _cost(step.purpose, *step.commands)) <= room:
            steps.append(step)
            room -= cost
    links = []
    for link in wording.links:
        label = clip(one_line(link.label), 75)
        if label and _is_web_address(link.url) and (cost := _cost(label, link.url)) <= room:
            links.append(Link(label, link.url))
            room -= cost

    if len(steps) < len(wording.steps) or len(wording.lines) > _MAX_LINES:
        lines.append("Some of this alert was too long to show. The alerts table has all of it.")
    return Wording(title, subtitle, tuple(lines), tuple(steps), tuple(links), wording.times)


def _share(lines: Iterable[str], room: int) -> list[str]:
    """Cuts the longest lines first, so that one huge field does not push out the rest."""
    kept = [line for line in map(one_line, lines) if line.strip()]
    limit = room
    while sum(map(size, kept)) > room:
        limit = limit * 3 // 4
        kept = [clip(line, limit) for line in kept]
    return kept


def _tidy_step(step: Step) -> Step:
    # Marked, not removed: a name with a character taken out could be another VM's.
    commands = tuple(UNPRINTABLE.sub("\ufffd", command) for command in step.commands if command)
    return Step(clip(one_line(step.purpose), 400), commands)


def _is_web_address(url: str) -> bool:
    return len(url) <= 3000 and url.isprintable() and _WEB_ADDRESS.fullmatch(url) is not None


def _cost(*texts: str) -> int:
    return _MARKUP + sum(size(text) + 2 for text in texts)
