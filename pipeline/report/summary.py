"""What a person reads after a demo, a replay or a backfill."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby, islice
from pathlib import Path

from pipeline.core.model.events import Severity
from pipeline.core.model.incidents import EndReason
from pipeline.core.parse.methods import LOG_FILTER
from pipeline.core.text import one_line, plural
from pipeline.core.times import format_duration
from pipeline.notify.wording.limits import clip
from pipeline.report import words
from pipeline.report.terminal import print_table, say
from pipeline.tables import folder
from pipeline.tables.rows import Row

_MAX_INCIDENTS, _MAX_TITLES, _MAX_BROKEN = 15, 50, 5
_STYLES = {
    "critical": "bold red",
    "warning": "yellow",
    "info": "cyan",
    "resolved": "green",
    "closed": "default",
}


class Summary:
    def __init__(self, tables: Path, counters: Counter[str], remarks: Sequence[str]) -> None:
        self._counters, self._remarks = counters, remarks
        latest = sorted(folder.read(tables, "incidents"), key=lambda row: row["revision"])
        # These are the rows of one run, whose tracker saw every event, so its last word on each stands.
        last_words = {row["incident_id"]: row for row in latest}.values()
        current = (row for row in last_words if row["end_reason"] != EndReason.MERGED)
        self.incidents = sorted(current, key=lambda row: (row["ended_at"] is not None, row["started_at"]))
        self.messages = sorted(
            folder.read(tables, "alerts"), key=lambda row: (row["created_at"], row["revision"], row["title"])
        )
        self._broken = list(islice(folder.read(tables, "dead_letters"), _MAX_BROKEN))
        # A backfill asks Logging for starts and stops, but an export may have left them out.
        is_export = all(row["source"] != "backfill" for row in folder.read(tables, "coverage"))
        self._may_lack_starts = is_export and not any(
            window["started"] or window["stopped"] or window["deleted"]
            for window in folder.read(tables, "zone_windows")
        )

    @property
    def rejected_rows(self) -> int:
        return self._counters["rows_rejected"]

    def print_all(self, closing_line: str) -> None:
        self.print_counts()
        self._print_incidents()
        self.print_titles()
        self.print_in_full(self._most_severe(3))
        self._print_cautions()
        say(f"\n{closing_line}")

    def print_counts(self) -> None:
        count = self._counters
        events = count["track_event"] - count["listed"]
        parts = [
            plural(events, "event"),
            f"{count['ignored']:,} ignored",
            f"{count['parse_deadletter']:,} broken",
            *([plural(count["track_repeat"], "repeat")] if count["track_repeat"] else []),
            *([f"{count['after_until']:,} after --until"] if count["after_until"] else []),
        ]
        say(f"Read {plural(count['entries'], 'entry', 'entries')}: {', '.join(parts)}.", "bold")
        if count["listed"]:
            say(f"The VMs themselves show {plural(count['listed'], 'maintenance notice')}.", "bold")
        statuses = Counter(row["status"] for row in self.incidents)
        detail = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
        say(f"{plural(len(self.incidents), 'incident')}{f': {detail}' if detail else ''}.", "bold")
        deliveries = Counter(row["delivery"] for row in self.messages)
        held = "".join(
            f", {deliveries[delivery]:,} {delivery}"
            for delivery in ("silenced", "unrouted")
            if deliveries[delivery]
        )
        say(
            f"{plural(deliveries['dry_run'], 'message')} would have gone out{held}. Nothing was sent.", "bold"
        )

    def _print_incidents(self) -> None:
        if not self.incidents:
            return
        rows = [
            (
                _when(row["started_at"]),
                one_line(row["instance_name"]),
                one_line(row["zone"]),
                words.kind_name(row["cause"]),
                row["status"],
                "" if row["downtime_seconds"] is None else format_duration(row["downtime_seconds"]),
                words.outcome(row),
            )
            for row in self.incidents[:_MAX_INCIDENTS]
        ]
        print_table(
            "Incidents", ("Since (UTC)", "VM", "Zone", "Cause", "Status", "Down for", "Outcome"), rows
        )
        _say_more(len(self.incidents) - _MAX_INCIDENTS)

    def print_titles(self) -> None:
        if self.messages:
            say()
            say("Messages (UTC)", "bold")
        width = max((len(_receiver(row)) for row in self.messages[:_MAX_TITLES]), default=0)
        for day, rows in groupby(self.messages[:_MAX_TITLES], lambda row: row["created_at"][:10]):
            say(day, "dim")
            for row in rows:
                say(f"  {row['created_at'][11:19]}  {_receiver(row):{width}}  {row['title']}", _style(row))
        _say_more(len(self.messages) - _MAX_TITLES)

    def print_in_full(self, messages: Sequence[Row]) -> None:
        for row in messages:
            say()
            say(f"To {_receiver(row)}, {_when(row['created_at'])} UTC:", "dim")
            title, _, body = row["text"].partition("\n")
            say(f"  {title}", _style(row))
            say("\n".join(f"  {line}" for line in body.split("\n")))

    def _most_severe(self, number: int) -> list[Row]:
        """The worst message of each of the most severe alerts, followed by the one that ended it."""
        ranked = sorted(
            self.messages, key=lambda row: (row["state"] == "resolved", -Severity(row["severity"]).rank)
        )
        firsts: dict[str, Row] = {}
        for row in ranked:
            firsts.setdefault(row["alert_id"], row)
        latest = {(row["alert_id"], row["receiver"]): row for row in self.messages}
        shown = []
        for row in sorted(list(firsts.values())[:number], key=lambda row: row["created_at"]):
            last = latest[row["alert_id"], row["receiver"]]
            shown += [row, last] if last is not row and last["state"] == "resolved" else [row]
        return shown

    def _print_cautions(self) -> None:
        cautions = list(dict.fromkeys(self._remarks))
        cautions += [f"Broken: {row['source']}: {clip(row['reason'], 200)}" for row in self._broken]
        if (more := self._counters["dead_letters"] - len(self._broken)) > 0:
            cautions.append(f"Broken: {more:,} more, all in dead_letters.")
        if unknown := sum(not row["policy_known"] for row in self.incidents):
            cautions.append(
                f"The policy was unknown in {plural(unknown, 'incident')}, so Google's defaults were assumed."
                " Give --inventory a list that has those VMs, by their ids:"
                " gcloud compute instances list --format=json"
            )
        if any(row["ended_at"] is None for row in self.incidents) and self._may_lack_starts:
            cautions.append(
                "Some incidents are open, but the input has no activity entries,"
                " so manual starts cannot be seen. To include them, export with:"
            )
            cautions.append(f"  gcloud logging read '{LOG_FILTER}' --freshness=30d --format=json")
        if cautions:
            say()
        for caution in cautions:
            say(one_line(caution), "yellow")


def _when(time: str) -> str:
    return words.bare_time(datetime.fromisoformat(time))


def _receiver(row: Row) -> str:
    name = one_line(row["receiver"] or "nobody")
    return f"{name} (silenced)" if row["delivery"] == "silenced" else name


def _style(row: Row) -> str:
    if row["title"].startswith("CLOSED"):
        return _STYLES["closed"]
    return _STYLES[row["state"] if row["state"] == "resolved" else row["severity"]]


def _say_more(number: int) -> None:
    if number > 0:
        say(f"+{number:,} more")
