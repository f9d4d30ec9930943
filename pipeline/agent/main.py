#!/usr/bin/env python3
"""Watches this Compute Engine VM for maintenance and preemption, and prints one JSON line per change."""

# VMs fetch this file alone, so it holds the whole agent and needs only Python 3.9's standard library.
# Every key, hook and report has a thread of its own, so that none of them can hold up another.

from __future__ import annotations

import argparse
import http.client
import json
import math
import os
import queue
import random
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from datetime import datetime, timezone
from typing import NamedTuple

MAINTENANCE, PREEMPTED, UPCOMING = "maintenance-event", "preempted", "upcoming-maintenance"
# Each key's value while nothing is happening.
QUIET = {MAINTENANCE: "NONE", PREEMPTED: "FALSE", UPCOMING: None}
ACTIONS = {
    (MAINTENANCE, "MIGRATE_ON_HOST_MAINTENANCE"): "migrate",
    (MAINTENANCE, "TERMINATE_ON_HOST_MAINTENANCE"): "terminate",
    (PREEMPTED, "TRUE"): "preempt",
}
WARNING_SECONDS = {"migrate": 60, "terminate": 3600, "preempt": 30}
FACTS = ("instance/machine-type", "instance/name", "instance/zone", "instance/id", "project/project-id")
TEN_MINUTE_MACHINES = ("a3-ultragpu-", "a4-", "a4x-")
NO_ETAG = "0"
NO_NOTICE = "no notifications have been received"
# Addresses, since a VM's own DNS may be down or not know Google's names. The second is for IPv6-only VMs.
METADATA_ADDRESSES = ("169.254.169.254", "[fd20:ce::254]")

LONG_POLL_SECONDS = 10  # Short, because it takes this long to notice that a connection has died.
REQUEST_SECONDS = 3
NOTICE_POLL_SECONDS = 10
FIND_SERVER_SECONDS = 3
FACTS_SECONDS = 0.5  # After this, watching starts even without the VM's name and type.
NOTICE_LEAD_SECONDS = 3600
COMPLAIN_AFTER_SECONDS = 10  # Brief errors are routine.
REPORT_SECONDS = 600
MIN_HOOK_SECONDS = 150  # A Spot VM can be set to get 120 s of notice before its 30 s of shutdown.
WIND_UP_SECONDS = 2  # The time that a hook gets to finish before each harder way of stopping it.
STOP_SECONDS = 25  # Inside the 30 s that a preempted VM has for shutting down.


class RequestError(Exception):
    """A request gave nothing of use. `busy` means that the right server is there, but cannot answer now."""

    def __init__(self, cause: str, *, busy: bool, status: int = 0, body: str = "") -> None:
        super().__init__(cause)
        self.busy, self.status, self.body = busy, status, body


class HostWarning(NamedTuple):
    key: str
    action: str
    seconds_left: int
    hook_seconds: int  # The default time limit of its hooks.
    seen_at: str


def warning_for(key: str, value: str, machine_type: str, seen_at: str) -> HostWarning | None:
    if not (action := ACTIONS.get((key, value))):
        return None
    least = most = WARNING_SECONDS[action]
    if action == "terminate":
        if machine_type.startswith(TEN_MINUTE_MACHINES):
            least = most = 600
        elif not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)+", machine_type):
            # With no machine type, promise only the shortest notice, but let the hook use the longest.
            least = 600
    return HostWarning(key, action, least, max(most, MIN_HOOK_SECONDS), seen_at)


