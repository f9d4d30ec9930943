"""What Dataflow compares when it updates a job, read from the portable form of the pipeline.

Run in a checkout of 5572b31, it printed graph.json.
"""

import json

from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2

from pipeline.job.per_process import PerProcess
from pipeline.job.streaming import read_options, streaming_pipeline
from pipeline.sources.config import Settings
from pipeline.sources.fleet.inventory import Inventory
from pipeline.tables.destination import DatasetId, Destination

FLAGS = [
    *("--runner=DataflowRunner", "--project=shop-ops", "--region=us-central1", "--dry_run=true"),
    *("--temp_location=gs://shop-ops/temp", "--sdk_container_image=images/hostwatch:1"),
]


def describe():
    """By the label of each primitive step. Only a step that holds data has more than its kind."""
    dataset, fleet = Destination(dataset=DatasetId("shop-ops", "hostwatch")), PerProcess.here(Inventory())
    subscription = "projects/shop-ops/subscriptions/entries"
    pipeline = streaming_pipeline(subscription, dataset, fleet, Settings(), read_options(FLAGS))
    parts = pipeline.to_runner_api().components

    def coder(coder_id):
        found = parts.coders[coder_id]
        inner = ", ".join(map(coder, found.component_coder_ids))
        return found.spec.urn.removeprefix("beam:coder:") + (f"<{inner}>" if inner else "")

    def incoming(step):
        [collection] = (parts.pcollections[each] for each in step.inputs.values())
        windows = parts.windowing_strategies[collection.windowing_strategy_id].window_fn
        return {"input": coder(collection.coder_id), "windows": f"{windows.urn} {windows.payload.hex()}"}

    def state(spec):
        kind = spec.WhichOneof("spec")
        [(_, coder_id)] = getattr(spec, kind).ListFields()
        return f"{kind} {coder(coder_id)}"

    steps = {}
    for step in (each for each in parts.transforms.values() if not each.subtransforms):
        facts = steps[step.unique_name] = {"kind": step.spec.urn}
        if step.spec.urn == common_urns.primitives.GROUP_BY_KEY.urn:
            facts |= incoming(step)
        elif step.spec.urn == common_urns.primitives.PAR_DO.urn:
            payload = beam_runner_api_pb2.ParDoPayload.FromString(step.spec.payload)
            if payload.state_specs or payload.timer_family_specs:
                facts |= incoming(step)
                facts["state"] = {name: state(spec) for name, spec in payload.state_specs.items()}
                facts["timers"] = {
                    name: f"domain {spec.time_domain} {coder(spec.timer_family_coder_id)}"
                    for name, spec in payload.timer_family_specs.items()
                }
    return steps


if __name__ == "__main__":
    lines = (
        f"{json.dumps(name)}: {json.dumps(facts, sort_keys=True)}"
        for name, facts in sorted(describe().items())
    )
    print("{\n" + ",\n".join(lines) + "\n}")
