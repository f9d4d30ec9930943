"""What `hostwatch silence` prints."""

from collections.abc import Collection, Sequence
from datetime import datetime
from difflib import get_close_matches

from pipeline.core.config.schema import Silence
from pipeline.core.config.silences import describe
from pipeline.core.times import format_duration
from pipeline.notify.wording.silence import silence_command
from pipeline.report.terminal import print_table, say
from pipeline.report.words import local_time


def print_added(silence: Silence, config_path: str, now: datetime) -> None:
    start = f"from {_when(silence.starts, now)} " if silence.starts and silence.starts > now else ""
    say(f"Silenced {describe(silence.match)} {start}until {_when(silence.until, now)}.")
    say("hostwatch reads it, if it runs with this config, within 15 s. To end it early:")
    say(f"  {silence_command('--config', config_path, '--lift', silence.id)}")


def unknown_name(what: str, name: str, known: Collection[str]) -> str:
    nearest = get_close_matches(name, known, n=1, cutoff=0.5)
    advice = f" Did you mean {nearest[0]}?" if nearest else ""
    return f"No {what} called {name} is known, so this may silence nothing.{advice}"


def print_lifted(lifted: Silence, stored: Sequence[Silence], now: datetime) -> None:
    say(f"Lifted the silence of {describe(lifted.match)}.")
    # Two people who get the same alert may both paste its command.
    for other in stored:
        if other.id != lifted.id and other.match == lifted.match and other.until > now:
            say(f"Silence {other.id} has the same match, and lasts until {_when(other.until, now)}.")


def print_list(added: Sequence[Silence], in_config: Sequence[Silence] | None, now: datetime) -> None:
    """`in_config` is None if the config could not be read."""
    named = [*((each.id, each) for each in added), *(("(config)", each) for each in in_config or ())]
    rows = [
        (
            id,
            describe(each.match),
            _when(each.starts, now) if each.starts and each.starts > now else "in force",
            _when(each.until, now),
            each.reason,
        )
        for id, each in sorted(named, key=lambda pair: pair[1].until)
        if each.until > now
    ]
    if rows:
        print_table("Silences", ("ID", "Matches", "Starts", "Ends", "Reason"), rows)
    else:
        say("There are no silences in the silences file." if in_config is None else "There are no silences.")


def _when(time: datetime, now: datetime) -> str:
    return f"{local_time(time)} (in {format_duration((time - now).total_seconds())})"
