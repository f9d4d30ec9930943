"""What each event, and silence, does to an incident. `_TRANSITIONS` is the table to read first."""

from collections.abc import Callable
from datetime import datetime, timedelta
from enum import Enum, StrEnum, auto
from typing import Any

from msgspec.structs import replace

from pipeline.core.config.schema import Rules
from pipeline.core.model.events import Event, Notice, Severity, Vm, worst
from pipeline.core.model.incidents import EndReason, Expects, Incident, LocalSsd, Status
from pipeline.core.model.kinds import FAILURES, RETURNS, Kind
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.record import Record, stable_id
from pipeline.core.model.status import GONE, RUNNING, VmStatus
from pipeline.core.parse.methods import creates_vm
from pipeline.core.track.prediction import predict

_SOON_AFTER = timedelta(hours=1)  # how long after its end an event is still taken to be about an incident
_LONGEST_GAP = timedelta(days=400)  # that `watch` may read in one go
_NO_REASON = "no reason was logged"
_SSD_BEST_FIRST = (None, LocalSsd.PROBABLY_KEPT, LocalSsd.AT_RISK, LocalSsd.LOST)


class Phase(StrEnum):
    OPEN = "open"
    SEEN_RUNNING = "seen_running"  # by a look-up, so an entry may still give the real end
    UNCONFIRMED = "unconfirmed"  # its group began a repair, and nothing more was logged
    REPAIRED_AGAIN = "repaired_again"  # the same, but the next start is the end of a later repair
    STOPPED = "stopped"
    GIVEN_UP = "given_up"  # there was no way to look, so an entry may still give the real end
    BACK = "back"
    SETTLED = "settled"  # nothing changes it any more


class Signal(Enum):
    """What an event says about an incident."""

    RETURN = auto()
    OTHER_VM = auto()  # another VM has the name now
    REPAIR = auto()
    STOP = auto()
    DELETE = auto()
    FAILED_START = auto()
    SSD_LOST = auto()
    HOST_REPORTED = auto()  # as faulty, which discards the VM's Local SSDs
    SEEN = auto()  # in a listing


class Check(Record, frozen=True):
    """A look at the VM before calling it overdue, or giving up on it."""

    at: datetime
    sighting: VmStatus | None  # None: there was no way to look


CheckAt = Callable[[datetime], Check | None]  # by the deadline or the time of giving up that prompted it


class IncidentState(Record, frozen=True):
    """An incident, with what must be remembered to read its further evidence."""

    incident: Incident
    last_failure: datetime
    deadline_without_recovery: datetime
    kept_if_back_before: datetime | None = None
    severity_by_rule: bool = False  # the config set its severity, so lost data does not raise it
    overdue_severity: Severity = Severity.CRITICAL
    repairs: int = 0
    last_repair: datetime | None = None
    phase: Phase = Phase.OPEN
    phase_until: datetime | None = None  # when it is settled; None while it is open
    seen_down: bool = False  # by a listing, since its last failure
    last_failed_start: datetime | None = None

    def revised(self, **changes: Any) -> "IncidentState":
        return replace(self, incident=replace(self.incident, **changes))


Transition = Callable[[IncidentState, Event, Rules], IncidentState]


def incident_id(failure: Event) -> str:
    return stable_id("incident", failure.id)


def same_vm(one: Vm, other: Vm) -> bool:
    return not (one.id and other.id) or one.id == other.id


def open_incident(failure: Event, notice: Notice | None, rules: Rules) -> IncidentState:
    prediction = predict(failure, notice, rules.timing)
    rule = rules.severity_rule(failure, prediction.severity, AlertKind.INCIDENT, prediction.planned)
    incident = Incident(
        id=incident_id(failure),
        vm=failure.vm,
        policy=failure.policy,
        cause=failure.kind,
        expects=prediction.expects,
        status=Status.DOWN,
        severity=rule.severity if rule else prediction.severity,
        started_at=failure.time,
        updated_at=failure.time,
        deadline=None if prediction.expects is Expects.MANUAL_START else prediction.deadline,
        local_ssd=prediction.local_ssd,
        ssd_recovery_until=prediction.recovery_until,
        mig=failure.mig,
        simulated=failure.simulated,
        planned=prediction.planned,
    )
    return IncidentState(
        incident,
        last_failure=failure.time,
        deadline_without_recovery=prediction.deadline_without_recovery,
        kept_if_back_before=prediction.kept_if_back_before,
        severity_by_rule=rule is not None,
        overdue_severity=rule.overdue if rule else Severity.CRITICAL,
    )


