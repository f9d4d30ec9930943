"""Whether a member of a group can serve, apart from an open incident.

It cannot if it is under repair; or went off in the last 7 days and has not run since; or came back with blank
Local SSDs less than `rebuild` ago. What its manager retired on purpose is no member.

Entries, ended incidents and listings all revise one `MemberState`. The newest evidence wins, so the order in
which it arrives does not matter.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from pipeline.core.config.schema import Timing
from pipeline.core.model.alerts import Member, event_member, incident_member
from pipeline.core.model.events import Event, Severity
from pipeline.core.model.fleet import ListedVm
from pipeline.core.model.incidents import UNKNOWN_ENDS, EndReason, Incident, LocalSsd
from pipeline.core.model.kinds import FAILURES, RETURNS, Kind
from pipeline.core.model.policy import DEFAULT_REBUILD, Policy
from pipeline.core.model.record import Record
from pipeline.core.model.status import AT_REST, REPAIRING, RUNNING, VmStatus
from pipeline.core.rules.groups import STAYS_A_MEMBER, is_member
from pipeline.core.rules.local_ssd import holds_data
from pipeline.core.rules.platform import is_powered_down_when_idle

_BY_GOOGLE = (Kind.PREEMPTED, Kind.INTERRUPTED)
_WIPES_DISKS = (Kind.PREEMPTED, Kind.GUEST_TERMINATE)
_GOES_OFF = (*_BY_GOOGLE, Kind.GUEST_TERMINATE, Kind.STOPPED)
MEMBER_EVENTS = frozenset({*_GOES_OFF, *FAILURES, *RETURNS, Kind.START_FAILED, Kind.MIG_REPAIR, Kind.DELETED})

_STATUS_LAG = timedelta(minutes=2)  # a VM shows as running while it shuts down
_STILL_TRYING = timedelta(hours=1)  # how long a MIG may pause between two attempts to create a VM
_CRITICAL = (Severity.CRITICAL,)


class Absence(Record, frozen=True):
    member: Member  # why, and since when
    until: datetime  # unless newer evidence comes
    by_google: bool
    wiped: bool = False  # it will come back with blank Local SSDs
    probably_repaired: bool = False


class MemberState(Record, frozen=True):
    """Stored under the VM's path."""

    stored_as = "MemberState"

    at: datetime  # of the newest evidence
    absence: Absence | None = None
    gone: bool = False  # deleted or retired. Its absence is kept, since its MIG may be recreating it
    unsure_until: datetime | None = None  # it is not known to be running with its data

    @property
    def unavailable(self) -> Absence | None:
        return None if self.gone else self.absence

    @property
    def off(self) -> Absence | None:
        return None if self.absence and self.absence.member.rebuilding else self.absence


def after_event(state: MemberState | None, event: Event, timing: Timing) -> MemberState | None:
    kind, at, policy = event.kind, event.time, event.policy
    if kind in FAILURES:
        if not (policy and holds_data(policy)):
            return state
        # A backlog may hold its incident back. Only that can say what became of the data.
        until = at + policy.ssd_recovery + _rebuild(policy)
        return replace(state, unsure_until=until) if state else MemberState(at, unsure_until=until)
    if kind is Kind.AUTOMATIC_RESTART:
        return _running(state, at, state.unsure_until if state else None)
    if kind in RETURNS:
        return _running(state, at, at + _rebuild(policy) if policy and holds_data(policy) else None)
    if kind is Kind.DELETED or (kind is Kind.STOPPED and _is_retirement(event) and not (state and state.off)):
        return _gone(state, at)
    if kind in _GOES_OFF:
        wiped = kind in _WIPES_DISKS and bool(policy and holds_data(policy))
        member = event_member(event, Severity.CRITICAL)
        return _went_off(state, Absence(member, at + STAYS_A_MEMBER, kind in _BY_GOOGLE, wiped))
    # What is left is about a VM that is known to be off. A failed insert may be an autoscaler's, of a new VM.
    if not (state and (off := state.off)) or at < state.at:
        return state
    if kind is Kind.START_FAILED:
        if state.gone and not off.by_google:
            return state
        member = replace(off.member, cause=kind, detail=event.detail)
        return MemberState(
            at, replace(off, member=member, until=at + STAYS_A_MEMBER, probably_repaired=False)
        )
    if off.member.cause is Kind.START_FAILED:
        return state
    # A repair logs its start but not always its end.
    until = at + timing.restart + timing.overdue_after
    return replace(state, at=at, absence=replace(off, until=until, probably_repaired=True))


