"""The fleet as the Compute API shows it.

Every call runs in a small pool of threads, and its answer goes into the cache. A look-up only chooses which
call to start and how long to wait for it, so nothing that the API does holds an alert for more than seconds.

A few VMs are fetched one by one. Past a small allowance their zone is listed instead, which costs one
call for 500 VMs.
"""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

from cachetools import LRUCache, TTLCache

from pipeline.core.errors import InputError
from pipeline.core.model.events import Notice, Vm
from pipeline.core.model.fleet import VmStatus
from pipeline.core.model.inventory import Instance, ManagedGroup
from pipeline.core.model.policy import Policy
from pipeline.sources.fleet.cache import FRESH_SECONDS, FleetCache
from pipeline.sources.fleet.compute_api import ComputeApi, ComputeError, ResultPage, is_addressable
from pipeline.sources.fleet.hosts import HostLog
from pipeline.sources.fleet.inventory import Inventory
from pipeline.sources.fleet.pool import Pool
from pipeline.sources.google_api import check_projects

log = logging.getLogger(__name__)

LISTING_WAIT = 3.0  # from the start of a listing, and so shared by all who wait for it
GET_WAIT = 2.0
RELIST_SECONDS = 300
_REFRESH_CHECK_SECONDS = 60
_GETS = 10  # how many VMs of a project may be fetched one by one in FRESH_SECONDS
_USUAL_GET_SECONDS = 0.3  # a slower one counts as several
_EXTRA_GETS = 50  # for VMs that are about to be called overdue, while their zone is still being listed
_GETS_AT_ONCE = 8
_LISTINGS_AT_ONCE = 4
_CLOSE_WAIT = 1.0
# Far above real use. A VM can name any project or zone in a log entry of its own.
_MAX_PROJECTS = 2000
_MAX_ZONE_LISTINGS = 50

_T = TypeVar("_T")


@dataclass
class _Call:
    began: float  # on the fleet's clock
    wait_until: float  # on time.monotonic
    done: threading.Event

    def wait(self) -> bool:
        return self.done.wait(max(0, self.wait_until - time.monotonic()))

    def is_older_than(self, seconds: float, now: float) -> bool:
        return self.done.is_set() and now - self.began > seconds


@dataclass
class _Project:
    id: str
    listing: _Call | None = None
    zone_listings: dict[str, _Call] = field(default_factory=dict)
    listed: bool = False  # one listing has reached its end
    failing: bool = False  # its last listing failed
    migs_due: float = float("-inf")  # when its MIGs may be listed again
    gets_due: float = float("-inf")  # when `gets_left` is refilled
    gets_left: float = 0  # below zero while the extra ones are used


