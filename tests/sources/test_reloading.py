import json
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.core.errors import InputError
from pipeline.core.model.events import Vm
from pipeline.sources.fleet.reloading import CHECK_SECONDS, ReloadingInventory
from tests.support.clock import SimulatedClock
from tests.support.instances import PROJECT, ZONE, instance

START = datetime(2026, 3, 2, tzinfo=UTC)
DB = Vm(PROJECT, ZONE, "db")


@pytest.fixture
def clock():
    return SimulatedClock(START)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "vms.json").write_text(json.dumps([instance("db", local_ssds=1)]))
    return tmp_path / "vms.json"


def test_a_changed_file_and_a_new_one_are_read(file, clock):
    fleet = ReloadingInventory([str(file.parent)], clock)
    first = fleet.current
    clock.sleep(CHECK_SECONDS + 1)
    assert fleet.current is first

    file.write_text(json.dumps([instance("db", local_ssds=4)]))
    file.with_name("more.json").write_text(json.dumps([instance("web", labels={"app": "web"})]))
    clock.sleep(CHECK_SECONDS)

    assert (fleet.policy(DB).local_ssds, fleet.count(PROJECT, "app", "web")) == (4, 1)
    assert (fleet.listings(), fleet.unreadable()) == ([], {})


@pytest.mark.parametrize("text", ["", "[]", '[{"kind": "compute#inst', None])
def test_the_last_good_file_stays_in_use_and_the_trouble_is_told(file, clock, caplog, text):
    fleet = ReloadingInventory([str(file)], clock)
    file.unlink() if text is None else file.write_text(text)
    clock.sleep(5 * CHECK_SECONDS)

    assert fleet.policy(DB).local_ssds == 1
    assert fleet.unreadable()["--inventory"].since == START + timedelta(seconds=CHECK_SECONDS)
    [record] = caplog.records
    assert str(file) in record.getMessage()

    file.write_text(json.dumps([instance("db", local_ssds=2)]))
    clock.sleep(CHECK_SECONDS + 1)
    assert (fleet.policy(DB).local_ssds, fleet.unreadable()) == (2, {})


def test_a_missing_file_is_refused_at_the_start(tmp_path, clock):
    with pytest.raises(InputError, match="no such file"):
        ReloadingInventory([str(tmp_path / "typo.json")], clock)
