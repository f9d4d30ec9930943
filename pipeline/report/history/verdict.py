"""Answers "Was it Google?" in a few sentences.

"No host event" is said only if Google logged nothing at all about the VMs in that time. It stands without a
"but" only if all of that time was read, for every project concerned, and nothing read was lost.
"""

from collections import Counter
from collections.abc import Callable

from pipeline.core.model.kinds import HOST_KINDS, Kind, is_run_limit
from pipeline.core.text import first_few, one_line, plural
from pipeline.core.times import format_time
from pipeline.report import words
from pipeline.report.coverage import Span
from pipeline.report.doubts import unknown_policy_doubt
from pipeline.report.history.query import HistoryAnswer
from pipeline.report.selection import Selection
from pipeline.report.store.base import Row

_MAX_REPORTS = 5
_FOLLOW_A_FAILURE = (Kind.AUTOMATIC_RESTART, Kind.SSD_RECOVERY_FAILED)
_NOT_GOOGLE = (Kind.GUEST_TERMINATE, Kind.STOPPED, Kind.RESET, Kind.DELETED)
_UNDERSTOOD = (*_NOT_GOOGLE, Kind.STARTED, Kind.START_FAILED, Kind.UPCOMING_MAINTENANCE, Kind.SEEN)
_ORDER: dict[str, int] = {kind: place for place, kind in enumerate(Kind)}


def summary(answer: HistoryAnswer) -> list[str]:
    """What was asked, the verdict, and then every reason to doubt it."""
    period = f", {words.local_span_text(answer.period)}" if answer.period else ""
    verdict = _verdict(answer)
    lines = [f"{answer.vms}{period}", verdict]
    if (own := _counted(answer, _is_not_google)) and own not in verdict:
        lines.append(f"Not Google's doing: {own}.")
    if (row := answer.nearest) and not verdict.startswith("Google acted"):
        when = words.local_span_text(Span(row["event_time"], row["event_time"]))
        lines.append(
            f"Nearest: {words.kind_name(row['kind'])} of {one_line(row['instance_name'])} at {when}."
        )
    lines += (each.sentence for each in answer.reports[-_MAX_REPORTS:])
    if answer.vms.host:
        lines.append(
            "A host is known only for events that hostwatch saw live, on VMs for which Google shows one."
        )
    if answer.simulated_count:
        note = "not real" if answer.only_simulated else "and left out of the verdict"
        lines.append(f"Simulated, {note}: {plural(answer.simulated_count, 'event')}.")
    return [*lines, *unknown_policy_doubt(answer.unknown_policy_events), *answer.doubts, *_hints(answer)]


def _verdict(answer: HistoryAnswer) -> str:
    if acts := _counted(answer, lambda row: row["kind"] in HOST_KINDS or words.called_by_google(row)):
        return f"Google acted: {acts}."
    if answer.incident_count:
        count = plural(answer.incident_count, "incident")
        return f"Google acted earlier: {count} had not been seen to end by this time."
    if aftermath := _counted(answer, lambda row: row["kind"] in _FOLLOW_A_FAILURE):
        return f"Google acted: {aftermath}, with no cause logged in this time."
    # This takes in any kind that a later release may add.
    if unclear := _counted(answer, lambda row: row["kind"] not in _UNDERSTOOD):
        return f"Google may have acted: the log has {unclear}."
    if notices := _counted(answer, lambda row: row["kind"] == Kind.UPCOMING_MAINTENANCE):
        return f"Google gave notice: {notices}."
    if any(row["kind"] == Kind.GUEST_TERMINATE or is_run_limit(row["method"]) for row in answer.counts):
        own = _counted(answer, _is_not_google)
        doubted = answer.doubts or answer.unknown_policy_events
        return f"Not Google's doing: {own}.{' Other events may be missing.' if doubted else ''}"
    if not answer.has_data:
        return "No data for that time, so there is no telling."
    nothing = (
        "No real host event" if answer.simulated_count and not answer.only_simulated else "No host event"
    )
    if answer.unknown_policy_events:
        return f"{nothing} is known to match, but some may."
    if answer.doubts:
        return f"{nothing} in the data, but the data is incomplete."
    if not answer.ever_seen:
        return f"{nothing}, but nothing that matches has ever been logged either."
    end, when = answer.read_up_to, "in that time"
    if end and answer.period and end < answer.period.end:
        when = f"up to {format_time(end)}. Later entries are not in the data yet"
    return f"{nothing}: Google logged no failure, maintenance or preemption {when}."


def _is_not_google(row: Row) -> bool:
    return row["kind"] in _NOT_GOOGLE and not words.called_by_google(row)


def _counted(answer: HistoryAnswer, wanted: Callable[[Row], bool]) -> str:
    """Such as `2 host errors, 1 live migration`, in the order of the table of kinds."""
    counts: Counter[str] = Counter()
    for row in sorted(filter(wanted, answer.counts), key=lambda row: _ORDER.get(row["kind"], len(_ORDER))):
        counts[words.event_name(row)] += row["n"]
    return ", ".join(words.count_of(count, name) for name, count in counts.items())


def _hints(answer: HistoryAnswer) -> list[str]:
    coverage, lines = answer.coverage, []
    if not (spans := coverage.spans):
        lines.append("No entries have been read" + (" for that project." if coverage.recorded else "."))
    elif answer.period and (answer.period.start < spans[0].start or not answer.has_data):
        whole = words.span_text(Span(spans[0].start, spans[-1].end))
        lines.append(f"The data runs from {whole}{', with gaps' if len(spans) > 1 else ''}.")
    if spans and not (answer.ever_seen or answer.unknown_policy_events or answer.event_total):
        spelling = "" if answer.vms == Selection() else "the spelling, and "
        hint = f"To be sure, check {spelling}that the project is watched."
        if coverage.names_every_project:
            hint += f" Projects read: {one_line(first_few(coverage.projects))}."
        lines.append(hint)
    for noun, shown, total in (
        ("events", len(answer.events), answer.event_total),
        ("incidents", len(answer.incidents), answer.incident_total),
    ):
        if shown < total:
            lines.append(f"Showing the newest {shown:,} of {total:,} {noun}; --limit 0 shows all.")
    return lines
