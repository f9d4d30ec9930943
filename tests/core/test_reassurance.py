"""Every comfort that an incident, a storm or a notice prints has its evidence.

The oracle here shares no code with the verdicts. It knows a VM only as the settings that were drawn for it,
and its history only as the log's own method names. `COMFORTS` has a line for each phrase in docs/alerts.md.
"""

import random
import re
from collections import Counter
from dataclasses import dataclass, replace

from pipeline.core.model.status import VmStatus
from tests.support.instances import instance, managed_group, vm_id
from tests.support.messages import words_before_commands
from tests.support.timeline import DAY, HOUR, at, failed_call, live, log, notice, replay, seconds

ERROR, STOP = "hostError", "terminateOnHostMaintenance"
RESTART, REPAIR, SSD_FAILED = "automaticRestart", "repair.recreateInstance", "localSsdRecoveryFailedError"
FAILURES, RETURNS = (ERROR, STOP), (RESTART, "start", "insert")
WIPES = (SSD_FAILED, REPAIR, "insert", "delete", "deferredStop")
SCRATCH = "scratch_ssd: [{labels: {disks: scratch}}]"

# Machine type: GiB of a disk, hours of recovery by default, and how maintenance treats it.
TYPES = {
    "n2-standard-4": (375, 1, "could migrate"),
    "z3-highmem-88": (3000, 6, "could migrate"),
    "z3-highmem-176": (18000, 6, "in place"),
    "h4d-highmem-192-lssd": (375, 1, "in place"),
    "c4-standard-288-lssd-metal": (375, 1, "elsewhere"),
    "a2-ultragpu-1g": (375, 1, "elsewhere"),
}


@dataclass(frozen=True)
class Drawn:
    name: str
    known: bool
    type: str
    ssds: int
    scratch: bool
    restart: str  # on, off or spot
    timeout_hours: int | None
    mig: str | None  # repairs, does-nothing, or unlisted: the VM names a group of which there is no record
    notice: str | None  # the type of one that stands throughout

    @property
    def recovery(self):
        return HOUR * (TYPES[self.type][1] if self.timeout_hours is None else self.timeout_hours)

    @property
    def has_data(self):
        return self.known and self.ssds and not self.scratch

    def resources(self):
        scheduling = {
            "automaticRestart": self.restart == "on",
            "provisioningModel": "SPOT" if self.restart == "spot" else "STANDARD",
            "onHostMaintenance": "TERMINATE",
            "localSsdRecoveryTimeout": None
            if self.timeout_hours is None
            else {"seconds": str(self.recovery)},
        }
        disks = [{"type": "SCRATCH", "diskSizeGb": str(TYPES[self.type][0])}] * self.ssds
        labels = {"disks": "scratch" if self.scratch else "precious"}
        fields = {"scheduling": scheduling, "disks": disks, "labels": labels, "group": self.mig}
        return [instance(self.name, machine_type=self.type, **fields)] if self.known else []


GROUPS = [managed_group("repairs"), managed_group("does-nothing", repairs=False)]


@dataclass(frozen=True)
class Known:
    """What could be known of one incident when a message was written."""

    vm: Drawn
    log: list  # of (time, method), from the incident's first failure
    seen_running_since: float | None = None  # by a look-up

    def times(self, *methods):
        return [time for time, method in self.log if method in methods]

    def since_last_failure(self, *methods):
        return [time for time in self.times(*methods) if time > self.times(*FAILURES)[-1]]


def google_tries_to_recover(known, failure):
    drawn = known.vm
    possible = drawn.known and drawn.ssds and drawn.restart == "on" and drawn.recovery > 0
    return possible and (failure == ERROR or TYPES[drawn.type][2] == "in place")


def surely_lost(known):
    drawn, failures = known.vm, {method for _, method in known.log if method in FAILURES}
    if drawn.known and drawn.scratch:
        return False
    if known.times(SSD_FAILED):
        return True
    if not drawn.has_data:
        return False
    if (
        drawn.restart != "on"
        or known.times(*WIPES)
        or (STOP in failures and TYPES[drawn.type][2] == "could migrate")
    ):
        return True
    if failures == {STOP} and TYPES[drawn.type][2] == "elsewhere":
        return False
    back = known.since_last_failure(*RETURNS) if not known.times("stop") else []
    return drawn.recovery == 0 or bool(back and back[0] - known.times(*FAILURES)[-1] >= drawn.recovery)


