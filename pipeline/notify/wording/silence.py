"""The command that silences the VM of a firing alert."""

import os
import shlex

from msgspec.structs import replace

from pipeline.core.config.silences import vm_parts
from pipeline.core.model.messages import AlertKind, Message, State, Step, Wording
from pipeline.notify.wording.limits import CHAT_ROOM, abridge

# The other kinds are about a zone, a group or hostwatch itself, even when a receiver's copy has one VM.
_ABOUT_A_VM = (AlertKind.INCIDENT, AlertKind.REPAIR_LOOP, AlertKind.NOTICE, AlertKind.REMINDER)


def silence_command(*arguments: str) -> str:
    """A set-up says in HOSTWATCH_COMMAND how people run hostwatch there, as with sudo or kubectl exec."""
    return f"{os.environ.get('HOSTWATCH_COMMAND') or 'hostwatch'} silence {shlex.join(arguments)}"


def with_silence_command(message: Message, config_path: str | None) -> Message:
    """`config_path` is None where no host would read the silence, as in a replay."""
    if not (config_path and message.state is State.FIRING):
        return message
    if message.kind not in _ABOUT_A_VM or message.vm_count != 1:
        return message
    vm = message.vms[0]
    # In full, since another project or zone may have a VM of the same name.
    path = f"{vm.project_id}/{vm.zone or message.zone}/{vm.instance_name}"
    if not (vm_parts(path) and f"{path}{config_path}".isprintable()):
        return message
    command = silence_command(path, "--config", config_path, "--for", "4h")
    wording = replace(
        message.wording, steps=(*message.wording.steps, Step("To silence this VM:", (command,)))
    )
    return replace(message, wording=wording) if _fits_whole(wording) else message


def _fits_whole(wording: Wording) -> bool:
    """This command matters least, so it must not push out another, or the link to a runbook."""
    shown = abridge(wording, CHAT_ROOM)
    return (len(shown.steps), len(shown.links)) == (len(wording.steps), len(wording.links))
