"""`hostwatch silence`"""

import os
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.flags import span_flag
from pipeline.core.errors import InputError
from pipeline.core.text import one_line

if TYPE_CHECKING:
    from pipeline.core.config.matching import Match
    from pipeline.core.config.schema import Config, Silence

_LONGEST = timedelta(days=366)
_MAX_REASON_CHARACTERS = 500
_SERVICE_CONFIGS, _SERVICE_OUT = Path("/etc/hostwatch"), Path("/var/lib/hostwatch")  # as in hostwatch.service


def silence(
    config: Annotated[
        str,
        typer.Option(metavar="FILE", help="The config in use, local or gs://. It is not changed."),
    ],
    vm: Annotated[
        str | None, typer.Argument(metavar="VM", help="NAME, PROJECT/NAME or PROJECT/ZONE/NAME.")
    ] = None,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="The VMs of this group.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="K=V", help="The VMs with this label. May be repeated.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="How long it lasts, such as 4h.")
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="When it ends, in this machine's zone unless you name one."),
    ] = None,
    starts: Annotated[str | None, typer.Option(metavar="TIME", help="When it starts, if not now.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for whoever lists it.")] = None,
    list_all: Annotated[bool, typer.Option("--list", help="Show the silences that have not ended.")] = False,
    lift: Annotated[str | None, typer.Option(metavar="ID", help="End this silence now.")] = None,
    folder: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="The folder of `watch`, to check the name against."),
    ] = None,
) -> None:
    """Keep a VM, a group or a label quiet for a while."""
    from pipeline.core.config.schema import Silence
    from pipeline.core.config.silences import match_for
    from pipeline.sources.config import find_silences

    now = datetime.now(UTC).replace(microsecond=0)
    adding = any(each is not None for each in (vm, group, label or None, duration, until, starts, reason))
    if adding + list_all + (lift is not None) > 1:
        raise InputError("--list and --lift take no other flag than --config")
    _require_config(config)
    path = find_silences(config)
    if list_all:
        _list(config, path, now)
    elif lift is not None:
        _lift(path, lift.strip().lower(), now)
    else:
        match = match_for(vm, group, label or [])
        start, end = _period(starts, duration, until, now)
        _add(
            config,
            path,
            Silence(match, end, _reason(reason or ""), start, id=secrets.token_hex(4)),
            folder,
            now,
        )


def _add(config: str, path: str, new: "Silence", folder: Path | None, now: datetime) -> None:
    from pipeline.report import silences as words
    from pipeline.report.terminal import remark
    from pipeline.sources.config import read_config
    from pipeline.sources.silences.file import add_silence

    add_silence(path, new, now)
    words.print_added(new, config, now)
    try:
        loaded = read_config(config)
    except InputError as error:
        remark(f"Is this the config that hostwatch runs with? It does not load: {one_line(str(error))}")
        return
    for line in _unknown_names(new.match, loaded, [folder] if folder else _usual_folders(config, path)):
        remark(line)


def _usual_folders(config: str, silences: str) -> list[Path]:
    """Where the manual's set-ups have `watch` write."""
    home = Path(config).expanduser().absolute().parent
    return [
        Path(silences).expanduser().parent,
        _SERVICE_OUT if home == _SERVICE_CONFIGS else home / "hostwatch-data",
    ]


def _unknown_names(match: "Match", config: "Config", folders: list[Path]) -> list[str]:
    """Goes by the VMs that `watch` last listed. With no listing there is no knowing, and nothing is said."""
    from pipeline.core.config.matching import Match
    from pipeline.core.rules.groups import with_config
    from pipeline.report.silences import unknown_name
    from pipeline.sources.fleet.saved import SavedListings

    listed = [vm for folder in folders for each in SavedListings(folder / "fleet").load() for vm in each.vms]
    lines = []
    place = Match(match.project, match.zone, match.name)
    if listed and not any(place.takes_vm(each.vm, None, None) for each in listed):
        given = [key for key in ("project", "zone", "name") if getattr(match, key)]
        typed, *known = (
            "/".join(getattr(each, key) for key in given) for each in (match, *(each.vm for each in listed))
        )
        lines.append(unknown_name("VM", typed, known))
    if listed and isinstance(match.group, str):
        groups = (with_config(each.vm, each.policy, config, lambda *_: None).group for each in listed)
        if match.group not in (names := {group.name.lower() for group in groups if group}):
            lines.append(unknown_name("group", match.group, names))
    return lines


def _list(config: str, path: str, now: datetime) -> None:
    from pipeline.report import silences as words
    from pipeline.report.terminal import remark
    from pipeline.sources.config import read_config
    from pipeline.sources.silences.file import read_silences

    added = read_silences(path)
    try:
        in_config = read_config(config).silences
    except InputError as error:
        remark(f"The config's own silences are not shown: {one_line(str(error))}")
        words.print_list(added, None, now)
    else:
        words.print_list(added, in_config, now)


def _lift(path: str, id: str, now: datetime) -> None:
    from pipeline.report import silences as words
    from pipeline.sources.silences.file import read_silences, remove_silence

    stored = read_silences(path)
    lifted = next((each for each in stored if each.id == id), None)
    if lifted is None:
        raise InputError(f"--lift: there is no silence {id!r:.40}; --list shows their ids")
    remove_silence(path, id, now)
    words.print_lifted(lifted, stored, now)


def _require_config(config: str) -> None:
    """Beside a misspelt path, hostwatch would not find the silence. A config that is broken will do."""
    from pipeline.sources.files.paths import file_size

    if config.startswith("gs://"):
        file_size(config)  # fails if there is no such object
    elif not os.path.isfile(os.path.expanduser(config)):  # noqa: PTH111, PTH113 - Path's would raise
        raise InputError(f"{config}: no such file, or no access to its folder")


def _period(
    starts: str | None, duration: str | None, until: str | None, now: datetime
) -> tuple[datetime | None, datetime]:
    from pipeline.core.times import parse_duration
    from pipeline.report.words import local_time

    start = None if starts is None else _coming_time("--starts", starts, now, now)
    if duration is not None and until is None:
        try:
            end = (start or now) + parse_duration(duration)
        except InputError as error:
            raise InputError(f"--for: {error}") from None
    elif until is not None and duration is None:
        end = _coming_time("--until", until, now, start or now)
    else:
        raise InputError("give either --for DURATION or --until TIME")
    if end <= max(start or now, now):
        raise InputError(f"the silence would end at {local_time(end)}, before it has begun")
    if end - (start or now) > _LONGEST:
        raise InputError("a silence lasts a year at most")
    return start, end


def _coming_time(flag: str, text: str, now: datetime, after: datetime) -> datetime:
    """Elsewhere `2h` means two hours ago, and at night `06:00` has passed. Neither is what is meant here."""
    from pipeline.report.words import local_time

    time = span_flag(flag, text, now, after.replace(second=0))[0]
    if time < now.replace(second=0):
        raise InputError(
            f"{flag}: {text!r} is {local_time(time)}, which has passed; give a time such as 'tomorrow 06:00'"
        )
    return time


def _reason(text: str) -> str:
    if len(text) > _MAX_REASON_CHARACTERS:
        raise InputError(f"--reason: longer than {_MAX_REASON_CHARACTERS} characters")
    return one_line(text).strip()