def after_incident(state: MemberState | None, incident: Incident) -> MemberState | None:
    """For an incident that has ended."""
    reason, at = incident.end_reason, incident.started_again_at or incident.ended_at
    if not at or reason is EndReason.MERGED:
        return state
    wiped = incident.may_have_lost_data
    member = replace(incident_member(incident, _CRITICAL), over=False)
    absence = Absence(replace(member, cause=Kind.STOPPED), at + STAYS_A_MEMBER, True, wiped)
    if reason is EndReason.STOPPED and not incident.started_again_at:
        return _went_off(state, absence, at)
    if state and state.off and state.at > at:
        # It has gone off again since. All that this can add is that it had not finished rebuilding.
        if wiped and state.off.member.at < at + _rebuild(incident.policy):
            return replace(state, absence=replace(state.off, wiped=True, by_google=True))
        return state
    if state and state.off and state.off.wiped:
        absence = replace(absence, wiped=True)  # it failed in the middle of an earlier rebuild
    if reason is EndReason.DELETED:
        return state if state and state.at > at else MemberState(at, absence, gone=True)
    unsure_until = at + _rebuild(incident.policy) if incident.local_ssd is LocalSsd.AT_RISK else None
    if reason in UNKNOWN_ENDS:
        unsure_until = at + STAYS_A_MEMBER
    back = _running(MemberState(at, replace(absence, member=member)), at, unsure_until)
    if not state:
        return back
    # A later failure does not make an earlier rebuild any shorter.
    rebuilds = (each for each in (back.absence, state.absence) if each and each.member.rebuilding)
    longest = max(rebuilds, key=lambda each: each.until, default=None)
    return MemberState(max(at, state.at), longest, state.gone and state.at > at, unsure_until)


def after_listing(
    state: MemberState | None, status: VmStatus | None, listed: ListedVm | None, at: datetime
) -> MemberState | None:
    """`status` is None if the VM is gone, and `listed` is given if it is not running."""
    off = state.off if state and not state.gone else None
    if status and status.status == RUNNING:
        started = status.last_started if state and status.last_started else None
        if state and started and state.at < started <= at:
            return _running(state, started) if state.off else state
        return _running(state, at) if state and off and at - state.at > _STATUS_LAG else state
    if (
        state
        and at - state.at < _STATUS_LAG
        and not (status and status.status == REPAIRING and at > state.at)
    ):
        return state
    if not (status and listed):
        trying = off and state and off.member.cause is Kind.START_FAILED and at - state.at < _STILL_TRYING
        return _gone(state, at) if state and state.unavailable and not trying else state
    if status.retired:
        return _gone(state, at) if off and not off.by_google else state
    repairing = status.status == REPAIRING
    if not (repairing or status.status in AT_REST):
        return state  # it is starting
    cause = Kind.UNDER_REPAIR if repairing else Kind.STOPPED
    if state and off:
        if not off.probably_repaired and repairing == (off.member.cause is Kind.UNDER_REPAIR):
            return state
        member = replace(off.member, cause=cause) if repairing or not off.probably_repaired else off.member
        return MemberState(at, Absence(member, at + STAYS_A_MEMBER, off.by_google or repairing, off.wiped))
    if not is_member(status, at):
        return state
    since, policy = at if repairing else status.off_since or at, listed.policy
    member = Member(listed.vm, policy, policy.mig.name if policy.mig else None, cause, since, _CRITICAL)
    return _went_off(state, Absence(member, since + STAYS_A_MEMBER, repairing), at)


def as_of(state: MemberState, now: datetime) -> MemberState:
    """Without what has run out."""
    if state.absence and state.absence.until <= now:
        state = replace(state, absence=None)
    return replace(state, unsure_until=None) if state.unsure_until and state.unsure_until <= now else state


def _went_off(state: MemberState | None, absence: Absence, at: datetime | None = None) -> MemberState:
    at = at or absence.member.at
    if not state:
        return MemberState(at, absence)
    off = None if state.gone else state.off
    if state.at > at and not off:
        # It has run since, or is gone. All that this can add is that its disks are blank.
        blank = absence.wiped and not (state.absence or state.gone)
        return _running(MemberState(at, absence), state.at, state.unsure_until) if blank else state
    if off:
        # A further stop of a VM that is off changes neither who took it down nor what became of its data.
        first = absence if absence.by_google > off.by_google or absence.member.incident else off
        absence = replace(first, wiped=off.wiped or absence.wiped, until=max(off.until, absence.until))
    elif state.absence and not state.gone:
        absence = replace(absence, by_google=absence.by_google or state.absence.by_google, wiped=True)
    return MemberState(max(at, state.at), absence)


def _running(state: MemberState | None, at: datetime, unsure_until: datetime | None = None) -> MemberState:
    if not state:
        return MemberState(at, unsure_until=unsure_until)
    if state.at > at:
        return state
    absence, off = state.absence, state.off
    if off:
        member, until = replace(off.member, rebuilding=True), at + _rebuild(off.member.policy)
        absence = Absence(member, until, off.by_google) if off.wiped else None
    return MemberState(at, absence, unsure_until=unsure_until)


def _gone(state: MemberState | None, at: datetime) -> MemberState:
    return state if state and state.at > at else MemberState(at, state.off if state else None, gone=True)


def _is_retirement(stop: Event) -> bool:
    """As far as the log can tell. A listing corrects it."""
    policy = stop.policy
    standby = policy and policy.mig and policy.mig.has_standby_pool
    return bool(standby or (policy and is_powered_down_when_idle(stop.vm, policy)))


def _rebuild(policy: Policy | None) -> timedelta:
    return timedelta(seconds=policy.group.rebuild_seconds) if policy and policy.group else DEFAULT_REBUILD
