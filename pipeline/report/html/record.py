"""The report's figures, for `--json`."""

from pipeline.report.html.figures import Figures
from pipeline.report.html.totals import IncidentTotals


def as_record(figures: Figures) -> dict[str, object]:
    period = figures.period
    return {
        "since": period.start if period else None,
        "until": period.end if period else None,
        "simulated": figures.simulated,
        "caveats": figures.doubts,
        "events": dict(sorted(figures.events.items())),
        **_totals(figures.total),
        "groups": [_name(each) | _totals(each) for each in figures.groups],
        "critical_groups": figures.critical_groups,
        "provider_events": [each.record for each in figures.reports],
    }


def _name(totals: IncidentTotals) -> dict[str, object]:
    """A VM that is in no group stands alone."""
    row = next((each for each in reversed(totals.incidents) if each["group_name"]), totals.incidents[-1])
    own = None if row["group_name"] else row["instance_name"]
    return {"project_id": row["project_id"], "group_name": row["group_name"], "instance_name": own}


def _totals(totals: IncidentTotals) -> dict[str, object]:
    return {
        "incidents": len(totals.incidents),
        "planned_incidents": len(totals.planned.incidents),
        "downtime_seconds": totals.downtime,
        "downtime_unknown": totals.unknown,
        "gpu_hours": round(totals.gpu_hours, 3),
        "planned_gpu_hours": round(totals.planned.gpu_hours, 3),
        "gpu_hours_unknown": totals.gpu_hours_unknown,
    }