def parse_notice(body: str) -> dict[str, object] | None:
    """Picks fields out by name, as they come in text lines, JSON, or JSON without commas, in either case."""
    if body.strip('"') in ("", "NONE", "{}", "null") or NO_NOTICE in body:
        return None

    def field(name: str) -> str | None:
        pattern = rf"""\b{name.replace("_", "_?")}(?:["']?\s*:\s*|[ \t]+)["']?(?!null\b)([\w:.+-]+)"""
        match = re.search(pattern, body, re.IGNORECASE)
        return match[1].upper() if match else None

    def in_utc(text: str | None) -> str | None:
        if not text:
            return None
        try:
            moment = datetime.strptime(re.sub(r"\.\d+", "", text), "%Y-%m-%dT%H:%M:%S%z")
            return moment.astimezone(timezone.utc).isoformat().replace("+00:00", "Z")
        except (ValueError, OverflowError):
            raise RequestError("a notice with an unreadable time", busy=False) from None

    notice: dict[str, object] = {
        "type": field("(?:maintenance_)?type"),
        "maintenance_status": field("maintenance_status"),
        "can_reschedule": {"TRUE": True, "FALSE": False}.get(field("can_reschedule") or ""),
        # An older notice has only `startTimeWindow`, with the earliest and the latest time of the start.
        "window_start_time": in_utc(field("window_start_time") or field("earliest")),
        "window_end_time": in_utc(field("window_end_time")),
        "latest_window_start_time": in_utc(field("latest_window_start_time") or field("latest")),
    }
    if all(value is None for value in notice.values()):
        raise RequestError("an answer that is not a notice", busy=False)
    return notice


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def write_line(descriptor: int, line: str) -> None:
    # One unbuffered write keeps threads' lines apart. If the pipe has closed, hooks must still run.
    with suppress(OSError):
        os.write(descriptor, f"{line}\n".encode(errors="replace"))


def say(message: str) -> None:
    write_line(2, f"hostwatch-agent: {message}")


def spawn(task: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=task, args=args, daemon=True)
    thread.start()
    return thread


def http_error(status: int, body: str = "") -> RequestError:
    return RequestError(
        f"HTTP {status}", busy=status in (408, 429) or status >= 500, status=status, body=body
    )


def network_error(error: Exception, *, busy: bool) -> RequestError:
    # The exception's full text is left out, since it may quote a token that was sent or received.
    return RequestError(getattr(error, "strerror", None) or type(error).__name__, busy=busy)


def metadata_hosts(environment: Mapping[str, str]) -> Sequence[str]:
    override = environment.get("GCE_METADATA_HOST")
    return (override,) if override else METADATA_ADDRESSES


def connect(hosts: Sequence[str]) -> http.client.HTTPConnection:
    """Uses the first host that answers. The metadata server refuses proxies, and http.client uses none."""
    errors = []
    for host in hosts:
        try:
            connection = http.client.HTTPConnection(host, timeout=REQUEST_SECONDS)
            connection.connect()
            return connection
        except (OSError, http.client.HTTPException) as error:
            errors.append(error)
    raise network_error(errors[0], busy=False)


def read_metadata(hosts: Sequence[str], path: str, timeout: float = REQUEST_SECONDS) -> tuple[str, str]:
    """Returns the value and its etag."""
    try:
        with closing(connect(hosts)) as connection:
            connection.sock.settimeout(timeout)
            connection.request("GET", f"/computeMetadata/v1/{path}", headers={"Metadata-Flavor": "Google"})
            response = connection.getresponse()
            body = response.read().decode(errors="replace").strip()
    except (OSError, http.client.HTTPException) as error:
        raise network_error(error, busy=True) from None
    if response.status != 200:
        raise http_error(response.status, body)
    return body, response.getheader("ETag", NO_ETAG)


class Backoff:
    """Slows down the retries of one task, and prints one line if its error lasts."""

    def __init__(self, task: str, longest: float) -> None:
        self.task, self.longest = task, longest
        self.pause, self.failing_since, self.complained = 0.1, math.inf, False

    def worked(self, *, keep_pace: bool = False) -> None:
        if self.complained:
            say(f"can {self.task} again")
        self.failing_since, self.complained = math.inf, False
        if not keep_pace:
            self.pause = 0.1

    def failed(self, error: RequestError) -> None:
        self.failing_since = min(self.failing_since, time.monotonic())
        if not self.complained and time.monotonic() - self.failing_since > COMPLAIN_AFTER_SECONDS:
            say(f"cannot {self.task} ({error}); still trying")
            self.complained = True
        self.wait()

    def wait(self) -> None:
        time.sleep(self.pause * random.uniform(0.8, 1))
        self.pause = min(self.pause * 2, self.longest)


