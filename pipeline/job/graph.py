"""The whole job. Dataflow finds a step's state by its label, so renaming one can break an update."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import apache_beam as beam

from pipeline import steps
from pipeline.core.alerts.groups import GroupAlerts
from pipeline.core.alerts.health import GroupHealth
from pipeline.core.alerts.machines import ZoneAlerts
from pipeline.core.config.schema import Rules
from pipeline.core.deliver.follow_ups import FollowUps, NewReport
from pipeline.core.deliver.outbox import BackupOutbox, Outbox
from pipeline.core.model.fleet import Fleet
from pipeline.core.model.messages import Delivery
from pipeline.core.track.sink_heartbeats import SinkCoverage
from pipeline.core.track.tracker import Tracker
from pipeline.job.batches import DEAD, MAIN, only
from pipeline.job.clock import JobClock
from pipeline.job.per_process import PerProcess
from pipeline.job.stateful import Stateful
from pipeline.job.transforms import HEARTBEATS, AddPolicy, ListFleet, MakeRows, ParseEntries, RouteAlerts
from pipeline.job.zone_windows import CountPerZone
from pipeline.notify.sender import Sends
from pipeline.notify.wording.provider import with_reports
from pipeline.sources.config import SettingsWatcher


@dataclass(frozen=True)
class Job:
    source: beam.PTransform  # gives each entry as bytes
    sinks: dict[str, beam.PTransform]  # by label; each takes batches of rows, by table
    rules: Rules
    fleet: PerProcess[Fleet]
    settings: PerProcess[SettingsWatcher]
    sender: PerProcess[Sends]
    clock: JobClock
    success: Delivery = Delivery.SENT  # how a message that the sender took is recorded


def build(pipeline: beam.Pipeline, job: Job) -> None:
    rules, clock = job.rules, job.clock
    tracker = Stateful(Tracker(rules), clock, partial(_ask_fleet, job.fleet, rules))
    routes = partial(_ask_settings, job.settings)
    send = partial(_ask_sender, job.sender)
    outbox = Stateful(Outbox(rules.timing, job.success), clock, send, punctual=True)
    backups = Stateful(BackupOutbox(rules.timing, job.success), clock, send, punctual=True)

    entries = pipeline | "Read entries" >> job.source
    parsed = entries | "Parse entries" >> _par_do(ParseEntries(clock), HEARTBEATS)
    logged = parsed[MAIN] | "Add policy" >> _par_do(AddPolicy(job.fleet, rules))
    listed = parsed[HEARTBEATS] | "List notices" >> _par_do(ListFleet(job.fleet, rules))
    covered = {"parsed": parsed[HEARTBEATS]} | "Find coverage" >> Stateful(SinkCoverage(), clock)
    tracked = {"logged": logged[MAIN], "listed": listed[MAIN]} | "Track VMs" >> tracker
    windows = tracked[MAIN] | "Count per zone" >> CountPerZone(rules.timing)
    groups = Stateful(GroupAlerts(rules), clock, partial(_ask_either, job.settings, job.fleet, rules))
    grouped = {"tracked": tracked[MAIN], "listed": listed[MAIN]} | "Watch groups" >> groups
    watched = {"tracked": tracked[MAIN], "grouped": grouped[MAIN]} | "Watch zones" >> Stateful(
        ZoneAlerts(rules), clock, routes
    )
    # Each step's alerts are routed in its own stage. An alert holds every fact about each of its VMs, so a
    # very large storm would pass Dataflow's limit on an element that leaves a stage. Its messages do not.
    routed = watched[MAIN] | "Route alerts" >> _par_do(RouteAlerts(job.settings))
    group_routed = grouped[MAIN] | "Route group alerts" >> _par_do(RouteAlerts(job.settings))
    health = grouped[MAIN] | "Keep group health" >> beam.FlatMap(only, GroupHealth)
    messages = (group_routed[MAIN], routed[MAIN]) | "Gather alerts" >> beam.Flatten()
    follow_ups = Stateful(FollowUps(with_reports), clock)
    followed = {"routed": messages, "parsed": parsed[MAIN]} | "Follow up" >> follow_ups
    delivered = {"routed": followed[MAIN]} | "Deliver messages" >> outbox
    backed_up = {"delivered": delivered[MAIN]} | "Deliver to backups" >> backups
    reports = followed[MAIN] | "Keep Google's reports" >> beam.FlatMap(only, NewReport)

    records = (
        *(tracked[MAIN], windows, delivered[MAIN], covered[MAIN], health, reports, backed_up[MAIN]),
        *(step[DEAD] for step in (parsed, logged, listed, tracked, grouped, watched)),
        *(step[DEAD] for step in (routed, group_routed, followed, delivered, backed_up, covered)),
    )
    tables = records | "Make rows" >> MakeRows(clock)
    for label, sink in job.sinks.items():
        _ = tables | label >> sink


def _par_do(step: beam.DoFn, *other_outputs: str) -> Any:
    """A ParDo with a main output and one for dead letters."""
    return beam.ParDo(step).with_outputs(DEAD, *other_outputs, main=MAIN)


def _ask_fleet(fleet: PerProcess[Fleet], rules: Rules, question: Any) -> Any:
    return steps.ask_fleet(fleet.get(), rules, question)


def _ask_settings(settings: PerProcess[SettingsWatcher], question: Any) -> Any:
    return steps.ask_settings(settings.get(), question)


def _ask_either(
    settings: PerProcess[SettingsWatcher], fleet: PerProcess[Fleet], rules: Rules, question: Any
) -> Any:
    return _ask_settings(settings, question) or _ask_fleet(fleet, rules, question)


def _ask_sender(sender: PerProcess[Sends], question: Any) -> Any:
    return sender.get().answer(question)
