"""The fleet as the Compute API shows it.

Three things keep it current without holding up an alert:

- The listing. Each project is listed every few minutes in the background, and sooner if many of its VMs are
  asked about, since one call gives 500 VMs.
- The get. A VM that the cache cannot answer for is fetched alone, up to a limit for each project.
- The breaker. Once a wait for a get has run out, nobody waits until the API answers again.
"""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple, TypeVar

from cachetools import LRUCache, TTLCache

from pipeline.clock import SYSTEM_CLOCK, Clock, Flag
from pipeline.core.model.events import Notice, Vm
from pipeline.core.model.fleet import Listing, Unreadable
from pipeline.core.model.policy import Policy
from pipeline.core.model.status import UNREADABLE, VmStatus
from pipeline.sources.fleet.cache import FRESH_SECONDS, FleetCache, Gaps
from pipeline.sources.fleet.compute_api import ComputeApi, is_addressable
from pipeline.sources.fleet.saved import SavedListings
from pipeline.sources.google_api import GoogleError, check_projects

log = logging.getLogger(__name__)

LISTING_WAIT = 3.0  # counted from the start of a listing, so all who wait for it share these seconds
GET_WAIT = 2.0
RELIST_SECONDS = 300
_CHECK_SECONDS = 60
_MAX_LISTING_AGE = timedelta(minutes=10)  # by then the next one is late
# For each project, in FRESH_SECONDS. Past the first number, a look-up tries a new listing before a get.
_GETS_BEFORE_LISTING, _MAX_GETS = 10, 60
_USUAL_GET_SECONDS = 0.3  # a slower get counts as several, which limits the time spent waiting too
_MAX_GETS_AT_ONCE, _MAX_LISTINGS_AT_ONCE = 8, 4
_MAX_PROJECTS = 2000  # a VM can name any project in a log entry of its own

_T = TypeVar("_T")


class _Call(NamedTuple):
    began: float
    done: Flag


@dataclass
class _Project:
    id: str
    watched: bool  # it was named, or has been listed before, so it is listed regularly
    call: _Call | None = None  # its latest listing, which may be queued or under way
    listed_early: float = -math.inf
    listing: Listing | None = None
    unreadable: Unreadable | None = None
    migs_listed: float = -math.inf
    gets: int = 0
    gets_since: float = -math.inf