class Hooks:
    """Runs the user's command. Hooks of one key run in order; the two keys never wait for each other."""

    def __init__(self, command: str, timeout: float | None) -> None:
        self.command, self.timeout = command, timeout
        self.newest: dict[str, tuple[HostWarning, threading.Thread]] = {}
        self.cancelled = False

    def start(self, warning: HostWarning, phase: str, variables: dict[str, str]) -> threading.Thread:
        before = self.newest[warning.key][1] if warning.key in self.newest else None
        thread = threading.Thread(target=self.run, args=(warning, phase, variables, before), daemon=True)
        self.newest[warning.key] = warning, thread
        thread.start()
        return thread

    def run(
        self, warning: HostWarning, phase: str, variables: dict[str, str], before: threading.Thread | None
    ) -> None:
        if before:
            before.join()
        if self.cancelled:
            return
        name, started = f"the {warning.action} {phase} hook", time.monotonic()
        try:
            # Its output goes to stderr, so that stdout stays JSON.
            process = subprocess.Popen(
                self.command,
                shell=True,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=2,
                start_new_session=True,
            )
        except OSError as error:
            say(f"{name} could not start: {error}")
            return
        deadline = started + (self.timeout or warning.hook_seconds)
        while process.poll() is None:
            if self.newest[warning.key][0] is not warning:  # A newer warning's hook waits for this one.
                deadline = min(deadline, time.monotonic() + WIND_UP_SECONDS)
            if self.cancelled or time.monotonic() > deadline:
                self.stop_group(process)
                say(f"stopped {name} after {time.monotonic() - started:.1f} s")
                return
            time.sleep(0.05)
        say(f"{name} exited with status {process.returncode} after {time.monotonic() - started:.1f} s")

    @staticmethod
    def stop_group(process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + WIND_UP_SECONDS
        with suppress(OSError):  # Raised as soon as the group is empty.
            os.killpg(process.pid, signal.SIGTERM)
            while time.monotonic() < deadline:
                time.sleep(0.05)
                process.poll()
                os.killpg(process.pid, 0)
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # A process stuck on a disk outlives SIGKILL.
            process.wait(1)


class NoticeHook(Hooks):
    """Runs the user's command once for each announced window, `lead` seconds before it."""

    def __init__(self, command: str, lead: float) -> None:
        super().__init__(command, None)
        self.lead = lead
        # All runs share this one warning, so a moved window waits for a checkpoint and does not stop it.
        self.warning = HostWarning(UPCOMING, "maintenance", 0, max(math.ceil(lead), MIN_HOOK_SECONDS), "")
        self.window: tuple[str, str] | None = None
        self.ran = False

    def take_if_due(self, notice: Mapping[str, object], at: datetime) -> dict[str, str] | None:
        """Returns the hook's variables the first time that a window is near."""
        start = str(notice["window_start_time"] or notice["latest_window_start_time"] or "")
        end = str(notice["window_end_time"] or "")
        ongoing = notice["maintenance_status"] == "ONGOING"
        if (start, end) != self.window:
            self.window, self.ran = (start, end), False
            if not start and not ongoing:
                say("the maintenance notice has no start time, so its hook waits for one")
        if ongoing:
            seconds_left = 0.0
        elif start:
            seconds_left = (datetime.fromisoformat(start.replace("Z", "+00:00")) - at).total_seconds()
        else:
            return None
        if self.ran or seconds_left > self.lead:
            return None
        self.ran = True
        return {
            "HOSTWATCH_SECONDS_LEFT": str(max(0, int(seconds_left))),
            "HOSTWATCH_WINDOW_START": start,
            "HOSTWATCH_WINDOW_END": end,
            "HOSTWATCH_NOTICE_STATUS": str(notice["maintenance_status"] or ""),
        }


class Agent:
    def __init__(
        self, hosts: Sequence[str], hooks: Hooks | None, on_notice: NoticeHook | None, logging_url: str | None
    ) -> None:
        self.hosts, self.hooks, self.on_notice, self.logging_url = hosts, hooks, on_notice, logging_url
        self.facts = dict.fromkeys(FACTS, "")
        self.facts_read = threading.Event()
        self.lock = threading.Lock()
        self.values: dict[str, object] = dict(QUIET)
        self.warnings: dict[str, HostWarning] = {}
        self.work: list[threading.Thread] = []  # Hooks and reports, which a stop waits for.
        self.exits: queue.SimpleQueue[int] = queue.SimpleQueue()  # Safe to use in a signal handler.

    def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup has SIGHUP ignored, and it must stay so.
                signal.signal(number, lambda *_: self.exits.put(0))
        threading.excepthook = self.crash
        spawn(self.read_facts)
        self.facts_read.wait(FACTS_SECONDS)
        spawn(self.watch, MAINTENANCE)
        spawn(self.watch, PREEMPTED)
        spawn(self.poll_notices)
        # A signal that lands on another thread would not end a blocking get().
        while self.exits.empty():
            time.sleep(0.1)
        status = self.exits.get()
        self.stop()
        return status

    def crash(self, failure: threading.ExceptHookArgs) -> None:
        """A dead thread would leave its key unwatched, so exit and let systemd start the agent again."""
        traceback.print_exception(failure.exc_type, failure.exc_value, failure.exc_traceback)
        self.exits.put(1)

    def stop(self) -> None:
        """A preemption and the shutdown's SIGTERM come together, so look once more and let work finish."""
        deadline = time.monotonic() + STOP_SECONDS
        spawn(self.check_preempted).join(1)
        if self.unfinished():
            say(f"waiting up to {STOP_SECONDS} s for hooks and reports; signal again to stop now")
        while self.unfinished() and self.exits.empty() and time.monotonic() < deadline:
            time.sleep(0.05)
        with self.lock:
            all_hooks = [hooks for hooks in (self.hooks, self.on_notice) if hooks]
            for hooks in all_hooks:
                hooks.cancelled = True
            for hooks in all_hooks:
                for _, thread in hooks.newest.values():
                    thread.join()

    def unfinished(self) -> list[threading.Thread]:
        return [thread for thread in self.work if thread.is_alive()]

    def check_preempted(self) -> None:
        with suppress(RequestError):
            if read_metadata(self.hosts, f"instance/{PREEMPTED}")[0] == "TRUE":
                self.observe(PREEMPTED, "TRUE")

    def read_facts(self) -> None:
        # Key by key, since reading the whole directory would fetch the VM's secrets too.
        backoff = Backoff("read the VM's name, zone and type", longest=2)
        while missing := [path for path in FACTS if not self.facts[path]]:
            for path in missing:
                try:
                    self.facts[path] = read_metadata(self.hosts, path)[0].rpartition("/")[2]
                except RequestError as error:
                    backoff.failed(error)
            if not all(self.facts.values()):
                backoff.wait()
        self.facts_read.set()

    def watch(self, key: str) -> None:
        """Google gives a migration's 60 s only to a VM that reads this very key, not its directory."""
        backoff = Backoff(f"read {key}", longest=0.8)
        etag, found, give_up_at = NO_ETAG, False, time.monotonic() + FIND_SERVER_SECONDS
        while True:
            path, timeout = f"instance/{key}", REQUEST_SECONDS
            if long_poll := etag != NO_ETAG:
                path += f"?wait_for_change=true&timeout_sec={LONG_POLL_SECONDS}&last_etag={etag}"
                timeout += LONG_POLL_SECONDS
            asked_at = time.monotonic()
            try:
                value, etag = read_metadata(self.hosts, path, timeout)
                if not re.fullmatch("TRUE|FALSE" if key == PREEMPTED else "[A-Z][A-Z0-9_]+", value):
                    raise RequestError("an answer that is not a value of this key", busy=False)
            except RequestError as error:
                if error.busy:
                    give_up_at = time.monotonic() + FIND_SERVER_SECONDS
                elif key == MAINTENANCE and not found and time.monotonic() > give_up_at:
                    host = self.hosts[0]
                    say(f"not on a Compute Engine VM, or {host} is blocked: reading {key} gave: {error}")
                    self.exits.put(2)
                    return
                etag = NO_ETAG
                backoff.failed(error)
                continue
            if key == MAINTENANCE and not found:
                say(f"watching {self.facts['instance/name'] or 'this VM'}")
            found = True
            # A server that answers a long poll at once, with no change, would cause a busy loop.
            too_quick = not self.observe(key, value) and time.monotonic() - asked_at < 1
            backoff.worked(keep_pace=too_quick)
            if too_quick and (long_poll or etag == NO_ETAG):
                backoff.wait()

    def poll_notices(self) -> None:
        """This key is not known to take long polls. After an error the last notice stands."""
        backoff = Backoff(f"read {UPCOMING}", longest=NOTICE_POLL_SECONDS)
        while True:
            try:
                self.observe(UPCOMING, parse_notice(read_metadata(self.hosts, f"instance/{UPCOMING}")[0]))
            except RequestError as error:
                if NO_NOTICE in error.body:
                    self.observe(UPCOMING, None)
                elif error.status != 404:  # Not every machine type has the key.
                    self.run_notice_hook()
                    backoff.failed(error)
                    continue
            self.run_notice_hook()
            backoff.worked()
            time.sleep(NOTICE_POLL_SECONDS)

    def run_notice_hook(self) -> None:
        notice = self.values[UPCOMING]
        if not self.on_notice or not isinstance(notice, dict):
            return
        if variables := self.on_notice.take_if_due(notice, datetime.now(timezone.utc)):
            self.facts_read.wait(REQUEST_SECONDS)  # A drain needs the VM's name, and can wait this long.
            warning = self.on_notice.warning
            variables.update(self.hook_variables(warning, "notice", now()))
            with self.lock:
                self.work.append(self.on_notice.start(warning, "notice", variables))

    def observe(self, key: str, value: object) -> bool:
        """Acts on a value if it is a change, and returns whether it was."""
        with self.lock:
            if value == self.values[key]:
                return False
            self.values[key], seen_at = value, now()
            line = {"time": seen_at, "key": key, "value": value, "action": None, "seconds_left": None}
            self.work = self.unfinished()
            if warning := warning_for(key, str(value), self.facts["instance/machine-type"], seen_at):
                # The same warning can come back after an unknown value, and has then never ended.
                if key not in self.warnings or self.warnings[key].action != warning.action:
                    self.end_warning(key, seen_at)
                    self.begin_warning(warning)
                line.update(action=warning.action, seconds_left=warning.seconds_left)
            elif value == QUIET[key]:
                self.end_warning(key, seen_at)
            elif key != UPCOMING:
                say(f"{key} is {value}, which this agent does not know; no hook runs for it")
        write_line(1, json.dumps(line))
        return True

    def begin_warning(self, warning: HostWarning) -> None:
        self.warnings[warning.key] = warning
        self.start_hook(warning, "begin", warning.seen_at)
        if self.logging_url:
            self.work.append(spawn(self.report, self.logging_url, warning))

    def end_warning(self, key: str, seen_at: str) -> None:
        if key in self.warnings:
            self.start_hook(self.warnings.pop(key), "end", seen_at)

    def start_hook(self, warning: HostWarning, phase: str, seen_at: str) -> None:
        if self.hooks:
            variables = self.hook_variables(warning, phase, seen_at)
            variables["HOSTWATCH_SECONDS_LEFT"] = str(warning.seconds_left if phase == "begin" else 0)
            self.work.append(self.hooks.start(warning, phase, variables))

    def hook_variables(self, warning: HostWarning, phase: str, seen_at: str) -> dict[str, str]:
        return {
            "HOSTWATCH_PHASE": phase,
            "HOSTWATCH_ACTION": warning.action,
            "HOSTWATCH_TIME": seen_at,
            "HOSTWATCH_INSTANCE": self.facts["instance/name"],
            "HOSTWATCH_ZONE": self.facts["instance/zone"],
            "HOSTWATCH_PROJECT": self.facts["project/project-id"],
        }

    def report(self, url: str, warning: HostWarning) -> None:
        name = f"report the {warning.action} warning"
        backoff, deadline = Backoff(name, longest=10), time.monotonic() + REPORT_SECONDS
        self.facts_read.wait(REPORT_SECONDS)
        while self.facts_read.is_set() and time.monotonic() < deadline:
            try:
                write_entry(url, read_token(self.hosts), log_entry(warning, self.facts))
            except RequestError as error:
                if error.busy or error.status == 401:  # The next token may be a fresh one.
                    backoff.failed(error)
                    continue
                say(f"cannot {name}: {error}")
            else:
                say(f"reported the {warning.action} warning")
            return
        say(f"cannot {name}: gave up after {REPORT_SECONDS} s")


def log_entry(warning: HostWarning, facts: dict[str, str]) -> dict[str, object]:
    project, instance_id = facts["project/project-id"], facts["instance/id"]
    return {
        "logName": f"projects/{project}/logs/hostwatch-agent",
        "resource": {
            "type": "gce_instance",
            "labels": {"project_id": project, "zone": facts["instance/zone"], "instance_id": instance_id},
        },
        "timestamp": warning.seen_at,
        "insertId": f"{instance_id}-{warning.action}-{warning.seen_at}",
        "severity": "WARNING",
        "jsonPayload": {
            "instance_name": facts["instance/name"],
            "action": warning.action,
            "seconds_left": warning.seconds_left,
        },
    }


def read_token(hosts: Sequence[str]) -> str:
    try:
        answer, _ = read_metadata(hosts, "instance/service-accounts/default/token")
        return str(json.loads(answer)["access_token"])
    except (RequestError, ValueError, LookupError, TypeError) as error:
        if isinstance(error, RequestError) and error.status == 404:
            raise RequestError("this VM has no service account", busy=False) from None
        raise RequestError("no token from the metadata server", busy=True) from None


def write_entry(url: str, token: str, entry: dict[str, object]) -> None:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps({"entries": [entry]}).encode(), headers)
    try:
        urllib.request.urlopen(request, timeout=2 * REQUEST_SECONDS).close()
    except urllib.error.HTTPError as error:
        if error.code == 403:
            needs = "roles/logging.logWriter, and the logging.write or cloud-platform scope"
            raise RequestError(f"HTTP 403; the VM's service account needs {needs}", busy=False) from None
        raise http_error(error.code) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise network_error(getattr(error, "reason", error), busy=True) from None


