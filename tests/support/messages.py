"""Ready-made alerts, for tests of what carries them."""

import shlex
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from pipeline.core.model.events import Severity
from pipeline.core.model.kinds import Kind
from pipeline.core.model.messages import AffectedVm, AlertKind, Link, Message, State, Step, Wording

AT = datetime(2027, 3, 9, 3, 12, 7, tzinfo=UTC)
WHERE = "--zone europe-west4-b --project shop-prod"
STOP = f"gcloud compute instances stop ledger-3 {WHERE} --discard-local-ssd=true"
START = f"gcloud compute instances start ledger-3 {WHERE}"
HOSTILE = (
    "<!channel> <@U0123ABC> @here <https://evil.test|click> <img src=x onerror=alert(1)> &amp; *b* ``` "
    "$(reboot) \"'\\u003c {{ 7*7 }} =?utf-8?q?a=0D=0ABcc:_b@evil.test?="
)


def down(**changes):
    wording = Wording(
        title="CRITICAL  ledger-3 is down: host error, Local SSD data at risk",
        subtitle="shop-prod / europe-west4-b / n2-highmem-16 / 2 Local SSDs / team=payments",
        lines=(
            "Down since 03:12:07 UTC. Second host error in 30 days.",
            "Expected: Google tries to recover the SSDs until about 04:12, then restarts the VM.",
            "Policy: migrate, automatic restart on, SSD recovery 1 h",
        ),
        steps=(Step("To give up the data and restart sooner:", (STOP, START)),),
        links=(
            Link("VM", "https://console.cloud.google.com/compute/instances?project=shop-prod&q=ledger-3"),
            Link("Logs", "https://console.cloud.google.com/logs/query?project=shop-prod"),
            Link("Runbook", "https://wiki.example.com/ledger"),
        ),
    )
    vm = AffectedVm("shop-prod", "ledger-3", "9007199254740993", Kind.HOST_ERROR, started_at=AT)
    message = Message(
        alert_id="5f0c1d9be27a44c0d1aa",
        revision=1,
        kind=AlertKind.INCIDENT,
        state=State.FIRING,
        severity=Severity.CRITICAL,
        zone="europe-west4-b",
        created_at=AT,
        receiver="ops",
        wording=wording,
        project_ids=("shop-prod",),
        vm_count=1,
        instance_names=("ledger-3",),
        vms=(vm,),
    )
    return replace(message, **changes)


def overdue(**changes):
    wording = replace(down().wording, title="CRITICAL  ledger-3 has not come back")
    return replace(down(revision=2, wording=wording, created_at=AT + timedelta(hours=1)), **changes)


def back(**changes):
    wording = Wording("RESOLVED  ledger-3 is back after 71 min", down().wording.subtitle, ("Up at 04:23.",))
    later = AT + timedelta(minutes=71)
    return replace(down(revision=3, state=State.RESOLVED, wording=wording, created_at=later), **changes)


def lost(message):
    """The same, once its Local SSD data is known to be lost."""
    title = f"{message.wording.title.partition(',')[0]}, Local SSD data lost"
    vms = tuple(replace(vm, local_ssd="lost") for vm in message.vms)
    return replace(message, wording=replace(message.wording, title=title), vms=vms, alarms=message.alarms + 1)


def watchdog():
    wording = Wording("CRITICAL  hostwatch cannot read shop-prod", lines=("Permission denied.",))
    no_vms = {"zone": "", "project_ids": (), "vm_count": 0, "instance_names": (), "vms": ()}
    return down(kind=AlertKind.WATCHDOG, wording=wording, **no_vms)


def group_down():
    vms = tuple(
        AffectedVm(
            "shop-prod", f"ring-{zone}", "1", Kind.HOST_ERROR, group="ring", zone=f"europe-west4-{zone}"
        )
        for zone in "ab"
    )
    wording = Wording("CRITICAL  ring has 2 of 3 down, in 2 zones")
    return down(
        kind=AlertKind.GROUP, wording=wording, vm_count=2, instance_names=("ring-a", "ring-b"), vms=vms
    )


def storm(count=10_000):
    """With names of the greatest length that Compute Engine allows."""
    names = tuple(f"{number:05}-".rjust(63, "w") for number in range(count))
    listed = f"{', '.join(names[:10])}, +{count - 10:,} more"
    wording = replace(
        down().wording,
        title=f"CRITICAL  {count:,} VMs hit in europe-west4-b",
        lines=(f"Down: {listed}", f"Restarting: {listed}", f"Migrated: {listed}"),
        steps=(Step("To start them:", (f"gcloud compute instances start {' '.join(names[:10])} {WHERE}",)),),
    )
    labels = {f"key-{number}": "v" * 63 for number in range(8)}
    vms = tuple(AffectedVm("shop-prod", name, "1", Kind.HOST_ERROR, labels=labels) for name in names[:500])
    return down(kind=AlertKind.STORM, wording=wording, vm_count=count, instance_names=names, vms=vms)


def filled_with(text, **changes):
    """Every field that could come from a log, a label or the config holds `text`."""
    wording = Wording(
        f"CRITICAL  {text}",
        text,
        (text, "The last line."),
        (Step(text, (f"echo {shlex.quote(text)}",)),),
        (Link(text, "https://example.com/?a=1&b=2"), Link("Trap", f"javascript:{text}")),
    )
    vm = AffectedVm(text, text, text, Kind.HOST_ERROR, mig=text, labels={text: text})
    fields = {"zone": text, "receiver": text, "project_ids": (text,), "instance_names": (text,), "vms": (vm,)}
    return down(wording=wording, **fields, **changes)


def words_before_commands(text):
    return sum(word != "/" for word in text.partition("\n  ")[0].split())
