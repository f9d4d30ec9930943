"""Turns an alert into the `text` and `blocks` of a Slack message."""

import html
import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pipeline.core.model.messages import Message
from pipeline.core.text import one_line
from pipeline.notify.channels.payload import template_variables
from pipeline.notify.wording.limits import CHAT_ROOM, abridge, clip
from pipeline.notify.wording.templating import TemplateError, Templates

TEMPLATE = "slack/message.json.j2"

_MAX_BLOCKS = 49  # Slack takes 50, and one is kept for mentions
_MAX_JSON = 11_500  # undocumented: Slack answers msg_blocks_too_long at about 13,000 characters
_MAX_TEXT = 4_000  # for an edit
_MAX_MENTIONS = 20
_MAX_DATES = 8  # each takes some 130 characters, beyond _MAX_JSON
_MAX_BLOCK_TEXT = {"header": 150, "section": 3000}

_MENTIONS = (
    (re.compile(r"@(here|channel)|<!(here|channel)>"), "<!{}>"),
    (re.compile(r"@?([UW][A-Z0-9]{2,20})|<@([UW][A-Z0-9]{2,20})>"), "<@{}>"),
    (re.compile(r"@?(S[A-Z0-9]{2,20})|<!subteam\^(S[A-Z0-9]{2,20})>"), "<!subteam^{}>"),
)

# A template prints a value's &, < and > as JSON escapes, which tells them from markup that its author typed.
# They pass through the JSON parser as these noncharacters, until it is known what kind of text holds them.
_MARKS = {r"\u0026": "\ufdd0", r"\u003c": "\ufdd1", r"\u003e": "\ufdd2"}
_AS_TYPED = str.maketrans("\ufdd0\ufdd1\ufdd2", "&<>")
_AS_ENTITIES = str.maketrans({"\ufdd0": "&amp;", "\ufdd1": "&lt;", "\ufdd2": "&gt;"})


def rich(
    templates: Templates, message: Message, *, mention: bool, reply: bool = False, opening: str = ""
) -> dict[str, Any]:
    variables = template_variables(message, CHAT_ROOM)
    blocks = _parse(templates.render(TEMPLATE, **variables, reply=reply, opening=opening))
    _localize_times(blocks, message.wording.times)
    text = _escape(variables["title"])
    if mention and (mentions := _mentions(message)):
        # Added here so that no override can lose them.
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": mentions, "verbatim": True}})
        text = f"{text} {mentions}"
    return {"text": text, "blocks": blocks}


def plain(message: Message, *, mention: bool) -> dict[str, Any]:
    """For when Slack has refused the blocks."""
    mentions = _mentions(message) if mention else ""
    room = _MAX_TEXT
    while len(text := f"{_escape(abridge(message.wording, room).text)}\n{mentions}".rstrip()) > _MAX_TEXT:
        if (room := room // 2) < 100:
            text = f"{_escape(abridge(message.wording).title)}\n{mentions}".rstrip()
            break
    return {"text": text, "blocks": [], "mrkdwn": False}


def _localize_times(blocks: list[dict[str, Any]], times: dict[str, datetime]) -> None:
    """Slack shows a `date` element in each reader's own zone. A header cannot hold one."""
    if not times:
        return
    # The longest first, since "03:12 UTC" is also the end of "03 Mar 03:12 UTC".
    pattern, left = f"({'|'.join(map(re.escape, sorted(times, key=len, reverse=True)))})", _MAX_DATES

    def pieces(element: Any) -> Iterator[Any]:
        nonlocal left
        match element:
            case {"type": "text", "text": str(text)} if left > 0 and "style" not in element:
                parts = re.split(pattern, text, maxsplit=left)
                left -= len(parts) // 2
                for index, part in enumerate(parts):
                    if index % 2:
                        form = "{date_short} {time}" if part.count(" ") > 1 else "{time}"
                        seconds = int(times[part].timestamp())
                        yield {"type": "date", "timestamp": seconds, "format": form, "fallback": part}
                    elif part:
                        yield element | {"text": part}
            case _:
                yield element

    for block in blocks:
        match block:
            case {
                "type": "rich_text",
                "elements": [{"type": "rich_text_section", "elements": [*old]} as first, *_],
            }:
                first["elements"] = [piece for element in old for piece in pieces(element)]


def _escape(text: str) -> str:
    return html.escape(text, quote=False)


def _mentions(message: Message) -> str:
    return " ".join(dict.fromkeys(map(_mention, message.mentions[:_MAX_MENTIONS])))


def _mention(name: str) -> str:
    for pattern, spelling in _MENTIONS:
        if found := pattern.fullmatch(name):
            return spelling.format(found[1] or found[2])
    return clip(_escape(one_line(name)), 40)


def _parse(rendered: str) -> list[dict[str, Any]]:
    marked = re.sub(r"\\(?:u00(?:26|3c|3e)|.)", lambda found: _MARKS.get(found[0], found[0]), rendered)
    try:
        document = json.loads(marked, object_hook=_restore_marks)
    except json.JSONDecodeError as error:
        raise TemplateError.not_json(TEMPLATE, error) from error
    blocks = document.get("blocks") if isinstance(document, dict) else None
    if not isinstance(blocks, list) or not 1 <= len(blocks) <= _MAX_BLOCKS:
        raise TemplateError(TEMPLATE, f'its output must be {{"blocks": [...]}}, with 1 to {_MAX_BLOCKS}')
    if len(json.dumps(blocks, separators=(",", ":"))) > _MAX_JSON:
        raise TemplateError(TEMPLATE, f"its blocks are longer than {_MAX_JSON:,} characters")
    if problem := next(filter(None, map(_problem_with, blocks)), None):
        raise TemplateError(TEMPLATE, f"Slack would refuse a block: {problem}")
    return blocks


def _problem_with(block: object) -> str | None:
    """The likely mistakes in an override. Slack judges the rest, and a refusal falls back to plain text."""
    match block:
        case {"type": str(kind), "text": {"text": str(text)}} if kind in _MAX_BLOCK_TEXT:
            limit = _MAX_BLOCK_TEXT[kind]
            return None if 0 < len(text) <= limit else f"a {kind}'s text must have 1 to {limit:,} characters"
        case {"type": "section", "fields": [_, *_]}:
            return None
        case {"type": str(kind)}:
            return f"a {kind} needs a text object" if kind in _MAX_BLOCK_TEXT else None
    return "it has no type"


def _restore_marks(node: dict[str, Any]) -> dict[str, Any]:
    """Only mrkdwn gives &, < and > a meaning. In all other text Slack shows them as they are."""
    is_markup = node.get("type") in ("mrkdwn", "markdown")
    table = _AS_ENTITIES if is_markup else _AS_TYPED
    node = {key: value.translate(table) if isinstance(value, str) else value for key, value in node.items()}
    return {"verbatim": True, **node} if node.get("type") == "mrkdwn" else node