def after_event(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    """A failure of the VM itself changes nothing here: it opens an incident, or goes to `join`."""
    signal = _signal(state, event, rules)
    transition = _TRANSITIONS.get((state.phase, signal)) if signal else None
    return transition(state, event, rules) if transition else state


def after_silence(state: IncidentState, until: datetime, check_at: CheckAt, rules: Rules) -> IncidentState:
    while state.phase is Phase.OPEN and (turn := next_turn(state.incident, rules)) <= until:
        if state.incident.status is Status.DOWN and state.incident.deadline:
            state = _miss_deadline(state, turn, check_at(state.incident.deadline), rules)
        else:
            state = _give_up(state, turn, check_at(turn), rules)
    return state


def next_turn(incident: Incident, rules: Rules) -> datetime:
    """When silence alone next changes an open incident."""
    timing = rules.timing
    if incident.status is Status.DOWN and incident.deadline:
        return incident.deadline + timing.overdue_after
    usual = (incident.deadline or incident.started_at) + max(timing.give_up_after, timing.overdue_after)
    return max(usual, incident.watched_until or usual)


def join(state: IncidentState, failure: Event, notice: Notice | None, rules: Rules) -> IncidentState:
    """The VM fails again before it was seen back. The worse verdict and the later deadline hold."""
    first = state.incident
    if failure.kind is Kind.UNDER_REPAIR:
        return state  # the earlier failure explains it
    added = open_incident(replace(failure, policy=failure.policy or first.policy), notice, rules)
    second = added.incident

    expects = first.expects
    if not first.repaired_at and (not first.policy or second.expects is Expects.MANUAL_START):
        expects = second.expects
    deadline = _later(first.deadline, second.deadline) if expects is not Expects.MANUAL_START else None
    local_ssd = max(first.local_ssd, second.local_ssd, key=_SSD_BEST_FIRST.index)
    if local_ssd and first.repaired_at:
        local_ssd = LocalSsd.LOST
    kept_before = state.kept_if_back_before, added.kept_if_back_before
    joined = replace(
        state,
        last_failure=failure.time,
        seen_down=False,
        deadline_without_recovery=max(state.deadline_without_recovery, added.deadline_without_recovery),
        kept_if_back_before=min(filter(None, kept_before)) if all(kept_before) else None,
        overdue_severity=worst(state.overdue_severity, added.overdue_severity),
    )
    return joined.revised(
        cause=second.cause if first.cause is Kind.UNDER_REPAIR else first.cause,
        policy=first.policy or second.policy,
        mig=first.mig or second.mig,
        expects=expects,
        status=first.status if deadline == first.deadline else Status.DOWN,
        severity=worst(first.severity, second.severity),
        deadline=deadline,
        local_ssd=local_ssd,
        ssd_recovery_until=_later(first.ssd_recovery_until, second.ssd_recovery_until),
        planned=first.planned and second.planned,
    )


def _signal(state: IncidentState, event: Event, rules: Rules) -> Signal | None:
    incident, kind = state.incident, event.kind
    itself = same_vm(incident.vm, event.vm)
    # A group's repair may keep the id or change it. Outside a group, another id is another VM.
    itself_or_recreated = itself or bool(incident.mig or incident.repaired_at)
    if kind in FAILURES:
        return None if itself else Signal.OTHER_VM
    if kind in RETURNS:
        return Signal.RETURN if itself_or_recreated else Signal.OTHER_VM
    if kind is Kind.START_FAILED:
        return Signal.FAILED_START if itself_or_recreated else None
    if kind is Kind.MIG_REPAIR:
        return Signal.REPAIR
    if kind is Kind.SEEN:
        return Signal.SEEN
    if kind is Kind.DELETED and _is_part_of_repair(state, event, rules):
        return None
    return _OTHER_SIGNALS.get(kind) if itself or incident.repaired_at else None


def _is_part_of_repair(state: IncidentState, deletion: Event, rules: Rules) -> bool:
    """To recreate a VM, its group first deletes it."""
    began = state.last_repair
    return bool(began and deletion.time <= began + rules.timing.restart and not deletion.by_run_limit)


def _recover(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    if _is_recreation(state, event):
        return _recovered(_without_ssd(state), EndReason.RECREATED, event.time)
    reason = EndReason.RESTARTED if event.kind is Kind.AUTOMATIC_RESTART else EndReason.STARTED
    return _recovered(state, reason, event.time)


def _replace_vm(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    return _closed(_without_ssd(state), EndReason.REPLACED, event.time)


def _begin_repair(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    state, incident = _note_repair(state, event, rules), state.incident
    # Another try is worth waiting for, unless the group is in a loop or a person has been called.
    in_vain = state.repairs >= rules.repair_loop.repairs or incident.status is Status.OVERDUE
    if incident.repaired_at and in_vain:
        return state
    return state.revised(
        expects=Expects.MIG_REPAIR,
        repaired_at=incident.repaired_at or event.time,
        mig=incident.mig or event.mig,
        status=Status.DOWN,
        deadline=max(state.deadline_without_recovery, event.time + rules.timing.restart),
    )


def _note_repair(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    return replace(_without_ssd(state), repairs=state.repairs + 1, last_repair=event.time)


def _repair_again(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    if event.time > (state.incident.ended_at or event.time) + _SOON_AFTER:
        return _settle(state, event, rules)
    return _in_phase(_note_repair(state, event, rules), Phase.REPAIRED_AGAIN, event.time + _SOON_AFTER)


def _stop(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    # A run limit can stop a VM with Local SSDs only by discarding them.
    state = _without_ssd(state).revised(by_run_limit=True) if event.by_run_limit else state
    closed = _closed(state.revised(was_stopped=True), EndReason.STOPPED, event.time)
    return _in_phase(closed, Phase.STOPPED, event.time + rules.timing.late_limit)


def _if_soon(transition: Transition) -> Transition:
    """Long after a stop, only a failed start is still about the incident."""

    def timed(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
        soon = event.time <= (state.incident.ended_at or event.time) + _SOON_AFTER
        return (transition if soon else _settle)(state, event, rules)

    return timed


def _fail_to_start_again(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    """The stop was meant to mend it, and has left it off."""
    reopened = _reopen(state, event, rules).revised(watched_until=event.time + rules.timing.give_up_after)
    if state.incident.expects is Expects.MIG_REPAIR:
        return reopened
    return reopened.revised(
        status=Status.DOWN,
        expects=Expects.MANUAL_START,
        deadline=None,
        was_overdue=state.incident.was_overdue,
    )


def _start_again(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    """Stopping and starting is what the alert advises, so its last word must not be "still off"."""
    state = _without_ssd(state) if _is_recreation(state, event) else state
    return _settle(state.revised(started_again_at=event.time), event, rules)


def _delete(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    return _closed(
        _without_ssd(state).revised(by_run_limit=event.by_run_limit), EndReason.DELETED, event.time
    )


def _note_failed_start(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    return replace(state, last_failed_start=event.time).revised(start_error=event.detail or _NO_REASON)


def _reopen(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    """The repair that we took to have worked has not."""
    reopened = _in_phase(_note_failed_start(state, event, rules), Phase.OPEN, None)
    return _overdue(reopened.revised(end_reason=None, ended_at=None), seen_as=None)


def _end_recovery(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    """Google has given up on the Local SSDs, so the restart need wait no longer."""
    state, incident = _lose_ssd(state, event, rules), state.incident
    if incident.status is not Status.DOWN or not incident.deadline:
        return state
    restarted_by = max(state.deadline_without_recovery, event.time + rules.timing.restart)
    return state.revised(deadline=min(incident.deadline, restarted_by))


def _lose_ssd(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    """The entry itself shows that the VM has Local SSDs, even if its policy is not known."""
    policy = state.incident.policy
    return state if policy and policy.scratch_ssd else _without_ssd(state.revised(local_ssd=LocalSsd.LOST))


def _discard_ssd(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    return _without_ssd(state)


def _lose_ssd_if_recreated(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    return _without_ssd(state) if _is_recreation(state, event) else state


def _see(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    incident, seen = state.incident, event.seen
    if not seen or (seen.status == RUNNING and not _shows_a_return(state, seen, event.time)):
        return state
    if ended := _ended_by_look(state, seen, event.time, event.time, rules):
        return ended
    # A MIG's VM is gone for a while during each repair.
    last_try = _later(state.last_repair, state.last_failed_start)
    trying = last_try and event.time - last_try < _SOON_AFTER
    if seen.status == GONE and seen.retired and incident.status is Status.OVERDUE and not trying:
        return _delete(state, event, rules)
    state = replace(state, seen_down=True)
    return state.revised(seen_as=seen.status) if incident.status is Status.OVERDUE else state


def _shows_a_return(state: IncidentState, running: VmStatus, at: datetime) -> bool:
    """Compute may go on showing a VM as running for a while after it has failed."""
    started = running.last_started and running.last_started > state.last_failure
    another = not same_vm(state.incident.vm, replace(state.incident.vm, id=running.id))
    return bool(started or another or state.seen_down or at >= state.deadline_without_recovery)


def _note_host(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    return _with_host(state, event.seen) if event.seen and event.seen.status == RUNNING else state


def _with_host(state: IncidentState, running: VmStatus) -> IncidentState:
    incident = state.incident
    if not (running.host and incident.failed_host) or incident.same_host is not None:
        return state
    return state.revised(same_host=running.host == incident.failed_host)


def _settle(state: IncidentState, event: Event, rules: Rules) -> IncidentState:
    return _in_phase(state, Phase.SETTLED, event.time)


_OTHER_SIGNALS = {
    Kind.STOPPED: Signal.STOP,
    Kind.DELETED: Signal.DELETE,
    Kind.SSD_RECOVERY_FAILED: Signal.SSD_LOST,
    Kind.HOST_REPORTED: Signal.HOST_REPORTED,
}

# A pair that is not listed changes nothing.
_TRANSITIONS: dict[tuple[Phase, Signal], Transition] = {
    (Phase.OPEN, Signal.RETURN): _recover,
    (Phase.OPEN, Signal.OTHER_VM): _replace_vm,
    (Phase.OPEN, Signal.REPAIR): _begin_repair,
    (Phase.OPEN, Signal.STOP): _stop,
    (Phase.OPEN, Signal.DELETE): _delete,
    (Phase.OPEN, Signal.FAILED_START): _note_failed_start,
    (Phase.OPEN, Signal.SSD_LOST): _end_recovery,
    (Phase.OPEN, Signal.HOST_REPORTED): _discard_ssd,
    (Phase.OPEN, Signal.SEEN): _see,
    #
    (Phase.SEEN_RUNNING, Signal.RETURN): _recover,
    (Phase.SEEN_RUNNING, Signal.REPAIR): _note_repair,
    (Phase.SEEN_RUNNING, Signal.STOP): _settle,
    (Phase.SEEN_RUNNING, Signal.DELETE): _settle,
    (Phase.SEEN_RUNNING, Signal.SSD_LOST): _lose_ssd,
    #
    (Phase.UNCONFIRMED, Signal.RETURN): _recover,
    (Phase.UNCONFIRMED, Signal.REPAIR): _repair_again,
    (Phase.UNCONFIRMED, Signal.STOP): _settle,
    (Phase.UNCONFIRMED, Signal.DELETE): _settle,
    (Phase.UNCONFIRMED, Signal.FAILED_START): _reopen,
    #
    (Phase.REPAIRED_AGAIN, Signal.RETURN): _settle,
    (Phase.REPAIRED_AGAIN, Signal.REPAIR): _note_repair,
    (Phase.REPAIRED_AGAIN, Signal.STOP): _settle,
    (Phase.REPAIRED_AGAIN, Signal.DELETE): _settle,
    (Phase.REPAIRED_AGAIN, Signal.FAILED_START): _reopen,
    #
    (Phase.STOPPED, Signal.RETURN): _if_soon(_start_again),
    (Phase.STOPPED, Signal.REPAIR): _if_soon(_note_repair),
    (Phase.STOPPED, Signal.DELETE): _if_soon(_delete),
    (Phase.STOPPED, Signal.FAILED_START): _fail_to_start_again,
    (Phase.STOPPED, Signal.SSD_LOST): _if_soon(_lose_ssd),
    #
    (Phase.GIVEN_UP, Signal.RETURN): _recover,
    (Phase.GIVEN_UP, Signal.STOP): _settle,
    (Phase.GIVEN_UP, Signal.DELETE): _settle,
    #
    (Phase.BACK, Signal.RETURN): _lose_ssd_if_recreated,
    (Phase.BACK, Signal.REPAIR): _note_repair,
    (Phase.BACK, Signal.STOP): _settle,
    (Phase.BACK, Signal.DELETE): _settle,
    (Phase.BACK, Signal.SSD_LOST): _lose_ssd,
    (Phase.BACK, Signal.SEEN): _note_host,
}


def _miss_deadline(state: IncidentState, at: datetime, check: Check | None, rules: Rules) -> IncidentState:
    if not (check and (seen := check.sighting)):
        if state.incident.expects is Expects.MIG_REPAIR and _probably_repaired(state, rules):
            closed = _closed(state, EndReason.UNCONFIRMED, at)
            return _in_phase(closed, Phase.UNCONFIRMED, at + rules.timing.late_limit)
        return _overdue(state, seen_as=None)
    return _ended_by_look(state, seen, check.at, at, rules) or _overdue(
        _if_recreated(state, seen), seen.status
    )


def _give_up(state: IncidentState, at: datetime, check: Check | None, rules: Rules) -> IncidentState:
    """Only if there is no way to look. A VM that is seen down, or cannot be read just now, stays open."""
    if not (check and (seen := check.sighting)):
        closed = _closed(state, EndReason.NO_RECOVERY_SEEN, at)
        return _in_phase(closed, Phase.GIVEN_UP, at + _LONGEST_GAP)
    if seen.status == GONE:
        return _closed(_without_ssd(state), EndReason.DELETED, at)
    again = max(check.at, at) + max(rules.timing.give_up_after, _SOON_AFTER)
    return _ended_by_look(state, seen, check.at, at, rules) or state.revised(watched_until=again)


def _ended_by_look(
    state: IncidentState, seen: VmStatus, looked_at: datetime, at: datetime, rules: Rules
) -> IncidentState | None:
    incident = state.incident
    itself = same_vm(incident.vm, replace(incident.vm, id=seen.id))
    if incident.expects is not Expects.MIG_REPAIR and (seen.status == GONE or not itself):
        return _closed(_without_ssd(state), EndReason.DELETED if itself else EndReason.REPLACED, at)
    if seen.status != RUNNING:
        return None
    state = _with_host(_if_recreated(state, seen), seen)
    if seen.last_started and state.last_failure < seen.last_started <= looked_at:
        state = _recovered(state, EndReason.SEEN_RUNNING, seen.last_started)
    else:
        state = state.revised(status=Status.RECOVERED, end_reason=EndReason.SEEN_RUNNING, ended_at=looked_at)
    return _in_phase(state, Phase.SEEN_RUNNING, looked_at + rules.timing.overdue_after)


def _if_recreated(state: IncidentState, seen: VmStatus) -> IncidentState:
    itself = same_vm(state.incident.vm, replace(state.incident.vm, id=seen.id))
    return state if itself and seen.status != GONE else _without_ssd(state)


def _probably_repaired(state: IncidentState, rules: Rules) -> bool:
    """A repair logs its start but not always its end, so silence after one is no sign of trouble."""
    began = state.last_repair and state.last_repair >= state.last_failure
    return bool(began and not state.incident.start_error and state.repairs < rules.repair_loop.repairs)


def _overdue(state: IncidentState, seen_as: str | None) -> IncidentState:
    severity = worst(state.incident.severity, state.overdue_severity)
    return state.revised(status=Status.OVERDUE, was_overdue=True, severity=severity, seen_as=seen_as)


def _recovered(state: IncidentState, reason: EndReason, at: datetime) -> IncidentState:
    incident = state.incident
    # Only Google's own restart recovers disks. A look-up cannot tell it from a repair, which keeps the id.
    by_google = reason is EndReason.RESTARTED or (reason is EndReason.SEEN_RUNNING and not incident.mig)
    if incident.local_ssd is LocalSsd.AT_RISK:
        if incident.ssd_recovery_until and at >= incident.ssd_recovery_until:
            state = _without_ssd(state)
        elif by_google and state.kept_if_back_before and at < state.kept_if_back_before:
            state = state.revised(local_ssd=LocalSsd.PROBABLY_KEPT)
    downtime = (at - incident.started_at).total_seconds()
    state = state.revised(status=Status.RECOVERED, end_reason=reason, ended_at=at, downtime_seconds=downtime)
    return _in_phase(state, Phase.BACK, at + _SOON_AFTER)


def _closed(state: IncidentState, reason: EndReason, at: datetime) -> IncidentState:
    return _in_phase(state.revised(status=Status.CLOSED, end_reason=reason, ended_at=at), Phase.SETTLED, at)


def _in_phase(state: IncidentState, phase: Phase, until: datetime | None) -> IncidentState:
    return replace(state, phase=phase, phase_until=until)


def _without_ssd(state: IncidentState) -> IncidentState:
    if not state.incident.local_ssd:
        return state
    severity = state.incident.severity if state.severity_by_rule else Severity.CRITICAL
    return state.revised(local_ssd=LocalSsd.LOST, severity=severity)


def _is_recreation(state: IncidentState, start: Event) -> bool:
    return creates_vm(start.method) or not same_vm(state.incident.vm, start.vm)


def _later(one: datetime | None, other: datetime | None) -> datetime | None:
    return max(filter(None, (one, other)), default=None)
