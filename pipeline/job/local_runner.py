"""The Beam runner for local runs, with two changes for speed. Dataflow never gets here."""

from functools import cache
from typing import Any

import cachetools
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner
from apache_beam.runners.direct.executor import _ExecutorServiceParallelExecutor as Executor
from apache_beam.transforms import userstate


def local_runner() -> Any:
    """`DirectRunner` chooses this one too for our graph. It is named because the patches are for it alone."""
    _skip_empty_bundles()
    _remember_specs()
    return BundleBasedDirectRunner()


@cache
def _skip_empty_bundles() -> None:
    """The runner runs every later step on each empty output, such as a step's dead letters.

    Those multiply at each branch, which makes the demo ten times slower. They hold back no watermark.
    """
    schedule_consumers = Executor.schedule_consumers

    def schedule_unless_empty(executor: Any, bundle: Any) -> None:
        if bundle.has_elements():
            schedule_consumers(executor, bundle)

    Executor.schedule_consumers = schedule_unless_empty


@cache
def _remember_specs() -> None:
    """The runner searches a DoFn for its state and timers at each bundle, though its class declares them."""
    userstate.get_dofn_specs = cachetools.cached({}, key=type)(userstate.get_dofn_specs)
