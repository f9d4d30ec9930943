"""The five promises. It reads the truth, the receivers and `status`, and never hostwatch's own records."""

import re
from collections import Counter
from math import inf

from pipeline.report.status.query import read_status
from pipeline.report.store.folder import Folder
from tests.support.timeline import HOUR, MINUTE, at, seconds

TEN_MINUTES = 10 * MINUTE
LISTING = 7 * MINUTE  # the longest from a change until a listing shows it
DUE_BACK = 7 * MINUTE  # as the manual has it: 5.5 minutes and 90 s. Local SSD recovery adds an hour


class Violation(AssertionError):
    pass


class Judge:
    def __init__(self, world):
        self.world, self.truth, self.receivers, self.process = (
            world,
            world.truth,
            world.receivers,
            world.process,
        )
        self.checks, self._covered_at = Counter(), {}
        self._owed_since, self._asked_status, self._well_since = {}, set(), inf
        self.receivers.on_message = self._check_message

    def look(self):
        """Says whether all is well, so that the next look can wait for a change."""
        now = self.truth.now
        self._note_what_listings_could_show(now)
        self._owed_since = {name: self._owed_since.get(name, now) for name in self._owed(now)}
        beating = now - self.receivers.beat_at <= 75
        steady = beating and now - self.receivers.beating_since >= TEN_MINUTES
        for name, since in self._owed_since.items():
            if now - since >= TEN_MINUTES:
                self.checks["pages owed"] += 1
                # One page may close a moment before the one that replaces it opens.
                if not steady or self._is_paged(name, now):
                    self._covered_at[name] = now
                elif now - max(self._covered_at.get(name, 0), since + TEN_MINUTES - MINUTE) > 90:
                    raise Violation(f"1: nobody is paged about {name}, and the heartbeat beats")
                self._check_status(name, since, now)
        if steady and now - self.receivers.well_since["chat"] >= TEN_MINUTES:
            for message in self.receivers.chat.values():
                self._check_offer(message, now - TEN_MINUTES)
        if self.world.routine and self.receivers.rang:
            raise Violation("5: a world with only routine events has paged someone")

        self._well_since = min(self._well_since, now) if self._all_is_well(now) else inf
        self._well_since = max(self._well_since, self.world.mended_at)  # a fault can fit between two looks
        if now - self._well_since < TEN_MINUTES:
            return False
        left = [text for text in self.receivers.pages.values() if "data lost" not in text]
        # A replica that is not known to have kept its data counts as rebuilding from when it is seen.
        may_rebuild = self.truth.data_in_doubt and now - self._well_since < HOUR + TEN_MINUTES
        if wrong := [text for text in left if not (may_rebuild and text.startswith("CRITICAL  Group"))]:
            raise Violation(f"4: all is well, and a page is open: {wrong[0]}")
        if not beating:
            raise Violation("4: all is well, and the heartbeat has stopped")
        if left:
            self.checks["minutes paged for data in doubt"] += 1
            return False
        self.checks["quiet spells"] += 1
        self.truth.data_in_doubt &= now - self._well_since < HOUR + TEN_MINUTES
        self.receivers.pages.clear()  # a person closes those about lost data
        return True

    def _note_what_listings_could_show(self, now):
        watched_since = max(self.process.up_since, self.world.compute_well_since)
        for machine in self.truth.machines.values():
            outage = machine.outage
            if machine.status == "REPAIRING" and now - max(outage.since, watched_since) >= 2 * LISTING:
                outage.listed_at = min(outage.listed_at, now)

    def _owed(self, now):
        for machine in (*self.truth.replicas, self.truth.solo, self.truth.web):
            if machine.outage and machine.outage.by_google and self._needs_a_person(machine, now):
                yield machine.vm.name
        off = [each for each in self.truth.replicas if self._is_known_unavailable(each, now)]
        taken = (each.outage.known_at <= now if each.outage else True for each in off)
        if len(off) >= 2 and ("Group orders" in self._owed_since or any(taken)):
            yield "Group orders"

    def _needs_a_person(self, machine, now):
        outage = machine.outage
        if outage.stopped:
            return max(outage.known_at, outage.stop_logged_at, outage.failed_start_at) <= now
        if not machine.restarts:
            return outage.known_at <= now
        counted_from = outage.since if outage.logged_at <= now else outage.listed_at - LISTING
        return outage.known_at <= now and now >= counted_from + DUE_BACK + HOUR * machine.replica

    def _is_known_unavailable(self, machine, time):
        if outage := machine.outage:
            return min(outage.known_at, outage.stop_logged_at) <= time
        return machine.blank_known_at <= time and self.truth.now < machine.blank_until

    def _is_paged(self, name, now):
        def is_about(text):
            return text.startswith("CRITICAL") and re.search(
                rf"\b{name}\b", text if "Storm" in text else text.splitlines()[0]
            )

        if any(map(is_about, self.receivers.pages.values())):
            return True
        stands_in = self.process.backup and now - self.receivers.well_since["pager"] < TEN_MINUTES
        return stands_in and any(is_about(each["text"]) for each in self.receivers.chat.values())

    def _check_status(self, name, since, now):
        """It costs as much as a simulated day, so only some outages are asked about."""
        if (name, since) not in self._asked_status:
            self._asked_status.add((name, since))
            if len(self._asked_status) % 8 == 1:
                self.checks["status"] += 1
                if read_status(Folder(self.process.out), at(now)).all_clear:
                    raise Violation(f"2: status gives the all-clear while {name} is down")

    def _check_message(self, message):
        if self.truth.log_fault is None and self.truth.now - self.world.log_well_since >= TEN_MINUTES:
            self._check_offer(message, min(seconds(message["created_at"]), self.truth.now) - 5 * MINUTE)

    def _check_offer(self, message, known_by):
        if message["state"] == "firing" and "--discard-local-ssd" in message["text"]:
            self.checks["offers to discard"] += 1
            others = [each for each in self.truth.replicas if each.vm.name not in message["instance_names"]]
            if all(self._is_known_unavailable(each, known_by) for each in others):
                raise Violation(f"3: an alert offers to discard the last copy: {message['title']}")

    def _all_is_well(self, now):
        machines = self.truth.machines.values()
        down = any(each.outage or now < each.blank_until for each in machines)
        return not (
            down or self.world.faults or now < self.truth.last_entry_at or self.process.up_since > now
        )
