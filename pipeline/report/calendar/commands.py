"""The commands that start maintenance early, for VMs that are known only by their stored rows."""

from collections.abc import Sequence

from pipeline.core.commands import Target, drain_commands, early_maintenance_commands, resume_commands
from pipeline.core.model.events import Vm
from pipeline.core.model.policy import GkeNode, Policy
from pipeline.core.rules.platform import Platform, platform_of
from pipeline.core.text import one_line
from pipeline.report.store.base import Row, vm_of


def start_early(notices: Sequence[Row]) -> list[str]:
    targets = [Target(Vm(*vm_of(row)), _platform(row), row["machine_type"] or "") for row in notices]
    drain = [f"{each}  # then wait for its jobs to end" for each in drain_commands(targets)]
    resume = [f"{each}  # once it is back" for each in resume_commands(targets)]
    return [one_line(each) for each in (*drain, *early_maintenance_commands(targets), *resume)]


def _platform(row: Row) -> Platform:
    if row["platform"]:
        return Platform(row["platform"])
    labels = {label["key"]: label["value"] or "" for label in row["labels"] or ()}
    # Older GKE nodes have no such label, and are known by the name that GKE gives their MIG.
    gke_labels = ("goog-gke-node", "goog-k8s-cluster-name", "goog-k8s-node-pool-name")
    in_gke = any(key in labels for key in gke_labels) or (row["mig"] or "").startswith(("gke-", "gk3-"))
    policy = Policy(labels=labels, gke=GkeNode("") if in_gke else None)
    return platform_of(Vm(*vm_of(row)), policy if row["policy_known"] else None)