def may_be_saved(known):
    return google_tries_to_recover(known, ERROR) and not surely_lost(known)


def kept(known):
    drawn, failures = known.vm, {method for _, method in known.log if method in FAILURES}
    if surely_lost(known) or not all(google_tries_to_recover(known, each) for each in failures):
        return False
    if STOP in failures and (drawn.mig or drawn.notice == "UNSCHEDULED"):
        return False
    restarts = known.since_last_failure(RESTART)
    if known.seen_running_since and not drawn.mig:
        restarts.append(known.seen_running_since)
    return drawn.has_data and any(time - known.log[0][0] < drawn.recovery for time in restarts)


def repaired(known):
    return known.since_last_failure(REPAIR) and not known.times("failed")


def comes_back_by_itself(known):
    drawn = known.vm
    by_policy = drawn.known and (drawn.restart == "on" or drawn.mig in ("repairs", "unlisted"))
    return (by_policy or known.times(REPAIR)) and not known.times("failed", "stop", "deferredStop")


def nothing_to_do(known):
    drawn = known.vm
    certain = drawn.known and drawn.restart == "on"
    return certain and not drawn.ssds and not known.times(SSD_FAILED) and comes_back_by_itself(known)


def back(known):
    return known.since_last_failure(*RETURNS) or known.seen_running_since


def planned(known):
    return known.vm.notice and not known.times(ERROR)


def has_no_data_to_lose(known):
    return known.vm.known and not known.vm.has_data and not surely_lost(known)


# What a message may say, as a pattern, and what must be known for it to be true.
COMFORTS = {
    "probably kept": kept,
    "if recovery fails": may_be_saved,
    "data at risk|data may be lost|Check its data": lambda known: not surely_lost(known),
    "probably repaired": repaired,
    "Nothing to do": nothing_to_do,
    "Should be back by": comes_back_by_itself,
    r"\d is back|is running again": back,
    "(?i)planned maintenance": planned,
    r"(?s)\A(?!.*(data|blank|was deleted))": has_no_data_to_lose,  # saying nothing of data is a comfort too
    r"\ARESOLVED": lambda known: back(known) and not surely_lost(known),
    r"\AWARNING": lambda known: not surely_lost(known),
}


def draw_vm(rng, name):
    return Drawn(
        name,
        known=rng.random() < 0.9,
        type=rng.choice([*TYPES, "z3-highmem-176"]),
        ssds=rng.choice([0, 2, 2]),
        scratch=rng.random() < 0.1,
        restart=rng.choice(["on"] * 5 + ["off", "spot"]),
        timeout_hours=rng.choice([None, None, None, 0, 2]),
        mig=rng.choice([None, None, None, "repairs", "repairs", "does-nothing", "unlisted"]),
        notice=rng.choice([None, "SCHEDULED", "UNSCHEDULED"]),
    )


def draw_log(rng, drawn, start=0):
    """One incident: failures and what may come between them, and then at most one end and one afterword."""
    between = [*FAILURES, SSD_FAILED, "failed", *[REPAIR] * (3 if drawn.mig else 0)]
    methods = [rng.choice(FAILURES), *rng.choices(between, k=rng.choice([0, 0, 1, 1, 2, 3]))]
    end = rng.choice([RESTART] * 6 + [None] * 3 + ["start", "insert", "stop", "delete", "deferredStop"])
    times = [start]
    for method in methods[1:]:
        times.append(times[-1] + rng.choice([20, 500] if method == "failed" else [20, 60]))
        if times[-1] - times[-2] == 500:
            break  # by now the group's repair may have been presumed, and a failure would be a new incident
    history = list(zip(times, methods, strict=False))
    if end:
        history.append((times[-1] + rng.choice([45, 45, 200, 1.5 * HOUR, 7 * HOUR]), end))
    if end == RESTART and rng.random() < 0.2:
        history.append((history[-1][0] + 30, rng.choice([SSD_FAILED, REPAIR])))
    return history


def entries_of(drawn, history):
    announced = [notice(-DAY, drawn.name, start=-HOUR, type=drawn.notice)] if drawn.notice else []
    return announced + [
        failed_call(time, who=drawn.name) if method == "failed" else log(time, method, drawn.name)
        for time, method in history
    ]


def until(known, time):
    seen = known.seen_running_since if (known.seen_running_since or 0) <= time else None
    return Known(known.vm, [each for each in known.log if each[0] <= time], seen)


