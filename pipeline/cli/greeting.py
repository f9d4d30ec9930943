"""What `watch` prints once it is reading. On its first start, that is also what it has found."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pipeline import steps
from pipeline.core.config.schema import Config
from pipeline.core.model.fleet import Fleet
from pipeline.core.model.kinds import HOST_KINDS
from pipeline.core.rules.groups import group_id
from pipeline.core.text import first_few, plural
from pipeline.core.times import format_time
from pipeline.embedded.watch.loop import Watch
from pipeline.report.terminal import remark
from pipeline.sources.feed import Feed
from pipeline.sources.fleet.reloading import ReloadingInventory


@dataclass
class Greeting:
    watch: Watch
    feed: Feed
    fleet: Fleet
    config: Config
    out: Path
    first_start: bool
    _greeted: bool = False

    def after_round(self) -> None:
        if not self._greeted and self.watch.progress.has_reached_a_source:
            self._greeted = True
            where = "" if self.config.receivers else " With no receivers, alerts are only printed here."
            remark(f"Watching {first_few(self.feed.sources)}.{where} Ctrl-C ends it.")
        if self._greeted and self.first_start and self.watch.has_read_all:
            self.say_what_was_found()

    def say_what_was_found(self) -> None:
        progress, metrics = self.watch.progress, self.watch.metrics
        if not (self.first_start and progress.has_reached_a_source):
            return
        self.first_start = False
        remark(self._fleet_line())
        if self.feed.is_archive:
            counts = Counter({kind: metrics.events_seen[kind] for kind in HOST_KINDS})
            seen = ", ".join(f"{kind.label} ({count:,})" for kind, count in counts.most_common() if count)
            unread = (
                f", but {first_few(sorted(progress.errors))} could not be read" if progress.errors else ""
            )
            days = self.config.timing.late_limit.days
            remark(f"In the past {days} days: {seen or 'no host event'}{unread}.")
        remark(f"Down now: {plural(metrics.vms_down, 'VM')} that the log shows.")
        if windows := metrics.next_windows():
            opens = format_time(min(windows.values()), self.config.zone)
            remark(f"The next maintenance window opens at {opens}.")
        else:
            remark("No maintenance notice was found.")
        remark(f"For more: hostwatch status --from {self.out}")

    def _fleet_line(self) -> str:
        if isinstance(self.fleet, ReloadingInventory):
            vms = [each.vm for each in self.fleet.current.instances]
        else:
            vms = [each.vm for listing in self.fleet.listings() for each in listing.vms]
        policies = ((vm, steps.policy_of(vm, self.fleet, self.config.rules)) for vm in vms)
        groups = {
            group_id(vm, policy): policy.group.name for vm, policy in policies if policy and policy.group
        }
        names = f" ({first_few(sorted(groups.values()), 5)})" if groups else ""
        unlisted = first_few(sorted(self.fleet.unreadable()))
        return f"Found {plural(len(vms), 'VM')} and {plural(len(groups), 'group')}{names}." + (
            f" The VMs of {unlisted} could not be listed." if unlisted else ""
        )
