"""An inventory that follows its files, for a process that runs for months."""

import logging
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from pipeline.clock import SYSTEM_CLOCK, Clock
from pipeline.core.errors import InputError
from pipeline.core.model.events import Notice, Vm
from pipeline.core.model.fleet import Listing, Unreadable
from pipeline.core.model.policy import Policy
from pipeline.core.model.status import VmStatus
from pipeline.sources.files.paths import find_files
from pipeline.sources.fleet.inventory import read_inventory

log = logging.getLogger(__name__)

CHECK_SECONDS = 10


class ReloadingInventory:
    """Files that cannot be read are an InputError at first. Later, the last good ones stay in use."""

    def __init__(self, paths: Sequence[str], clock: Clock = SYSTEM_CLOCK) -> None:
        self._paths, self._clock, self._closed = paths, clock, clock.flag()
        self._unreadable: Unreadable | None = None
        rereadable = bool(paths) and not any(map(_is_stream, paths))
        # Taken before the read, so that a change during it is noticed.
        self._versions = self._find_versions() if rereadable else None
        self.current = read_inventory(paths)
        if rereadable:
            clock.start("inventory", self._follow)

    def policy(self, vm: Vm) -> Policy | None:
        return self.current.policy(vm)

    def status_of(self, vm: Vm) -> VmStatus | None:
        return self.current.status_of(vm)

    def host_left(self, vm: Vm, time: datetime) -> str | None:
        return self.current.host_left(vm, time)

    def count(self, project: str, label: str, value: str) -> int | None:
        return self.current.count(project, label, value)

    def running(self, project: str, label: str, value: str) -> frozenset[str] | None:
        return None if self._unreadable else self.current.running(project, label, value)

    def notices(self) -> list[tuple[Vm, Notice]]:
        return self.current.notices()

    def listings(self) -> list[Listing]:
        return self.current.listings()

    def has_tried_all(self) -> bool:
        return True

    def unreadable(self) -> dict[str, Unreadable]:
        return {"--inventory": failure} if (failure := self._unreadable) else {}

    def close(self) -> None:
        self._closed.set()

    def _follow(self) -> None:
        while not self._closed.wait(CHECK_SECONDS):
            try:
                self._reload()
            except Exception as error:
                # Only a bug's type is named, since its text could quote a VM's metadata.
                reason = str(error) if isinstance(error, InputError) else f"a bug ({type(error).__name__})"
                before = self._unreadable
                if not before or before.reason != reason:
                    log.warning("The last good inventory stays in use: %s", reason)
                self._unreadable = Unreadable(before.since if before else self._clock.now(), reason)

    def _reload(self) -> None:
        if (versions := self._find_versions()) != self._versions:
            inventory = read_inventory(self._paths)
            # `gcloud ... > vms.json` empties the file first, and leaves it so if gcloud fails.
            before = self._versions or {}
            emptied = [path for path, (size, _) in versions.items() if not size and before.get(path, (0,))[0]]
            if emptied or (self.current.instances and not inventory.instances):
                raise InputError(f"{', '.join(emptied or self._paths)}: holds no VMs")
            self.current, self._versions = inventory, versions
            for remark in inventory.remarks:
                log.warning("%s", remark)
        self._unreadable = None

    def _find_versions(self) -> dict[str, tuple[int, int]]:
        return {path: _version_of(path) for path in find_files(self._paths)}


def _is_stream(path: str) -> bool:
    try:
        return path == "-" or Path(path).is_fifo() or Path(path).is_char_device()
    except OSError:
        return False  # reading it will say why


def _version_of(path: str) -> tuple[int, int]:
    """The file's size, and a number that changes whenever it is written."""
    if path.startswith("gs://"):
        from pipeline.sources.files.buckets import object_version

        return object_version(path)
    try:
        stat = Path(path).stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    return stat.st_size, stat.st_ctime_ns
