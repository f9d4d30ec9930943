"""The GPU time that each incident has cost, by the rule that `/metrics` uses."""

from datetime import datetime

from pipeline.core.model.events import Vm
from pipeline.core.model.incidents import UNKNOWN_ENDS
from pipeline.core.model.kinds import RETURNS
from pipeline.core.parse.methods import creates_vm
from pipeline.core.rules.gpu_downtime import GpuOutage, VmStart, is_removed_node, with_replacements
from pipeline.report.store.base import Row, Store, sql_list, vm_of

_STARTS = f"""
    SELECT DISTINCT project_id, zone, instance_name, event_time, method FROM {{events}}
    WHERE kind IN {sql_list(RETURNS)} AND event_time >= @since AND simulated = @simulated
"""


def add_gpu_seconds(store: Store, incidents: list[Row], until: datetime, *, simulated: bool) -> None:
    """Gives each row `gpu_seconds`, or None if that is not known. What is still down counts up to `until`."""
    outages = [
        GpuOutage(
            row["incident_id"],
            Vm(*vm_of(row)),
            row["gpus"],
            row["started_at"],
            row["ended_at"],
            is_removed_node(row["platform"], row["end_reason"]),
        )
        for row in incidents
        if row["gpus"] and row["end_reason"] not in UNKNOWN_ENDS
    ]
    since = min((each.started_at for each in outages if each.awaits_replacement), default=None)
    rows = store.query(_STARTS, since=since, simulated=simulated) if since else []
    starts = (VmStart(Vm(*vm_of(row)), row["event_time"], creates_vm(row["method"])) for row in rows)
    seconds = {
        each.incident_id: each.gpu_seconds(each.started_at, max(until, each.ended_at or until))
        for each in with_replacements(outages, starts)
    }
    for row in incidents:
        row["gpu_seconds"] = 0 if row["gpus"] == 0 else seconds.get(row["incident_id"])
