"""Where to click in Google's console."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from urllib.parse import quote

from pipeline.core.model.alerts import Member
from pipeline.core.model.messages import Link

_MAX_ZONES = 30
_CONSOLE = "https://console.cloud.google.com"


def vm_links(member: Member) -> list[Link]:
    vm = member.vm
    page = f"{_CONSOLE}/compute/instancesDetail/zones/{_part(vm.zone)}/instances/{_part(vm.name)}"
    query = f'resource.type="gce_instance" protoPayload.resourceName:"/instances/{_inside_quotes(vm.name)}"'
    return [Link("VM", f"{page}?project={_part(vm.project)}"), _logs(query, vm.project, member.at)]


def zone_links(members: Sequence[Member]) -> list[Link]:
    """For the project of the first, and all the zones."""
    project = members[0].vm.project
    names = [f'"{_inside_quotes(zone)}"' for zone in sorted({each.vm.zone for each in members})[:_MAX_ZONES]]
    zones = names[0] if len(names) == 1 else f"({' OR '.join(names)})"
    query = f'log_id("cloudaudit.googleapis.com/system_event") resource.labels.zone={zones}'
    return [
        Link("VMs", f"{_CONSOLE}/compute/instances?project={_part(project)}"),
        _logs(query, project, members[0].at),
    ]


@lru_cache(maxsize=1024)
def _logs(query: str, project: str, at: datetime) -> Link:
    since = f"{at - timedelta(minutes=30):%Y-%m-%dT%H:%M:%SZ}"
    until = f"{at + timedelta(hours=6):%Y-%m-%dT%H:%M:%SZ}"
    span = f"startTime={since};endTime={until}"
    return Link("Logs", f"{_CONSOLE}/logs/query;query={_part(query)};{span}?project={_part(project)}")


def _inside_quotes(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _part(text: str) -> str:
    return quote(text, safe="")