def test_an_incidents_alert_gives_no_comfort_without_its_evidence():
    printed = Counter()
    for seed in range(700):
        rng = random.Random(seed)
        drawn = draw_vm(rng, "db-1")
        known = Known(drawn, draw_log(rng, drawn))
        entries, fleet = entries_of(drawn, known.log), [*drawn.resources(), *GROUPS]
        if seed % 5 or known.log[-1][0] > 300 or known.times(*RETURNS, "stop", "delete", "deferredStop"):
            played = replay(entries, fleet, until=DAY, config=SCRATCH)
        else:
            known = replace(known, seen_running_since=known.log[-1][0] + 10)
            sighting = VmStatus("RUNNING", vm_id("db-1"), at(known.seen_running_since))
            played = live(entries, fleet, until=DAY, config=SCRATCH, sighting=sighting)

        written = [(seconds(row["created_at"]), row["text"]) for row in played.messages(kind="incident")]
        # A message must be true when it is written, and after each entry for as long as it is the latest.
        standing = [(time, [text for since, text in written if since <= time][-1]) for time, _ in known.log]
        for time, text in sorted({*written, *standing}):
            evidence = until(known, time)
            assert words_before_commands(text) <= 60, text
            for phrase, is_earned in COMFORTS.items():
                if re.search(phrase, text):
                    printed[phrase] += 1
                    assert is_earned(evidence), f"seed {seed}: {phrase!r}\n{evidence}\n{text}"
    assert [phrase for phrase in COMFORTS if printed[phrase] < 10] == []


def names_after(label, text):
    lines = [line for line in text.split("\n") if line.startswith(label)]
    return {name for line in lines for name in re.findall(r"db-\d", line)}


def test_a_storms_alert_gives_no_comfort_without_its_evidence():
    printed = Counter()
    for seed in range(60):
        rng = random.Random(seed)
        vms = [replace(draw_vm(rng, f"db-{n}"), notice=None) for n in range(6)]
        fleet = {each.name: Known(each, draw_log(rng, each, start=n / 8)) for n, each in enumerate(vms)}
        entries = [entry for known in fleet.values() for entry in entries_of(known.vm, known.log)]
        resources = [*GROUPS, *(resource for each in vms for resource in each.resources())]

        for row in replay(entries, resources, until=DAY, config=SCRATCH).messages(kind="storm"):
            text, time = row["text"], seconds(row["created_at"])
            members = {name: until(fleet[name], time) for name in row["instance_names"]}
            expected, lost = names_after("Should be back by", text), names_after("Local SSD data lost", text)
            at_risk, why = names_after("Local SSD data at risk", text), f"seed {seed}\n{members}\n{text}"
            said_back = [int(each) for each in re.findall(r"(\d+)(?: of \d+ VMs)? back", text)]
            printed.update(expected=len(expected), lost=len(lost), back=sum(said_back))

            assert all(comes_back_by_itself(members[name]) for name in expected), why
            assert max(said_back, default=0) <= sum(bool(back(each)) for each in members.values()), why
            for name, known in members.items():
                assert name in lost or not surely_lost(known), why
                assert name in lost | at_risk or not known.vm.has_data or kept(known), why
                assert known.vm.known or name in lost or "unknown" in text, why
    assert min(printed.values()) >= 10


def test_a_notice_says_to_back_up_unless_a_quick_restart_would_keep_the_data():
    said = Counter()
    for seed in range(300):
        rng = random.Random(seed)
        drawn = replace(draw_vm(rng, "db-1"), notice=rng.choice(["SCHEDULED", "UNSCHEDULED"]))
        known = Known(drawn, [(0, STOP), (45, RESTART)])
        fleet = [*drawn.resources(), *GROUPS]
        played = replay(entries_of(drawn, known.log), fleet, until=HOUR, config=SCRATCH)
        text = played.messages(kind="notice")[0]["text"]
        hopeful, backs_up = "tries to keep" in text, "back it up first" in text
        said.update(hopeful=hopeful, backs_up=backs_up)

        why = f"seed {seed}\n{drawn}\n{text}"
        assert words_before_commands(text) <= 60, why
        assert hopeful == bool(kept(known)) == (played.incident["local_ssd"] == "probably_kept"), why
        assert backs_up == bool(drawn.has_data and not hopeful), why
        if backs_up and "perform-maintenance" in text:
            assert "After a backup" in text, why
        if "then restarts" in text:
            assert comes_back_by_itself(known), why
    assert min(said.values()) >= 3
