"""Finds what is valid in a config, but probably not meant."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import asdict

from pipeline.core.config.matching import Match
from pipeline.core.config.schema import Config, Route
from pipeline.core.config.silences import describe
from pipeline.core.errors import InputError
from pipeline.core.model.events import Severity, Vm
from pipeline.core.model.messages import AlertKind
from pipeline.core.model.policy import Policy
from pipeline.core.rules.groups import group_labels
from pipeline.core.times import format_time
from pipeline.notify.secrets import check_secret, secret_refs
from pipeline.sources.fleet.inventory import Inventory
from pipeline.steps import policy_of


def cautions(config: Config, inventory: Inventory, now: datetime) -> Iterator[str]:
    yield from _about_receivers(config)
    yield from _about_routes(config)
    yield from _about_silences(config, now)
    for name, match in _named_matches(config, now).items():
        if match.kinds_only_among(AlertKind.WATCHDOG):
            yield f"{name} has no effect on watchdog alerts, which always go to every receiver."
    if inventory.instances:
        yield from _fitting_no_vm(config, inventory, now)


def _about_receivers(config: Config) -> Iterator[str]:
    if not config.receivers:
        yield "There are no receivers, so alerts go to the console only."
    for name, receiver in config.receivers.items():
        # Secret Manager is left to --send-test, so that a check needs no network.
        for ref in (ref for ref in secret_refs(receiver) if not ref.startswith("secret:")):
            try:
                check_secret(receiver, ref)
            except InputError as error:
                yield f"The receiver {name} could not send from here: {error}"
    used = {*config.fallback, *(name for route in config.routes_in_force for name in route.receivers)}
    used.update(each.backup for each in config.receivers.values() if each.backup)
    yield from (f"No route leads to the receiver {name}." for name in config.receivers if name not in used)


def _about_routes(config: Config) -> Iterator[str]:
    routes = config.routes_in_force
    for number, route in enumerate(routes[:-1], 1):
        if _takes_everything(route.match) and route.min_severity is Severity.INFO and not route.keep_going:
            yield f"Route {number} takes everything, so the routes after it are never reached."
            break
    if config.routes is None and not config.fallback and routes[-1].min_severity is Severity.CRITICAL:
        yield "PagerDuty gets only critical alerts, and no receiver gets the rest. Add one, such as Slack."
    elif not config.fallback:
        yield from _missing_catch_all([route for route in routes if _takes_everything(route.match)])


def _missing_catch_all(catch_alls: list[Route]) -> Iterator[str]:
    """It is normal to drop `info` alerts, but not warnings: a VM that is down starts as a warning."""
    remedy = "Add `fallback`, or a last route with no `match`."
    if not catch_alls:
        yield f"There is no catch-all route, so an alert that no route matches reaches nobody. {remedy}"
    elif all(route.min_severity is Severity.CRITICAL for route in catch_alls):
        yield (
            "The catch-all route takes only critical alerts, so a warning that no other route matches"
            " reaches nobody."
        )


def _about_silences(config: Config, now: datetime) -> Iterator[str]:
    for number, silence in enumerate(config.silences, 1):
        name = f"Silence {silence.id or number}"
        if silence.until <= now:
            if not silence.id:  # `hostwatch silence` clears away its own
                yield f"{name} ended at {format_time(silence.until)}."
        elif silence.starts and silence.starts >= silence.until:
            yield f"{name} ends before it starts."
        elif _takes_everything(silence.match):
            yield f"{name} silences everything until {format_time(silence.until)}."


def _named_matches(config: Config, now: datetime) -> dict[str, Match]:
    return {
        **{f"Route {n}": each.match for n, each in enumerate(config.routes or (), 1)},
        **{f"Silence {s.id or n}": s.match for n, s in enumerate(config.silences, 1) if s.until > now},
        **{f"Severity rule {n}": each.match for n, each in enumerate(config.severities, 1)},
        **{f"scratch_ssd match {n}": match for n, match in enumerate(config.scratch_ssd, 1)},
    }


def _fitting_no_vm(config: Config, inventory: Inventory, now: datetime) -> Iterator[str]:
    rules = config.rules
    vms = [(each.vm, policy_of(each.vm, inventory, rules) or each.policy) for each in inventory.instances]
    for name, match in _named_matches(config, now).items():
        if not any(_fits(match, vm, policy) for vm, policy in vms):
            yield f"{name} fits no VM in the inventory: {describe(match)}."
    for number, rule in enumerate(config.groups, 1):
        matched = [policy for vm, policy in vms if _fits(rule.match, vm, policy)]
        if not matched:
            yield f"Group rule {number} fits no VM in the inventory: {describe(rule.match)}."
        elif not any(group_labels(policy).get(rule.label) for policy in matched):
            yield f"Group rule {number} fits no VM in the inventory: none that it matches has {rule.by}."


def _fits(match: Match, vm: Vm, policy: Policy) -> bool:
    return match.takes_vm(vm, policy, policy.mig.name if policy.mig else None)


def _takes_everything(match: Match) -> bool:
    """Every VM has a project, a zone and a name, so `*` there rules nothing out."""
    given = {key: value for key, value in asdict(match).items() if value not in (None, {})}
    return all(key in ("project", "zone", "name") and value in ("*", ("*",)) for key, value in given.items())
