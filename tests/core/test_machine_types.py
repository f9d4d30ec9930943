from datetime import timedelta

import pytest

from pipeline.core.model.machine_types import family_of
from pipeline.core.model.policy import Policy
from tests.support.timeline import vm


@pytest.mark.parametrize(
    ("machine_type", "ssd_gib", "in_place", "migrates", "recovery_hours"),
    [
        ("n2-standard-4", 750, False, True, 1),
        ("z3-highmem-44-highlssd", 18_000, False, True, 6),
        ("z3-highmem-176", 36_000, True, False, 6),
        ("z3-highmem-192-highlssd-metal", 72_000, True, False, 168),
        ("z4d-highmem-96", 42_000, False, True, 6),
        ("z4m-highmem-192", 84_000, True, False, 6),
        ("x4-megamem-960-metal", 0, True, False, 1),
        ("x5-megamem-960", 0, True, False, 1),
        ("h4d-highmem-192-lssd", 3750, True, False, 1),
        ("c4-standard-288-lssd-metal", 18_000, False, False, 1),
    ],
)
def test_what_maintenance_does_to_each_type(machine_type, ssd_gib, in_place, migrates, recovery_hours):
    policy = Policy(machine_type=machine_type, local_ssd_gib=ssd_gib)

    assert (policy.restarts_in_place, policy.can_migrate) == (in_place, migrates)
    assert policy.default_ssd_recovery == timedelta(hours=recovery_hours)
    assert family_of(machine_type).can_perform_maintenance is not machine_type.startswith("x4")


@pytest.mark.parametrize(
    ("name", "action"),
    [("t1v-n-9f8e7d6c-w-12", "TERMINATE"), ("t1v-n-web", "MIGRATE"), ("db-w-0", "MIGRATE")],
)
def test_a_tpu_worker_is_known_by_its_name_and_always_stops(name, action):
    assert vm(name).assumed_policy.on_host_maintenance == action
