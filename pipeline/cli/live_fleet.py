"""Where `watch` and `run` get their VMs' policies."""

import os
from pathlib import Path

from pipeline.clock import SYSTEM_CLOCK, Clock
from pipeline.report.terminal import remark
from pipeline.sources.fleet.inventory import Inventory, read_inventory
from pipeline.sources.fleet.live import LiveFleet
from pipeline.sources.fleet.reloading import ReloadingInventory
from pipeline.sources.google_api import endpoint


def open_fleet(
    inventory: list[str] | None, projects: list[str], out: Path | None = None, clock: Clock = SYSTEM_CLOCK
) -> LiveFleet | ReloadingInventory:
    """For this machine; close it. The last known policies are kept in `out`."""
    if not (inventory or made_up_vms(projects)):
        return LiveFleet(projects, clock=clock, folder=out and out / "fleet")
    fleet = ReloadingInventory(inventory or [], clock)
    for each in fleet.current.remarks:
        remark(each)
    return fleet


def fixed_fleet(inventory: list[str] | None, projects: list[str], *, local: bool = True) -> Inventory | None:
    """What can be sent to workers. None if the Compute API is to be asked."""
    if not (inventory or (local and made_up_vms(projects))):
        return None
    fleet = read_inventory(inventory or [])
    for each in fleet.remarks:
        remark(each)
    return fleet


def made_up_vms(projects: list[str]) -> bool:
    """Entries on an emulator are about made-up VMs, and a local test should need no credentials."""
    return bool(os.environ.get("PUBSUB_EMULATOR_HOST")) and not projects and not endpoint("compute")