class LiveFleet:
    """Thread-safe. Lists `projects` at once, and any other project when one of its VMs is asked about.

    With a `folder`, it keeps the last known policies there, and starts from them.
    """

    def __init__(
        self,
        projects: Sequence[str],
        *,
        clock: Clock = SYSTEM_CLOCK,
        api: ComputeApi | None = None,
        folder: Path | None = None,
    ) -> None:
        check_projects(projects)
        self._clock, self._api = clock, api or ComputeApi(clock)
        self._lock = threading.RLock()
        self._cache = FleetCache(clock)
        self._named = {project: _Project(project, watched=True) for project in projects}
        self._others: LRUCache[str, _Project] = LRUCache(_MAX_PROJECTS)
        self._queue: deque[tuple[_Project, Flag]] = deque()
        self._gets: TTLCache[Vm, _Call] = TTLCache(10_000, FRESH_SECONDS, clock.monotonic)
        self._listers = self._getters = 0  # threads at work
        self._breaker_open = False
        self._logged: TTLCache[tuple[str, str], bool] = TTLCache(1000, RELIST_SECONDS, clock.monotonic)
        self._closed = clock.flag()
        self._saved = SavedListings(folder) if folder else None
        if self._saved:
            self.remember(self._saved.load())
        self._list_what_is_due()
        clock.start("compute schedule", self._keep_listing)

    def policy(self, vm: Vm) -> Policy | None:
        return self._look_up(vm, self._cache.policy)

    def status_of(self, vm: Vm) -> VmStatus | None:
        if not is_addressable(vm):
            return None
        status = self._look_up(vm, self._cache.status_of)
        with self._lock:
            return status or (VmStatus(UNREADABLE) if self._cache.has_listed(vm.project) else None)

    def host_left(self, vm: Vm, time: datetime) -> str | None:
        with self._lock:
            return self._cache.hosts.left(vm, time)

    def count(self, project: str, label: str, value: str) -> int | None:
        with self._lock:
            return self._cache.count(project, label, value)

    def running(self, project: str, label: str, value: str) -> frozenset[str] | None:
        with self._lock:
            known = self._named.get(project) or self._others.get(project)
            listing = known.listing if known and not known.unreadable else None
            if listing and listing.complete and self._clock.now() - listing.asked_at < _MAX_LISTING_AGE:
                return self._cache.running(project, label, value)
            return None

    def notices(self) -> list[tuple[Vm, Notice]]:
        """As of the last listings. Waits only for a project's first one."""
        for project in self._list_what_is_due():
            self._await_first_listing(project)
        with self._lock:
            return self._cache.notices()

    def listings(self) -> list[Listing]:
        return [each.listing for each in self._watched() if each.listing]

    def unreadable(self) -> dict[str, Unreadable]:
        with self._lock:
            return {each.id: each.unreadable for each in self._watched() if each.unreadable}

    def has_tried_all(self) -> bool:
        return all(each.listing or each.unreadable for each in self._watched())

    def remember(self, listings: Iterable[Listing]) -> None:
        """Takes policies from before a restart. The statuses are too old to be given out again."""
        with self._lock:
            for listing in listings:
                # If projects are named, one that is no longer among them is no longer watched.
                if listing.project in self._named or not self._named:
                    self._project(listing.project).watched = True
                    self._cache.remember(listing)

    def close(self) -> None:
        """Makes no further request, and frees whoever waits. Look-ups then answer from the cache.

        A request that hangs is left to its timeout, on a thread that holds up neither this nor the exit.
        """
        with self._lock:
            self._closed.set()
            self._queue.clear()
            listings = [each.call for each in (*self._named.values(), *self._others.values()) if each.call]
            for call in (*listings, *self._gets.values()):
                call.done.set()
        self._api.close()

    # Look-ups. They wait only while the lock is free.

    def _look_up(self, vm: Vm, read: Callable[[Vm], _T | None]) -> _T | None:
        def cached() -> _T | None:
            with self._lock:
                return read(vm)

        if self._closed.is_set() or not is_addressable(vm):
            return cached()
        project = self._project(vm.project)
        if project.listing is None:
            self._list_early(project)
            self._await_first_listing(project)
        if (answer := cached()) is not None:
            return answer
        if self._gets_made(project) >= _GETS_BEFORE_LISTING:
            self._list_early(project)
            if not project.unreadable:
                self._wait(project.call, LISTING_WAIT)
            with self._lock:
                if (answer := read(vm)) is not None or self._cache.status_of(vm):
                    return answer  # a get would say no more than the listing has
        if (get := self._start_get(project, vm)) and not self._wait(get, GET_WAIT):
            with self._lock:
                self._breaker_open, project.gets = True, _MAX_GETS
        return cached()

    def _wait(self, call: _Call | None, seconds: float) -> bool:
        """False if the caller waited in vain."""
        left = call.began + seconds - self._clock.monotonic() if call else 0
        return call.done.wait(left) if call and left > 0 and not self._breaker_open else True

    def _await_first_listing(self, project: _Project) -> None:
        if not (project.listing or project.unreadable):
            self._wait(project.call, LISTING_WAIT)

    def _project(self, name: str) -> _Project:
        with self._lock:
            return self._named.get(name) or self._others.setdefault(name, _Project(name, watched=False))

    def _watched(self) -> list[_Project]:
        with self._lock:
            others = (each for each in self._others.values() if each.watched) if self._others else ()
            return [*self._named.values(), *others]

    # The get.

    def _gets_made(self, project: _Project) -> int:
        with self._lock:
            if (now := self._clock.monotonic()) - project.gets_since >= FRESH_SECONDS:
                project.gets, project.gets_since = 0, now
            return project.gets

    def _start_get(self, project: _Project, vm: Vm) -> _Call | None:
        with self._lock:
            allowed = self._gets_made(project) < _MAX_GETS and self._getters < _MAX_GETS_AT_ONCE
            if allowed and vm not in self._gets and not self._closed.is_set():
                project.gets += 1
                self._getters += 1
                began = self._clock.monotonic()
                done = self._clock.start("compute get", lambda: self._get(project, vm, began))
                self._gets[vm] = _Call(began, done)
            return self._gets.get(vm)

    def _get(self, project: _Project, vm: Vm, began: float) -> None:
        try:
            instance = self._api.instance(vm)
            seconds = self._clock.monotonic() - began
            with self._lock:
                self._breaker_open = seconds >= GET_WAIT
                project.gets += int(seconds / _USUAL_GET_SECONDS)
                if instance:
                    self._cache.saw(instance, began)
                else:
                    self._cache.saw_none(vm, began)
                new_mig = instance and self._cache.lacks_mig(instance)
            if new_mig and self._clock.monotonic() - project.migs_listed >= FRESH_SECONDS:
                self._list_migs(project)
        except Exception as error:
            failure = self._report(project, error)
            with self._lock:
                project.gets = _MAX_GETS
                # Otherwise an outage would cost a wait for the first listing of each new project.
                self._breaker_open |= failure.transient and project.listing is None
        finally:
            with self._lock:
                self._getters -= 1

    # The listing.

    def _keep_listing(self) -> None:
        while not self._closed.wait(_CHECK_SECONDS):
            self._list_what_is_due()

    def _list_what_is_due(self) -> list[_Project]:
        with self._lock:
            projects, now = self._watched(), self._clock.monotonic()
            for project in projects:
                period = FRESH_SECONDS if project.unreadable else RELIST_SECONDS
                if project.call is None or now - project.call.began > period:
                    self._queue_listing(project, self._queue.append)
            return projects

    def _list_early(self, project: _Project) -> None:
        """Ahead of the regular listings, since an alert is waiting. At most once in FRESH_SECONDS."""
        with self._lock:
            now, under_way = self._clock.monotonic(), project.call and not project.call.done.is_set()
            if not under_way and now - project.listed_early > FRESH_SECONDS:
                project.listed_early = now
                self._queue_listing(project, self._queue.appendleft)

    def _queue_listing(self, project: _Project, add: Callable[[tuple[_Project, Flag]], None]) -> None:
        under_way = project.call and not project.call.done.is_set()
        if under_way or self._closed.is_set() or len(self._queue) >= len(self._named) + _MAX_PROJECTS:
            return
        project.call = _Call(self._clock.monotonic(), self._clock.flag())
        add((project, project.call.done))
        if self._listers < _MAX_LISTINGS_AT_ONCE:
            self._listers += 1
            self._clock.start("compute listing", self._work_through_queue)

    def _work_through_queue(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._listers -= 1
                    return
                project, done = self._queue.popleft()
            began = self._clock.now()
            try:
                self._list(project)
            except Exception as error:
                self._note_failed_listing(project, began, self._report(project, error))
            if project.unreadable:
                project.listed_early = self._clock.monotonic()  # a failure is not retried at once
            done.set()

    def _list(self, project: _Project) -> None:
        # First, so that the VMs of every page find their MIG, and its reply has set the clock.
        self._list_migs(project)
        asked_at, gaps = self._clock.now(), Gaps(set(), set())
        began = page_asked = self._clock.monotonic()
        for page in self._api.instances(project.id):
            with self._lock:
                self._breaker_open = False
                for instance in page.items:
                    self._cache.saw(instance, page_asked)
            gaps.zones.update(page.unreachable)
            gaps.names.update(page.unreadable)
            for name, why in page.unreadable.items():
                self._report(project, GoogleError("a VM could not be read", f"{name}: {why}"))
            page_asked = self._clock.monotonic()
        with self._lock:
            shown, known = self._cache.saw_all(project.id, began, gaps)
        # Saved before it is given out, or `watch --once` could exit in between.
        if self._saved:
            self._saved.save(Listing(project.id, asked_at, known, complete=not any(gaps)))
        with self._lock:
            zones = frozenset(self._cache.zones[project.id])
            project.listing = Listing(project.id, asked_at, shown, not any(gaps), zones)
            project.watched, project.unreadable = True, None

    def _list_migs(self, project: _Project) -> None:
        project.migs_listed = self._clock.monotonic()
        try:
            groups = [group for page in self._api.groups(project.id) for group in page.items]
        except GoogleError as error:
            self._report(project, error)  # a VM's own policy is worth having without its MIG's
            return
        with self._lock:
            self._cache.saw_migs(project.id, groups)

    def _note_failed_listing(self, project: _Project, began: datetime, error: GoogleError) -> None:
        with self._lock:
            project.unreadable = Unreadable(
                project.unreadable.since if project.unreadable else began, str(error)
            )
            deleted = error.kind == "no project" and project.id not in self._named
            project.watched &= not deleted
        if deleted and self._saved:
            self._saved.forget(project.id)

    def _report(self, project: _Project, error: Exception) -> GoogleError:
        """Logs each cause once in a while."""
        if not isinstance(error, GoogleError):
            # Only the type is named, since the text could quote a VM's metadata.
            error = GoogleError("a bug in hostwatch", type(error).__name__)
        with self._lock:
            if self._closed.is_set() or (project.id, error.cause) in self._logged:
                return error
            self._logged[project.id, error.cause] = True
        log.warning("Compute Engine, project %s: %s", project.id, error)
        return error