class LiveFleet:
    """Thread-safe. Lists `projects` at once, and any other project when one of its VMs is asked about."""

    def __init__(self, projects: Sequence[str], *, clock: Callable[[], float] = time.monotonic) -> None:
        check_projects(projects)
        self._clock = clock
        self._api = ComputeApi()
        self._lock = threading.RLock()
        self._cache = FleetCache(clock)
        self._hosts = HostLog(clock)
        self._named = {project: _Project(project) for project in projects}
        self._others: LRUCache[str, _Project] = LRUCache(_MAX_PROJECTS)
        self._gets: TTLCache[Vm, _Call] = TTLCache(10_000, FRESH_SECONDS, clock)
        self._logged: TTLCache[tuple[str, str], bool] = TTLCache(1000, RELIST_SECONDS, clock)
        # False once a wait has run out. From then on nobody waits, until a call is answered in time.
        self._responsive = True
        # Three pools, so that what an alert waits for does not queue behind routine listings.
        self._get_pool = Pool("compute get", _GETS_AT_ONCE)
        self._zone_pool = Pool("compute zone", _LISTINGS_AT_ONCE)
        self._project_pool = Pool("compute project", _LISTINGS_AT_ONCE)
        self._closed = threading.Event()
        self._relist()
        self._refresher = threading.Thread(
            target=_keep_refreshing,
            args=(weakref.WeakMethod(self._relist), self._closed),
            name="compute refresher",
            daemon=True,
        )
        self._refresher.start()

    def policy(self, vm: Vm) -> Policy | None:
        return self._look_up(vm, self._cache.policy)

    def status_of(self, vm: Vm) -> VmStatus | None:
        return self._look_up(vm, self._cache.status_of, _EXTRA_GETS) if is_addressable(vm) else None

    def host_left(self, vm: Vm, time: datetime) -> str | None:
        with self._lock:
            return self._hosts.left(vm, time)

    def count(self, project: str, label: str, value: str) -> int | None:
        with self._lock:
            return self._cache.count(project, label, value)

    def notices(self) -> list[tuple[Vm, Notice]]:
        """As of the last listings. Waits only for a project's first one."""
        for project in self._relist():
            self._await_first_listing(project)
        with self._lock:
            return self._cache.notices()

    def close(self) -> None:
        """Makes no further request, and frees whoever waits. Look-ups then answer from the cache.

        A request that hangs is left to its timeout, on a thread that holds up neither this nor the exit.
        """
        self._closed.set()
        self._api.close()
        pools = (self._get_pool, self._zone_pool, self._project_pool)
        threads = [self._refresher, *(thread for pool in pools for thread in pool.close())]
        deadline = time.monotonic() + _CLOSE_WAIT
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _look_up(self, vm: Vm, read: Callable[[Vm], _T | None], extra_gets: int = 0) -> _T | None:
        if not is_addressable(vm):
            with self._lock:
                return read(vm)
        with self._lock:
            project = self._named.get(vm.project) or self._others.get(vm.project)
            if project is None:
                project = self._others[vm.project] = _Project(vm.project)
            self._list_if_due(project)
        self._await_first_listing(project)
        with self._lock:
            if (answer := read(vm)) is not None:
                return answer
            get = self._start_get(project, vm)
            listing = None if get else self._start_zone_listing(project, vm.zone)
        if listing and self._responsive and not project.failing and not listing.wait():
            # A large zone takes longer to list than we can wait.
            with self._lock:
                get = self._start_get(project, vm, extra_gets) if read(vm) is None else None
        if get and self._responsive and not get.wait():
            with self._lock:
                self._responsive, project.gets_left = False, -_EXTRA_GETS
        with self._lock:
            return read(vm)

    def _await_first_listing(self, project: _Project) -> None:
        if project.listing and self._responsive and not (project.listed or project.failing):
            project.listing.wait()

    def _relist(self) -> list[_Project]:
        with self._lock:
            # A project that refuses us is left alone, unless we need a call to learn that the API is back.
            others = (each for each in self._others.values() if each.listed or not self._responsive)
            projects = [*self._named.values(), *others]
            for project in projects:
                self._list_if_due(project)
        return projects

    # Starting calls. The lock is held.

    def _list_if_due(self, project: _Project) -> None:
        period = RELIST_SECONDS if project.listed and not project.failing else FRESH_SECONDS
        if project.listing is None or project.listing.is_older_than(period, self._clock()):
            project.listing = self._start(
                self._project_pool, project, LISTING_WAIT, lambda: self._list(project, None)
            )

    def _start_get(self, project: _Project, vm: Vm, extra_gets: int = 0) -> _Call | None:
        if (now := self._clock()) >= project.gets_due:
            project.gets_due, project.gets_left = now + FRESH_SECONDS, _GETS
        if vm not in self._gets and project.gets_left + extra_gets >= 1:
            project.gets_left -= 1
            self._gets[vm] = self._start(self._get_pool, project, GET_WAIT, lambda: self._get(project, vm))
        return self._gets.get(vm)

    def _start_zone_listing(self, project: _Project, zone: str) -> _Call | None:
        if project.listing and not (project.listed or project.listing.done.is_set()):
            return None  # the first listing is on its way to this zone
        now, calls = self._clock(), project.zone_listings
        for stale in [each for each, call in calls.items() if call.is_older_than(FRESH_SECONDS, now)]:
            del calls[stale]
        if zone not in calls and len(calls) < _MAX_ZONE_LISTINGS:
            calls[zone] = self._start(
                self._zone_pool, project, LISTING_WAIT, lambda: self._list(project, zone)
            )
        return calls.get(zone)

    def _start(self, pool: Pool, project: _Project, wait: float, work: Callable[[], None]) -> _Call:
        def run() -> None:
            try:
                work()
            except ComputeError as error:
                self._warn(project, error)

        return _Call(self._clock(), time.monotonic() + wait, pool.submit(run))

    # The calls, which run in the pools.

    def _get(self, project: _Project, vm: Vm) -> None:
        began, stopwatch = self._clock(), time.monotonic()
        try:
            instance = self._api.instance(vm)
        except ComputeError as error:
            with self._lock:
                project.gets_left = -_EXTRA_GETS
                if error.transient and not project.listed:
                    self._responsive = False  # or an outage would cost a wait for each new project
            raise
        seconds = time.monotonic() - stopwatch
        with self._lock:
            self._responsive = seconds < GET_WAIT
            project.gets_left -= int(seconds / _USUAL_GET_SECONDS)
            if instance:
                self._cache.saw(instance, began)
                self._hosts.saw(instance, datetime.now(UTC))
            else:
                self._cache.saw_none(vm, began)
        if instance and self._cache.lacks_mig(instance):
            self._list_migs(project)

    def _list(self, project: _Project, zone: str | None) -> None:
        if zone is None:
            self._list_migs(project)  # first, so that the VMs of every page find their MIG
        try:
            new_migs = self._list_instances(project, zone)
        except ComputeError:
            project.failing = True
            raise
        project.listed, project.failing = project.listed or zone is None, False
        if zone and new_migs:
            self._list_migs(project)

    def _list_instances(self, project: _Project, zone: str | None) -> bool:
        """Says whether a VM belongs to a MIG that we have no record of."""
        began = asked = self._clock()
        unreachable: set[str] = set()
        whole, new_migs = True, False
        for page in self._timed(self._api.instances(project.id, zone)):
            with self._lock:
                for instance in page.items:
                    self._cache.saw(instance, asked)
                    self._hosts.saw(instance, datetime.now(UTC))
                new_migs = new_migs or any(map(self._cache.lacks_mig, page.items))
            unreachable |= page.unreachable
            if page.unreadable:
                whole = False
                self._warn(project, ComputeError("a VM could not be read", page.unreadable[0]))
            asked = self._clock()
        with self._lock:
            self._cache.saw_all(project.id, zone, began, unreachable, whole=whole)
        return new_migs

    def _list_migs(self, project: _Project) -> None:
        with self._lock:
            if self._clock() < project.migs_due:
                return
            project.migs_due = self._clock() + FRESH_SECONDS
        try:
            pages = list(self._api.groups(project.id))
        except ComputeError as error:
            self._warn(project, error)  # a VM's own policy is worth having without its MIG's
            return
        with self._lock:
            self._cache.saw_migs(project.id, [group for page in pages for group in page.items])

    def _timed(self, pages: Iterator[_T]) -> Iterator[_T]:
        """Passes the pages on. One that came quickly shows that the API is responsive again."""
        stopwatch = time.monotonic()
        for page in pages:
            if time.monotonic() - stopwatch < GET_WAIT:
                self._responsive = True
            yield page
            stopwatch = time.monotonic()

    def _warn(self, project: _Project, error: ComputeError) -> None:
        with self._lock:
            if self._closed.is_set() or (project.id, error.cause) in self._logged:
                return
            self._logged[project.id, error.cause] = True
        log.warning("Compute Engine, project %s: %s", project.id, error)