def main() -> None:
    parser = argparse.ArgumentParser(prog="hostwatch-agent", description=__doc__, allow_abbrev=False)
    parser.add_argument("--exec", metavar="COMMAND", help="shell command to run as a warning begins and ends")
    limit = f"time limit of --exec (default: the warning's notice, and at least {MIN_HOOK_SECONDS})"
    parser.add_argument("--exec-timeout", metavar="SECONDS", type=float, help=limit)
    parser.add_argument(
        "--on-notice", metavar="COMMAND", help="shell command to run before a maintenance window"
    )
    lead = f"how long before the window to run --on-notice (default: {NOTICE_LEAD_SECONDS})"
    parser.add_argument("--notice-lead", metavar="SECONDS", type=float, help=lead)
    parser.add_argument("--report", action="store_true", help="write each warning to Cloud Logging")
    options = parser.parse_args()
    hosts = metadata_hosts(os.environ)
    endpoint = os.environ.get("CLOUDSDK_API_ENDPOINT_OVERRIDES_LOGGING") or "https://logging.googleapis.com/"

    def refuse(message: str) -> None:
        say(message)
        sys.exit(2)

    if options.exec_timeout is not None and not 0 < options.exec_timeout < math.inf:
        refuse("--exec-timeout must be a number of seconds above 0")
    if options.notice_lead is not None and not 0 < options.notice_lead < math.inf:
        refuse("--notice-lead must be a number of seconds above 0")
    if options.notice_lead and not options.on_notice:
        refuse("--notice-lead needs --on-notice")
    if not re.fullmatch(r"([\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[\da-fA-F:]+\])(:\d{1,5})?", hosts[0]):
        refuse("GCE_METADATA_HOST must be HOST or HOST:PORT, with no scheme")
    if options.report and not endpoint.startswith(("http://", "https://")):
        refuse("CLOUDSDK_API_ENDPOINT_OVERRIDES_LOGGING must start with https:// or http://")
    hooks = Hooks(options.exec, options.exec_timeout) if options.exec else None
    notice_lead = options.notice_lead or NOTICE_LEAD_SECONDS
    on_notice = NoticeHook(options.on_notice, notice_lead) if options.on_notice else None
    logging_url = f"{endpoint.rstrip('/')}/v2/entries:write" if options.report else None
    sys.exit(Agent(hosts, hooks, on_notice, logging_url).run())


if __name__ == "__main__":
    main()
