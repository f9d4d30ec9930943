"""The alerts of a period, and the storms among them."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from operator import itemgetter

from pipeline.report.coverage import Span
from pipeline.report.selection import ALL_VMS, EVERY_EVENT, Selection
from pipeline.report.store.base import Parameter, Row, Store
from pipeline.tables.views import upgraded

MAX_ROWS = 400

# Unlike `current_alerts`, this keeps every revision.
_MESSAGES = """(
    SELECT * FROM {alerts} WHERE created_at >= @since AND created_at < @until AND simulated = @simulated
    QUALIFY ROW_NUMBER() OVER (PARTITION BY alert_id, revision, receiver, delivery ORDER BY created_at) = 1
)"""
_STORMS = upgraded("alerts", "kind = 'storm' AND simulated = @simulated")


@dataclass(frozen=True)
class PastStorm:
    zone: str
    span: Span
    vms: int
    resolved: bool


@dataclass(frozen=True)
class AlertThread:
    """All the messages of one alert."""

    began: datetime
    severity: str  # the worst that it has been
    messages: list[list[Row]]  # oldest first; each is the rows of the receivers that got the same text
    complete: bool  # False: later messages did not fit


@dataclass(frozen=True)
class AlertLog:
    kinds: dict[str, int]  # how many alerts there were of each
    deliveries: dict[str, int]  # messages, counting each receiver's
    shown: list[AlertThread]  # the most severe and then the newest that fit, oldest first

    @property
    def count(self) -> int:
        return sum(self.kinds.values())


def read_alert_log(store: Store, scope: dict[str, Parameter], vms: Selection) -> AlertLog:
    """`scope` holds the period, whether it is simulated, and the parameters of `vms`."""
    alerts = f"{_MESSAGES} WHERE {_names_one_of(vms)}"
    kinds = store.query(
        f"SELECT kind, COUNT(DISTINCT alert_id) AS n FROM {alerts} GROUP BY 1 ORDER BY 2 DESC, 1", **scope
    )
    deliveries = store.query(
        f"SELECT delivery, COUNT(*) AS n FROM {alerts} GROUP BY 1 ORDER BY 2 DESC, 1", **scope
    )
    worst_first = store.query(
        f"""SELECT alert_id, revision, kind, state, severity, receiver, delivery, created_at, title, error,
            SUBSTR(text, 1, 4000) AS text,
            MAX(CASE severity WHEN 'critical' THEN 2 WHEN 'warning' THEN 1 ELSE 0 END)
                OVER (PARTITION BY alert_id) AS worst,
            MIN(created_at) OVER (PARTITION BY alert_id) AS began,
            COUNT(*) OVER (PARTITION BY alert_id) AS copies
        FROM {alerts}
        ORDER BY worst DESC, began DESC, alert_id, revision, receiver NULLS LAST, delivery
        LIMIT {MAX_ROWS}""",
        **scope,
    )
    threads = [_thread(list(rows)) for _, rows in groupby(worst_first, itemgetter("alert_id"))]
    return AlertLog(
        {row["kind"]: row["n"] for row in kinds},
        {row["delivery"]: row["n"] for row in deliveries},
        sorted(threads, key=lambda thread: thread.began),
    )


def read_storms(
    store: Store, scope: dict[str, Parameter], vms: Selection, incidents: list[Row]
) -> list[PastStorm]:
    # Each receiver's copy names only that receiver's VMs, and the silenced ones are in a copy of their own.
    # So a storm's VMs are those of the last copy of each sort, taken together.
    last_copies = store.query(
        f"""SELECT * FROM (
            SELECT alert_id, revision, zone, state, created_at, vm_count, instance_names,
                MIN(created_at) OVER (PARTITION BY alert_id) AS began
            FROM {_STORMS} WHERE NOT planned AND {_names_one_of(vms)}
            QUALIFY ROW_NUMBER() OVER (
                PARTITION BY alert_id, receiver, delivery = 'silenced' ORDER BY revision DESC, created_at
            ) = 1
        ) WHERE began >= @since AND began < @until ORDER BY began, alert_id, revision""",
        **scope,
    )
    by_name: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in incidents:
        by_name[row["zone"], row["instance_name"]].append(row)
    return [_storm(list(rows), by_name) for _, rows in groupby(last_copies, itemgetter("alert_id"))]


def _names_one_of(vms: Selection) -> str:
    """A condition on a row of `alerts`: that its alert names one of `vms`. A watchdog's concerns every VM."""
    if vms == ALL_VMS:
        return "TRUE"
    return f"""(kind = 'watchdog' OR alert_id IN (
        SELECT alert_id FROM {{alerts}}, UNNEST(project_ids) AS project, UNNEST(instance_names) AS vm
        WHERE CONCAT(project, '/', vm) IN (
            SELECT CONCAT(project_id, '/', instance_name) FROM {EVERY_EVENT} WHERE {vms.as_sql()[0]}
        )
    ))"""


def _thread(rows: list[Row]) -> AlertThread:
    messages: dict[tuple[int, str], list[Row]] = defaultdict(list)
    for row in rows:
        messages[row["revision"], row["text"]].append(row)
    first = rows[0]
    severity = ("info", "warning", "critical")[first["worst"]]
    return AlertThread(
        first["began"], severity, list(messages.values()), complete=len(rows) == first["copies"]
    )


def _storm(copies: list[Row], incidents: dict[tuple[str, str], list[Row]]) -> PastStorm:
    """A message may be much later than the failures, as after a backlog, so the incidents give the times."""
    last = copies[-1]
    names: Counter[str] = Counter()  # two projects may have a VM of one name
    states = {}
    for copy in copies:
        names |= Counter(copy["instance_names"] or ())
        states.update(dict.fromkeys(copy["instance_names"] or (), copy["state"]))
    members = []
    for name, count in names.items():
        earlier = [
            row for row in incidents.get((last["zone"], name), ()) if row["started_at"] <= last["created_at"]
        ]
        members += earlier[-count:]
    resolved = all(state == "resolved" for state in (last["state"], *states.values()))
    start = min([last["began"], *(row["started_at"] for row in members)])
    ends = [row["ended_at"] for row in members if resolved and row["ended_at"]]
    vms = max(names.total(), *(copy["vm_count"] for copy in copies))
    return PastStorm(last["zone"], Span(start, max(ends, default=last["created_at"])), vms, resolved)