def _keep_refreshing(relist: Callable[[], Callable[[], object] | None], closed: threading.Event) -> None:
    """Lists again even when no entry comes, since a VM that has been deleted can no longer be looked up.

    `relist` is a weak reference, and is not held between rounds, so this ends with a fleet that was dropped.
    """
    while not closed.wait(_REFRESH_CHECK_SECONDS) and (method := relist()):
        method()
        del method


def list_inventory(projects: Sequence[str]) -> Inventory:
    """Every VM and MIG of these projects, or an InputError: an audit of part of a fleet would mislead."""
    check_projects(projects)
    api = ComputeApi()
    instances: list[Instance] = []
    groups: list[ManagedGroup] = []
    for project in dict.fromkeys(projects):
        try:
            instances += _every_item(api.instances(project))
            groups += _every_item(api.groups(project))
        except ComputeError as error:
            raise InputError(f"Compute Engine, project {project}: {error}") from error
    return Inventory(instances, groups)


def _every_item(pages: Iterator[ResultPage[_T]]) -> Iterator[_T]:
    for page in pages:
        if page.unreachable:
            raise ComputeError("part of it cannot be reached just now", ", ".join(sorted(page.unreachable)))
        if page.unreadable:
            raise ComputeError("a VM or group could not be read", page.unreadable[0])
        yield from page.items
