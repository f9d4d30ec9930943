"""Made-up alerts, from the real flow, on which a config's templates are tried."""

import difflib
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

import msgspec

from pipeline.core.config.reader import parse_config
from pipeline.core.config.schema import Config
from pipeline.core.deliver.routing import copies
from pipeline.core.errors import InputError
from pipeline.core.model.alerts import Alert
from pipeline.core.model.inventory import Instance
from pipeline.core.model.policy import Policy
from pipeline.core.model.record import Record
from pipeline.embedded.replay import Replay
from pipeline.notify.channels.registry import check_templates
from pipeline.notify.channels.webhook import is_body_template
from pipeline.notify.wording.compose import compose
from pipeline.notify.wording.templating import Templates, overridable_names
from pipeline.simulation import night
from pipeline.simulation.entries import Entry, entry, made_up_vm
from pipeline.sources.config import Settings
from pipeline.sources.files.exports import Chunk
from pipeline.sources.fleet.instances import parse_instance
from pipeline.sources.fleet.inventory import Inventory


def render_samples(settings: Settings) -> int:
    """Renders every kind of alert through every template, and says how many. Raises InputError."""
    templates, config = Templates(settings.templates), Config()
    _check_template_names(settings, templates)
    samples = [copy for alert in _sample_alerts() for copy in copies(alert, config)]
    for copy in samples:
        check_templates(templates, compose(copy, templates, config))
    return len(samples)


def sample_incident(ended: datetime) -> tuple[Alert, Alert]:
    """The first and the last alert about a VM that fails and needs a person to start it."""
    vm = made_up_vm("simulated-project", "simulated1-a", "sample-db-1")
    fleet = Inventory([Instance(vm, Policy("n2-standard-4", automatic_restart=False), "RUNNING")])
    entries = [entry("hostError", vm, ended - timedelta(minutes=2)), entry("start", vm, ended)]
    first, *_, last = _alerts_of(entries, fleet, Settings(), until=ended + timedelta(minutes=5))
    return first, last


def _check_template_names(settings: Settings, templates: Templates) -> None:
    def closest(name: str, names: Iterable[str]) -> str:
        return difflib.get_close_matches(name, list(names), n=1, cutoff=0)[0]

    for name in sorted(settings.templates.keys() - overridable_names()):
        if not is_body_template(name):
            hint = f"did you mean {closest(name, overridable_names())}?"
            raise InputError(f"{settings.path}: templates: hostwatch has no {name}; {hint}")
    for name, receiver in settings.config.receivers.items():
        if (body := receiver.webhook and receiver.webhook.body) and body not in templates.names:
            hint = f"did you mean {closest(body, filter(is_body_template, templates.names))}?"
            raise InputError(f"{settings.path}: receiver {name}: there is no template {body}; {hint}")


def _sample_alerts() -> Iterator[Alert]:
    midnight = datetime(2026, 1, 1, tzinfo=UTC)
    instances = (each for each in night.inventory() if each["kind"] == "compute#instance")
    fleet, settings = (
        Inventory(map(parse_instance, instances)),
        Settings(parse_config(night.CONFIG, "sample")),
    )
    return _alerts_of(night.entries(midnight), fleet, settings, until=midnight + timedelta(days=2))


def _alerts_of(
    entries: list[Entry], fleet: Inventory, settings: Settings, until: datetime
) -> Iterator[Alert]:
    records: list[Record] = []
    replay = Replay(fleet, settings, records.extend, until=until)
    replay.read([Chunk("sample", list(map(msgspec.json.encode, entries)), list(range(len(entries))))])
    replay.run(flush=True)
    return (each for each in records if isinstance(each, Alert))
