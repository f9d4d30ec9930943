"""Which VMs a command is asked about, and the SQL that picks their rows."""

import re
from dataclasses import dataclass, field, replace

from pipeline.core.model.kinds import Kind
from pipeline.core.text import one_line
from pipeline.report.coverage import Span
from pipeline.report.store.base import VM_PATH, Parameter, Store, all_of, sql_list
from pipeline.tables.views import current, upgraded

_BY_THE_USER = sql_list(kind for kind in Kind if kind.user_methods or kind in (Kind.START_FAILED, Kind.SEEN))
# `gpus` is set in every row whose VM was looked up and given its group. Other rows know at most a MIG.
_GROUP_KNOWN = "gpus IS NOT NULL"
EVERY_EVENT = upgraded("events")
EVENTS_IN_PERIOD = current("events", "event_time BETWEEN @since AND @until")


@dataclass(frozen=True)
class Selection:
    """Every part that is given must match. Names may hold * and ?, and letter case is ignored."""

    vm: str | None = None  # a name, or a numeric id
    group: str | None = None
    mig: str | None = None
    zone: str | None = None
    project: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    host: str | None = None  # a physical host's whole id, or its last part

    def __str__(self) -> str:
        parts = {
            "VM": self.vm,
            "group": self.group,
            "MIG": self.mig,
            "zone": self.zone,
            "project": self.project,
            "host": self.host,
        }
        named = [f"{what} {name}" for what, name in parts.items() if name]
        named += [f"label {key}={value}" for key, value in self.labels.items()]
        return one_line(", ".join(named)) or "All VMs"

    def as_sql(self) -> tuple[str, dict[str, Parameter]]:
        """A condition on an upgraded row of `events` or `incidents`, and the values that it binds."""
        parameters: dict[str, Parameter] = {}

        def like(column: str, pattern: str) -> str:
            name = f"pattern{len(parameters)}"
            parameters[name] = _regex(pattern)
            return f"REGEXP_CONTAINS({column}, @{name})"

        conditions = []
        if self.vm and self.vm.isdigit():
            conditions.append(_or_by_name(like("instance_id", self.vm), unknown="instance_id IS NULL"))
        elif self.vm:
            conditions.append(like("instance_name", self.vm))
        if self.zone:
            conditions.append(like("zone", self.zone))
        if self.project:
            conditions.append(like("project_id", self.project))
        if self.host:
            whole, ending = (
                like("physical_host", self.host),
                like("physical_host", f"*/{self.host.lstrip('/')}"),
            )
            conditions.append(f"({whole} OR {ending})")
        if self.group:
            in_group = like("group_name", self.group)
            conditions.append(_or_by_name(in_group, unknown=f"(group_name IS NULL OR NOT {_GROUP_KNOWN})"))
        settings = [like("mig", self.mig)] if self.mig else []
        for key, value in self.labels.items():
            label = f"{like('label.key', key)} AND {like('label.value', value)}"
            settings.append(f"EXISTS (SELECT 1 FROM UNNEST(labels) AS label WHERE {label})")
        if settings:
            conditions.append(_or_by_name(all_of(settings), unknown="NOT policy_known"))
        return all_of(conditions), parameters


ALL_VMS = Selection()


def projects_with_events(store: Store, selection: Selection, *, simulated: bool) -> list[str]:
    matches, parameters = selection.as_sql()
    rows = store.query(
        f"SELECT DISTINCT project_id FROM {EVERY_EVENT} WHERE simulated = @simulated AND {matches}",
        simulated=simulated,
        **parameters,
    )
    return sorted(row["project_id"] for row in rows)


def projects_asked_about(selection: Selection, with_events: list[str], read: list[str]) -> list[str]:
    """The projects that must have been read for an answer about `selection` to be whole."""
    if selection.project:
        known = {*with_events, *read}
        matching = sorted(each for each in known if re.match(_regex(selection.project), each))
        return matching or [selection.project]
    if with_events and (selection.vm or selection.group or selection.mig):
        return with_events
    return sorted({*with_events, *read})


def count_unknown_policy(store: Store, selection: Selection, period: Span, *, simulated: bool) -> int:
    """Google's events that `selection` leaves out only because their VM's group and labels are not known."""
    if not (selection.group or selection.mig or selection.labels):
        return 0
    matches, parameters = selection.as_sql()
    # The VM, zone and project are bound first, so their parameters have the same names in both conditions.
    in_place, _ = replace(selection, group=None, mig=None, labels={}).as_sql()
    known = _GROUP_KNOWN if selection.group else "policy_known"
    [row] = store.query(
        f"""SELECT COUNT(*) AS n FROM {EVENTS_IN_PERIOD}
        WHERE kind NOT IN {_BY_THE_USER} AND simulated = @simulated AND {in_place}
        AND {VM_PATH} NOT IN (SELECT {VM_PATH} FROM {{events}} WHERE {known})
        AND NOT COALESCE({matches}, FALSE)""",
        since=period.start,
        until=period.end,
        simulated=simulated,
        **parameters,
    )
    return int(row["n"])


def _regex(pattern: str) -> str:
    return "(?is)^" + re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".") + "$"


def _or_by_name(condition: str, unknown: str) -> str:
    """A row may lack what is asked for, as when its VM was deleted. Other rows of that VM then decide."""
    matching_vms = f"SELECT {VM_PATH} FROM {EVERY_EVENT} WHERE {condition}"
    return f"({condition} OR ({unknown} AND {VM_PATH} IN ({matching_vms})))"
