"""Loads the config, its templates and the silences beside it, and keeps them fresh while hostwatch runs."""

import dataclasses
import logging
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from pipeline.clock import SYSTEM_CLOCK, Clock
from pipeline.core.config.reader import MAX_CONFIG_BYTES, parse_config
from pipeline.core.config.schema import Config
from pipeline.core.errors import InputError
from pipeline.core.model.dead_letters import DeadLetter
from pipeline.core.text import one_line
from pipeline.sources.files.paths import find_files, read_text
from pipeline.sources.silences.file import Silences, read_silences

RELOAD_SECONDS = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    config: Config = field(default_factory=Config)
    templates: dict[str, str] = field(default_factory=dict)  # overrides, such as "slack/message.json.j2"
    path: str | None = None
    added_silences: Silences = ()  # those of `config.silences` that came from the silences file

    @property
    def silences_path(self) -> str:
        return _silences_path(self.path or "", self.config)

    def with_silences(self, added: Silences) -> "Settings":
        own = self.config.silences[: len(self.config.silences) - len(self.added_silences)]
        config = replace(self.config, silences=own + added)
        return dataclasses.replace(self, config=config, added_silences=added)


def load_settings(path: str | None) -> Settings:
    """A broken silences file is logged and passed over, since it must not keep a pager from starting."""
    if path is None:
        return Settings()
    settings = load_without_silences(path)
    try:
        return settings.with_silences(read_silences(settings.silences_path))
    except InputError as error:
        log.warning("Going on without the silences in %s", one_line(str(error)))
        return settings


def load_without_silences(path: str) -> Settings:
    """The config and its templates, without the silences file."""
    config = read_config(path)
    if not config.templates:
        return Settings(config, {}, path)
    folder = _relative_to(path, config.templates)
    files = [file for file in find_files([folder]) if file.endswith(".j2")]
    if not files:
        raise InputError(f"{path}: templates: there is no .j2 file in {folder}")
    return Settings(
        config, {"/".join(file.split("/")[-2:]): read_text(file, MAX_CONFIG_BYTES) for file in files}, path
    )


def read_config(path: str) -> Config:
    return parse_config(read_text(path, MAX_CONFIG_BYTES), path)


def find_silences(config_path: str) -> str:
    """The path of a config's silences file. A config that is broken elsewhere must not stop a silence."""
    text = read_text(config_path, MAX_CONFIG_BYTES)
    with suppress(InputError):
        return _silences_path(config_path, parse_config(text, config_path))
    key = re.search(r"(?im)^silences_file *:.*", text)
    if not key and re.search(r"(?im)^[^#]*silences_file", text):
        raise InputError(
            f"{config_path} does not load, so its `silences_file` is not known; run hostwatch check"
        )
    return _silences_path(config_path, parse_config(key[0] if key else "", config_path))


def _silences_path(config_path: str, config: Config) -> str:
    named = config.silences_file
    return _relative_to(config_path, named) if named else f"{config_path}.silences.json"


def _relative_to(config_path: str, path: str) -> str:
    return path if path.startswith(("gs://", "~")) else posixpath.join(posixpath.dirname(config_path), path)


class SettingsWatcher:
    """The last good settings. Reading happens beside the job, so a slow bucket delays no alert.

    The config and the silences file are read apart, so an error in one holds back no change to the other.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        reload: bool,
        check: Callable[[Settings], None] = lambda _: None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        """`check` raises InputError for what a start would refuse."""
        self.current, self._check, self._clock = settings, check, clock
        # The config's path as it can be typed in any folder, or None if changes there would go unread.
        self.live_path = _absolute(settings.path) if reload and settings.path else None
        self._launched = settings.config.rules
        self._waiting: list[str] = []
        self._errors: dict[str, str] = {}  # by file
        self._letters: list[DeadLetter] = []
        if self.live_path:
            self.reload()  # a worker may start long after the launch
            clock.start("hostwatch-config", self._keep_fresh)

    def reload(self) -> None:
        if path := self.current.path:
            self._reload_config(path)
            self._reload_silences(self.current.silences_path)

    @property
    def not_in_use(self) -> list[str]:
        """How the files on disk differ from what is in force, in sentences."""
        refused = [
            f"The file on disk is not the one in use: {cause}" for cause in list(self._errors.values())
        ]
        keys = ", ".join(self._waiting)
        waiting = f"The config on disk is not the one in use: {keys} needs a restart."
        return refused + [waiting] * bool(self._waiting)

    def take_dead_letters(self) -> list[DeadLetter]:
        letters, self._letters = self._letters, []
        return letters

    def _reload_silences(self, path: str) -> None:
        try:
            added = read_silences(path)
        except Exception as error:
            self._report(path, "the silences cannot be read, and the last good ones stay", error)
        else:
            self._adopt(path, self.current.with_silences(added))

    def _reload_config(self, path: str) -> None:
        try:
            fresh = load_without_silences(path)
            # An editor that is midway through saving leaves an empty file, which is a valid config.
            if self.current.config.receivers and not fresh.config.receivers:
                raise InputError(f"{path}: it has no receivers")
            # The machines keep the rules of the launch, so the wording of their alerts must keep them too.
            waiting = list(_changed_keys(self._launched, fresh.config.rules))
            fresh = dataclasses.replace(fresh, config=replace(fresh.config, **asdict(self._launched)))
            if (fresh := fresh.with_silences(self.current.added_silences)) != self.current:
                self._check(fresh)
        except Exception as error:
            self._report(path, "the config is broken, and the last good one stays", error)
            return
        if waiting and waiting != self._waiting:
            log.warning("%s: these changes wait for a restart: %s", path, ", ".join(waiting))
        self._waiting = waiting
        self._adopt(path, fresh)

    def _adopt(self, file: str, fresh: Settings) -> None:
        fixed = self._errors.pop(file, None)
        if fixed or fresh != self.current:
            self.current = fresh
            log.warning("Reloaded %s", file)

    def _report(self, file: str, outcome: str, error: Exception) -> None:
        """Once for each cause. An unforeseen error could quote the file, so only its type is told."""
        cause = one_line(str(error)) if isinstance(error, InputError) else f"{file}: {type(error).__name__}"
        if cause != self._errors.get(file):
            self._errors[file] = cause
            log.warning("hostwatch dead letter: %s: %s", outcome, cause)
            self._letters.append(DeadLetter("config", cause, file, ""))

    def _keep_fresh(self) -> None:
        while True:
            self._clock.sleep(RELOAD_SECONDS)
            self.reload()


def _absolute(path: str) -> str:
    return path if path.startswith("gs://") else str(Path(path).expanduser().absolute())


def _changed_keys(old: Struct, new: Struct, prefix: str = "") -> Iterator[str]:
    """Such as `timing.restart` and `severities`."""
    for key, was in asdict(old).items():
        if isinstance(was, Struct):
            yield from _changed_keys(was, getattr(new, key), f"{prefix}{key}.")
        elif was != getattr(new, key):
            yield f"{prefix}{key}"
