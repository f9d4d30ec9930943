"""Which VMs and alerts a route, a silence or a rule is about."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache

from pipeline.core.config.receivers import Section
from pipeline.core.model.events import Severity, Vm
from pipeline.core.model.incidents import LocalSsd, Status
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.policy import Policy

Globs = str | tuple[str, ...]


class Match(Section, frozen=True):
    """Every key that is given must match. A list means any of its globs."""

    project: Globs | None = None
    zone: Globs | None = None
    name: Globs | None = None
    mig: Globs | None = None
    labels: dict[str, Globs] = {}  # noqa: RUF012 - msgspec copies an empty default
    kind: Globs | None = None  # of the alert, or of the event behind it
    severity: Globs | None = None
    group: Globs | None = None
    planned: bool | None = None  # announced maintenance: its notice, its reminders and its stops
    status: Globs | None = None  # of the VM's incident
    local_ssd: Globs | None = None

    def __post_init__(self) -> None:
        for key, globs, known in (
            ("kind", self.kind, [*AlertKind, *Kind]),
            ("severity", self.severity, [*Severity]),
            ("status", self.status, [*Status]),
            ("local_ssd", self.local_ssd, [*LocalSsd]),
        ):
            for glob in _each(globs or ()):
                if not _fits_any(glob, known):
                    raise ValueError(f"{key} {glob!r} is none of {', '.join(known)}")

    def kinds_only_among(self, *kinds: str) -> list[str]:
        """Those of its `kind` globs that can match nothing other than `kinds`."""
        others = [kind for kind in (*AlertKind, *Kind) if kind not in kinds]
        return [glob for glob in _each(self.kind or ()) if not _fits_any(glob, others)]

    def takes(
        self,
        vm: Vm,
        policy: Policy | None,
        mig: str | None,
        kinds: tuple[str, ...],
        severity: Severity,
        planned: bool = False,
    ) -> bool:
        return self.takes_alert(kinds, severity, planned) and self.takes_vm(vm, policy, mig)

    def takes_alert(self, kinds: tuple[str, ...], severity: Severity, planned: bool) -> bool:
        return (
            (self.kind is None or _fits_any(self.kind, kinds))
            and (self.severity is None or _fits(self.severity, severity))
            and (self.planned is None or self.planned == planned)
        )

    def takes_incident(self, status: str | None, local_ssd: str | None) -> bool:
        return (self.status is None or _fits(self.status, status)) and (
            self.local_ssd is None or _fits(self.local_ssd, local_ssd)
        )

    def takes_vm(self, vm: Vm, policy: Policy | None, mig: str | None) -> bool:
        """Like `takes`, but ignores the keys that describe an alert."""
        group = policy.group.name if policy and policy.group else None
        return self.takes_labelled(vm, policy.labels if policy else {}, group, mig)

    def takes_labelled(self, vm: Vm, labels: dict[str, str], group: str | None, mig: str | None) -> bool:
        for key, globs in self.labels.items():
            if not _fits(globs, labels.get(key) if key in labels else labels.get(key.lower())):
                return False
        return (
            (self.project is None or _fits(self.project, vm.project))
            and (self.zone is None or _fits(self.zone, vm.zone))
            and (self.name is None or _fits(self.name, vm.name))
            and (self.mig is None or _fits(self.mig, mig))
            and (self.group is None or _fits(self.group, group))
        )


def _each(globs: Globs) -> Iterable[str]:
    return (globs,) if isinstance(globs, str) else globs


def _fits_any(globs: Globs, values: Iterable[str]) -> bool:
    return any(_fits(globs, value) for value in values)


def _fits(globs: Globs, value: str | None) -> bool:
    return value is not None and _compiled(globs).match(value.lower()) is not None


@lru_cache(maxsize=4096)
def _compiled(globs: Globs) -> re.Pattern[str]:
    """An empty list fits nothing."""
    return re.compile("|".join(fnmatch.translate(glob.lower()) for glob in _each(globs)) or "(?!)")
