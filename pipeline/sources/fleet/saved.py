"""The last known policies on disk, for a restart at which the Compute API cannot be read."""

import logging
from contextlib import suppress
from pathlib import Path

import msgspec

from pipeline.core.model.fleet import ListedVm, Listing

log = logging.getLogger(__name__)


class SavedListings:
    """A file for each project. The next listing replaces one that is lost, so no error here is fatal."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._on_disk: dict[str, tuple[ListedVm, ...]] = {}

    def load(self) -> list[Listing]:
        listings = []
        for file in sorted(self._folder.glob("*.msgpack")):
            try:
                listings.append(msgspec.msgpack.decode(file.read_bytes(), type=Listing))
            except (OSError, ValueError, msgspec.DecodeError) as error:
                log.warning("%s cannot be read, and the next listing will replace it: %s", file, error)
        self._on_disk = {each.project: each.vms for each in listings}
        return listings

    def save(self, listing: Listing) -> None:
        """Writes only if a VM has changed."""
        if self._on_disk.get(listing.project) != listing.vms:
            file = self._file(listing.project)
            try:
                self._folder.mkdir(exist_ok=True)
                draft = file.with_suffix(".new")
                draft.write_bytes(msgspec.msgpack.encode(listing))
                draft.replace(file)
            except OSError as error:
                log.warning("%s cannot be written: %s", file, error.strerror)
                return
        self._on_disk[listing.project] = listing.vms

    def forget(self, project: str) -> None:
        self._on_disk.pop(project, None)
        with suppress(OSError):
            self._file(project).unlink()

    def _file(self, project: str) -> Path:
        return self._folder / f"{project}.msgpack"
